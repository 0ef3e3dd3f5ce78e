"""The memory budget and the LRU order that all in-memory caches of a process share."""

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from threading import Lock
from typing import Any

from serving.cache.memory_limits import measure_available_memory

# Enough for the `find` sketches (2.4 GiB), the index and the fitted head of a pool of ten million items.
DEFAULT_BUDGET_BYTES = 3 * 2**30

_CACHE_FRACTION = 0.5  # of the available memory, which lowers the budget on a small machine
_COMBINED_FRACTION = 0.85  # for caches and reservations; the rest is for decoded images and model activations
# Small values (embeddings, thumbnails, fitted heads) arrive without bound and are rarely used twice. Capping
# their total means that a process uses the whole budget only for a large pool.
_SMALL_VALUE_BYTES = 128 * 2**20
_MAX_SMALL_TOTAL_BYTES = 2**30
_ENTRY_OVERHEAD_BYTES = 512  # for the key, the value's object header and the dictionary slots


class CacheNamespace(dict[Hashable, Any]):
    """The values of one cache. The budget refers to it weakly, so they are freed with that cache."""


class MemoryBudget:
    """Accounts for the values of any number of namespaces, and evicts the least recently used among them.

    It is thread-safe.
    """

    def __init__(self, max_bytes: int = DEFAULT_BUDGET_BYTES, available_bytes: int | None = None) -> None:
        """`available_bytes` is the memory that the process may allocate. By default it is measured."""
        self._max_bytes, self._available_bytes = max_bytes, available_bytes
        self._sizes = OrderedDict[tuple[int, Hashable], int]()  # by namespace id and key, least recent first
        self._namespaces: dict[int, weakref.ref[CacheNamespace]] = {}
        self._collected_ids: list[int] = []
        self._total_bytes = self._small_total_bytes = self._reserved_bytes = 0
        self._lock = Lock()

    @cached_property
    def available_bytes(self) -> int:
        """The memory that the process could allocate at the budget's first use."""
        return measure_available_memory() if self._available_bytes is None else self._available_bytes

    @property
    def capacity_bytes(self) -> int:
        """The current limit on the total size of the cached values."""
        unreserved_bytes = _COMBINED_FRACTION * self.available_bytes - self._reserved_bytes
        return max(0, int(min(self._max_bytes, _CACHE_FRACTION * self.available_bytes, unreserved_bytes)))

    def can_hold(self, size: int) -> bool:
        """Return whether a value of `size` bytes fits in the budget."""
        return size + _ENTRY_OVERHEAD_BYTES <= self.capacity_bytes

    def find_value(self, namespace: CacheNamespace, key: Hashable) -> Any:
        """Return the value of `key` and mark it as the most recently used, or return None."""
        with self._lock:
            if (value := namespace.get(key)) is not None:
                self._sizes.move_to_end((id(namespace), key))
            return value

    def put_value(self, namespace: CacheNamespace, key: Hashable, value: Any, size: int) -> None:
        """Remove the value of `key`, and store `value` of `size` bytes instead if it fits in the budget."""
        namespace_id = id(namespace)
        with self._lock:
            self._remove_collected_namespaces()
            if key in namespace:
                self._remove_entry(namespace_id, key)
            if not self.can_hold(size):
                return
            if namespace_id not in self._namespaces:
                # The callback only appends, since the garbage collector may run it while the lock is held.
                record_id = self._collected_ids.append
                self._namespaces[namespace_id] = weakref.ref(namespace, lambda _: record_id(namespace_id))
            namespace[key] = value
            self._sizes[namespace_id, key] = size = size + _ENTRY_OVERHEAD_BYTES
            self._total_bytes += size
            self._small_total_bytes += size * (size <= _SMALL_VALUE_BYTES)
            self._evict_entries()

    def clear_namespace(self, namespace: CacheNamespace) -> None:
        with self._lock:
            for key in list(namespace):
                self._remove_entry(id(namespace), key)

    @contextmanager
    def reserve_bytes(self, size: int) -> Iterator[None]:
        """Keep `size` bytes free for the caller during the block, evicting values if memory is short."""
        with self._lock:
            self._reserved_bytes += size
            self._remove_collected_namespaces()
            self._evict_entries()
        try:
            yield
        finally:
            with self._lock:
                self._reserved_bytes -= size

    def _evict_entries(self) -> None:
        while self._small_total_bytes > _MAX_SMALL_TOTAL_BYTES:
            self._remove_entry(*next(key for key, size in self._sizes.items() if size <= _SMALL_VALUE_BYTES))
        capacity_bytes = self.capacity_bytes
        while self._total_bytes > capacity_bytes:
            self._remove_entry(*next(iter(self._sizes)))

    def _remove_entry(self, namespace_id: int, key: Hashable) -> None:
        size = self._sizes.pop((namespace_id, key))
        self._total_bytes -= size
        self._small_total_bytes -= size * (size <= _SMALL_VALUE_BYTES)
        if (namespace := self._namespaces[namespace_id]()) is not None:
            del namespace[key]

    def _remove_collected_namespaces(self) -> None:
        """Stop accounting for garbage-collected namespaces, before a new namespace reuses one's id."""
        while self._collected_ids:
            namespace_id = self._collected_ids.pop()
            for entry in [entry for entry in self._sizes if entry[0] == namespace_id]:
                self._remove_entry(*entry)
            del self._namespaces[namespace_id]


PROCESS_BUDGET = MemoryBudget()
