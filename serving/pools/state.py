"""A stored pool's items as in-memory arrays, which are updated incrementally by revision."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Indices, Mask
from sdk.utils.cancellation import raise_if_cancelled
from serving.annotations.classes import ClassRegistry
from serving.annotations.log import read_classes
from serving.cache.memory_cache import MemoryCache
from serving.storage.item_tables import COMPLETE_ANSWER, ItemFlag
from serving.storage.pool_tables import PoolRecord
from serving.storage.store import PoolStore
from serving.storage.tables import Tables

_ROWS_PER_READ = 8192  # about 10 ms, which bounds how long a label write is blocked
_BYTES_PER_CLASS_LIST = 200
_LAST_ROW = 2**62
_COLUMN_TYPES = np.int64, np.int64, np.int64, np.int64, np.int32, np.uint8


@dataclass(frozen=True)
class ItemColumns:
    """A pool's items as arrays, with one entry per item in ascending row order.

    An index is a position in these arrays.
    """

    revision: int
    rows: Indices
    revisions: Indices
    arrivals: Indices
    keys: Indices
    class_ids: NDArray[np.int32]  # as in `ItemRecord`
    flags: NDArray[np.uint8]
    rejections: Mapping[int, list[int]]  # class ids by row
    tags: Mapping[int, list[int]]

    @classmethod
    def from_arrays(
        cls,
        revision: int,
        arrays: Sequence[np.ndarray],
        rejections: Mapping[int, list[int]],
        tags: Mapping[int, list[int]],
    ) -> ItemColumns:
        rows, revisions, arrivals, keys, class_ids, flags = arrays
        return cls(revision, rows, revisions, arrivals, keys, class_ids, flags, rejections, tags)

    @property
    def arrays(self) -> list[np.ndarray]:
        return [self.rows, self.revisions, self.arrivals, self.keys, self.class_ids, self.flags]

    @property
    def nbytes(self) -> int:
        list_count = len(self.rejections) + len(self.tags)
        return sum(array.nbytes for array in self.arrays) + _BYTES_PER_CLASS_LIST * list_count + 1024

    @cached_property
    def is_labelled(self) -> Mask:
        """Whether an item has a label or, in a multi-label pool, a whole answer."""
        mask: Mask = (self.class_ids > 0) | (self.class_ids == COMPLETE_ANSWER)
        return mask

    def has_flag(self, flag: ItemFlag) -> Mask:
        mask: Mask = (self.flags & flag.value) != 0
        return mask


@dataclass(frozen=True)
class PoolState:
    """The in-memory state of a pool at one revision."""

    record: PoolRecord
    items: ItemColumns
    classes: ClassRegistry
    reserved_rows: Indices

    @cached_property
    def is_present(self) -> Mask:
        return ~self.items.has_flag(ItemFlag.OUTSIDE)


class StateLoader:
    """Loads and caches the `PoolState` of each pool in a store. It is thread-safe."""

    def __init__(self, store: PoolStore) -> None:
        self._store = store
        self._cache = MemoryCache[ItemColumns](lambda columns: columns.nbytes)

    def load_state(self, name: str) -> PoolState:
        return self.load_state_and_read(name, lambda _tables: None)[0]

    def load_state_and_read[T](self, name: str, read_more: Callable[[Tables], T]) -> tuple[PoolState, T]:
        """Return the pool's state, and the result of `read_more` at that same revision.

        Changes are read in short transactions, in the order of their revisions. An item that changes
        meanwhile is read again, so the state is consistent once a read reaches the end.
        """
        with self._store.get_lock(name, "state"):
            reader: _ChangeReader | None = None
            while True:
                with self._begin_read(name) as (tables, record):
                    if reader is None or reader.uid != record.uid:
                        reader = _ChangeReader(record, self._cache.find(record.uid))
                    if reader.read_next_chunk(tables):
                        continue
                    removed_rows = tables.items.list_removed_rows(reader.start_revision)
                    classes, reserved_rows = read_classes(tables), tables.reservations.list_reserved_rows()
                    extra_result = read_more(tables)
                items = self._cache.put(record.uid, reader.merge_changes(record.revision, removed_rows))
                return PoolState(record, items, classes, reserved_rows), extra_result

    @contextmanager
    def _begin_read(self, name: str) -> Iterator[tuple[Tables, PoolRecord]]:
        raise_if_cancelled()
        with self._store.read(name) as tables:
            yield tables, tables.pool.read_record()


class _ChangeReader:
    """Collects the items that have changed since a `cached` state, or all of them."""

    def __init__(self, record: PoolRecord, cached: ItemColumns | None) -> None:
        if cached and cached.revision > record.revision:  # an older copy of the file has replaced it
            cached = None
        self.uid, self.start_revision = record.uid, cached.revision if cached else record.revision
        self._base = cached or ItemColumns.from_arrays(
            0, [np.empty(0, dtype) for dtype in _COLUMN_TYPES], {}, {}
        )
        self._cursor = self._base.revision, _LAST_ROW
        self._chunks: list[Indices] = []
        self._rejections: dict[int, list[int]] = {}
        self._tags: dict[int, list[int]] = {}

    def read_next_chunk(self, tables: Tables) -> bool:
        """Read one chunk, and return whether there may be more."""
        chunk = tables.items.read_changes(*self._cursor, _ROWS_PER_READ)
        if len(chunk):
            self._chunks.append(chunk)
            self._cursor = max(zip(chunk[:, 1].tolist(), chunk[:, 0].tolist(), strict=True))
        if len(rows := chunk[chunk[:, -1] & (ItemFlag.REJECTED | ItemFlag.TAGGED).value != 0, 0]):
            for record in tables.annotations.read_annotations(rows):
                self._rejections[record.row], self._tags[record.row] = record.rejected, record.tags
        return len(chunk) == _ROWS_PER_READ

    def merge_changes(self, revision: int, removed_rows: Indices) -> ItemColumns:
        changes = np.concatenate([np.empty((0, len(_COLUMN_TYPES)), np.int64), *self._chunks])[::-1]
        changes = changes[np.unique(changes[:, 0], return_index=True)[1]]  # the latest of each row
        arrays = self._base.arrays
        if len(changes):
            indices, is_known = locate_rows(self._base.rows, changes[:, 0])
            arrays = [array.copy() for array in arrays]
            for column, array in enumerate(arrays):
                array[indices[is_known]] = changes[is_known, column]
            if not is_known.all():
                arrays = [
                    np.insert(a, indices[~is_known], changes[~is_known, c]) for c, a in enumerate(arrays)
                ]
        if len(removed_rows):
            indices, is_known = locate_rows(arrays[0], removed_rows)
            arrays = [np.delete(array, indices[is_known]) for array in arrays]

        def select_flagged(lists: Mapping[int, list[int]], flag: ItemFlag) -> dict[int, list[int]]:
            return (
                {row: lists[row] for row in arrays[0][arrays[-1] & flag.value != 0].tolist()} if lists else {}
            )

        rejections = select_flagged({**self._base.rejections, **self._rejections}, ItemFlag.REJECTED)
        tags = select_flagged({**self._base.tags, **self._tags}, ItemFlag.TAGGED)
        return ItemColumns.from_arrays(revision, arrays, rejections, tags)


def locate_rows(sorted_rows: Indices, rows: Indices) -> tuple[Indices, Mask]:
    """Return the insertion index of each of `rows` in `sorted_rows`, and a mask of those present."""
    indices = np.searchsorted(sorted_rows, rows)
    is_found = indices < len(sorted_rows)
    is_found[is_found] = sorted_rows[indices[is_found]] == rows[is_found]
    return indices, is_found
