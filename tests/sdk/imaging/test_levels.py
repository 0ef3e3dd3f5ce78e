"""Tests of scientific images: TIFF layouts, channel selection and intensity ranges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import decode_image
from sdk.imaging.levels import Levels, fit_range
from sdk.imaging.range_estimation import estimate_levels, sample_raw_images
from tests.support.helpers import create_test_image, encode_image, encode_tiff

RGB = np.asarray(create_test_image("cross", 1, 32))
GREY = RGB[..., 0]
RGB_12_BIT = RGB.astype(np.uint16) * 16
PLANES = RGB_12_BIT.transpose(2, 0, 1)
LEVELS_12_BIT = Levels(0, 4080)


def estimate_file_levels(*files):
    return estimate_levels(sample_raw_images({str(n): data for n, data in enumerate(files)}))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(encode_tiff(PLANES, photometric="rgb", planarconfig="separate"), id="planar"),
        pytest.param(
            encode_tiff(RGB_12_BIT, photometric="rgb", compression="lzw", tile=(16, 16)), id="tiled"
        ),
        pytest.param(
            encode_tiff(RGB_12_BIT.astype(np.float64), photometric="rgb", bigtiff=True), id="float64"
        ),
        pytest.param(encode_tiff(PLANES, imagej=True, metadata={"axes": "CYX"}), id="ImageJ"),
        pytest.param(encode_tiff(PLANES, ome=True, metadata={"axes": "CYX"}), id="OME"),
        pytest.param(
            encode_tiff(PLANES, photometric="minisblack", metadata=None), id="pages without metadata"
        ),
        pytest.param(
            encode_tiff(np.stack([PLANES, 0 * PLANES]), imagej=True, metadata={"axes": "TCYX"}),
            id="time series",
        ),
        pytest.param(
            encode_tiff(RGB.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}), id="8-bit pages"
        ),
        pytest.param(
            encode_tiff(np.dstack([RGB_12_BIT, RGB_12_BIT[..., 1]]), photometric="rgb"),
            id="infrared as alpha",
        ),
        pytest.param(encode_tiff(np.dstack([RGB, GREY]), photometric="rgb"), id="8-bit infrared as alpha"),
        pytest.param(
            encode_tiff(np.dstack([RGB_12_BIT] * 2), photometric="minisblack", planarconfig="contig"),
            id="six bands",
        ),
        pytest.param(
            encode_tiff(np.rot90(RGB_12_BIT), photometric="rgb", extratags=[(274, "H", 1, 6)]), id="rotated"
        ),
    ],
)
def test_tiff_layouts_decode_to_the_same_colours(data):
    assert (decode_image(data, 32, LEVELS_12_BIT) == RGB).all()


def test_min_is_white_and_alpha_are_applied():
    assert (
        decode_image(encode_tiff(4080 - RGB_12_BIT[..., 0], photometric="miniswhite"), 32, LEVELS_12_BIT)[
            ..., 0
        ]
        == GREY
    ).all()
    transparent = np.dstack([RGB_12_BIT, np.zeros_like(GREY, np.uint16)])
    assert (decode_image(encode_tiff(transparent, photometric="rgb"), 32, LEVELS_12_BIT) == 255).all()


def test_extra_channels_are_mixed_unless_selected():
    bands = np.dstack([0 * RGB_12_BIT, 0 * RGB_12_BIT[..., 0], RGB_12_BIT[..., 0]])
    data = encode_tiff(bands, photometric="minisblack", planarconfig="contig")
    assert np.abs(decode_image(data, 32, LEVELS_12_BIT)[..., 1] - GREY / 2).max() <= 0.5
    assert (decode_image(data, 32, Levels(0, 4080, [5])) == GREY[..., None]).all()
    with pytest.raises(InvalidInputError, match="channel 6 was chosen, and the image has 5"):
        decode_image(data, 32, Levels(channels=[6]))


def test_omitted_channels_and_planes_are_logged(caplog):
    time_series = encode_tiff(np.stack([GREY] * 3), imagej=True, metadata={"axes": "TYX"})
    estimate_file_levels(
        encode_tiff(np.dstack([RGB_12_BIT, RGB_12_BIT[..., 1]]), photometric="rgb"), time_series
    )
    assert "channels beyond red, green and blue" in caplog.text
    assert "only the first is used" in caplog.text


def test_shared_range_preserves_relative_brightness():
    dim, bright = encode_tiff(RGB_12_BIT[..., 0] // 4), encode_tiff(RGB_12_BIT[..., 0])
    levels = estimate_file_levels(dim, bright)
    assert levels == Levels(0, 4095)
    assert decode_image(bright, 32, levels).mean() == pytest.approx(
        4 * decode_image(dim, 32, levels).mean(), rel=0.02
    )


def add_defect(values, defect_value):
    """Copy `values`, and set a corner to `defect_value`: one pixel if it is positive, or else 5 x 5."""
    (values := values.copy())[: 1 if defect_value > 0 else 5, : 1 if defect_value > 0 else 5] = defect_value
    return values


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(encode_tiff(51_000 + 4 * GREY.astype(np.uint16)), id="offset"),
        pytest.param(encode_tiff(GREY.astype(np.int16) * 8 - 1000), id="signed"),
        pytest.param(encode_tiff(add_defect(4 * GREY.astype(np.uint16), 60_000)), id="hot pixel"),
        pytest.param(
            encode_tiff(add_defect(GREY / np.float32(255), -77.7), extratags=[(42113, "s", 0, "-77.7")]),
            id="no-data",
        ),
        pytest.param(encode_tiff(add_defect(GREY / 255e6, np.nan)), id="tiny, with NaN"),
    ],
)
def test_estimated_range_preserves_contrast(data):
    rendered, reference = decode_image(data, 32, estimate_file_levels(data))[8:, 8:, 0], GREY[8:, 8:]
    assert np.corrcoef(rendered.ravel(), reference.ravel())[0, 1] > 0.999
    assert rendered.std() > 0.5 * reference.std()


def test_8_bit_images_have_no_range_and_ignore_levels():
    files = [
        encode_image(create_test_image("cross", 1, 32), image_format)
        for image_format in ("PNG", "TIFF", "BMP")
    ]
    assert estimate_file_levels(*files) == Levels()
    assert all((decode_image(data, 32, Levels(5, 9)) == RGB).all() for data in files)


def test_per_image_levels_scale_each_image_independently():
    values, legacy = np.array([[-1000, np.nan], [0, 3000]], np.float32), Levels(per_image=True)
    assert decode_image(encode_tiff(values), 2, legacy)[..., 0].tolist() == [[0, 64], [64, 255]]
    assert decode_image(encode_tiff(np.full((2, 2), 1023, np.uint16)), 2, legacy).min() == 255


@given(
    st.floats(-(2**40), 2**40, width=32, allow_subnormal=False),
    st.floats(0, 2**40, width=32, allow_subnormal=False),
)
def test_fitted_range_covers_the_image_range(low, span):
    levels = fit_range(Levels(), [(low, low + span)])
    assert levels.low < levels.high
    assert levels.low <= low + span / 50
    assert levels.high >= low + span - 1
