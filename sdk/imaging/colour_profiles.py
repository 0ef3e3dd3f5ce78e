"""Conversion of images with an ICC profile to sRGB."""

import io
from contextlib import suppress
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

# A profile that moves no value by more than this is a variant of sRGB. Its images keep their exact pixels,
# and so their embeddings.
_MAX_IGNORED_DIFFERENCE = 4
_PROBE_COLOURS = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)


def convert_to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return `image` in sRGB, or as it is if `profile` is missing, invalid or for another colour model."""
    if not (profile and isinstance(profile, bytes)):
        return image
    mode = {"L": "L", "LA": "L", "1": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if (transform := _build_transform(profile, mode)) is None:
        return image
    opaque = image.convert("RGBA") if image.has_transparency_data else image
    converted = transform.apply(opaque.convert(mode))
    if image.has_transparency_data:
        converted.putalpha(opaque.getchannel("A"))
    return converted


@lru_cache(maxsize=16)  # a job's images share a few profiles
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
        probe = Image.fromarray(_PROBE_COLOURS).convert(mode)
        difference = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
        return transform if np.abs(difference).max() > _MAX_IGNORED_DIFFERENCE else None
    return None
