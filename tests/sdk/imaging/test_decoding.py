"""Tests of the decoding of standard image formats, valid and invalid."""

import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import decode_image
from tests.support.helpers import create_test_image, encode_image, run_python

REFERENCE = create_test_image("cross", 1).crop((0, 8, 96, 72))
GREY = REFERENCE.convert("L")


def compute_mean_error(data, reference=REFERENCE):
    return np.abs(decode_image(data, 32).astype(int) - decode_image(encode_image(reference), 32)).mean()


@pytest.mark.parametrize(
    ("orientation", "storage_transform"),
    [
        (1, None),
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (4, "FLIP_TOP_BOTTOM"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (7, "TRANSVERSE"),
        (8, "ROTATE_270"),
    ],
)
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_orientation_is_applied(orientation, storage_transform, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = REFERENCE.transpose(Image.Transpose[storage_transform]) if storage_transform else REFERENCE
    assert compute_mean_error(encode_image(stored, image_format, exif=exif)) < 3


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("RGB", "WEBP"),
        ("RGB", "AVIF"),
        ("RGB", "BMP"),
    ],
)
def test_modes_and_formats_match_the_reference(mode, image_format):
    image = REFERENCE.quantize() if mode == "P" else REFERENCE.convert(mode)
    assert compute_mean_error(encode_image(image, image_format)) < 3


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_decode_to_white(mode):
    image = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    data = (
        encode_image(Image.new("P", (8, 8)), transparency=0)
        if mode == "P"
        else encode_image(image.convert(mode))
    )
    assert (decode_image(data, 4) == 255).all()


@pytest.mark.parametrize(
    ("dtype", "max_value", "image_format"),
    [
        ("<u2", 65535, "PNG"),
        ("<u2", 4095, "PNG"),
        (">u2", 4095, "TIFF"),
        ("<u2", 1023, "TIFF"),
        ("<i4", 65535, "TIFF"),
        ("<f4", 1, "TIFF"),
        ("<f4", 255, "TIFF"),
    ],
)
def test_high_bit_depth_grey_matches_the_8_bit_reference(dtype, max_value, image_format):
    values = (np.asarray(GREY) / 255 * max_value).astype(dtype)
    assert compute_mean_error(encode_image(Image.fromarray(values), image_format), GREY) < 1


@pytest.mark.parametrize("max_value", [4095, 65535])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, None], ids=str)
def test_16_bit_colour_matches_the_8_bit_reference(max_value, options):
    def build_chunk(chunk_type, body):
        return (
            struct.pack(">I", len(body))
            + chunk_type
            + body
            + struct.pack(">I", zlib.crc32(chunk_type + body))
        )

    values, file = (np.asarray(REFERENCE) / 255 * max_value).astype(np.uint16), io.BytesIO()
    if options is None:
        rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
        header = build_chunk(b"IHDR", struct.pack(">IIBBxxx", *REFERENCE.size, 16, 2))
        file.write(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT", rows) + build_chunk(b"IEND", b""))
    else:
        tifffile.imwrite(file, values, photometric="rgb", **options)
    assert compute_mean_error(file.getvalue()) < 1


@pytest.mark.parametrize("missing_byte_count", [1, 2, 20])
@pytest.mark.parametrize(
    ("image_format", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {})]
)
def test_file_missing_its_final_bytes_is_repaired(image_format, options, missing_byte_count):
    large = REFERENCE.resize((960, 640))
    assert compute_mean_error(encode_image(large, image_format, **options)[:-missing_byte_count], large) < 3


def test_oversized_or_corrupt_metadata_is_ignored():
    (large_info := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 2**21, zip=True)
    (small_info := PngImagePlugin.PngInfo()).add_text("note", "before")
    (exif := Image.Exif()).update({0x0112: 6, 0x011A: 72})
    rotated = encode_image(REFERENCE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif)
    files = [
        encode_image(REFERENCE, pnginfo=large_info),
        encode_image(REFERENCE, icc_profile=bytes(2**21)),
        encode_image(REFERENCE, pnginfo=small_info).replace(
            b"before", b"after!"
        ),  # invalidates the chunk's CRC
        rotated.replace(b"\x01\x1a\x00\x05", b"\x01\x1a\x00\x02"),  # XResolution with the type ASCII
        encode_image(REFERENCE, "JPEG", exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"),
    ]
    assert [compute_mean_error(data) < 3 for data in files] == [True] * 5


@pytest.mark.parametrize("image_format", ["GIF", "TIFF", "WEBP", "PNG"])
def test_multiframe_file_decodes_to_its_first_frame(image_format):
    assert (
        compute_mean_error(
            encode_image(
                REFERENCE, image_format, save_all=True, append_images=[Image.new("RGB", REFERENCE.size)]
            )
        )
        < 3
    )


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"id,label\n", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encode_image(REFERENCE, "JPEG")[:-700], "truncated"),
        (encode_image(REFERENCE.resize((960, 640)), "JPEG")[:9000], "truncated"),
        (encode_image(REFERENCE)[:-200], "truncated"),
    ],
    ids=["empty", "text", "postscript", "jpeg", "large jpeg", "png"],
)
def test_invalid_file_is_rejected_with_its_cause(data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        decode_image(data, 32)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_pixel_limit_is_enforced_within_memory_and_cpu_limits(side, tmp_path):
    data = bytearray(encode_image(REFERENCE))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    script = """if True:
        import resource, psutil
        from sdk.imaging.decoding import decode_image
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**27,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        decode_image(open("huge.png", "rb").read(), 32)"""
    assert "over 160,000,000 pixels" in run_python("-c", script, check=False, cwd=tmp_path).stderr


def test_100_megapixel_image_is_accepted():
    assert (decode_image(encode_image(Image.new("L", (11_600, 8_700), 90), "JPEG"), 32) == 90).all()


@given(
    st.sampled_from(["PNG", "JPEG", "TIFF", "GIF", "BMP", "WEBP"]),
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=4),
)
def test_corrupted_file_decodes_or_raises_invalid_input(image_format, mutations):
    data = bytearray(encode_image(REFERENCE, image_format))
    for offset, value in mutations:
        data[offset] = value
    with contextlib.suppress(InvalidInputError):
        assert decode_image(bytes(data), 8).shape == (8, 8, 3)
