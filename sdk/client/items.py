"""Encoding of a caller's images, regions and embeddings as batches of API items."""

import io
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from sdk.api.requests import Item
from sdk.api.shared_images import deduplicate_images
from sdk.client.validation import validate_text
from sdk.client.vectors import get_digest
from sdk.core import limits
from sdk.core.arrays import iter_chunks
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import DEFAULT_LEVELS, is_high_bit_depth, is_raw_image, read_image_file
from sdk.imaging.levels import Levels
from sdk.imaging.range_estimation import estimate_levels, sample_raw_images
from sdk.imaging.regions import Box, Region

FilePath = str | os.PathLike[str]
# A path, the bytes of an image file, a binary file object, a PIL image or a uint8 array.
ImageInput = FilePath | bytes | IO[bytes] | Image.Image | NDArray[Any]
# An image, a region of an image, or a one-dimensional embedding.
ItemContent = ImageInput | Region[ImageInput] | Sequence[float]
ContentById = Mapping[str, ItemContent]

_BATCH_BYTES = 6 * 2**20  # each copy of a much larger message maps new pages, which is slow
_MAX_REGIONS_PER_GROUP = limits.REQUEST_ITEMS // 10  # an image with more regions is sent more than once


def is_vector(content: ItemContent) -> bool:
    """Return whether `content` is an embedding: a list, a tuple or a one-dimensional array."""
    return content.ndim == 1 if isinstance(content, np.ndarray) else isinstance(content, (list, tuple))


def encode_vector(image_id: str, content: ItemContent) -> memoryview:
    """Return the embedding `content` as little-endian float32 bytes, without a copy where possible."""
    try:
        return np.asarray(content, "<f4").ravel().view(np.uint8).data
    except TypeError, ValueError:
        raise InvalidInputError(f"item {image_id!r}: an embedding is a flat sequence of numbers") from None


def detach_content(content: ItemContent) -> ItemContent:
    """Return `content` in a form that stays valid when its producer closes the file or reuses the array."""
    if isinstance(content, np.ndarray) and content.ndim == 1:
        return content if get_digest(content) else content.copy()
    if not (is_vector(content) or isinstance(content, str | os.PathLike | Region)):
        with suppress(InvalidInputError):  # which is raised again, and recorded, when the item is encoded
            return _encode_image(content)
    return content


def iter_item_batches(
    images: Iterable[tuple[str, ItemContent]], max_batch_size: int, failures: dict[str, str]
) -> Iterator[list[Item]]:
    """Yield `images` as batches of items, reading each file lazily. Record unreadable ones in `failures`.

    A batch ends once it has `max_batch_size` items or `_BATCH_BYTES`. The regions of one image stay in
    one batch, so that the image is sent once.
    """
    batch, byte_count = list[Item](), 0
    for group in _group_by_image(images):
        batch += (items := _encode_group(group, failures))
        byte_count += len(items[0].image or items[0].embedding or b"") if items else 0
        if len(batch) >= max_batch_size or byte_count >= _BATCH_BYTES:
            yield deduplicate_images(batch)
            batch, byte_count = [], 0
    if batch:
        yield deduplicate_images(batch)


def resolve_levels(images: ContentById, levels: Levels | None) -> Levels:
    """Return `levels`, with an estimated range if it has none and any of `images` needs one."""
    if levels and levels.has_range:
        return levels
    return estimate_levels(_sample_raw_files(images), levels or DEFAULT_LEVELS)


def _sample_raw_files(images: ContentById) -> list[Path | bytes]:
    """Return a sample of the `images` that need intensity scaling or channel selection, as files."""
    candidates = {i: content for i, content in images.items() if not isinstance(content, np.ndarray)}
    files: dict[str, Path | bytes] = {}
    for (image_id, content), *_ in _group_by_image(candidates.items()):
        image = content.image if isinstance(content, Region) else content
        if isinstance(image, str | os.PathLike | bytes):
            files[str(image_id)] = image if isinstance(image, bytes | Path) else Path(image)
        elif isinstance(image, Image.Image) and is_high_bit_depth(image):
            files[str(image_id)] = _encode_image(image)
        elif hasattr(image, "seekable"):
            with suppress(ValueError, OSError):
                if (file := cast(BinaryIO, image)).seekable() and file.seek(0) == 0 and is_raw_image(file):
                    files[str(image_id)] = _encode_image(image)
    return sample_raw_images(files)


def _group_by_image(images: Iterable[tuple[str, ItemContent]]) -> Iterator[list[tuple[str, ItemContent]]]:
    """Yield each entry that is not a region as its own group, and then the regions grouped by image."""
    regions: dict[Hashable, list[tuple[str, ItemContent]]] = {}
    for entry in images:
        if isinstance(region := entry[1], Region):
            key = os.fspath(region.image) if isinstance(region.image, str | os.PathLike) else id(region.image)
            regions.setdefault(key, []).append(entry)
        else:
            yield [entry]
    for group in regions.values():
        yield from iter_chunks(group, _MAX_REGIONS_PER_GROUP)


def _encode_group(group: list[tuple[str, ItemContent]], failures: dict[str, str]) -> list[Item]:
    items, image = [], None
    for image_id, content in group:
        validate_text("an id", image_id)
        if is_vector(content):
            return [Item(image_id, None, encode_vector(image_id, content), digest=get_digest(content))]
        try:
            image = image or _encode_image(content.image if isinstance(content, Region) else content)
            box = _parse_box(content) if isinstance(content, Region) else None
            items.append(Item(image_id, image, box=box))
        except InvalidInputError as error:
            failures[image_id] = str(error)
    return items


def _parse_box(region: Region[ImageInput]) -> Box:
    try:
        x, y, width, height = map(float, region.box)
    except TypeError, ValueError:
        raise InvalidInputError(f"a region's box is (x, y, width, height), not {region.box!r}") from None
    return Box.from_floats(x, y, width, height)


def _encode_image(content: ItemContent) -> bytes:
    """Return a file's bytes unchanged, or encode pixels losslessly as an uncompressed TIFF."""
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, str | os.PathLike):
        return read_image_file(Path(content))
    if hasattr(content, "read"):
        return _read_file_object(content)
    if isinstance(content, np.ndarray):
        if (
            content.dtype != np.uint8
            or content.ndim not in (2, 3)
            or content.shape[2:] > (4,)
            or not content.size
        ):
            raise InvalidInputError(
                f"an image array is uint8 (height, width[, channels]), not {content.dtype} {content.shape}"
            )
        content = Image.fromarray(content[..., 0] if content.shape[2:] == (1,) else content)
    if not isinstance(content, Image.Image):
        raise InvalidInputError(
            f"expected a path, bytes, a binary file, a PIL image or an array, not {type(content).__name__}"
        )
    try:
        upright, file = ImageOps.exif_transpose(content), io.BytesIO()
        if not upright.mode.startswith(("I", "F")):
            upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
        upright.save(file, "TIFF", compression="raw")
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"the image cannot be read: {error}") from error
    return file.getvalue()


def _read_file_object(file: Any) -> bytes:
    """Read `file`, from its start if it is seekable, until it ends or exceeds `limits.IMAGE_BYTES`."""
    try:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
        data = bytearray()
        while len(data) <= limits.IMAGE_BYTES and (chunk := file.read(_BATCH_BYTES)):
            data += chunk
        return bytes(data)
    except TypeError, UnicodeDecodeError:
        raise InvalidInputError("the file is open in text mode; open it with 'rb'") from None
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"the file cannot be read: {error}") from error
