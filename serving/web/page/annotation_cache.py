"""An in-memory copy of a pool's annotated items, which is updated incrementally by revision."""

from collections.abc import Mapping
from threading import Lock

from sdk.api.responses import PoolDescription, PoolItem
from sdk.client import Pool


class AnnotationCache:
    """A thread-safe cache of annotated items. It is updated on read, so it never blocks a write."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._lock = pool, Lock()
        self._items: Mapping[str, PoolItem] = {}
        self._revision: int | None = None

    def get_items(self, description: PoolDescription) -> Mapping[str, PoolItem]:
        """Return every annotated item by id, as of `description.revision` or later.

        The result is never modified afterwards, so the caller needs no lock.
        """
        with self._lock:
            if self._revision is None or description.reset_revision > self._revision:
                self._items, self._revision = self._fetch_items(0), description.revision
            elif description.revision > self._revision:
                changed_items = self._fetch_items(self._revision)
                self._items, self._revision = {**self._items, **changed_items}, description.revision
            return self._items

    def _fetch_items(self, changed_after: int) -> dict[str, PoolItem]:
        return {item.id: item for item in self._pool.list_items(changed_after=changed_after)}
