"""A size-bounded LRU cache in an SQLite file, for values that are slow to compute."""

import hashlib
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import platformdirs

from sdk.core.errors import InvalidInputError

logger = logging.getLogger("fewpick")

_SIZE_VARIABLE = "FEWPICK_CACHE_MB"

_DEFAULT_MEGABYTES = 4096  # about 500,000 default embeddings
_EVICTION_TARGET = 0.9  # the fraction of max_bytes that eviction keeps, so that not every write evicts
_REFRESH_SECONDS = 3600  # updating the access time rewrites the entry, so a more recent time is not updated
_KEYS_PER_QUERY = 900
_SCHEMA = """
PRAGMA page_size = 65536;
PRAGMA auto_vacuum = FULL;
PRAGMA mmap_size = 2000000000;
CREATE TABLE IF NOT EXISTS entries (
    key BLOB NOT NULL UNIQUE, used REAL NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_use ON entries (used);
"""


def compute_cache_key(algorithm: str, content: bytes) -> bytes:
    """Return a 20-byte key for the result of `algorithm`, a name that includes its version, on `content`."""
    return hashlib.sha256(algorithm.encode() + b"\0" + content).digest()[:20]


# The diskcache package is no substitute: it unpickles stored values, has no checksums, raises on a damaged
# file, and takes about six times as long to read.
@dataclass(frozen=True)
class DiskCache:
    """A cache of byte strings in the file `path`, which threads and processes can share.

    An I/O error or a wrong checksum is a cache miss, and a corrupt file is deleted and created again.
    """

    path: Path
    max_bytes: int

    @classmethod
    def open_user_cache(cls) -> DiskCache:
        """Return the cache in the user's cache directory, with the size that FEWPICK_CACHE_MB sets."""
        megabytes = os.environ.get(_SIZE_VARIABLE) or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InvalidInputError(f"{_SIZE_VARIABLE} must be a whole number, not {megabytes!r}")
        return cls(platformdirs.user_cache_path("fewpick") / "cache.sqlite", int(megabytes) * 2**20)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the values of those `keys` that are cached with a correct checksum."""
        values, updates, now = dict[bytes, bytes](), list[tuple[float, bytes]](), time.time()
        with suppress(sqlite3.Error, OSError), self._connect() as database:
            for key_batch in batched(keys, _KEYS_PER_QUERY, strict=False):
                query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(key_batch))})"
                for key, access_time, checksum, value in database.execute(query, key_batch):
                    if isinstance(value, bytes) and zlib.crc32(value) == checksum:
                        values[key] = value
                        updates += [(now, key)] * (access_time < now - _REFRESH_SECONDS)
            database.executemany("UPDATE entries SET used = ? WHERE key = ?", updates)
        return values

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Store `values` by key, and evict the least recently used entries beyond `max_bytes`."""
        rows = [(key, time.time(), zlib.crc32(value), value) for key, value in values.items()]
        try:
            with self._connect() as database:
                database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
                self._evict_entries(database)
        except (sqlite3.Error, OSError) as error:
            logger.info("cannot write %s: %s", self.path, error)

    def _evict_entries(self, database: sqlite3.Connection) -> None:
        size_query = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        deletion = "DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY used LIMIT 64)"
        limit: float = self.max_bytes
        while database.execute(size_query).fetchone()[0] > limit and database.execute(deletion).rowcount:
            limit = _EVICTION_TARGET * self.max_bytes

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.path.unlink(missing_ok=True)
            raise
