"""Tests of the oracles that the policies imitate, and of the ranking losses."""

import numpy as np
import pytest
import torch

from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.data.tasks import LabellingTask
from sdk.models.heads import HEADS
from sdk.training.meta.expert import EpisodeBatch
from sdk.training.meta.losses import compute_margin_ranking_loss, compute_weighted_ranking_loss
from sdk.training.meta.oracle import compute_candidate_accuracies
from sdk.training.meta.simulation import JobSimulation
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from tests.support.helpers import generate_labelled_embeddings


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("warm", [False, True])
def test_batched_expert_equals_per_candidate_evaluation(head, warm):
    domain, setting = generate_labelled_embeddings(6, 25, spread=2), EpisodeSetting(3, warm)
    episodes = EpisodeSampler(domain.labels, setting).sample_episodes(4, np.random.default_rng(0))
    batch = EpisodeBatch.from_indices(torch.tensor(domain.embeddings[:, 0]), episodes, setting, HEADS[head])
    indices = torch.arange(batch.pool.shape[1])
    for is_labelled in batch.roll_out(batch.compute_expert_scores):
        expected = torch.stack(
            [batch.compute_accuracy(is_labelled | (indices == index)) for index in indices], dim=1
        )
        torch.testing.assert_close(batch.compute_expert_scores(is_labelled), expected)
    assert (is_labelled.sum(1) == setting.initial_label_count + setting.budget).all()


def test_margin_ranking_loss_excludes_ties_and_labelled_images():
    scores, gains = torch.tensor([0.5, 0.0, 2.0, 9.0]), torch.tensor([0.9, 0.1, 0.1, 0.0])
    loss = compute_margin_ranking_loss(scores, gains, torch.tensor([True, True, True, False]))
    assert loss.item() == pytest.approx((0.5 + 2.5) / 2)


def test_weighted_ranking_loss_ranks_by_expected_gain_not_median_gain():
    gains = torch.tensor([[10.0, 1.0], [0.0, 1.0], [0.0, 1.0]])
    expected_gain_loss, median_gain_loss = (
        compute_weighted_ranking_loss(torch.tensor([scores] * 3), gains)
        for scores in ([1.0, 0.0], [0.0, 1.0])
    )
    assert expected_gain_loss < median_gain_loss


def test_oracle_ranks_unlabelled_class_highest():
    domain = generate_labelled_embeddings(3, 20, spread=0.6)
    pool, queries = domain[np.arange(0, 60, 2)], domain[np.arange(1, 60, 2)]
    task = LabellingTask(pool, queries, pool.labels, (1,), initial_rows=np.arange(1))
    job = JobSimulation(TrainingRun.open(SHIPPED_RUN_DIRECTORY).load_adaptive_model(6), task)
    with torch.no_grad():
        rows, graph = job.sample_candidates(state := job.fit_and_predict(), np.random.default_rng(0))
    classes = job.true_labels[rows]
    accuracies = compute_candidate_accuracies(job, state, rows, graph, selected=(classes == 1).nonzero()[0])
    assert accuracies[classes == 2].min() > accuracies[classes != 2].max() + 0.2
