"""Confidence sequences for sampling without replacement, by betting (Waudby-Smith and Ramdas, 2020).

To rule out that a population holds some number of marked items, bet at each draw that it holds fewer. If it
does hold that number, the bets are at best fair, and by Ville's inequality the capital ever reaches 1 / risk
with a probability of at most `risk`. So a bound holds however often it is read, and whenever the draws stop.

A population may be several strata, each sampled in its own random order. One capital is carried through all
of them, so a new stratum costs no share of the risk.

A mark may also be a fraction from 0 to 1. Each bet's payoff is linear in it, so the bets stay fair.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Indices, Mask

Marks = Mask | NDArray[np.float64]

# The capital is a mixture of bets, each on the odds of a mark being this multiple of those under test.
# Small ratios reject quickly on an error-free sample, and ratios near 1 eventually decide a close case.
_ODDS_RATIOS = np.array([1e-9, 0.15, 0.3, 0.45, 0.6, 0.75, 0.88, 0.96])[:, None]
_MIXTURE_WEIGHTS = np.array([0.2, 0.22, 0.22, 0.16, 0.1, 0.05, 0.03, 0.02])
_MAX_LOG_CAPITAL = 50
_MAX_PREFIXES = 16  # of a stratified sample, on which the capital is evaluated
_BISECTION_STEPS = 40


class StratifiedSample(NamedTuple):
    """A sample from several strata. The first three fields have one entry per draw, in draw order."""

    is_marked: Marks
    is_unknown: Mask  # draws whose mark is unknown
    strata: Indices
    stratum_sizes: Indices


def bound_marked_count(sample: StratifiedSample, risk: float, resolution: int = 1) -> int:
    """Return an upper bound on the marked items in all strata, which fails with a probability of `risk`.

    Marking a draw never lowers the bound, so it holds with the unknown draws counted as marked. Each mark
    is a multiple of 1 / `resolution`, and the result is in those units.
    """
    marks = np.where(sample.is_unknown, 1.0, sample.is_marked)
    if np.count_nonzero(sample.stratum_sizes) > 1:
        return int(resolution * _bound_stratified_count(sample, marks, risk) + 1e-6)
    size = int(sample.stratum_sizes.sum())
    possible_counts = range(round(resolution * (size - (1 - marks).sum())) + 1)
    return (
        bisect_left(
            possible_counts, True, key=lambda count: is_ruled_out(count / resolution, marks, size, risk)
        )
        - 1
    )


def is_ruled_out(marked_count: float, marks: Marks, size: int, risk: float) -> bool:
    """Return whether the draws' `marks` rule out `marked_count` or more marked items in one stratum."""
    earlier_marks = marks.cumsum(dtype=np.float64) - marks
    probabilities = ((marked_count - earlier_marks) / (size - np.arange(len(marks)))).clip(0, 1)
    log_factors = _compute_log_payoffs(marks) - _compute_log_payoffs(probabilities)
    capital = _MIXTURE_WEIGHTS @ np.exp(log_factors.cumsum(1).clip(max=_MAX_LOG_CAPITAL))
    return bool(capital.max(initial=0) * risk >= 1)


def _compute_log_payoffs(marks: Marks) -> NDArray[np.float64]:
    """Return the logarithm (bets, n) of each bet's unnormalised payoff on `marks`, or on their means."""
    payoffs: NDArray[np.float64] = np.log(1.0 - marks + _ODDS_RATIOS * marks)
    return payoffs


def _bound_stratified_count(sample: StratifiedSample, marks: NDArray[np.float64], risk: float) -> float:
    """Return the largest total over every allocation of marks to strata that is not ruled out.

    By Jensen's inequality, the capital is at least what it would be if every draw had the mean probability of
    a mark. The sum of those probabilities is linear in the strata's counts, so the largest total comes from
    filling the strata in ascending order of their coefficients.
    """
    strata, sizes = sample.strata, sample.stratum_sizes
    weights = 1 / (sizes[strata] - _sum_earlier_draws(np.ones_like(marks), strata))
    offsets = _sum_earlier_draws(marks, strata) * weights
    # The capital peaks at the end of a run of unmarked draws.
    lengths = 1 + np.flatnonzero(marks < np.append(marks[1:], 1))[-_MAX_PREFIXES:]
    max_sums = lengths * _solve_mean_probability(
        lengths, _compute_log_payoffs(marks).cumsum(1)[:, lengths - 1], risk
    )
    min_counts = np.bincount(strata, sample.is_marked, len(sizes))
    capacities = sizes - np.bincount(strata, 1 - marks, len(sizes)) - min_counts
    bound = float(min_counts.sum() + capacities.sum())
    for length, max_sum in zip(lengths.tolist(), max_sums.tolist(), strict=True):
        coefficients = np.bincount(strata[:length], weights[:length], len(sizes))
        budget = max(0, max_sum + offsets[:length].sum() - coefficients @ min_counts)
        order = np.argsort(coefficients)
        costs = (coefficients * capacities)[order]
        fractions = ((budget - costs.cumsum() + costs) / costs.clip(1e-300)).clip(0, 1)
        bound = min(bound, float(min_counts.sum() + np.where(costs > 0, fractions, 1) @ capacities[order]))
    return bound


def _solve_mean_probability(
    draw_counts: Indices, log_payoffs: NDArray[np.float64], risk: float
) -> np.ndarray:
    """Return the mean probability of a mark from which the capital reaches 1 / `risk`, for each sample."""
    low, high = np.zeros(len(draw_counts)), np.ones(len(draw_counts))
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        log_capitals = log_payoffs - draw_counts * _compute_log_payoffs(middle)
        is_reached = _MIXTURE_WEIGHTS @ np.exp(log_capitals.clip(max=_MAX_LOG_CAPITAL)) * risk >= 1
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return high


def _sum_earlier_draws(values: NDArray[np.float64], strata: Indices) -> NDArray[np.float64]:
    """Return, for each draw, the sum of the `values` of the earlier draws from its stratum."""
    order = np.argsort(strata, kind="stable")
    totals = values[order].cumsum() - values[order]
    counts = np.empty(len(order))
    counts[order] = totals - totals[np.searchsorted(strata[order], strata[order])]
    return counts
