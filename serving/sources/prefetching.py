"""Downloading of objects and decoding of video frames in the background, ahead of their use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count, takewhile
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import read_image_file
from sdk.imaging.video import FramePath, encode_frame, iter_frames
from sdk.utils.buckets import MAX_CONCURRENT_REQUESTS

_BATCH_BYTES = 128 * 2**20  # two batches are in memory, and as much again in downloads
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 16, 1024  # batches double between these, so the first comes soon


def iter_prefetched_batches(
    paths: Mapping[str, Path], max_frame_side: int | None, failures: dict[str, str]
) -> Iterator[dict[str, bytes]]:
    """Yield the image files at `paths` by id. The next batch is read while the caller uses the current one.

    A frame is reduced to `max_frame_side` pixels. Each unreadable image is recorded in `failures`.
    """
    objects, frames_by_video = dict[str, Path](), defaultdict[Path, dict[str, float]](dict)
    for image_id, path in paths.items():
        if isinstance(path, FramePath):
            frames_by_video[path.video][image_id] = path.seconds
        else:
            objects[image_id] = path
    frames = (
        _iter_frames(video, times, max_frame_side, failures) for video, times in frames_by_video.items()
    )
    batches = _iter_batches(chain(_iter_objects(objects, failures), chain.from_iterable(frames)))
    with ThreadPoolExecutor(1) as thread:
        yield from takewhile(bool, thread.map(lambda _: next(batches, {}), count(), buffersize=1))


def _iter_objects(paths: Mapping[str, Path], failures: dict[str, str]) -> Iterator[tuple[str, bytes]]:
    def download_object(image_id: str) -> bytes | None:
        try:
            return read_image_file(paths[image_id])
        except InvalidInputError as error:
            failures[image_id] = str(error)
            return None

    largest_size = max((path.stat().st_size for path in paths.values()), default=0)
    request_count = max(2, min(MAX_CONCURRENT_REQUESTS, _BATCH_BYTES // (largest_size or 1)))
    with ThreadPoolExecutor(request_count) as threads:
        results = zip(paths, threads.map(download_object, paths, buffersize=request_count), strict=True)
        yield from ((image_id, data) for image_id, data in results if data is not None)


def _iter_frames(
    video: Path, times: Mapping[str, float], max_side: int | None, failures: dict[str, str]
) -> Iterator[tuple[str, bytes]]:
    ids, decoded_count = sorted(times, key=times.__getitem__), 0
    try:
        for image in iter_frames(video, sorted(times.values()), max_side):
            yield ids[decoded_count], encode_frame(image)
            decoded_count += 1
    except InvalidInputError as error:
        failures.update(dict.fromkeys(ids[decoded_count:], str(error)))


def _iter_batches(files: Iterator[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    batch, byte_count, max_size = dict[str, bytes](), 0, _MIN_BATCH_SIZE
    for image_id, data in files:
        batch[image_id], byte_count = data, byte_count + len(data)
        if len(batch) == max_size or byte_count >= _BATCH_BYTES:
            yield batch
            batch, byte_count, max_size = {}, 0, min(2 * max_size, _MAX_BATCH_SIZE)
    if batch:
        yield batch
