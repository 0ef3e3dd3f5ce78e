"""Three classical classifiers that use every label, at a cost that is linear in the label count.

Nearest neighbours fit classes of any shape, ridge regression learns the decision boundaries, and a linear
discriminant also learns from unlabelled images. Each has a leave-one-out form for labelled images.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sdk.models.adaptive.subspace import SUBSPACE_WIDTH
from sdk.models.layers import create_identity_like, gather_diagonal, invert_matrix, normalize_last_axis

NEIGHBOUR_COUNT = 12

_PADDING_SIMILARITY = -2.0  # marks a missing neighbour when there are fewer labels than `NEIGHBOUR_COUNT`


class LabelStatistics(NamedTuple):
    """The features of all labelled images, and their sufficient statistics per class."""

    points: Tensor  # (k, L + NEIGHBOUR_COUNT + 1): L2-normalised features, followed by padding
    padding: Tensor  # (L + NEIGHBOUR_COUNT + 1,): 0 for an image, `_PADDING_SIMILARITY` for padding
    classes: Tensor  # (L + NEIGHBOUR_COUNT + 1,)
    counts: Tensor  # (C,)
    sums: Tensor  # (C, k)
    scatter: Tensor  # (k, k)


class NearestNeighbours(NamedTuple):
    """The nearest labelled images of q images, in descending order of similarity."""

    cosines: Tensor  # (q, NEIGHBOUR_COUNT)
    classes: Tensor  # (q, NEIGHBOUR_COUNT)


class RidgeFit(NamedTuple):
    """A ridge regression from features to one-hot labels."""

    inverse: Tensor  # (k, k): of the regularised scatter matrix
    weights: Tensor  # (k, C)


class DiscriminantFit(NamedTuple):
    """A linear discriminant, which models the classes as Gaussians with a shared covariance."""

    precision: Tensor  # (k, k)
    directions: Tensor  # (k, C): the precision times each class mean
    offsets: Tensor  # (C,): the squared Mahalanobis norm of each class mean
    label_fraction: Tensor  # (C,): the weight of one labelled image in its class mean
    mean_distance: Tensor  # (1,): the mean squared distance of an image from its class mean


def compute_label_statistics(features: Tensor, targets: Tensor, class_template: Tensor) -> LabelStatistics:
    """Summarise `features` (L, k) with class indices `targets` (L,). `class_template` is any (C,) tensor."""
    padding_count, ones = NEIGHBOUR_COUNT + 1, torch.ones_like(features[:, 0])
    zeros = class_template[:, None] * features[:1] * 0
    return LabelStatistics(
        functional.pad(normalize_last_axis(features), (0, 0, 0, padding_count)).T,
        functional.pad(ones * 0, (0, padding_count), value=_PADDING_SIMILARITY),
        functional.pad(targets, (0, padding_count)),
        zeros[:, 0].scatter_add(0, targets, ones),
        zeros.scatter_add(0, targets[:, None].expand_as(features), features),
        features.T @ features,
    )


def find_neighbours(
    statistics: LabelStatistics, features: Tensor, *, leave_one_out: bool = False
) -> NearestNeighbours:
    """Return the nearest labelled images of `features` (q, k). `leave_one_out` skips the nearest one."""
    similarity = torch.addmm(statistics.padding, normalize_last_axis(features), statistics.points)
    start = int(leave_one_out)
    cosines, indices = similarity.topk(NEIGHBOUR_COUNT + start)
    return NearestNeighbours(cosines[:, start:], statistics.classes[indices[:, start:]])


def compute_neighbour_votes(neighbours: NearestNeighbours, power: Tensor, template: Tensor) -> Tensor:
    """Return each class's fraction (q, C) of `neighbours`, weighted by distance to the power `-power`.

    `template` is any (q, C) tensor.
    """
    distances = (1 - neighbours.cosines).clamp(min=0) + 1e-3
    weights = (-power * distances.log()).softmax(1) * (neighbours.cosines > _PADDING_SIMILARITY + 0.5)
    return torch.zeros_like(template).scatter_add(1, neighbours.classes, weights)


def fit_ridge(statistics: LabelStatistics, penalty: Tensor) -> RidgeFit:
    """Fit a ridge regression to the labels in `statistics`, with the scalar L2 `penalty`."""
    inverse = invert_matrix(statistics.scatter + penalty * create_identity_like(statistics.scatter))
    return RidgeFit(inverse, inverse @ statistics.sums.T)


def compute_leave_one_out_scores(ridge: RidgeFit, features: Tensor, labels: Tensor) -> Tensor:
    """Return closed-form leave-one-out scores (r, C) of `features` (r, k) with one-hot `labels` (r, C)."""
    leverage = (features @ ridge.inverse * features).sum(1, keepdim=True)
    return (features @ ridge.weights - leverage * labels) / (1 - leverage).clamp(min=0.02)


def fit_discriminant(
    statistics: LabelStatistics,
    landmarks: Tensor,
    soft_labels: Tensor,
    label_weight: Tensor,
    shrinkage: Tensor,
) -> DiscriminantFit:
    """Fit a discriminant to the labels and to `landmarks` (n, k) with their `soft_labels` (n, C).

    A label counts as `label_weight` landmarks. The scalar `shrinkage` regularises the covariance.
    """
    mass = soft_labels.sum(0) + label_weight * statistics.counts
    means = (soft_labels.T @ landmarks + label_weight * statistics.sums) / mass[:, None]
    total = ((landmarks.T * soft_labels.sum(1)) @ landmarks + label_weight * statistics.scatter) / mass.sum()
    within_class = total - (means.T * (mass / mass.sum())) @ means
    # A fraction of the total variance is added, since classes of one image have no within-class variance.
    trace = gather_diagonal(within_class).sum() + 0.02 * gather_diagonal(total).sum()
    variance = trace.clamp(min=1e-4) / SUBSPACE_WIDTH
    regularised = within_class / variance + shrinkage * create_identity_like(within_class)
    precision = invert_matrix(regularised) / variance
    directions = precision @ means.T
    mean_distance = (precision * within_class).sum().clamp(min=0)[None] + 1
    offsets = (means.T * directions).sum(0)
    return DiscriminantFit(precision, directions, offsets, label_weight / mass, mean_distance)


def compute_distances(discriminant: DiscriminantFit, features: Tensor) -> Tensor:
    """Return the squared Mahalanobis distances (q, C) from `features` (q, k) to the class means."""
    squared_norms = (features @ discriminant.precision * features).sum(1, keepdim=True)
    return (squared_norms - 2 * features @ discriminant.directions + discriminant.offsets).clamp(min=0)


def compute_leave_one_out_distances(
    discriminant: DiscriminantFit, features: Tensor, labels: Tensor
) -> Tensor:
    """Return the distances (r, C) of `features` (r, k), with each image removed from its own class mean.

    `labels` is one-hot (r, C).
    """
    correction = (1 - labels * discriminant.label_fraction).clamp(min=0.1).square()
    return compute_distances(discriminant, features) / correction
