"""Repair of JPEG and PNG files with intact pixel data but corrupt metadata or missing final bytes."""

import zlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

JPEG_SIGNATURE, PNG_SIGNATURE = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"

_JPEG_END_MARKER = b"\xff\xd9"
# The JFIF and Adobe markers are excluded, because they define the colour space.
_JPEG_METADATA_MARKERS = {*range(0xE1, 0xEE), 0xEF, 0xFE}
_START_OF_SCAN = 0xDA
_PNG_REQUIRED_CHUNKS = b"IHDR", b"PLTE", b"tRNS", b"IDAT"
_FILL_VALUE = 128  # the grey value with which the JPEG decoder fills missing blocks
# A truncated JPEG may lack one row of blocks, or this fraction of its height if that is more.
_MAX_MISSING_ROWS, _MAX_MISSING_FRACTION = 16, 0.02


def iter_repaired_variants(data: bytes) -> Iterator[bytes]:
    """Yield repaired variants of the file `data`, each with fewer optional segments than the last."""
    if data.startswith(JPEG_SIGNATURE):
        yield data + _JPEG_END_MARKER
        yield b"".join(s for s in iter_jpeg_segments(data) if not _is_jpeg_metadata(s)) + _JPEG_END_MARKER
    elif data.startswith(PNG_SIGNATURE):
        yield PNG_SIGNATURE + b"".join(c for c in iter_png_chunks(data) if _is_required_png_chunk(c))


def is_nearly_complete(image: Image.Image, stored_height: int) -> bool:
    """Return whether the repaired JPEG `image` lacks no more than the permitted number of rows.

    `image` has its stored orientation, and may have been decoded at a fraction of `stored_height`.
    """
    margin = int(max(_MAX_MISSING_ROWS / stored_height, _MAX_MISSING_FRACTION) * image.height) + 1
    row = np.asarray(image.crop((0, max(0, image.height - margin - 1), image.width, image.height)))[0]
    return bool((row[len(row) * 3 // 4 :] != _FILL_VALUE).any()) and margin < image.height / 2


def iter_jpeg_segments(data: bytes) -> Iterator[bytes]:
    """Yield the start marker, each segment of the header, and then the rest of the JPEG file `data`."""
    start = 2
    yield data[:start]
    while start + 4 <= len(data) and data[start] == 0xFF and data[start + 1] != _START_OF_SCAN:
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield data[start:end]
        start = end
    yield data[start:]


def iter_png_chunks(data: bytes) -> Iterator[bytes]:
    """Yield each chunk of the PNG file `data`: its length, type, content and checksum."""
    start = len(PNG_SIGNATURE)
    while start + 12 <= len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        yield data[start:end]
        start = end


def _is_jpeg_metadata(segment: bytes) -> bool:
    return len(segment) >= 4 and segment[0] == 0xFF and segment[1] in _JPEG_METADATA_MARKERS


def _is_required_png_chunk(chunk: bytes) -> bool:
    is_intact_exif = chunk[4:8] == b"eXIf" and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]
    return chunk[4:8] in _PNG_REQUIRED_CHUNKS or is_intact_exif
