"""A snapshot of the predictions for every unlabelled item, shared by the page and the report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sdk.api.responses import ClassifyResponse, LabelReview
from sdk.core.arrays import Floats, Indices
from sdk.core.labels import TAG_THRESHOLD

_MIN_SUSPECT_DOUBT = 0.2  # low, because inspecting one label is cheap
_MIN_NOVELTY = 0.35
_MIN_CONFUSION_SHARE = 0.02  # of a class's predictions
_MAX_CONFUSED_CLASSES = 2
_NO_CLASS = -1


@dataclass(frozen=True)
class ClassSummary:
    name: str
    labelled_count: int
    predicted_count: int
    accuracy: float | None  # the mean confidence of the predictions, or None if there are none
    confused_with: list[str]


def _create_empty_array() -> Floats:
    return np.empty(0, np.float32)


@dataclass(frozen=True)
class PredictionOverview:
    """Predictions as columns. A row is an index into `ids`.

    In a multi-label job, an item has a row for each predicted tag, whose probability is the confidence.
    """

    ids: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    # An index into `classes`, or -1 for an item that has a rejection of every class.
    class_indices: Indices = field(default_factory=lambda: np.arange(0))
    confidence: Floats = field(default_factory=_create_empty_array)
    novelty: Floats = field(default_factory=_create_empty_array)
    # The expected item count, with shape (predicted classes, true classes).
    confusion: Floats = field(default_factory=_create_empty_array)
    estimated_accuracy: float | None = None
    expected_errors: Mapping[str, float] = field(default_factory=dict)  # by tag

    @classmethod
    def from_batches(cls, batches: Iterable[ClassifyResponse]) -> PredictionOverview:
        """Concatenate `batches` without their probabilities, which dominate memory with many classes."""
        ids, columns, classes = list[str](), list[tuple[Indices, Floats, Floats]](), list[str]()
        confusion, estimated_accuracy = _create_empty_array(), None
        expected_errors = defaultdict[str, float](float)
        for batch in batches:
            if not columns:
                classes, estimated_accuracy = batch.classes, batch.estimated_accuracy
                confusion = np.zeros((len(classes),) * 2, np.float32)
            if batch.multi_label:
                rows, tag_indices = np.nonzero(batch.probabilities >= TAG_THRESHOLD)
                ids += [batch.ids[row] for row in rows]
                columns.append((tag_indices, batch.probabilities[rows, tag_indices], batch.novelty[rows]))
                for tag, errors in zip(classes, (0.5 - abs(batch.probabilities - 0.5)).sum(0), strict=True):
                    expected_errors[tag] += errors
                continue
            class_indices = batch.probabilities.argmax(1)
            np.add.at(confusion, class_indices, batch.probabilities)
            class_indices[~batch.probabilities.any(1)] = _NO_CLASS
            ids += batch.ids
            columns.append((class_indices, batch.confidence, batch.novelty))
        if not columns:
            return cls()
        class_indices, confidence, novelty = map(np.concatenate, zip(*columns, strict=True))
        return cls(
            ids, classes, class_indices, confidence, novelty, confusion, estimated_accuracy, expected_errors
        )

    def get_predicted_class(self, row: int) -> str:
        """Return the class predicted for `row`, or "" if the item has a rejection of every class."""
        class_index = self.class_indices[row]
        return "" if class_index == _NO_CLASS else self.classes[class_index]

    def get_class_rows(self, class_name: str) -> Indices:
        """Return the rows predicted as `class_name`, in descending order of confidence."""
        return self._rows_by_class.get(class_name, self.class_indices[:0])

    def find_novel_rows(self) -> Indices:
        """Return the rows that resemble no labelled class, in descending order of novelty."""
        rows = np.flatnonzero(self.novelty >= _MIN_NOVELTY)
        return rows[np.argsort(-self.novelty[rows], kind="stable")]

    def summarize_classes(self, labelled_counts: Mapping[str, int]) -> list[ClassSummary]:
        return [self._summarize_class(name, count) for name, count in labelled_counts.items()]

    def _summarize_class(self, name: str, labelled_count: int) -> ClassSummary:
        if not len(rows := self.get_class_rows(name)):
            return ClassSummary(name, labelled_count, 0, None, [])
        shares = self.confusion[self.class_indices[rows[0]]] / len(rows)
        confused_with = [
            self.classes[index]
            for index in np.argsort(-shares)[: _MAX_CONFUSED_CLASSES + 1]
            if shares[index] >= _MIN_CONFUSION_SHARE and self.classes[index] != name
        ]
        accuracy = float(self.confidence[rows].mean())
        return ClassSummary(name, labelled_count, len(rows), accuracy, confused_with[:_MAX_CONFUSED_CLASSES])

    @cached_property
    def _rows_by_class(self) -> dict[str, Indices]:
        order = np.lexsort((-self.confidence, self.class_indices))
        starts = np.searchsorted(self.class_indices[order], np.arange(len(self.classes)))
        return dict(zip(self.classes, np.split(order, starts)[1:], strict=True))


def list_suspect_labels(reviews: Iterable[LabelReview]) -> list[LabelReview]:
    """Return the `reviews` whose label is doubtful, and for which another class is more probable."""
    return [
        review
        for review in reviews
        if review.doubt >= _MIN_SUSPECT_DOUBT and review.suggestion != review.label
    ]


def describe_suspect(review: LabelReview) -> str:
    return f"check {review.tag}" if review.tag else f"looks like {review.suggestion}"


def describe_disagreement(review: LabelReview) -> str:
    """Return each annotator's label of the reviewed item, such as "cat (first), dog (second)"."""
    labels = {review.annotator: review.label} | review.dissent
    return ", ".join(f"{label} ({annotator or 'unnamed'})" for annotator, label in labels.items())
