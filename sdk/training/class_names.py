"""Training of the name prior, on simulated jobs of the finished head and policy."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sdk.bundle.prompts import embed_class_texts
from sdk.core.arrays import Floats
from sdk.data.class_names import NamedDomain, NamedTask, sample_name_vectors, sample_named_task
from sdk.data.tasks import LabelledEmbeddings
from sdk.models.adaptive.class_names import NamedImages, NamePrior
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.image_text import TextTower
from sdk.models.layers import normalize_weights, prepend_zero_row
from sdk.selection.sampling import sample_element
from sdk.training.adaptive import collect_samples, create_optimiser
from sdk.training.image_text_basis import load_basis, sample_words
from sdk.training.meta.simulation import JobSimulation, RoundState, create_policy_strategy
from sdk.training.settings import AdaptiveSettings, TrainingSettings
from sdk.training.trainer import Trainer, TrainingStage

_BATCH_FACTOR = 2
_MIN_WORD_COUNT = 100  # more than the classes of any task
_INTERMEDIATE_LOSS_WEIGHT = 0.15


@dataclass(frozen=True)
class NameSample:
    """One round of a simulated job. The names are sampled anew for each use."""

    task: NamedTask
    job: JobSimulation
    state: RoundState
    labelled_rows: Tensor


@torch.no_grad()
def embed_names(
    names: Sequence[Sequence[list[str] | None]],
    splits: Sequence[Sequence[LabelledEmbeddings]],
    settings: TrainingSettings,
) -> tuple[list[NamedDomain], list[NamedDomain], Floats]:
    """Return the two `splits` with each domain's `names` embedded, and the embeddings of arbitrary words."""
    encoder = settings.backbone.image_text
    tower = TextTower(encoder, load_basis(encoder))

    def embed_texts(texts: list[str]) -> Floats:
        return embed_class_texts(texts, lambda prompts: tower.encode_texts(prompts).numpy())

    train, val = (
        [
            NamedDomain(domain, embed_texts(texts) if texts else None)
            for domain, texts in zip(*split, strict=True)
        ]
        for split in zip(splits, names, strict=True)
    )
    return train, val, embed_texts(sample_words(encoder, _MIN_WORD_COUNT + 3 * settings.adaptive.jobs))


def train_name_prior(
    prior: NamePrior,
    model: AdaptiveModel,
    splits: tuple[Sequence[NamedDomain], Sequence[NamedDomain]],
    unrelated: Floats,
    settings: AdaptiveSettings,
    trainer: Trainer,
) -> float:
    """Train `prior` on the first of `splits`, and return its negated loss on the second.

    `unrelated` holds the embeddings of arbitrary words.
    """
    prior.to(trainer.context.device)
    train, val = splits
    train_samples = collect_samples(
        lambda rng: roll_out_named_job(model, sample_element(train, rng), rng),
        settings.jobs,
        [trainer.seed, 4, trainer.context.rank],
    )
    val_samples = collect_samples(
        lambda rng: roll_out_named_job(model, sample_element(val, rng), rng), settings.validation_tasks, [4]
    )

    def compute_loss(sample: NameSample, rng: Generator) -> Tensor:
        return compute_name_loss(prior, sample, sample_name_vectors(sample.task, unrelated, rng))

    def compute_batch_loss(_step: int, rng: Generator) -> Tensor:
        samples = [sample_element(train_samples, rng) for _ in range(_BATCH_FACTOR * settings.batch)]
        return torch.stack([compute_loss(sample, rng) for sample in samples]).mean()

    def compute_score() -> float:
        rng = np.random.default_rng(0)
        return -statistics.fmean(compute_loss(sample, rng).item() for sample in val_samples)

    optimiser = create_optimiser(prior, settings.learning_rate)
    return trainer.fit(
        TrainingStage(
            "names",
            prior,
            optimiser,
            settings.name_steps,
            compute_batch_loss,
            compute_score,
            max_gradient_norm=1,
        )
    )


def roll_out_named_job(model: AdaptiveModel, domain: NamedDomain, rng: Generator) -> Iterator[NameSample]:
    """Yield one job's state before its first label and after each batch, while an image is unlabelled."""
    with torch.no_grad():
        task = sample_named_task(domain, rng)
        job, is_random = JobSimulation(model, task.task), rng.random() < 0.2
        yield NameSample(task, job, state := job.fit_and_predict(), job.labelled_rows)
        for batch_size in task.task.batch_sizes:
            if is_random:
                job.label_rows(
                    state.unlabelled_rows[rng.permutation(len(state.unlabelled_rows))[:batch_size]]
                )
            else:
                job.label_batch(state, create_policy_strategy(model.policy), batch_size, rng)
            if len(job.labelled_rows) == job.pool_size:  # the loss needs an unlabelled image
                return
            yield NameSample(task, job, state := job.fit_and_predict(), job.labelled_rows)


def compute_name_logits(
    prior: NamePrior, sample: NameSample, name_vectors: Floats
) -> tuple[Tensor, list[Tensor]]:
    """Return the logits (rows, C) of the job's rows, and the pool's logits from each intermediate round.

    The pool gets the head's probabilities under its own class frequencies, and the queries uniform ones.
    """
    job, state, class_count = sample.job, sample.state, len(name_vectors)
    beliefs = torch.cat(
        [state.pool_prior_probabilities[: job.pool_size], state.uniform_prior_probabilities[job.pool_size :]]
    )
    columns = functional.pad(state.column_by_class[:-1], (0, class_count - job.class_count))
    text_view = np.concatenate(
        [sample.task.task.pool.embeddings[:, -1], sample.task.task.queries.embeddings[:, -1]]
    )
    images = NamedImages(
        job.images,
        beliefs.new_tensor(text_view),
        normalize_weights(beliefs[:, columns] * (columns > 0)),
        beliefs[:, 0],
    )

    def select_images(rows: Tensor) -> NamedImages:
        return NamedImages(images.coordinates.select_rows(rows), *(tensor[rows] for tensor in images[1:]))

    labels = functional.one_hot(job.annotations, class_count).float()
    fit, intermediate_logits = prior.fit(
        job.geometry,
        beliefs.new_tensor(name_vectors),
        NamedImages(job.landmarks, *(tensor[: job.pool_size] for tensor in images[1:])),
        select_images(prepend_zero_row(state.support_rows)),
        prepend_zero_row(labels[state.support_rows]),
        labels[sample.labelled_rows].sum(0),
    )
    return prior.predict(fit, images), intermediate_logits


def compute_name_loss(prior: NamePrior, sample: NameSample, name_vectors: Floats) -> Tensor:
    """Return the cross-entropy on the queries and the unlabelled images, with that of intermediate rounds."""
    logits, intermediate_logits = compute_name_logits(prior, sample, name_vectors)
    targets, pool_rows = sample.job.true_labels, sample.state.unlabelled_rows
    final_losses = (
        functional.cross_entropy(logits[r], targets[r]) for r in (pool_rows, sample.job.query_rows)
    )
    intermediate_losses = (
        functional.cross_entropy(i[pool_rows], targets[pool_rows]) for i in intermediate_logits
    )
    return torch.stack(
        [*final_losses, *(_INTERMEDIATE_LOSS_WEIGHT * loss for loss in intermediate_losses)]
    ).sum()
