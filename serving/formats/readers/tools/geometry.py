"""Bounding boxes of shapes. A box is x, y, width and height, and the y axis points down."""

import math
from collections.abc import Iterable, Sequence
from itertools import batched


def bound_points(points: Iterable[Sequence[float]]) -> list[float] | None:
    """Return the bounding box of `points`, or None if it has no area."""
    if not (pairs := [(float(point[0]), float(point[1])) for point in points]):
        return None
    xs, ys = zip(*pairs, strict=True)
    box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    return box if box[2] and box[3] else None


def bound_coordinates(values: Iterable[float]) -> list[float] | None:
    """Return the bounding box of the points x1, y1, x2, y2 and so on, or None if it has no area."""
    return bound_points(batched(values, 2, strict=True))


def center_box(x: float, y: float, width: float, height: float) -> list[float]:
    """Return the box of the given size whose centre is (`x`, `y`)."""
    return [x - width / 2, y - height / 2, width, height]


def bound_ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> list[float]:
    """Return the bounding box of the ellipse around (`x`, `y`), which is rotated by `degrees`."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return center_box(
        x, y, 2 * math.hypot(x_radius * cos, y_radius * sin), 2 * math.hypot(x_radius * sin, y_radius * cos)
    )


def bound_rotated_box(box: Sequence[float], degrees: float, *, about_corner: bool = False) -> list[float]:
    """Return the bounding box of `box` rotated clockwise about its centre, or about its top left corner."""
    x, y, width, height = box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offset = (width * cos - height * sin, width * sin + height * cos) if about_corner else (width, height)
    size = abs(width * cos) + abs(height * sin), abs(width * sin) + abs(height * cos)
    return center_box(x + offset[0] / 2, y + offset[1] / 2, *size)
