"""Sampling of the bounded subsets that the default model reads, shared by training and serving."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from sdk.core.arrays import Floats, Indices

# The few-shot head holds square matrices with the first two sizes, and the policy reads one with the third
# at every pick. Together they keep a selection round near 0.1 s.
MAX_LANDMARKS = 1024
MAX_SHOTS = 384
MAX_CANDIDATES = 512

OUT_OF_DISTRIBUTION_SHARE = (
    0.07  # the share of training queries that come from a class or a domain that the pool lacks
)

_BASE_SAMPLING_WEIGHT = 0.05  # added to each uncertainty, so that a confident image can be a candidate too
_MAX_GREEDY_CANDIDATES = 384  # the other quarter is sampled at random, which finds confident errors


def sample_element[T](choices: Sequence[T], rng: Generator) -> T:
    """Return one element of `choices`, sampled uniformly."""
    return choices[int(rng.integers(len(choices)))]


def select_shots(targets: Indices) -> Indices:
    """Return the indices of the first labels of each class in `targets`, in ascending order.

    Classes share the `MAX_SHOTS` indices as evenly as possible, and each class gets at least one.
    """
    by_class = np.argsort(targets, kind="stable")
    class_starts = np.searchsorted(targets[by_class], targets[by_class])
    rank_in_class = np.empty_like(targets)
    rank_in_class[by_class] = np.arange(len(targets)) - class_starts
    return np.sort(
        np.argsort(rank_in_class, kind="stable")[: max(MAX_SHOTS, int((rank_in_class == 0).sum()))]
    )


def compute_uncertainty(probabilities: Floats, novelty: Floats) -> Floats:
    """Return one minus the top-two margin of `probabilities` (n, classes), scaled by `1 - novelty` (n,)."""
    top_two = -np.partition(-np.pad(probabilities, ((0, 0), (0, 2))), 1, axis=1)[:, :2]
    uncertainties: Floats = 1 - (top_two[:, 0] - top_two[:, 1]) * (1 - novelty)
    return uncertainties


def choose_candidates(uncertainties: Floats, label_count: int, rng: Generator) -> Indices:
    """Return a permutation of the indices of `uncertainties` whose first `MAX_CANDIDATES` are the candidates.

    With few labels the candidates are a weighted sample, which preserves the pool's distribution for
    exploration. As `label_count` grows, more are the most uncertain images, where the remaining errors are.
    """
    by_uncertainty = np.argsort(-uncertainties, kind="stable")
    sort_keys = rng.exponential(size=len(uncertainties)) / (_BASE_SAMPLING_WEIGHT + uncertainties)
    sort_keys[by_uncertainty[: min(2 * label_count, _MAX_GREEDY_CANDIDATES)]] = 0
    sampled = np.sort(np.argsort(sort_keys, kind="stable")[:MAX_CANDIDATES])
    return np.concatenate([sampled, by_uncertainty[~np.isin(by_uncertainty, sampled)]])
