"""Parsing of the VGG Image Annotator's projects and exports, of versions 1 to 3."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.tables import parse_json
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    SCORE_KEYS,
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    choose_label_field,
    find_score,
)

JSON_COLUMNS = "file_attributes", "region_shape_attributes", "region_attributes"  # of a CSV export

_RECTANGLE, _CIRCLE, _ELLIPSE, _EXTREME_CIRCLE = 2, 3, 4, 9  # the shape codes of version 3


class _Entry(NamedTuple):
    """The attributes of a file or of one of its regions."""

    file_name: str
    attributes: Mapping[str, Any]
    location: str
    is_region: bool = False
    box: list[float] | None = None


def is_via_json(content: Mapping[str, Any]) -> bool:
    first = next(iter(content.values()), None)
    is_export = isinstance(first, dict) and {"filename", "regions"} <= first.keys()
    return is_export or "_via_img_metadata" in content or {"file", "view", "metadata"} <= content.keys()


def parse_via_json(content: Mapping[str, Any], path: Path, merger: LabelMerger) -> AnnotationSet:
    iter_entries = _iter_version_3_entries if {"file", "view"} <= content.keys() else _iter_version_2_entries
    return _collect_annotations(list(iter_entries(content, path)), path, merger)


def parse_via_table(
    records: Iterable[tuple[str, Mapping[str, str]]], path: Path, merger: LabelMerger
) -> AnnotationSet:
    entries, file_names = list[_Entry](), set[str]()
    for location, record in records:
        file_attributes, shape, attributes = (
            parse_json(record[c].strip() or "{}", location) for c in JSON_COLUMNS
        )
        if record["id"] not in file_names:
            file_names.add(record["id"])
            entries.append(_Entry(record["id"], file_attributes, location))
        if shape:
            entries.append(_Entry(record["id"], attributes, location, True, _bound_version_2_shape(shape)))
    return _collect_annotations(entries, path, merger)


def _collect_annotations(entries: Collection[_Entry], path: Path, merger: LabelMerger) -> AnnotationSet:
    file_names, region_names = (
        _list_attribute_names(e for e in entries if e.is_region == flag) for flag in (False, True)
    )
    uses_regions = merger.has_regions or not merger.requires_labels or (merger.multi_label and not file_names)
    field = choose_label_field(region_names if uses_regions else file_names, path, merger, "attributes")
    annotations = AnnotationSet()
    for name, attributes, location, is_region, box in entries:
        image, score = ImageReference.from_name(name, path), find_score(attributes)
        labels = _list_selected(attributes.get(field)) if is_region == uses_regions else []
        if is_region:
            annotations.boxes += (
                BoxAnnotation(image, box, None, label, location, score=score) for label in labels or [""]
            )
            continue
        if labels:
            annotations.image_labels.append(ImageAnnotation(image, labels, location, score=score))
        annotations.add_metadata(image, {k: v for k, v in attributes.items() if uses_regions or k != field})
    return annotations


def _list_attribute_names(entries: Iterable[_Entry]) -> set[str]:
    """Return the attributes of `entries` that could hold a class."""
    return {
        name for entry in entries for name, value in entry.attributes.items() if _list_selected(value)
    } - {*SCORE_KEYS}


def _list_selected(value: Any) -> list[str]:
    """Return an attribute's text, or the options that are ticked if it is a checkbox."""
    if isinstance(value, dict):
        return [option for option, is_ticked in value.items() if is_ticked]
    return [] if value is None or not str(value).strip() else [str(value)]


def _iter_version_2_entries(content: Mapping[str, Any], path: Path) -> Iterator[_Entry]:
    for file in content.get("_via_img_metadata", content).values():
        name, regions = file["filename"], file["regions"]
        location = f"{path}, file {name!r}"
        yield _Entry(name, file.get("file_attributes") or {}, location)
        for region in filter(None, regions.values() if isinstance(regions, dict) else regions):
            box = _bound_version_2_shape(region["shape_attributes"])
            yield _Entry(name, region.get("region_attributes") or {}, location, True, box)


def _bound_version_2_shape(shape: Mapping[str, Any]) -> list[float] | None:
    match shape["name"]:
        case "rect":
            return [shape[name] for name in ("x", "y", "width", "height")]
        case "circle":
            return geometry.bound_ellipse(shape["cx"], shape["cy"], shape["r"], shape["r"])
        case "ellipse":
            degrees = math.degrees(shape.get("theta", 0))
            return geometry.bound_ellipse(shape["cx"], shape["cy"], shape["rx"], shape["ry"], degrees)
    return geometry.bound_points(
        zip(shape.get("all_points_x", ()), shape.get("all_points_y", ()), strict=True)
    )


def _iter_version_3_entries(content: Mapping[str, Any], path: Path) -> Iterator[_Entry]:
    for key, entry in content["metadata"].items():
        file = content["file"][str(content["view"][str(entry["vid"])]["fid_list"][0])]
        attributes = {}
        for attribute_id, value in entry["av"].items():
            attribute = content["attribute"][attribute_id]
            options = attribute.get("options") or {}
            selected = [options.get(i, i) for i in str(value).split(",") if i] if options else [value]
            attributes[attribute["aname"]] = (
                selected[0] if len(selected) == 1 else dict.fromkeys(selected, True)
            )
        box = _bound_version_3_shape(*entry["xy"]) if entry["xy"] else None
        yield _Entry(file["fname"], attributes, f"{path}, metadata {key!r}", bool(entry["xy"]), box)


def _bound_version_3_shape(code: int, *values: float) -> list[float] | None:
    if code == _RECTANGLE:
        return list(values)
    if code in (_CIRCLE, _ELLIPSE):
        return geometry.bound_ellipse(values[0], values[1], values[2], values[-1])
    return None if code == _EXTREME_CIRCLE else geometry.bound_coordinates(values)
