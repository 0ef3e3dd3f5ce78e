"""The few-shot head: kernel regression on a bounded support set, refined with the pool's soft labels."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdk.models.adaptive.geometry import CONTEXT_WIDTH, PROXIMITY_WIDTH, AnchoredPoints, PoolGeometry
from sdk.models.layers import (
    apply_pairwise_layer,
    build_mlp,
    concatenate_features,
    create_identity_like,
    gather_diagonal,
    invert_matrix,
    mix_matrices,
    normalize_weights,
    select_view_parameters,
    solve_conjugate_gradients,
)

JOB_FEATURE_WIDTH = CONTEXT_WIDTH + 5

_DIRECT_WIDTH = 4  # evidence features of a class that come from its labelled images
_REFINED_WIDTH = 3  # evidence features of a class that come from the landmarks' soft labels
_HIDDEN_WIDTH = 32
_REFINEMENT_ROUNDS = 3  # each round costs as much as the regression
_SOLVER_STEPS = 6  # enough for the few dominant directions that separate classes


class KernelRegression(NamedTuple):
    """A Gaussian-process regression from the labelled images to their classes."""

    cosine_weights: Tensor  # (V,): the weight of each view's cosine kernel in the mixture
    graph_weight: Tensor  # (1,): the weight of the diffusion kernel in the mixture
    support_points: Tensor  # (V, D, L)
    support_diffusion: Tensor  # (n, L)
    precision: Tensor  # (L, L): the inverse of the kernel matrix plus noise
    weighted_labels: Tensor  # (L, C): one-hot labels, each scaled by its estimated reliability
    class_features: Tensor  # (C, 2)
    job_features: Tensor  # (JOB_FEATURE_WIDTH,): the pool's context, and the labelling progress


class SoftLabelRefinement(NamedTuple):
    """Per-class statistics of the landmarks' soft labels."""

    directions: Tensor  # (V, D, 2 C): prototypes, followed by discriminants
    propagated_labels: Tensor  # (n, C): the soft labels after diffusion
    class_sizes: Tensor  # (C, 1): the square root of each class's size relative to the largest


class FewShotFit(NamedTuple):
    """The result of fitting the few-shot head to a pool and its labels."""

    regression: KernelRegression
    refinement: SoftLabelRefinement
    noise_logits: Tensor  # (L,): how much the regression down-weights each label
    leave_one_out_means: Tensor  # (L, C): each labelled image's prediction from the other labels
    intermediate_logits: list[Tensor]  # (n, C) for the landmarks, before each round of refinement


class FewShotHead(nn.Module):
    """Fits to a pool and its labels, then predicts logits for any image, with the null class at index 0."""

    def __init__(self, view_count: int) -> None:
        super().__init__()
        self.kernel_prior = nn.Parameter(torch.zeros(1 + view_count))
        self.kernel_evidence = build_mlp(3 + JOB_FEATURE_WIDTH - 1, 16, 1)
        self.view_weight_exponent = nn.Parameter(torch.tensor(0.5))
        self.log_noise = nn.Parameter(torch.tensor(-2.0))
        self.log_ridge = nn.Parameter(torch.tensor(0.5))
        self.label_noise_network = build_mlp(4 + JOB_FEATURE_WIDTH, 16, 1)
        self.calibration = nn.Linear(1, 1)  # maps a noise logit to the logit that the label is wrong
        nn.init.ones_(self.calibration.weight)
        self.classifiers = nn.ModuleList([_EvidenceClassifier(_DIRECT_WIDTH, 2)])
        self.classifiers.extend(
            _EvidenceClassifier(_DIRECT_WIDTH + _REFINED_WIDTH, 3) for _ in range(_REFINEMENT_ROUNDS)
        )

    @property
    def noise_variance(self) -> Tensor:
        """The scalar observation noise of the regression."""
        return self.log_noise.exp() + 0.02

    def fit(
        self, pool: PoolGeometry, landmarks: AnchoredPoints, support: AnchoredPoints, labels: Tensor
    ) -> FewShotFit:
        """Fit to the L `support` images with one-hot `labels` (L, C), then refine on `landmarks`."""
        regression, noise_logits, leave_one_out_means = self._fit_regression(pool, support, labels)
        evidence, features = _compute_direct_evidence(regression, landmarks)
        weights = normalize_weights(regression.cosine_weights)
        gram = mix_matrices(weights, pool.similarity)
        logits = [self.classifiers[0](evidence, regression.class_features, features, regression.job_features)]
        for classifier in self.classifiers[1:-1]:
            refinement = fit_refinement(pool, weights, gram, logits[-1], self.log_ridge.exp())
            logits.append(
                _compute_refined_logits(classifier, regression, refinement, landmarks, evidence, features)
            )
        refinement = fit_refinement(pool, weights, gram, logits[-1], self.log_ridge.exp())
        return FewShotFit(regression, refinement, noise_logits, leave_one_out_means, logits)

    def predict(
        self, regression: KernelRegression, refinement: SoftLabelRefinement, queries: AnchoredPoints
    ) -> Tensor:
        """Return the logits (q, C) of `queries`."""
        evidence, features = _compute_direct_evidence(regression, queries)
        classifier = self.classifiers[-1]
        return _compute_refined_logits(classifier, regression, refinement, queries, evidence, features)

    def compute_error_logits(self, fit: FewShotFit) -> Tensor:
        """Return the logits (L - 1,) that each label in `fit` is wrong, omitting the padding row."""
        logits: Tensor = self.calibration(fit.noise_logits[1:, None].detach())[:, 0]
        return logits

    def _fit_regression(
        self, pool: PoolGeometry, support: AnchoredPoints, labels: Tensor
    ) -> tuple[KernelRegression, Tensor, Tensor]:
        """Return the regression, the noise logits (L,) and the leave-one-out means (L, C)."""
        is_valid, counts = labels.sum(1), labels.sum(0)
        diffusion = support.interpolate_values(pool.diffusion).T * is_valid
        points = support.points.mT * is_valid
        kernels = torch.cat([support.interpolate_values(diffusion)[None], support.points @ points])
        identity = create_identity_like(kernels)
        kernels = kernels * (is_valid[:, None] * (1 - identity))
        job_features = torch.cat([pool.context, _compute_progress_features(counts)])

        alignment = concatenate_features(_measure_kernel_alignment(kernels, labels), job_features)
        logits = select_view_parameters(self.kernel_prior, kernels) + self.kernel_evidence(alignment)[:, 0]
        view_logits = self.view_weight_exponent * (pool.view_weights + 1e-3).log()
        weights = (logits + functional.pad(view_logits, (1, 0))).softmax(0)
        kernel = mix_matrices(weights, kernels) + (1 + self.noise_variance) * identity

        means, variance = _predict_leave_one_out(invert_matrix(kernel), labels)
        label_score = (means * labels).sum(1)
        best_other_score = (means * (1 - labels)).amax(1)
        mean_margin = normalize_weights(is_valid) @ (8 * (label_score - best_other_score)).tanh()
        job_features = torch.cat([job_features, mean_margin[None]])
        inverse_count = (labels @ counts + 1e-3).clamp(min=1).reciprocal()
        label_features = torch.stack([3 * label_score, 3 * best_other_score, variance, inverse_count], 1)
        noise_logits = self.label_noise_network(concatenate_features(label_features, job_features))[:, 0] - 3
        precision = invert_matrix(kernel + identity * (2 * noise_logits.clamp(max=4).exp()))
        weighted_labels = labels * (-noise_logits).sigmoid()[:, None]

        class_features = torch.stack([(counts + 1).rsqrt(), weighted_labels.sum(0) / counts.clamp(min=1)], 1)
        regression = KernelRegression(
            cosine_weights=weights[1:],
            graph_weight=weights[:1],
            support_points=points,
            support_diffusion=diffusion,
            precision=precision,
            weighted_labels=weighted_labels,
            class_features=class_features,
            job_features=job_features,
        )
        return regression, noise_logits, means


class _EvidenceClassifier(nn.Module):
    """Maps per-class evidence to logits, with weights that all classes share."""

    def __init__(self, evidence_width: int, class_feature_width: int) -> None:
        super().__init__()
        summary_width = 2 * evidence_width + PROXIMITY_WIDTH + 1 + JOB_FEATURE_WIDTH
        self.evidence_weights = nn.Parameter(torch.full((evidence_width,), 1.0 / evidence_width))
        self.evidence_projection = nn.Linear(evidence_width, _HIDDEN_WIDTH)
        self.class_projection = nn.Linear(class_feature_width, _HIDDEN_WIDTH, bias=False)
        self.image_projection = build_mlp(summary_width, _HIDDEN_WIDTH, _HIDDEN_WIDTH + 2)
        self.correction = nn.Linear(_HIDDEN_WIDTH, 1, bias=False)
        nn.init.zeros_(self.correction.weight)

    def forward(
        self, evidence: Tensor, class_features: Tensor, image_features: Tensor, job_features: Tensor
    ) -> Tensor:
        """Return the logits (q, C) for `evidence` (q, C, evidence_width).

        `class_features` is (C, class_feature_width), `image_features` is (q, PROXIMITY_WIDTH + 1), and
        `job_features` is (JOB_FEATURE_WIDTH,).
        """
        is_null = torch.arange(evidence.shape[1], device=evidence.device) == 0
        evidence = evidence * ~is_null[:, None]
        # A product with a one-column matrix runs ten times faster than a product with a vector.
        scores = (evidence @ (10 * self.evidence_weights[:, None])).squeeze(2)
        top_evidence = (scores.softmax(1)[:, None] @ evidence)[:, 0]
        summary = self.image_projection(
            concatenate_features(3 * top_evidence, 3 * evidence.amax(1), image_features, job_features)
        )
        hidden = apply_pairwise_layer(
            3 * evidence, self.evidence_projection, self.class_projection(class_features), summary[:, 2:]
        )
        logits = scores * (1 + summary[:, 1:2].tanh()) + 3 * self.correction(hidden.relu()).squeeze(2)
        log_normaliser = logits.masked_fill(is_null, -30).logsumexp(1, keepdim=True)
        return torch.where(is_null, 3 * summary[:, :1], logits - log_normaliser)


def fit_refinement(
    pool: PoolGeometry, view_weights: Tensor, gram: Tensor, logits: Tensor, penalty: Tensor
) -> SoftLabelRefinement:
    """Summarise the landmarks' `logits` (n, C) under the kernel `gram` (n, n) of `view_weights` (V,)."""
    soft_labels = logits.softmax(1)
    memberships = normalize_weights(soft_labels, 0)
    prototypes = memberships * ((gram @ memberships * memberships).sum(0) + 1e-4).rsqrt()
    # Ridge regression onto the soft labels finds the directions that separate the classes.
    # This gives the head a usable metric in pools where neighbours do not share a class.
    ones = torch.ones_like(gram[:1])  # a product sums columns faster
    discriminants = solve_conjugate_gradients(
        lambda x: gram @ x + penalty * x,
        soft_labels - soft_labels.mean(0),
        _SOLVER_STEPS,
        lambda x: ones @ x,
    )
    directions = pool.points.mT @ torch.cat([prototypes, discriminants], 1)
    propagated = pool.diffusion @ soft_labels / pool.diffusion.sum(1, keepdim=True)
    sizes = soft_labels.mean(0) / soft_labels.mean(0).amax(0)
    weighted_directions = view_weights[:, None, None] * directions
    return SoftLabelRefinement(weighted_directions, propagated, sizes.sqrt()[:, None])


def compute_refined_evidence(refinement: SoftLabelRefinement, images: AnchoredPoints) -> Tensor:
    """Return the prototype, discriminant and propagated scores (q, C, _REFINED_WIDTH) of `images`."""
    linear = (images.points @ refinement.directions).sum(0).view(images.anchors.shape[0], 2, -1).unbind(1)
    return torch.stack([*linear, images.interpolate_values(refinement.propagated_labels)], dim=2)


def compute_kernel(
    pool: PoolGeometry, regression: KernelRegression, rows: AnchoredPoints, columns: AnchoredPoints
) -> Tensor:
    """Return the fitted kernel (a, b) between the a images in `rows` and the b images in `columns`."""
    cosine = mix_matrices(regression.cosine_weights, rows.points @ columns.points.mT)
    diffusion = rows.interpolate_values(columns.interpolate_values(pool.diffusion).T)
    return cosine + regression.graph_weight * diffusion


def compute_support_kernels(regression: KernelRegression, images: AnchoredPoints) -> tuple[Tensor, Tensor]:
    """Return the cosine and diffusion terms, each (q, L), of the kernel from `images` to the support set."""
    cosine = mix_matrices(regression.cosine_weights, images.points @ regression.support_points)
    return cosine, regression.graph_weight * images.interpolate_values(regression.support_diffusion)


def _compute_direct_evidence(regression: KernelRegression, images: AnchoredPoints) -> tuple[Tensor, Tensor]:
    """Return the evidence (q, C, _DIRECT_WIDTH) and the image features (q, PROXIMITY_WIDTH + 1).

    The last image feature is the posterior variance.
    """
    cosine, diffusion = compute_support_kernels(regression, images)
    kernel, labels = cosine + diffusion, regression.weighted_labels
    coefficients = kernel @ regression.precision
    evidence = [
        coefficients @ labels,
        cosine @ normalize_weights(labels, 0) / regression.cosine_weights.sum(),
        diffusion @ normalize_weights(labels, 0) / regression.graph_weight,
        ((10 * kernel).exp() @ labels + 1).log() / 10,  # a soft nearest neighbour
    ]
    variance = 1 - (coefficients * kernel).sum(1, keepdim=True)
    return torch.stack(evidence, dim=2), concatenate_features(images.proximity, variance)


def _compute_refined_logits(
    classifier: nn.Module,
    regression: KernelRegression,
    refinement: SoftLabelRefinement,
    images: AnchoredPoints,
    direct_evidence: Tensor,
    image_features: Tensor,
) -> Tensor:
    """Append the evidence from `refinement` to `direct_evidence`, and return the logits (q, C)."""
    evidence = torch.cat([direct_evidence, compute_refined_evidence(refinement, images)], dim=2)
    class_features = concatenate_features(regression.class_features, refinement.class_sizes)
    logits: Tensor = classifier(evidence, class_features, image_features, regression.job_features)
    return logits


def _compute_progress_features(counts: Tensor) -> Tensor:
    """Return four bounded features (4,) of the per-class label `counts` (C,).

    The last is the Good-Turing probability that the next label is a new class.
    """
    label_count, class_count = counts.sum() + 1, counts.clamp(max=1).sum() + 1
    singleton_count = (counts == 1).sum() + 1
    return torch.stack(
        [2 * label_count.rsqrt(), 2 / class_count, class_count / label_count, singleton_count / label_count]
    )


def _measure_kernel_alignment(kernels: Tensor, labels: Tensor) -> Tensor:
    """Return features (K, 3) of how well zero-diagonal `kernels` (K, L, L) agree with `labels` (L, C)."""
    pair_mask = labels.sum(1, keepdim=True) * labels.sum(1) * (1 - create_identity_like(kernels))
    is_same_class = labels @ labels.T * pair_mask
    pair_count = pair_mask.sum() + 1
    centred = (kernels - (kernels.sum((1, 2), keepdim=True) / pair_count)) * pair_mask
    deviation = (centred.square().sum((1, 2), keepdim=True) / pair_count + 1e-3).sqrt()
    scores = centred / deviation
    alignment = (scores * is_same_class).sum((1, 2)) / (is_same_class.sum() + 8)
    hits = (normalize_weights((2 * scores).clamp(max=30).exp() * pair_mask) * is_same_class).sum((1, 2))
    hit_rate = hits / (is_same_class.amax(1).sum() + 4)
    return torch.stack([alignment - alignment.mean(), 5 * (hit_rate - hit_rate.mean()), hit_rate], dim=1)


def _predict_leave_one_out(precision: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return closed-form leave-one-out means (L, C) and variances (L,), given `precision` (L, L)."""
    variance = gather_diagonal(precision).reciprocal()
    return labels - precision @ labels * variance[:, None], variance
