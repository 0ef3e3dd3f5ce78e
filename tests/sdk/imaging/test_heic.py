"""Tests of the decoding of HEIC files, valid and invalid."""

import contextlib
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import decode_image
from tests.support.helpers import create_test_image, encode_image, run_python

IMAGE = create_test_image("cross", 1).crop((0, 8, 96, 72))
HEIC = encode_image(IMAGE, "HEIF", quality=90)


def compute_mean_error(data):
    return np.abs(decode_image(data, 32).astype(int) - decode_image(encode_image(IMAGE), 32)).mean()


def set_declared_size(data, side):
    """Return `data` with `side` as the width and height in its `ispe` box."""
    offset = data.index(b"ispe") + 8
    return data[:offset] + struct.pack(">II", side, side) + data[offset + 8 :]


def test_heic_matches_the_source_image():
    assert compute_mean_error(HEIC) < 3


def test_exif_orientation_is_applied_once():
    (exif := Image.Exif())[0x0112] = 6
    rotated = IMAGE.transpose(Image.Transpose.ROTATE_90)
    assert compute_mean_error(encode_image(rotated, "HEIF", quality=90, exif=exif.tobytes())) < 3


def test_embedded_thumbnail_is_not_decoded():
    image = IMAGE.resize((384, 256))
    with_thumbnail = encode_image(image, "HEIF", thumbnails=[192])
    assert b"thmb" in with_thumbnail
    assert (decode_image(with_thumbnail, 32) == decode_image(encode_image(image, "HEIF"), 32)).all()


@pytest.mark.parametrize("side", [13_000, 30_000, 60_000, 2**31 - 1])
def test_oversized_heic_is_rejected(side):
    with pytest.raises(InvalidInputError, match="over 160,000,000 pixels"):
        decode_image(set_declared_size(HEIC, side), 32)


def test_bitstream_larger_than_the_declared_size_is_rejected():
    """Check that a false size in the header cannot bypass the pixel limit."""
    with pytest.raises(InvalidInputError, match="damaged"):
        decode_image(set_declared_size(encode_image(IMAGE.resize((768, 512)), "HEIF"), 64), 32)


@pytest.mark.parametrize("length", [12, 100, len(HEIC) // 2, len(HEIC) - 20])
def test_truncated_heic_is_rejected(length):
    with pytest.raises(InvalidInputError, match=r"damaged|not an image"):
        decode_image(HEIC[:length], 32)


@given(st.lists(st.tuples(st.integers(0, len(HEIC) - 1), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupted_heic_decodes_or_raises_invalid_input(mutations):
    data = bytearray(HEIC)
    for offset, value in mutations:
        data[offset] = value
    with contextlib.suppress(InvalidInputError):
        assert decode_image(bytes(data), 8).shape == (8, 8, 3)


def test_error_names_the_extra_when_it_is_not_installed():
    script = f"""if True:
        import sys
        sys.modules["pillow_heif"] = None
        from sdk.imaging.decoding import decode_image
        decode_image({HEIC!r}, 32)"""
    assert "`heic` extra" in run_python("-c", script, check=False).stderr.splitlines()[-1]
