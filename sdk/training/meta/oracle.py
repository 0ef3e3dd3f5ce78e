"""The oracle that the default policy imitates. It uses hidden labels to compute each candidate's gain."""

import torch
from torch import Tensor
from torch.nn import functional

from sdk.models.adaptive.head import compute_kernel, compute_support_kernels
from sdk.models.adaptive.policy import CandidateGraph
from sdk.models.layers import create_identity_like
from sdk.training.meta.simulation import JobSimulation, RoundState

# These convert the regression's means, which are between 0 and 1, to logits about as confident as the head's.
_MEAN_LOGIT_SCALE = 15.0
_HEAD_LOGIT_WEIGHT = 0.5


@torch.no_grad()
def compute_candidate_accuracies(
    job: JobSimulation, state: RoundState, rows: Tensor, graph: CandidateGraph, selected: Tensor
) -> Tensor:
    """Return the expected query accuracy (m,) after adding the true label of each candidate in `rows` (m,).

    The labels of the `selected` candidates (s,) are added first. This is a smooth, and therefore less noisy,
    form of the paper's expert. Adding a label to a kernel regression is a rank-one update, so all candidates
    are evaluated at once.
    """
    regression, columns = state.fit.regression, state.column_by_class[:-1]
    candidates, queries = job.images.select_rows(rows), job.images.select_rows(job.query_rows)
    true_labels = functional.one_hot(job.true_labels[rows], job.class_count).float()
    column_to_class = functional.one_hot(columns, regression.weighted_labels.shape[1]).T.float()
    weights = regression.precision @ regression.weighted_labels @ column_to_class
    candidate_kernel, query_kernel = (
        torch.add(*compute_support_kernels(regression, images)) for images in (candidates, queries)
    )
    cross_covariance = compute_kernel(job.geometry, regression, candidates, queries)  # (m, q)
    cross_covariance = cross_covariance - candidate_kernel @ regression.precision @ query_kernel.T
    residuals, query_means = true_labels - candidate_kernel @ weights, query_kernel @ weights

    noise, covariance = job.model.head.noise_variance, graph.covariance[selected]
    inverse = torch.linalg.inv(
        covariance[:, selected] + noise * create_identity_like(covariance[:, selected])
    )
    query_means = query_means + cross_covariance[selected].T @ inverse @ residuals[selected]
    kalman_gain = covariance.T @ inverse
    residuals = residuals - kalman_gain @ residuals[selected]
    cross_covariance = cross_covariance - kalman_gain @ cross_covariance[selected]
    variance = (graph.covariance.diagonal() - (kalman_gain * covariance.T).sum(1)).clamp(min=0) + noise

    head_logits = (state.uniform_prior_probabilities[job.query_rows][:, columns] + 0.02).log()
    base_logits = _MEAN_LOGIT_SCALE * query_means + _HEAD_LOGIT_WEIGHT * head_logits
    has_label = (columns > 0) | (true_labels[selected].sum(0) + true_labels > 0)  # (m, classes)
    updates = (_MEAN_LOGIT_SCALE * residuals / variance[:, None])[:, :, None] * cross_covariance[:, None]
    logits = updates.add_(base_logits.T).sub_(30 * ~has_label[:, :, None])  # (m, classes, q)
    probabilities: Tensor = logits.softmax(1)
    return probabilities[:, job.true_labels[job.query_rows], torch.arange(len(query_means))].mean(1)
