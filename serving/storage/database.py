"""One pool's SQLite database: connections, and transactions that are safe on a crash or a full disk."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Literal
from urllib.parse import quote

from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.errors import NewerFormatError, StorageError
from sdk.utils.files import write_atomically
from serving.storage import schema

# In WAL mode a backup blocks no writer, but commits stay in a second file until a checkpoint, and the file
# system must support shared memory. In DELETE mode each commit is in the main file.
JournalMode = Literal["WAL", "DELETE"]

_BUSY_TIMEOUT_SECONDS = 60  # for another process that shares the file
_PAGE_BYTES = 32768  # holds four default embeddings with little waste
_RESERVED_FOR_LABELS_BYTES = 32 * _PAGE_BYTES  # the disk space that adding images must leave free
_WRITE_AMPLIFICATION = 2.2  # one copy in the journal and one in the file, in pages that are not quite full
_BYTES_PER_ROW = 110  # its digest, key, revisions and row numbers


@dataclass(frozen=True)
class Database:
    """A connection to one pool. It must be used by one thread at a time."""

    connection: sqlite3.Connection
    path: Path | None = None  # None if the pool is in memory
    is_exclusive: bool = False  # whether it blocks other connections, and so must be closed after use

    @classmethod
    def create_in_memory(cls, name: str, space: EmbeddingSpace) -> Database:
        database = cls(_connect(":memory:"))
        database._initialize(name, space)
        return database

    @classmethod
    def create_file(cls, path: Path, name: str, space: EmbeddingSpace) -> None:
        with (
            translate_storage_errors(),
            write_atomically(path) as temporary_path,
            closing(_connect(format_file_uri(temporary_path.absolute()))) as connection,
        ):
            cls(connection)._initialize(name, space)

    @classmethod
    def open(cls, path: Path, journal_mode: JournalMode) -> Database:
        """Open the pool in the existing file `path`, and migrate it to the current format."""
        with translate_storage_errors(path.name), ExitStack() as on_failure:
            database = on_failure.enter_context(closing(cls.open_unmigrated(path)))
            if not (version := database.read_format()):
                raise StorageError(f"{path.name} is not a pool")
            if version > schema.FORMAT:
                raise NewerFormatError(
                    f"{path.name} has format {version}, newer than {schema.FORMAT}; upgrade fewpick"
                )
            set_journal_mode = f"PRAGMA journal_mode = {journal_mode}"
            if journal_mode == "DELETE":
                database.connection.execute(set_journal_mode)
            if version < schema.FORMAT:
                with database.begin_write():
                    schema.migrate_schema(database.connection)
            if journal_mode == "WAL":
                with suppress(
                    sqlite3.OperationalError
                ):  # on a full disk the journal mode is unchanged, which is safe but slower
                    database.connection.execute(set_journal_mode)
            if not (database.is_exclusive or _is_readable(database.connection)):
                return cls.open_unmigrated(path)
            on_failure.pop_all()
        return database

    @classmethod
    def open_unmigrated(cls, path: Path) -> Database:
        """Open the existing file `path` in any format. A concurrently deleted file is not created again.

        In WAL mode, a shared connection needs disk space for an index of the log. An exclusive one keeps the
        index in memory, so it opens on a full disk.
        """
        uri = format_file_uri(path.absolute()) + "?mode=rw"
        if _is_readable(shared := _connect(uri)):
            return cls(shared, path)
        shared.close()
        (exclusive := _connect(uri)).execute("PRAGMA locking_mode = EXCLUSIVE")
        return cls(exclusive, path, is_exclusive=True)

    def close(self) -> None:
        self.connection.close()

    def read_format(self) -> int:
        return schema.read_format(self.connection)

    @contextmanager
    def begin_read(self) -> Iterator[None]:
        """Run the block in a read transaction, which is isolated from other processes' writes."""
        self.connection.execute("BEGIN")
        try:
            yield
        finally:
            self._roll_back()

    @contextmanager
    def begin_write(self) -> Iterator[None]:
        """Run the block as one transaction, which is on disk at its end. A failure frees its disk space."""
        # `fullfsync` is for macOS, whose plain fsync stops at the drive's cache.
        self.connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE")
        try:
            yield
            self.connection.execute("COMMIT")
        except BaseException as error:
            self._roll_back()
            if isinstance(error, sqlite3.OperationalError):
                self.truncate_wal()
            raise

    def check_free_space(self, ids: Sequence[str], vector_bytes: int) -> None:
        """Raise ENOSPC unless `ids` and `vector_bytes` fit on the disk, leaving a reserve for labels."""
        if self.path is None:
            return
        size = vector_bytes + sum(2 * len(i.encode()) + _BYTES_PER_ROW for i in ids)  # an id is indexed too
        (free_pages,) = self.connection.execute("PRAGMA freelist_count").fetchone()
        needed = (
            _WRITE_AMPLIFICATION * size - min(size, free_pages * _PAGE_BYTES) + _RESERVED_FOR_LABELS_BYTES
        )
        if shutil.disk_usage(self.path).free < needed:
            raise OSError(errno.ENOSPC, "not enough space is left")

    def truncate_wal(self) -> None:
        """Move the write-ahead log into the main file, unless a backup is reading it."""
        self.connection.execute("PRAGMA busy_timeout = 0")
        with suppress(sqlite3.OperationalError):
            self.connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.connection.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_TIMEOUT_SECONDS}")

    def copy_to(self, target: Path) -> None:
        """Copy a consistent snapshot of the pool to `target`, even while another process writes."""
        self.connection.execute("VACUUM INTO ?", (str(target),))

    def _initialize(self, name: str, space: EmbeddingSpace) -> None:
        self.connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        with self.begin_write():
            schema.migrate_schema(self.connection)
            insert = "INSERT INTO pool (name, space, views, width) VALUES (?, ?, ?, ?)"
            self.connection.execute(insert, (name, space.name, space.views, space.width))

    def _roll_back(self) -> None:
        if self.connection.in_transaction:  # SQLite has already rolled back after some errors
            self.connection.execute("ROLLBACK")


def format_file_uri(absolute_path: PurePath) -> str:
    """Return the SQLite URI of `absolute_path`. SQLite rejects an authority, even for a Windows share."""
    path = absolute_path.as_posix()
    return "file://" + quote(os.fsencode(path if path.startswith("/") else f"/{path}"), safe="/:")


def is_corruption(error: BaseException | None) -> bool:
    """Return whether SQLite attributes `error` to the file's content, and not to the disk."""
    codes = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


@contextmanager
def translate_storage_errors(subject: str = "the pool store") -> Iterator[None]:
    """Raise the block's SQLite and OS errors as a `StorageError` that names `subject`."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        if is_corruption(error):
            raise StorageError(f"{subject} is damaged ({error}); restore it from a backup") from error
        cause = error.strerror if isinstance(error, OSError) else error
        raise StorageError(
            f"{subject} failed ({cause}) and the call changed nothing; is the disk full?"
        ) from error


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        uri, timeout=_BUSY_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False, uri=True
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def _is_readable(connection: sqlite3.Connection) -> bool:
    with suppress(sqlite3.OperationalError):
        schema.read_format(connection)
        return True
    return False
