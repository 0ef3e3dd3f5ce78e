"""Meta-training of the default model: first the few-shot head, then the components that depend on it."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sdk.data.jobs import JOB_SAMPLERS
from sdk.data.tasks import TASK_SAMPLERS, LabelledEmbeddings
from sdk.models.adaptive.model import AdaptiveModel
from sdk.selection.sampling import sample_element
from sdk.training.meta.few_shot_loss import compute_few_shot_loss
from sdk.training.meta.retrieval_rollouts import compute_retrieval_loss, roll_out_search
from sdk.training.meta.rollouts import (
    EnsembleSample,
    PolicySample,
    compute_ensemble_loss,
    compute_policy_loss,
    roll_out_job,
)
from sdk.training.meta.simulation import ScoringStrategy, create_policy_strategy, create_variance_scorer
from sdk.training.meta.validation import measure_policy_gain, measure_task_accuracy, sample_validation_tasks
from sdk.training.settings import AdaptiveSettings
from sdk.training.trainer import Trainer, TrainingStage
from sdk.utils.progress import track_progress

# Stages that train on recorded samples multiply the batch size and the learning rate by these factors.
_SAMPLE_BATCH_FACTOR = 4  # four samples cost about as much as one task
_SAMPLE_LEARNING_RATE_FACTOR = 2  # their gradients are far less noisy


class RolloutBuffer(NamedTuple):
    """The samples that have been recorded from simulated jobs, by the component that they train."""

    ensemble: list[EnsembleSample]
    policy: list[PolicySample]


def train_adaptive(
    model: AdaptiveModel,
    train: Sequence[LabelledEmbeddings],
    val: Sequence[LabelledEmbeddings],
    settings: AdaptiveSettings,
    trainer: Trainer,
) -> float:
    """Train `model` on tasks sampled uniformly from the `train` domains. Return the accuracy on `val`."""
    context = trainer.context
    model.to(context.device)
    ensemble, finder = model.ensemble, model.finder
    assert ensemble and finder, "a model of format 1 cannot be trained"  # noqa: PT018
    sample_task, val_tasks = TASK_SAMPLERS[settings.tasks], sample_validation_tasks(val, settings)

    def run_stage(
        name: str,
        step_count: int,
        modules: list[nn.Module],
        compute_loss: Callable[[Generator], Tensor],
        compute_score: Callable[[], float],
        *,
        uses_samples: bool = True,
    ) -> None:
        batch_size = settings.batch * (_SAMPLE_BATCH_FACTOR if uses_samples else 1)
        learning_rate = settings.learning_rate * (_SAMPLE_LEARNING_RATE_FACTOR if uses_samples else 1)
        optimiser = create_optimiser(nn.ModuleList(modules), learning_rate)

        def compute_batch_loss(_step: int, rng: Generator) -> Tensor:
            return torch.stack([compute_loss(rng) for _ in range(batch_size)]).mean()

        if step_count:
            trainer.fit(
                TrainingStage(
                    name, model, optimiser, step_count, compute_batch_loss, compute_score, max_gradient_norm=1
                )
            )

    def measure_accuracy(strategy: ScoringStrategy, *, few_shot_only: bool = False) -> float:
        return statistics.fmean(
            measure_task_accuracy(model, task, strategy, few_shot_only=few_shot_only) for task in val_tasks
        )

    def collect_splits[T](
        roll_out: Callable[[Sequence[LabelledEmbeddings], Generator], Iterable[T]], seed: int
    ) -> tuple[list[T], list[T]]:
        """Return this process's training samples, and the validation samples that all processes share."""
        job_count = math.ceil(settings.jobs / context.world_size)
        return (
            collect_samples(partial(roll_out, train), job_count, [trainer.seed, seed, context.rank]),
            collect_samples(partial(roll_out, val), settings.validation_tasks, [seed]),
        )

    run_stage(
        "few-shot-head",
        settings.head_steps,
        [model.geometry, model.head],
        lambda rng: compute_few_shot_loss(model, sample_task(sample_element(train, rng), rng), rng),
        lambda: measure_accuracy(create_variance_scorer, few_shot_only=True),
        uses_samples=False,
    )

    # The second round's jobs are simulated with a trained ensemble, so that it also trains on the states
    # that its own picks produce.
    train_buffer, val_buffer = RolloutBuffer([], []), RolloutBuffer([], [])
    for round_number in (1, 2):
        trains_policy = round_number == 2 and settings.policy_steps > 0
        if settings.ensemble_steps or trains_policy:
            roll_out = partial(
                roll_out_job, model, JOB_SAMPLERS[settings.tasks], with_policy_samples=trains_policy
            )
            splits = collect_splits(roll_out, round_number)
            for buffer, samples in zip((train_buffer, val_buffer), splits, strict=True):
                buffer.ensemble.extend(sample for sample in samples if isinstance(sample, EnsembleSample))
                buffer.policy.extend(sample for sample in samples if isinstance(sample, PolicySample))
        run_stage(
            f"ensemble-{round_number}",
            settings.ensemble_steps,
            [ensemble],
            lambda rng: compute_ensemble_loss(ensemble, sample_element(train_buffer.ensemble, rng)),
            lambda: -statistics.fmean(compute_ensemble_loss(ensemble, s).item() for s in val_buffer.ensemble),
        )
    run_stage(
        "policy",
        settings.policy_steps,
        [model.policy],
        lambda rng: compute_policy_loss(model.policy, sample_element(train_buffer.policy, rng)),
        lambda: measure_policy_gain(model.policy, val_buffer.policy),
    )
    if settings.finder_steps:
        train_samples, val_samples = collect_splits(partial(roll_out_search, model.geometry), 3)
        run_stage(
            "finder",
            settings.finder_steps,
            [finder],
            lambda rng: compute_retrieval_loss(finder, sample_element(train_samples, rng)),
            lambda: (
                -statistics.fmean(compute_retrieval_loss(finder, sample).item() for sample in val_samples)
            ),
        )
    return measure_accuracy(create_policy_strategy(model.policy))


def collect_samples[T](
    roll_out: Callable[[Generator], Iterable[T]], job_count: int, seed: list[int]
) -> list[T]:
    """Return the samples of `job_count` rollouts. One job per core is faster than all cores on one job."""

    def run_job(job_index: int) -> list[T]:
        torch.set_flush_denormal(True)  # the setting is per thread
        return list(roll_out(np.random.default_rng([*seed, job_index])))

    thread_count = torch.get_num_threads()
    with ThreadPoolExecutor(thread_count, initializer=partial(torch.set_num_threads, 1)) as executor:
        jobs = list(
            track_progress(executor.map(run_job, range(job_count)), "simulate", job_count, unit=" jobs")
        )
    torch.set_num_threads(thread_count)
    return [sample for samples in jobs for sample in samples]


def create_optimiser(model: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """Return Adam for `model`, with three times `learning_rate` outside the linear layers.

    Those parameters, such as temperatures, must move further from their initial values.
    """
    linear_layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    linear_parameters = [parameter for layer in linear_layers for parameter in layer.parameters()]
    linear_ids = set(map(id, linear_parameters))
    other_parameters = [parameter for parameter in model.parameters() if id(parameter) not in linear_ids]
    groups: list[dict[str, object]] = [
        {"params": linear_parameters},
        {"params": other_parameters, "lr": 3 * learning_rate},
    ]
    return torch.optim.Adam(groups, learning_rate, betas=(0.9, 0.98), fused=True)
