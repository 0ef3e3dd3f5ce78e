"""The label-independent geometry of a pool, and the coordinates of any image relative to it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdk.models.layers import (
    count_rows,
    create_identity_like,
    gather_diagonal,
    mix_matrices,
    normalize_last_axis,
    select_view_parameters,
)

PROXIMITY_WIDTH = 4
CONTEXT_WIDTH = 5

_NEIGHBOUR_COUNT = 12  # per landmark in the graph; the learned `rank_bias` gives the last almost no weight
_ANCHOR_COUNT = 6  # landmarks from which the values of any other image are interpolated
_SQUARING_COUNT = 5  # gives random walks of up to 32 steps, which span a class of a few hundred landmarks
_PADDING_SIMILARITY = -2.0  # marks a neighbour that a small pool does not have


class PoolGeometry(NamedTuple):
    """The tensors that are computed once from a pool's landmarks."""

    centre: Tensor  # (V, 1, D)
    scale: Tensor  # (V, 1, D)
    mean_squared_norm: Tensor  # (V, 1): after centring and scaling
    points: Tensor  # (V, n, D): the landmarks, standardised and L2-normalised
    similarity: Tensor  # (V, n, n): their cosine similarities
    view_weights: Tensor  # (V,): the mixture of views that defines the neighbour graph
    diffusion: Tensor  # (n, n): the diffusion kernel, with a unit diagonal
    context: Tensor  # (CONTEXT_WIDTH,): features of the pool's size and clustering


class AnchoredPoints(NamedTuple):
    """The coordinates of q images relative to a pool's landmarks. The images may be the landmarks."""

    points: Tensor  # (V, q, D): standardised and L2-normalised
    anchors: Tensor  # (q, _ANCHOR_COUNT): indices of the nearest landmarks
    anchor_weights: Tensor  # (q, _ANCHOR_COUNT): one-hot if the image is a landmark
    proximity: Tensor  # (q, PROXIMITY_WIDTH): features of each image's distance to the pool

    def select_rows(self, rows: Tensor) -> AnchoredPoints:
        """Return the coordinates of the images at the indices `rows` (r,)."""
        return AnchoredPoints(self.points[:, rows], *(tensor[rows] for tensor in self[1:]))

    def interpolate_values(self, landmark_values: Tensor) -> Tensor:
        """Interpolate `landmark_values` (n, width) at these images, giving (q, width)."""
        return (self.anchor_weights[:, None] @ functional.embedding(self.anchors, landmark_values)).squeeze(1)


class GeometryEncoder(nn.Module):
    """Standardises each view on the pool, and computes a diffusion kernel on a graph of mixed views."""

    def __init__(self, view_count: int) -> None:
        super().__init__()
        self.view_prior = nn.Parameter(1.5 * torch.eye(view_count)[0])
        self.view_evidence = nn.Linear(2, 1, bias=False)
        nn.init.zeros_(self.view_evidence.weight)
        self.rank_bias = nn.Parameter(-0.25 * torch.arange(_NEIGHBOUR_COUNT))
        self.log_sharpness = nn.Parameter(torch.tensor(1.0))
        self.log_one_sided_weight = nn.Parameter(torch.tensor(-2.0))
        self.scale_logits = nn.Parameter(torch.zeros(_SQUARING_COUNT))
        self.log_anchor_power = nn.Parameter(torch.tensor(1.5))

    def encode_pool(self, landmarks: Tensor) -> tuple[PoolGeometry, AnchoredPoints]:
        """Return the geometry of `landmarks` (n, V, D), and their own coordinates in it."""
        views, count = landmarks.transpose(0, 1), count_rows(landmarks)
        # With few landmarks, the mean is shrunk towards zero and the variances towards their average.
        centre = views.mean(1, keepdim=True) * (count.square() / (count.square() + 1))
        variance = (views - centre).square().mean(1, keepdim=True)
        mean_variance = variance.mean(2, keepdim=True).clamp(min=1e-12)
        scale = (variance / mean_variance + 0.1 + 8 / count).rsqrt() * mean_variance.rsqrt()
        standardised = (views - centre) * scale
        mean_squared_norm = standardised.square().sum(2).mean(1, keepdim=True) + 1e-6
        points = normalize_last_axis(standardised)

        similarity = points @ points.mT
        clustering = _measure_clustering(similarity)
        logits = select_view_parameters(self.view_prior, views) + self.view_evidence(clustering)[:, 0]
        view_weights = logits.softmax(0)
        mixed_similarity = mix_matrices(view_weights, similarity)
        diffusion = self._compute_diffusion_kernel(self._build_neighbour_graph(mixed_similarity))
        size_features = torch.stack([count.rsqrt() * 4, 1 / count_rows(views)])
        diffusion_rms = diffusion.square().mean().sqrt()[None] * 3
        context = torch.cat([size_features, view_weights @ clustering, diffusion_rms])
        pool = PoolGeometry(
            centre, scale, mean_squared_norm, points, similarity, view_weights, diffusion, context
        )
        return pool, self._find_anchors(pool, standardised, points, mixed_similarity)

    def encode_images(self, pool: PoolGeometry, embeddings: Tensor) -> AnchoredPoints:
        """Return the coordinates of `embeddings` (q, V, D) in `pool`. Rows do not depend on each other."""
        standardised = standardize_embeddings(pool, embeddings)
        points = normalize_last_axis(standardised)
        similarity = mix_matrices(pool.view_weights, points @ pool.points.mT)
        return self._find_anchors(pool, standardised, points, similarity)

    def _find_anchors(
        self, pool: PoolGeometry, standardised: Tensor, points: Tensor, similarity: Tensor
    ) -> AnchoredPoints:
        """Anchor `points` (V, q, D) to their nearest landmarks by `similarity` (q, n)."""
        top_similarity, indices = _find_top_k(similarity, _ANCHOR_COUNT)
        distance = (1 - top_similarity).clamp(min=0) + 0.01
        weights = (-self.log_anchor_power.exp() * distance.log()).softmax(-1)
        is_valid = top_similarity > _PADDING_SIMILARITY
        relative_norm = pool.view_weights @ (standardised.square().sum(2) / pool.mean_squared_norm)
        cosines = top_similarity.clamp(min=-1)
        proximity = [cosines[:, 0], cosines[:, 1], cosines[:, -1], 2 / (1 + relative_norm) - 1]
        return AnchoredPoints(points, indices * is_valid, weights * is_valid, torch.stack(proximity, dim=1))

    def _build_neighbour_graph(self, similarity: Tensor) -> Tensor:
        """Return the soft nearest-neighbour adjacency (n, n) of `similarity` (n, n), normalised as in a GCN.

        Mutual neighbours get a larger weight than one-sided ones.
        """
        identity = create_identity_like(similarity)
        top_similarity, indices = _find_top_k(similarity - 4 * identity, _NEIGHBOUR_COUNT)
        logits = self.rank_bias + self.log_sharpness.exp() * (top_similarity - top_similarity[..., :1])
        directed = _scatter_top_k(logits.exp() * (top_similarity > _PADDING_SIMILARITY), indices, similarity)
        edges = directed * directed.mT + self.log_one_sided_weight.exp() * (directed + directed.mT)
        edges = edges + 0.1 * identity
        inverse_root = edges.sum(-1, keepdim=True).rsqrt()
        return inverse_root * edges * inverse_root.mT

    def _compute_diffusion_kernel(self, adjacency: Tensor) -> Tensor:
        """Return a learned mixture (n, n) of the powers 2, 4, 8, ... of `adjacency` (n, n).

        Each even power is positive semi-definite, so the mixture is a valid kernel.
        """
        kernel = torch.zeros_like(adjacency)
        for weight in self.scale_logits.softmax(0):
            adjacency = adjacency @ adjacency
            inverse_root = gather_diagonal(adjacency)[:, None].clamp(min=1e-12).rsqrt()
            kernel = kernel + (weight * inverse_root) * adjacency * inverse_root.mT
        return kernel


def standardize_embeddings(pool: PoolGeometry, embeddings: Tensor) -> Tensor:
    """Centre and scale `embeddings` (q, V, D) with the statistics of `pool`, giving (V, q, D)."""
    return (embeddings.transpose(0, 1) - pool.centre) * pool.scale


def _measure_clustering(similarity: Tensor) -> Tensor:
    """Return two features (V, 2) per view of `similarity` (V, n, n).

    The first is the mean similarity of nearest neighbours. The second is the RMS similarity of all pairs,
    which is high if a few directions explain the first.
    """
    off_diagonal = similarity * (1 - create_identity_like(similarity))
    neighbour_mean = _find_top_k(off_diagonal, 4)[0].clamp(min=0).mean((1, 2))
    return 4 * torch.stack([neighbour_mean - 0.5, off_diagonal.square().mean((1, 2)).sqrt() - 0.2], dim=1)


def _find_top_k(similarity: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` largest values in each row and their indices, padding rows that are shorter."""
    values, indices = functional.pad(similarity, (0, count), value=_PADDING_SIMILARITY).topk(count)
    return values, indices


def _scatter_top_k(values: Tensor, indices: Tensor, template: Tensor) -> Tensor:
    """Invert `_find_top_k`: return zeros in the shape of `template`, with `values` at `indices`."""
    count = values.shape[-1]
    return functional.pad(torch.zeros_like(template), (0, count)).scatter(-1, indices, values)[..., :-count]
