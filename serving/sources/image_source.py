"""Access to a job's items, whether they are local files, objects in a bucket or frames of videos."""

import base64
import hashlib
import io
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sdk.core.arrays import Pixels
from sdk.imaging.decoding import DEFAULT_LEVELS, open_rgb, read_image_file, resize_image
from sdk.imaging.levels import Levels
from sdk.imaging.regions import Box, Region, compute_region_digest, parse_item_id
from sdk.imaging.video import FramePath
from sdk.utils.buckets import BucketPath
from serving.cache.disk_cache import DiskCache
from serving.cache.memory_cache import MemoryCache
from serving.sources.capture import cache_capture_values
from serving.sources.files import compute_file_stamp
from serving.sources.prefetching import iter_prefetched_batches

_MAX_FRAME_SIDE = 640  # a whole frame is reduced while it is decoded, to well above any backbone's input


class ContentBatch(NamedTuple):
    contents: Mapping[str, Path | bytes | Region[Path | bytes]]  # by item id, as `Pool.add` accepts them
    digests: Mapping[str, bytes]  # of the items whose files were downloaded for this batch


def _create_image_cache() -> MemoryCache[Image.Image]:
    return MemoryCache(lambda image: 4 * image.width * image.height)


@dataclass(frozen=True)
class ImageSource:
    """A thread-safe source of a job's images and regions, by item id."""

    image_paths: Mapping[str, Path]  # by image id: a local path, a `BucketPath` or a `FramePath`
    levels: Levels = DEFAULT_LEVELS
    _decoded_images: MemoryCache[Image.Image] = field(default_factory=_create_image_cache)

    def __contains__(self, item_id: str) -> bool:
        return item_id in self.image_paths or parse_item_id(item_id)[0] in self.image_paths

    def get_path(self, item_id: str) -> Path:
        return self.image_paths.get(item_id) or self.image_paths[parse_item_id(item_id)[0]]

    def split_id(self, item_id: str) -> tuple[str, Box | None]:
        """As `parse_item_id`, but a file whose name looks like a region's id is a whole image."""
        return (item_id, None) if item_id in self.image_paths else parse_item_id(item_id)

    def is_local_file(self, item_id: str) -> bool:
        return not isinstance(self.get_path(item_id), BucketPath | FramePath)

    def get_content(self, item_id: str) -> Path | Region[Path]:
        """Return the item of a local file, in the form that `Pool.add` accepts."""
        return _create_content(self.get_path(item_id), self.split_id(item_id)[1])

    def iter_content_batches(
        self, ids: Iterable[str], cache: DiskCache, failures: dict[str, str]
    ) -> Iterator[ContentBatch]:
        """Yield the items `ids` in bounded memory, and record the unreadable ones in `failures`.

        Each object is downloaded once, and its digest is stored in `cache`. Each video is decoded once.
        """
        local_ids, boxes = list[str](), defaultdict[str, dict[str, Box | None]](dict)  # by image id
        for item_id in ids:
            if self.is_local_file(item_id):
                local_ids.append(item_id)
            else:
                image_id, box = self.split_id(item_id)
                boxes[image_id][item_id] = box
        if local_ids:
            yield ContentBatch(
                {i: _create_content(self.get_path(i), self.split_id(i)[1]) for i in local_ids}, {}
            )
        has_regions = any(box for image_boxes in boxes.values() for box in image_boxes.values())
        paths, causes = {image_id: self.image_paths[image_id] for image_id in boxes}, dict[str, str]()
        for files in iter_prefetched_batches(paths, None if has_regions else _MAX_FRAME_SIDE, causes):
            digests = {
                i: hashlib.sha256(data).digest()
                for i, data in files.items()
                if isinstance(paths[i], BucketPath)
            }
            cache.put({compute_file_stamp(paths[i]): digest for i, digest in digests.items()})
            cache_capture_values({paths[image_id]: files[image_id] for image_id in digests}, cache)
            items = [
                (item_id, image_id, box) for image_id in files for item_id, box in boxes[image_id].items()
            ]
            yield ContentBatch(
                {i: _create_content(files[image_id], box) for i, image_id, box in items},
                {
                    i: compute_region_digest(digests[image_id], box)
                    for i, image_id, box in items
                    if image_id in digests
                },
            )
        failures.update((i, cause) for image_id, cause in causes.items() for i in boxes[image_id])

    def export_item(self, item_id: str, target: Path, *, copy: bool) -> None:
        """Link or `copy` the item's file to `target`. An object is copied, and a region or frame encoded."""
        path = self.get_path(item_id)
        if item_id not in self.image_paths or isinstance(path, FramePath):
            return self.open_item(item_id).save(target, "PNG", compress_level=1)
        if self.is_local_file(item_id) and not copy:
            with suppress(OSError):  # Windows requires a privilege, and some file systems have no links
                return target.symlink_to(path.resolve())
        with path.open("rb") as source_file, target.open("wb") as target_file:
            return shutil.copyfileobj(source_file, target_file)

    def load_full_image(self, image_id: str) -> Image.Image:
        """Return the image at full size. It is cached, so the caller must not modify it."""
        path = self.image_paths[image_id]
        return self._decoded_images.get_or_compute(
            (path, compute_file_stamp(path)), lambda: open_rgb(read_image_file(path), None, self.levels)
        )

    def open_item(self, item_id: str, longest_side: int | None = None) -> Image.Image:
        """Return the item upright, without metadata, and reduced to at most `longest_side` pixels."""
        image = self._decode_item(item_id, longest_side and longest_side * 2 // 3)
        if longest_side:
            image.thumbnail((longest_side, longest_side))
        image.info.clear()
        return image

    def load_pixels(self, item_id: str, size: int) -> Pixels:
        """Return the item as a backbone's input of `size` x `size` pixels."""
        return resize_image(self._decode_item(item_id, size), size)

    def encode_jpeg(self, item_id: str, longest_side: int, quality: int = 85) -> bytes:
        image, buffer = self.open_item(item_id, longest_side), io.BytesIO()
        # A small image is displayed enlarged, which magnifies its artefacts.
        image.save(buffer, "JPEG", quality=quality if max(image.size) == longest_side else 95, subsampling=0)
        return buffer.getvalue()

    def encode_data_url(self, item_id: str, longest_side: int, quality: int = 85) -> str:
        return (
            "data:image/jpeg;base64,"
            + base64.b64encode(self.encode_jpeg(item_id, longest_side, quality)).decode()
        )

    def _decode_item(self, item_id: str, size: int | None) -> Image.Image:
        image_id, box = self.split_id(item_id)
        if box:
            image = self.load_full_image(image_id)
            return image.crop(box.clip_to_size(image.size).corners)
        return open_rgb(read_image_file(self.image_paths[image_id]), size, self.levels)


def _create_content[T](image: T, box: Box | None) -> T | Region[T]:
    return Region(image, (box.x, box.y, box.width, box.height)) if box else image
