"""A reader for scientific TIFFs: high-bit-depth, planar, min-is-white, multiband or multipage."""

import io
import logging
import math
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from sdk.core import limits
from sdk.core.arrays import Pixels
from sdk.imaging.levels import RawImage
from sdk.imaging.orientation import ORIENTATION_TAG, orient_array, orient_size

logging.getLogger("tifffile").disabled = True  # it logs a warning for every non-standard tag

_NO_DATA_TAG = 42113  # GDAL_NODATA
_GREY_PHOTOMETRICS = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_JPEG_COMPRESSIONS = (
    COMPRESSION.JPEG,
    COMPRESSION.ALT_JPEG,
    COMPRESSION.JPEG_LOSSY,
)  # decoded from YCbCr to RGB
_COMMON_COMPRESSIONS = (
    *(
        COMPRESSION.NONE,
        COMPRESSION.LZW,
        COMPRESSION.PACKBITS,
        COMPRESSION.ADOBE_DEFLATE,
        COMPRESSION.DEFLATE,
    ),
    *(COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.LZMA, COMPRESSION.ZSTD),
)
_UNNAMED_AXES = "IQ"  # tifffile's axis codes for pages with no metadata
_MAX_UNNAMED_CHANNELS = 8  # more such pages are a time series or a volume
_MAX_VALUES_PER_PIXEL = 4  # at the pixel limit; a smaller image may have more channels


class TiffReader:
    """Parses the headers of a TIFF file on construction, and its pixel data in `read_raw_image`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = tifffile.TiffFile(file)
        self._series = self._file.series[0]
        self._page: Any = self._series.keyframe
        self._is_imagej = self._series.kind == "imagej"
        self._orientation = self._page.tags.valueof(ORIENTATION_TAG, 1)

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) of the upright image."""
        return orient_size((self._page.imagewidth, self._page.imagelength), self._orientation)

    @property
    def is_standard_image(self) -> bool:
        """Whether the file is a standard single image, whose samples Pillow interprets correctly."""
        page = self._page
        if page.photometric == PHOTOMETRIC.PALETTE and self._is_imagej:  # a display colour, and not the data
            return bool(page.bitspersample <= 8 and self._get_page_indices().shape[1] == 1)
        is_rgb = page.photometric == PHOTOMETRIC.RGB or (self._is_rgb and page.bitspersample > 8)
        if page.bitspersample < 8 or not (is_rgb or page.photometric in _GREY_PHOTOMETRICS):
            return True
        colour_count = 3 if is_rgb else 1
        has_no_extra_bands = page.samplesperpixel == colour_count or page.extrasamples == (
            EXTRASAMPLE.ASSOCALPHA,
        )
        return page.dtype == np.uint8 and has_no_extra_bands and self._get_page_indices().size == 1

    @property
    def has_common_compression(self) -> bool:
        """Whether the compression is one that Pillow has, which includes the fax schemes."""
        page = self._page
        is_bilevel_scheme = page.bitspersample < 8 and page.compression not in tifffile.TIFF.COMPRESSORS
        return page.compression in _COMMON_COMPRESSIONS or is_bilevel_scheme

    def decompress_first_page(self) -> bytes:
        """Return an uncompressed TIFF file with the pixels, colours and orientation of the first page."""
        page, file = self._page, io.BytesIO()
        self._check_value_count(1)
        values = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0].transpose(1, 2, 0, 3)
        orientation = self._orientation if self._orientation in range(1, 9) else 1
        tifffile.imwrite(
            file,
            values.reshape(page.imagelength, page.imagewidth, *[-1] * (page.samplesperpixel > 1)),
            photometric=PHOTOMETRIC.RGB if self._is_rgb else page.photometric,
            planarconfig="contig" if page.samplesperpixel > 1 else None,
            extrasamples=page.extrasamples or None,
            colormap=page.colormap,
            iccprofile=page.iccprofile,
            extratags=[(ORIENTATION_TAG, "H", 1, orientation, True)],
        )
        return file.getvalue()

    def read_raw_image(self, *, first_page_only: bool) -> RawImage:
        """Decode the channels of the first depth and time, or with `first_page_only` the first page."""
        page, page_indices = self._page, self._get_page_indices()
        channels = page_indices[0, : 1 if first_page_only else None].tolist()
        self._check_value_count(len(channels))
        stack = self._read_pages(channels).reshape(-1, *page.shaped)[:, :, 0]
        values = stack.transpose(2, 3, 0, 1, 4).reshape(page.imagelength, page.imagewidth, -1)
        values = orient_array(values, self._orientation)
        alpha = _convert_alpha(values[..., -1]) if self._declares_alpha and len(channels) == 1 else None
        no_data = page.tags.valueof(_NO_DATA_TAG)
        return RawImage(
            values if alpha is None else values[..., :-1],
            self._is_rgb,
            alpha,
            None if no_data is None else _round_to_dtype(float(no_data), values.dtype),
            page.photometric == PHOTOMETRIC.MINISWHITE,
            len(page_indices) - 1,
            page.iccprofile,
        )

    def _check_value_count(self, page_count: int) -> None:
        if page_count * self._page.size > _MAX_VALUES_PER_PIXEL * limits.IMAGE_PIXELS:
            raise Image.DecompressionBombError

    def _read_pages(self, indices: list[int]) -> NDArray[Any]:
        if not self._series.is_truncated:
            return self._file.asarray(key=indices, series=0, maxworkers=1)
        # ImageJ writes a large stack as one header, followed by the pixels of every page.
        page, dtype = self._page, self._file.byteorder + self._page.dtype.char
        offsets = (page.dataoffsets[0] + index * page.nbytes for index in indices)
        return np.stack([self._file.filehandle.read_array(dtype, page.size, offset) for offset in offsets])

    @property
    def _is_rgb(self) -> bool:
        is_converted = (
            self._page.photometric == PHOTOMETRIC.YCBCR and self._page.compression in _JPEG_COMPRESSIONS
        )
        return is_converted or self._page.photometric == PHOTOMETRIC.RGB

    @property
    def _declares_alpha(self) -> bool:
        return self._page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))

    def _get_page_indices(self) -> NDArray[np.int64]:
        """Return the page indices, with shape (depths * times, channels)."""
        dimensions = zip(self._series.axes, self._series.shape, strict=True)
        page_dimensions = [(axis, length) for axis, length in dimensions if axis not in "YXS"]
        shape, axes = [length for _, length in page_dimensions], [axis for axis, _ in page_dimensions]
        if (
            math.prod(shape) != len(self._series.pages) and not self._series.is_truncated
        ):  # the channels are within a page
            return np.arange(len(self._series.pages))[:, None]
        pages, is_grey = np.arange(math.prod(shape)).reshape(shape), self._page.samplesperpixel == 1
        if "C" in axes:
            return np.moveaxis(pages, axes.index("C"), -1).reshape(-1, shape[axes.index("C")])
        # ImageJ declares its channels, and its other pages are slices.
        if (
            is_grey
            and not self._is_imagej
            and axes
            and axes[-1] in _UNNAMED_AXES
            and shape[-1] <= _MAX_UNNAMED_CHANNELS
        ):
            return pages.reshape(-1, shape[-1])
        return pages.reshape(-1, 1)


def _convert_alpha(band: NDArray[Any]) -> Pixels | None:
    """Return `band` as 8-bit alpha, or None if it is a data band such as infrared.

    Writers declare any fourth band as alpha. Real alpha is constant, or mostly transparent or opaque.
    """
    opaque = 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max
    if band.min() < band.max() and ((band == 0) | (band == opaque)).mean() < 0.5:
        return None
    alpha: Pixels = (band * np.float32(255 / opaque)).clip(0, 255).round().astype(np.uint8)
    return alpha


def _round_to_dtype(value: float, dtype: np.dtype[Any]) -> float:
    """Round `value`, parsed from a decimal tag, to the precision of pixels of type `dtype`."""
    with np.errstate(over="ignore"):
        return float(dtype.type(value)) if dtype.kind == "f" else value
