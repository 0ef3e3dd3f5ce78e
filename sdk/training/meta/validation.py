"""Metrics of the default model on held-out tasks and samples."""

import statistics
from collections.abc import Sequence

import numpy as np
import torch

from sdk.data.tasks import TASK_SAMPLERS, LabelledEmbeddings, LabellingTask
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.policy import GraphPolicy
from sdk.training.meta.rollouts import PolicySample, iter_scores_and_gains
from sdk.training.meta.simulation import JobSimulation, ScoringStrategy
from sdk.training.settings import AdaptiveSettings


def sample_validation_tasks(
    domains: Sequence[LabelledEmbeddings], settings: AdaptiveSettings
) -> list[LabellingTask]:
    """Return `settings.validation_tasks` unperturbed tasks with a fixed seed, cycling through `domains`."""
    rng, sample = np.random.default_rng(0), TASK_SAMPLERS[settings.tasks]
    return [sample(domains[i % len(domains)], rng, perturb=False) for i in range(settings.validation_tasks)]


@torch.no_grad()
def measure_task_accuracy(
    model: AdaptiveModel, task: LabellingTask, strategy: ScoringStrategy, *, few_shot_only: bool = False
) -> float:
    """Label `task` with `strategy`, and return the mean of the query accuracies after each batch."""
    job, accuracies, rng = JobSimulation(model, task), [], np.random.default_rng(0)
    state = job.fit_and_predict(few_shot_only=few_shot_only)
    for batch_size in task.batch_sizes:
        job.label_batch(state, strategy, batch_size, rng)
        state = job.fit_and_predict(few_shot_only=few_shot_only)
        is_correct = job.match_correct_rows(state, state.uniform_prior_probabilities)[job.query_rows]
        accuracies.append(is_correct.float().mean().item())
    return statistics.fmean(accuracies)


def measure_policy_gain(policy: GraphPolicy, samples: Sequence[PolicySample]) -> float:
    """Return the mean gain of the top four candidates of `policy`, in standard deviations above the mean."""
    return statistics.fmean(
        gains[scores.topk(min(4, len(scores))).indices].mean().item()
        for sample in samples
        for scores, gains in iter_scores_and_gains(policy, sample)
    )
