"""Parsing of MegaDetector's batch output, in which every class is a prediction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.tools.annotations import RELATIVE_FRAME, AnnotationSet, BoxAnnotation

# MegaDetector's recommendation. Its files also list thousands of low-confidence detections.
_DEFAULT_DETECTION_THRESHOLD = 0.2


def parse_megadetector(content: Mapping[str, Any], path: Path) -> AnnotationSet:
    detector = (content.get("info") or {}).get("detector_metadata") or {}
    threshold = detector.get("typical_detection_threshold", _DEFAULT_DETECTION_THRESHOLD)
    categories, species = (
        content.get("detection_categories") or {},
        content.get("classification_categories") or {},
    )
    annotations = AnnotationSet()
    for image in content["images"]:
        reference = ImageReference.from_name(image["file"], path)
        if image.get("failure"):
            annotations.failures[image["file"]] = str(image["failure"])
        for detection in image.get("detections") or ():
            if float(detection["conf"]) < threshold:
                annotations.omitted[f"detections with a confidence under {threshold:g}"] += 1
                continue
            classifications = detection.get("classifications")
            names = species if classifications else categories
            category, score = max(
                classifications or [(detection["category"], detection["conf"])],
                key=lambda pair: float(pair[1]),
            )
            label, location = names.get(str(category), str(category)), f"{path}, image {image['file']!r}"
            annotations.boxes.append(
                BoxAnnotation(
                    reference,
                    detection["bbox"],
                    RELATIVE_FRAME,
                    label,
                    location,
                    PREDICTED,
                    score=float(score),
                )
            )
    return annotations
