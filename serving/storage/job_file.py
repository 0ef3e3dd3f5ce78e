"""A job file: one pool in one file, which several processes may share."""

import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from sdk.core.errors import StorageError
from serving.storage import schema
from serving.storage.database import Database, translate_storage_errors
from serving.storage.pool_files import PoolFiles, is_nonempty_file

_FORMAT_FIELD = slice(60, 64)  # `user_version` in an SQLite header


class JobFile(PoolFiles):
    """A job's pool file. It holds every commit, so it is safe to copy or move, and works on a network drive.

    A job that must not or cannot be written is read in place. If it has to be migrated, or synchronized
    with its directory, that is done to a temporary copy.
    """

    journal_mode = "DELETE"

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        self._original_path = self._path = path
        self._was_found = is_nonempty_file(path)
        self._is_writable = not self._was_found or all(
            os.access(checked_path, os.W_OK) for checked_path in (path, path.resolve().parent)
        )
        self._cleanup = ExitStack()
        if self._was_found and (read_only or not self._is_writable) and _is_outdated(path):
            self.switch_to_copy()

    def get_path(self, _name: str) -> Path:
        return self._path

    def list_paths(self) -> list[Path]:
        return [self._path]

    def has_pool(self, name: str) -> bool:
        is_found = super().has_pool(name)
        if self._was_found and not is_found:
            raise StorageError(
                f"{self._path} has been moved or deleted; restore it, or open it at its new path"
            )
        self._was_found = is_found
        return is_found

    def remove_pool(self, name: str) -> None:
        super().remove_pool(name)
        self._was_found = False

    def check_writable(self, *, is_reproducible: bool) -> None:
        if self._is_writable:
            return
        if not is_reproducible:
            raise StorageError(f"{self._original_path} is read-only; to change the job, copy it elsewhere")
        self.switch_to_copy()

    def switch_to_copy(self) -> None:
        """Redirect all further access to a temporary copy, leaving the job file unchanged."""
        if self._path != self._original_path:
            return
        copy_path = self._cleanup.enter_context(create_scratch_directory()) + "/" + self._path.name
        with translate_storage_errors(self._path.name), ExitStack() as read_lock:
            if not _is_outdated(self._path):  # opening an older file would checkpoint its log
                database = read_lock.enter_context(closing(Database.open_unmigrated(self._path)))
                read_lock.enter_context(database.begin_read())
                database.read_format()
            for suffix in ("", "-wal", "-journal"):
                if os.path.exists(source := f"{self._path.resolve()}{suffix}"):
                    shutil.copyfile(source, copy_path + suffix)
        self._path, self._is_writable = Path(copy_path), False

    def close(self) -> None:
        self._cleanup.close()


def create_scratch_directory() -> TemporaryDirectory[str]:
    """Create a temporary directory beside the cache, since the system's is often in memory."""
    return TemporaryDirectory(dir=platformdirs.user_cache_path("fewpick", ensure_exists=True))


def _is_outdated(path: Path) -> bool:
    """Return whether the file at `path` has an older format version.

    The header is read directly, since SQLite cannot open a file in WAL mode on read-only storage.
    """
    with path.open("rb") as file:
        return int.from_bytes(file.read(_FORMAT_FIELD.stop)[_FORMAT_FIELD]) < schema.FORMAT
