"""The interface through which the store locates and manages pool files."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from serving.storage.database import JournalMode

FILE_SUFFIXES = "", "-wal", "-shm", "-journal"  # of a database, and of the files that SQLite puts beside it


class PoolFiles(ABC):
    journal_mode: JournalMode

    @abstractmethod
    def get_path(self, name: str) -> Path:
        """Return the file of the pool `name`, which need not exist."""

    @abstractmethod
    def list_paths(self) -> list[Path]: ...

    @abstractmethod
    def close(self) -> None: ...

    def has_pool(self, name: str) -> bool:
        return is_nonempty_file(self.get_path(name))

    def remove_pool(self, name: str) -> None:
        for suffix in FILE_SUFFIXES:
            Path(f"{self.get_path(name)}{suffix}").unlink(missing_ok=True)

    def check_writable(self, *, is_reproducible: bool) -> None:  # noqa: B027
        """Raise if a write would not persist, unless it `is_reproducible` from the images."""

    def was_deleted_by(self, _request_id: str) -> bool:
        """Return whether `_request_id` has already deleted a pool. Only network calls are retried."""
        return False

    def record_deletion(self, request_id: str) -> None:  # noqa: B027
        """Record `request_id` for `was_deleted_by`."""


def is_nonempty_file(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.is_file() and path.stat().st_size > 0
    return False
