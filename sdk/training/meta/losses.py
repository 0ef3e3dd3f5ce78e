"""Losses between a policy's `scores` and an oracle's `gains`, both of shape (..., candidates)."""

from torch import Tensor
from torch.nn import functional


def compute_margin_ranking_loss(scores: Tensor, gains: Tensor, is_candidate: Tensor) -> Tensor:
    """Return the mean hinge loss (Eq. 14) over the pairs that the mask `is_candidate` allows.

    Pairs with equal `gains` have no gradient, and are excluded from the mean.
    """
    is_pair = is_candidate[..., :, None] & is_candidate[..., None, :]
    signs = _compute_pairwise_differences(gains).sign() * is_pair
    hinge = (1 - signs * _compute_pairwise_differences(scores)).relu() * signs.abs()
    return hinge.sum() / signs.abs().sum().clamp(min=1)


def compute_regression_loss(scores: Tensor, gains: Tensor, is_candidate: Tensor) -> Tensor:
    """Return the mean squared error between `scores` and `gains`, which the `-mse` ablation minimises."""
    return (scores - gains)[is_candidate].square().mean()


def compute_weighted_ranking_loss(scores: Tensor, gains: Tensor) -> Tensor:
    """Return a smooth form of Eq. 14 that weights a pair by its gain difference and selection probability.

    Uniform pair weights rank by the typical gain. Weighting by the difference ranks by the expected gain,
    which gives value to a small probability of discovering a new class.
    """
    probabilities = scores.detach().softmax(-1) + 1 / scores.shape[-1]
    pair_probabilities = probabilities[..., :, None] + probabilities[..., None, :]
    weights = _compute_pairwise_differences(gains).relu() * pair_probabilities
    return (weights * functional.softplus(-_compute_pairwise_differences(scores))).sum() / scores.shape[-1]


def _compute_pairwise_differences(values: Tensor) -> Tensor:
    return values[..., :, None] - values[..., None, :]
