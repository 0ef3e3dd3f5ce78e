"""Parsing of tables that have a row for each box."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.core.labels import IMPORTED
from serving.formats.cell_values import (
    is_missing_value,
    parse_single_label,
    parse_structured_cell,
    unescape_formula,
)
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.table_layout import TableRecord
from serving.formats.readers.table_predictions import PredictionColumns
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    Frame,
    parse_frame,
)

_CORNER_COLUMNS = (
    *(("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max")),
    *(("x1", "y1", "x2", "y2"), ("x0", "y0", "x1", "y1"), ("left", "top", "right", "bottom")),
)
_CENTER_COLUMNS = tuple(
    (*center, *size)
    for center in (("cx", "cy"), ("xc", "yc"), ("x_center", "y_center"), ("center_x", "center_y"))
    for size in (("w", "h"), ("width", "height"))
)
_SIZE_COLUMNS = (
    *(("x", "y", "w", "h"), ("x", "y", "width", "height"), ("left", "top", "width", "height")),
    *(("xmin", "ymin", "w", "h"), ("bbox_x", "bbox_y", "bbox_width", "bbox_height")),
)
_POLYGON_COLUMNS = "x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"
_GEOMETRY_COLUMNS = _POLYGON_COLUMNS, *_CORNER_COLUMNS, *_SIZE_COLUMNS, *_CENTER_COLUMNS, ("bbox",)
_FRAME_COLUMNS = ("image_width", "image_height"), ("img_width", "img_height"), ("width", "height")
_ROTATION_COLUMNS = "rotation", "angle", "theta"
BOX_COLUMNS = (
    *{name for names in (*_GEOMETRY_COLUMNS, *_FRAME_COLUMNS) for name in names},
    *_ROTATION_COLUMNS,
)


def find_geometry_columns(columns: Collection[str]) -> Sequence[str]:
    """Return those of `columns` that hold a box, or nothing."""
    return next((names for names in _GEOMETRY_COLUMNS if all(name in columns for name in names)), ())


def parse_box_table(records: Iterable[tuple[str, TableRecord]], path: Path) -> AnnotationSet:
    annotations, layout = AnnotationSet(), None
    for location, record in records:
        if record.layout is not layout:
            prediction_columns = PredictionColumns.from_layout(layout := record.layout, has_boxes=True)
            if not (names := find_geometry_columns(record)):
                raise InvalidInputError(f"{path} needs the columns x,y,width,height or xmin,ymin,xmax,ymax")
        if not (values := _parse_numbers(record, names, location)):  # an image with no boxes
            continue
        if any(any(_parse_numbers(record, [c], location)) for c in _ROTATION_COLUMNS if c in record):
            raise InvalidInputError(
                f"{location}: a table does not state a rotation's unit and pivot; "
                "give the corners as x1,y1 to x4,y4"
            )
        is_relative = max(values) <= 1 and any(value % 1 for value in values)
        frame = RELATIVE_FRAME if is_relative else _find_frame(record, names, location)
        label, is_predicted, score = prediction_columns.parse_label(record)
        annotations.boxes.append(
            BoxAnnotation(
                ImageReference.from_name(unescape_formula(record["id"]), path),
                _convert_values(values, names),
                frame,
                "" if is_missing_value(label) else parse_single_label(label, location),
                location,
                PREDICTED if is_predicted else IMPORTED,
                score=score,
                former_geometry=(box, RELATIVE_FRAME if is_relative else None)
                if (box := _convert_values(values[:4], names[:4]))
                else None,
            )
        )
    return annotations


def _convert_values(values: list[float], names: Sequence[str]) -> list[float] | None:
    if names in _CENTER_COLUMNS:
        return geometry.center_box(*values)
    return geometry.bound_coordinates(values) if names in (_POLYGON_COLUMNS, *_CORNER_COLUMNS) else values


def _find_frame(record: Mapping[str, str], geometry_columns: Sequence[str], location: str) -> Frame | None:
    for names in _FRAME_COLUMNS:
        if all(name in record and name not in geometry_columns for name in names):
            size, box = (
                _parse_numbers(record, names, location),
                _parse_numbers(record, geometry_columns, location),
            )
            # Beside corners, `width` and `height` may also be the box's own.
            is_box_size = (
                len(box) == 4
                and names[0] == "width"
                and all(abs(box[i + 2] - box[i] - s) <= 1 for i, s in enumerate(size))
            )
            return parse_frame(*size) if size and not is_box_size else None
    return None


def _parse_numbers(record: Mapping[str, str], names: Sequence[str], location: str) -> list[float]:
    """Return the numbers in the columns `names`, or none if those are empty. `bbox` holds a list of four."""
    cells = [unescape_formula(record[name]).strip() for name in names]
    if all(cell in ("", "[]") or is_missing_value(cell) for cell in cells):
        return []
    try:
        if names == ("bbox",):
            x, y, width, height = map(float, parse_structured_cell(cells[0]))
            return [x, y, width, height]
        return [float(cell.replace(",", ".")) for cell in cells]
    except ValueError, TypeError:
        expected = "a box's four numbers" if names in _GEOMETRY_COLUMNS else "a number"
        raise InvalidInputError(f"{location}: {', '.join(cells)[:80]!r} is not {expected}") from None
