"""Tests of reading the capture time and the camera."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from PIL.ExifTags import IFD, Base

from sdk.imaging.exif import EXIF_HEADER_BYTES, read_capture_metadata
from tests.support.helpers import encode_image

EXPECTED_METADATA = {"time": "2026-05-01T06:30:09", "camera": "Acme T100"}


def encode_photo(file_format="JPEG", time="2026:05:01 06:30:09", model="T100\0\0 ", **options):
    exif = Image.Exif()
    exif.update({Base.Make: "Acme", Base.Model: model, Base.DateTime: "2026:09:09 09:09:09"})
    exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = time
    return encode_image(Image.new("RGB", (16, 16)), file_format, exif=exif.tobytes(), **options)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_original_time_and_camera_are_read(file_format):
    assert read_capture_metadata(encode_photo(file_format)) == EXPECTED_METADATA


def test_start_of_a_jpeg_is_enough():
    data = encode_photo(icc_profile=bytes(2 * EXIF_HEADER_BYTES))
    assert read_capture_metadata(data[:EXIF_HEADER_BYTES]) == EXPECTED_METADATA


def test_invalid_time_falls_back_and_the_make_is_not_repeated():
    metadata = read_capture_metadata(encode_photo(time="0000:00:00 00:00:00", model="ACME T100"))
    assert metadata == {"time": "2026-09-09T09:09:09", "camera": "ACME T100"}


def test_file_without_tags_has_no_metadata():
    assert read_capture_metadata(encode_image(Image.new("L", (4, 4)))) == read_capture_metadata(b"") == {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 200), st.binary(max_size=4))
def test_corrupt_tags_raise_nothing(offset, noise):
    data = encode_photo()
    assert read_capture_metadata(data[:offset] + noise + data[offset + 4 :]).keys() <= {"time", "camera"}
