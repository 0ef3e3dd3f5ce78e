"""Parsing of Pascal VOC's XML, which has one file for each image."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    find_score,
    parse_frame,
)


def parse_voc(root: Element, path: Path) -> AnnotationSet:
    """The name of `path` overrides the element `filename`, which a rename leaves stale."""
    image = ImageReference.from_sidecar(path, root.findtext("filename", "").strip())
    frame = parse_frame(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
    annotations = AnnotationSet()
    for number, element in enumerate(root.findall("object"), start=1):
        fields = {child.tag: child.text for child in element}
        fields |= {
            a.findtext("name", ""): a.findtext("value") for a in element.iterfind("attributes/attribute")
        }
        annotation = BoxAnnotation(
            image,
            None,
            frame,
            element.findtext("name", ""),
            f"{path}, object {number}",
            score=find_score(fields),
        )
        if element.find("bndbox") is not None:
            corners = _parse_numbers(element, "bndbox", "xmin", "ymin", "xmax", "ymax")
            x, y = min(corners[::2]), min(corners[1::2])
            width, height = max(corners[::2]) - x, max(corners[1::2]) - y
            annotation = annotation._replace(
                box=[
                    x - 1,
                    y - 1,
                    width + 1,
                    height + 1,
                ],  # pixels are numbered from 1, and both corners are inside
                rotation=float(fields.get("rotation") or 0),  # CVAT's
                former_geometry=([x, y, width, height], frame),
            )
        elif element.find("robndbox") is not None:  # roLabelImg's
            *values, radians = _parse_numbers(element, "robndbox", "cx", "cy", "w", "h", "angle")
            annotation = annotation._replace(box=geometry.center_box(*values), rotation=math.degrees(radians))
        else:  # the polygon of MIT's LabelMe
            points = (_parse_numbers(point, ".", "x", "y") for point in element.iterfind("polygon/pt"))
            annotation = annotation._replace(box=geometry.bound_points(points))
        annotations.boxes.append(annotation)
    if not annotations.boxes:
        annotations.image_labels.append(ImageAnnotation(image, (), str(path)))
    return annotations


def _parse_numbers(element: Element, parent: str, *names: str) -> list[float]:
    return [float(element.findtext(f"{parent}/{name}", "")) for name in names]
