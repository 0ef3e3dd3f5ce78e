"""The result types that the client builds from the service's responses."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from sdk.api.responses import ClassifyResponse, LabelPage, Pick, SelectNextResponse
from sdk.core.arrays import Floats
from sdk.core.labels import TAG_THRESHOLD


class Picks(list[Pick]):
    """The images to label, in descending order of priority, with the job's accuracy estimate."""

    def __init__(self, selection: SelectNextResponse) -> None:
        super().__init__(selection.picks)
        self.scores = {entry.id: entry.score for entry in selection.scores}
        self.estimated_accuracy = selection.estimated_accuracy
        self.unfound = selection.unfound


@dataclass(frozen=True, slots=True)
class Prediction:
    """The predicted class of one image."""

    id: str
    label: str
    confidence: float  # the probability that `label` is correct
    novelty: float  # the probability that the image belongs to no labelled class
    _classes: list[str] = field(repr=False, hash=False)
    _probabilities: bytes = field(repr=False)  # float32, which takes an eighth of a list's memory
    _is_multi_label: bool = field(default=False, repr=False)

    @property
    def labels(self) -> list[str]:
        """The predicted tags, which `label` joins. In a single-label job, a list of that one label."""
        if not self._is_multi_label:
            return [self.label] if self.label else []
        return [tag for tag, probability in self.probabilities.items() if probability >= TAG_THRESHOLD]

    @property
    def probabilities(self) -> dict[str, float]:
        """The probability of each class, given that the image is in one of them. Tags are independent."""
        return dict(zip(self._classes, memoryview(self._probabilities).cast("f"), strict=True))


class Predictions(list[Prediction]):
    """The predictions in query order, with the class names and the job's accuracy estimate."""

    def __init__(self, chunks: Iterable[ClassifyResponse]) -> None:
        first_chunk, *_ = chunks = list(chunks)
        self.classes = first_chunk.classes
        self.estimated_accuracy = first_chunk.estimated_accuracy
        self.prototypes: dict[str, Floats] = {
            name: np.frombuffer(data, "<f4")
            for name, data in zip(self.classes, first_chunk.prototypes, strict=False)
            if data
        }
        for chunk in chunks:
            columns = chunk.ids, chunk.labels, chunk.confidence.tolist(), chunk.novelty.tolist()
            rows = map(np.ndarray.tobytes, chunk.probabilities)
            self.extend(map(Prediction, *columns, repeat(self.classes), rows, repeat(chunk.multi_label)))


@dataclass(frozen=True)
class AddResult:
    """The result of `Pool.add`: the counts of added and unchanged images, and the failures."""

    added: int
    unchanged: int
    failures: dict[str, str]  # unreadable images: id -> cause


def collect_labels(pages: Iterable[LabelPage]) -> dict[str, Any]:
    """Return each label of `pages` by id: a str, or in a multi-label pool a list of them."""
    return {
        entry.id: entry.labels if page.multi_label else entry.label for page in pages for entry in page.labels
    }
