"""The eight EXIF orientations, and the transforms that make an image upright."""

from typing import Any

from numpy.typing import NDArray
from PIL import Image

ORIENTATION_TAG = 0x0112

# Orientation -> whether to transpose, then flip horizontally, then flip vertically.
_TRANSFORMS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_PILLOW_OPERATIONS = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.FLIP_LEFT_RIGHT,
    Image.Transpose.FLIP_TOP_BOTTOM,
)


def get_orientation_transforms(orientation: object) -> tuple[bool, bool, bool]:
    """Return the flags (transpose, horizontal flip, vertical flip). An invalid `orientation` sets none."""
    return _TRANSFORMS.get(orientation if isinstance(orientation, int) else 1, (False, False, False))


def read_orientation(image: Image.Image) -> object:
    """Return the value of the orientation tag of `image`, or None if it is missing or unreadable.

    Pillow's `exif_transpose` is not used because it rewrites every tag, and fails on a malformed one.
    """
    try:
        return image.getexif().get(ORIENTATION_TAG)
    except Exception:  # Pillow raises many exception types for corrupt metadata
        return None


def orient_size(size: tuple[int, int], orientation: object) -> tuple[int, int]:
    return size[::-1] if get_orientation_transforms(orientation)[0] else size


def orient_image(image: Image.Image, orientation: object) -> Image.Image:
    for operation, is_needed in zip(_PILLOW_OPERATIONS, get_orientation_transforms(orientation), strict=True):
        image = image.transpose(operation) if is_needed else image
    return image


def orient_array(values: NDArray[Any], orientation: object) -> NDArray[Any]:
    transpose, flip_horizontal, flip_vertical = get_orientation_transforms(orientation)
    values = values.swapaxes(0, 1) if transpose else values
    return values[:: -1 if flip_vertical else 1, :: -1 if flip_horizontal else 1]
