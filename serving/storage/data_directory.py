"""A server's data directory, with a file for each pool."""

import hashlib
import logging
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sdk.core.errors import NewerFormatError, StorageError
from serving.storage.database import Database, is_corruption
from serving.storage.pool_files import PoolFiles, is_nonempty_file

log = logging.getLogger("fewpick")

_DELETION_RETENTION_SECONDS = 7 * 24 * 3600  # the maximum delay of a deletion's retry


class DataDirectory(PoolFiles):
    """A directory of pool files, which one process locks exclusively until it calls `close`."""

    journal_mode = "WAL"

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._directory, self._deletions = directory, directory / "deletions"
        self._lock = FileLock(directory / "lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise StorageError(
                f"another server or LocalClient is using {directory}; give this one its own data directory"
            ) from None
        errors = [self._migrate_pool(path) for path in self.list_paths()]
        if errors and all(isinstance(error, NewerFormatError) for error in errors):
            self.close()
            raise NewerFormatError(str(errors[0]))
        for marker in self._deletions.glob("*"):
            if marker.stat().st_mtime < time.time() - _DELETION_RETENTION_SECONDS:
                marker.unlink()

    def get_path(self, name: str) -> Path:
        return self._directory / f"{_hash_name(name)}.sqlite"

    def list_paths(self) -> list[Path]:
        return list_pool_files(self._directory)

    def was_deleted_by(self, request_id: str) -> bool:
        return bool(request_id) and (self._deletions / _hash_name(request_id)).exists()

    def record_deletion(self, request_id: str) -> None:
        with suppress(OSError):  # the pool is deleted, even if the disk is still full
            self._deletions.mkdir(exist_ok=True)
            (self._deletions / _hash_name(request_id)).touch()

    def close(self) -> None:
        self._lock.release()

    def _migrate_pool(self, path: Path) -> StorageError | None:
        try:
            Database.open(path, self.journal_mode).close()
        except StorageError as error:
            log.warning("left out a pool: %s", error)
            return error
        return None


def list_pool_files(directory: Path) -> list[Path]:
    return list(filter(is_nonempty_file, directory.glob("*.sqlite")))


def copy_pool(path: Path, target: Path) -> bool:
    """Copy the pool file at `path` to `target`, and return whether it was readable."""
    try:
        with closing(Database.open_unmigrated(path)) as source:
            source.copy_to(target)
    except sqlite3.DatabaseError as error:
        target.unlink(missing_ok=True)
        if is_corruption(error):
            log.warning("%s is damaged (%s), so it is copied byte for byte", path.name, error)
            shutil.copyfile(path, target)
        elif path.exists():  # otherwise it was deleted meanwhile
            raise
        return False
    return True


def _hash_name(name: str) -> str:
    """Return a safe file name for any `name`, distinct even where the file system ignores case."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]
