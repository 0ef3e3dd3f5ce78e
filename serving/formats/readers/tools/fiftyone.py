"""Parsing of FiftyOne's `labels.json`, for classification or detection, and of its `samples.json`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import are_model_scores
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    choose_label_field,
    find_score,
    parse_label,
)
from serving.formats.readers.tools.geometry import bound_points

type _Label = Mapping[str, Any]

_LIST_KEYS = {"Classifications": "classifications", "Detections": "detections", "Polylines": "polylines"}
_IMAGE_TYPES, _SHAPE_TYPES = (
    {"Classification", "Classifications"},
    {"Detection", "Detections", "Polyline", "Polylines"},
)


def parse_fiftyone_labels(content: Mapping[str, Any], path: Path) -> AnnotationSet:
    annotations = AnnotationSet()
    classes = {str(index): name for index, name in enumerate(content.get("classes") or ())}
    for name, target in content["labels"].items():
        if target is not None:
            targets = target if isinstance(target, list) else [target]
            labels = [value if isinstance(value, dict) else {"label": value} for value in targets]
            labels = [
                label | {"label": classes.get(parse_label(label["label"]), label["label"])}
                for label in labels
            ]
            _add_labels(annotations, ImageReference.from_name(name, path), labels, f"{path}, sample {name!r}")
    return annotations


def parse_fiftyone_samples(
    samples: Sequence[Mapping[str, Any]], path: Path, merger: LabelMerger
) -> AnnotationSet:
    """Read one field of labels, and a field of predictions for the samples that lack those."""
    types = {
        name: value["_cls"]
        for sample in samples
        for name, value in sample.items()
        if isinstance(value, dict) and "_cls" in value and name != "metadata"
    }
    uses_shapes = merger.has_regions or not merger.requires_labels or _IMAGE_TYPES.isdisjoint(types.values())
    names = [name for name in types if types[name] in (_SHAPE_TYPES if uses_shapes else _IMAGE_TYPES)]
    predicted = [
        name
        for name in names
        if are_model_scores(find_score(t) for s in samples for t in _list_labels(s.get(name)))
    ]
    if merger.requires_labels:
        labelled = [name for name in names if name not in predicted]
        names = [
            merger.find_label_column(types) or choose_label_field(labelled, path, merger, "fields"),
            *predicted,
        ]
    names.sort(key=predicted.__contains__)

    annotations = AnnotationSet()
    for sample in samples:
        image, location = (
            ImageReference.from_name(sample["filepath"], path),
            f"{path}, sample {sample['filepath']!r}",
        )
        present = [name for name in names if sample.get(name)]
        # The regions are those of every field of labels, so that `--label-column` can select any.
        read_names = [name for name in present if name not in predicted] or present[:1]
        for name in read_names:
            _add_labels(annotations, image, _list_labels(sample[name]), location)
        for name in (name for name in types if sample.get(name) and name not in read_names):
            annotations.omitted[f"values of the field {name!r}"] += 1
        values = {k: v for k, v in sample.items() if k != "filepath" and not k.startswith("_")}
        annotations.add_metadata(image, values | {"tags": ";".join(sample.get("tags") or ()) or None})
    return annotations


def _list_labels(field: Any) -> list[_Label]:
    if not field:
        return []
    return list(field.get(_LIST_KEYS[field["_cls"]]) or ()) if field["_cls"] in _LIST_KEYS else [field]


def _add_labels(
    annotations: AnnotationSet, image: ImageReference, labels: Iterable[_Label], location: str
) -> None:
    if not (labels := list(labels)):
        annotations.image_labels.append(ImageAnnotation(image, (), location))
    for label in labels:
        name, score = parse_label(label.get("label")), find_score(label)
        if "bounding_box" in label or "points" in label:
            box = label.get("bounding_box") or bound_points(
                p for shape in label.get("points", ()) for p in shape
            )
            attributes = {**(label.get("attributes") or {}), **label}
            rotation = attributes["rotation"] if isinstance(attributes.get("rotation"), int | float) else 0
            annotations.boxes.append(
                BoxAnnotation(image, box, RELATIVE_FRAME, name, location, score=score, rotation=rotation)
            )
        elif name:
            annotations.image_labels.append(ImageAnnotation(image, [name], location, score=score))
