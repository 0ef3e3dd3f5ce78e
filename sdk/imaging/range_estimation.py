"""Estimation of one intensity range for a set of images, from a deterministic sample of them."""

import hashlib
import io
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import DEFAULT_LEVELS, is_raw_image, load_image, read_image_file
from sdk.imaging.levels import Levels, RawImage, fit_range

log = logging.getLogger("fewpick")

_MAX_HEADERS_READ, _MAX_IMAGES_DECODED = 1000, 64
_8_BIT_SUFFIXES = (".jpg", ".jpeg", ".webp", ".heic")  # formats that always decode to 8 bits


def sample_by_hash[T](images: Mapping[str, T], count: int) -> dict[str, T]:
    """Return the `count` entries of `images` whose ids have the smallest hashes, in hash order.

    Adding entries to `images` does not change the relative order of the others.
    """
    ids = nsmallest(count, images, key=lambda i: hashlib.sha1(i.encode(errors="replace")).digest())
    return {image_id: images[image_id] for image_id in ids}


def sample_raw_images(images: Mapping[str, Path | bytes]) -> list[Path | bytes]:
    """Return a sample of the `images` that need intensity scaling or channel selection."""
    candidates = {
        image_id: image
        for image_id, image in images.items()
        if isinstance(image, bytes) or not image.name.lower().endswith(_8_BIT_SUFFIXES)
    }
    sample = sample_by_hash(candidates, _MAX_HEADERS_READ).values()
    return list(islice(filter(_is_raw_image_file, sample), _MAX_IMAGES_DECODED))


def estimate_levels(sample: Iterable[Path | bytes], levels: Levels = DEFAULT_LEVELS) -> Levels:
    """Return `levels`, with a range estimated from the high-bit-depth images in `sample` if it has none.

    Log a warning for channels and planes that rendering omits.
    """
    image_ranges, omission_counts = [], Counter[str]()
    for image in _iter_raw_images(sample):
        omission_counts[image.describe_omitted_data(levels)] += 1
        if image.is_high_bit_depth and not levels.has_range:
            with suppress(InvalidInputError):  # the error is reported when the image is embedded
                image_ranges.append(image.estimate_range(levels))
    for omission, count in omission_counts.items():
        if omission:
            log.warning("%d of %d sampled images have %s", count, omission_counts.total(), omission)
    return fit_range(levels, image_ranges) if image_ranges else levels


def _iter_raw_images(files: Iterable[Path | bytes]) -> Iterator[RawImage]:
    for file in files:
        with suppress(InvalidInputError):
            image = load_image(file if isinstance(file, bytes) else read_image_file(file))
            if isinstance(image, RawImage):
                yield image


def _is_raw_image_file(image: Path | bytes) -> bool:
    with suppress(OSError), io.BytesIO(image) if isinstance(image, bytes) else image.open("rb") as file:
        return is_raw_image(file)
    return False
