"""The principal subspace of a pool, in which the ensemble stores every labelled image."""

import torch
from torch import Tensor

from sdk.models.adaptive.geometry import PoolGeometry
from sdk.models.layers import create_identity_like, mix_matrices, normalize_weights

SUBSPACE_WIDTH = 256  # on the training domains, 512 was no more accurate and 128 was half a point worse

_NEWTON_SCHULZ_STEPS = 16  # each step extends convergence to singular values that are 1.5 times smaller


def compute_principal_directions(geometry: PoolGeometry) -> Tensor:
    """Return nearly orthonormal principal directions (V, D, k) of the landmarks in `geometry`.

    They result from one step of subspace iteration, initialised with sums of landmarks.
    """
    view_scales = compute_label_free_weights(geometry).sqrt()[:, None, None]
    points = (geometry.points * view_scales).transpose(0, 1).flatten(1)
    index = torch.arange(points.shape[0], device=points.device)
    sums = (index[:SUBSPACE_WIDTH, None] == index % SUBSPACE_WIDTH).to(points.dtype) @ points
    directions = _orthonormalize_rows(_orthonormalize_rows(sums) @ points.T @ points)
    return directions.T.reshape(geometry.points.shape[0], geometry.points.shape[2], -1)


def compute_label_free_weights(geometry: PoolGeometry) -> Tensor:
    """Return view weights (V,) that are more uniform than the graph's, as labels may favour another view."""
    return normalize_weights(geometry.view_weights.sqrt())


def combine_views(projections: Tensor, view_weights: Tensor) -> Tensor:
    """Combine the per-view `projections` (V, q, k) into features (q, k), using `view_weights` (V,)."""
    return mix_matrices(normalize_weights(view_weights).sqrt(), projections)


def _orthonormalize_rows(rows: Tensor) -> Tensor:
    """Orthonormalise `rows` (k, width) by Newton-Schulz iteration, because ONNX has no QR operator.

    The iteration needs only matrix products, and leaves a null direction of `rows` at zero.
    """
    gram = rows @ rows.T
    norm = gram.square().sum().clamp(min=1e-12).sqrt()
    gram, transform = gram / norm, create_identity_like(gram)
    scaled_identity = 1.5 * transform
    for _ in range(_NEWTON_SCHULZ_STEPS):
        step = scaled_identity - 0.5 * gram
        gram, transform = step @ gram @ step, step @ transform
    return transform @ rows * norm.rsqrt()
