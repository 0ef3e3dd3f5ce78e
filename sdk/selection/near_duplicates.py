"""Near-duplicate detection, with a distance threshold that is fitted to each pool."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, flatten_views, iter_chunks

# The threshold as a fraction of the pool's mean distance and of its lower quartile. A re-encoded JPEG stays
# below both, and distinct images of one class stay above.
_FRACTION_OF_MEAN, _FRACTION_OF_QUARTILE = 0.02, 0.07
_RELATIVE_ROUNDING_ERROR = 1e-5  # of float32, relative to the squared distance from the centre
_SCALE_SAMPLE_SIZE = 128  # images whose pairwise distances give the mean and the quartile
_MAX_ITERATIONS, _CONVERGED_FRACTION = 8, 0.98  # an iteration that keeps this fraction of images is the last

# Two frames from a fixed camera that differ only by noise are twice as far from each other as from their
# scene's mean, so a larger distance indicates content. A distance below the minimum is always noise.
_MIN_FRAMES_PER_SCENE = 12
_NOISE_MULTIPLIER = 3
_MIN_FRACTION_OF_MEAN = 0.002

_BATCH_SIZE = 2048  # reference embeddings in one distance matrix


@dataclass(frozen=True)
class NearDuplicateDetector:
    """Compares embeddings (n, views, width) on their first views, as many as it was fitted to.

    A distance is one minus the mean cosine over those views.
    """

    centre: Floats  # subtracted first, since a large common component would cause cancellation errors
    threshold: float  # images at a smaller distance are near-duplicates

    @classmethod
    def from_sample(cls, sample: Floats) -> tuple[NearDuplicateDetector, Indices]:
        """Fit the threshold, and return with it the index of the first near-duplicate of each image.

        A near-duplicate is far closer than the pool's distinct images are to each other. The lower quartile
        of the distances sets the scale, since it is robust to outliers. Many duplicates would reduce it to
        zero, so the threshold from the mean removes the closest first, and both are computed again.
        """
        detector = cls(sample.mean(0), 0)
        distances, indices = detector.compute_distances(sample, sample), np.arange(len(sample))
        mean_squared_norm = float(np.square(sample - detector.centre).sum((1, 2)).mean())
        rounding_error, distinct = _RELATIVE_ROUNDING_ERROR * mean_squared_norm, indices
        for _ in range(_MAX_ITERATIONS):
            subset = distinct[:_SCALE_SAMPLE_SIZE]
            ordered = np.sort(distances[subset][:, subset], axis=None)[len(subset) - 1 :]
            mean, quartile = float(ordered.mean()), float(ordered[len(ordered) // 4])
            threshold = max(rounding_error, 1e-12, _FRACTION_OF_MEAN * mean, _FRACTION_OF_QUARTILE * quartile)
            representatives = _assign_representatives(distances, threshold)
            distinct, previous_count = indices[representatives == indices], len(distinct)
            if len(distinct) >= _CONVERGED_FRACTION * previous_count:
                break
        noise_threshold = max(
            _estimate_scene_noise(distances, representatives), _MIN_FRACTION_OF_MEAN * mean, rounding_error
        )
        if noise_threshold < threshold:
            threshold, representatives = noise_threshold, _assign_representatives(distances, noise_threshold)
        return replace(detector, threshold=threshold), representatives

    def compute_distances(self, queries: Floats, references: Floats) -> Floats:
        """Return the distance matrix, of shape (queries, references)."""
        left, right = self._centre_views(queries), self._centre_views(references)
        distances: Floats = left @ -right.T
        distances += _compute_half_squared_norms(left)[:, None]
        distances += _compute_half_squared_norms(right)
        if len(self.centre) > 1:
            distances /= len(self.centre)
        return distances

    def match_duplicates(self, queries: Floats, references: Floats) -> Mask:
        """Return a mask of the `queries` that are near-duplicates of any of `references`."""
        is_duplicate = np.zeros(len(queries), bool)
        for batch in iter_chunks(references, _BATCH_SIZE):
            is_duplicate |= self.compute_distances(queries, batch).min(1) < self.threshold
        return is_duplicate

    def create_matcher(self, embeddings: Floats) -> Callable[[int], Mask]:
        """Return a function from an index in `embeddings` to the mask of that image's near-duplicates."""
        centred = self._centre_views(embeddings)
        half_norms, threshold = _compute_half_squared_norms(centred), self.threshold * len(self.centre)
        return lambda index: half_norms + half_norms[index] - centred @ centred[index] < threshold

    def match_representatives(self, embeddings: Floats) -> Mask:
        """Return a mask of the first image in each group of near-duplicates."""
        distances = self.compute_distances(embeddings, embeddings)
        is_first: Mask = _assign_representatives(distances, self.threshold) == np.arange(len(embeddings))
        return is_first

    def _centre_views(self, embeddings: Floats) -> Floats:
        return flatten_views(embeddings[:, : len(self.centre)] - self.centre)


def _compute_half_squared_norms(vectors: Floats) -> Floats:
    half_norms: Floats = np.einsum("nd,nd->n", vectors, vectors) / np.float32(2)
    return half_norms


def _assign_representatives(distances: Floats, threshold: float) -> Indices:
    """Return for each image the first representative within `threshold`, which may be the image itself."""
    is_close, representatives = distances < threshold, np.arange(len(distances))
    is_first = np.ones(len(distances), bool)
    for row in np.flatnonzero(is_close.sum(1) > 1):
        if (earlier := is_close[row, :row] & is_first[:row]).any():
            representatives[row], is_first[row] = earlier.argmax(), False
    return representatives


def _estimate_scene_noise(distances: Floats, representatives: Indices) -> float:
    """Return the largest distance that noise explains, or infinity unless most images are of fixed scenes."""
    scenes = np.flatnonzero(np.bincount(representatives) >= _MIN_FRAMES_PER_SCENE)
    if 2 * np.isin(representatives, scenes).sum() <= len(representatives):
        return np.inf
    groups = (distances[np.ix_(representatives == scene, representatives == scene)] for scene in scenes)
    distances_to_mean = np.concatenate([group.mean(1) - group.mean() / 2 for group in groups])
    return _NOISE_MULTIPLIER * float(np.median(distances_to_mean))
