"""Image regions as items: bounding boxes, region ids and tiling."""

import hashlib
import math
import re
from dataclasses import dataclass
from itertools import product

from sdk.core.errors import InvalidInputError

_REGION_ID_PATTERN = re.compile(r"(.+)#xywh=(\d{1,9}),(\d{1,9}),(\d{1,9}),(\d{1,9})", re.DOTALL)
_MAX_COORDINATE = 2**30  # exceeds any image's side, and fits the protobuf integer fields
_MIN_TILE_OVERLAP = 0.25  # as a fraction of a tile's side; an object up to that size fits in one tile


@dataclass(frozen=True, slots=True, order=True)
class Box:
    """A rectangle in integer pixel coordinates of the upright image, with the origin at the top left."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_floats(cls, x: float, y: float, width: float, height: float) -> Box:
        """Return the box whose edges are those given, each rounded to the nearest pixel."""
        if not (
            width > 0 and height > 0 and all(abs(value) < _MAX_COORDINATE for value in (x, y, width, height))
        ):
            raise InvalidInputError(
                f"({x:g}, {y:g}, {width:g}, {height:g}) is not a valid box of x, y, width, height"
            )
        left, top = round(x), round(y)
        return cls(left, top, max(1, round(x + width) - left), max(1, round(y + height) - top))

    @property
    def corners(self) -> tuple[int, int, int, int]:
        """The coordinates (left, top, right, bottom), as `Image.crop` takes them."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    def clip_to_size(self, size: tuple[int, int]) -> Box:
        """Return the intersection with an image whose (width, height) is `size`. Raise if it is empty."""
        left, top, right, bottom = self.corners
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, size[0]), min(bottom, size[1])
        if left >= right or top >= bottom:
            raise InvalidInputError(f"the box {self} is outside its image of {size[0]} x {size[1]} pixels")
        return Box(left, top, right - left, bottom - top)

    def __str__(self) -> str:
        return f"{self.x},{self.y},{self.width},{self.height}"


@dataclass(frozen=True, slots=True)
class Region[ImageT]:
    """A rectangular region of `image`. `box` is (x, y, width, height), in pixels of the upright image."""

    image: ImageT
    box: tuple[float, float, float, float]


def format_region_id(image_id: str, box: Box) -> str:
    """Return the id of the region `box` of `image_id`, in W3C Media Fragments syntax."""
    return f"{image_id}#xywh={box}"


def compute_region_digest(file_digest: bytes, box: Box | None) -> bytes:
    """Return an item's content digest: a hash of `file_digest` and `box`, or without a box `file_digest`."""
    return hashlib.sha256(file_digest + str(box).encode()).digest() if box else file_digest


def parse_item_id(item_id: str) -> tuple[str, Box | None]:
    """Split `item_id` into its image's id and its box, which is None for a whole image."""
    if "#" in item_id and (match := _REGION_ID_PATTERN.fullmatch(item_id)):
        return match[1], Box(*map(int, match.groups()[1:]))
    return item_id, None


def compute_tiles(size: tuple[int, int], side: int) -> list[Box]:
    """Return evenly spaced, overlapping `side` x `side` boxes that cover `size`, in row-major order."""

    def compute_offsets(length: int) -> list[int]:
        step_count = max(0, math.ceil((length - side) / (side * (1 - _MIN_TILE_OVERLAP))))
        return [round(step * (length - side) / step_count) if step else 0 for step in range(step_count + 1)]

    width, height = min(side, size[0]), min(side, size[1])
    return [Box(x, y, width, height) for y, x in product(compute_offsets(size[1]), compute_offsets(size[0]))]
