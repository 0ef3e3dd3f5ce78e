"""Training samples for the ensemble and the policy, recorded from simulated jobs, and their losses.

Simulating a job costs about a hundred times as much as a training step on one of its samples, so samples are
stored, in half precision, and reused.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sdk.data.tasks import LabelledEmbeddings, LabellingTask
from sdk.models.adaptive.ensemble import EnsembleHead, EnsembleInputs, EnsembleLogits
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.policy import CandidateGraph, GraphPolicy
from sdk.models.layers import normalize_weights
from sdk.selection.sampling import OUT_OF_DISTRIBUTION_SHARE
from sdk.training.meta.losses import compute_weighted_ranking_loss
from sdk.training.meta.oracle import compute_candidate_accuracies
from sdk.training.meta.simulation import (
    JobSimulation,
    RoundState,
    create_margin_scorer,
    create_policy_strategy,
    select_batch,
)

_MAX_NON_LANDMARK_ROWS = 300  # pool images other than landmarks in one sample
_MAX_REVIEWED_LABELS = 128
_MAX_POLICY_PICKS = 12  # per batch; the remainder is selected by margin, which costs nothing
_PREFIXES_PER_BATCH = 3

# A label's gain is discounted to the part that other labels would not bring within several rounds. For its
# improvement of other predictions the factor is 0.2; 0.5 and 2 were no better. For the correction of its own
# prediction the factor starts at 0, and reaches 0.5 at `_CORRECTION_HALF_LABELS` labels.
_IMPROVEMENT_DISCOUNT, _CORRECTION_HALF_LABELS = 0.2, 100


class LossWeights(NamedTuple):
    """The weight (q,) of each image in the loss of the corresponding field of `EnsembleLogits`."""

    pool_prior: Tensor
    uniform_prior: Tensor
    novelty: Tensor
    pool_novelty: Tensor


class EnsembleSample(NamedTuple):
    """The ensemble's inputs and targets in one round, for q images, L labels and r reviewed labels."""

    images: EnsembleInputs  # the landmarks, followed by other images
    landmark_count: int
    columns: Tensor  # (q,): each image's class, counted from 1; 0 if that class has no label
    weights: LossWeights
    label_features: Tensor  # (L, k)
    label_targets: Tensor  # (L,)
    job_features: Tensor  # (JOB_FEATURE_WIDTH,)
    support_count: Tensor  # a scalar: the number of labels that the few-shot head used
    reviewed_indices: Tensor  # (r,): into the L labels
    few_shot_means: Tensor  # (r, C): the few-shot head's leave-one-out predictions
    few_shot_error_logits: Tensor  # (r,)
    reviewed_true_columns: Tensor  # (r,)


class PolicySample(NamedTuple):
    """The policy's inputs and the oracle's gains for one batch of a job."""

    graph: CandidateGraph
    prefixes: list[Tensor]  # the selected candidates at several points within the batch
    correction_gains: Tensor  # (m,): the discounted gain of correcting the candidate's own prediction
    improvement_gains: list[Tensor]  # (m,) per prefix: the expected count of other correct predictions


@torch.no_grad()
def roll_out_job(
    model: AdaptiveModel,
    sample_job: Callable[[Sequence[LabelledEmbeddings], Generator], LabellingTask],
    domains: Sequence[LabelledEmbeddings],
    rng: Generator,
    *,
    with_policy_samples: bool,
) -> Iterator[EnsembleSample | PolicySample]:
    """Simulate one job that `sample_job` draws from `domains`, and yield the samples of each round."""
    task = sample_job(domains, rng)
    job = JobSimulation(model, task)
    pool_scale = 30 ** rng.random() if job.pool_size > 1000 and rng.random() < 0.3 else 1
    for batch_size in (*task.batch_sizes, 0):
        state = job.fit_and_predict()
        if not len(state.unlabelled_rows):
            return
        if len(job.labelled_rows):
            yield _record_ensemble_sample(job, state, rng)
        if batch_size and task.is_retrieval and (target_column := state.column_by_class[0]):
            ranking = state.pool_prior_probabilities[state.unlabelled_rows, target_column].argsort(
                descending=True
            )
            job.label_rows(state.unlabelled_rows[ranking[:batch_size]])
        elif batch_size:
            rows, graph = job.sample_candidates(state, rng, pool_scale)
            pick_count = min(
                batch_size if len(job.labelled_rows) < 60 else batch_size // 2, _MAX_POLICY_PICKS
            )
            picks = select_batch(graph, create_policy_strategy(model.policy), pick_count)
            margin_ranking = (
                create_margin_scorer(graph)(picks).index_fill(0, picks, -1).argsort(descending=True)
            )
            selected = torch.cat([picks, margin_ranking])[: min(batch_size, len(rows))]
            if with_policy_samples:
                yield _record_policy_sample(job, state, rows, graph, selected, pool_scale, rng)
            job.label_rows(rows[selected])


def compute_ensemble_loss(ensemble: EnsembleHead, sample: EnsembleSample) -> Tensor:
    """Return the scalar loss of `ensemble` on `sample`: classification, calibration and label review."""
    images, landmark_count = _cast_tensors(sample.images, torch.float32), sample.landmark_count
    landmarks = EnsembleInputs(*(tensor[:landmark_count] for tensor in images))
    features = sample.label_features.float()
    state, first_logits, _ = ensemble.fit(
        landmarks,
        torch.ones_like(landmarks.few_shot_logits[:, 0]),
        features,
        sample.label_targets,
        sample.job_features,
        sample.support_count,
    )
    logits = ensemble.predict(state, images)
    landmark_weights = LossWeights(
        *(normalize_weights(weights[:landmark_count]) for weights in sample.weights)
    )
    first_pass_losses = _compute_output_losses(
        first_logits, sample.columns[:landmark_count], landmark_weights
    )

    # Late in a job the loss is small, but the few remaining errors matter most, so it is scaled up.
    confidence = logits.pool_prior.softmax(1).amax(1) * (-logits.pool_novelty).sigmoid()
    pool_weights = sample.weights.pool_novelty
    loss_scale = (1.01 - pool_weights @ confidence).detach().rsqrt()
    is_correct = (logits.pool_prior.argmax(1) + 1 == sample.columns).float()
    calibration_loss = ((pool_weights @ (confidence - is_correct)).square() + 1e-4).sqrt()
    output_losses = _compute_output_losses(logits, sample.columns, sample.weights)
    prediction_loss = output_losses.sum() + 0.2 * first_pass_losses[1::2].sum() + calibration_loss

    targets = sample.label_targets[sample.reviewed_indices]
    labels = functional.one_hot(targets, logits.pool_prior.shape[1]).float()
    error_logits, suggestion_logits = ensemble.review_labels(
        state, features[sample.reviewed_indices], labels, sample.few_shot_means, sample.few_shot_error_logits
    )
    is_wrong = (targets + 1 != sample.reviewed_true_columns).float()
    suggestion_losses = functional.cross_entropy(
        suggestion_logits, sample.reviewed_true_columns - 1, ignore_index=-1, reduction="none"
    )
    # Samples with wrong labels count triple, because jobs that are reviewed have more errors than most.
    review_loss = (1 + 2 * is_wrong.amax()) * functional.binary_cross_entropy_with_logits(
        error_logits, is_wrong
    )
    return loss_scale * prediction_loss + review_loss + 0.2 * suggestion_losses.mean()


def iter_scores_and_gains(policy: GraphPolicy, sample: PolicySample) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the unselected candidates' scores and standardised gains, for each prefix in `sample`."""
    graph = _cast_tensors(sample.graph, torch.float32)
    encoding = policy.encode_graph(graph)
    for selected, improvement_gains in zip(sample.prefixes, sample.improvement_gains, strict=True):
        is_candidate = torch.ones_like(sample.correction_gains).index_fill(0, selected, 0).bool()
        gains = (sample.correction_gains + _IMPROVEMENT_DISCOUNT * improvement_gains)[is_candidate]
        scores = policy.compute_score_terms(graph, encoding, selected)[0][is_candidate]
        yield scores, (gains - gains.mean()) / (gains.std(correction=0) + 0.3)


def compute_policy_loss(policy: GraphPolicy, sample: PolicySample) -> Tensor:
    """Return the scalar ranking loss of `policy`, averaged over the prefixes in `sample`."""
    pairs = iter_scores_and_gains(policy, sample)
    return torch.stack([compute_weighted_ranking_loss(scores, gains) for scores, gains in pairs]).mean()


def _compute_output_losses(logits: EnsembleLogits, columns: Tensor, weights: LossWeights) -> Tensor:
    """Return the weighted loss (4,) of each field of `logits`, for the true `columns` (q,)."""
    is_novel = (columns == 0).float()
    losses = [
        functional.cross_entropy(class_logits, columns - 1, ignore_index=-1, reduction="none")
        for class_logits in (logits.pool_prior, logits.uniform_prior)
    ]
    losses += [
        functional.binary_cross_entropy_with_logits(novelty_logits, is_novel, reduction="none")
        for novelty_logits in (logits.novelty, logits.pool_novelty)
    ]
    return torch.stack([weight @ loss for weight, loss in zip(weights, losses, strict=True)])


def _record_ensemble_sample(job: JobSimulation, state: RoundState, rng: Generator) -> EnsembleSample:
    landmark_count, pool_size = job.landmark_count, job.pool_size
    all_rows = torch.arange(len(job.true_labels), device=job.true_labels.device)
    subsample = rng.permutation(pool_size - landmark_count)[:_MAX_NON_LANDMARK_ROWS]
    non_landmark_rows = all_rows[landmark_count:pool_size][subsample]
    rows = torch.cat([all_rows[:landmark_count], non_landmark_rows, all_rows[pool_size:]])
    true_labels, is_labelled = job.true_labels[rows], torch.isin(rows, job.labelled_rows)

    subsample_weight = (pool_size - landmark_count) / max(1, len(non_landmark_rows))
    multiplicities = torch.where(rows < landmark_count, 1, subsample_weight)
    pool_weights = normalize_weights(multiplicities * (rows < pool_size) * ~is_labelled)
    query_weights = normalize_weights(torch.isin(rows, job.query_rows).float())
    outlier_weights = normalize_weights((true_labels == job.class_count).float())
    class_sizes = job.true_labels[:pool_size].bincount(minlength=job.class_count + 1)
    frequencies = (class_sizes[true_labels] + 1) / pool_size
    label_weights = 0.02 * normalize_weights(is_labelled.float())  # a labelled image may be queried again
    weights = LossWeights(
        pool_prior=0.7 * pool_weights + 0.3 * normalize_weights(query_weights * frequencies) + label_weights,
        uniform_prior=(
            0.4 * normalize_weights(pool_weights / (frequencies + 0.003))
            + 0.6 * query_weights
            + label_weights
        ),
        novelty=(
            0.6 * pool_weights
            + (0.4 - OUT_OF_DISTRIBUTION_SHARE) * query_weights
            + OUT_OF_DISTRIBUTION_SHARE * outlier_weights
            + label_weights
        ),
        pool_novelty=pool_weights,
    )

    labels = torch.where(is_labelled, job.annotations[rows.clamp(max=pool_size - 1)], true_labels)
    inputs = job.build_ensemble_inputs(state.fit, state.few_shot_logits)
    reviewed = rng.permutation(len(state.support_rows))[:_MAX_REVIEWED_LABELS]
    return EnsembleSample(
        images=_cast_tensors(EnsembleInputs(*(tensor[rows] for tensor in inputs)), torch.float16),
        landmark_count=landmark_count,
        columns=state.column_by_class[labels],
        weights=weights,
        label_features=inputs.features[job.labelled_rows].half(),
        label_targets=state.column_by_class[job.annotations[job.labelled_rows]] - 1,
        job_features=state.fit.regression.job_features,
        support_count=state.few_shot_logits.new_tensor(len(state.support_rows)),
        reviewed_indices=torch.searchsorted(job.labelled_rows, state.support_rows[reviewed]),
        few_shot_means=state.fit.leave_one_out_means[1:, 1:][reviewed],
        few_shot_error_logits=job.model.head.compute_error_logits(state.fit)[reviewed],
        reviewed_true_columns=state.column_by_class[job.true_labels[state.support_rows[reviewed]]],
    )


def _record_policy_sample(
    job: JobSimulation,
    state: RoundState,
    rows: Tensor,
    graph: CandidateGraph,
    selected: Tensor,
    pool_scale: float,
    rng: Generator,
) -> PolicySample:
    prefixes = [selected[:length] for length in rng.permutation(len(selected))[:_PREFIXES_PER_BATCH]]
    label_count = len(job.labelled_rows)
    # The oracle conditions only on the few-shot head's support set. It overestimates a further label's gain
    # by the ratio of all labels to those, so the gain is divided by that ratio.
    gain_scale = len(state.unlabelled_rows) * pool_scale * (len(state.support_rows) + 1) / (label_count + 1)
    improvement_gains = [
        gain_scale * compute_candidate_accuracies(job, state, rows, graph, prefix) for prefix in prefixes
    ]
    discount = label_count / (label_count + _CORRECTION_HALF_LABELS)
    correction_gains = discount * ~job.match_correct_rows(state, state.pool_prior_probabilities)[rows]
    return PolicySample(_cast_tensors(graph, torch.float16), prefixes, correction_gains, improvement_gains)


def _cast_tensors[TupleT: (EnsembleInputs, CandidateGraph)](tensors: TupleT, dtype: torch.dtype) -> TupleT:
    return type(tensors)(*(tensor.to(dtype) for tensor in tensors))
