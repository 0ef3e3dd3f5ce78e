"""The training loss of the few-shot head and the geometry encoder, computed on a simulated task."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sdk.data.tasks import LabellingTask
from sdk.models.adaptive.model import AdaptiveModel
from sdk.training.meta.simulation import JobSimulation, RoundState, create_variance_scorer, select_batch


def compute_few_shot_loss(model: AdaptiveModel, task: LabellingTask, rng: Generator) -> Tensor:
    """Return the scalar loss after three successive batches of `task`.

    The target of an image whose class has no label is the null class.
    """
    job, losses = JobSimulation(model, task), []
    with torch.no_grad():
        state = job.fit_and_predict(few_shot_only=True)
    class_count = int(task.queries.labels.max()) + 1
    for labels_per_class in (rng.uniform(0.1, 1.5), rng.uniform(0.3, 1.5), 8 ** rng.uniform(0, 1)):
        batch_size = min(1 + int(labels_per_class * class_count), len(state.unlabelled_rows) - 1)
        batch = state.unlabelled_rows[rng.permutation(len(state.unlabelled_rows))[:batch_size]]
        if rng.random() < 0.8:  # otherwise the batch stays random, like labels that a user imports
            rows, graph = job.sample_candidates(state, rng)
            picks = rows[select_batch(graph, create_variance_scorer, min(batch_size, 16))]
            batch = torch.cat([picks, batch[len(picks) :]])
        job.label_rows(batch)
        state = job.fit_and_predict(few_shot_only=True)
        losses.append(_compute_round_loss(job, state))
    return torch.stack(losses).mean()


def _compute_round_loss(job: JobSimulation, state: RoundState) -> Tensor:
    """Return the cross-entropy on queries, pool and intermediate logits, plus that of label errors."""
    rows, columns, fit = state.unlabelled_rows, state.column_by_class[job.true_labels], state.fit
    is_wrong = (job.annotations[state.support_rows] != job.true_labels[state.support_rows]).float()
    error_logits = fit.noise_logits[1:], job.model.head.compute_error_logits(fit)
    return (
        functional.cross_entropy(state.few_shot_logits[job.query_rows], columns[job.query_rows])
        + 0.5 * functional.cross_entropy(state.few_shot_logits[rows], columns[rows])
        + 0.1
        * sum(functional.cross_entropy(logits[rows], columns[rows]) for logits in fit.intermediate_logits)
        + 0.5 * sum(functional.binary_cross_entropy_with_logits(logits, is_wrong) for logits in error_logits)
    )
