"""A job's progress and accuracy for each value of a metadata key."""

from contextlib import suppress
from dataclasses import dataclass

from sdk.api.responses import PoolDescription
from sdk.client import Pool
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import MetadataValue
from serving.jobs.estimate import convert_to_job_accuracy
from serving.jobs.metadata import sort_metadata_keys

_MAX_VALUES = 60  # of a key that is offered unasked


@dataclass(frozen=True)
class SliceSummary:
    value: str  # "" for the items that lack the key
    item_count: int
    labelled_count: int
    accuracy: float | None  # of all its items, as the model expects it
    drawn_count: int = 0
    wrong_count: int = 0
    audit_low: float | None = None
    audit_estimate: float | None = None


def list_slice_keys(pool: Pool, description: PoolDescription) -> list[str]:
    """Return the keys that have several values but not many, with the automatic ones last."""
    keys = []
    for key in sort_metadata_keys(description.metadata_keys):
        with suppress(InvalidInputError):  # it has too many values to list
            keys += [key] * (1 < len(pool.list_slices(key)) <= min(_MAX_VALUES, description.size // 2))
    return keys


def summarize_slices(pool: Pool, key: str) -> list[SliceSummary]:
    """Return each value's summary, the least accurate first. An audit that has draws decides that order."""
    status = audit.status(by_class=False, by=key) if (audit := pool.find_audit()) else None
    bounds = {repr(entry.value): entry for entry in status.slices} if status and status.drawn else {}
    summaries = []
    for entry in pool.list_slices(key, estimate=True):
        accuracy = 1.0 if entry.labelled == entry.size else entry.estimated_accuracy
        audited = bounds.get(repr(entry.value))
        summaries.append(
            SliceSummary(
                format_metadata_value(entry.value),
                entry.size,
                entry.labelled,
                None if accuracy is None else convert_to_job_accuracy(accuracy, entry.labelled, entry.size),
                *((audited.drawn, audited.wrong, audited.low, audited.estimate) if audited else ()),
            )
        )
    return sorted(summaries, key=lambda row: (row.audit_estimate or 0, -row.wrong_count, row.accuracy or 0))


def format_metadata_value(value: MetadataValue) -> str:
    """Return `value` as a filter spells it."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
