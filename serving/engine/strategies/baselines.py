"""The paper's heuristic strategies. They read its embedding, which is the first view."""

import numpy as np

from sdk.core.arrays import Floats, Indices, normalize_vectors
from serving.engine.strategies.base import CandidateRows, NodeScorer, SelectionContext, SelectionStrategy
from serving.engine.strategies.filters import DEFAULT_FILTERS

_SAMPLE_SIZE = 4096  # the paper's pools fit whole, and a larger pool costs no more


class UniformSampleStrategy(SelectionStrategy):
    """A strategy whose candidates are all distinct selectable images, or a uniform sample of them."""

    filters = DEFAULT_FILTERS

    def select_candidates(self, context: SelectionContext, _count: int) -> CandidateRows:
        rows = context.snapshot.vectors.distinct_rows
        rows = rows[context.snapshot.is_selectable[rows]]
        if len(rows) > _SAMPLE_SIZE:
            rows = context.create_rng().choice(rows, _SAMPLE_SIZE, replace=False)
        return CandidateRows(rows, rows[:0])


class RandomStrategy(UniformSampleStrategy):
    """Gives each candidate a uniform random score."""

    def create_scorer(self, context: SelectionContext, _rows: Indices, embeddings: Floats) -> NodeScorer:
        scores = context.create_rng().random(len(embeddings), np.float32)
        return lambda _chosen: scores


class EntropyStrategy(RandomStrategy):
    """Scores by entropy (Eq. 16) divided by its maximum. With fewer than two classes, picks are random."""

    def create_scorer(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> NodeScorer:
        if (class_count := len(context.support.classes)) < 2:
            return super().create_scorer(context, rows, embeddings)
        rejections = [context.snapshot.rejections.get(row, ()) for row in rows.tolist()]
        probabilities = context.get_head("prototype").predict(embeddings, rejections).probabilities
        entropy = -(probabilities * np.log(probabilities + 1e-12)).sum(1)
        scores = (entropy / np.log(np.float32(class_count))).clip(0, 1)
        return lambda _chosen: scores


class MinMaxCosStrategy(RandomStrategy):
    """Picks the image whose largest cosine to a labelled or chosen image is smallest."""

    def create_scorer(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> NodeScorer:
        candidates, support = embeddings[:, 0], context.support.embeddings[:, 0]
        max_cosines = (candidates @ support.T).max(1, initial=-1)
        processed_count = 0

        def compute_scores(chosen: Indices) -> Floats:
            nonlocal max_cosines, processed_count
            if not len(chosen) and not len(support):
                return self.compute_initial_scores(context, rows, embeddings)
            cosines = candidates @ candidates[chosen[processed_count:]].T
            max_cosines, processed_count = np.maximum(max_cosines, cosines.max(1, initial=-1)), len(chosen)
            scores: Floats = ((1 - max_cosines) / 2).clip(0, 1)
            return scores

        return compute_scores

    def compute_initial_scores(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> Floats:
        """Return the scores for the first pick of a pool with no label, which are random."""
        return super().create_scorer(context, rows, embeddings)(np.empty(0, np.int64))


class KCenterStrategy(MinMaxCosStrategy):
    """Greedy k-center. On unit vectors it differs from min-max-cos only in starting at the centroid."""

    def compute_initial_scores(
        self, _context: SelectionContext, _rows: Indices, embeddings: Floats
    ) -> Floats:
        candidates = embeddings[:, 0]
        return ((1 + candidates @ normalize_vectors(candidates.mean(0))) / 2).astype(np.float32)


BASELINES: dict[str, SelectionStrategy] = {
    "random": RandomStrategy(),
    "entropy": EntropyStrategy(),
    "k-center": KCenterStrategy(),
    "min-max-cos": MinMaxCosStrategy(),
}
