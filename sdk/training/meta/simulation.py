"""Simulation of a labelling job, on which the default model is trained and validated.

A job's rows are the pool, then the queries, then the out-of-distribution queries. C counts the classes
that have a label.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sdk.data.tasks import LabellingTask
from sdk.models.adaptive import subspace
from sdk.models.adaptive.ensemble import EnsembleInputs
from sdk.models.adaptive.geometry import AnchoredPoints
from sdk.models.adaptive.head import FewShotFit
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.policy import (
    CandidateGraph,
    GraphPolicy,
    build_candidate_graph,
    compute_variance_reduction,
    encode_selection,
)
from sdk.models.layers import prepend_zero_row
from sdk.selection import sampling

# Takes a round's candidates, and returns a function from the selected indices (s,) to all scores (m,).
ScoringStrategy = Callable[[CandidateGraph], Callable[[Tensor], Tensor]]


@dataclass(frozen=True)
class RoundState:
    """The model's fit and predictions for a job, given the current labels."""

    fit: FewShotFit
    support_rows: Tensor  # the labelled rows that the few-shot head used
    few_shot_logits: Tensor  # (rows, C + 1)
    unlabelled_rows: Tensor  # the unlabelled rows of the pool
    column_by_class: Tensor  # (class_count + 1,): each true class's logit column; 0 if it has no label
    pool_prior_probabilities: (
        Tensor  # (rows, C + 1): the final probabilities under the pool's class frequencies
    )
    uniform_prior_probabilities: Tensor  # (rows, C + 1): the same under equal class frequencies


class JobSimulation:
    """A task whose pool is labelled one batch at a time. The pool's first images are the landmarks."""

    def __init__(self, model: AdaptiveModel, task: LabellingTask) -> None:
        to_tensor = partial(torch.as_tensor, device=model.head.log_noise.device)
        self.model, self.pool_size, self.annotations = (
            model,
            len(task.annotations),
            to_tensor(task.annotations),
        )
        self.class_count = int(max(task.pool.labels.max(), task.queries.labels.max())) + 1
        outlier_labels = np.full(len(task.out_of_distribution_queries), self.class_count)
        self.true_labels = to_tensor(np.concatenate([task.pool.labels, task.queries.labels, outlier_labels]))
        self.query_rows = to_tensor(self.pool_size + np.arange(len(task.queries.labels)))
        self.labelled_rows = to_tensor(np.sort(task.initial_rows))

        landmarks, remainder = np.split(task.pool.embeddings, [sampling.MAX_LANDMARKS])
        self.geometry, self.landmarks = model.geometry.encode_pool(to_tensor(landmarks))
        outliers = task.out_of_distribution_queries.reshape(-1, *landmarks.shape[1:])
        embeddings = to_tensor(np.concatenate([remainder, task.queries.embeddings, outliers]))
        others = model.geometry.encode_images(self.geometry, embeddings)
        self.images = AnchoredPoints(
            *(torch.cat(pair, -2) for pair in zip(self.landmarks, others, strict=True))
        )

    @property
    def landmark_count(self) -> int:
        return len(self.landmarks.proximity)

    def fit_and_predict(self, *, few_shot_only: bool = False) -> RoundState:
        """Fit the head to the current labels, and predict every row. `few_shot_only` skips the ensemble."""
        classes, targets = self.annotations[self.labelled_rows].unique(return_inverse=True)
        column_by_class = self.true_labels.new_zeros(self.class_count + 1)
        column_by_class[classes] = torch.arange(1, len(classes) + 1, device=classes.device)
        support_rows = self.labelled_rows[sampling.select_shots(targets.cpu().numpy())]
        labels = functional.one_hot(column_by_class[self.annotations[support_rows]], len(classes) + 1).float()
        head, ensemble = self.model.head, self.model.ensemble
        support = self.images.select_rows(prepend_zero_row(support_rows))
        fit = head.fit(self.geometry, self.landmarks, support, prepend_zero_row(labels))
        few_shot_logits = head.predict(fit.regression, fit.refinement, self.images)
        pool_prior = uniform_prior = few_shot_logits.softmax(1)
        if ensemble and len(classes) and not few_shot_only:
            inputs = self.build_ensemble_inputs(fit, few_shot_logits)
            landmarks = EnsembleInputs(*(tensor[: self.landmark_count] for tensor in inputs))
            state, *_ = ensemble.fit(
                landmarks,
                torch.ones_like(landmarks.few_shot_logits[:, 0]),
                inputs.features[self.labelled_rows],
                targets,
                fit.regression.job_features,
                few_shot_logits.new_tensor(len(support_rows)),
            )
            logits = ensemble.predict(state, inputs)
            novelty = logits.pool_novelty.sigmoid()[:, None]
            pool_prior, uniform_prior = (
                torch.cat([novelty, (1 - novelty) * class_logits.softmax(1)], 1)
                for class_logits in (logits.pool_prior, logits.uniform_prior)
            )
        unlabelled_rows = (
            torch.ones_like(self.annotations).index_fill(0, self.labelled_rows, 0).nonzero()[:, 0]
        )
        return RoundState(
            fit, support_rows, few_shot_logits, unlabelled_rows, column_by_class, pool_prior, uniform_prior
        )

    def build_ensemble_inputs(self, fit: FewShotFit, few_shot_logits: Tensor) -> EnsembleInputs:
        """Return the ensemble's inputs for every row, given `fit` and its `few_shot_logits` (rows, C + 1)."""
        features = subspace.combine_views(self._subspace_projections, fit.regression.cosine_weights)
        return EnsembleInputs(features, few_shot_logits, self.images.proximity)

    @torch.no_grad()
    def sample_candidates(
        self, state: RoundState, rng: Generator, pool_scale: float = 1
    ) -> tuple[Tensor, CandidateGraph]:
        """Return the rows (m,) that the policy scores, and their graph.

        The graph describes a pool that is `pool_scale` times the size of this one.
        """
        probabilities = state.pool_prior_probabilities[state.unlabelled_rows]
        novelty, known = probabilities[:, 0].cpu().numpy(), probabilities[:, 1:].cpu().numpy()
        uncertainties = sampling.compute_uncertainty(known / known.sum(1, keepdims=True).clip(1e-12), novelty)
        order = sampling.choose_candidates(uncertainties, len(self.labelled_rows), rng)
        rows = state.unlabelled_rows[order[: sampling.MAX_CANDIDATES]]
        job_statistics = [
            len(self.labelled_rows),
            self.pool_size * pool_scale,
            known.max(1, initial=0).mean(),
        ]
        graph = build_candidate_graph(
            self.geometry,
            state.fit.regression,
            self.images.select_rows(rows),
            state.pool_prior_probabilities[rows],
            torch.ones_like(probabilities[: len(rows), 0]),
            probabilities.new_tensor(job_statistics),
        )
        return rows, graph

    def label_rows(self, rows: Tensor) -> None:
        """Reveal the annotations of the pool's `rows` (r,)."""
        self.labelled_rows = torch.cat([self.labelled_rows, rows]).unique()

    def label_batch(self, state: RoundState, strategy: ScoringStrategy, count: int, rng: Generator) -> None:
        """Select up to `count` unlabelled images with `strategy`, and label them."""
        if len(state.unlabelled_rows):
            rows, graph = self.sample_candidates(state, rng)
            self.label_rows(rows[select_batch(graph, strategy, count)])

    def match_correct_rows(self, state: RoundState, probabilities: Tensor) -> Tensor:
        """Return a mask (rows,) of where the top labelled class in `probabilities` (rows, C + 1) is true."""
        known = probabilities.index_fill(1, self.labelled_rows.new_zeros(1), -1)
        true_columns = state.column_by_class[self.true_labels]
        return (known.argmax(1) == true_columns) & (true_columns > 0)

    @cached_property
    def _subspace_projections(self) -> Tensor:
        return self.images.points @ subspace.compute_principal_directions(self.geometry)


@torch.no_grad()
def select_batch(graph: CandidateGraph, strategy: ScoringStrategy, count: int) -> Tensor:
    """Greedily select up to `count` candidates of `graph` with `strategy`, and return their indices."""
    selected, compute_scores = graph.probabilities.new_zeros(0, dtype=torch.int64), strategy(graph)
    for _ in range(min(count, len(graph.probabilities))):
        best = compute_scores(selected).index_fill(0, selected, -torch.inf).argmax()
        selected = torch.cat([selected, best[None]])
    return selected


def create_policy_strategy(policy: GraphPolicy) -> ScoringStrategy:
    """Return the strategy that scores candidates with `policy`."""
    return lambda graph: partial(policy, graph, policy.encode_graph(graph))


def create_variance_scorer(graph: CandidateGraph) -> Callable[[Tensor], Tensor]:
    """Score `graph` by margin-weighted variance reduction, the best heuristic for a job's first labels."""

    def compute_scores(selected: Tensor) -> Tensor:
        return compute_variance_reduction(graph, encode_selection(selected, graph.covariance))[0][:, 0]

    return compute_scores


def create_margin_scorer(graph: CandidateGraph) -> Callable[[Tensor], Tensor]:
    """Score `graph` by smallest margin, the best heuristic for a job's last labels."""
    return lambda _selected: graph.importance[:, 0]
