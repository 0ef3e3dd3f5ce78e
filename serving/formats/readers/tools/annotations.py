"""The form that every tool's annotations are parsed to."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sdk.core.errors import InvalidInputError
from sdk.core.labels import GUESSED, IMPORTED
from serving.formats.readers.column_roles import LABEL_COLUMNS
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED, are_model_scores
from serving.formats.readers.tables import format_value
from serving.formats.schema import normalize_column_name

log = logging.getLogger("fewpick")

type Frame = tuple[float, float]  # the width and height of an image, in the units of its boxes

RELATIVE_FRAME = (1, 1)  # the frame of a box whose coordinates are fractions of the image's size
SCORE_KEYS = "score", "confidence", "conf"

_MAX_LOGGED_FAILURES = 20


class BoxAnnotation(NamedTuple):
    """One shape's bounding box, in the coordinates of its file."""

    image: ImageReference
    box: (
        Sequence[float] | None
    )  # x, y, width and height. None for a shape that has no extent, such as a point
    frame: Frame | None  # None if the file does not declare it
    label: str
    location: str
    method: str = IMPORTED  # as in `LabelEntry`
    original_hash: str = ""  # as in `LabelEntry`
    score: float | None = None
    rotation: float = 0  # in degrees, about the centre of `box`
    is_complete: bool = True  # as in `LabelEntry`
    # The box and frame that earlier versions of fewpick read, if they differ. Stored ids may still have them.
    former_geometry: tuple[Sequence[float], Frame | None] | None = None


class ImageAnnotation(NamedTuple):
    """The classes of one whole image."""

    image: ImageReference
    labels: Sequence[str]  # empty if the file states that the image has none
    location: str
    method: str = IMPORTED
    score: float | None = None
    absent: Sequence[str] | None = None  # None if `labels` has every class of the image


@dataclass
class AnnotationSet:
    """The content of one file or directory."""

    boxes: list[BoxAnnotation] = field(default_factory=list)
    image_labels: list[ImageAnnotation] = field(default_factory=list)
    skipped: dict[ImageReference, str] = field(default_factory=dict)  # each with its location
    metadata: dict[ImageReference, dict[str, str]] = field(default_factory=dict)
    omitted: Counter[str] = field(default_factory=Counter)  # by a plural description of what was not read
    failures: dict[str, str] = field(
        default_factory=dict
    )  # the tool's error for each image that it could not read
    remedy: str = ""  # how to make labels of the predictions, where that is not evident
    are_labels_repeated: bool = False  # whether `image_labels` has the classes of `boxes` too
    requires_images: bool = False  # whether a label of an unknown image is an error, and not just counted

    @property
    def has_image_labels(self) -> bool:
        return bool(self.skipped) or any(annotation.labels for annotation in self.image_labels)

    def add_metadata(self, image: ImageReference, values: Mapping[str, Any]) -> None:
        """Add those of `values` that are scalars."""
        scalars = {str(k): format_value(v) for k, v in values.items() if isinstance(v, str | int | float)}
        if scalars:
            self.metadata.setdefault(image, {}).update(scalars)

    def extend(self, other: AnnotationSet) -> None:
        self.boxes += other.boxes
        self.image_labels += other.image_labels
        self.skipped |= other.skipped
        self.metadata |= other.metadata
        self.omitted += other.omitted
        self.failures |= other.failures
        self.remedy = self.remedy or other.remedy
        self.are_labels_repeated |= other.are_labels_repeated

    def list_box_classes(self) -> list[ImageAnnotation]:
        """Return the class of each box, as a label of its image."""
        return [
            ImageAnnotation(
                box.image,
                [box.label],
                box.location,
                PREDICTED if box.method == GUESSED else box.method,
                box.score,
            )
            for box in self.boxes
            if box.label.strip()
        ]

    def log_omissions(self, source: Path) -> None:
        for description, count in (+self.omitted).items():
            log.warning("%s: left out %d %s", source, count, description)
        for name, error in islice(self.failures.items(), _MAX_LOGGED_FAILURES):
            log.warning("%s: the detector failed on %r: %r", source, name, error)
        if (count := len(self.failures) - _MAX_LOGGED_FAILURES) > 0:
            log.warning("%s: the detector failed on %d more images", source, count)

    def mark_predictions(self) -> None:
        """Give the method PREDICTED to the annotations that have a model's score."""
        if are_model_scores(a.score for group in (self.boxes, self.image_labels) for a in group):
            self.boxes = [a if a.score is None else a._replace(method=PREDICTED) for a in self.boxes]
            self.image_labels = [
                a if a.score is None else a._replace(method=PREDICTED) for a in self.image_labels
            ]


def choose_label_field(names: Collection[str], path: Path, merger: LabelMerger, kind: str) -> str:
    """Return the one of `names` that holds the classes, or "". `kind` is a plural noun for them."""
    conventional = [name for name in names if normalize_column_name(name) in (*LABEL_COLUMNS, "ground_truth")]
    if chosen := merger.find_label_column(names):
        return chosen
    if len(candidates := conventional or list(names)) > 1 and merger.requires_labels:
        listed = ", ".join(map(repr, sorted(names)[:12]))
        raise InvalidInputError(f"{path} has several {kind} ({listed}); choose with --label-column")
    return candidates[0] if len(candidates) == 1 else ""


def parse_label(value: Any) -> str:
    """Return the class that the JSON `value` names, or "" if it is null or NaN."""
    return "" if isinstance(value, float) and math.isnan(value) else format_value(value)


def parse_frame(width: Any, height: Any) -> Frame | None:
    frame = float(width or 0), float(height or 0)
    return frame if min(frame) > 0 else None


def find_score(fields: Mapping[str, Any]) -> float | None:
    """Return the confidence among the `fields` of an annotation, or None if it has none."""
    for key in SCORE_KEYS:
        with suppress(KeyError, TypeError, ValueError):
            if 0 <= (score := float(fields[key])) <= 100:
                return score
    return None
