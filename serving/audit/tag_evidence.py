"""Bounds on a multi-label pool's share of right decisions, each of which is about one item and one tag."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sdk.api.responses import Bounds
from serving.audit.confidence_sequences import StratifiedSample, bound_marked_count, is_ruled_out
from serving.audit.evidence import LOWER_BOUND_RISK, UPPER_BOUND_RISK, AuditEvidence

_MAX_FORECAST_ANSWERS = 100_000


@dataclass(frozen=True)
class DecisionEvidence:
    """An item's loss is its number of wrong decisions divided by `tag_count`, and at most 1.

    `tag_count` was fixed before the first draw. Later tags add decisions, so the lower bound still holds.
    """

    items: AuditEvidence  # in which a class is a whole list of tags
    losses: NDArray[np.float64]  # of each draw; 0 if it has no answer
    corrected_loss: float  # the sum over the frozen results that a verified answer has replaced
    tag_count: int
    current_tag_count: int

    def bound_accuracy(self) -> Bounds:
        items = self.items
        max_loss = np.clip(
            self._bound_sum(self.losses, LOWER_BOUND_RISK) - self.corrected_loss, 0, items.unchecked_count
        )
        min_loss = items.stratum_sizes.sum() - self._bound_sum(1 - self.losses, UPPER_BOUND_RISK)
        min_loss = np.clip(min_loss - self.corrected_loss - items.withdrawn_count, 0, max_loss)
        expected = np.clip(self._loss_rate * items.unchecked_count, min_loss, max_loss)
        scale = self.tag_count / self.current_tag_count
        losses = max_loss + items.uncovered_count, scale * expected + items.uncovered_count, scale * min_loss
        return Bounds(*(float(1 - loss / max(items.item_count, 1)) for loss in losses))

    def forecast_answers(self, target: float, freezable_count: int) -> int:
        """Return about how many more answers reach `target`, if each has the mean loss so far."""
        items, rate = self.items, self._loss_rate
        allowed_loss = max(0, (1 - target) * items.item_count - items.uncovered_count + freezable_count)
        open_count = items.unchecked_count + freezable_count
        size, past_losses = int(items.stratum_sizes.sum()) + freezable_count, self.losses[~items.is_unknown]

        def reaches_target(count: int) -> bool:
            losses = np.append(past_losses, np.full(count, rate))
            excluded_loss = allowed_loss + self.corrected_loss + count * rate
            return open_count - count <= allowed_loss or is_ruled_out(
                excluded_loss, losses, size, LOWER_BOUND_RISK
            )

        count = bisect_left(range(min(open_count, _MAX_FORECAST_ANSWERS)), True, key=reaches_target)
        return open_count if count == _MAX_FORECAST_ANSWERS else count

    @cached_property
    def _loss_rate(self) -> float:
        """The answers' mean loss. The model's own counts as one answer."""
        return (float(self.losses.sum()) + self.items.mean_risk) / (int(self.items.is_answered.sum()) + 1)

    def _bound_sum(self, marks: NDArray[np.float64], risk: float) -> float:
        items = self.items
        sample = StratifiedSample(
            marks * ~items.is_unknown, items.is_unknown, items.sample.strata, items.stratum_sizes
        )
        return bound_marked_count(sample, risk, self.tag_count) / self.tag_count
