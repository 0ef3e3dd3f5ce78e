"""The image decoder that training and serving share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from sdk.core import limits
from sdk.core.arrays import Pixels
from sdk.core.errors import InvalidInputError
from sdk.imaging import deep_colour
from sdk.imaging.colour_profiles import convert_to_srgb
from sdk.imaging.file_repair import JPEG_SIGNATURE, PNG_SIGNATURE, is_nearly_complete, iter_repaired_variants
from sdk.imaging.levels import Levels, RawImage
from sdk.imaging.orientation import orient_array, orient_image, orient_size, read_orientation

if TYPE_CHECKING:
    from sdk.imaging.tiff import TiffReader

# An allow-list, because some of Pillow's other readers start external programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"]
with suppress(ImportError):  # the `heic` extra
    import pillow_heif

    # With `thumbnails`, `Image.draft` would decode an embedded thumbnail, whose pixels are not the image's.
    pillow_heif.register_heif_opener(thumbnails=False)
    _FORMATS.append("HEIF")

# `limits.IMAGE_PIXELS` replaces Pillow's limit, and is checked before any pixel is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+Plugin")  # for corrupt metadata

DEFAULT_LEVELS = Levels()

_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"


def read_image_file(path: Path) -> bytes:
    """Return the contents of `path`. A file over `limits.IMAGE_BYTES` is rejected without being read."""
    with _translate_errors():
        _check_byte_count(path.stat().st_size)
        return path.read_bytes()


def decode_image(data: bytes, size: int, levels: Levels = DEFAULT_LEVELS) -> Pixels:
    """Decode the first frame of `data` to upright RGB on white, resized to shape (size, size, 3)."""
    return resize_image(open_rgb(data, size, levels), size)


def resize_image(image: Image.Image, size: int) -> Pixels:
    """Return the pixels of `image` resized to `size` x `size`, without preserving the aspect ratio."""
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2))


def open_rgb(data: bytes, size: int | None, levels: Levels = DEFAULT_LEVELS) -> Image.Image:
    """Decode the first frame of `data` to upright RGB on white.

    A JPEG that is much larger than `size` pixels a side is decoded at a reduced resolution.
    """
    loaded = load_image(data, size, first_page_only=levels.per_image)
    with _translate_errors():
        if isinstance(loaded, RawImage):  # chosen channels are no longer those that the profile describes
            image = convert_to_srgb(loaded.render(levels), not levels.channels and loaded.icc_profile)
        else:
            image = convert_to_srgb(loaded, loaded.info.get("icc_profile"))
        if not image.has_transparency_data:
            return image if image.mode == "RGB" else image.convert("RGB")
        overlay = image.convert("RGBA")
        canvas = Image.new("RGB", image.size, "white")
        canvas.paste(overlay, mask=overlay)
        return canvas


def load_image(
    data: bytes, size: int | None = None, *, first_page_only: bool = False
) -> Image.Image | RawImage:
    """Decode `data` upright: to a `RawImage` if it needs `Levels`, and otherwise to a PIL image."""
    if not data:
        raise InvalidInputError("the file is empty")
    _check_byte_count(len(data))
    with _translate_errors(data):
        if (tiff := _open_tiff(io.BytesIO(data))) is not None:
            _check_pixel_count(tiff.size)
            if not tiff.is_standard_image:
                return tiff.read_raw_image(first_page_only=first_page_only)
            data = data if tiff.has_common_compression else tiff.decompress_first_page()
        try:
            return _read_with_pillow(data, size, is_repaired=False)
        except InvalidInputError, Image.DecompressionBombError:
            raise
        except Exception:  # Pillow raises many exception types for corrupt files
            for repaired in iter_repaired_variants(data):
                with suppress(Exception):
                    return _read_with_pillow(repaired, size, is_repaired=True)
            raise


def open_header(file: BinaryIO) -> Image.Image:
    """Return the image in `file`, with no pixel decoded yet."""
    return Image.open(file, formats=_FORMATS)


def is_raw_image(file: BinaryIO) -> bool:
    """Return whether the header of `file` is that of a `RawImage`. Return False if it is unreadable."""
    with suppress(Exception):
        if (tiff := _open_tiff(file)) is not None:
            return not tiff.is_standard_image
        header = file.read(deep_colour.HEADER_BYTES)
        file.seek(0)
        return deep_colour.has_16_bit_samples(header) or (
            not header.startswith((JPEG_SIGNATURE, PNG_SIGNATURE)) and is_high_bit_depth(open_header(file))
        )
    return False


def read_size_and_orientation(path: Path) -> tuple[tuple[int, int], object]:
    """Return the upright (width, height) and the orientation tag, from the header if it is valid."""
    with _translate_errors(), path.open("rb") as file:
        if (tiff := _open_tiff(file)) is not None and not (
            tiff.is_standard_image and tiff.has_common_compression
        ):
            return tiff.size, None
        with suppress(Exception):
            image = open_header(file)
            # Pillow orients a TIFF itself, and would decode a PNG to look for a tag after its pixel data.
            skip_tag = image.format in ("TIFF", "PNG") and "exif" not in image.info
            orientation = None if skip_tag else read_orientation(image)
            return orient_size(image.size, orientation), orientation
    return open_rgb(read_image_file(path), None).size, None


def _read_with_pillow(data: bytes, size: int | None, *, is_repaired: bool) -> Image.Image | RawImage:
    image = open_header(io.BytesIO(data))
    _check_pixel_count(stored_size := image.size)
    if size:
        image.draft("RGB", (3 * size // 2, 3 * size // 2))
    is_deep_colour = not is_high_bit_depth(image) and deep_colour.has_16_bit_samples(data)
    if not is_deep_colour or image.format == "PNG":  # whose orientation may follow its pixels
        image.load()
    if is_repaired and data.startswith(JPEG_SIGNATURE) and not is_nearly_complete(image, stored_size[1]):
        raise EOFError
    orientation = read_orientation(image)
    if is_high_bit_depth(image):
        return RawImage(orient_array(np.asarray(image)[..., None], orientation))
    if is_deep_colour:
        values = orient_array(deep_colour.decode_16_bit_samples(data), orientation)
        colour_count = 3 if values.shape[2] >= 3 else 1
        alpha = (values[..., -1] >> 8).astype(np.uint8) if values.shape[2] > colour_count else None
        return RawImage(
            values[..., :colour_count], colour_count == 3, alpha, icc_profile=image.info.get("icc_profile")
        )
    return orient_image(image, orientation)


def _open_tiff(file: BinaryIO) -> TiffReader | None:
    """Return a reader for `file` if it is a TIFF, or else None."""
    header = file.read(4)
    file.seek(0)
    if header not in _TIFF_SIGNATURES:
        return None
    from sdk.imaging.tiff import TiffReader  # tifffile is slow to import

    tiff = TiffReader(file)
    file.seek(0)
    return tiff


def is_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _check_byte_count(byte_count: int) -> None:
    if byte_count > limits.IMAGE_BYTES:
        raise InvalidInputError(f"the file has {byte_count:,} bytes; the limit is {limits.IMAGE_BYTES:,}")


def _check_pixel_count(size: tuple[int, int]) -> None:
    if size[0] * size[1] > limits.IMAGE_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _translate_errors(data: bytes = b"") -> Iterator[None]:
    """Convert I/O and decoder exceptions for the file `data` to `InvalidInputError`."""
    try:
        yield
    except InvalidInputError:
        raise
    except Image.DecompressionBombError:
        raise InvalidInputError(f"the image has over {limits.IMAGE_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if data[4:10] in (b"ftyphe", b"ftypmi") and "HEIF" not in _FORMATS:
            raise InvalidInputError("HEIC needs fewpick's `heic` extra") from None
        raise InvalidInputError(f"not an image, or not one of {', '.join(_FORMATS)}") from None
    except Exception as error:  # the decoders raise many exception types for corrupt files
        if isinstance(error, OSError) and error.errno:
            raise InvalidInputError(f"cannot read the file: {error.strerror}") from error
        raise InvalidInputError(f"the image is truncated or damaged: {error}") from error
