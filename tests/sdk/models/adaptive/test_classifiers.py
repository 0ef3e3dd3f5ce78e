"""Tests of the ensemble's classical classifiers, and of the subspace in which they work."""

import torch
from torch.nn import functional

from sdk.models.adaptive import classifiers, subspace
from sdk.models.adaptive.geometry import GeometryEncoder


def sample_normal_values(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


FEATURES, TARGETS = sample_normal_values(30, 8), torch.arange(30) % 3


def compute_statistics(rows=slice(None)):
    return classifiers.compute_label_statistics(FEATURES[rows], TARGETS[rows], torch.zeros(3))


def test_leave_one_out_equals_refitting_without_the_label():
    penalty, labels = torch.tensor(0.5), functional.one_hot(TARGETS).float()
    all_labels, other_labels = compute_statistics(), compute_statistics(slice(1, None))
    ridge = classifiers.fit_ridge(all_labels, penalty)
    torch.testing.assert_close(
        classifiers.compute_leave_one_out_scores(ridge, FEATURES[:1], labels[:1]),
        FEATURES[:1] @ classifiers.fit_ridge(other_labels, penalty).weights,
    )
    torch.testing.assert_close(
        classifiers.find_neighbours(all_labels, FEATURES[:1], leave_one_out=True),
        classifiers.find_neighbours(other_labels, FEATURES[:1]),
    )


def test_padding_neighbours_have_zero_weight():
    neighbours = classifiers.find_neighbours(compute_statistics(slice(1, 3)), FEATURES[5:9])
    votes = classifiers.compute_neighbour_votes(neighbours, torch.tensor(0.1), torch.zeros(4, 3))
    assert (votes[:, 0] == 0).all()
    assert (votes[:, 1:] > 0).all()


def test_discriminant_learns_noise_direction_from_unlabelled_images():
    classes = torch.arange(400) % 2
    features = sample_normal_values(400, 2) * torch.tensor([5, 0.1]) + classes[:, None] * torch.eye(2)[1]
    labelled_features = torch.tensor([[-5.0, 0], [5, 1]])
    statistics = classifiers.compute_label_statistics(labelled_features, torch.arange(2), torch.zeros(2))
    soft_labels = functional.one_hot(classes).float()
    fit = classifiers.fit_discriminant(
        statistics, features, soft_labels, torch.tensor(3.0), torch.tensor(1.0)
    )
    assert (classifiers.compute_distances(fit, features).argmin(1) == classes).all()


def test_subspace_preserves_similarities_of_low_rank_landmarks():
    for count, width in ((40, 100), (600, 20)):
        pool, _ = GeometryEncoder(1).encode_pool(sample_normal_values(count, 1, width))
        features = (pool.points @ subspace.compute_principal_directions(pool))[0]
        torch.testing.assert_close(features @ features.T, pool.similarity[0], atol=0.01, rtol=0)
