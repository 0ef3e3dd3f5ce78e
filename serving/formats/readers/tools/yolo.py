"""Parsing of YOLO's text files, which have one line for each object of one image.

A line is a class and a shape, then optionally a confidence, then optionally a track id. The shape is a centre
and a size, which keypoints may follow, or else a polygon. The number of values does not determine which.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from sdk.core.errors import InvalidInputError
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.tables import read_text
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
)

_CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
# After any comments: a class index and a number, or a class name and four fractions.
_FIRST_LINE = re.compile(r"(\s|#.*\n)*+(\d+(\.0+)?[ \t]+-?[\d.]+|[^\s.]+([ \t]+(0?\.\d+|[01](\.0+)?)){4}\s)")
_BOX_LENGTH = 4
_MAX_FRACTION = 2  # a shape may extend past the image, but a larger coordinate is in pixels


class _Line(NamedTuple):
    image: ImageReference
    label: str
    values: list[float]
    location: str


class _DatasetSettings(NamedTuple):
    classes: dict[int, str]
    keypoint_length: int | None  # the number of keypoint values on a line, or None without a YAML file


def is_yolo_text(text: str) -> bool:
    return bool(_FIRST_LINE.match(text[:4096] + "\n"))


def parse_yolo(paths: Sequence[Path], directory: Path) -> AnnotationSet:
    """Return the objects in those of the text files `paths` that are YOLO's. They are under `directory`."""
    annotations, find_settings = AnnotationSet(), cache(_find_settings)
    lines_by_length = dict[int | None, list[_Line]]()
    for path in (path for path in paths if path.name not in _CLASS_LIST_NAMES):
        text, image = read_text(path), ImageReference.from_sidecar(path)
        if not text.strip():
            annotations.image_labels.append(ImageAnnotation(image, (), str(path)))
        elif is_yolo_text(text):
            settings = find_settings(path.parent) or find_settings(directory) or _DatasetSettings({}, None)
            lines_by_length.setdefault(settings.keypoint_length, []).extend(
                _parse_line(line, image, f"{path}, line {number}", settings.classes)
                for number, line in enumerate(text.splitlines(), start=1)
                if line.strip() and not line.lstrip().startswith("#")
            )
    for keypoint_length, lines in lines_by_length.items():
        keypoint_length = _infer_keypoint_length(lines) if keypoint_length is None else keypoint_length
        has_tracks = all(len(line.values) <= 6 and not sum(line.values[5:]) % 1 for line in lines)
        annotations.boxes += (
            _create_annotation(line, keypoint_length, has_tracks=has_tracks) for line in lines
        )
    return annotations


def _parse_line(line: str, image: ImageReference, location: str, classes: dict[int, str]) -> _Line:
    name, *cells = line.split()
    with suppress(ValueError):
        if len(values := list(map(float, cells))) >= _BOX_LENGTH:
            if re.fullmatch(r"\d+(\.0*)?", name):
                name = classes.get(index := int(name.partition(".")[0])) or str(index)
            return _Line(image, name, values, location)
    raise InvalidInputError(f"{location}: {line[:80]!r} is not a class and at least four numbers")


def _create_annotation(line: _Line, keypoint_length: int, *, has_tracks: bool) -> BoxAnnotation:
    """`has_tracks` is whether six values are a box, a confidence and a track id, and not a triangle."""
    values = line.values
    is_box = (
        keypoint_length or len(values) < 6 or has_tracks or (len(values) == 6 and values[5] >= _MAX_FRACTION)
    )
    if is_box:
        shape, extras = values[:_BOX_LENGTH], values[_BOX_LENGTH + keypoint_length :]
    else:
        extra_count = len(values) % 2 or 2 * (values[-1] >= _MAX_FRACTION)
        shape, extras = values[: len(values) - extra_count], values[len(values) - extra_count :]
    if max(shape) > _MAX_FRACTION:
        raise InvalidInputError(
            f"{line.location}: {max(shape):g} is not a fraction of the image's size, as YOLO requires"
        )
    is_track_id = len(extras) == 1 and extras[0].is_integer()
    if (
        len(extras) > 2
        or (extras and not is_track_id and not 0 <= extras[0] <= 1)
        or (is_box and _BOX_LENGTH < len(values) < _BOX_LENGTH + keypoint_length)
    ):
        raise InvalidInputError(
            f"{line.location}: the {len(values) - len(shape)} values after the shape are not a "
            "confidence and a track id, or the keypoints of the data set's `kpt_shape`"
        )
    box = geometry.center_box(*shape) if is_box else geometry.bound_coordinates(shape)
    polygon_box = len(values) >= 6 and geometry.bound_coordinates(values[: len(values) // 2 * 2])
    return BoxAnnotation(
        line.image,
        box,
        RELATIVE_FRAME,
        line.label,
        line.location,
        score=extras[0] if extras and (not is_track_id or extras[0] == 1) else None,
        former_geometry=(polygon_box, RELATIVE_FRAME) if polygon_box and polygon_box != box else None,
    )


def _infer_keypoint_length(lines: Sequence[_Line]) -> int:
    """Return the number of keypoint values on each of `lines`. Raise if they may be keypoints or polygons."""
    if (
        len(lengths := {len(line.values) - _BOX_LENGTH for line in lines}) != 1
        or (length := lengths.pop()) < 3
    ):
        return 0
    if not length % 3 and all(
        flag in (0, 1, 2) for line in lines for flag in line.values[_BOX_LENGTH + 2 :: 3]
    ):
        return length  # each keypoint has a visibility flag
    is_oriented_box = length == _BOX_LENGTH and all(_is_parallelogram(line.values) for line in lines)
    if not is_oriented_box and any(
        all(_has_points_in_box(line.values, step) for line in lines) for step in (2, 3)
    ):
        raise InvalidInputError(
            f"{lines[0].location} could be a polygon, or a box with keypoints; put a data.yaml with "
            "`names` beside the labels, and give it `kpt_shape` if they are keypoints"
        )
    return 0


def _has_points_in_box(values: Sequence[float], step: int) -> bool:
    """Return whether `values` can be a box in the image, and then a point in it every `step` values."""
    x, y, width, height = geometry.center_box(*values[:_BOX_LENGTH])
    points = [point for point in batched(values[_BOX_LENGTH:], step, strict=False) if len(point) == step]
    margin = 0.02  # for rounding, and for keypoints on the edge
    return min(x, y, 1 - x - width, 1 - y - height) > -margin and all(
        point[:2] == (0, 0)
        or (-margin < point[0] - x < width + margin and -margin < point[1] - y < height + margin)
        for point in points
    )


def _is_parallelogram(values: Sequence[float]) -> bool:
    return all(abs(values[i] - values[i + 2] + values[i + 4] - values[i + 6]) < 0.005 for i in (0, 1))


def _find_settings(directory: Path) -> _DatasetSettings | None:
    """Return the nearest settings: in `directory`, up to three levels above it, or one level below it."""
    candidates = (directory, *directory.resolve().parents[:3], *sorted(directory.glob("*/")))
    for index, candidate in enumerate(candidates):
        list_paths = (candidate / name for name in _CLASS_LIST_NAMES)
        if list_path := next((path for path in list_paths if path.is_file()), None):
            settings = next(filter(None, map(_read_yaml_settings, candidates[index:4])), None)
            classes = dict(enumerate(name.strip() for name in read_text(list_path).strip().splitlines()))
            return _DatasetSettings(classes, settings.keypoint_length if settings else None)
        if settings := _read_yaml_settings(candidate):
            return settings
    return None


def _read_yaml_settings(directory: Path) -> _DatasetSettings | None:
    import yaml

    for path in sorted([*directory.glob("*.yaml"), *directory.glob("*.yml")]):
        with suppress(yaml.YAMLError, KeyError, TypeError, ValueError):  # an unrelated YAML file
            content = yaml.load(read_text(path), yaml.BaseLoader)  # keeps `no` a string
            names, (count, length) = content["names"], content.get("kpt_shape") or (0, 0)
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return _DatasetSettings(
                {int(index): str(name) for index, name in pairs}, int(count) * int(length)
            )
    return None
