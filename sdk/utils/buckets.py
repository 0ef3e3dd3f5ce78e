"""Paths of objects in cloud storage, which are read through fsspec."""

import errno
import io
import os
import posixpath
import re
import stat
import tempfile
import time
from collections.abc import Buffer, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import IO, Any, ClassVar, NamedTuple, Self

from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.utils.files import write_atomically

_EXTRA_BY_PROTOCOL = {"s3": "s3", "gs": "gcs", "az": "azure"}
_URL_PREFIX = re.compile(r"([a-z][a-z0-9+]+)://")
_NORMALIZED_URL_PREFIX = re.compile(rf"({'|'.join(_EXTRA_BY_PROTOCOL)}):/+")  # pathlib merges the slashes
_RETRY_DELAYS = 0.5, 2  # in seconds. Each attempt includes the provider's own retries
_MIN_READ_BYTES, _MAX_READ_AHEAD_BYTES = 2**17, 2**24

MAX_CONCURRENT_REQUESTS = 32


class ObjectStatus(NamedTuple):
    url: str  # exact, since a key may contain `//`
    size: int
    version: str  # changes with the content
    is_directory: bool


class BucketPath(Path):
    """A read-only `Path` whose string is a URL, such as `s3://bucket/key`. Every failure is an `OSError`.

    A path that comes from a listing keeps the listed status, so `stat` makes no request.
    """

    parser: ClassVar[ModuleType] = posixpath
    _status: ObjectStatus | None = None

    def __str__(self) -> str:
        text = super().__str__()
        prefix = _NORMALIZED_URL_PREFIX.match(text)
        return f"{prefix[1]}://{text[prefix.end() :]}" if prefix else text

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),), {"_status": self._status}

    def resolve(self, strict: bool = False) -> Self:  # noqa: ARG002
        return self

    def absolute(self) -> Self:
        return self

    def read_status(self) -> ObjectStatus:
        return self._status or self._parse_status(self._call(lambda store: store.info(str(self))))

    def reload_status(self) -> None:
        """Replace the listed status with the object's current one."""
        self._status = self._parse_status(self._call(lambda store: store.info(self._url)))

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:  # noqa: ARG002
        status = self.read_status()
        mode = stat.S_IFDIR if status.is_directory else stat.S_IFREG
        return os.stat_result((mode, 0, 0, 1, 0, 0, status.size, 0, 0, 0))

    def exists(self, *, follow_symlinks: bool = True) -> bool:  # noqa: ARG002
        return self._find_status() is not None

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:  # noqa: ARG002
        return bool((status := self._find_status()) and status.is_directory)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:  # noqa: ARG002
        return bool((status := self._find_status()) and not status.is_directory)

    def list_objects(self) -> dict[str, Self]:
        """Return every object under this prefix, at any depth, by its relative key."""
        prefix = str(self).partition("://")[2] + "/"
        found = self._call(lambda store: store.find(str(self), detail=True))
        return {
            name.removeprefix(prefix): self._create_listed_path(info)
            for name, info in sorted(found.items())
            if name.startswith(prefix) and not name.endswith("/")
        }

    def iterdir(self) -> Generator[Self]:
        entries = self._call(lambda store: store.ls(str(self), detail=True))
        return (path for path in map(self._create_listed_path, entries) if path != self)

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        """Yield the matches of `pattern`. One that has several levels matches only objects."""
        if "/" in pattern.removesuffix("/"):
            return (p for key, p in self.list_objects().items() if PurePosixPath(key).full_match(pattern))
        children = self.iterdir() if self.is_dir() else ()
        return (p for p in children if p.match(pattern) and (p.is_dir() or not pattern.endswith("/")))

    def read_bytes(self) -> bytes:
        return self.read_range(0, None)

    def read_range(self, start: int, end: int | None) -> bytes:
        data: bytes = self._call(lambda store: store.cat_file(self._url, start=start, end=end))
        return data

    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,  # noqa: ARG002
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        if mode not in ("r", "rt", "rb"):
            raise OSError(errno.EROFS, "a bucket is written only through `write_output`", str(self))
        file = io.BufferedReader(_RangeReader(self))
        return file if mode == "rb" else io.TextIOWrapper(file, encoding, errors, newline)

    def upload_file(self, source: Path) -> None:
        self._call(lambda store: store.put_file(str(source), str(self)))

    @property
    def _url(self) -> str:
        return self._status.url if self._status else str(self)

    def _find_status(self) -> ObjectStatus | None:
        try:
            return self.read_status() if "://" in str(self) else None
        except FileNotFoundError:
            return None

    def _create_listed_path(self, info: Mapping[str, Any]) -> Self:
        path = type(self)((status := self._parse_status(info)).url)
        path._status = status
        return path

    def _parse_status(self, info: Mapping[str, Any]) -> ObjectStatus:
        """Convert an fsspec `info`, whose keys differ by provider."""
        modified = info.get("LastModified") or info.get("mtime") or info.get("last_modified")
        # A listing has milliseconds, and a response header does not.
        seconds = int(modified.timestamp()) if isinstance(modified, datetime) else modified
        etag = str(info.get("ETag") or info.get("etag")).strip('"')
        url = f"{self.parts[0]}//{info['name']}"
        return ObjectStatus(url, info.get("size") or 0, f"{etag} {seconds}", info["type"] == "directory")

    def _call[T](self, request: Callable[[Any], T]) -> T:
        """Return `request(file_system)`, which is repeated after a failure that may be transient."""
        file_system, delays = _open_file_system(self.parts[0].removesuffix(":")), iter(_RETRY_DELAYS)
        while True:
            try:
                return request(file_system)
            except FileNotFoundError:
                raise FileNotFoundError(errno.ENOENT, "no such object", str(self)) from None
            except PermissionError as error:
                raise PermissionError(errno.EACCES, str(error), str(self)) from None
            except Exception as error:  # each provider's library has its own exception types
                if (delay := next(delays, None)) is None:
                    raise OSError(errno.EIO, str(error) or type(error).__name__, str(self)) from error
            time.sleep(delay)


class _RangeReader(io.RawIOBase):
    """A seekable reader of one object. Sequential reads double the size of each request."""

    def __init__(self, path: BucketPath) -> None:
        self._path, self._size = path, path.stat().st_size
        self._position, self._block_start, self._block = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        target, block_end = memoryview(buffer).cast("B"), self._block_start + len(self._block)
        if self._position >= self._size:
            return 0
        if not self._block_start <= self._position < block_end:
            read_ahead = min(2 * len(self._block), _MAX_READ_AHEAD_BYTES) * (self._position == block_end)
            end = min(self._size, self._position + max(len(target), read_ahead, _MIN_READ_BYTES))
            self._block_start, self._block = self._position, self._path.read_range(self._position, end)
        data = memoryview(self._block)[self._position - self._block_start :][: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


def parse_location(text: str) -> Path:
    """Return the `BucketPath` of a URL, or else a local path."""
    if not (prefix := _URL_PREFIX.match(text)):
        return Path(text)
    if prefix[1] not in _EXTRA_BY_PROTOCOL or not text[prefix.end() :].partition("/")[0]:
        forms = ", ".join(f"{protocol}://BUCKET" for protocol in _EXTRA_BY_PROTOCOL)
        raise InvalidInputError(f"{text!r} is neither a local path nor a URL that starts with {forms}")
    return BucketPath(text)


@contextmanager
def write_output(target: Path) -> Iterator[Path]:
    """Yield a local path for a new file or directory, which becomes `target` on success."""
    if not isinstance(target, BucketPath):
        with write_atomically(target) as temporary_path:
            yield temporary_path
        return
    with tempfile.TemporaryDirectory() as directory:
        yield (temporary_path := Path(directory, "new" + target.suffix))
        for file in sorted(temporary_path.rglob("*")) if temporary_path.is_dir() else [temporary_path]:
            if file.is_file():
                (target / file.relative_to(temporary_path).as_posix()).upload_file(file)


@cache
def _open_file_system(protocol: str) -> Any:
    """Return fsspec's client for `protocol`, which finds the provider's usual credentials."""
    import fsspec

    try:
        file_system = fsspec.filesystem(protocol, use_listings_cache=False, skip_instance_cache=True)
    except ImportError:
        raise PreconditionError(
            f"{protocol}:// needs fewpick's `{_EXTRA_BY_PROTOCOL[protocol]}` extra"
        ) from None
    except ValueError as error:  # such as a missing account name
        raise PreconditionError(f"cannot connect to {protocol}://: {error}") from None
    if protocol == "s3":  # its own retries would multiply those of botocore by 25, which takes minutes
        file_system.retries = 1
    return file_system
