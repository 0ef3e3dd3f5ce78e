"""Greedy batch selection, with the filtering and deduplication that apply to every strategy."""

from dataclasses import dataclass

import numpy as np

from sdk.core.arrays import Floats, Indices, iter_chunks
from serving.engine.snapshot import SCAN_BATCH_SIZE
from serving.engine.strategies.base import SelectionContext, SelectionStrategy

# Each pick and each pending image adds a row to a matrix that the policy inverts.
_MAX_GREEDY_STEPS = 256  # later picks follow the order of the last scores
_MAX_PENDING_NODES = 256


@dataclass(frozen=True)
class ScoredRows:
    """Rows of a snapshot, each with a score from 0 to 1."""

    rows: Indices
    scores: Floats


class BatchSelector:
    """Runs one strategy for one request. Its nodes are the pending images followed by the candidates."""

    def __init__(self, context: SelectionContext, strategy: SelectionStrategy, count: int) -> None:
        self._context, self._filters, self._count = context, strategy.filters, count
        self._detector = context.landmarks.duplicate_detector
        candidates, self._fallback_rows = strategy.select_candidates(context, count)
        self._is_selectable = strategy.get_selectable_mask(context)
        self._forced_rows = strategy.get_forced_rows(context)
        rows, embeddings = self._apply_filters(candidates)
        self._pending_count = min(len(context.pending_embeddings), _MAX_PENDING_NODES)
        self._rows = np.concatenate([context.pending_rows[: self._pending_count], rows])
        self._embeddings = np.concatenate([context.pending_embeddings[: self._pending_count], embeddings])
        if len(rows):
            self._compute_scores = strategy.create_scorer(context, self._rows, self._embeddings)

    def select_batch(self) -> ScoredRows:
        """Return the best `count` selectable rows, or all of them, with non-increasing scores."""
        chosen, scores = list(range(self._pending_count)), list[float]()
        is_available = np.arange(len(self._rows)) >= self._pending_count
        node_scores = np.zeros(len(self._rows), np.float32)
        match_duplicates = self._detector.create_matcher(self._embeddings)
        while len(scores) < self._count and is_available.any():
            if len(scores) < _MAX_GREEDY_STEPS:
                node_scores = self._compute_scores(np.array(chosen, np.int64))
            chosen.append(best := int(np.where(is_available, node_scores, -1).argmax()))
            scores.append(node_scores[best])
            is_available[best] = False
            is_available &= ~match_duplicates(best)
        rows = self._rows[chosen[self._pending_count :]]
        if len(rows) < self._count:
            rows = np.concatenate([rows, self._select_fallback_rows(rows, self._count - len(rows))])
        if not np.isin(self._forced_rows, rows).all():
            rows, scores = np.concatenate([rows[:-1], self._forced_rows]), scores[: len(rows) - 1]
        padded_scores = np.pad(np.array(scores, np.float32), (0, len(rows) - len(scores)))
        return ScoredRows(rows, np.minimum.accumulate(padded_scores))

    def score_unlabelled_rows(self) -> ScoredRows:
        """Give each unlabelled row its nearest candidate's score as a first pick, or 0 if it is filtered."""
        snapshot = self._context.snapshot
        scores = np.zeros(len(snapshot.vectors), np.float32)
        if len(self._rows) > self._pending_count:
            candidate_scores = self._compute_scores(np.arange(self._pending_count))[self._pending_count :]
            candidates = self._embeddings[self._pending_count :]
            for batch in iter_chunks(np.flatnonzero(self._is_selectable), SCAN_BATCH_SIZE):
                rows, embeddings = self._apply_filters(batch)
                distances = self._detector.compute_distances(embeddings, candidates)
                scores[rows] = candidate_scores[distances.argmin(1)]
        rows = np.flatnonzero(snapshot.is_unlabelled)
        return ScoredRows(rows, scores[rows])

    def _apply_filters(self, rows: Indices) -> tuple[Indices, Floats]:
        """Return the `rows` that no filter matches, with their embeddings."""
        embeddings = self._context.snapshot.vectors.get_embeddings(rows)
        is_kept = np.ones(len(rows), bool)
        for match_images in self._filters:
            is_kept &= ~match_images(self._context, embeddings)
        return (rows, embeddings) if is_kept.all() else (rows[is_kept], embeddings[is_kept])

    def _select_fallback_rows(self, picked_rows: Indices, count: int) -> Indices:
        """Return `count` more rows: distinct images, the strategy's fallbacks first, then filtered ones."""
        vectors, detector = self._context.snapshot.vectors, self._detector
        is_available = self._is_selectable.copy()
        is_available[picked_rows] = False
        remaining = vectors.sort_by_key(np.flatnonzero(is_available))
        remaining = np.concatenate([self._fallback_rows, remaining[~np.isin(remaining, self._fallback_rows)]])
        selected, batch_embeddings = picked_rows[:0], vectors.get_embeddings(picked_rows)
        for batch in iter_chunks(remaining, SCAN_BATCH_SIZE):
            if len(selected) >= count:
                break
            rows, embeddings = self._apply_filters(batch)
            is_distinct = detector.match_representatives(embeddings)
            is_distinct &= ~detector.match_duplicates(embeddings, batch_embeddings)
            selected = np.concatenate([selected, rows[is_distinct]])
            batch_embeddings = np.concatenate([batch_embeddings, embeddings[is_distinct]])
        is_available[selected] = False
        return np.concatenate([selected, remaining[is_available[remaining]][:count]])[:count]
