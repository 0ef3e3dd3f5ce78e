"""Parsing of CVAT's XML, for images and for video."""

from pathlib import Path
from xml.etree.ElementTree import Element

from sdk.core.labels import IMPORTED
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.tools import geometry
from serving.formats.readers.tools.annotations import (
    AnnotationSet,
    BoxAnnotation,
    Frame,
    ImageAnnotation,
    find_score,
    parse_frame,
)

# CVAT changes these sources to "semi-auto" and "manual" when a person edits the annotation. "file" marks an
# import, which may be any model's output, since CVAT drops the attributes that its task does not declare.
_UNREVIEWED_SOURCES = "auto", "file"
_CUBOID_CORNERS = [corner + face for face in "12" for corner in ("tl", "bl", "tr", "br")]


def parse_cvat(root: Element, path: Path) -> AnnotationSet:
    annotations = AnnotationSet(requires_images=True)
    for image in root.iterfind("image"):
        reference = ImageReference.from_name(image.attrib["name"], path, image.get("subset", ""))
        frame, location = (
            parse_frame(image.get("width"), image.get("height")),
            f"{path}, image {image.get('id')}",
        )
        for element in image:
            _add_element(annotations, element, element, reference, frame, location)

    names = {image.get("id"): image.attrib["name"] for image in root.iterfind("image")}
    size = (root.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    frame = parse_frame(*size)
    for track in root.iterfind("track"):
        for element in (
            element for element in track if element.get("frame") and element.get("outside") != "1"
        ):
            number = element.attrib["frame"]
            name = names.get(number, f"frame_{int(number):06}")  # as CVAT names the frames that it exports
            location = f"{path}, track {track.get('id')}, frame {number}"
            reference = ImageReference.from_name(name, path, track.get("subset", ""))
            _add_element(annotations, element, track, reference, frame, location)
    if any(element.get("source") == "file" for element in root.iter()):
        annotations.remedy = 'if those with source="file" are labels, replace that with source="manual"'
    return annotations


def _add_element(
    annotations: AnnotationSet,
    element: Element,
    owner: Element,
    image: ImageReference,
    frame: Frame | None,
    location: str,
) -> None:
    """Add the tag or shape `element`. Its label and source are those of `owner`: its track, or itself."""
    label, source = owner.get("label", ""), owner.get("source")
    method = PREDICTED if source in _UNREVIEWED_SOURCES else IMPORTED
    attributes = {child.get("name", ""): child.text for child in element.iterfind("attribute")}
    score = None if source in ("manual", "semi-auto") else find_score(attributes)
    if element.tag == "tag":
        annotations.image_labels.append(ImageAnnotation(image, [label], location, method, score))
    else:
        rotation = float(element.get("rotation") or 0) if element.tag == "box" else 0
        box = _bound_shape(element)
        annotations.boxes.append(
            BoxAnnotation(image, box, frame, label, location, method, "", score, rotation)
        )


def _bound_shape(shape: Element) -> list[float] | None:
    def parse_numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    match shape.tag:
        case "box":
            return geometry.bound_coordinates(parse_numbers("xtl", "ytl", "xbr", "ybr"))
        case "ellipse":
            x, y, x_radius, y_radius = parse_numbers("cx", "cy", "rx", "ry")
            return geometry.bound_ellipse(x, y, x_radius, y_radius, float(shape.get("rotation") or 0))
        case "mask":
            return parse_numbers("left", "top", "width", "height")
        case "cuboid":
            return geometry.bound_points(
                parse_numbers("x" + corner, "y" + corner) for corner in _CUBOID_CORNERS
            )
    texts = [
        part.get("points", "") for part in shape.iter() if part.get("outside") != "1"
    ]  # a skeleton has several
    return geometry.bound_points(
        list(map(float, p.split(","))) for text in texts for p in text.split(";") if p
    )
