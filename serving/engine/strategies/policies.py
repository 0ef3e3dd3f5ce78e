"""The learned strategies, which run a bundle's policy graphs."""

from dataclasses import dataclass

import numpy as np

from sdk.bundle.manifest import DEFAULT_MODEL_NAME
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats, Indices
from sdk.core.errors import InvalidInputError
from sdk.selection import sampling
from serving.engine.accuracy import estimate_pool_accuracy
from serving.engine.strategies.base import CandidateRows, NodeScorer, SelectionContext, SelectionStrategy
from serving.engine.strategies.baselines import UniformSampleStrategy
from serving.engine.strategies.filters import DEFAULT_FILTERS, match_blank_images
from serving.engine.strategies.new_rows import prioritize_new_rows, rank_new_rows
from serving.inference.sessions import NamedTensors, Session

# A batch is about the best 2% of the rows that were predicted. For a small batch, the landmarks and the
# head's uniform sample are enough.
_EXTRA_ROWS_PER_PICK, _SMALL_BATCH_SIZE, _MAX_EXTRA_ROWS = 48, 10, 20_000
_MIN_LABELS_BEFORE_BLANK = 50  # a smaller label budget is all spent on other images
_MAX_NAME_DISCOUNT = 0.75  # below 1, so that every class still gets a label that tests its name


@dataclass(frozen=True)
class DefaultPolicyStrategy(SelectionStrategy):
    """The default policy, which scores candidates from the default head's predictions."""

    begin_graph: Session
    score_graph: Session
    filters = DEFAULT_FILTERS

    def select_candidates(self, context: SelectionContext, count: int) -> CandidateRows:
        """Choose among the landmarks and a new sample of other rows, which soon covers a few thousand."""
        snapshot, rng = context.snapshot, context.create_rng()
        rows, label_count = context.landmark_rows, len(snapshot.labels)
        if not context.landmarks.is_exhaustive:
            extra_count = 0
            if label_count:
                extra_count = min(_EXTRA_ROWS_PER_PICK * max(0, count - _SMALL_BATCH_SIZE), _MAX_EXTRA_ROWS)
                rows = np.concatenate([rows, context.get_head(DEFAULT_MODEL_NAME).uniform_sample.rows])
            extra_rows = snapshot.sample_unlabelled_rows(extra_count + len(snapshot.skipped_rows), rng)
            rows = np.concatenate([rows, extra_rows])
        rows = snapshot.vectors.sort_by_key(np.unique(rows[snapshot.is_selectable[rows]]))
        uncertainties = np.ones(len(rows), np.float32)
        if label_count:
            predictions = context.get_head(DEFAULT_MODEL_NAME).predict_rows(rows)
            uncertainties = sampling.compute_uncertainty(predictions.probabilities, predictions.novelty)
        ranked = rows[sampling.choose_candidates(uncertainties, label_count, rng)]
        new_rows = rank_new_rows(context)
        ranked = np.concatenate([new_rows, ranked[~np.isin(ranked, new_rows)]])
        return CandidateRows(ranked[: sampling.MAX_CANDIDATES], ranked[sampling.MAX_CANDIDATES :])

    def create_scorer(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> NodeScorer:
        head, snapshot = context.get_head(DEFAULT_MODEL_NAME), context.snapshot
        soft_labels = np.ones((len(embeddings), 1), np.float32)  # column 0 is for the unlabelled classes
        accuracy = 0.0
        if snapshot.labels:
            predictions = head.predict_rows(rows)
            novelty = predictions.novelty[:, None]
            known, declared = np.hsplit(
                (1 - novelty) * predictions.probabilities, [len(context.support.classes)]
            )
            soft_labels = np.hstack([novelty + declared.sum(1, keepdims=True), known])
            if len(head.uniform_sample.rows):
                accuracy = float(head.uniform_sample.confidence.mean())
        multiplicities = context.get_multiplicities(rows)
        if head.name_prior:
            multiplicities *= _discount_named_rows(
                head.predict_rows(rows).probabilities, len(context.support.classes)
            )
        inputs = {
            "candidates": embeddings,
            "beliefs": soft_labels,
            "copies": multiplicities,
            "job": np.array([len(snapshot.labels), len(snapshot.vectors.distinct_rows), accuracy], "f4"),
        }
        scorer = _create_graph_scorer(self.score_graph, self.begin_graph.run({**head.state, **inputs}))
        return prioritize_new_rows(context, rows, scorer)

    def get_forced_rows(self, context: SelectionContext) -> Indices:
        """Return one blank image once blank images, which may be a class, are most of the expected errors."""
        snapshot, deferred = context.snapshot, (context.pending_embeddings, context.skipped_embeddings)
        if len(snapshot.labels) < _MIN_LABELS_BEFORE_BLANK or any(
            match_blank_images(context, embeddings).any() for embeddings in deferred
        ):
            return super().get_forced_rows(context)
        sample, weights = context.get_head(DEFAULT_MODEL_NAME).weighted_sample
        errors = weights * (1 - sample.confidence) * snapshot.is_selectable[sample.rows]
        blank_errors = errors * sample.is_blank
        return sample.rows[[blank_errors.argmax()] if 2 * blank_errors.sum() > errors.sum() else []]

    def estimate_accuracy(self, context: SelectionContext) -> float | None:
        return (
            estimate_pool_accuracy(context.get_head(DEFAULT_MODEL_NAME)) if context.snapshot.labels else None
        )


@dataclass(frozen=True)
class PaperPolicyStrategy(UniformSampleStrategy):
    """FL-GCN or one of its ablations, each trained for one space and a maximum class count."""

    name: str
    score_graph: Session
    space: EmbeddingSpace
    max_class_count: int

    def create_scorer(self, context: SelectionContext, _rows: Indices, embeddings: Floats) -> NodeScorer:
        if context.snapshot.vectors.space != self.space:
            raise InvalidInputError(
                f"the {self.name} policy reads only embeddings of the space {self.space.name}"
            )
        if (class_count := len(context.support.classes)) > self.max_class_count:
            raise InvalidInputError(
                f"the {self.name} policy was trained for {self.max_class_count} classes, "
                f"and there are {class_count}"
            )
        inputs = {**context.support.merged_tensors, "candidates": embeddings}
        return _create_graph_scorer(self.score_graph, inputs)


def _discount_named_rows(probabilities: Floats, labelled_class_count: int) -> Floats:
    """Return each row's weight, which is lower the more clearly a name alone gives it a class.

    The policy sees only the labelled classes, so it takes all such rows for equally uncertain.
    """
    second_best, best = np.sort(np.pad(probabilities, ((0, 0), (1, 0))))[:, -2:].T
    is_named = probabilities.argmax(1) >= labelled_class_count
    weights: Floats = 1 - np.float32(_MAX_NAME_DISCOUNT) * (best - second_best) * is_named
    return weights


def _create_graph_scorer(graph: Session, inputs: NamedTensors) -> NodeScorer:
    return lambda chosen: graph.run({**inputs, "chosen": chosen})["scores"]
