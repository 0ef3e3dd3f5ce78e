"""Priority for the rows that arrived after the last label, within the default strategy.

The next label ends their status as new, so the first batch is the only one that can search them for a class.
"""

import numpy as np

from sdk.bundle.manifest import DEFAULT_MODEL_NAME
from sdk.core.arrays import Floats, Indices
from serving.engine.arrivals import rank_arrivals, sample_distinct_rows
from serving.engine.strategies.base import NodeScorer, SelectionContext

_NEW_SAMPLE_SIZE = 1024  # holds about ten images of a class that is 1% of the new rows
_EARLIER_SAMPLE_SIZE = 2048
_MAX_PRIORITY_PICKS = 10  # on the practice sets, these find a new class of 5% in 19 runs of 20
_RANKED_COUNT = 64  # more than that, since some are pending, skipped or filtered
_MIN_PRIORITY_SCORE = 0.9  # the policy's own scores are scaled to lie below it


def rank_new_rows(context: SelectionContext) -> Indices:
    """Return selectable new rows, by descending evidence of a class that has no label."""
    snapshot, vectors = context.snapshot, context.snapshot.vectors
    rows = sample_distinct_rows(snapshot, snapshot.is_new, _NEW_SAMPLE_SIZE)
    if not len(rows):
        return rows
    # A burst of near-duplicates is also a region without earlier images, so it counts as one image.
    embeddings = vectors.get_embeddings(rows)
    is_distinct = context.landmarks.duplicate_detector.match_representatives(embeddings)
    rows, head = rows[is_distinct], context.get_head(DEFAULT_MODEL_NAME)
    earlier_rows = sample_distinct_rows(snapshot, ~snapshot.is_new, _EARLIER_SAMPLE_SIZE)
    indices = rank_arrivals(
        head.extract_features(embeddings[is_distinct]),
        head.extract_features(vectors.get_embeddings(earlier_rows)),
        head.predict_rows(rows).confidence,
        _RANKED_COUNT,
    )
    return rows[indices[snapshot.is_selectable[rows[indices]]]]


def prioritize_new_rows(context: SelectionContext, rows: Indices, scorer: NodeScorer) -> NodeScorer:
    """Wrap `scorer` so that the new ones of `rows` come first, in their order, up to a quota.

    The quota is `_MAX_PRIORITY_PICKS`, or half of the new rows if that is less. It includes pending rows.
    """
    is_new = context.snapshot.is_new[rows]
    quota = min(_MAX_PRIORITY_PICKS, int(context.snapshot.is_new.sum()) // 2)
    priority_scores = np.linspace(1, _MIN_PRIORITY_SCORE, len(rows), endpoint=False, dtype=np.float32)

    def compute_scores(chosen: Indices) -> Floats:
        scores = scorer(chosen)
        if is_new[chosen].sum() >= quota:
            return scores
        return np.where(is_new, priority_scores, _MIN_PRIORITY_SCORE * scores)

    return compute_scores
