"""The default policy: FL-GCN message passing on features that are independent of width and class count."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sdk.models.adaptive.geometry import PROXIMITY_WIDTH, AnchoredPoints, PoolGeometry
from sdk.models.adaptive.head import (
    JOB_FEATURE_WIDTH,
    KernelRegression,
    compute_kernel,
    compute_support_kernels,
)
from sdk.models.layers import (
    build_mlp,
    concatenate_features,
    count_rows,
    create_identity_like,
    gather_diagonal,
    invert_matrix,
    normalize_weights,
    prepend_zero_row,
)

_WEIGHTING_COUNT = 4
_STATIC_WIDTH = PROXIMITY_WIDTH + JOB_FEATURE_WIDTH + 16
_DYNAMIC_WIDTH = 3 * _WEIGHTING_COUNT + 8
_HIDDEN_WIDTH = 32
_LAYER_COUNT = 2  # as in the paper
_PENDING_LABEL_NOISE = 0.1  # close to the noise variance that the head learns for existing labels
_MAX_TRAINING_LABELS = 2500  # larger label counts are clamped to the largest one in training
# Late in a job, the gain from one label is too small to learn reliably, and the mean of the margin and
# variance-reduction scores ranks as well. That heuristic is added with a weight that reaches half of
# `_BLEND_WEIGHT` at `_BLEND_HALF_LABELS` labels. Of the weights 0, 4 and 12, the last was best on whole jobs
# in the training and validation domains.
_BLEND_WEIGHT, _BLEND_HALF_LABELS = 12.0, 30


class CandidateGraph(NamedTuple):
    """The candidates' features at the start of a batch. They depend on none of the policy's weights."""

    covariance: Tensor  # (m, m): the posterior covariance, given the labels
    affinity: Tensor  # (m, m): the sharpened kernel between candidates
    support_affinity: Tensor  # (m, L): the sharpened kernel to the labelled images
    importance: Tensor  # (m, _WEIGHTING_COUNT): alternative candidate weights; each column sums to 1
    probabilities: Tensor  # (m, C)
    features: Tensor  # (m, _STATIC_WIDTH)
    support_features: Tensor  # (L, 3)
    progress: Tensor  # (1,): 0 with no labels, approaching 1 as the label count grows


class StaticEncoding(NamedTuple):
    """The policy's encoding of the inputs that are constant within a batch."""

    nodes: Tensor  # (m, _HIDDEN_WIDTH)
    support_messages: Tensor  # (m, _HIDDEN_WIDTH): the inter-graph messages from the labelled images
    coverage: Tensor  # (m,): each candidate's affinity to its nearest labelled image


class GraphPolicy(nn.Module):
    """Scores candidates, given the labels and the candidates that are selected but not yet labelled."""

    blend_weight: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("blend_weight", torch.tensor(_BLEND_WEIGHT))
        self.encode_static = nn.Linear(_STATIC_WIDTH, _HIDDEN_WIDTH)
        self.encode_dynamic = nn.Linear(_DYNAMIC_WIDTH, _HIDDEN_WIDTH, bias=False)
        self.encode_labelled = build_mlp(3, _HIDDEN_WIDTH, _HIDDEN_WIDTH)
        self.fusions = nn.ModuleList(nn.Linear(4 * _HIDDEN_WIDTH, _HIDDEN_WIDTH) for _ in range(_LAYER_COUNT))
        self.score = build_mlp((_LAYER_COUNT + 1) * _HIDDEN_WIDTH, _HIDDEN_WIDTH, 1)

    def encode_graph(self, graph: CandidateGraph) -> StaticEncoding:
        """Encode the parts of `graph` that no selection changes, once per batch."""
        messages = _aggregate_messages(graph.support_affinity, self.encode_labelled(graph.support_features))
        return StaticEncoding(self.encode_static(graph.features), messages, graph.support_affinity.amax(1))

    def forward(self, graph: CandidateGraph, encoding: StaticEncoding, selected: Tensor) -> Tensor:
        """Return the candidates' scores (m,), given the indices (s,) of the `selected` candidates."""
        learned_scores, heuristic_scores = self.compute_score_terms(graph, encoding, selected)
        return learned_scores + self.blend_weight * graph.progress * (heuristic_scores - 1)

    def compute_score_terms(
        self, graph: CandidateGraph, encoding: StaticEncoding, selected: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the network's scores (m,) and the heuristic scores (m,). The latter are at most 1."""
        selection = encode_selection(selected, graph.covariance)
        reduction, variance = compute_variance_reduction(graph, selection)
        selected_affinity = graph.affinity @ selection.T
        class_overlap = graph.probabilities @ (selection @ graph.probabilities).T
        nearest = selected_affinity.amax(1).sqrt()
        coverage = selected_affinity.amax(1).maximum(encoding.coverage)
        coverage_gain = ((graph.affinity - coverage).relu() @ graph.importance).clamp(min=1e-12)
        features = [
            *(variance, nearest, class_overlap.amax(1), graph.probabilities[:, 0] * (1 - nearest)),
            *(class_overlap.sum(1).tanh(), count_rows(selection).rsqrt().expand_as(variance)),
            *(coverage.sqrt(), (selected_affinity.sum(1) / graph.affinity.sum(1)).sqrt()),
        ]
        relative_reduction = reduction / reduction.amax(0)
        dynamic_features = concatenate_features(
            relative_reduction,
            relative_reduction.log().clamp(min=-6) / 2,
            torch.stack(features, dim=1),
            coverage_gain / coverage_gain.amax(0),
        )
        outputs = [(encoding.nodes + self.encode_dynamic(dynamic_features)).relu()]
        for fusion in self.fusions:
            nodes = outputs[-1]
            intra = _aggregate_messages(graph.affinity, nodes)
            inter = _aggregate_messages(selected_affinity, selection @ nodes)
            inputs = concatenate_features(nodes, intra, inter, encoding.support_messages)
            outputs.append(fusion(inputs).relu())
        heuristic = (relative_reduction[:, 0] + graph.importance[:, 0] / graph.importance[:, 0].amax(0)) / 2
        return self.score(concatenate_features(*outputs))[:, 0] + 2 * relative_reduction[:, 0], heuristic


def build_candidate_graph(
    pool: PoolGeometry,
    regression: KernelRegression,
    candidates: AnchoredPoints,
    probabilities: Tensor,
    multiplicities: Tensor,
    job_statistics: Tensor,
) -> CandidateGraph:
    """Build the policy's inputs for m `candidates`, given the head's `probabilities` (m, C).

    `multiplicities` (m,) is the number of images that each candidate represents. `job_statistics` (3,) holds
    the label count, the image count and the estimated accuracy.
    """
    kernel = compute_kernel(pool, regression, candidates, candidates)
    kernel = kernel.maximum(2 * create_identity_like(kernel) - 1)
    support_kernel = torch.add(*compute_support_kernels(regression, candidates))
    covariance = kernel - support_kernel @ regression.precision @ support_kernel.T
    affinity = _sharpen_kernel(kernel)

    novelty = probabilities[:, 0]
    known = torch.cat([probabilities[:, :1] * 0, probabilities[:, 1:]], dim=1)
    confidence = known.amax(1)
    second_best = (known * (known < confidence[:, None])).amax(1)
    density = affinity.sum(1)
    uncertainty = 1.02 - (confidence - second_best)
    weightings = [uncertainty, uncertainty / density, (novelty + 0.01) / density, second_best + 0.01]
    importance = torch.stack(weightings, 1) * multiplicities[:, None]

    rarity = known @ (known.sum(0) / count_rows(known) + 0.02).rsqrt() / 4
    features = [
        *(novelty, confidence, second_best, (novelty + 1e-3).log() / 3, density.rsqrt(), rarity),
        *(known @ regression.class_features[:, 0], support_kernel.amax(1), (density / density.mean()).sqrt()),
    ]
    error = 1.002 - confidence
    neighbour_error = _aggregate_messages(affinity, error[:, None])[:, 0]
    error_features = torch.stack([error.log() / 2 + 1, 3 * error / error.amax(0) - 1, neighbour_error], dim=1)
    static_features = concatenate_features(
        torch.stack(features, dim=1),
        candidates.proximity,
        regression.job_features,
        error_features,
        _compute_progress_features(job_statistics),
    )
    support_features = concatenate_features(
        regression.weighted_labels @ regression.class_features,
        gather_diagonal(regression.precision)[:, None] / 4,
    )
    progress = job_statistics[:1] / (job_statistics[:1] + _BLEND_HALF_LABELS)
    return CandidateGraph(
        covariance=covariance,
        affinity=affinity,
        support_affinity=_sharpen_kernel(support_kernel),
        importance=normalize_weights(importance, 0),
        probabilities=probabilities,
        features=static_features,
        support_features=support_features,
        progress=progress,
    )


def compute_variance_reduction(graph: CandidateGraph, selection: Tensor) -> tuple[Tensor, Tensor]:
    """Return each candidate's reduction of the weighted variance (m, _WEIGHTING_COUNT) and its variance (m,).

    Both are conditioned on `selection` (s + 1, m). A posterior variance does not depend on the labels'
    values, so selected candidates can be conditioned on before they are labelled. This makes a batch diverse.
    """
    rows = selection @ graph.covariance
    selected_covariance = rows @ selection.T
    noise = _PENDING_LABEL_NOISE * create_identity_like(selected_covariance)
    covariance = graph.covariance - rows.T @ (invert_matrix(selected_covariance + noise) @ rows)
    variance = gather_diagonal(covariance).clamp(min=0)
    reduction = (covariance * covariance) @ graph.importance / (variance[:, None] + _PENDING_LABEL_NOISE)
    return reduction.clamp(min=1e-12), variance


def encode_selection(selected: Tensor, template: Tensor) -> Tensor:
    """One-hot encode the indices `selected` (s,) as (s + 1, m), with a first row of zeros.

    `template` is any (m, ...) tensor.
    """
    index = torch.arange(1, template.shape[0] + 1, device=template.device)
    return (prepend_zero_row(selected + 1)[:, None] == index).to(template.dtype)


def _compute_progress_features(job_statistics: Tensor) -> Tensor:
    """Return features (4,) of `job_statistics` (3,), which trade exploration against error correction."""
    label_count, image_count, accuracy = job_statistics[0] + 1, job_statistics[1] + 1, job_statistics[2]
    labelled_fraction, error = (label_count / image_count).clamp(min=0.002), 1.005 - accuracy
    errors_per_label = (error * (image_count - label_count).clamp(min=1) / label_count).clamp(0.01, 300.0)
    scaled_count = label_count.clamp(max=_MAX_TRAINING_LABELS) / 50
    return torch.stack([scaled_count, labelled_fraction * 20, error * 5, errors_per_label]).log() / 2


def _sharpen_kernel(kernel: Tensor) -> Tensor:
    return kernel.relu().square()


def _aggregate_messages(affinity: Tensor, nodes: Tensor) -> Tensor:
    """Average `nodes` (b, width) by `affinity` (a, b), giving (a, width) (Eq. 9).

    The constant in the normaliser shrinks the message of a node that has no close neighbour.
    """
    return affinity @ nodes / (affinity.sum(1, keepdim=True) + 0.25)
