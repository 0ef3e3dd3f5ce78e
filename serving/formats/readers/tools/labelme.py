"""Parsing of LabelMe's JSON, which has one file for each image."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    find_score,
    parse_frame,
    parse_label,
)


def parse_labelme(content: Mapping[str, Any], path: Path) -> AnnotationSet:
    image = ImageReference.from_sidecar(path, content.get("imagePath") or "")
    frame = parse_frame(content.get("imageWidth"), content.get("imageHeight"))
    annotations = AnnotationSet()
    for number, shape in enumerate(content["shapes"] or (), start=1):
        points = shape["points"]
        if shape.get("shape_type") == "circle":  # its centre, and a point on it
            (x, y), radius = points[0], math.dist(*points)
            points = (x - radius, y - radius), (x + radius, y + radius)
        box, location = geometry.bound_points(points), f"{path}, shape {number}"
        annotations.boxes.append(
            BoxAnnotation(image, box, frame, parse_label(shape["label"]), location, score=find_score(shape))
        )
    flags = content.get("flags") or {}
    # `__ignore__` is the flag with which LabelMe's examples leave an image out.
    if flags.get("__ignore__"):
        annotations.skipped[image] = str(path)
    elif flags or not annotations.boxes:
        annotations.image_labels.append(
            ImageAnnotation(image, [name for name in flags if flags[name]], str(path))
        )
    return annotations
