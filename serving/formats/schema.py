"""The columns and `source` values of the tables that fewpick writes and reads back."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from sdk.core.metadata import MetadataValue
from serving.formats.tags import NO_TAGS

# The values of `source`. A bulk label is a guess that a person confirmed together with many others.
MODEL_SOURCE, PERSON_SOURCE, BULK_SOURCE = "model", "person", "bulk"

DRAW_COLUMNS = ("id", "label", "skip")
PICK_COLUMNS = ("id", "rank", "score", "label", "skip")
# A table of results starts with these. Its metadata and probabilities follow, and `ORIGINAL_LABEL` ends them.
RESULT_COLUMNS = ("id", "label", "confidence", "source", "novelty", "model_guess", "verified")
# The column that repeats a person's label, so that a reader can detect an edit and restore the exact name.
ORIGINAL_LABEL = "original_label"
PRESENT_TAGS, ABSENT_TAGS = "present_tags", "absent_tags"  # the columns of a partial answer
OWN_COLUMNS = frozenset(
    (
        *PICK_COLUMNS,
        *RESULT_COLUMNS,
        ORIGINAL_LABEL,
        PRESENT_TAGS,
        ABSENT_TAGS,
        "sorted_as",
        "region",
        "regions",
    )
)
TAG_COLUMN_PREFIX = "tag:"  # of a multi-hot column whose tag's name would be read as another column's

HINT, HINT_SCORE = "hint", "hint_score"  # the metadata keys of another model's prediction


def normalize_column_name(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.strip().casefold())


class TagResult(NamedTuple):
    """One item's result in a multi-label job."""

    labels: Sequence[str] | None  # None if the guess is below the confidence threshold
    probabilities: Mapping[str, float]  # of every tag of the job
    present: Sequence[str] = ()  # with `absent`, a person's partial answer
    absent: Sequence[str] = ()


class ResultRow(NamedTuple):
    """One item's result. The names of the first fields are `RESULT_COLUMNS`."""

    id: str
    label: str
    confidence: float
    source: str
    novelty: float
    model_guess: str  # a copy of `label` if the source is the model or bulk, so that an edit is detectable
    verified: bool = False
    metadata: Mapping[str, MetadataValue] = MappingProxyType({})  # every row has the same keys
    tags: TagResult | None = None

    def split_by_tag(self) -> list[ResultRow]:
        """Return a row for each of the item's tags, or this row alone if it has none."""
        if not (self.tags and (labels := sorted({*(self.tags.labels or ()), *self.tags.present}))):
            return [self]
        rows = [
            self._replace(
                label=tag,
                confidence=self.tags.probabilities.get(tag, 1.0),
                model_guess=tag * bool(self.model_guess),
            )
            for tag in labels
        ]
        return [
            row._replace(source=PERSON_SOURCE, model_guess="") if row.label in self.tags.present else row
            for row in rows
        ]

    @property
    def original_label(self) -> str:
        """A copy of `label` if the source is a person, whose row has no `model_guess`."""
        return (self.label or NO_TAGS * bool(self.tags)) if self.source == PERSON_SOURCE else ""
