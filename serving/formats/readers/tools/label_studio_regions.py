"""Parsing of Label Studio's rectangles, ellipses and polygons, whose coordinates are percentages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sdk.core.errors import InvalidInputError
from sdk.core.labels import IMPORTED
from serving.formats.cell_values import (
    check_label_cell,
    get_choices,
    parse_label_list,
    parse_structured_cell,
    unescape_formula,
)
from serving.formats.readers.column_roles import LABEL_COLUMNS
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.table_layout import TableRecord
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    find_score,
    parse_frame,
)


def is_region(value: Any) -> bool:
    """Return whether `value`, of one result, has a shape. A brush stroke's is a mask."""
    return isinstance(value, dict) and not value.keys().isdisjoint(("x", "points", "rle"))


def parse_task_regions(
    outputs: Sequence[Mapping[str, Any]],
    image: ImageReference,
    location: str,
    annotations: AnnotationSet,
    *,
    is_predicted: bool,
) -> None:
    """Add the regions of the last of `outputs`, one task's annotations or predictions, to `annotations`."""
    for index, output in enumerate(outputs, start=1):
        regions = defaultdict[Any, dict[str, Any]](dict)  # a shape and its labels may be results with one id
        for number, result in enumerate(output.get("result") or ()):
            if is_region(result.get("value")):
                regions[result.get("id", number)].update({**result, **result["value"]})
        if regions and index < len(outputs):
            annotations.omitted["regions that a later annotation of the same task replaces"] += len(regions)
            continue
        for region in regions.values():
            labels = next((region[key] for key in region if key.endswith("labels") and region[key]), None)
            annotation = BoxAnnotation(
                image,
                _bound_region(region, location),
                parse_frame(region.get("original_width"), region.get("original_height")) or RELATIVE_FRAME,
                "",
                location,
                PREDICTED if is_predicted else IMPORTED,
                score=find_score({**output, **region}) if is_predicted else None,
            )
            annotations.boxes += (
                annotation._replace(label=str(name)) for name in labels or get_choices(region) or [""]
            )


def convert_flat_export(
    records: Sequence[tuple[str, TableRecord]], merger: LabelMerger
) -> list[dict[str, Any]]:
    """Return the tasks of a CSV or JSON-MIN export as the full export has them, or [] if it has no region."""
    region_columns = {
        column for _, record in records for column, cell in record.items() if _parse_regions(cell)
    }
    tasks = dict[str, dict[str, Any]]()
    for location, record in records if region_columns else ():
        results = []
        for column, cell in ((column, cell.strip()) for column, cell in record.items() if cell.strip()):
            name = record.layout.get_header(column)
            if column in region_columns:
                if not (regions := _parse_regions(cell)) and cell != "[]":
                    raise InvalidInputError(f"{location}: {cell[:60]!r} is not a list of regions in JSON")
                results += [{"id": f"{name} {n}", "value": value} for n, value in enumerate(regions)]
            elif name.casefold() in LABEL_COLUMNS or merger.find_label_column([name]):
                choices = parse_choices_cell(cell, location)
                results.append({"type": "choices", "from_name": name, "value": {"choices": choices}})
        task = {
            "id": record.get("_id") or location.rpartition(" ")[2],
            "data": {"image": record["id"]},
            "annotations": [],
        }
        if record["annotation_id"].strip():
            annotation = {
                "completed_by": record.get("annotator"),
                "updated_at": record.get("updated_at"),
                "result": results,
            }
            tasks.setdefault(record["id"], task)["annotations"].append(annotation)
    return list(tasks.values())


def parse_choices_cell(cell: str, location: str) -> list[str]:
    """Return the choices in a cell of a CSV or JSON-MIN export."""
    check_label_cell(cell := unescape_formula(cell.strip()), location)
    return [cell] * bool(cell) if (choices := parse_label_list(cell)) is None else choices


def _parse_regions(cell: str) -> list[Any]:
    values = parse_structured_cell(cell.strip())
    return values if isinstance(values, list) and any(map(is_region, values)) else []


def _bound_region(region: Mapping[str, Any], location: str) -> list[float] | None:
    frame = parse_frame(region.get("original_width"), region.get("original_height"))
    x_scale, y_scale = (side / 100 for side in frame or RELATIVE_FRAME)
    if (degrees := float(region.get("rotation") or 0)) and not frame:
        raise InvalidInputError(f"{location}: a rotated region needs `original_width` and `original_height`")
    if "points" in region:
        return geometry.bound_points((x * x_scale, y * y_scale) for x, y in region["points"])
    if not region.keys() & {"radiusX", "height"}:  # a keypoint or a mask
        return None
    x, y = float(region["x"]) * x_scale, float(region["y"]) * y_scale
    if "radiusX" in region:
        radii = float(region["radiusX"]) * x_scale, float(region["radiusY"]) * y_scale
        return geometry.bound_ellipse(x, y, *radii, degrees)
    box = x, y, float(region["width"]) * x_scale, float(region["height"]) * y_scale
    return geometry.bound_rotated_box(box, degrees, about_corner=True) if degrees else list(box)
