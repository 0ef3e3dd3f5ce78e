"""The engine's input: an immutable snapshot of the embeddings and annotations of a pool or inline call."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdk.api.requests import TagAnswer
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats, Indices, Mask, flatten_views, iter_chunks
from sdk.utils.cancellation import raise_if_cancelled

ContentKeys = NDArray[np.int64]

WHOLE_ANSWER = "whole answer"  # in a multi-label snapshot, the label of each row whose tags are all known

SCAN_BATCH_SIZE = (
    2048  # 15 MB of default embeddings: small in memory, and large enough for fast matrix products
)
# The sample behind the accuracy estimate. The last errors are rare, so it grows with the label count.
_BASE_SAMPLE_SIZE, _SAMPLE_SIZE_PER_LABEL, _MAX_SAMPLE_SIZE = 256, 12, 4096


def compute_content_keys(embeddings: Floats) -> ContentKeys:
    """Return a 64-bit hash of each embedding. Sorting by it shuffles images whatever their ids and order."""
    digests = b"".join(hashlib.sha256(row).digest()[:8] for row in flatten_views(embeddings))
    return np.frombuffer(digests, "<i8")


def _compute_fingerprint(space: EmbeddingSpace, distinct_keys: ContentKeys, salt: bytes) -> bytes:
    return hashlib.sha256(space.name.encode() + distinct_keys.tobytes() + salt).digest()


@dataclass(frozen=True)
class EmbeddingIndex:
    """Embeddings with unit-length views, indexed by row. They need not all be in memory."""

    space: EmbeddingSpace
    keys: ContentKeys
    distinct_rows: Indices  # the first row of each distinct embedding, in key order
    distinct_indices: Indices  # for each row, the index of its embedding in `distinct_rows`
    fingerprint: bytes  # equal for equal sets of embeddings, in any order
    get_embeddings: Callable[
        [Indices], Floats
    ]  # rows -> (rows, views, width); raises if a row has been removed
    max_scan_count: int | None = None  # if set, landmarks come from a uniform sample of this size
    salt: bytes = b""  # identifies the embeddings in `fingerprint`, if a caller chose the keys

    @classmethod
    def from_embeddings(cls, space: EmbeddingSpace, embeddings: Floats) -> EmbeddingIndex:
        """Index `embeddings` (rows, views, width) that are in memory."""
        return cls.from_keys(space, compute_content_keys(embeddings), embeddings.__getitem__)

    @classmethod
    def from_keys(
        cls,
        space: EmbeddingSpace,
        keys: ContentKeys,
        get_embeddings: Callable[[Indices], Floats],
        salt: bytes = b"",
    ) -> EmbeddingIndex:
        """Index embeddings by their `keys`, without reading them."""
        distinct_keys, distinct_rows, distinct_indices = np.unique(
            keys, return_index=True, return_inverse=True
        )
        fingerprint = _compute_fingerprint(space, distinct_keys, salt)
        return cls(space, keys, distinct_rows, distinct_indices, fingerprint, get_embeddings, salt=salt)

    def replace_keys(self, keys: ContentKeys) -> EmbeddingIndex:
        """Return these embeddings under `keys`. It shares no cache entry with other embeddings."""
        salt = hashlib.sha256(keys.tobytes() + self.keys.tobytes()).digest()
        return self.from_keys(self.space, keys, self.get_embeddings, salt)

    def select_rows(self, rows: Indices) -> EmbeddingIndex:
        """Return an index of `rows` alone. It needs no sort, since this one's key order holds for them."""
        first_rows = np.full(len(self.distinct_rows), -1)
        first_rows[self.distinct_indices[rows[::-1]]] = np.arange(len(rows))[::-1]
        distinct_rows, keys = first_rows[first_rows >= 0], self.keys[rows]
        return EmbeddingIndex(
            self.space,
            keys,
            distinct_rows,
            ((first_rows >= 0).cumsum() - 1)[self.distinct_indices[rows]],
            _compute_fingerprint(self.space, keys[distinct_rows], self.salt),
            lambda selected: self.get_embeddings(rows[selected]),
            salt=self.salt,
        )

    def __len__(self) -> int:
        return len(self.keys)

    def sort_by_key(self, rows: Indices) -> Indices:
        """Return `rows` in key order, which is a deterministic shuffle."""
        return rows[np.argsort(self.keys[rows], kind="stable")]

    def iter_batches(
        self, rows: Indices, batch_size: int = SCAN_BATCH_SIZE
    ) -> Iterator[tuple[Indices, Floats]]:
        """Yield batches of `rows` with their embeddings, checking for cancellation before each."""
        for batch in iter_chunks(rows, batch_size):
            raise_if_cancelled()
            yield batch, self.get_embeddings(batch)


class ItemGroups(NamedTuple):
    """The groups of a snapshot's rows."""

    codes: Indices  # equal for the members of a group, and 0 for a row that is in none
    is_shared: Mask  # whether a row's answer was given for another member


def _create_empty_rows() -> Indices:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class PoolSnapshot:
    """A pool's embeddings and annotations at one revision, both indexed by row."""

    vectors: EmbeddingIndex
    get_ids: Callable[[Indices], list[str]]
    labels: Mapping[int, str]
    skipped_rows: Indices = field(default_factory=_create_empty_rows)
    pending_rows: Indices = field(default_factory=_create_empty_rows)
    # By unlabelled row, the classes that the image is not. Such a class need not have a label.
    rejections: Mapping[int, frozenset[str]] = field(default_factory=dict)
    # The unlabelled rows that arrived after the last label.
    new_rows: Indices = field(default_factory=_create_empty_rows)
    # The description of each declared class, which may be empty. Such a class need not have a label.
    declared_classes: Mapping[str, str] = field(default_factory=dict)
    outside_rows: Indices = field(default_factory=_create_empty_rows)  # labelled, but in no result
    tags: Mapping[int, TagAnswer] | None = None  # by row, in place of `rejections`; None unless multi-label
    group_sizes: Floats | None = None  # if rows stand for groups, the item count of each
    # `ScopedEngine` resolves these two. Behind it, only a search has a scope.
    scope: Mask | None = None  # the rows to which results are confined
    groups: ItemGroups | None = None
    get_rows: Callable[[Sequence[str]], Indices] = field(kw_only=True)  # the inverse of `get_ids`

    @property
    def is_in_scope(self) -> Mask:
        return np.ones(len(self.vectors), bool) if self.scope is None else self.scope

    def list_labelled_classes(self) -> set[str]:
        """Return the classes that have a label, or the tags that any row has."""
        if self.tags is None:
            return set(self.labels.values())
        return {name for answer in self.tags.values() for name in answer.present}

    def get_group_sizes(self, rows: Indices) -> Floats:
        return np.ones(len(rows), np.float32) if self.group_sizes is None else self.group_sizes[rows]

    def select_rows(self, rows: Indices, vectors: EmbeddingIndex) -> PoolSnapshot:
        """Return a snapshot of the distinct `rows`, with their `vectors`, and no scope or groups."""
        new_rows = np.full(len(self.vectors), -1)
        new_rows[rows] = np.arange(len(rows))

        def map_rows(old_rows: Indices) -> Indices:
            return new_rows[old_rows][new_rows[old_rows] >= 0]

        def map_keys[T](values: Mapping[int, T]) -> dict[int, T]:
            pairs = zip(new_rows[list(values)].tolist(), values.values(), strict=True)
            return {row: value for row, value in pairs if row >= 0}

        return replace(
            self,
            vectors=vectors,
            get_ids=lambda selected: self.get_ids(rows[selected]),
            get_rows=lambda ids: new_rows[self.get_rows(ids)],
            labels=map_keys(self.labels),
            skipped_rows=map_rows(self.skipped_rows),
            pending_rows=map_rows(self.pending_rows),
            rejections=map_keys(self.rejections),
            new_rows=map_rows(self.new_rows),
            outside_rows=map_rows(self.outside_rows),
            tags=None if self.tags is None else map_keys(self.tags),
            group_sizes=None if self.group_sizes is None else self.group_sizes[rows],
            scope=None,
            groups=None,
        )

    @cached_property
    def labelled_rows(self) -> Indices:
        """The labelled rows, in key order."""
        return self.vectors.sort_by_key(np.fromiter(self.labels, np.int64, len(self.labels)))

    @cached_property
    def rejected_rows(self) -> Indices:
        """The rows that have a rejection of any class, in key order."""
        return self.vectors.sort_by_key(np.fromiter(self.rejections, np.int64, len(self.rejections)))

    @cached_property
    def is_unlabelled(self) -> Mask:
        """A mask of the rows that have no label."""
        mask = np.ones(len(self.vectors), bool)
        mask[self.labelled_rows] = False
        return mask

    @cached_property
    def is_selectable(self) -> Mask:
        """A mask of the rows that may be picked: unlabelled, and not skipped, pending or outside."""
        mask = self.is_unlabelled.copy()
        mask[self.skipped_rows] = mask[self.pending_rows] = mask[self.outside_rows] = False
        return mask

    @cached_property
    def is_new(self) -> Mask:
        """A mask of `new_rows`. No row is new before the first label."""
        mask = np.zeros(len(self.vectors), bool)
        mask[self.new_rows] = bool(self.labels)
        return mask & self.is_unlabelled

    @cached_property
    def duplicate_rows(self) -> Indices:
        """The unlabelled exact duplicates of other rows, which `sample_unlabelled_rows` never returns."""
        vectors = self.vectors
        if len(vectors.distinct_rows) == len(vectors):
            return _create_empty_rows()
        is_duplicate = self.is_unlabelled.copy()
        labelled = np.searchsorted(vectors.keys[vectors.distinct_rows], vectors.keys[self.labelled_rows])
        is_duplicate[np.delete(vectors.distinct_rows, labelled)] = False
        return vectors.sort_by_key(np.flatnonzero(is_duplicate))

    def sample_estimate_rows(self) -> Indices:
        """Return the uniform sample of distinct unlabelled rows behind the accuracy estimate.

        The label count seeds it, since picks remove the errors from the previous sample.
        """
        label_count = len(self.labels)
        size = min(_BASE_SAMPLE_SIZE + _SAMPLE_SIZE_PER_LABEL * label_count, _MAX_SAMPLE_SIZE)
        return self.sample_unlabelled_rows(size, np.random.default_rng(label_count))

    def sample_unlabelled_rows(self, count: int, rng: np.random.Generator) -> Indices:
        """Sample up to `count` distinct unlabelled images uniformly, whatever their ids and order."""
        vectors = self.vectors
        sample_size = min(len(vectors.distinct_rows), count + len(self.labels))
        rows = vectors.distinct_rows[rng.choice(len(vectors.distinct_rows), sample_size, replace=False)]
        return rows[~np.isin(vectors.keys[rows], vectors.keys[self.labelled_rows])][:count]
