"""The service's responses. The field names are those of the `.proto`, which documents them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from sdk.core.arrays import Floats
from sdk.core.labels import TAG_THRESHOLD
from sdk.core.metadata import MetadataValue
from sdk.imaging.levels import Levels


@dataclass(frozen=True, slots=True)
class Pick:
    id: str
    score: float


@dataclass(frozen=True)
class SelectNextResponse:
    picks: list[Pick]
    scores: list[Pick]
    estimated_accuracy: float | None = None
    unfound: float | None = None


@dataclass(frozen=True)
class SearchResponse:
    matches: list[Pick]


@dataclass(frozen=True)
class ClassifyResponse:
    """Predictions in columnar form. Each array has one row for each of `ids`."""

    ids: list[str]
    labels: list[str]
    confidence: Floats
    novelty: Floats
    probabilities: Floats  # (ids, classes)
    classes: list[str]
    estimated_accuracy: float | None
    prototypes: list[bytes]
    multi_label: bool = False

    @staticmethod
    def concatenate(parts: Sequence[ClassifyResponse]) -> ClassifyResponse:
        """Return the predictions of all `parts`, with the summary of the first."""
        return replace(
            parts[0],
            ids=[item_id for part in parts for item_id in part.ids],
            labels=[label for part in parts for label in part.labels],
            confidence=np.concatenate([part.confidence for part in parts]),
            novelty=np.concatenate([part.novelty for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
        )

    def compute_expected_accuracies(self) -> Floats:
        """Return each item's confidence or, in a multi-label job, its expected share of right decisions."""
        if not (self.multi_label and self.classes):
            return self.confidence
        shares: Floats = np.maximum(self.probabilities, 1 - self.probabilities).mean(1, np.float32)
        return shares

    def get_label_lists(self) -> list[list[str]]:
        """Return each item's predicted tags or, in a single-label job, a list of its one label."""
        if not self.multi_label:
            return [[label] if label else [] for label in self.labels]
        return [list(compress(self.classes, row)) for row in (self.probabilities >= TAG_THRESHOLD).tolist()]


@dataclass(frozen=True, slots=True)
class LabelReview:
    id: str
    label: str
    doubt: float  # the probability that the label is wrong
    suggestion: str  # the class that the other labels predict
    annotator: str = ""
    dissent: dict[str, str] = field(default_factory=dict, hash=False)  # annotator -> their differing label
    tag: str = ""  # in a multi-label job, the tag of the item's most doubtful decision


@dataclass(frozen=True)
class ReviewLabelsResponse:
    reviews: list[LabelReview]


@dataclass(frozen=True)
class ExportClassifierResponse:
    onnx: bytes


@dataclass(frozen=True)
class ItemFailure:
    id: str
    cause: str


@dataclass(frozen=True)
class EmbedResponse:
    embeddings: list[bytes]
    space: str
    failures: list[ItemFailure]
    digests: list[bytes]
    levels: Levels = field(default_factory=Levels)


@dataclass(frozen=True)
class Model:
    name: str
    space: str
    embedding_width: int
    views: int
    image_size: int
    device: str
    precision: str
    strategies: list[str]
    heads: list[str]
    limits: dict[str, int]
    licence: str


@dataclass(frozen=True)
class AddImagesResponse:
    added: int
    unchanged: int
    failures: list[ItemFailure]


@dataclass(frozen=True, slots=True)
class Label:
    id: str
    label: str  # in the history, empty means that it was removed
    annotator: str
    time: float
    method: str
    verified: bool = False
    labels: list[str] = field(default_factory=list, hash=False)  # only in a multi-label pool


@dataclass(frozen=True)
class LabelPage:
    labels: list[Label]
    next_page_token: str
    multi_label: bool = False


@dataclass(frozen=True, slots=True)
class PoolItem:
    id: str
    label: str  # empty if the item is unlabelled
    method: str
    verified: bool
    rejected: list[str]
    skipped: bool
    drawn: bool
    digest: bytes
    outside: bool
    metadata: dict[str, MetadataValue] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    is_complete: bool = False  # whether it has a label or, in a multi-label pool, a whole answer


@dataclass(frozen=True)
class ItemPage:
    items: list[PoolItem]
    next_page_token: str


@dataclass(frozen=True)
class RevokedStep:
    description: str  # empty if there was no step to revoke
    ids: list[str]


@dataclass(frozen=True)
class Disagreement:
    id: str
    label: str  # the current label, which is the latest
    annotator: str
    dissent: dict[str, str]  # annotator -> their differing label

    def __str__(self) -> str:
        others = (f"{label!r} from {name or 'an unnamed annotator'}" for name, label in self.dissent.items())
        return f"{self.id!r} is now {self.label!r}, against {', '.join(others)}"


@dataclass(frozen=True)
class AccuracyEstimate:
    labels: int
    accuracy: float


@dataclass(frozen=True)
class PoolDescription:
    name: str
    space: str
    size: int
    labelled: int
    skipped: int
    classes: dict[str, int]
    audits: int  # the number of audits started; the last one is open
    levels: Levels = field(default_factory=Levels)
    disagreements: list[Disagreement] = field(default_factory=list)
    estimates: list[AccuracyEstimate] = field(default_factory=list)
    revision: int = 0
    reset_revision: int = 0
    examples: dict[str, str] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    declared_classes: dict[str, str] = field(default_factory=dict)
    metadata_keys: list[str] = field(default_factory=list)
    group_key: str = ""
    multi_label: bool = False


@dataclass(frozen=True)
class Slice:
    """The items that share one value of a metadata key."""

    value: MetadataValue
    size: int
    labelled: int
    estimated_accuracy: float | None = None


@dataclass(frozen=True)
class ListSlicesResponse:
    slices: list[Slice]


@dataclass(frozen=True)
class ListPoolsResponse:
    pools: list[PoolDescription]


@dataclass(frozen=True)
class DeletePoolResponse:
    pass


@dataclass(frozen=True)
class Bounds:
    low: float
    estimate: float
    high: float


@dataclass(frozen=True)
class ClassBounds:
    precision: Bounds
    recall: Bounds
    count: Bounds


@dataclass(frozen=True)
class SliceBounds:
    """An audit's bounds on the items that share one value of a metadata key."""

    value: MetadataValue
    size: int
    drawn: int
    wrong: int
    low: float
    estimate: float
    high: float


@dataclass(frozen=True)
class PastAudit:
    number: int
    started: float
    drawn: int
    low: float


@dataclass(frozen=True)
class AuditStatus:
    number: int
    started: float
    time: float
    low: float  # the lower 95% confidence bound on the results' accuracy
    estimate: float
    high: float
    classes: dict[str, ClassBounds]
    size: int
    trusted: int
    frozen: int
    drawn: int
    wrong: int
    unanswered: int
    uncovered: int
    removed: int
    earlier: list[PastAudit]
    statement: str
    answers_needed: int | None = None
    labels_first: int | None = None
    missing: int = 0
    queued: int = 0
    obstacle: str = ""
    slices: list[SliceBounds] = field(default_factory=list)


@dataclass(frozen=True)
class OpenAuditResponse:
    number: int


@dataclass(frozen=True)
class DrawAuditResponse:
    ids: list[str]
