"""Tests that each component of the default model improves on its random initialisation, on small tasks."""

import copy

import numpy as np
import pytest
import torch

from sdk.data.jobs import sample_episode_job
from sdk.models.adaptive.model import AdaptiveModel
from sdk.training.meta.few_shot_loss import compute_few_shot_loss
from sdk.training.meta.rollouts import (
    EnsembleSample,
    PolicySample,
    compute_ensemble_loss,
    compute_policy_loss,
    roll_out_job,
)
from sdk.training.meta.validation import measure_policy_gain
from tests.support.helpers import generate_labelled_embeddings


def train_copy(module, compute_loss, inputs, step_count):
    """Return a copy of `module` after `step_count` Adam steps, each on a random element of `inputs`."""
    module, rng = copy.deepcopy(module), np.random.default_rng(0)
    optimiser = torch.optim.Adam(module.parameters(), 3e-3)
    for _ in range(step_count):
        optimiser.zero_grad()
        compute_loss(module, inputs[rng.integers(len(inputs))]).backward()
        optimiser.step()
    return module


def filter_samples(splits, sample_type):
    return ([sample for sample in samples if isinstance(sample, sample_type)] for samples in splits)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return AdaptiveModel(view_count=1)


@pytest.fixture(scope="module")
def domains():
    """Return a training domain and a validation domain, with different classes."""
    return generate_labelled_embeddings(24, 20, spread=1.5)[np.arange(240)], generate_labelled_embeddings(
        12, 20, spread=1.5, seed=1
    )


@pytest.fixture(scope="module")
def sample_splits(model, domains):
    """Return the samples of 10 jobs on the training domain, and of 5 jobs on the validation domain."""
    rng = np.random.default_rng(0)
    return [
        [
            sample
            for _ in range(job_count)
            for sample in roll_out_job(model, sample_episode_job, [domain], rng, with_policy_samples=True)
        ]
        for domain, job_count in zip(domains, (10, 5), strict=True)
    ]


def test_training_reduces_few_shot_validation_loss(model, domains):
    def compute_loss(head, rng, domain=domains[0]):
        candidate = copy.deepcopy(model)
        candidate.head = head
        return compute_few_shot_loss(candidate, sample_episode_job([domain], rng), rng)

    initial_loss, final_loss = (
        np.mean([compute_loss(head, np.random.default_rng(seed), domains[1]).item() for seed in range(6)])
        for head in (model.head, train_copy(model.head, compute_loss, [np.random.default_rng(0)], 25))
    )
    assert final_loss < 0.9 * initial_loss


def test_training_reduces_ensemble_validation_loss(model, sample_splits):
    train_samples, val_samples = filter_samples(sample_splits, EnsembleSample)
    initial_loss, final_loss = (
        np.mean([compute_ensemble_loss(ensemble, sample).item() for sample in val_samples])
        for ensemble in (model.ensemble, train_copy(model.ensemble, compute_ensemble_loss, train_samples, 50))
    )
    assert final_loss < 0.9 * initial_loss


def test_training_increases_policy_validation_gain(model, sample_splits):
    train_samples, val_samples = filter_samples(sample_splits, PolicySample)
    policy = train_copy(model.policy, compute_policy_loss, train_samples, 200)
    assert measure_policy_gain(policy, val_samples) > measure_policy_gain(model.policy, val_samples) + 0.03
