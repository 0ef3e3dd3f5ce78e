"""Forecasts of the labels that a target bound still requires. Unlike the bounds, they depend on the model."""

from bisect import bisect_left

import numpy as np

from sdk.core.arrays import Mask
from serving.audit.confidence_sequences import is_ruled_out
from serving.audit.evidence import LOWER_BOUND_RISK, AuditEvidence

_LABEL_FRACTIONS = np.geomspace(0.005, 0.9, 16)  # fractions of the unchecked items to label first
_RESTART_COST_RATIO = 0.85  # relative to the cost of continuing; a margin for the forecast's error
# A premature audit is soon detected, but unnecessary picks never are. So the advice assumes fewer
# errors than the model expects, and that prior outweighs a single wrong draw.
_OPTIMISTIC_RISK_RATIO, _PRIOR_WEIGHT_IN_ERRORS = 0.4, 2
_LEARNING_EXPONENT = 0.5  # the other items' error rate falls as about this power of the label count
_MIN_LOOKAHEAD_LABELS = 20  # the forecast horizon is this many labels, or half of the label count
_MAX_FORECAST_ANSWERS = 100_000  # above this, the forecast is to verify every item
_NO_DRAWS = np.zeros(0, bool)


def forecast_answers(evidence: AuditEvidence, target: float, *, freezable_count: int = 0) -> int:
    """Return how many more answers reach `target` at the error rate so far, outstanding draws included.

    The next draw freezes `freezable_count` of the uncovered items.
    """
    rate = evidence.estimate_error_rate(evidence.mean_risk)
    return _forecast_continuation(evidence, target, rate, freezable_count)


def forecast_labels_first(evidence: AuditEvidence, target: float, *, freezable_count: int = 0) -> int:
    """Return the pick count to label before a restart, or 0 if continuing reaches `target` more cheaply."""
    unchecked_count, allowed_errors = evidence.unchecked_count, (1 - target) * evidence.item_count
    known_count = int(evidence.counts.verified.sum()) + 1
    prior_weight = _PRIOR_WEIGHT_IN_ERRORS / max(1 - target, 1 / (unchecked_count + 1))
    rate = evidence.estimate_error_rate(_OPTIMISTIC_RISK_RATIO * evidence.mean_risk, prior_weight)
    # The errors that remain once the riskiest items are labelled, to be scaled to that rate.
    remaining_risk = np.sort(evidence.unchecked_risks + 1e-6).cumsum(dtype=np.float64)[::-1]
    costs = {0: _RESTART_COST_RATIO * _forecast_continuation(evidence, target, rate, freezable_count)}
    for label_count in np.unique((_LABEL_FRACTIONS * unchecked_count).astype(int)).tolist():
        if 0 < label_count < min(costs.values()):
            errors = rate * unchecked_count * remaining_risk[label_count] / remaining_risk[0]
            size = unchecked_count - label_count
            later_rate = errors * (known_count / (known_count + label_count)) ** _LEARNING_EXPONENT / size
            costs[label_count] = label_count + _count_answers(
                _NO_DRAWS, size, size, later_rate, allowed_errors
            )
    return min(min(costs, key=costs.__getitem__), max(_MIN_LOOKAHEAD_LABELS, known_count // 2))


def _forecast_continuation(evidence: AuditEvidence, target: float, rate: float, freezable_count: int) -> int:
    """Return the answer count that reaches `target` at the error rate `rate`.

    Several strata are forecast as one, once each has been drawn to the same fraction.
    """
    allowed_errors = (1 - target) * evidence.item_count - (evidence.uncovered_count - freezable_count)
    allowed_errors = max(0, allowed_errors) + int(evidence.counts.false_positives.sum())
    sizes = np.append(evidence.stratum_sizes, freezable_count)
    size, open_count = int(sizes.sum()), evidence.unchecked_count + freezable_count
    is_known = ~evidence.is_unknown
    past_errors = evidence.is_wrong[is_known]
    if np.count_nonzero(sizes) <= 1:
        return _count_answers(past_errors, size, open_count, rate, allowed_errors)
    total = _count_answers(_NO_DRAWS, size, size, rate, allowed_errors - len(past_errors[past_errors]))
    known_counts = np.bincount(evidence.sample.strata[is_known], minlength=len(sizes))
    return min(open_count, int(np.ceil(sizes * total / size - known_counts).clip(0).sum()))


def _count_answers(past_errors: Mask, size: int, open_count: int, rate: float, allowed_errors: float) -> int:
    def reaches_target(count: int) -> bool:
        errors = np.diff(np.round(np.arange(count + 1) * rate)) > 0  # evenly spread
        excluded_count = int(allowed_errors + 1e-9) + int(errors.sum()) + 1  # each one found is corrected
        return open_count - count <= allowed_errors - int(past_errors.sum()) or is_ruled_out(
            excluded_count, np.concatenate([past_errors, errors]), size, LOWER_BOUND_RISK
        )

    count = bisect_left(range(min(open_count, _MAX_FORECAST_ANSWERS)), True, key=reaches_target)
    return open_count if count == _MAX_FORECAST_ANSWERS else count
