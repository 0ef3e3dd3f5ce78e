"""Meta-training of one of the paper's policies by imitation of the expert (Algorithm 1)."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from sdk.data.episodes import EpisodeSampler
from sdk.data.tasks import LabelledEmbeddings
from sdk.models.flgcn import PaperPolicy
from sdk.training.meta.expert import EpisodeBatch
from sdk.training.meta.losses import compute_margin_ranking_loss, compute_regression_loss
from sdk.training.settings import PolicySettings, PolicyVariant
from sdk.training.trainer import Trainer, TrainingStage


def compute_rollout_loss(
    policy: PaperPolicy, batch: EpisodeBatch, loss_name: str, supervised_steps: list[int]
) -> Tensor:
    """Return the scalar loss (Eq. 15) at `supervised_steps` of the rollout of `policy` on `batch`.

    `loss_name` is "ranking" or "mse".
    """
    losses, scores = [], torch.empty(0)
    states = batch.roll_out(lambda _: scores)
    for step, is_labelled in zip(range(max(supervised_steps) + 1), states, strict=False):
        with torch.set_grad_enabled(step in supervised_steps):
            scores = _compute_scores(policy, batch, is_labelled)
        if step not in supervised_steps:
            continue
        with torch.autocast(is_labelled.device.type, enabled=False):
            accuracies = batch.compute_expert_scores(is_labelled)
            if loss_name == "mse":
                gains = accuracies - batch.compute_accuracy(is_labelled)[:, None]
                losses.append(compute_regression_loss(scores, gains, ~is_labelled))
            else:
                losses.append(compute_margin_ranking_loss(scores, accuracies, ~is_labelled))
    return torch.stack(losses).mean()


def train_policy(
    policy: PaperPolicy,
    variant: PolicyVariant,
    train: LabelledEmbeddings,
    val: LabelledEmbeddings,
    settings: PolicySettings,
    trainer: Trainer,
) -> float:
    """Train `policy` on the first view of the embeddings in `train`. Return the best accuracy on `val`."""
    context, setting = trainer.context, variant.setting
    policy.to(context.device)

    def create_batch_sampler(split: LabelledEmbeddings) -> Callable[[int, Generator], EpisodeBatch]:
        embeddings = torch.from_numpy(split.embeddings[:, 0]).contiguous().to(context.device)
        sampler = EpisodeSampler(split.labels, setting)
        return lambda count, rng: EpisodeBatch.from_indices(
            embeddings, sampler.sample_episodes(count, rng), setting, policy.head
        )

    sample_batch = create_batch_sampler(train)
    val_batch = create_batch_sampler(val)(settings.validation_episodes, np.random.default_rng(0))

    def compute_loss(_step: int, rng: Generator) -> Tensor:
        batch = sample_batch(max(1, settings.batch // context.world_size), rng)
        supervised_steps = rng.permutation(setting.budget)[: settings.supervised_steps].tolist()
        with context.use_mixed_precision():
            return compute_rollout_loss(policy, batch, variant.loss_name, supervised_steps)

    def measure_accuracy() -> float:
        with context.use_mixed_precision():
            *_, is_labelled = val_batch.roll_out(partial(_compute_scores, policy, val_batch))
        return val_batch.compute_accuracy(is_labelled).mean().item()

    optimiser = torch.optim.Adam(
        policy.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    step_count = math.ceil(settings.iterations * (settings.warm_share if setting.warm else 1))
    return trainer.fit(
        TrainingStage(
            variant.name, policy, optimiser, step_count, compute_loss, measure_accuracy, one_cycle=False
        )
    )


def _compute_scores(policy: PaperPolicy, batch: EpisodeBatch, is_labelled: Tensor) -> Tensor:
    scores: Tensor = policy(batch.pool, batch.mask_labels(is_labelled), is_labelled)
    return scores.float()
