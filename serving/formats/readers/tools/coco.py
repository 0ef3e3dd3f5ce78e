"""Parsing of COCO, and of COCO Camera Traps, whose annotations may be about whole images."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdk.core.errors import InvalidInputError
from sdk.core.labels import GUESSED, IMPORTED
from serving.formats.cell_values import parse_boolean
from serving.formats.class_names import hash_class_name
from serving.formats.readers.column_roles import MODEL_STATUSES
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.provenance import PREDICTED, get_result_method
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    find_score,
    parse_frame,
    parse_label,
)
from serving.formats.readers.tools.geometry import bound_coordinates
from serving.formats.schema import MODEL_SOURCE, ORIGINAL_LABEL, PRESENT_TAGS

_CAMERA_TRAP_KEYS = {"location", "seq_id", "datetime", "frame_num"}
_SHAPE_KEYS = "bbox", "bbox_relative", "segmentation", "keypoints"
_NON_METADATA_KEYS = {
    "id",
    "file_name",
    "width",
    "height",
    "license",
    "coco_url",
    "flickr_url",
    "date_captured",
}


def parse_coco(content: Mapping[str, Any], path: Path) -> AnnotationSet:
    annotations = AnnotationSet()
    images = {str(image["id"]): image for image in content["images"]}
    references = {
        key: ImageReference.from_name(str(image["file_name"]), path) for key, image in images.items()
    }
    classes = {
        parse_label(category["id"]): parse_label(category["name"])
        for category in content.get("categories") or ()
    }
    for key, image in images.items():
        values = {name: value for name, value in image.items() if name not in _NON_METADATA_KEYS}
        annotations.add_metadata(
            references[key], {"time" if k == "datetime" else k: v for k, v in values.items()}
        )

    for number, entry in enumerate(content["annotations"], start=1):
        location, key = f"{path}, annotation {entry.get('id', number)}", str(entry["image_id"])
        if key not in images:
            raise InvalidInputError(f"{location}: it lacks {key} among its `images`")
        category = parse_label(entry.get("category_id"))
        label, attributes = classes.get(category, category), entry.get("attributes")
        attributes = attributes if isinstance(attributes, dict) else {}
        method, original_hash, score = _parse_provenance(entry, attributes)
        if any(entry.get(name) for name in _SHAPE_KEYS):
            is_relative = not entry.get("bbox") and entry.get("bbox_relative")
            frame = (
                RELATIVE_FRAME
                if is_relative
                else parse_frame(images[key].get("width"), images[key].get("height"))
            )
            rotation = float(attributes.get("rotation") or 0)  # CVAT's
            is_complete = method != GUESSED and not attributes.get(PRESENT_TAGS)  # a correction is of one tag
            annotations.boxes.append(
                BoxAnnotation(
                    references[key],
                    _get_box(entry),
                    frame,
                    label,
                    location,
                    method,
                    original_hash,
                    score,
                    rotation,
                    is_complete,
                )
            )
        elif label:
            annotations.image_labels.append(
                ImageAnnotation(references[key], [label], location, method, score)
            )
        else:
            annotations.omitted["annotations that have neither a shape nor a category"] += 1

    numbers = [value for annotation in annotations.boxes for value in annotation.box or ()]
    if all(isinstance(n, int | float) and n <= 1 for n in numbers) and any(n % 1 for n in numbers):
        annotations.boxes = [annotation._replace(frame=RELATIVE_FRAME) for annotation in annotations.boxes]
    if any(not _CAMERA_TRAP_KEYS.isdisjoint(image) for image in images.values()):
        labelled = {annotation.image for annotation in annotations.image_labels}
        annotations.image_labels += (a for a in annotations.list_box_classes() if a.image not in labelled)
        annotations.are_labels_repeated = True
    return annotations


def _get_box(entry: Mapping[str, Any]) -> Any:
    if box := entry.get("bbox") or entry.get("bbox_relative"):
        return box
    polygons = entry.get("segmentation")  # or a dictionary, for a run-length encoded mask
    return (
        bound_coordinates(v for polygon in polygons for v in polygon) if isinstance(polygons, list) else None
    )


def _parse_provenance(
    entry: Mapping[str, Any], attributes: Mapping[str, Any]
) -> tuple[str, str, float | None]:
    """Return an annotation's `method`, `original_hash` and `score`."""
    source = str(attributes.get("source") or entry.get("source") or "").strip().casefold()
    if "model_guess" not in attributes and source != MODEL_SOURCE:  # another tool's annotation
        score = None if source in ("person", "manual") else find_score({**attributes, **entry})
        return PREDICTED if source in MODEL_STATUSES else IMPORTED, "", score
    guess = str(attributes.get("model_guess") or "")
    verified = bool(parse_boolean(str(attributes.get("verified", ""))))
    method = get_result_method(source or MODEL_SOURCE * bool(guess), was_guess=bool(guess), verified=verified)
    return method, hash_class_name(guess or str(attributes.get(ORIGINAL_LABEL) or "")), None
