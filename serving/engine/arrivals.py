"""Two-sample statistics between the rows that arrived after the last label and the earlier rows.

The head cannot tell that a class is new: after many labels it assigns almost any image to a labelled class.
A new class is, however, a region that holds arrivals and no earlier image, labelled or not. The constants
were tuned on the practice sets.
"""

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, normalize_vectors
from serving.engine.coverage import compute_surprisal
from serving.engine.snapshot import PoolSnapshot

# Arrivals from the earlier distribution have a surprisal near 1, and at most 15% of them exceed this. In
# arrivals that are all of one new class, at least 60% do.
_MAX_IN_DISTRIBUTION_SURPRISAL = 2.0
_MIN_TEST_SIZE = 20  # fewer arrivals give the test no power
_SCAN_RADIUS_COUNT = 4  # each ball around an arrival extends to one of this many nearest earlier images
_ERROR_ODDS_WEIGHT = 0.25  # of the head's log-odds of an error, relative to the log-likelihood ratio
_MIN_PROBABILITY = 1e-6


def sample_distinct_rows(snapshot: PoolSnapshot, row_mask: Mask, count: int) -> Indices:
    """Return a deterministic uniform sample of up to `count` distinct images among the rows in `row_mask`."""
    rows = np.flatnonzero(row_mask)
    return rows[np.unique(snapshot.vectors.keys[rows], return_index=True)[1][:count]]


def estimate_in_distribution_share(new_features: Floats, earlier_features: Floats) -> float:
    """Return a conservative estimate of the share of arrivals that come from the earlier distribution.

    Both arguments are uniform samples (n, k). A new class overlaps the earlier ones, so each arrival that is
    detected as novel counts twice, and the result is 0 once half of them are.
    """
    if len(new_features) < _MIN_TEST_SIZE:
        return 0
    # A denser earlier sample would put an earlier image next to most arrivals, whatever their class.
    new, earlier = normalize_vectors(new_features), normalize_vectors(earlier_features[: len(new_features)])
    surprisal, _ = compute_surprisal(new, 1 - (new @ earlier.T).max(1), len(earlier))
    return max(0, 1 - 2 * float(np.mean(surprisal > _MAX_IN_DISTRIBUTION_SURPRISAL)))


def rank_arrivals(new_features: Floats, earlier_features: Floats, confidence: Floats, count: int) -> Indices:
    """Return the indices of up to `count` arrivals, by descending evidence of a new class.

    The evidence is Kulldorff's spatial scan statistic plus a term for the head's `confidence` (n,). An
    arrival that is closer to a higher-ranked one than to any earlier image is deferred, so that the first
    indices come from different regions.
    """
    new, earlier = normalize_vectors(new_features), normalize_vectors(earlier_features)
    distances = 1 - new @ new.T
    np.fill_diagonal(distances, np.inf)
    radii = np.sort(1 - new @ earlier.T, axis=1)[:, :_SCAN_RADIUS_COUNT]
    error = (1 - confidence.astype(np.float64)).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    scores = _compute_scan_statistic(distances, radii, len(new) / (len(new) + len(earlier)))
    remaining = np.argsort(-(scores + _ERROR_ODDS_WEIGHT * np.log(error / (1 - error))), kind="stable")
    ranked, is_deferred = list[int](), np.zeros(len(new), bool)
    while len(ranked) < count and len(remaining):
        ranked.append(best := int(remaining[is_deferred[remaining].argmin()]))
        is_deferred |= distances[best] < radii[:, 0]
        remaining = remaining[remaining != best]
    return np.array(ranked, np.int64)


def _compute_scan_statistic(distances: Floats, radii: Floats, new_share: float) -> Floats:
    """Return each arrival's largest binomial log-likelihood ratio for an excess of arrivals in a ball.

    `distances` (n, n) are between arrivals. Ball j of `radii` (n, balls) holds j earlier images. Under the
    null hypothesis, each image in a ball is an arrival with the probability `new_share`.
    """
    new_counts = np.stack([(distances < radius[:, None]).sum(1) for radius in radii.T], axis=1)
    earlier_counts = np.arange(radii.shape[1])
    share = (new_counts / (new_counts + earlier_counts).clip(1)).clip(new_share, 1 - 1e-9)
    ratios = new_counts * np.log(share / new_share) + earlier_counts * np.log((1 - share) / (1 - new_share))
    statistic: Floats = ratios.max(1).astype(np.float32)
    return statistic
