"""A thread-safe in-memory cache within the process-wide memory budget."""

from collections.abc import Callable, Hashable

from serving.cache.memory_budget import PROCESS_BUDGET, CacheNamespace, MemoryBudget


class MemoryCache[T]:
    """A cache with its own keys. Its values compete with those of every other cache in the same budget.

    A value is evicted when it is the budget's least recently used, and is freed when its cache is.
    """

    def __init__(self, get_size: Callable[[T], int], *, budget: MemoryBudget = PROCESS_BUDGET) -> None:
        """`get_size` returns a value's size in bytes."""
        self._get_size, self._budget, self._namespace = get_size, budget, CacheNamespace()

    def can_hold(self, size: int) -> bool:
        """Return whether a value of `size` bytes would be stored."""
        return self._budget.can_hold(size)

    def find(self, key: Hashable) -> T | None:
        """Return the cached value of `key`, or None."""
        value: T | None = self._budget.find_value(self._namespace, key)
        return value

    def put(self, key: Hashable, value: T) -> T:
        """Store `value` unless it is larger than the budget, and return it."""
        self._budget.put_value(self._namespace, key, value, self._get_size(value))
        return value

    def get_or_compute(self, key: Hashable, compute_value: Callable[[], T]) -> T:
        """Return the cached value of `key`. On a miss, call `compute_value` without a lock and store it."""
        value = self.find(key)
        return self.put(key, compute_value()) if value is None else value

    def clear(self) -> None:
        """Remove every value of this cache."""
        self._budget.clear_namespace(self._namespace)
