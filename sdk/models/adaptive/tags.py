"""The tag model: one Gaussian process with an output for each tag, and picks by variance reduction.

It has no trained weights. Its kernel mixes the views' cosines with the pool's diffusion kernel, so a fit
reduces to one direction and one value for each landmark, however many answers it has. T counts the tags,
and L the answered images. The constants were tuned on tags derived from the practice sets.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from sdk.models.adaptive.geometry import AnchoredPoints, PoolGeometry
from sdk.models.adaptive.subspace import compute_label_free_weights
from sdk.models.layers import (
    count_rows,
    create_identity_like,
    gather_diagonal,
    invert_matrix,
    mix_matrices,
    normalize_weights,
    solve_conjugate_gradients,
)

_PRIOR_MEAN, _MEAN_VARIANCE = 0.25, 0.2  # of a tag's frequency; the variance is relative to the kernel's
_DIFFUSION_WEIGHT, _NOISE, _MIN_NOISE = 0.3, 0.1, 0.03

# The kernel's weights maximise the marginal likelihood of the first whole answers.
_EVIDENCE_ROWS, _EVIDENCE_STEPS, _EVIDENCE_PRIOR_COUNT = 192, 3, 10
_PARTIAL_SOLVER_STEPS = 10  # whole answers need only the first

# A name's standardised score is a regressor. Its coefficient has this prior, around a mean that all share.
_NAME_COEFFICIENT, _NAME_PRECISION, _SHARED_NAME_PRECISION = 0.15, 20.0, 20.0

# The map from a mean to a logit has a shared slope and an intercept for each tag, with these priors.
_SLOPE, _SLOPE_PRECISION, _INTERCEPT_PRECISION, _CALIBRATION_STEPS = 8.0, 0.3, 2.0, 6

# A regression onto the landmarks' probabilities removes noise, and matters less as the answers grow.
_SMOOTHING_NOISE, _SMOOTHING_STEPS, _HALF_SMOOTHING_ANSWERS = 1.5, 8, 300

_POLICY_ROWS = 512  # the answers that the candidates' covariance is conditioned on


class TaggedImages(NamedTuple):
    """The tag model's inputs for q images."""

    coordinates: AnchoredPoints
    text_view: Tensor  # (q, D): the last view, as it was embedded


class TagFunction(NamedTuple):
    """A function from an image to one score for each tag. It is linear in each field."""

    directions: Tensor  # (V, D, T)
    landmark_values: Tensor  # (n, T)
    name_directions: Tensor  # (D, T)
    offsets: Tensor  # (T,)

    def evaluate(self, images: TaggedImages) -> Tensor:
        """Return the scores (q, T) of `images`."""
        points = images.coordinates
        linear = (points.points @ self.directions).sum(0) + images.text_view @ self.name_directions
        return linear + points.interpolate_values(self.landmark_values) + self.offsets

    def transform(self, scales: Tensor, shifts: Tensor) -> TagFunction:
        """Return the function whose scores are these times `scales` (T,) plus `shifts` (T,)."""
        scaled = TagFunction._make(scales * field for field in self)
        return scaled._replace(offsets=scaled.offsets + shifts)


class TagFit(NamedTuple):
    logits: TagFunction
    left_out_logits: Tensor  # (L, T): each answered image's, without its own answer
    kernel_weights: Tensor  # (V + 2,): of each view, of the diffusion kernel, and of the noise


def fit_tags(
    pool: PoolGeometry,
    landmarks: TaggedImages,
    support: TaggedImages,
    values: Tensor,
    is_known: Tensor,
    name_vectors: Tensor,
) -> TagFit:
    """Fit to the `values` (L, T) of 0 or 1 where `is_known` (L, T) is 1. The fullest answers come first.

    `name_vectors` (T, D) holds each tag's name in the last view, or zeros. A row of unknowns is padding.
    """
    points, residuals = support.coordinates, (values - _PRIOR_MEAN) * is_known
    components = _compute_kernel_components(pool, points, points)
    weights = _fit_kernel_weights(pool, components, residuals, is_known.amin(1))
    is_valid = is_known.amax(1)
    kernel = _add_noise(mix_matrices(weights[:-1], components), weights[-1]) + _MEAN_VARIANCE
    kernel = _decouple_rows(kernel, is_valid)
    precision = invert_matrix(kernel)

    name_directions, name_offsets = _standardize_names(name_vectors, landmarks.text_view)
    name_scores = (support.text_view @ name_directions + name_offsets) * is_known
    solutions = _solve_known_rows(
        kernel, precision, torch.cat([residuals, name_scores], 1), is_known.repeat(1, 2)
    )
    value_solutions, name_solutions = solutions.view(solutions.shape[0], 2, -1).unbind(1)
    coefficients = _fit_name_coefficients(name_scores, value_solutions, name_solutions)
    duals = value_solutions - coefficients * name_solutions
    diffusion = points.interpolate_values(pool.diffusion).T
    means = TagFunction(
        weights[:-2, None, None] * (points.points.mT @ duals),
        weights[-2] * (diffusion @ duals),
        coefficients * name_directions,
        _PRIOR_MEAN + _MEAN_VARIANCE * duals.sum(0) + coefficients * name_offsets,
    )

    left_out_means = values - duals / _estimate_known_precisions(kernel, precision, is_known)
    slope, intercepts = _fit_calibration(left_out_means - 0.5, values, is_known)
    logits = means.transform(slope, intercepts - slope / 2)
    share = _HALF_SMOOTHING_ANSWERS / (_HALF_SMOOTHING_ANSWERS + is_known.sum(0))
    logits = _smooth_logits(
        pool, landmarks, logits, weights, share * (1 - count_rows(pool.diffusion).rsqrt())
    )
    return TagFit(logits, slope * (left_out_means - 0.5) + intercepts, weights)


def compute_covariance(
    pool: PoolGeometry,
    weights: Tensor,
    support: AnchoredPoints,
    known_shares: Tensor,
    candidates: AnchoredPoints,
) -> Tensor:
    """Return the posterior covariance (c, c) of `candidates`, given the first answers in `support`.

    An answer counts for the share (L,) of the tags that it decides.
    """

    def compute_kernel(rows: AnchoredPoints, columns: AnchoredPoints) -> Tensor:
        return mix_matrices(weights[:-1], _compute_kernel_components(pool, rows, columns)) + _MEAN_VARIANCE

    rows = torch.arange(known_shares.shape[0], device=known_shares.device)[:_POLICY_ROWS]
    support, shares = support.select_rows(rows), known_shares[rows].clamp(min=1e-4)
    kernel = compute_kernel(support, support)
    precision = invert_matrix(kernel + create_identity_like(kernel) * ((1 + weights[-1]) / shares - 1))
    cross = compute_kernel(candidates, support)
    return compute_kernel(candidates, candidates) - cross @ precision @ cross.T


def compute_importance(probabilities: Tensor, multiplicities: Tensor) -> Tensor:
    """Return each candidate's weight (c,) in the variance to reduce, from its `probabilities` (c, T)."""
    return normalize_weights(multiplicities * ((probabilities * (1 - probabilities)).mean(1) + 1e-4))


def score_candidates(covariance: Tensor, importance: Tensor, noise: Tensor, chosen: Tensor) -> Tensor:
    """Return the share (c,) of the weighted variance that each answer removes, after those of `chosen`."""
    # The first row is padding, since an empty matrix has no inverse.
    rows = torch.cat([chosen.new_zeros(1), chosen])
    is_valid = (torch.arange(rows.shape[0], device=rows.device) > 0).to(covariance.dtype)
    cross = covariance[rows] * is_valid[:, None]
    block = cross[:, rows] * is_valid
    remaining = covariance - cross.T @ (invert_matrix(block + noise * create_identity_like(block)) @ cross)
    reduction = (importance[None] @ remaining.square())[0] / (gather_diagonal(remaining).clamp(min=0) + noise)
    return (reduction / (importance @ gather_diagonal(covariance)).clamp(min=1e-6)).clamp(0.0, 1.0)


def _compute_kernel_components(pool: PoolGeometry, rows: AnchoredPoints, columns: AnchoredPoints) -> Tensor:
    """Return each view's cosine kernel and then the diffusion kernel, as (V + 1, rows, columns)."""
    diffusion = rows.interpolate_values(columns.interpolate_values(pool.diffusion).T)
    return torch.cat([rows.points @ columns.points.mT, diffusion[None]])


def _add_noise(kernel: Tensor, noise: Tensor) -> Tensor:
    """Give `kernel` the diagonal 1 + `noise`. Interpolation leaves it below 1 between the landmarks."""
    identity = create_identity_like(kernel)
    return kernel * (1 - identity) + (1 + noise) * identity


def _decouple_rows(kernel: Tensor, is_valid: Tensor) -> Tensor:
    """Return `kernel` with those of the identity in the rows and columns where `is_valid` (L,) is 0."""
    return kernel * (is_valid[:, None] * is_valid) + create_identity_like(kernel) * (1 - is_valid)


def _fit_kernel_weights(
    pool: PoolGeometry, components: Tensor, residuals: Tensor, is_whole: Tensor
) -> Tensor:
    """Return the weights (V + 2,) of the `components` and the noise, by MacKay's fixed-point updates."""
    is_whole = is_whole[:_EVIDENCE_ROWS]
    residuals = residuals[:_EVIDENCE_ROWS] * is_whole[:, None]
    components = components[:, :_EVIDENCE_ROWS, :_EVIDENCE_ROWS]
    pair_mask = is_whole[:, None] * is_whole
    components = torch.cat([components, create_identity_like(pair_mask)[None]]) * pair_mask
    view_weights = (1 - _DIFFUSION_WEIGHT) * compute_label_free_weights(pool)
    one = torch.ones_like(view_weights[:1])
    weights = prior = torch.cat([view_weights, _DIFFUSION_WEIGHT * one, _NOISE * one])
    for _ in range(_EVIDENCE_STEPS):
        precision = invert_matrix(
            _decouple_rows(mix_matrices(weights, components) + _MEAN_VARIANCE, is_whole)
        )
        duals = precision @ residuals
        # Each tag has its own signal variance.
        duals = duals * ((duals * residuals).sum(0) / is_whole.sum().clamp(min=1) + 0.01).rsqrt()
        fitted = weights * (components * (duals @ duals.T)).sum((1, 2))
        expected = weights * (components * precision).sum((1, 2)) * count_rows(residuals.T)
        weights = (weights * fitted + _EVIDENCE_PRIOR_COUNT * prior) / (expected + _EVIDENCE_PRIOR_COUNT)
        weights = weights / weights[:-1].sum()
        weights = torch.cat([weights[:-1], weights[-1:].clamp(min=_MIN_NOISE)])
    return weights


def _solve_known_rows(kernel: Tensor, precision: Tensor, targets: Tensor, is_known: Tensor) -> Tensor:
    """Solve each column of `targets` against the part of `kernel` whose rows it knows, leaving 0 elsewhere.

    These are conjugate gradients with `precision`, the whole kernel's inverse, as the preconditioner.
    """
    solution, residual = torch.zeros_like(targets), targets
    direction = precision @ residual * is_known
    error = (residual * direction).sum(0)
    for _ in range(_PARTIAL_SOLVER_STEPS):
        product = kernel @ direction * is_known
        step = error / (direction * product).sum(0).clamp(min=1e-10)
        solution, residual = solution + step * direction, residual - step * product
        preconditioned = precision @ residual * is_known
        error, previous_error = (residual * preconditioned).sum(0), error
        direction = preconditioned + error / previous_error.clamp(min=1e-10) * direction
    return solution


def _estimate_known_precisions(kernel: Tensor, precision: Tensor, is_known: Tensor) -> Tensor:
    """Return the diagonal (L, T) of each tag's own inverse kernel, which is exact for whole answers.

    Otherwise it is the first-order Schur complement of the rows that the tag does not know.
    """
    diagonal = gather_diagonal(precision)[:, None]
    estimate = diagonal - precision.square() @ ((1 - is_known) / diagonal)
    return estimate.maximum(gather_diagonal(kernel).reciprocal()[:, None])


def _standardize_names(name_vectors: Tensor, text_view: Tensor) -> tuple[Tensor, Tensor]:
    """Return directions (D, T) and offsets (T,) that give each name a standardised score on the landmarks."""
    is_named = name_vectors.square().sum(1, keepdim=True).sign()
    shared = name_vectors.sum(0) / (
        is_named.sum() + 1
    )  # what any caption scores on; a single name keeps half
    directions = ((name_vectors - shared) * is_named).T
    scores = text_view @ directions
    scales = ((scores - scores.mean(0)).square().mean(0) + 1e-5).rsqrt()
    return scales * directions, -scales * scores.mean(0)


def _fit_name_coefficients(scores: Tensor, value_solutions: Tensor, name_solutions: Tensor) -> Tensor:
    """Return the posterior mean (T,) of each name's coefficient, by generalised least squares."""
    evidence, information = (scores * value_solutions).sum(0), (scores * name_solutions).sum(0)
    shrinkage = _NAME_PRECISION / (_NAME_PRECISION + information)
    shared = (_SHARED_NAME_PRECISION * _NAME_COEFFICIENT + shrinkage @ evidence) / (
        _SHARED_NAME_PRECISION + shrinkage @ information
    )
    return ((_NAME_PRECISION * shared + evidence) / (_NAME_PRECISION + information)).clamp(min=0)


def _fit_calibration(margins: Tensor, values: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """Return a slope and intercepts (T,) that map the left-out `margins` (L, T) to logits (Platt scaling)."""
    intercepts = torch.zeros_like(margins[0])
    slope = intercepts.sum() + _SLOPE
    for _ in range(_CALIBRATION_STEPS):
        probabilities = (slope * margins + intercepts).sigmoid()
        errors, curvatures = (
            (values - probabilities) * is_known,
            probabilities * (1 - probabilities) * is_known,
        )
        # A Newton step, with the intercepts eliminated. The limits keep it from overshooting.
        gradients = errors.sum(0) - _INTERCEPT_PRECISION * intercepts
        hessians, couplings = curvatures.sum(0) + _INTERCEPT_PRECISION, (curvatures * margins).sum(0)
        gradient = (
            (errors * margins).sum()
            - _SLOPE_PRECISION * (slope - _SLOPE)
            - couplings @ (gradients / hessians)
        )
        hessian = (
            (curvatures * margins.square()).sum() + _SLOPE_PRECISION - couplings @ (couplings / hessians)
        )
        step = (gradient / hessian).clamp(-2.0, 2.0).maximum(1 - slope)
        slope, intercepts = (
            slope + step,
            intercepts + ((gradients - couplings * step) / hessians).clamp(-1.0, 1.0),
        )
    return slope, intercepts


def _smooth_logits(
    pool: PoolGeometry, landmarks: TaggedImages, logits: TagFunction, weights: Tensor, shares: Tensor
) -> TagFunction:
    """Blend `shares` (T,) of a regression onto the landmarks' probabilities into `logits`, at their scale."""
    original = logits.evaluate(landmarks)
    probabilities = original.sigmoid()
    gram = mix_matrices(weights[:-2], pool.similarity) + weights[-2] * pool.diffusion
    targets = probabilities - probabilities.mean(0)
    duals = solve_conjugate_gradients(
        lambda x: gram @ x + _SMOOTHING_NOISE * x,
        targets / _compute_deviations(targets),
        _SMOOTHING_STEPS,
        lambda x: x.sum(0),
    )
    smoothed = gram @ duals
    scales = shares * _compute_deviations(original) / _compute_deviations(smoothed)
    kept, duals = (
        logits.transform(1 - shares, shares * original.mean(0) - scales * smoothed.mean(0)),
        scales * duals,
    )
    return kept._replace(
        directions=kept.directions + weights[:-2, None, None] * (pool.points.mT @ duals),
        landmark_values=kept.landmark_values + weights[-2] * (pool.diffusion @ duals),
    )


def _compute_deviations(values: Tensor) -> Tensor:
    return (values - values.mean(0)).square().mean(0).clamp(min=1e-8).sqrt()
