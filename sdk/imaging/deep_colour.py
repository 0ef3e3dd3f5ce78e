"""Decoding of PNG, PPM and JPEG 2000 files with 16 bits a sample, of which Pillow keeps only 8 in colour."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdk.imaging.file_repair import PNG_SIGNATURE

HEADER_BYTES = 2**16  # enough for `has_16_bit_samples`

_PNG_BIT_DEPTH_OFFSET = 24  # in the IHDR chunk
_PPM_GAP = rb"(?:\s|#[^\r\n]*+)++"
# A smaller maximum value declares the range of the data, which Pillow scales by.
_PPM_HEADER = re.compile(rb"P([36])%b(\d+)%b(\d+)%b65535\s" % ((_PPM_GAP,) * 3))
_CODESTREAM_SIGNATURE, _JP2_SIGNATURE = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "
_COMPONENT_COUNT_OFFSET = 40  # in a JPEG 2000 codestream. The first component's bit depth, less 1, follows


def has_16_bit_samples(data: bytes) -> bool:
    """Return whether `data` starts a file for `decode_16_bit_samples`."""
    if data.startswith(PNG_SIGNATURE):
        return data[_PNG_BIT_DEPTH_OFFSET : _PNG_BIT_DEPTH_OFFSET + 1] == b"\x10"
    if data.startswith((_CODESTREAM_SIGNATURE, _JP2_SIGNATURE)):
        start = data.find(_CODESTREAM_SIGNATURE) + _COMPONENT_COUNT_OFFSET
        return int.from_bytes(data[start : start + 2]) > 1 and data[start + 2 : start + 3] == b"\x0f"
    return bool(_PPM_HEADER.match(data))


def decode_16_bit_samples(data: bytes) -> NDArray[Any]:
    """Return the samples of the file `data`, with shape (height, width, channels)."""
    if header := _PPM_HEADER.match(data):
        shape = int(header[3]), int(header[2]), 3
        count = shape[0] * shape[1] * 3
        if header[1] == b"3":
            return np.fromstring(data[header.end() :], np.uint16, sep=" ")[:count].reshape(shape)
        return np.frombuffer(data, ">u2", count, header.end()).astype(np.uint16).reshape(shape)
    from imagecodecs import jpeg2k_decode, png_decode

    return np.atleast_3d(png_decode(data) if data.startswith(PNG_SIGNATURE) else jpeg2k_decode(data))
