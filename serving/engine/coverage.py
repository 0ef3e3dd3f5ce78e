"""Detection of the regions of a pool that its labels do not cover.

The head was trained on jobs in which picks go to such regions first, so after many labels it predicts no
unlabelled class. Imported labels do not have that property.
"""

from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks, normalize_vectors

SAMPLE_SIZE = 512  # distinct images of the pool: enough to detect an uncovered region of a few percent

# Tuned on the training domains, as the most sensitive values that leave the estimate unchanged for picked
# and for random labels.
_NEIGHBOUR_COUNT = 10  # the evidence is averaged over these, so a single outlier is not a region
_MIN_SURPRISAL = 4.0  # the negative log-probability that random labels leave so large a region uncovered
# The distance to the nearest label, relative to the distance between labels. Picks also leave regions
# without a label, but those are in the interior of a class.
_MIN_DISTANCE_RATIO = 1.15
_SAME_IMAGE_DISTANCE = 1e-5
_QUERY_NEIGHBOUR_COUNT = 3  # a query is uncovered if any of this many nearest sampled images is
# The probability of a class with no label there. The alternative is a part of a class that has no label.
_UNCOVERED_NOVELTY = 0.75
_BATCH_SIZE = 128  # bounds the distance matrix when there are many labels


class CoverageSample(NamedTuple):
    """A weighted sample of a pool's unlabelled images, each marked as covered by the labels or not."""

    rows: Indices
    weights: Floats
    is_uncovered: Mask
    features: Floats  # (n, k), of unit length

    def estimate_novelty(self, queries: Floats) -> Floats:
        """Return for the features `queries` (q, k) the probability that their region's class has no label."""
        nearest = np.argpartition(queries @ -self.features.T, _QUERY_NEIGHBOUR_COUNT, axis=1)[
            :, :_QUERY_NEIGHBOUR_COUNT
        ]
        novelty: Floats = np.float32(_UNCOVERED_NOVELTY) * self.is_uncovered[nearest].any(1)
        return novelty

    def compute_uncovered_share(self, row_mask: Mask) -> float:
        """Return the weighted share of uncovered images among the pool's rows in `row_mask`."""
        included = row_mask[self.rows]
        if not self.weights[included].any():
            return 0
        return float(np.average(self.is_uncovered[included], weights=self.weights[included]))


def find_uncovered_images(sample: Floats, labelled: Floats) -> tuple[Indices, Mask]:
    """Return the indices of the unlabelled images in `sample` (n, k), and a mask of the uncovered ones.

    `labelled` (labels, k) holds the features of the labelled images.
    """
    sample, labelled = normalize_vectors(sample), normalize_vectors(labelled)
    nearest_labels, label_distances = _find_nearest_labels(sample, labelled)
    indices = np.flatnonzero(label_distances > _SAME_IMAGE_DISTANCE)
    if len(labelled) < 2 or len(indices) <= _NEIGHBOUR_COUNT:
        return indices, np.zeros(len(indices), bool)
    nearest_labels, label_distances = nearest_labels[indices], label_distances[indices]
    surprisal, neighbours = compute_surprisal(sample[indices], label_distances, len(labelled))
    is_uncovered = surprisal > _MIN_SURPRISAL
    label_indices, inverse = np.unique(nearest_labels[neighbours[is_uncovered]], return_inverse=True)
    if len(label_indices):
        spacing = _find_nearest_labels(labelled[label_indices], labelled, label_indices)[1]
        ratios = label_distances[neighbours[is_uncovered]] / spacing.clip(_SAME_IMAGE_DISTANCE)[inverse]
        is_uncovered[is_uncovered] = np.log(ratios).mean(1) > np.log(_MIN_DISTANCE_RATIO)
    return indices, is_uncovered


def compute_surprisal(
    features: Floats, reference_distances: Floats, reference_count: int
) -> tuple[Floats, Indices]:
    """Return the surprisal (n,) of each image's distance to a reference set, and its neighbours (n, 10).

    `features` (n, k) have unit length, with n above 10. `reference_distances` (n,) are their cosine distances
    to the nearest of `reference_count` references. If both sets come from one distribution, each next
    neighbour is a reference with a fixed probability, whatever the geometry. The result is the negative
    log-probability of the run of other neighbours, averaged over the neighbourhood. Its mean is then about 1.
    """
    distances = 1 - features @ features.T
    neighbours = np.argpartition(distances, _NEIGHBOUR_COUNT, axis=1)[:, :_NEIGHBOUR_COUNT]
    run_lengths = (distances < reference_distances[:, None]).sum(1) - 1
    surprisal = run_lengths * np.log1p(reference_count / len(features))
    return surprisal[neighbours].mean(1), neighbours


def _find_nearest_labels(
    features: Floats, labelled: Floats, excluded: Indices | None = None
) -> tuple[Indices, Floats]:
    """Return the index of each image's nearest label, except its `excluded` one, and the cosine distance."""
    indices, distances = [], []
    for rows in iter_chunks(np.arange(len(features)), _BATCH_SIZE):
        cosines = features[rows] @ labelled.T
        if excluded is not None:
            cosines[rows - rows[0], excluded[rows]] = -1
        indices.append(cosines.argmax(1))
        distances.append(1 - cosines.max(1))
    return np.concatenate(indices), np.concatenate(distances)
