"""Values that are computed from files, and cached on disk until the file changes."""

import hashlib
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec

from sdk.bundle.manifest import compute_file_hash
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import read_image_file, read_size_and_orientation
from sdk.imaging.video import FramePath, format_frame_id, get_video_id, is_video_name
from sdk.utils.buckets import MAX_CONCURRENT_REQUESTS, BucketPath
from sdk.utils.cpus import count_available_cpus
from serving.cache.disk_cache import DiskCache, compute_cache_key

_DIGEST_ALGORITHM = "sha256 of a file"
_FILES_PER_WRITE = 4096  # all that an interrupt can lose


class Geometry(NamedTuple):
    size: tuple[int, int]  # upright
    orientation: int | None  # the EXIF tag


def get_stored_file(path: Path) -> Path:
    """Return the file that holds the image at `path`: the video, for a frame."""
    return path.video if isinstance(path, FramePath) else path


def compute_file_stamp(file: Path, algorithm: str = _DIGEST_ALGORITHM) -> bytes:
    """Return a cache key that changes with `file`. The ctime changes even if a tool restores the mtime."""
    try:
        if isinstance(file := get_stored_file(file), BucketPath):
            return compute_cache_key(algorithm, msgspec.json.encode(file.read_status()))
        status = os.stat(file)
    except OSError:  # the later read reports the cause
        return b""
    attributes = f"\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return compute_cache_key(algorithm, os.fsencode(os.path.abspath(file)) + attributes.encode())


def map_files[T](
    function: Callable[[Path], T],
    files: Mapping[str, Path],
    algorithm: str,
    value_type: type[T],
    failures: dict[str, str],
) -> dict[str, T]:
    """Return `function` of each of `files` by id, which reads only those that changed since the last call.

    `algorithm` names `function` in the cache. Each `InvalidInputError` is recorded in `failures`.
    """
    encoded = _map_files_to_bytes(
        lambda file: msgspec.json.encode(function(file)),
        files,
        algorithm,
        DiskCache.open_user_cache(),
        failures,
    )
    decoder = msgspec.json.Decoder(value_type)
    return {file_id: decoder.decode(data) for file_id, data in encoded.items()}


def read_image_digests(
    paths: Mapping[str, Path], cache: DiskCache, failures: dict[str, str], *, defer_downloads: bool = False
) -> dict[str, bytes]:
    """Return the digest of each readable image in `paths`. A frame's is derived from its video's.

    With `defer_downloads`, an image in a bucket whose digest is not cached gets the digest b"".
    """
    frames = {image_id: path for image_id, path in paths.items() if isinstance(path, FramePath)}
    video_ids = {image_id: get_video_id(image_id) for image_id in frames}
    files = {video_ids.get(image_id, image_id): get_stored_file(path) for image_id, path in paths.items()}

    def hash_file(file: Path) -> bytes:
        if is_video_name(file.name):
            return _hash_video(file)
        is_deferred = defer_downloads and isinstance(file, BucketPath)
        return b"" if is_deferred else hashlib.sha256(read_image_file(file)).digest()

    digests = _map_files_to_bytes(hash_file, files, _DIGEST_ALGORITHM, cache, causes := dict[str, str]())
    failures.update((i, cause) for i in paths if (cause := causes.get(video_ids.get(i, i))))
    return {
        image_id: _compute_frame_digest(digest, frames[image_id]) if image_id in frames else digest
        for image_id in paths
        if (digest := digests.get(video_ids.get(image_id, image_id))) is not None
    }


def read_geometries(paths: Mapping[str, Path], failures: dict[str, str]) -> dict[str, Geometry]:
    """Return `read_size_and_orientation` of each readable image in `paths`, without decoding a frame."""

    def read_geometry(path: Path) -> Geometry:
        size, orientation = read_size_and_orientation(path)
        return Geometry(size, orientation if isinstance(orientation, int) else None)

    frames = {i: Geometry(path.size, None) for i, path in paths.items() if isinstance(path, FramePath)}
    files = {image_id: path for image_id, path in paths.items() if image_id not in frames}
    return {**map_files(read_geometry, files, "geometry", Geometry, failures), **frames}


def measure_image(path: Path) -> tuple[tuple[int, int], object]:
    """As `read_size_and_orientation`, but an unchanged object is not read again, nor a frame decoded."""
    if not isinstance(path, BucketPath | FramePath):
        return read_size_and_orientation(path)
    if not (geometries := read_geometries({"": path}, failures := dict[str, str]())):
        raise InvalidInputError(failures[""])
    return geometries[""]


def _count_reader_threads(file: Path) -> int:
    return MAX_CONCURRENT_REQUESTS if isinstance(file, BucketPath) else count_available_cpus()


def _map_files_to_bytes(
    function: Callable[[Path], bytes],
    files: Mapping[str, Path],
    algorithm: str,
    cache: DiskCache,
    failures: dict[str, str],
) -> dict[str, bytes]:
    def compute_value(file_id: str) -> bytes | None:
        try:
            return function(files[file_id])
        except InvalidInputError as error:
            failures[file_id] = str(error)
            return None

    # Stamps come first, so that a later change is never missed.
    stamps = {file_id: compute_file_stamp(file, algorithm) for file_id, file in files.items()}
    cached = cache.get(list(stamps.values()))
    values = {file_id: cached[stamp] for file_id, stamp in stamps.items() if stamp in cached}
    for ids in batched([i for i in files if i not in values], _FILES_PER_WRITE, strict=False):
        with ThreadPoolExecutor(_count_reader_threads(files[ids[0]])) as threads:
            results = zip(ids, threads.map(compute_value, ids), strict=True)
            computed = {file_id: value for file_id, value in results if value is not None}
        cache.put({stamps[i]: value for i, value in computed.items() if value and stamps[i]})
        values |= computed
    return {file_id: values[file_id] for file_id in files if file_id in values}


def _hash_video(video: Path) -> bytes:
    try:
        return bytes.fromhex(compute_file_hash(video))
    except OSError as error:
        raise InvalidInputError(f"cannot read the file: {error.strerror}") from error


def _compute_frame_digest(video_digest: bytes, frame: FramePath) -> bytes:
    return hashlib.sha256(video_digest + format_frame_id("", frame.seconds).encode()).digest()
