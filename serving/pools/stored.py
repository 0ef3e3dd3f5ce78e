"""Pool views of stored pools, which supply the engine's snapshots and embeddings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdk.api.requests import Condition, TagAnswer
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.core.errors import OverloadedError, PreconditionError
from sdk.core.labels import normalize_label
from sdk.core.metadata import CONTENT_KEY, GROUP_SIZE_KEY
from sdk.imaging.levels import Levels
from serving.annotations.log import read_classes, require_items
from serving.cache.memory_cache import MemoryCache
from serving.engine.snapshot import WHOLE_ANSWER, EmbeddingIndex, ItemGroups, PoolSnapshot
from serving.pools.metadata import MetadataReader
from serving.pools.state import PoolState, StateLoader, locate_rows
from serving.storage.item_tables import COMPLETE_ANSWER, ItemFlag, ItemRecord
from serving.storage.store import PoolStore

ITEMS_PER_READ = 2048  # a few milliseconds, which bounds how long a label write is blocked

_VECTOR_BYTES_PER_READ = 4 * 2**20
_MAX_ATTEMPTS = 8


class ConcurrentChangeError(OverloadedError):
    """A concurrent call modified data that this call had read. The call is safe to retry."""

    def __init__(self) -> None:
        super().__init__("the pool keeps changing during this call; retry shortly")


class _VectorIndex(NamedTuple):
    rows: Indices
    vectors: EmbeddingIndex


class PoolReader:
    """Creates views of a store's pools, and caches what they share. Thread-safe."""

    def __init__(self, store: PoolStore) -> None:
        self.store, self.states = store, StateLoader(store)
        self.metadata = MetadataReader(store)
        self._indices = MemoryCache[_VectorIndex](lambda i: 4 * i.rows.nbytes + 1024)

    def create_view(self, name: str, state: PoolState | None = None) -> StoredView:
        return StoredView(
            self.store, name, state or self.states.load_state(name), self._indices, self.metadata
        )


@dataclass(frozen=True)
class StoredView:
    """A `PoolView` of a stored pool at one revision.

    Reading an embedding that has since been removed or replaced raises `ConcurrentChangeError`.
    """

    store: PoolStore
    name: str
    state: PoolState
    index_cache: MemoryCache[_VectorIndex]
    metadata: MetadataReader

    @property
    def space(self) -> EmbeddingSpace:
        return self.state.record.space

    @property
    def levels(self) -> Levels:
        return self.state.record.levels

    def check_space(self, served: EmbeddingSpace) -> None:
        if not self.space.is_custom and not served.find_subspace(self.space.name):
            raise PreconditionError(
                f"the pool was embedded in {self.space.name}, and this server's space is {served.name}. "
                "Add all its images again; the labels are kept"
            )

    def build_snapshot(self, skip: Sequence[str] = (), pending: Sequence[str] = ()) -> PoolSnapshot:
        items, classes, (rows, vectors) = self.state.items, self.state.classes, self._vector_index

        class_ids, is_labelled = (
            items.class_ids[self._usable_indices],
            items.is_labelled[self._usable_indices],
        )
        labelled, answered = np.flatnonzero(is_labelled), np.flatnonzero(class_ids)
        names = {i: classes.get_name(i) or WHOLE_ANSWER for i in np.unique(class_ids[labelled]).tolist()}
        rejected = self._locate_rows(np.fromiter(items.rejections, np.int64))
        is_new = items.arrivals[self._usable_indices] > self.state.record.label_revision
        snapshot = PoolSnapshot(
            replace(
                vectors,
                get_embeddings=lambda positions: self._read_all_vectors(
                    rows[positions], vectors.keys[positions]
                ),
            ),
            lambda positions: self.read_ids(rows[positions]),
            dict(zip(labelled.tolist(), map(names.__getitem__, class_ids[labelled].tolist()), strict=True)),
            self._locate_rows(items.rows[items.has_flag(ItemFlag.SKIPPED)], skip),
            self._locate_rows(self.state.reserved_rows, pending),
            {
                position: frozenset(map(classes.get_name, items.rejections[int(rows[position])]))
                for position in rejected[class_ids[rejected] == 0].tolist()
            },
            np.flatnonzero(is_new & ~is_labelled if len(labelled) else labelled),
            classes.declared_classes,
            answered[~self.state.is_present[self._usable_indices[answered]]],
            tags=self._get_tag_answers(answered) if self.state.record.multi_label else None,
            groups=self._get_groups(),
            get_rows=self._get_positions,
        )
        return self._apply_group_metadata(snapshot)

    def match_rows(self, ids: Sequence[str], where: Sequence[Condition]) -> Mask:
        is_match = self.metadata.match_items(self.name, self.state, where) & self.state.is_present
        is_listed = np.full(len(self._usable_indices), not ids)
        is_listed[self._locate_rows(np.empty(0, np.int64), ids)] = True
        is_listed &= is_match[self._usable_indices]
        return is_listed

    def read_embeddings(self, ids: Sequence[str]) -> Floats:
        items = self._require_embedded_items(ids)
        rows, keys = np.array([(item.row, item.key) for item in items], np.int64).reshape(-1, 2).T
        return self._read_all_vectors(rows, keys)

    def iter_unlabelled_batches(self, batch_size: int) -> Iterator[tuple[list[str], Floats]]:
        is_unlabelled = ~self.state.items.is_labelled & self.state.is_present
        unlabelled = self._usable_indices[is_unlabelled[self._usable_indices]]
        return self.iter_batches(unlabelled, batch_size)

    def iter_batches(self, indices: Indices, batch_size: int) -> Iterator[tuple[list[str], Floats]]:
        """Yield the ids and embeddings of the items at `indices`, omitting any that have been removed."""
        items = self.state.items
        for batch in iter_chunks(indices, batch_size):
            with self.store.read(self.name) as tables:
                record, found = tables.pool.read_record(), tables.items.find_by_rows(items.rows[batch])
            if (record.space, record.levels) != (self.space, self.levels) and self.levels:
                raise ConcurrentChangeError
            ids = {item.row: item.id for item in found}
            batch = batch[np.isin(items.rows[batch], list(ids))]
            present, embeddings = self._read_present_vectors(items.rows[batch], items.keys[batch])
            if len(batch := batch[present]):
                yield [ids[row] for row in items.rows[batch].tolist()], embeddings

    def read_opinions(self, ids: Iterable[str]) -> Mapping[str, tuple[str, dict[str, str]]]:
        opinions = {}
        for part in iter_chunks(list(ids), ITEMS_PER_READ):
            with self.store.read(self.name) as tables:
                rows = [item.row for item in tables.items.find_by_ids(part).values()]
                records, classes = tables.annotations.read_annotations(rows), read_classes(tables)
            for record in records:
                dissent = {annotator: classes.get_name(other) for annotator, other in record.dissent.items()}
                opinions[record.id] = record.annotator, dissent
        return opinions

    def resolve_class_name(self, name: str) -> str:
        return self.state.classes.resolve_name(normalize_label(name) or name)

    def read_ids(self, rows: Indices) -> list[str]:
        ids = list[str]()
        for part in iter_chunks(rows, ITEMS_PER_READ):
            with self.store.read(self.name) as tables:
                ids += [item.id for item in tables.items.find_by_rows(part)]
        if len(ids) < len(rows):
            raise ConcurrentChangeError
        return ids

    @cached_property
    def _usable_indices(self) -> Indices:
        """The indices of the engine's items, which have an embedding and are present or labelled."""
        items = self.state.items
        is_embedded = items.has_flag(ItemFlag.EMBEDDED)
        if self.state.record.migration_target and (missing_count := int((~is_embedded).sum())):
            raise PreconditionError(
                f"{missing_count} images have no embedding in the pool's space; add them again"
            )
        return np.flatnonzero(is_embedded & (self.state.is_present | (items.class_ids != 0)))

    @cached_property
    def _vector_index(self) -> _VectorIndex:
        """The embedding index. Building it sorts every key, so it is cached until the embeddings change."""
        rows, keys = self.state.items.rows[self._usable_indices], self.state.items.keys[self._usable_indices]
        cached = self.index_cache.find(cache_key := (self.state.record.uid, self.space))
        if cached and np.array_equal(cached.rows, rows) and np.array_equal(cached.vectors.keys, keys):
            return cached
        vectors = EmbeddingIndex.from_keys(self.space, keys, np.empty((0, 0, 0), np.float32).__getitem__)
        return self.index_cache.put(cache_key, _VectorIndex(rows, vectors))

    def _locate_rows(self, rows: Indices, extra_ids: Sequence[str] = ()) -> Indices:
        """Return the snapshot's positions of those of `rows` and `extra_ids` that it has."""
        extra_rows = np.array([item.row for item in self._require_items(extra_ids)], np.int64)
        positions, is_found = locate_rows(self._vector_index.rows, np.union1d(rows, extra_rows))
        return positions[is_found]

    def _get_positions(self, ids: Sequence[str]) -> Indices:
        items = self._require_embedded_items(ids)
        positions, is_found = locate_rows(self._vector_index.rows, np.array([i.row for i in items], np.int64))
        if not is_found.all():
            if (item := items[int(is_found.argmin())]).outside:
                raise PreconditionError(f"the file of {item.id!r} is missing")
            raise ConcurrentChangeError
        return positions

    def _get_tag_answers(self, positions: Indices) -> dict[int, TagAnswer]:
        items, get_name = self.state.items, self.state.classes.get_name
        indices = self._usable_indices[positions]
        return {
            position: TagAnswer(
                list(map(get_name, items.tags.get(row, ()))),
                list(map(get_name, items.rejections.get(row, ()))),
                class_id == COMPLETE_ANSWER,
            )
            for position, row, class_id in zip(
                *(array.tolist() for array in (positions, items.rows[indices], items.class_ids[indices])),
                strict=True,
            )
        }

    def _apply_group_metadata(self, snapshot: PoolSnapshot) -> PoolSnapshot:
        """Return `snapshot` with the sizes and keys of the groups that its items stand for, if they do."""
        sizes, keys = (
            self.metadata.read_integers(self.name, self.state, key) for key in (GROUP_SIZE_KEY, CONTENT_KEY)
        )
        if sizes is None or keys is None:
            return snapshot
        return replace(
            snapshot,
            vectors=snapshot.vectors.replace_keys(keys[self._usable_indices]),
            group_sizes=sizes[self._usable_indices].clip(1).astype(np.float32),
        )

    def _get_groups(self) -> ItemGroups | None:
        if not (key := self.state.record.group_key):
            return None
        codes = self.metadata.read_codes(self.name, self.state, key)[self._usable_indices]
        return ItemGroups(codes, self.state.items.has_flag(ItemFlag.SHARED)[self._usable_indices])

    def _require_embedded_items(self, ids: Sequence[str]) -> list[ItemRecord]:
        items = self._require_items(ids)
        if unread := [item.id for item in items if item.key is None]:
            raise PreconditionError(f"{unread[0]!r} has no embedding; add it again")
        return items

    def _require_items(self, ids: Sequence[str]) -> list[ItemRecord]:
        items = list[ItemRecord]()
        for part in iter_chunks(list(ids), ITEMS_PER_READ):
            with self.store.read(self.name) as tables:
                items += map(require_items(tables, part).__getitem__, part)
        return items

    def _read_all_vectors(self, rows: Indices, keys: Indices) -> Floats:
        present, embeddings = self._read_present_vectors(rows, keys)
        if len(present) < len(rows):
            raise ConcurrentChangeError
        return embeddings

    def _read_present_vectors(self, rows: Indices, keys: Indices) -> tuple[Indices, Floats]:
        """Return the positions in `rows` whose embeddings still match `keys`, and those embeddings."""
        shape = self.space.views, self.space.width
        read_size = min(ITEMS_PER_READ, max(1, _VECTOR_BYTES_PER_READ // (4 * shape[0] * shape[1])))
        present, buffers = [rows[:0]], []
        for start in range(0, len(rows), read_size):
            part = slice(start, start + read_size)
            with self.store.read(self.name) as tables:
                positions, data = tables.items.read_vectors(rows[part], keys[part])
            present.append(start + positions)
            buffers.append(data)
        return np.concatenate(present), np.frombuffer(b"".join(buffers), "<f4").reshape(-1, *shape)


def retry_on_change[T](operation: Callable[[], T]) -> T:
    """Run `operation` again each time that it raises `ConcurrentChangeError`, up to a limit."""
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            return operation()
        except ConcurrentChangeError:
            continue
    return operation()
