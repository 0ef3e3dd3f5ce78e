"""Reading of an image's capture time and camera from its EXIF tags."""

import io
import re
from contextlib import suppress
from datetime import datetime

from PIL import Image
from PIL.ExifTags import IFD, Base

from sdk.imaging.decoding import open_header
from sdk.imaging.file_repair import JPEG_SIGNATURE, PNG_SIGNATURE, iter_jpeg_segments, iter_png_chunks

EXIF_HEADER_BYTES = 2**17  # a JPEG's EXIF segment has at most 64 KiB, and is among its first segments

_JPEG_EXIF_PREFIX = b"Exif\0\0"
_TIME = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)")


def read_capture_metadata(data: bytes) -> dict[str, str]:
    """Return the `time` and `camera` of the image file `data`, where it has them. No pixel is decoded.

    The time is ISO 8601, by the camera's clock. For a JPEG, the first `EXIF_HEADER_BYTES` are enough.
    """
    tags: dict[int, object] = {}
    with suppress(Exception):  # Pillow raises many exception types for corrupt metadata
        exif = _read_exif(data)
        tags |= exif
        tags |= exif.get_ifd(IFD.Exif)
    times = (
        _parse_time(tags.get(tag)) for tag in (Base.DateTimeOriginal, Base.DateTimeDigitized, Base.DateTime)
    )
    make, model = _get_text(tags.get(Base.Make)), _get_text(tags.get(Base.Model))
    repeats_make = model.casefold().startswith(
        make.partition(" ")[0].casefold()
    )  # NIKON CORPORATION, NIKON D90
    metadata = {"time": next(filter(None, times), ""), "camera": model if repeats_make else f"{make} {model}"}
    return {key: value.strip() for key, value in metadata.items() if value}


def _read_exif(data: bytes) -> Image.Exif:
    # Pillow would need all of a JPEG's header, and would decode a PNG to reach a chunk after its pixels.
    if data.startswith(JPEG_SIGNATURE):
        blocks = (s[4:] for s in iter_jpeg_segments(data) if s.startswith(_JPEG_EXIF_PREFIX, 4))
    elif data.startswith(PNG_SIGNATURE):
        blocks = (chunk[8:-4] for chunk in iter_png_chunks(data) if chunk.startswith(b"eXIf", 4))
    else:
        return open_header(io.BytesIO(data)).getexif()
    (exif := Image.Exif()).load(next(blocks, b""))
    return exif


def _get_text(value: object) -> str:
    """Return an ASCII tag's text, which cameras pad with spaces and null characters."""
    text = value.partition("\0")[0] if isinstance(value, str) else ""
    return " ".join("".join(filter(str.isprintable, text[:256])).split())


def _parse_time(value: object) -> str:
    """Return a time tag as ISO 8601, or "" if it is invalid, as it is when the clock was never set."""
    with suppress(ValueError):
        if match := _TIME.match(_get_text(value)):
            year, month, day, hour, minute, second = map(int, match.groups())
            return datetime(year, month, day, hour, minute, second).isoformat()
    return ""
