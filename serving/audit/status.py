"""An audit's bounds, counts and forecast."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdk.api.responses import AuditStatus, SliceBounds
from sdk.core.arrays import Indices
from sdk.core.metadata import MetadataValue
from serving.audit.coverage import AuditCoverage
from serving.audit.forecast import forecast_answers, forecast_labels_first
from serving.audit.statement import format_lower_bound, format_statement
from serving.audit.tag_coverage import TagCoverage
from serving.storage.item_tables import ItemFlag


def compute_status(
    coverage: AuditCoverage,
    target: float | None,
    *,
    by_class: bool,
    slices: Sequence[tuple[MetadataValue, Indices]] = (),
) -> AuditStatus:
    """`slices` holds values of a metadata key, each with the indices of its items."""
    evidence, audit, draws = coverage.evidence, coverage.record.open_audit, coverage.record.draws
    assert audit
    accuracy = coverage.bound_accuracy()
    queued_count = int(
        (coverage.is_answerable_draw & ~coverage.is_skipped_draw & (draws.is_prefetched > 0)).sum()
    )
    status = AuditStatus(
        number=audit.number,
        started=audit.started,
        time=time.time(),
        low=accuracy.low,
        estimate=accuracy.estimate,
        high=accuracy.high,
        classes=coverage.bound_classes() if by_class else {},
        size=evidence.item_count,
        trusted=int(evidence.counts.verified.sum()),
        frozen=len(coverage.entry_rows),
        drawn=int((draws.is_void == 0).sum()) - queued_count,
        wrong=int(evidence.is_wrong.sum()),
        unanswered=int(evidence.is_unknown.sum()) - queued_count,
        uncovered=int(coverage.is_uncovered.sum()),
        removed=int((coverage.entry_items < 0).sum()),
        earlier=coverage.record.closed_audits,
        statement="",
        missing=int(coverage.is_missing.sum()),
        queued=queued_count,
        slices=[_bound_slice(coverage, *entry) for entry in slices],
    )
    if target is not None:
        status = _add_forecast(status, coverage, target)
    state = coverage.state
    shared_count = int(
        (coverage.is_verified & state.is_present & state.items.has_flag(ItemFlag.SHARED)).sum()
    )
    return replace(status, statement=format_statement(state.record, status, shared_count))


def _bound_slice(coverage: AuditCoverage, value: MetadataValue, indices: Indices) -> SliceBounds:
    is_included = np.zeros(len(coverage.state.items.rows), bool)
    is_included[indices] = True
    evidence, bounds = coverage.evidence, coverage.bound_slice(is_included)
    is_drawn = coverage.get_drawn_values(is_included)
    drawn, wrong = (int((is_drawn & mask).sum()) for mask in (evidence.is_answered, evidence.is_wrong))
    return SliceBounds(value, len(indices), drawn, wrong, bounds.low, bounds.estimate, bounds.high)


def _add_forecast(status: AuditStatus, coverage: AuditCoverage, target: float) -> AuditStatus:
    if status.low >= target:
        return replace(status, answers_needed=0, labels_first=0)
    evidence, freezable_count = coverage.evidence, int(coverage.is_freezable.sum())
    items = coverage.state.items
    pickable_count = np.count_nonzero(
        coverage.is_unchecked & (items.class_ids == 0) & ~items.has_flag(ItemFlag.SKIPPED)
    )
    if isinstance(coverage, TagCoverage):
        answer_count, label_count = (
            coverage.build_decision_evidence().forecast_answers(target, freezable_count),
            0,
        )
    else:
        answer_count = forecast_answers(evidence, target, freezable_count=freezable_count)
        label_count = forecast_labels_first(evidence, target, freezable_count=freezable_count)
    return replace(
        status,
        answers_needed=max(1, answer_count),
        labels_first=min(int(pickable_count), label_count),
        obstacle=_describe_unreachable_target(status, status.uncovered - freezable_count, target),
    )


def _describe_unreachable_target(status: AuditStatus, unreadable_count: int, target: float) -> str:
    best_bound = 1 - (status.missing + unreadable_count) / max(status.size, 1)
    if best_bound >= target:
        return ""
    causes = {
        "missing from the directory (restore them, or restart the audit without them)": status.missing,
        "unreadable (repair, label or remove them)": unreadable_count,
    }
    listed = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    return f"No answers can prove more than {format_lower_bound(best_bound)}. These count as wrong: {listed}."
