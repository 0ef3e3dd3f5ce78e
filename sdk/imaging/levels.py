"""Conversion of raw sample values to 8-bit colours, with one intensity range for a whole job."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sdk.core.arrays import Floats, Pixels
from sdk.core.errors import InvalidInputError

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_SENTINEL_VALUES = (-9999, -32768, 65535)  # no-data and saturation values that files often do not declare
_MAX_SAMPLED_SIDE = 1024  # a larger image is subsampled to estimate its range
# The fractions of pixels and of images that may lie beyond each end of the range.
_OUTLIER_PIXEL_FRACTION, _OUTLIER_IMAGE_FRACTION = 1e-4, 0.02
_ROUNDING_STEPS = 8  # a range with an offset is rounded to this many steps of its width
_MIN_FILTERED_SIDE = 9  # a smaller image has too few pixels to filter out defective ones
_BLOCK_SIZE = 2**22  # values that are scaled at a time, which bounds the temporary memory


@dataclass(frozen=True)
class Levels:
    """The intensity range and the channels with which raw images are converted to 8-bit colours.

    In images of over 8 bits, `low` maps to black and `high` to white. If they are equal, the range is
    estimated from the images. `channels` has 1-based indices: one for grey, or those of red, green and blue.
    """

    low: float = 0
    high: float = 0
    channels: Sequence[int] = ()
    per_image: bool = False  # scale each image by its own range, as pools of format 1 do

    def __post_init__(self) -> None:
        object.__setattr__(self, "channels", tuple(self.channels))
        if not -math.inf < self.low <= self.high < math.inf:
            raise InvalidInputError(
                f"a range needs finite values with low <= high, not {self.low:g} and {self.high:g}"
            )
        if len(self.channels) > 3 or min(self.channels, default=1) < 1:
            raise InvalidInputError("`channels` must have at most three indices, which start at 1")

    def __bool__(self) -> bool:
        return self.has_range or bool(self.channels)

    def __str__(self) -> str:
        scale = "each image's own range" if self.per_image else f"the range {self.low:.9g} to {self.high:.9g}"
        channels = f"channels {' '.join(map(str, self.channels))}"
        return " with ".join([scale] * self.has_range + [channels] * bool(self.channels)) or "no range"

    @property
    def has_range(self) -> bool:
        """Whether the intensity range is defined, and so needs no estimate."""
        return self.per_image or self.low < self.high


@dataclass(frozen=True)
class RawImage:
    """An upright image's unscaled sample values, with the metadata that is needed to render them."""

    values: NDArray[np.generic]  # (height, width, channels)
    is_rgb: bool = False  # whether the first three channels are red, green and blue
    alpha: Pixels | None = None
    no_data: float | None = None
    is_inverted: bool = False  # whether the minimum value is white
    unread_plane_count: int = 0  # the number of planes at other depths or times
    icc_profile: bytes | None = None

    @property
    def is_high_bit_depth(self) -> bool:
        return self.values.dtype != np.uint8

    def select_channels(self, levels: Levels) -> NDArray[np.generic]:
        """Return the channels that `levels` selects, with shape (height, width, channels)."""
        if not levels.channels:
            return self.values[..., :3] if self.is_rgb else self.values
        if (max_channel := max(levels.channels)) > (channel_count := self.values.shape[2]):
            raise InvalidInputError(f"channel {max_channel} was chosen, and the image has {channel_count}")
        return self.values[..., [channel - 1 for channel in levels.channels]]

    def describe_omitted_data(self, levels: Levels) -> str:
        """Describe the data that rendering omits although `levels` does not exclude it, or return ""."""
        if self.is_rgb and not levels.channels and self.values.shape[2] > 3:
            return "channels beyond red, green and blue, which are not used unless chosen (--channels)"
        if self.unread_plane_count:
            return "several depths, times or pages, of which only the first is used"
        return ""

    def render(self, levels: Levels) -> Image.Image:
        """Return an 8-bit grey or RGB image, with any alpha. Channel i contributes to colour i % 3."""
        values, low, high = self.select_channels(levels), 0.0, 255.0
        if self.is_high_bit_depth and levels.per_image:
            low, high = _infer_sensor_range(values)
        elif self.is_high_bit_depth:
            levels = levels if levels.has_range else fit_range(levels, [self.estimate_range(levels)])
            low, high = levels.low, levels.high
        blocks = np.array_split(values, min(len(values), 1 + values.size // _BLOCK_SIZE))
        pixels = np.concatenate([self._scale_to_uint8(block, low, high, levels) for block in blocks])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        return image

    def estimate_range(self, levels: Levels) -> tuple[float, float] | None:
        """Return the robust (minimum, maximum), ignoring no-data values and defective pixels and lines."""
        step = math.ceil(max(self.values.shape[:2]) / _MAX_SAMPLED_SIDE)
        grid = replace(self, values=self.values[::step, ::step]).select_channels(levels).astype(np.float64)
        grid[np.isin(grid, _SENTINEL_VALUES) | (grid == self.no_data) | ~(np.abs(grid) < 1e30)] = np.nan
        pairs = (grid[1:, 1:], grid[:-1, :-1]) if min(grid.shape[:2]) >= _MIN_FILTERED_SIDE else (grid, grid)
        lows, highs = np.maximum(*pairs), np.minimum(*pairs)
        if np.isnan(lows).all():
            return None
        low = np.nanquantile(lows, _OUTLIER_PIXEL_FRACTION)
        high = np.nanquantile(highs, 1 - _OUTLIER_PIXEL_FRACTION)
        return float(low), float(high)

    def _scale_to_uint8(self, values: NDArray[np.generic], low: float, high: float, levels: Levels) -> Pixels:
        float_values = values.astype(np.float64)
        if levels.per_image:
            float_values = np.nan_to_num(float_values, copy=False, posinf=0, neginf=0)
        elif self.is_high_bit_depth and self.no_data is not None:
            float_values[float_values == self.no_data] = np.nan
        with np.errstate(over="ignore"):
            scaled = (float_values - low) * (255 / (high - low))
        intensities: Floats = scaled.clip(0, 255).astype(np.float32)
        intensities = np.nan_to_num(255 - intensities if self.is_inverted else intensities, copy=False)
        if (channel_count := intensities.shape[2]) not in (1, 3):
            colour_weights = (np.arange(channel_count)[:, None] % 3 == np.arange(3)).astype(np.float32)
            intensities = intensities @ (colour_weights / colour_weights.sum(0).clip(min=1))
        return intensities.round().astype(np.uint8)


def fit_range(levels: Levels, image_ranges: Sequence[tuple[float, float] | None]) -> Levels:
    """Return `levels` with a range that covers nearly all of the per-image (low, high) in `image_ranges`.

    The range is rounded outwards to a power of two, and starts at zero unless the values have a large
    offset. Additional images therefore rarely change it, and a sensor's nominal range is recovered exactly.
    """
    lows, highs = zip(*([bounds for bounds in image_ranges if bounds] or [(0, 65535)]), strict=True)
    low = float(np.quantile(lows, _OUTLIER_IMAGE_FRACTION, method="nearest"))
    high = max(low, float(np.quantile(highs, 1 - _OUTLIER_IMAGE_FRACTION, method="nearest")))
    if -high / 50 <= low <= high / 2 or low == high >= 0:
        ceiling = _round_up_to_power_of_two(high)
        return replace(levels, low=0, high=ceiling - (ceiling >= 256))
    step = _round_up_to_power_of_two(high - low) / _ROUNDING_STEPS
    return replace(levels, low=math.floor(low / step) * step, high=(math.floor(high / step) + 1) * step)


def _round_up_to_power_of_two(value: float) -> float:
    return 2.0 ** math.ceil(math.log2(value)) if value > 0 else 1


def _infer_sensor_range(values: NDArray[np.generic]) -> tuple[float, float]:
    """Return the smallest standard sensor range that contains `values`, or else their (min, max)."""
    finite = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(finite.min()), float(finite.max())
    ceilings = [1] * (values.dtype.kind == "f") + [2**bits - 1 for bits in _SENSOR_BIT_DEPTHS]
    if low >= 0 and high <= ceilings[-1]:
        return 0, next(ceiling for ceiling in ceilings if ceiling >= high)
    return low, high if high > low else low + 1
