"""The `find` strategy, which picks the images that are most probably of one target class."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.selection.sampling import MAX_CANDIDATES
from serving.cache.memory_cache import MemoryCache
from serving.engine.heads import HeadFitter
from serving.engine.snapshot import SCAN_BATCH_SIZE, EmbeddingIndex
from serving.engine.strategies.base import (
    MAX_FILTER_REFERENCES,
    CandidateRows,
    NodeScorer,
    SelectionContext,
    SelectionStrategy,
)
from serving.engine.strategies.filters import DEFAULT_FILTERS
from serving.inference.sessions import NamedTensors, Session

Sketches = NDArray[np.int8]  # the distinct images in the pool's subspace, quantised, in key order

_MAX_POSITIVES, _MAX_NEGATIVES = 512, 768  # more examples change the ranking little
_SHORTLIST_SIZE = 12_000  # embeddings that are scored exactly; a larger pool is first ranked by its sketches
_UNIFORM_COUNT = 2000  # rows of the shortlist that are a uniform sample of the rest, for the unfound count
# The small probabilities of a large pool sum to far too much, so only the top rows are counted: a base count,
# and more for each likely row. On the validation domains the result is then as often too low as too high.
_BASE_COUNTED_ROWS, _COUNTED_ROWS_PER_LIKELY, _LIKELY_PROBABILITY = 200, 2, 0.25
_SKETCH_SCALE = 250  # only the first few coordinates of a unit vector exceed 0.5


class TargetClassStrategy(SelectionStrategy):
    """The base of the strategies that pick no image which was rejected as the `target` class."""

    def __init__(self, target: str) -> None:
        self.filters = (*DEFAULT_FILTERS, self._match_rejected_duplicates)
        self._target = target
        self._rejected_rows: Indices = np.empty(0, np.int64)
        self._rejected_embeddings: Floats = np.empty(0, np.float32)

    def get_selectable_mask(self, context: SelectionContext) -> Mask:
        is_selectable = context.snapshot.is_selectable.copy()
        is_selectable[self._rejected_rows] = False
        return is_selectable

    def _read_rejections(self, context: SelectionContext) -> None:
        """Read the rows that have a rejection of the target class, in key order."""
        snapshot = context.snapshot
        rows = [row for row in snapshot.rejected_rows.tolist() if self._target in snapshot.rejections[row]]
        self._rejected_rows = np.array(rows, np.int64)
        self._rejected_embeddings = snapshot.vectors.get_embeddings(
            self._rejected_rows[:MAX_FILTER_REFERENCES]
        )

    def _match_rejected_duplicates(self, context: SelectionContext, embeddings: Floats) -> Mask:
        return context.landmarks.duplicate_detector.match_duplicates(embeddings, self._rejected_embeddings)


class FindStrategy(TargetClassStrategy):
    """Serves one request. Labels of other classes and rejections of the target class are the negatives."""

    def __init__(
        self, target: str, graphs: Mapping[str, Session], fitter: HeadFitter, sketches: MemoryCache[Sketches]
    ) -> None:
        super().__init__(target)
        self._graphs, self._fitter, self._sketches = graphs, fitter, sketches
        self._state: NamedTensors = {}
        self._unfound_count = 0.0

    def select_candidates(self, context: SelectionContext, _count: int) -> CandidateRows:
        snapshot, vectors = context.snapshot, context.snapshot.vectors
        self._read_rejections(context)
        self._state = self._fit_state(context)
        rows, weights = self._select_shortlist(context)
        batches = [self._predict_probabilities(embeddings) for _, embeddings in vectors.iter_batches(rows)]
        probabilities = np.concatenate([np.empty(0, np.float32), *batches])
        order = np.lexsort((vectors.keys[rows], -probabilities))
        ranked, probabilities, weights = rows[order], probabilities[order], weights[order]
        extra_count = _COUNTED_ROWS_PER_LIKELY * weights @ (probabilities > _LIKELY_PROBABILITY)
        is_counted = weights.cumsum() <= _BASE_COUNTED_ROWS + extra_count
        self._unfound_count = float(weights @ (probabilities * is_counted))
        ranked = ranked[snapshot.is_selectable[ranked]]
        return CandidateRows(ranked[:MAX_CANDIDATES], ranked[MAX_CANDIDATES:])

    def create_scorer(self, _context: SelectionContext, _rows: Indices, embeddings: Floats) -> NodeScorer:
        probabilities = self._predict_probabilities(embeddings)
        return lambda _chosen: probabilities

    def get_unfound_count(self) -> float | None:
        return self._unfound_count

    def _fit_state(self, context: SelectionContext) -> NamedTensors:
        """Fit the retrieval model, and return the input tensors of the match and sketch graphs."""
        support, vectors = context.support, context.snapshot.vectors
        is_positive = support.targets == support.classes.index(self._target)
        positives = support.rows[is_positive][:_MAX_POSITIVES]
        negatives = vectors.sort_by_key(np.concatenate([support.rows[~is_positive], self._rejected_rows]))
        rows = np.concatenate([positives, negatives[:_MAX_NEGATIVES]])
        examples = {
            "support": vectors.get_embeddings(rows),
            "is_example": (np.arange(len(rows)) < len(positives)).astype(np.float32),
        }
        pool_state = self._fitter.get_pool_state(context.snapshot, context.landmarks)
        return {**pool_state, **self._graphs["default.seek"].run({**pool_state, **examples})}

    def _predict_probabilities(self, embeddings: Floats) -> Floats:
        """Return each image's probability of being of the target class."""
        outputs = self._graphs["default.match"].run({**self._state, "queries": embeddings})
        probabilities: Floats = outputs["chances"]
        return probabilities

    def _select_shortlist(self, context: SelectionContext) -> tuple[Indices, Floats]:
        """Return the rows to score exactly, and the count of the pool's images that each represents."""
        vectors = context.snapshot.vectors
        annotated_rows = np.concatenate([context.support.rows, self._rejected_rows])
        is_eligible = ~np.isin(vectors.keys[vectors.distinct_rows], vectors.keys[annotated_rows])
        rows = vectors.distinct_rows[is_eligible]
        if len(rows) <= _SHORTLIST_SIZE:
            return np.sort(rows), np.ones(len(rows), np.float32)
        sketches = self._sketches.get_or_compute(vectors.fingerprint, lambda: self._compute_sketches(vectors))
        batches = (
            batch.astype(np.float32) @ self._state["probe"]
            for batch in iter_chunks(sketches, SCAN_BATCH_SIZE)
        )
        scores, top_count = np.concatenate(list(batches))[is_eligible], _SHORTLIST_SIZE - _UNIFORM_COUNT
        top, remaining = np.split(np.argpartition(-scores, top_count), [top_count])
        sample = context.create_rng().choice(np.sort(remaining), _UNIFORM_COUNT, replace=False)
        weights = np.array([1, len(remaining) / _UNIFORM_COUNT], np.float32)
        return rows[np.concatenate([top, sample])], np.repeat(weights, [top_count, _UNIFORM_COUNT])

    def _compute_sketches(self, vectors: EmbeddingIndex) -> Sketches:
        """Project and quantise every distinct embedding, reading the pool once in storage order."""
        graph, order = self._graphs["default.sketch"], np.argsort(vectors.distinct_rows)
        sketches = np.empty((len(order), len(self._state["probe"])), np.int8)
        batches = vectors.iter_batches(vectors.distinct_rows[order])
        for indices, (_, embeddings) in zip(iter_chunks(order, SCAN_BATCH_SIZE), batches, strict=True):
            features = graph.run({**self._state, "queries": embeddings})["sketches"]
            sketches[indices] = np.rint(_SKETCH_SCALE * features).clip(-127, 127)
        return sketches
