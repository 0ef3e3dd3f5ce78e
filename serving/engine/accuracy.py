"""Estimates of a fitted head's accuracy, from its confidences and without further labels."""

from collections.abc import Sequence

import numpy as np

from sdk.core.arrays import Floats, Mask
from sdk.selection import sampling
from serving.engine.arrivals import estimate_in_distribution_share, sample_distinct_rows
from serving.engine.fitted_head import FittedHead
from serving.engine.head_outputs import HeadOutputs

ARRIVAL_SAMPLE_SIZE = 512  # of the new images, and of the earlier ones that they are compared with

# No statistic excludes a small new class among the arrivals; only labels do. So once they fill a usual batch,
# the estimate is capped below the usual stopping thresholds (0.95 and above), and a loop labels them.
_MIN_ARRIVALS_FOR_CAP, _MAX_ACCURACY_WITH_ARRIVALS = 10, 0.94

_EM_ITERATIONS = 20
_EM_PSEUDO_COUNT = 20  # queries at the prior share, which reduces the variance for a small batch


def estimate_pool_accuracy(head: FittedHead) -> float | None:
    """Return the expected accuracy on the snapshot's unlabelled rows, or None if there are none, or no label.

    A new row counts as correct only as far as the new rows are distributed like the earlier ones.
    """
    snapshot, (sample, weights) = head.snapshot, head.weighted_sample
    if not (len(weights) and snapshot.labels):
        return None
    covered = 1 - head.coverage.compute_uncovered_share(~snapshot.is_new) if head.coverage else 1

    def average_confidence(mask: Mask) -> float:
        return float(np.average(sample.confidence[mask], weights=weights[mask])) if mask.any() else 0

    is_new = snapshot.is_new[sample.rows]
    accuracy = average_confidence(~is_new)
    if new_count := int(snapshot.is_new.sum()):
        embeddings = snapshot.vectors.get_embeddings(
            sample_distinct_rows(snapshot, snapshot.is_new, ARRIVAL_SAMPLE_SIZE)
        )
        new_accuracy = _measure_in_distribution_share(head, embeddings) * average_confidence(is_new)
        new_share = new_count / int(snapshot.is_unlabelled.sum())
        accuracy = (1 - new_share) * accuracy + new_share * new_accuracy
    return _cap_accuracy(covered * accuracy, new_count)


def estimate_query_accuracy(
    head: FittedHead, batches: Sequence[HeadOutputs], is_new: Mask, new_sample: Sequence[Floats]
) -> float:
    """Return the expected accuracy on the queries whose outputs are `batches`.

    `is_new` marks the queries that arrived after the last label, and `new_sample` holds embeddings of those.
    A novelty assumes a low prior, so the real share of novel queries is estimated first, by the EM algorithm
    of Saerens et al. (2002).
    """
    novelty = np.concatenate([batch.calibrated_novelty for batch in batches])
    accuracy_if_known = np.concatenate([batch.confidence for batch in batches]) / (1 - novelty).clip(1e-6)
    clipped = novelty.astype(np.float64).clip(1e-6, 1 - 1e-6)
    pool_novelty = float(head.uniform_sample.novelty.mean()) if len(head.uniform_sample.rows) else 0
    share = prior = sampling.OUT_OF_DISTRIBUTION_SHARE + (1 - sampling.OUT_OF_DISTRIBUTION_SHARE) * min(
        pool_novelty, 0.9
    )
    for _ in range(_EM_ITERATIONS):
        odds = clipped / (1 - clipped) * share / (1 - share) * (1 - prior) / prior
        posterior = odds / (1 + odds)
        share = (posterior.sum() + _EM_PSEUDO_COUNT * prior) / (len(posterior) + _EM_PSEUDO_COUNT)
    accuracies = accuracy_if_known.clip(max=1) * (1 - posterior)
    if new_sample:
        accuracies[is_new] *= _measure_in_distribution_share(head, np.stack(new_sample))
    return _cap_accuracy(float(np.mean(accuracies, dtype=np.float32)), int(is_new.sum()))


def _measure_in_distribution_share(head: FittedHead, new_embeddings: Floats) -> float:
    """Compare `new_embeddings` with a sample of the earlier rows, in the feature space of `head`."""
    rows = sample_distinct_rows(head.snapshot, ~head.snapshot.is_new, len(new_embeddings))
    earlier_features = head.extract_features(head.snapshot.vectors.get_embeddings(rows))
    return estimate_in_distribution_share(head.extract_features(new_embeddings), earlier_features)


def _cap_accuracy(accuracy: float, new_count: int) -> float:
    return min(accuracy, _MAX_ACCURACY_WITH_ARRIVALS) if new_count >= _MIN_ARRIVALS_FOR_CAP else accuracy
