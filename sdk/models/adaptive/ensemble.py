"""The default head's final stage: the few-shot head and the classical classifiers, weighted by performance.

The few-shot head is the most accurate on a job's first labels, and uses a bounded number of labels. The
classical classifiers use all of them. Every input of the networks here is a probability, a ratio or a bounded
function of a count, so a job far larger than any training job still gives inputs in the training range.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sdk.models.adaptive import classifiers
from sdk.models.adaptive.classifiers import DiscriminantFit, LabelStatistics, NearestNeighbours, RidgeFit
from sdk.models.adaptive.geometry import PROXIMITY_WIDTH
from sdk.models.adaptive.head import JOB_FEATURE_WIDTH
from sdk.models.layers import (
    apply_pairwise_layer,
    build_mlp,
    concatenate_features,
    count_rows,
    normalize_weights,
)

# The few-shot head, the discriminant, ridge regression, and nearest neighbours at two scales.
_CLASSIFIER_COUNT = 5
_PAIR_FEATURE_WIDTH = _CLASSIFIER_COUNT + 3
_IMAGE_FEATURE_WIDTH = PROXIMITY_WIDTH + 7
_LABEL_DISTANCE_INDEX = PROXIMITY_WIDTH + 4  # of the centred log-distance to the nearest label
_CLASS_FEATURE_WIDTH = 3
_PROGRESS_WIDTH = JOB_FEATURE_WIDTH + 6
_PERFORMANCE_WIDTH = 5 * _CLASSIFIER_COUNT + 4
_PAIR_HIDDEN_WIDTH, _IMAGE_HIDDEN_WIDTH = 24, 64

_MAX_VALIDATION_LABELS = 256  # labelled images on which each classifier is evaluated by leave-one-out
_MIN_LOG_PROBABILITY = -20.0  # so that no single classifier can exclude a class, even among thousands
_IDENTICAL_COSINE = 1 - 1e-5  # at or above this, two embeddings are treated as the same image
_EM_STEPS = 8
_PSEUDO_COUNT = 0.5  # the Jeffreys prior on each class's frequency


class EnsembleInputs(NamedTuple):
    """The ensemble's inputs for q images."""

    features: Tensor  # (q, k): coordinates in the pool's subspace
    few_shot_logits: Tensor  # (q, C + 1): with the null class at index 0
    proximity: Tensor  # (q, PROXIMITY_WIDTH)


class EnsembleContext(NamedTuple):
    """The fitted features that all images share."""

    class_features: Tensor  # (C, _CLASS_FEATURE_WIDTH): the last is the log of the class prior times C
    job_features: Tensor  # (_PROGRESS_WIDTH + _PERFORMANCE_WIDTH,)
    mean_log_distance: Tensor  # (1,): from an unlabelled landmark to its nearest labelled image


class EnsembleState(NamedTuple):
    """The result of fitting the ensemble to a set of labels."""

    label_statistics: LabelStatistics
    ridge: RidgeFit
    discriminant: DiscriminantFit
    context: EnsembleContext


class EnsembleLogits(NamedTuple):
    """The ensemble's output logits for q images."""

    pool_prior: Tensor  # (q, C): class logits under the pool's class frequencies
    uniform_prior: Tensor  # (q, C): class logits under equal class frequencies
    novelty: Tensor  # (q,): the logit that an image from any source belongs to no labelled class
    pool_novelty: Tensor  # (q,): the same logit for an image from the pool


class EnsembleEvidence(NamedTuple):
    """The classifiers' outputs for q images, before they are combined."""

    log_probabilities: Tensor  # (q, C, _CLASSIFIER_COUNT)
    pair_features: Tensor  # (q, C, _PAIR_FEATURE_WIDTH): bounded forms of those and of the raw scores
    image_features: Tensor  # (q, _IMAGE_FEATURE_WIDTH)


class EnsembleHead(nn.Module):
    """Fits the classical classifiers to all labels, and combines them with the few-shot head."""

    def __init__(self) -> None:
        super().__init__()
        self.log_ridge = nn.Parameter(torch.tensor(-1.0))
        # One inverse temperature for each classifier other than the few-shot head.
        self.log_scales = nn.Parameter(torch.tensor([0.4, 12.0, 12.0, 3.0]).log())
        self.regularisers = nn.ModuleList(build_mlp(_PROGRESS_WIDTH, 16, 2) for _ in range(2))
        self.combiners = nn.ModuleList(_EvidenceCombiner() for _ in range(2))
        self.reviewer = _LabelErrorDetector()

    def fit(
        self,
        landmarks: EnsembleInputs,
        landmark_weights: Tensor,
        features: Tensor,
        targets: Tensor,
        few_shot_job_features: Tensor,
        support_count: Tensor,
    ) -> tuple[EnsembleState, EnsembleLogits, EnsembleEvidence]:
        """Fit in two passes to the labelled `features` (L, k) with class indices `targets` (L,).

        `landmark_weights` (n,) reweights `landmarks` to a uniform sample of the pool. The few-shot head used
        `support_count` of the labels, and gave `few_shot_job_features` (JOB_FEATURE_WIDTH,). Return the
        state, the landmarks' logits from the first pass, and their evidence from the second.
        """
        statistics = classifiers.compute_label_statistics(features, targets, landmarks.few_shot_logits[0, 1:])
        counts = statistics.counts
        neighbours = classifiers.find_neighbours(statistics, landmarks.features)
        # A landmark that is identical to a labelled image counts as a label only.
        is_unlabelled = (neighbours.cosines[:, :1] < _IDENTICAL_COSINE).to(features.dtype)
        progress = torch.cat(
            [few_shot_job_features, _compute_progress_features(counts, support_count, is_unlabelled)]
        )
        ridge = classifiers.fit_ridge(statistics, self.log_ridge.exp() + 0.02)
        mean_log_distance = (
            normalize_weights(is_unlabelled, 0) * _compute_log_distance(neighbours.cosines[:, :1])
        ).sum(0)
        label_frequency = normalize_weights(counts) * count_rows(counts)
        count_features = torch.stack([counts.rsqrt(), (label_frequency.log() / 3).tanh()], 1)

        def fit_pass(
            pass_index: int, soft_labels: Tensor, log_prior: Tensor
        ) -> tuple[EnsembleState, EnsembleEvidence]:
            label_weight, shrinkage = (2.5 * self.regularisers[pass_index](progress).tanh()).exp()
            discriminant = classifiers.fit_discriminant(
                statistics, landmarks.features, soft_labels * is_unlabelled, 3 * label_weight, shrinkage
            )
            class_features = concatenate_features(count_features, log_prior[:, None])
            context = EnsembleContext(class_features, progress, mean_log_distance)
            state = EnsembleState(statistics, ridge, discriminant, context)
            evidence = self._compute_evidence(state, landmarks, neighbours)
            rows = slice(_MAX_VALIDATION_LABELS)
            performance = self._measure_performance(
                state, evidence, is_unlabelled, features[rows], targets[rows]
            )
            context = context._replace(job_features=torch.cat([progress, performance]))
            return state._replace(context=context), evidence

        state, evidence = fit_pass(0, landmarks.few_shot_logits.softmax(1)[:, 1:], 0 * counts)
        first_logits: EnsembleLogits = self.combiners[0](evidence, state.context)
        known = (-first_logits.pool_novelty).sigmoid()[:, None]
        landmark_labels = _encode_one_hot(neighbours.classes[:, 0], counts) * (1 - is_unlabelled)
        log_prior = _estimate_log_prior(
            first_logits.uniform_prior,
            landmark_weights[:, None] * known * is_unlabelled,
            landmark_weights @ landmark_labels,
        )
        state, evidence = fit_pass(1, (first_logits.uniform_prior + log_prior).softmax(1) * known, log_prior)
        return state, first_logits, evidence

    def predict(self, state: EnsembleState, images: EnsembleInputs) -> EnsembleLogits:
        """Return the logits of `images` under the fitted `state`."""
        neighbours = classifiers.find_neighbours(state.label_statistics, images.features)
        return self.combine_evidence(state, self._compute_evidence(state, images, neighbours))

    def combine_evidence(self, state: EnsembleState, evidence: EnsembleEvidence) -> EnsembleLogits:
        """Return the final logits for `evidence`, which was computed under `state`."""
        logits: EnsembleLogits = self.combiners[1](evidence, state.context)
        return logits

    def review_labels(
        self,
        state: EnsembleState,
        features: Tensor,
        labels: Tensor,
        few_shot_means: Tensor,
        few_shot_error_logits: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (r,) that each of r labels is wrong, and leave-one-out class logits (r, C).

        `features` is (r, k) and `labels` is one-hot (r, C). `few_shot_means` (r, C) and
        `few_shot_error_logits` (r,) are the few-shot head's leave-one-out results.
        """
        classical, log_distance = self._predict_leave_one_out(state, features, labels)
        few_shot = (10 * few_shot_means).log_softmax(1).clamp(min=_MIN_LOG_PROBABILITY)
        log_probabilities = torch.cat([few_shot[..., None], classical], 2)
        label_features = torch.stack(
            [few_shot_error_logits.clamp(-8, 8) / 4, log_distance - state.context.mean_log_distance], 1
        )
        logits: tuple[Tensor, Tensor] = self.reviewer(
            log_probabilities, labels, label_features, state.context
        )
        return logits

    def _compute_log_probabilities(
        self, distances: Tensor, scores: Tensor, neighbours: NearestNeighbours
    ) -> Tensor:
        """Return the classical classifiers' log-probabilities (q, C, _CLASSIFIER_COUNT - 1).

        `distances` (q, C) come from the discriminant, and `scores` (q, C) from the ridge regression.
        """
        distance_scale, score_scale, *powers = self.log_scales.exp()
        smoothing = 0.01 / count_rows(scores.T)  # the probability of a class that no neighbour has
        logits = [(-distance_scale * distances).log_softmax(1), (score_scale * scores).log_softmax(1)]
        for power in powers:
            logits.append((classifiers.compute_neighbour_votes(neighbours, power, scores) + smoothing).log())
        return torch.stack(logits, 2).clamp(min=_MIN_LOG_PROBABILITY)

    def _compute_evidence(
        self, state: EnsembleState, images: EnsembleInputs, neighbours: NearestNeighbours
    ) -> EnsembleEvidence:
        distances = classifiers.compute_distances(state.discriminant, images.features)
        scores = images.features @ state.ridge.weights
        few_shot = images.few_shot_logits[:, 1:].log_softmax(1).clamp(min=_MIN_LOG_PROBABILITY)
        log_probabilities = torch.cat(
            [few_shot[..., None], self._compute_log_probabilities(distances, scores, neighbours)], 2
        )
        relative_distances = (2 * (distances / state.discriminant.mean_distance + 0.05).log()).clamp(max=4)
        raw_features = torch.stack(
            [relative_distances, 2 * scores.clamp(-1.0, 1.5), 2 * log_probabilities[..., 1].exp()], 2
        )
        log_distances = _compute_log_distance(neighbours.cosines)
        image_features = [
            (images.few_shot_logits[:, 0] - images.few_shot_logits[:, 1:].logsumexp(1)).clamp(-9, 9) / 3,
            2 * images.features.square().sum(1) - 1,  # the squared norm of the projection on the subspace
            relative_distances.amin(1),
            log_distances[:, 0] / 2,
            (log_distances[:, 0] - state.context.mean_log_distance).clamp(-3, 3),
            (log_distances[:, 1] - log_distances[:, 0]).tanh(),
            (log_distances[:, -1] - log_distances[:, 0]).tanh(),
        ]
        return EnsembleEvidence(
            log_probabilities,
            torch.cat([_compress_log_probabilities(log_probabilities), raw_features], 2),
            concatenate_features(images.proximity, torch.stack(image_features, 1)),
        )

    def _predict_leave_one_out(
        self, state: EnsembleState, features: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Predict each of the labelled `features` (r, k), with one-hot `labels` (r, C), from the others.

        Return the classical classifiers' log-probabilities (r, C, _CLASSIFIER_COUNT - 1), and the
        log-distance (r,) to the nearest other labelled image.
        """
        neighbours = classifiers.find_neighbours(state.label_statistics, features, leave_one_out=True)
        distances = classifiers.compute_leave_one_out_distances(state.discriminant, features, labels)
        scores = classifiers.compute_leave_one_out_scores(state.ridge, features, labels)
        log_probabilities = self._compute_log_probabilities(distances, scores, neighbours)
        return log_probabilities, _compute_log_distance(neighbours.cosines[:, 0])

    def _measure_performance(
        self,
        state: EnsembleState,
        landmark_evidence: EnsembleEvidence,
        is_unlabelled: Tensor,
        features: Tensor,
        targets: Tensor,
    ) -> Tensor:
        """Return features (_PERFORMANCE_WIDTH,) that describe how well each classifier performs.

        They are its leave-one-out accuracy and confidence on `features` (r, k) with `targets` (r,), and its
        confidence and agreement with the others on the landmarks that `is_unlabelled` (n, 1) marks.
        """
        counts = state.label_statistics.counts
        labels = _encode_one_hot(targets, counts)
        # Leave-one-out always fails on the only label of a class, so such labels are excluded.
        is_testable = (labels @ counts > 1).to(labels.dtype)
        label_weights = is_testable / (is_testable.sum() + 4)
        log_probabilities = self._predict_leave_one_out(state, features, labels)[0]
        probabilities = log_probabilities.exp()
        likelihood = label_weights @ (probabilities * labels[..., None]).sum(1)
        confidence = label_weights @ probabilities.amax(1)
        logits = torch.cat([log_probabilities, log_probabilities[..., :2].sum(2, keepdim=True)], 2)
        accuracy = label_weights @ ((logits * labels[..., None]).sum(1) >= logits.amax(1)).to(logits.dtype)
        tested_weight = label_weights.sum()[None]

        pool_probabilities = landmark_evidence.log_probabilities.exp()
        pool_weights = normalize_weights(is_unlabelled[:, 0])
        consensus = landmark_evidence.log_probabilities.mean(2).softmax(1)
        agreement = pool_weights @ (consensus[:, None] @ pool_probabilities)[:, 0]
        errors = 1 - torch.cat([likelihood, confidence, agreement, pool_weights @ pool_probabilities.amax(1)])
        distance_features = torch.cat(
            [state.context.mean_log_distance / 2, state.discriminant.mean_distance.log() / 2 - 2]
        )
        # A class with no label appears as an upper tail in the distances to the nearest label.
        deviations = landmark_evidence.image_features[:, _LABEL_DISTANCE_INDEX]
        tail_features = (
            ((pool_weights @ deviations.square() + 1e-4).log() / 2 + 1)[None],
            3 * (pool_weights @ deviations.relu().square())[None].tanh(),
        )
        log_error_rates = (tested_weight - accuracy + 0.01).clamp(min=0.01).log() / 1.5 + 1
        return torch.cat(
            [
                (errors.clamp(min=0) + 0.01).log() / 1.5 + 1,
                distance_features,
                log_error_rates,
                2 * accuracy[-1:] - 1,
                tested_weight,
                *tail_features,
            ]
        )


class _EvidenceCombiner(nn.Module):
    """A gating network that combines the classifiers' evidence, with weights that all classes share."""

    def __init__(self) -> None:
        super().__init__()
        width, pair_width = _IMAGE_HIDDEN_WIDTH, _PAIR_HIDDEN_WIDTH
        self.classifier_weights = nn.Parameter(torch.tensor([0.3, 0.6, 0.15, 0.05, 0.05]))
        self.job_projection = build_mlp(_PROGRESS_WIDTH + _PERFORMANCE_WIDTH, width, width)
        self.image_projection = nn.Linear(
            3 * _PAIR_FEATURE_WIDTH + _CLASS_FEATURE_WIDTH + _IMAGE_FEATURE_WIDTH + 1, width
        )
        self.gating_network = build_mlp(width, width, _CLASSIFIER_COUNT + 4 + pair_width)
        self.pair_projection = nn.Linear(_PAIR_FEATURE_WIDTH, pair_width)
        self.class_projection = nn.Linear(_CLASS_FEATURE_WIDTH, pair_width, bias=False)
        self.correction = nn.Linear(pair_width, 2, bias=False)
        nn.init.zeros_(self.correction.weight)

    def forward(self, evidence: EnsembleEvidence, context: EnsembleContext) -> EnsembleLogits:
        log_probabilities, pair_features, image_features = evidence
        log_prior = context.class_features[:, -1]
        class_features = concatenate_features(context.class_features[:, :-1], log_prior[:, None] / 2)
        consensus = (log_probabilities @ self.classifier_weights[:, None]).squeeze(2)
        best = consensus.softmax(1)
        second_best = (consensus - 40 * best).softmax(1)
        top_two = (torch.stack([best, second_best], 1) @ pair_features).flatten(1)
        log_impurity = (1.01 - best.square().sum(1, keepdim=True)).log() / 2 + 1
        summary = concatenate_features(
            top_two, pair_features.amax(1), best @ class_features, image_features, log_impurity
        )
        hidden = (self.image_projection(summary) + self.job_projection(context.job_features)).relu()
        gates, prior_gate, novelty, image_terms, gain = self.gating_network(hidden).split(
            [_CLASSIFIER_COUNT, 1, 2, _PAIR_HIDDEN_WIDTH, 1], 1
        )
        pair_hidden = apply_pairwise_layer(
            pair_features, self.pair_projection, self.class_projection(class_features), image_terms
        ).relu()
        correction, prior_correction = self.correction(pair_hidden).unbind(2)
        weighted = (log_probabilities @ (self.classifier_weights + gates / 4)[..., None]).squeeze(2)
        uniform_prior = (2 * correction + weighted) * (2 * (gain / 2).tanh()).exp()
        pool_prior = uniform_prior + (1 + prior_gate / 2) * log_prior + prior_correction
        return EnsembleLogits(pool_prior, uniform_prior, *(3 * novelty - 3).unbind(1))


class _LabelErrorDetector(nn.Module):
    """Predicts whether a label is wrong, from the leave-one-out predictions for its image."""

    def __init__(self) -> None:
        super().__init__()
        job_width = _PROGRESS_WIDTH + _PERFORMANCE_WIDTH
        label_width = 2 * _CLASSIFIER_COUNT + 2 * _CLASS_FEATURE_WIDTH + 3
        self.classifier_weights = nn.Parameter(torch.tensor([0.4, 0.3, 0.3, 0.1, 0.1]))
        self.gates = build_mlp(job_width, 16, _CLASSIFIER_COUNT)
        self.job_projection = nn.Linear(job_width, _IMAGE_HIDDEN_WIDTH, bias=False)
        self.label_projection = nn.Linear(label_width, _IMAGE_HIDDEN_WIDTH)
        self.error_logit_network = build_mlp(_IMAGE_HIDDEN_WIDTH, 32, 1)

    def forward(
        self, log_probabilities: Tensor, labels: Tensor, label_features: Tensor, context: EnsembleContext
    ) -> tuple[Tensor, Tensor]:
        """Return the error logits (r,) and the class logits (r, C).

        `log_probabilities` is (r, C, _CLASSIFIER_COUNT), `labels` is (r, C), and `label_features` is (r, 2).
        """
        weights = self.classifier_weights + self.gates(context.job_features) / 4
        logits = (log_probabilities @ weights[:, None])[..., 0]
        best_other = (logits - 1e3 * labels).softmax(1) * (1 - labels)
        class_pair = torch.stack([labels, best_other], 1)
        label_score = _compress_log_probabilities((logits.log_softmax(1) * labels).sum(1, keepdim=True))
        features = concatenate_features(
            (class_pair @ _compress_log_probabilities(log_probabilities)).flatten(1),
            (class_pair @ context.class_features).flatten(1),
            label_features,
            label_score,
        )
        hidden = (self.label_projection(features) + self.job_projection(context.job_features)).relu()
        return 3 * self.error_logit_network(hidden)[:, 0] - 3, logits


def _estimate_log_prior(logits: Tensor, weights: Tensor, labelled_counts: Tensor) -> Tensor:
    """Return the log (C,) of each class's frequency in the pool times C, by the EM of Saerens et al.

    `logits` (n, C) assume a uniform prior, and `weights` (n, 1) are those of the unlabelled landmarks.
    `labelled_counts` (C,) are the weighted counts of the labelled landmarks.
    """
    likelihood, prior = logits.softmax(1) + 1e-8, torch.ones_like(labelled_counts)[None]
    for _ in range(_EM_STEPS):
        expected_counts = prior * ((weights.T / (prior @ likelihood.T)) @ likelihood)
        frequencies = normalize_weights(expected_counts + labelled_counts + _PSEUDO_COUNT)
        prior = frequencies * count_rows(labelled_counts)
    return prior[0].log()


def _compute_progress_features(counts: Tensor, support_count: Tensor, is_unlabelled: Tensor) -> Tensor:
    """Return bounded features (6,) of the label `counts` (C,) and the mask `is_unlabelled` (n, 1)."""
    label_count, class_count = counts.sum(), count_rows(counts)
    new_class_probability = (counts == 1).sum() / label_count  # the Good-Turing estimate
    features = [
        # Both counts are clamped to their largest values in training.
        2 * label_count.clamp(max=2500).rsqrt().sqrt(),
        class_count.clamp(max=1000).rsqrt(),
        (class_count / label_count).sqrt(),
        new_class_probability.sqrt(),
        (support_count / label_count).clamp(min=0.15),
        (1 - is_unlabelled.mean()).clamp(min=0).sqrt(),
    ]
    return 2 * torch.stack(features) - 1


def _encode_one_hot(targets: Tensor, class_template: Tensor) -> Tensor:
    """One-hot encode `targets` (r,) as (r, C). `class_template` is any (C,) tensor."""
    classes = torch.arange(class_template.shape[0], device=class_template.device)
    return (targets[:, None] == classes).to(class_template.dtype)


def _compute_log_distance(cosines: Tensor) -> Tensor:
    return ((1 - cosines).clamp(0.0, 1.5) + 0.003).log()


def _compress_log_probabilities(log_probabilities: Tensor) -> Tensor:
    return 1 - (1 - log_probabilities.clamp(max=0)).log()
