"""A head that is fitted to one snapshot's labels, and its predictions for that snapshot's rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from serving.engine.class_names import FittedNamePrior
from serving.engine.coverage import CoverageSample
from serving.engine.head_outputs import HeadOutputs, add_novelty, apply_rejections
from serving.engine.snapshot import PoolSnapshot
from serving.inference.sessions import NamedTensors, Session

# A graph holds a few dozen values for each query and class, and one for each query and label.
_MAX_BATCH_SIZE, _MAX_QUERY_CLASS_PAIRS, _MAX_QUERY_LABEL_PAIRS = 1024, 2**16, 2**24
_DUPLICATE_SAMPLE_SIZE = 256


class RowPredictions(NamedTuple):
    """A head's predictions for some rows of its own snapshot, conditioned on their rejections."""

    rows: Indices
    probabilities: Floats
    confidence: Floats
    novelty: Floats
    is_blank: Mask


@dataclass(frozen=True)
class FittedHead:
    """A head's predict graph with its fitted state. An instance serves one request, on one thread."""

    snapshot: PoolSnapshot
    classes: list[str]
    state: NamedTensors
    graph: Session
    match_blanks: Callable[[Floats], Mask]
    extract_features: Callable[[Floats], Floats]  # (n, views, width) -> (n, k), for cosine distances
    coverage: CoverageSample | None = None
    _cached_predictions: list[RowPredictions] = field(default_factory=list)
    name_prior: FittedNamePrior | None = None

    @property
    def batch_size(self) -> int:
        """The largest number of queries in one run of the graph."""
        by_label_count = _MAX_QUERY_LABEL_PAIRS // max(1, len(self.snapshot.labels))
        return max(1, min(_MAX_BATCH_SIZE, _MAX_QUERY_CLASS_PAIRS // len(self.classes), by_label_count))

    def with_prior(self, *, balanced: bool) -> FittedHead:
        """Return a copy with a uniform class prior, or with the pool's. Only an ensemble has the latter."""
        return replace(
            self,
            state={**self.state, "balanced": np.array([balanced], np.float32)},
            _cached_predictions=[] if balanced else self._cached_predictions,
        )

    def with_name_prior(self, name_prior: FittedNamePrior) -> FittedHead:
        """Return a copy that also predicts the classes that have only a name."""
        return replace(self, classes=name_prior.classes, name_prior=name_prior, _cached_predictions=[])

    def predict(self, queries: Floats, rejections: Sequence[Iterable[str]]) -> HeadOutputs:
        """Classify `queries` (n, views, width). `rejections` holds each query's rejected class names."""
        outputs = unbalanced = self._run_graph(queries)
        if not any(rejections):
            return outputs
        is_rejected = np.zeros(outputs.probabilities.shape, bool)
        for index, names in enumerate(rejections):
            is_rejected[index, [self._class_indices[n] for n in names if n in self._class_indices]] = True
        if self.state.get("balanced"):
            unbalanced = self.with_prior(balanced=False)._run_graph(queries)
        return apply_rejections(outputs, unbalanced, is_rejected)

    def predict_rows(self, rows: Indices) -> RowPredictions:
        """Return the predictions for the snapshot's `rows`, in that order. No row is computed twice."""
        snapshot, cache = self.snapshot, self._cached_predictions
        missing = np.setdiff1d(rows, np.concatenate([rows[:0], *(cached.rows for cached in cache)]))
        vectors = snapshot.vectors
        for batch, embeddings in vectors.iter_batches(vectors.sort_by_key(missing), _MAX_BATCH_SIZE):
            outputs = self.predict(embeddings, [snapshot.rejections.get(row, ()) for row in batch.tolist()])
            # No landmark is blank, so for the head a blank image is not from the pool.
            is_blank = self.match_blanks(embeddings)
            confidence = np.where(is_blank, outputs.confidence, outputs.in_pool_confidence)
            cache.append(
                RowPredictions(batch, outputs.probabilities, confidence, outputs.in_pool_novelty, is_blank)
            )
        if not cache:
            empty = np.empty(0, np.float32)
            return RowPredictions(rows, empty.reshape(0, len(self.classes)), empty, empty, empty > 0)
        merged = RowPredictions(*map(np.concatenate, zip(*cache, strict=True)))
        order = np.argsort(merged.rows)
        indices = order[np.searchsorted(merged.rows, rows, sorter=order)]
        return RowPredictions._make(column[indices] for column in merged)

    @cached_property
    def uniform_sample(self) -> RowPredictions:
        """The predictions for the rows behind the accuracy estimate."""
        return self.predict_rows(self.snapshot.sample_estimate_rows())

    @cached_property
    def weighted_sample(self) -> tuple[RowPredictions, Floats]:
        """`uniform_sample` plus some exact duplicates, with the image count that each row represents."""
        duplicates, distinct_sample = self.snapshot.duplicate_rows, self.uniform_sample.rows
        duplicate_sample = duplicates[:: 1 + len(duplicates) // _DUPLICATE_SAMPLE_SIZE]
        distinct_count = self.snapshot.is_unlabelled.sum() - len(duplicates)
        strata = (distinct_sample, distinct_count), (duplicate_sample, len(duplicates))
        weights = [np.full(len(rows), count / max(1, len(rows)), np.float32) for rows, count in strata]
        rows = np.concatenate([distinct_sample, duplicate_sample])
        return self.predict_rows(rows), np.concatenate(weights) * self.snapshot.get_group_sizes(rows)

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def _run_graph(self, queries: Floats) -> HeadOutputs:
        batches = list(map(self._predict_batch, iter_chunks(queries, self.batch_size)))
        tensors = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        return HeadOutputs.from_tensors(tensors)

    def _predict_batch(self, queries: Floats) -> NamedTensors:
        if self.name_prior and not self.snapshot.labels:
            return self.name_prior.update_outputs(queries, None)
        outputs: NamedTensors = self.graph.run({**self.state, "queries": queries})
        if self.coverage and self.coverage.is_uncovered.any():
            outputs = add_novelty(outputs, self.coverage.estimate_novelty(self.extract_features(queries)))
        return self.name_prior.update_outputs(queries, outputs) if self.name_prior else outputs
