"""Parsing of Create ML's JSON, which Roboflow and labelImg write."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.tools.annotations import AnnotationSet, BoxAnnotation, find_score, parse_label
from serving.formats.readers.tools.geometry import center_box


def is_createml(first_entry: Mapping[str, Any]) -> bool:
    return "image" in first_entry and isinstance(first_entry.get("annotations"), list)


def parse_createml(entries: Sequence[Mapping[str, Any]], path: Path) -> AnnotationSet:
    annotations = AnnotationSet()
    for number, entry in enumerate(entries, start=1):
        image = ImageReference.from_name(entry["image"], path)
        for shape in entry["annotations"]:
            box = center_box(*(float(shape["coordinates"][name]) for name in ("x", "y", "width", "height")))
            location = f"{path}, entry {number}"
            annotations.boxes.append(
                BoxAnnotation(
                    image, box, None, parse_label(shape["label"]), location, score=find_score(shape)
                )
            )
    return annotations
