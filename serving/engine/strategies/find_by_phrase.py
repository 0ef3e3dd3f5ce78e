"""The `find` strategy for a class that has a name or a description, but no example yet."""

import numpy as np

from sdk.core.arrays import Floats, Indices
from sdk.selection.sampling import MAX_CANDIDATES
from serving.engine.search import TEXT_VIEW, SimilaritySearch
from serving.engine.strategies.base import CandidateRows, NodeScorer, SelectionContext
from serving.engine.strategies.find import TargetClassStrategy

_REJECTION_WEIGHT = 0.25  # of the rejected images' offset from the pool, relative to the phrase


class PhraseFindStrategy(TargetClassStrategy):
    """Ranks by similarity to `phrase_vector`, moved away from the rejected images (Rocchio's feedback)."""

    def __init__(self, target: str, phrase_vector: Floats, search: SimilaritySearch) -> None:
        super().__init__(target)
        self._query, self._search = phrase_vector, search

    def select_candidates(self, context: SelectionContext, count: int) -> CandidateRows:
        self._read_rejections(context)
        if rejected_count := len(self._rejected_embeddings):
            pool_mean = context.landmarks.embeddings[:, TEXT_VIEW].mean(0)
            offset = self._rejected_embeddings[:, TEXT_VIEW].mean(0) - pool_mean
            self._query = self._query - _REJECTION_WEIGHT * rejected_count / (rejected_count + 5) * offset
        rows = self._search.find_nearest(
            context.snapshot.vectors,
            TEXT_VIEW,
            self._query,
            max(count, MAX_CANDIDATES),
            self.get_selectable_mask(context),
        ).rows
        return CandidateRows(rows[:MAX_CANDIDATES], rows[MAX_CANDIDATES:])

    def create_scorer(self, _context: SelectionContext, _rows: Indices, embeddings: Floats) -> NodeScorer:
        scores = ((1 + embeddings[:, TEXT_VIEW] @ self._query) / 2).clip(0, 1).astype(np.float32)
        return lambda _chosen: scores
