"""Tensor operations that several models use, in forms that export to ONNX.

Guard a division with `clamp`, because the ONNX exporter simplifies `x + 1e-9` to `x`. Remove a long
tensor's last axis with `squeeze`, because `[..., 0]` exports as an element-wise gather.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    """Return a perceptron with one hidden layer and a leaky ReLU."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width), nn.LeakyReLU(), nn.Linear(hidden_width, output_width)
    )


def normalize_last_axis(vectors: Tensor) -> Tensor:
    """Scale `vectors` (..., D) to unit length along the last axis. A zero vector remains zero."""
    return vectors * vectors.square().sum(-1, keepdim=True).clamp(min=1e-12).rsqrt()


def normalize_weights(weights: Tensor, dim: int = -1) -> Tensor:
    """Scale non-negative `weights` to sum to 1 along `dim`. Weights that are all zero remain zero."""
    return weights / weights.sum(dim, keepdim=True).clamp(min=1e-9)


def count_rows(tensor: Tensor) -> Tensor:
    """Return the length of the first axis as a scalar tensor, which tracing does not fold to a constant."""
    return torch.ones_like(tensor.unsqueeze(-1).flatten(1)[:, 0]).sum()


def select_view_parameters(parameters: Tensor, views: Tensor) -> Tensor:
    """Return one row of `parameters` for each of `views` (V, ...). Further views repeat the last row."""
    return parameters[torch.arange(views.shape[0], device=views.device).clamp(max=len(parameters) - 1)]


def create_identity_like(matrices: Tensor) -> Tensor:
    """Return the identity matrix (n, n) with the dtype and device of `matrices` (..., n, n)."""
    index = torch.arange(matrices.shape[-1], device=matrices.device)
    return (index[:, None] == index).to(matrices.dtype)


def gather_diagonal(matrix: Tensor) -> Tensor:
    """Return the diagonal (n,) of `matrix` (n, n). `Tensor.diagonal` exports as several full passes."""
    return matrix.gather(1, torch.arange(matrix.shape[0], device=matrix.device)[:, None])[:, 0]


def invert_matrix(matrix: Tensor) -> Tensor:
    """Return the inverse of `matrix` (n, n)."""
    if torch.onnx.is_in_onnx_export():  # the operator is an extension of ONNX Runtime, not standard ONNX
        return torch.onnx.ops.symbolic(
            "com.microsoft::Inverse", [matrix], dtype=matrix.dtype, shape=matrix.shape, version=1
        )
    result: Tensor = torch.linalg.inv(matrix)
    return result


def solve_conjugate_gradients(
    apply_matrix: Callable[[Tensor], Tensor],
    targets: Tensor,
    step_count: int,
    sum_unknowns: Callable[[Tensor], Tensor],
) -> Tensor:
    """Approximate the x with `apply_matrix(x) == targets`, at a fraction of the cost of an inverse.

    `targets` may hold several linear systems, and x has its shape. `sum_unknowns` sums a tensor of that
    shape over the unknowns of each system.
    """
    solution, residual, direction = torch.zeros_like(targets), targets, targets
    error = sum_unknowns(residual.square()).clamp(min=1e-8)
    for _ in range(step_count):
        product = apply_matrix(direction)
        step = error / (sum_unknowns(direction * product) + 1e-6)
        solution, residual = solution + step * direction, residual - step * product
        error, previous_error = sum_unknowns(residual.square()).clamp(min=1e-8), error
        direction = residual + error / previous_error * direction
    return solution


def mix_matrices(weights: Tensor, matrices: Tensor) -> Tensor:
    """Return the sum (a, b) of `matrices` (k, a, b), weighted by `weights` (k,)."""
    return (weights[None] @ matrices.flatten(1)).view(matrices.shape[1:])


def apply_pairwise_layer(pairs: Tensor, layer: nn.Linear, column_terms: Tensor, row_terms: Tensor) -> Tensor:
    """Return `layer(pairs)` plus `column_terms` (C, h) and `row_terms` (q, h), for `pairs` (q, C, k).

    The bias is added to the small `column_terms`, which saves one pass over the result (q, C, h).
    """
    return pairs @ layer.weight.T + (column_terms + layer.bias) + row_terms[:, None]


def prepend_zero_row(rows: Tensor) -> Tensor:
    """Return `rows` (n, ...) preceded by one row of zeros, as (n + 1, ...)."""
    return torch.cat([rows.new_zeros([1, *rows.shape[1:]]), rows])


def concatenate_features(*features: Tensor) -> Tensor:
    """Concatenate `features` along the last axis, broadcasting their other axes to those of the first."""
    return torch.cat([feature.expand([*features[0].shape[:-1], -1]) for feature in features], dim=-1)
