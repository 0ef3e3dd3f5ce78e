"""Confidence bounds on an audit's results, computed from its answers. No bound depends on the model."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdk.api.responses import Bounds, ClassBounds
from sdk.core.arrays import Floats, Indices, Mask
from serving.audit.confidence_sequences import StratifiedSample, bound_marked_count

# Both bounds hold jointly with 95% confidence. Users rely on the lower one, so it gets most of the risk.
LOWER_BOUND_RISK, UPPER_BOUND_RISK = 0.045, 0.005
_CLASS_RISK = 0.05 / 4  # a class's metrics depend on two counts, with two bounds each


class DrawnSample(NamedTuple):
    """An audit's draws as arrays, with one entry per draw in draw order."""

    results: Indices  # the frozen class id
    answers: Indices  # the verified class id, or 0
    is_void: Mask  # the item left its stratum permanently before it was drawn, so it is no error
    strata: Indices


class ClassCounts(NamedTuple):
    """Item counts, as arrays that are indexed by class id."""

    frozen: Indices  # (classes, strata)
    false_positives: Indices  # frozen as the class, and verified as another
    false_negatives: Indices  # the reverse
    unchecked: Indices  # in the pool, with this frozen result and no verified label
    verified: Indices


@dataclass(frozen=True)
class AuditEvidence:
    """The draws and counts from which an audit's bounds are computed.

    A verified label replaces a frozen result, but only a drawn one is evidence about other items.
    """

    sample: DrawnSample
    counts: ClassCounts
    withdrawn_count: int  # frozen results that are unanswered, and no longer an item's result
    uncovered_count: int  # items that count as wrong for the lower bounds, and correct for the upper
    unchecked_risks: Floats  # the model's probability that each unchecked result is wrong
    unchecked_strata: Indices
    _bounds: dict[tuple[object, ...], int] = field(default_factory=dict, init=False)

    @property
    def unchecked_count(self) -> int:
        return len(self.unchecked_risks)

    @property
    def item_count(self) -> int:
        return self.unchecked_count + int(self.counts.verified.sum()) + self.uncovered_count

    @cached_property
    def stratum_sizes(self) -> Indices:
        sizes: Indices = self.counts.frozen.sum(0)
        return sizes

    @cached_property
    def is_answered(self) -> Mask:
        return self.sample.answers > 0

    @cached_property
    def is_wrong(self) -> Mask:
        is_wrong: Mask = self.is_answered & (self.sample.answers != self.sample.results)
        return is_wrong

    @cached_property
    def is_unknown(self) -> Mask:
        """Whether a draw is skipped or not yet answered."""
        return ~self.is_answered & ~self.sample.is_void

    @cached_property
    def mean_risk(self) -> float:
        return float(self.unchecked_risks.sum(dtype=np.float64)) / max(1, self.unchecked_count)

    def estimate_error_rate(self, prior: float, prior_weight: float = 1) -> float:
        """Return the answers' error rate, shrunk towards a `prior` that counts as `prior_weight` answers."""
        return (int(self.is_wrong.sum()) + prior_weight * prior) / (
            int(self.is_answered.sum()) + prior_weight
        )

    def bound_accuracy(self) -> Bounds:
        min_errors, max_errors = self._bound_errors(
            self.is_wrong,
            np.ones(len(self.is_wrong), bool),
            self.stratum_sizes,
            int(self.counts.false_positives.sum()),
            self.unchecked_count,
            (LOWER_BOUND_RISK, UPPER_BOUND_RISK),
        )
        expected = np.clip(self._estimate_error_count(), min_errors, max_errors)
        error_counts = max_errors + self.uncovered_count, expected + self.uncovered_count, min_errors
        return Bounds(*(float(1 - count / max(self.item_count, 1)) for count in error_counts))

    def bound_classes(self) -> dict[int, ClassBounds]:
        has_results = self.counts.unchecked + self.counts.verified > 0
        return {
            class_id: self.bound_class(class_id)
            for class_id in np.flatnonzero(has_results).tolist()
            if class_id
        }

    def bound_class(self, class_id: int) -> ClassBounds:
        counts, risks, uncovered = self.counts, (_CLASS_RISK, _CLASS_RISK), self.uncovered_count
        own_count = int(counts.unchecked[class_id])
        other_count = self.unchecked_count - own_count
        is_own, is_missed = self.sample.results == class_id, self.is_wrong & (self.sample.answers == class_id)
        min_false, max_false = self._bound_errors(
            self.is_wrong, is_own, counts.frozen[class_id], counts.false_positives[class_id], own_count, risks
        )
        min_missed, max_missed = self._bound_errors(
            is_missed,
            np.ones_like(is_own),
            self.stratum_sizes,
            counts.false_negatives[class_id],
            other_count,
            risks,
        )
        prior = self.estimate_error_rate(self.mean_risk)
        false_rate = (int(self.is_wrong[is_own].sum()) + prior) / (int(self.is_answered[is_own].sum()) + 1)
        expected_missed = other_count * int(is_missed.sum()) / max(1, int((self.is_answered & ~is_own).sum()))
        result_count = own_count + int(counts.verified[class_id])
        # Each is (low, estimate, high). An uncovered item may be a true positive or either kind of error.
        hits = result_count - np.array(
            [max_false, np.clip(false_rate * own_count, min_false, max_false), min_false - uncovered]
        )
        misses = np.array([min_missed, np.clip(expected_missed, min_missed, max_missed), max_missed])
        positives = hits + misses[::-1] + [uncovered, 0, 0]
        precision = hits / (result_count + np.array([uncovered, 0, uncovered]))
        recall = np.where(positives > 0, hits / positives.clip(1e-9), [0, 0, 1])
        return ClassBounds(*(Bounds(*bounds.tolist()) for bounds in (precision, recall, hits + misses)))

    def _estimate_error_count(self) -> float:
        """Return the expected error count. In each stratum, the model's mean risk counts as one answer."""

        def sum_by_stratum(strata: Indices, values: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(strata, values, len(self.stratum_sizes))

        unchecked = sum_by_stratum(self.unchecked_strata)
        priors = sum_by_stratum(self.unchecked_strata, self.unchecked_risks) / unchecked.clip(1)
        wrong, answered = (
            sum_by_stratum(self.sample.strata, mask) for mask in (self.is_wrong, self.is_answered)
        )
        return float(unchecked @ ((wrong + priors) / (answered + 1)))

    def _bound_errors(
        self,
        is_error: Mask,
        is_eligible: Mask,
        stratum_sizes: Indices,
        corrected_count: int,
        max_count: int,
        risks: tuple[float, float],
    ) -> tuple[int, int]:
        """Return the lower and upper bounds on the errors of one kind among the unchecked results.

        `is_eligible` marks the draws from the part of each stratum that can hold such errors, which has
        `stratum_sizes`. Of those errors, `corrected_count` are corrected, and at most `max_count` remain.
        """
        is_error, is_unknown = is_error[is_eligible], self.is_unknown[is_eligible]
        strata = self.sample.strata[is_eligible]
        high = self._bound_marked_count(
            StratifiedSample(is_error, is_unknown, strata, stratum_sizes), risks[0]
        )
        low = 0
        if is_error.any():  # with no drawn error, as for most classes, the lower bound is 0
            correct = StratifiedSample(~is_error & ~is_unknown, is_unknown, strata, stratum_sizes)
            low = int(stratum_sizes.sum()) - self._bound_marked_count(correct, risks[1])
        max_errors = int(min(max(high - corrected_count, 0), max_count))
        return int(min(max(low - corrected_count - self.withdrawn_count, 0), max_errors)), max_errors

    def _bound_marked_count(self, sample: StratifiedSample, risk: float) -> int:
        """Return `bound_marked_count(sample, risk)`, cached because most classes have the same sample."""
        key = *(array.tobytes() for array in sample), risk
        if key not in self._bounds:
            self._bounds[key] = bound_marked_count(sample, risk)
        return self._bounds[key]
