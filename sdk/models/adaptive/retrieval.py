"""The retrieval head, which finds more images of one class from one or more examples.

When a class is rare, the pool is the best available set of negatives. Ridge regression therefore separates
the examples from both the landmarks and the other labels, per view and jointly over all views. A small
network combines those scores with nearest-example similarities, favouring views in which the class is
compact.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdk.models.adaptive.geometry import PoolGeometry
from sdk.models.layers import (
    build_mlp,
    concatenate_features,
    count_rows,
    create_identity_like,
    normalize_weights,
    select_view_parameters,
    solve_conjugate_gradients,
)

_VIEW_FEATURE_WIDTH, _JOINT_FEATURE_WIDTH = 10, 9
_HIDDEN_WIDTH = 32

# Sample weights in the regression. Results on the validation domains are insensitive near these values.
_LABEL_WEIGHT, _LANDMARK_WEIGHT = 5.0, 0.33
_SOLVER_STEPS = 16
_SECONDARY_VIEW_WEIGHT = 0.25  # relative to the first view, which is the backbone's final embedding


class RetrievalFit(NamedTuple):
    """The regressions and statistics that are fitted to the labels for one target class."""

    directions: Tensor  # (V, D, 3): the per-view regression, the joint regression, and the examples' mean
    score_means: Tensor  # (V, 1, 3): of the landmarks along those directions
    score_deviations: Tensor  # (V, 1, 3)
    support: Tensor  # (V, D, L)
    is_example: Tensor  # (L,)
    view_features: Tensor  # (V, 5)
    job_features: Tensor  # (6,)


class RetrievalFeatures(NamedTuple):
    """The inputs of the retrieval head for q images."""

    per_view: Tensor  # (V, q, _VIEW_FEATURE_WIDTH)
    joint: Tensor  # (q, _JOINT_FEATURE_WIDTH): column 0 is the score of the joint regression


class RetrievalHead(nn.Module):
    """Pools per-view features by attention, and predicts whether an image belongs to the target class."""

    def __init__(self, view_count: int) -> None:
        super().__init__()
        self.view_bias = nn.Parameter(torch.zeros(_HIDDEN_WIDTH, view_count))
        self.view_projection = nn.Linear(_VIEW_FEATURE_WIDTH, _HIDDEN_WIDTH)
        self.joint_projection = nn.Linear(_JOINT_FEATURE_WIDTH, _HIDDEN_WIDTH, bias=False)
        self.view_message = nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH + 1)
        self.match_logit_network = build_mlp(_HIDDEN_WIDTH + _JOINT_FEATURE_WIDTH, _HIDDEN_WIDTH, 1)

    def forward(self, features: RetrievalFeatures) -> Tensor:
        """Return the logits (q,) that the images belong to the target class."""
        per_view, joint = features
        bias = select_view_parameters(self.view_bias.T, per_view)[:, None]
        hidden = (self.view_projection(per_view) + self.joint_projection(joint) + bias).relu()
        attention, messages = self.view_message(hidden).split([1, _HIDDEN_WIDTH], 2)
        pooled = (attention.softmax(0) * messages).sum(0)
        residual: Tensor = self.match_logit_network(concatenate_features(pooled, joint))[:, 0]
        return 2 * residual + 4 * joint[:, 0] - 6


def fit_retrieval(pool: PoolGeometry, support: Tensor, is_example: Tensor) -> RetrievalFit:
    """Fit to the standardised labelled images `support` (V, L, D). `is_example` (L,) marks the class."""
    is_labelled = (pool.points[0] @ support[0].T).amax(1) > 1 - 1e-5
    weights = torch.cat([_LANDMARK_WEIGHT * ~is_labelled, _LABEL_WEIGHT + 0 * is_example])[:, None]
    points = torch.cat([pool.points, support], 1)
    view_index = torch.arange(support.shape[0], device=support.device)
    view_weights = _SECONDARY_VIEW_WEIGHT + (1 - _SECONDARY_VIEW_WEIGHT) * (view_index == 0)
    mixture = normalize_weights(view_weights).sqrt()[:, None, None]
    scale = torch.cat([torch.ones_like(mixture), mixture], 2)
    is_joint = torch.arange(2, device=support.device) == 1

    def sum_joint_views(terms: Tensor) -> Tensor:
        """Sum `terms` (V, ..., 2) over the views in the column of the joint regression only."""
        return torch.where(is_joint, terms.sum(0, keepdim=True), terms)

    def apply_normal_matrix(directions: Tensor) -> Tensor:
        scores = sum_joint_views(points @ (scale * directions))
        return scale * ((weights * scores).mT @ points).mT + directions

    example_sum = support.mT @ is_example[:, None]
    solution = solve_conjugate_gradients(
        apply_normal_matrix,
        _LABEL_WEIGHT * scale * example_sum,
        _SOLVER_STEPS,
        lambda terms: sum_joint_views(terms.sum(1, keepdim=True)),
    )
    directions = torch.cat([scale * solution, example_sum / is_example.sum()], 2)
    scores = _compute_scores(pool.points, directions)
    means = scores.mean(1, keepdim=True)
    deviations = ((scores - means).square().mean(1, keepdim=True) + 1e-4 / count_rows(is_labelled)).sqrt()

    cosines, positives, negatives = support @ support.mT, is_example.sum(), (1 - is_example).sum()
    off_diagonal = cosines * (1 - create_identity_like(cosines))
    pool_rms = pool.similarity.square().mean((1, 2)).sqrt()
    within_class = off_diagonal @ is_example @ is_example / (positives * positives - positives + 1)
    between_class = off_diagonal @ (1 - is_example) @ is_example / (positives * negatives + 1)
    tail = ((scores - means) / deviations).relu().pow(3).mean(1).add(0.1).log()
    view_features = torch.stack(
        [3 * within_class, 3 * between_class, 5 * pool_rms, tail[:, 0], tail[:, 2]], 1
    )
    counts = torch.stack([positives, negatives + 1, count_rows(is_labelled) / 20]).rsqrt()
    positive_fraction = positives / (positives + negatives + 2)
    ratios = torch.stack([positive_fraction, is_labelled.to(positives.dtype).mean().sqrt(), tail[0, 1] / 2])
    return RetrievalFit(
        directions, means, deviations, support.mT, is_example, view_features, 2 * torch.cat([counts, ratios])
    )


def compute_retrieval_features(fit: RetrievalFit, points: Tensor) -> RetrievalFeatures:
    """Return the retrieval head's inputs for the standardised images `points` (V, q, D)."""
    raw_scores = _compute_scores(points, fit.directions)
    scores = ((raw_scores - fit.score_means) / fit.score_deviations).clamp(-6.0, 12.0) / 3
    cosines = functional.pad(points @ fit.support, (0, 1))  # so that a maximum over no labels is 0
    is_example = functional.pad(fit.is_example, (0, 1))
    nearest = 3 * torch.stack([(cosines * mask).amax(2) for mask in (is_example, 1 - is_example)], 2)
    per_view = concatenate_features(
        scores[..., ::2], 3 * raw_scores[..., :1], nearest, fit.view_features[:, None]
    )
    joint = concatenate_features(
        scores[0, :, 1:2],
        3 * raw_scores[0, :, 1:2],
        (nearest[..., :1] - nearest[..., 1:]).mean(0),
        fit.job_features,
    )
    return RetrievalFeatures(per_view, joint)


def _compute_scores(points: Tensor, directions: Tensor) -> Tensor:
    """Project `points` (V, q, D) on `directions` (V, D, 3), giving (V, q, 3).

    Column 1 holds the joint regression's sum over the views, repeated in every view.
    """
    scores = points @ directions
    return torch.where(torch.arange(3, device=points.device) == 1, scores.sum(0, keepdim=True), scores)
