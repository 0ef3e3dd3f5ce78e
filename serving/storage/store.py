"""Transactions on named pools, which are stored in files or in memory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from threading import Lock, RLock
from weakref import WeakValueDictionary

from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.errors import InvalidInputError, NotFoundError, PreconditionError, StorageError
from serving.storage.database import Database, translate_storage_errors
from serving.storage.pool_files import PoolFiles
from serving.storage.tables import Tables

log = logging.getLogger("fewpick")

_MAX_IDLE_CONNECTIONS = 64  # three descriptors each, well within the usual limit of 1,024


class PoolStore:
    """Runs one transaction at a time on each pool. Those on different pools never wait for each other.

    A label is saved only after the running transaction ends, so long reads are split into many short ones.
    """

    def __init__(self, files: PoolFiles | None) -> None:
        """Create a store of the pools in `files`, or of in-memory pools if `files` is None."""
        self._files = files
        self._registry_lock = Lock()
        self._locks = WeakValueDictionary[tuple[str, str], "RLock"]()
        self._databases: dict[str, Database] = {}  # of files, the idle ones, least recently used first

    @contextmanager
    def read(self, name: str) -> Iterator[Tables]:
        with self._connect(name, None) as database, database.begin_read():
            yield Tables(database)

    @contextmanager
    def write(
        self, name: str, *, create_in: EmbeddingSpace | None = None, is_reproducible: bool = False
    ) -> Iterator[Tables]:
        """Begin a write transaction. A missing pool is created in `create_in`, if the block succeeds.

        A write that `is_reproducible` from the images may go to a temporary copy of a read-only job.
        """
        if self._files:
            self._files.check_writable(is_reproducible=is_reproducible)
        with self._connect(name, create_in) as database, database.begin_write():
            yield Tables(database)

    def get_lock(self, name: str, purpose: str) -> RLock:
        """Return this process's lock for one `purpose` on the pool `name`."""
        if not 0 < len(name) <= limits.LABEL_LENGTH:
            raise InvalidInputError(
                f"a pool's name has 1 to {limits.LABEL_LENGTH} characters, not {len(name)}"
            )
        with self._registry_lock:
            return self._locks.setdefault((name, purpose), RLock())

    def has_pool(self, name: str) -> bool:
        return self._files.has_pool(name) if self._files else name in self._databases

    def map_pools[T](self, read: Callable[[Tables], T]) -> Iterator[T]:
        """Yield `read` of every pool. A file that cannot be read is logged and left out."""
        if not self._files:
            for name in list(self._databases):
                with self.get_lock(name, "connection"):
                    results = [read(Tables(self._databases[name]))] if name in self._databases else []
                yield from results
            return
        for path in self._files.list_paths():
            try:
                with (
                    translate_storage_errors(path.name),
                    closing(Database.open(path, self._files.journal_mode)) as database,
                    database.begin_read(),
                ):
                    result = read(Tables(database))
            except StorageError as error:
                if path.exists():  # otherwise it was deleted meanwhile
                    log.warning("left out a pool: %s", error)
            else:
                yield result

    def delete_pool(self, name: str, request_id: str, *, force: bool) -> None:
        """Delete the pool `name`, which with `force` need not be readable.

        A late retry of `request_id` does not delete a new pool of the same name.
        """
        with self.get_lock(name, "connection"), translate_storage_errors(f"the pool {name!r}"):
            if self._files and self._files.was_deleted_by(request_id):
                return
            if not self.has_pool(name):
                raise NotFoundError(f"no pool {name!r}")
            if not force:
                with self.read(name) as tables:
                    label_count = tables.items.count_answered()
                if label_count:
                    raise PreconditionError(
                        f"the pool has {label_count} labels, so deleting it needs `force`"
                    )
            self._remove_pool(name)
            if self._files:
                self._files.record_deletion(request_id)

    def close(self) -> None:
        with self._registry_lock:
            while self._databases:
                self._databases.popitem()[1].close()
        if self._files:
            self._files.close()

    @contextmanager
    def _connect(self, name: str, create_in: EmbeddingSpace | None) -> Iterator[Database]:
        with self.get_lock(name, "connection"):
            if is_new := not self.has_pool(name):
                self._create_pool(name, create_in)
            try:
                with (
                    self._acquire_connection(name) as database,
                    translate_storage_errors(f"the pool {name!r}"),
                ):
                    yield database
            except Exception:
                if is_new:
                    self._remove_pool(name)
                raise

    def _create_pool(self, name: str, space: EmbeddingSpace | None) -> None:
        if space is None:
            raise NotFoundError(f"no pool {name!r}")
        if self._files:
            self._remove_pool(name)  # an empty file, or a journal without its file
            Database.create_file(self._files.get_path(name), name, space)
        else:
            self._databases[name] = Database.create_in_memory(name, space)

    @contextmanager
    def _acquire_connection(self, name: str) -> Iterator[Database]:
        if not self._files:
            yield self._databases[name]
            return
        with self._registry_lock:
            idle = self._databases.pop(name, None)
        database = idle or Database.open(self._files.get_path(name), self._files.journal_mode)
        try:
            yield database
        finally:
            # A job file is open only during a transaction, so that it can be moved or replaced at any time.
            if database.is_exclusive or self._files.journal_mode == "DELETE":
                database.close()
            else:
                with self._registry_lock:
                    self._databases[name] = database
                    if len(self._databases) > _MAX_IDLE_CONNECTIONS:
                        self._databases.pop(next(iter(self._databases))).close()

    def _remove_pool(self, name: str) -> None:
        with self._registry_lock:
            if database := self._databases.pop(name, None):
                database.close()
        if self._files:
            self._files.remove_pool(name)
