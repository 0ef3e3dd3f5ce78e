"""Tests that one image decodes alike in every compression, bit depth, stack layout and colour space."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import is_raw_image, load_image, open_rgb, read_size_and_orientation
from sdk.imaging.levels import Levels
from tests.support.helpers import encode_image, encode_tiff

ROWS, COLUMNS = np.mgrid[:64, :80]
PIXELS = np.dstack([COLUMNS * 3, ROWS * 4, ROWS + COLUMNS]).astype(np.uint8)
SAMPLES = np.round(PIXELS * (4095 / 255)).astype(np.uint16)  # 12 bits
CHANNELS = SAMPLES.transpose(2, 0, 1)
ADOBE_PROFILE = imagecodecs.cms_profile("adobergb")
ADOBE_PIXELS = imagecodecs.cms_transform(PIXELS, imagecodecs.cms_profile("srgb"), ADOBE_PROFILE)


def compute_error(data, expected=PIXELS, **options):
    return np.abs(np.asarray(open_rgb(data, None, **options), int) - expected).mean()


def encode_imagej(values, description, photometric="minisblack", **options):
    return encode_tiff(
        values,
        description=f"ImageJ=1.54f\n{description}\n",
        metadata=None,
        photometric=photometric,
        **options,
    )


@pytest.mark.parametrize("compression", ["jpeg2000", "jpegxl", "jpegxr", "lerc", "png", "webp", 34892, 34926])
def test_tiff_of_any_compression_is_read_upright(compression, tmp_path):
    rotated = np.rot90(PIXELS).copy()
    data = encode_tiff(
        rotated, photometric="rgb", compression=compression, extratags=[(0x0112, "H", 1, 6, True)]
    )
    assert compute_error(data) < 2
    (tmp_path / "a.tif").write_bytes(data)
    assert read_size_and_orientation(tmp_path / "a.tif")[0] == (80, 64)


def test_rare_compression_keeps_planes_palette_and_inversion():
    grey, colormap = (
        PIXELS[..., 0],
        np.stack([np.arange(256) * 257, np.zeros(256), np.zeros(256)]).astype(np.uint16),
    )
    planes = encode_tiff(
        PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", compression="lerc"
    )
    assert compute_error(planes) == 0
    assert compute_error(encode_tiff(grey, colormap=colormap, compression="png"), PIXELS * [1, 0, 0]) == 0
    assert (
        compute_error(encode_tiff(255 - grey, photometric="miniswhite", compression="png"), grey[..., None])
        == 0
    )


TWELVE_BIT_FILES = {
    "binary PPM": b"P6\n# 12 bits\n80 64\n65535\n" + SAMPLES.astype(">u2").tobytes(),
    "plain PPM": b"P3 80 64 65535\n" + " ".join(map(str, SAMPLES.ravel())).encode(),
    "JP2": imagecodecs.jpeg2k_encode(SAMPLES, codecformat="jp2"),
    "JPEG 2000 codestream": imagecodecs.jpeg2k_encode(SAMPLES, codecformat="j2k"),
    "JPEG in TIFF": encode_tiff(SAMPLES, photometric="rgb", compression="jpeg"),
}


@pytest.mark.parametrize("name", TWELVE_BIT_FILES)
def test_12_bit_colour_in_a_16_bit_container_follows_the_levels(name):
    data = bytes(TWELVE_BIT_FILES[name])
    assert is_raw_image(io.BytesIO(data))
    assert compute_error(data) < 1
    assert compute_error(data, PIXELS / 2, levels=Levels(0, 8190)) < 1
    with pytest.raises(InvalidInputError):
        open_rgb(data[:100], None)


@pytest.mark.parametrize("byteorder", "<>")
def test_imagej_stack_with_one_header_gives_its_channels(byteorder):
    stack = np.stack([CHANNELS, CHANNELS * 0])
    data = encode_tiff(stack, imagej=True, truncate=True, byteorder=byteorder, metadata={"axes": "ZCYX"})
    assert (compute_error(data), load_image(data).unread_plane_count) == (0, 1)


def test_imagej_pages_are_slices_unless_declared_as_channels():
    assert compute_error(encode_imagej(CHANNELS, "images=3"), PIXELS[..., :1]) == 0
    colormap = np.stack([np.arange(256, dtype=np.uint16) * 257] * 3)
    composite = encode_imagej(PIXELS.transpose(2, 0, 1), "images=3\nchannels=3", "palette", colormap=colormap)
    assert compute_error(composite) == 0


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "WEBP"])
def test_colour_profile_is_applied(file_format):
    image, options = Image.fromarray(ADOBE_PIXELS), {} if file_format == "TIFF" else {"quality": 100}
    assert compute_error(encode_image(image, file_format, **options)) > 8
    assert compute_error(encode_image(image, file_format, icc_profile=ADOBE_PROFILE, **options)) < 2.5


def test_colour_profile_is_applied_to_16_bit_and_transparent_images():
    deep = encode_tiff(ADOBE_PIXELS.astype(np.uint16) * 257, photometric="rgb", iccprofile=ADOBE_PROFILE)
    assert compute_error(deep) < 1
    is_opaque = (ROWS < 32)[..., None]
    image = Image.fromarray(np.dstack([ADOBE_PIXELS, is_opaque * np.uint8(255)]))
    assert compute_error(encode_image(image, icc_profile=ADOBE_PROFILE), np.where(is_opaque, PIXELS, 255)) < 1


def test_variant_of_srgb_changes_no_pixel():
    standard = imagecodecs.cms_profile("srgb")
    variant = standard.replace(b"\0\2\x66\x66", b"\0\2\x6a\0")  # an exponent of 2.414 in place of 2.4
    assert (imagecodecs.cms_transform(PIXELS, variant, standard) != PIXELS).any()
    assert compute_error(encode_image(Image.fromarray(PIXELS), icc_profile=variant)) == 0


@pytest.mark.parametrize("profile", [imagecodecs.cms_profile("gray", gamma=1), b"invalid"], ids=len)
def test_unusable_profile_is_ignored(profile):
    assert compute_error(encode_image(Image.fromarray(PIXELS), icc_profile=profile)) == 0
