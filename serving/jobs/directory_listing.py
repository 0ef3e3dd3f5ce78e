"""A directory's items: its images and video frames, boxes on them, or their tiles."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sdk.client import Pool
from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import IMAGE_SUFFIXES, find_images
from sdk.imaging.regions import compute_tiles, format_region_id, parse_item_id
from sdk.imaging.video import (
    DEFAULT_FRAME_RATE,
    VIDEO_SUFFIXES,
    FramePath,
    VideoProperties,
    compute_frame_times,
    format_frame_id,
    get_video_id,
    is_video_name,
    parse_frame_id,
    read_video_properties,
)
from serving.formats.readers.boxes import read_boxes
from serving.formats.readers.label_merger import LabelMerger
from serving.jobs.embeddings import log_failures
from serving.sources.files import map_files, measure_image, read_geometries

log = logging.getLogger("fewpick")

# Files that usually accompany images, and so are not reported as unsupported.
_SIDECAR_SUFFIXES = {
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".md", ".xlsx", ".parquet"),
    *(".db", ".ini", ".aae", ".names", ".cache", ".tfw", ".fewpick"),
}
_MAX_REPORTED_SUFFIXES = 6


@dataclass(frozen=True)
class DirectoryListing:
    directory: Path
    image_paths: dict[str, Path]  # by image id
    item_paths: dict[str, Path]  # by item id: the file that holds it
    tile_side: int = 0
    has_boxes: bool = False
    box_file: LabelMerger | None = None  # with the metadata and former ids of the boxes, if they were read
    frame_rate: float = 0  # at which videos are sampled; with 0, they are not

    @classmethod
    def from_directory(
        cls,
        directory: Path,
        boxes_path: Path | None = None,
        tile_side: int = 0,
        frame_rate: float | None = None,
    ) -> DirectoryListing:
        """List the items. Without `frame_rate`, any videos are sampled at the default one."""
        files, frame_rate = _list_images(directory, frame_rate)
        return replace(cls.from_images(directory, files, boxes_path, tile_side), frame_rate=frame_rate)

    @classmethod
    def from_images(
        cls, directory: Path, files: dict[str, Path], boxes_path: Path | None, tile_side: int
    ) -> DirectoryListing:
        merger = None
        if boxes_path:
            merger = LabelMerger(files, directory, requires_labels=False, measure_image=measure_image)
            boxes = read_boxes(boxes_path, files, merger)
            items = {box.id: files[parse_item_id(box.id)[0]] for box in boxes}
        else:
            items = dict(_iter_tiles(files, tile_side)) if tile_side else files
        if not items:
            raise InvalidInputError(
                f"{boxes_path} has no boxes on the images" if boxes_path else "no image can be read"
            )
        return cls(directory, files, items, tile_side, bool(boxes_path), merger)

    @classmethod
    def from_known_ids(
        cls, directory: Path, ids: Sequence[str], tile_side: int, frame_rate: float
    ) -> DirectoryListing:
        """List the items of `directory` of the same kind as `ids`. For boxes, only `ids` are listed."""
        if not are_boxes(ids, tile_side):
            return cls.from_directory(directory, None, tile_side, frame_rate)
        files, _ = _list_images(directory, frame_rate)
        items = {i: files[image_id] for i in ids if (image_id := parse_item_id(i)[0]) in files}
        return cls(directory, files, items, has_boxes=True, frame_rate=frame_rate)

    def has_file_of(self, item_id: str) -> bool:
        """Return whether the directory has the image that is, or contains, the item `item_id`."""
        return parse_item_id(item_id)[0] in self.image_paths


def are_boxes(ids: Sequence[str], tile_side: int) -> bool:
    return not tile_side and any(parse_item_id(item_id)[1] for item_id in ids[:1])


def find_media_files(directory: Path, ignored_counts: Counter[str] | None = None) -> dict[str, Path]:
    """Return the images and videos under `directory` by id."""
    return find_images(directory, ignored_counts, IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def list_pool_images(directory: Path, pool: Pool) -> dict[str, Path]:
    """Return the images under `directory`, and the frames that `pool` has, since it stores no frame rate."""

    def list_frames(videos: Mapping[str, Path]) -> dict[str, Path]:
        times = defaultdict[str, set[float]](set)
        for item in pool.list_items():
            if (frame := parse_frame_id(parse_item_id(item.id)[0])) and frame[0] in videos:
                times[frame[0]].add(frame[1])
        return _list_frames({i: videos[i] for i in times}, lambda video_id, _: sorted(times[video_id]))

    return _list_images_and_frames(directory, list_frames)


def _list_images(directory: Path, frame_rate: float | None) -> tuple[dict[str, Path], float]:
    """Return the images and sampled frames under `directory` by id, and the frame rate that was used."""

    def list_frames(videos: Mapping[str, Path]) -> dict[str, Path]:
        nonlocal frame_rate
        if frame_rate is None:
            frame_rate = DEFAULT_FRAME_RATE
            log.warning("Sampling videos at %g frame a second; --fps sets another rate", frame_rate)
        rate = frame_rate
        return _list_frames(videos, lambda _, video: compute_frame_times(video, rate)) if rate else {}

    return _list_images_and_frames(directory, list_frames), frame_rate or 0


def _list_images_and_frames(
    directory: Path, list_frames: Callable[[Mapping[str, Path]], dict[str, Path]]
) -> dict[str, Path]:
    """Return the images under `directory` with `list_frames` of its videos, and log what is left out."""
    files = find_media_files(directory, other_suffixes := Counter[str]())
    videos = {file_id: files.pop(file_id) for file_id in list(files) if is_video_name(file_id)}
    files |= (frames := list_frames(videos) if videos else {})
    unsupported = [
        (suffix, n) for suffix, n in other_suffixes.most_common() if suffix not in _SIDECAR_SUFFIXES
    ]
    details = ", ".join(f"{count:,} {suffix}" for suffix, count in unsupported[:_MAX_REPORTED_SUFFIXES])
    messages = [
        f"passed over {sum(n for _, n in unsupported):,} files of kinds that fewpick does not read: {details}"
    ] * bool(unsupported)
    if unsampled_count := len(videos) - len(set(map(get_video_id, frames))):
        messages.append(f"passed over {unsampled_count:,} videos; --fps samples those that can be read")
    if not files:
        raise InvalidInputError("; ".join([f"no images in {directory}", *messages]))
    for message in messages:
        log.warning("%s", message)
    return files


def _list_frames(
    videos: Mapping[str, Path], get_times: Callable[[str, VideoProperties], Iterable[float]]
) -> dict[str, Path]:
    found = map_files(
        read_video_properties, videos, "video properties", VideoProperties, failures := dict[str, str]()
    )
    log_failures(failures)
    return {
        format_frame_id(video_id, seconds): FramePath(videos[video_id], seconds, properties.size)
        for video_id, properties in found.items()
        for seconds in get_times(video_id, properties)
    }


def _read_image_sizes(files: Mapping[str, Path]) -> dict[str, tuple[int, int]]:
    """Return the upright size of each readable image, and log the others."""
    geometries = read_geometries(files, failures := dict[str, str]())
    log_failures(failures)
    return {image_id: size for image_id, (size, _) in geometries.items()}


def _iter_tiles(files: Mapping[str, Path], side: int) -> Iterator[tuple[str, Path]]:
    tile_count = 0
    for image_id, size in _read_image_sizes(files).items():
        boxes, path = compute_tiles(size, side), files[image_id]
        if (tile_count := tile_count + len(boxes)) > limits.POOL_SIZE:
            raise InvalidInputError(
                f"tiles of {side} pixels would be over {limits.POOL_SIZE:,}; make them larger"
            )
        yield from ((format_region_id(image_id, box), path) for box in boxes)
