"""Snapshots in which each group of items is one row."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.selection.pooling import REFERENCE_COUNT, pool_members
from serving.cache.memory_cache import MemoryCache
from serving.engine.snapshot import SCAN_BATCH_SIZE, ContentKeys, EmbeddingIndex, PoolSnapshot

_MAX_POOLED_MEMBERS = 32  # a uniform sample stands for a larger group, which bounds the cost of a round
_GROUPS_PER_READ = SCAN_BATCH_SIZE // _MAX_POOLED_MEMBERS * 4


class GroupedSnapshot(NamedTuple):
    snapshot: PoolSnapshot  # one row for each group, with the id and the answer of one member
    member_groups: Indices  # for each row of the original snapshot, its group's row


@dataclass(frozen=True)
class _GroupIndex:
    """What depends only on the items' embeddings and groups."""

    keys: ContentKeys  # of the items
    codes: Indices
    member_groups: Indices
    members: Indices  # the items, sorted by group and then by key
    starts: Indices  # of each group in `members`
    sizes: Indices
    first_members: Indices  # each group's lowest row
    vectors: EmbeddingIndex  # of the groups, without a way to read them
    references: Floats  # (n, width): the first view of a uniform sample of the items
    reference_groups: Indices

    @classmethod
    def from_codes(cls, vectors: EmbeddingIndex, codes: Indices) -> _GroupIndex:
        own_codes = np.where(codes > 0, codes, -1 - np.arange(len(codes)))
        _, first_members, member_groups, sizes = np.unique(
            own_codes, return_index=True, return_inverse=True, return_counts=True
        )
        members, starts = np.lexsort((vectors.keys, member_groups)), sizes.cumsum() - sizes
        # The sum wraps around, and is a hash of the members in any order.
        group_keys = np.add.reduceat(vectors.keys[members], starts) if len(members) else vectors.keys
        group_vectors = EmbeddingIndex.from_keys(
            vectors.space, group_keys, np.empty((0, 0, 0), np.float32).__getitem__
        )
        sample = vectors.distinct_rows[:REFERENCE_COUNT]
        references = vectors.get_embeddings(sample)[:, 0].copy()
        return cls(
            vectors.keys,
            codes,
            member_groups,
            members,
            starts,
            sizes,
            first_members,
            group_vectors,
            references,
            member_groups[sample],
        )

    @cached_property
    def nbytes(self) -> int:
        return 11 * self.keys.nbytes + self.references.nbytes + 1024

    def read_embeddings(self, items: EmbeddingIndex, groups: Indices) -> Floats:
        """Return the pooled embedding of each of `groups`, from its members' in `items`."""
        pooled = [np.empty((0, items.space.views, items.space.width), np.float32)]
        for batch in iter_chunks(groups, _GROUPS_PER_READ):
            counts = self.sizes[batch].clip(max=_MAX_POOLED_MEMBERS)
            starts = counts.cumsum() - counts
            rows = self.members[np.arange(counts.sum()) + np.repeat(self.starts[batch] - starts, counts)]
            is_same_group = self.member_groups[rows, None] == self.reference_groups
            pooled.append(pool_members(items.get_embeddings(rows), counts, self.references, is_same_group))
        return np.concatenate(pooled)


class GroupCollapser:
    """Collapses snapshots, and caches each pool's group index. It is thread-safe."""

    def __init__(self) -> None:
        self._indices = MemoryCache[_GroupIndex](lambda index: index.nbytes)

    def collapse_groups(self, snapshot: PoolSnapshot) -> GroupedSnapshot:
        """Return `snapshot` by group. A group is skipped, pending or in the scope if any member is."""
        index = self._get_index(snapshot)
        groups, is_present = index.member_groups, np.ones(len(snapshot.vectors), bool)
        is_present[snapshot.outside_rows] = False

        def match_any(is_member: Mask) -> Mask:
            return np.bincount(groups[is_member], minlength=len(index.sizes)) > 0

        representatives = index.first_members.copy()
        if snapshot.scope is not None or len(snapshot.outside_rows):
            eligible_rows = np.flatnonzero(snapshot.is_in_scope & is_present)[::-1]
            representatives[groups[eligible_rows]] = eligible_rows
        answering_rows = _find_answering_rows(snapshot, groups)
        for group, row in answering_rows.items():
            if row in snapshot.labels or (snapshot.is_in_scope[row] and is_present[row]):
                representatives[group] = row
        labels = {g: snapshot.labels[row] for g, row in answering_rows.items() if row in snapshot.labels}
        rejections = defaultdict[int, frozenset[str]](frozenset)
        for row, names in snapshot.rejections.items():
            if groups[row] not in labels:
                rejections[int(groups[row])] |= names
        collapsed = replace(
            snapshot,
            vectors=replace(index.vectors, get_embeddings=partial(index.read_embeddings, snapshot.vectors)),
            get_ids=lambda rows: snapshot.get_ids(representatives[rows]),
            get_rows=lambda ids: groups[snapshot.get_rows(ids)],
            labels=labels,
            skipped_rows=np.unique(groups[snapshot.skipped_rows]),
            pending_rows=np.unique(groups[snapshot.pending_rows]),
            rejections=dict(rejections),
            new_rows=np.flatnonzero(~match_any(~snapshot.is_new)),
            outside_rows=np.flatnonzero(~match_any(is_present)),
            tags=snapshot.tags and {group: snapshot.tags[row] for group, row in answering_rows.items()},
            group_sizes=index.sizes.astype(np.float32),
            scope=None if snapshot.scope is None else match_any(snapshot.scope),
            groups=None,
        )
        return GroupedSnapshot(collapsed, groups)

    def _get_index(self, snapshot: PoolSnapshot) -> _GroupIndex:
        assert snapshot.groups
        vectors, codes = snapshot.vectors, snapshot.groups.codes
        cached = self._indices.find(vectors.fingerprint)
        if cached and np.array_equal(cached.keys, vectors.keys) and np.array_equal(cached.codes, codes):
            return cached
        return self._indices.put(vectors.fingerprint, _GroupIndex.from_codes(vectors, codes))


def _find_answering_rows(snapshot: PoolSnapshot, groups: Indices) -> dict[int, int]:
    """Return, by group, a member that has the group's answer: the most frequent one, preferably whole.

    Where possible it is the member that was given that answer, so that correcting it corrects the group.
    """
    assert snapshot.groups
    is_shared = snapshot.groups.is_shared
    answers: dict[int, Hashable] = dict(snapshot.labels)
    for row, answer in (snapshot.tags or {}).items():
        answers[row] = frozenset(answer.present), frozenset(answer.absent), answer.is_complete
    group_by_row = dict(zip(answers, groups[list(answers)].tolist(), strict=True))
    votes = Counter((group_by_row[row], answer) for row, answer in answers.items())

    def rank_row(row: int) -> tuple[bool, int, bool, int]:
        return row in snapshot.labels, votes[group_by_row[row], answers[row]], not is_shared[row], -row

    return {group_by_row[row]: row for row in sorted(answers, key=rank_row)}
