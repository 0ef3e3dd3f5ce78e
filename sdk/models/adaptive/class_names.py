"""The name prior: predictions from class names, weighted by how well the labels confirm them.

A zero-shot stage scores each image against the names in the image-text view, which is the last one, and
refines those scores on the pool. A second stage combines the result with the head's. C counts every class,
with or without a label.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sdk.models.adaptive import subspace
from sdk.models.adaptive.geometry import CONTEXT_WIDTH, AnchoredPoints, PoolGeometry
from sdk.models.adaptive.head import SoftLabelRefinement, compute_refined_evidence, fit_refinement
from sdk.models.layers import (
    apply_pairwise_layer,
    build_mlp,
    concatenate_features,
    count_rows,
    mix_matrices,
    normalize_weights,
)

_SCORE_WIDTH, _REFINED_WIDTH, _COMBINED_WIDTH = 2, 3, 4
_POOL_FEATURE_WIDTH, _JOB_FEATURE_WIDTH, _CLASS_FEATURE_WIDTH = CONTEXT_WIDTH + 4, CONTEXT_WIDTH + 16, 8
_HIDDEN_WIDTH, _PAIR_HIDDEN_WIDTH = 48, 16
_MIN_LOG_PROBABILITY = -16.0
_HALF_WEIGHT_LABELS = 40  # a class with this many labels gets half of the names' correction


class NamedImages(NamedTuple):
    """The name prior's inputs for q images."""

    coordinates: AnchoredPoints
    text_view: Tensor  # (q, D): the image-text view, as it was embedded
    probabilities: Tensor  # (q, C): the head's, which are 0 for a class with no label
    novelty: Tensor  # (q,): the head's probability of a class with no label


class NameScores(NamedTuple):
    """The label-independent state, apart from the zero-shot stage's refinement."""

    directions: Tensor  # (D, C): the names' embeddings, scaled so that the pool's scores have unit variance
    offsets: Tensor  # (C,): the pool's mean score for each name
    pool_features: Tensor  # (_POOL_FEATURE_WIDTH,)


class NameTrust(NamedTuple):
    """What the labels show about the names."""

    class_features: Tensor  # (C, _CLASS_FEATURE_WIDTH)
    job_features: Tensor  # (_JOB_FEATURE_WIDTH,)
    label_counts: Tensor  # (C,)
    supported_confidence: Tensor  # (C,): the factor of a prediction's confidence; 1 for a labelled class


class NamePriorFit(NamedTuple):
    scores: NameScores
    zero_shot_refinement: SoftLabelRefinement
    trust: NameTrust
    combined_refinement: SoftLabelRefinement


class NamePrior(nn.Module):
    """Fits to a pool, its class names and its labels, and predicts logits over every class."""

    def __init__(self) -> None:
        super().__init__()
        self.log_ridge = nn.Parameter(torch.tensor(0.5))
        self.initial_weights = nn.Parameter(torch.tensor([2.0, 0.5]))
        zero_shot_weights = [1.0, 0.3, 4.0, 2.0, 1.0]
        self.zero_shot_scorers = nn.ModuleList(
            _GatedScorer(zero_shot_weights, 1, _POOL_FEATURE_WIDTH) for _ in range(2)
        )
        self.combined_scorers = nn.ModuleList(
            _GatedScorer([0.0, 1.0, 0.0, 0.0] + [0.0] * width, _CLASS_FEATURE_WIDTH, _JOB_FEATURE_WIDTH)
            for width in (0, _REFINED_WIDTH)
        )

    def fit(
        self,
        pool: PoolGeometry,
        class_vectors: Tensor,
        landmarks: NamedImages,
        support: NamedImages,
        labels: Tensor,
        label_counts: Tensor,
    ) -> tuple[NamePriorFit, list[Tensor]]:
        """Fit to the names' `class_vectors` (C, D), and to the `support` images with `labels` (L, C).

        `labels` is one-hot, or zero in a row of padding. `label_counts` (C,) includes the labels that
        `support` omits. Also return the landmarks' logits (n, C) from each intermediate round.
        """
        view_weights = subspace.compute_label_free_weights(pool)
        gram = mix_matrices(view_weights, pool.similarity)

        def refine_logits(logits: Tensor) -> SoftLabelRefinement:
            return fit_refinement(pool, view_weights, gram, logits, self.log_ridge.exp())

        scores = self._fit_scores(pool, class_vectors, landmarks.text_view)
        initial_logits = _compute_scores(scores, landmarks.text_view) @ self.initial_weights
        first_logits = self._predict_zero_shot(0, scores, refine_logits(initial_logits), landmarks)
        refinement = refine_logits(first_logits)
        zero_shot = self._predict_zero_shot(1, scores, refinement, landmarks)
        support_logits = self._predict_zero_shot(1, scores, refinement, support)
        trust = _measure_trust(scores, landmarks, zero_shot, support_logits, labels, label_counts)
        combined = self._combine_logits(0, scores, trust, landmarks, zero_shot, [])
        fit = NamePriorFit(scores, refinement, trust, refine_logits(combined))
        return fit, [first_logits, zero_shot, combined]

    def predict(self, fit: NamePriorFit, images: NamedImages) -> Tensor:
        """Return the logits (q, C) of `images`."""
        zero_shot = self._predict_zero_shot(1, fit.scores, fit.zero_shot_refinement, images)
        refined = compute_refined_evidence(fit.combined_refinement, images.coordinates)
        return self._combine_logits(1, fit.scores, fit.trust, images, zero_shot, [refined])

    def _fit_scores(self, pool: PoolGeometry, class_vectors: Tensor, text_view: Tensor) -> NameScores:
        directions = (class_vectors - class_vectors.mean(0)).T
        cosines = text_view @ directions
        count = count_rows(cosines)
        offsets = cosines.mean(0) * count / (count + 2)  # the mean of a few images is mostly their own class
        scale = ((cosines - offsets).square().mean() + 1e-5).rsqrt()
        centred = scale * (cosines - offsets)
        soft_labels = (2 * centred).softmax(1)
        propagated = pool.diffusion @ soft_labels / pool.diffusion.sum(1, keepdim=True)
        features = [
            count_rows(class_vectors).rsqrt(),
            soft_labels.amax(1).mean(),
            (soft_labels * propagated).sum() / soft_labels.square().sum(),  # whether neighbours agree
            (scale * offsets).square().mean().tanh(),
        ]
        return NameScores(
            scale * directions, scale * offsets, torch.cat([pool.context, 2 * torch.stack(features)])
        )

    def _predict_zero_shot(
        self, round_index: int, scores: NameScores, refinement: SoftLabelRefinement, images: NamedImages
    ) -> Tensor:
        evidence = [
            _compute_scores(scores, images.text_view),
            compute_refined_evidence(refinement, images.coordinates),
        ]
        scorer = self.zero_shot_scorers[round_index]
        logits: Tensor = scorer(torch.cat(evidence, 2), refinement.class_sizes, scores.pool_features)
        return logits

    def _combine_logits(
        self,
        round_index: int,
        scores: NameScores,
        trust: NameTrust,
        images: NamedImages,
        zero_shot_logits: Tensor,
        refined_evidence: list[Tensor],
    ) -> Tensor:
        """Return the head's log-probabilities (q, C) plus a correction that fades as a class gains labels."""
        is_unlabelled = (trust.label_counts == 0).to(zero_shot_logits.dtype)
        novelty = images.novelty[:, None]
        beliefs = (1 - novelty) * images.probabilities + novelty * normalize_weights(is_unlabelled)
        log_beliefs = beliefs.clamp(min=1e-12).log().clamp(min=_MIN_LOG_PROBABILITY)
        zero_shot = zero_shot_logits.log_softmax(1).clamp(min=_MIN_LOG_PROBABILITY)
        centred_scores = _compute_scores(scores, images.text_view)[..., 0]
        evidence = torch.stack([log_beliefs / 4 + 1, zero_shot / 4 + 1, centred_scores / 2, 2 * beliefs], 2)
        correction: Tensor = self.combined_scorers[round_index](
            torch.cat([evidence, *refined_evidence], 2), trust.class_features, trust.job_features
        )
        weights = _HALF_WEIGHT_LABELS / (_HALF_WEIGHT_LABELS + trust.label_counts)
        return log_beliefs + weights * correction


class _GatedScorer(nn.Module):
    """Maps per-class evidence to logits, with evidence weights that depend on the job and on the image."""

    def __init__(self, initial_weights: list[float], class_width: int, job_width: int) -> None:
        super().__init__()
        self._evidence_width = width = len(initial_weights)
        self.weights = nn.Parameter(torch.tensor(initial_weights))
        self.job_network = build_mlp(job_width, _HIDDEN_WIDTH, _HIDDEN_WIDTH)
        self.summary_layer = nn.Linear(2 * width, _HIDDEN_WIDTH, bias=False)
        self.gate_layer = nn.Linear(_HIDDEN_WIDTH, width + 1 + _PAIR_HIDDEN_WIDTH)
        self.class_network = build_mlp(class_width + job_width, _HIDDEN_WIDTH, width + _PAIR_HIDDEN_WIDTH)
        self.pair_layer = nn.Linear(width, _PAIR_HIDDEN_WIDTH)
        self.correction = nn.Linear(_PAIR_HIDDEN_WIDTH, 1, bias=False)
        nn.init.zeros_(self.correction.weight)

    def forward(self, evidence: Tensor, class_features: Tensor, job_features: Tensor) -> Tensor:
        """Return the logits (q, C) for `evidence` (q, C, width)."""
        width = self._evidence_width
        best = (evidence @ self.weights[:, None]).softmax(1)
        summary = torch.cat([(best.mT @ evidence).squeeze(1), evidence.amax(1)], 1)
        hidden = (self.summary_layer(summary) + self.job_network(job_features)).relu()
        image_gates, gain, image_terms = self.gate_layer(hidden).split([width, 1, _PAIR_HIDDEN_WIDTH], 1)
        class_gates, class_terms = self.class_network(
            concatenate_features(class_features, job_features)
        ).split([width, _PAIR_HIDDEN_WIDTH], 1)
        weighted = (evidence * (self.weights + class_gates + image_gates[:, None])).sum(2)
        pair_hidden = apply_pairwise_layer(evidence, self.pair_layer, class_terms, image_terms).relu()
        logits: Tensor = (weighted + 3 * self.correction(pair_hidden).squeeze(2)) * 2 * gain.sigmoid()
        return logits


def compute_confidence(trust: NameTrust, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Return the confidence (q,) in each image's top class, and its probability (q,) of a labelled class."""
    top_probability, top_class = probabilities.max(1)
    is_labelled = (trust.label_counts > 0).to(probabilities.dtype)
    return top_probability * trust.supported_confidence[top_class], probabilities @ is_labelled


def _compute_scores(scores: NameScores, text_view: Tensor) -> Tensor:
    """Return each name's score (q, C, _SCORE_WIDTH), with and without centring on the pool."""
    raw = text_view @ scores.directions
    return torch.stack([raw - scores.offsets, raw], 2).clamp(-8.0, 8.0)


def _measure_trust(
    scores: NameScores,
    landmarks: NamedImages,
    landmark_logits: Tensor,
    support_logits: Tensor,
    labels: Tensor,
    label_counts: Tensor,
) -> NameTrust:
    """Compare the zero-shot logits with the `labels` (L, C), and with the head on the `landmarks`."""
    is_valid, counts, class_count = labels.sum(1, keepdim=True), labels.sum(0), count_rows(label_counts)
    label_count, is_labelled = counts.sum(), (label_counts > 0).to(labels.dtype)
    probabilities = support_logits.softmax(1) * is_valid
    predicted = (10 * support_logits).softmax(1) * is_valid
    hits = (predicted * labels).sum(0)
    log_ratios = ((class_count * probabilities + 0.05).log() * labels).sum(0)  # against chance
    pool_probabilities = landmark_logits.softmax(1)
    beliefs = (1 - landmarks.novelty[:, None]) * landmarks.probabilities
    overlap, sizes = (pool_probabilities * beliefs).sum(0), pool_probabilities.sum(0) + 0.5
    class_features = [
        is_labelled,
        2 * (label_counts + 1).rsqrt(),
        2 * hits / (counts + 0.5),
        (predicted.sum(0) - hits).tanh(),  # labels of other classes that the name claims
        (log_ratios / 3).tanh(),
        2 * overlap / sizes,
        2 * (pool_probabilities * landmarks.novelty[:, None]).sum(0) / sizes,
        (sizes * class_count / sizes.sum()).log().clamp(-3.0, 3.0) / 2,
    ]
    accuracy = hits.sum() / (label_count + 1)
    job_features = [
        (label_count + 1).rsqrt(),
        (class_count / (label_count + class_count)).sqrt(),
        is_labelled.mean(),
        accuracy,
        (label_count - hits.sum()) / (label_count + 1),
        (log_ratios.sum() / 8).tanh(),
        log_ratios.sum() / (label_count + 2) / (class_count + 1).log(),
        overlap.sum() / (beliefs.sum() + 1),
        landmarks.novelty.mean(),
        beliefs.amax(1).mean(),
        pool_probabilities.amax(1).mean(),
        (counts == 1).sum() / (label_count + 1),
    ]
    return NameTrust(
        torch.stack(class_features, 1),
        torch.cat([scores.pool_features, 2 * torch.stack(job_features)]),
        label_counts,
        is_labelled.maximum(accuracy.maximum(1 / class_count)),
    )
