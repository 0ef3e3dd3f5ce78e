"""Computation of items' digests, intensity range and embeddings, with results cached on disk."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from sdk.client import Client
from sdk.client.items import ContentById
from sdk.client.vectors import EmbeddingArray, get_digest
from sdk.core.errors import InvalidInputError
from sdk.imaging.levels import Levels
from sdk.imaging.range_estimation import estimate_levels, sample_by_hash, sample_raw_images
from sdk.imaging.regions import compute_region_digest
from sdk.imaging.video import FramePath
from sdk.utils.buckets import BucketPath
from serving.cache.disk_cache import DiskCache, compute_cache_key
from serving.engine.snapshot import SCAN_BATCH_SIZE
from serving.sources.files import compute_file_stamp, map_files, read_image_digests
from serving.sources.image_source import ImageSource

log = logging.getLogger("fewpick")

_CACHE_BATCH_SIZE = 64  # embeddings, or about a second's work: all that an interrupt can lose
_MAX_OBJECT_HEADERS_READ = 1000


def measure_levels(files: Mapping[str, Path], given: Levels) -> Levels:
    """Return the `given` levels, with one range for all `files` if any of them needs one."""
    files = {image_id: path for image_id, path in files.items() if not isinstance(path, FramePath)}
    is_remote = isinstance(next(iter(files.values()), None), BucketPath)
    levels = (_measure_object_levels if is_remote else _measure_file_levels)(files, given)
    if given and levels is None:
        raise InvalidInputError(
            "--range and --channels do nothing without high-bit-depth or multichannel images"
        )
    return given if levels is None else levels


def read_digests(
    ids: Iterable[str],
    image_source: ImageSource,
    cache: DiskCache,
    *,
    defer_downloads: bool = False,
    failures: dict[str, str] | None = None,
) -> dict[str, bytes]:
    """Return the digest of each of `ids` whose file is readable. `failures` is as in `iter_embeddings`.

    A cached digest costs one `stat`. With `defer_downloads`, an item whose digest would need a download
    gets b"", for `iter_embeddings` to compute it.
    """
    parts, causes = {i: image_source.split_id(i) for i in ids}, dict[str, str]()
    paths = {image_id: image_source.image_paths[image_id] for image_id, _ in parts.values()}
    digests = read_image_digests(paths, cache, causes, defer_downloads=defer_downloads)
    if failures is None:
        log_failures(causes)
    else:
        failures.update((i, causes[image_id]) for i, (image_id, _) in parts.items() if image_id in causes)
    return {
        item_id: digests[image_id] and compute_region_digest(digests[image_id], box)
        for item_id, (image_id, box) in parts.items()
        if image_id in digests
    }


def iter_embeddings(
    client: Client,
    digests: Mapping[str, bytes],
    image_source: ImageSource,
    cache: DiskCache,
    space: str = "",
    failures: dict[str, str] | None = None,
) -> Iterator[tuple[str, EmbeddingArray]]:
    """Yield the embedding of each readable item in `digests`, cached ones first.

    An empty digest is computed when the file is read. `space` is by default the client's. The unreadable
    items are recorded in `failures` if it is given, and are otherwise logged.
    """
    levels, causes = image_source.levels, {} if failures is None else failures
    algorithm = f"embedding {space or client.space}" + f" {msgspec.json.encode(levels).decode()}" * bool(
        levels
    )
    missing = dict(digests)

    def iter_cached(candidates: Mapping[str, bytes]) -> Iterator[tuple[str, EmbeddingArray]]:
        keys = {i: compute_cache_key(algorithm, digest) for i, digest in candidates.items() if digest}
        for ids in batched(keys, SCAN_BATCH_SIZE, strict=False):
            found = cache.get([keys[item_id] for item_id in ids])
            for item_id in ids:
                if data := found.get(keys[item_id]):
                    vector = np.frombuffer(data, "<f4")
                    yield item_id, EmbeddingArray.from_vectors(vector, missing.pop(item_id), levels)

    def iter_computed(contents: ContentById) -> Iterator[tuple[str, EmbeddingArray]]:
        for item_id, row in client.embed_each(contents, causes, levels=levels, space=space):
            # Any other digest is that of what was embedded, since a file may have changed meanwhile.
            is_frame = isinstance(image_source.get_path(item_id), FramePath)
            yield item_id, EmbeddingArray.from_vectors(row, missing[item_id], row.levels) if is_frame else row

    yield from iter_cached(digests)
    for contents, read in image_source.iter_content_batches(list(missing), cache, causes):
        missing.update(read)
        yield from iter_cached(read)
        computed = iter_computed({i: content for i, content in contents.items() if i in missing})
        for batch in batched(computed, _CACHE_BATCH_SIZE, strict=False):
            cache.put({compute_cache_key(algorithm, get_digest(row)): row.tobytes() for _, row in batch})
            yield from batch
    if failures is None:
        log_failures(causes)


def track_embeddings[T](embeddings: Iterable[T], total: int) -> Iterator[T]:
    """Show one progress bar on a terminal, where a client would show one for each batch of downloads."""
    return iter(tqdm(embeddings, "embed", total, unit=" images", delay=1, disable=None))


def log_failures(causes: Mapping[str, str]) -> None:
    for item_id, cause in sorted(causes.items()):
        log.warning("left out %s: %s", item_id, cause)


def _measure_file_levels(files: Mapping[str, Path], given: Levels) -> Levels | None:
    sample = sample_raw_images(files)
    return estimate_levels(sample, given) if sample else None


def _measure_object_levels(objects: Mapping[str, Path], given: Levels) -> Levels | None:
    """As `_measure_file_levels`, but with concurrent reads, and none of an object that has not changed."""
    candidates = {i: path for i, path in objects.items() if not i.lower().endswith((".jpg", ".jpeg"))}
    sample = sample_by_hash(candidates, _MAX_OBJECT_HEADERS_READ)
    is_raw = map_files(lambda path: bool(sample_raw_images({"": path})), sample, "is raw", bool, {})
    raw_objects = {image_id: path for image_id, path in sample.items() if is_raw[image_id]}
    stamps = hashlib.sha256(b"".join(map(compute_file_stamp, raw_objects.values()))).digest()
    cache, key = DiskCache.open_user_cache(), compute_cache_key("levels", stamps + msgspec.json.encode(given))
    if not (data := cache.get([key]).get(key)):
        cache.put({key: (data := msgspec.json.encode(_measure_file_levels(raw_objects, given)))})
    levels: Levels | None = msgspec.json.decode(data, type=Levels | None)
    return levels
