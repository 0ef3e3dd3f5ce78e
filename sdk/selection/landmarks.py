"""Selection of landmarks: at most `MAX_LANDMARKS` images that represent a pool of any size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.selection.near_duplicates import NearDuplicateDetector
from sdk.selection.sampling import MAX_LANDMARKS

ALGORITHM_VERSION = "landmarks 2"  # part of a disk cache key: raise it with any change to the selection

_UNIFORM_COUNT = 896  # the other landmarks go to regions that a uniform sample covers badly
_NEIGHBOUR_COUNT = 4  # landmarks that a small cluster needs, to be distinguished from a single outlier
_SPARSE_CANDIDATE_COUNT = 1024  # badly covered images among which those landmarks are selected
_MAX_BLANK_SHARE = 0.9  # above this share, blank images are the pool's subject and are not filtered
_MAX_WEIGHT = 16  # repeated shots make a class frequent, but one large group of duplicates must not
_BATCH_SIZE = 2048  # embeddings in memory at once
_BEYOND_MAX_DISTANCE = 3  # a cosine distance is at most 2


class BlankImageDetector(NamedTuple):
    """Recognises uniform and pure-noise images by their embeddings under one backbone."""

    references: Floats  # (n, width): the first views of such images
    min_cosine: float


@dataclass(frozen=True)
class LandmarkSet:
    """A pool's landmarks and detectors, which depend neither on its labels nor on its row order."""

    indices: Indices  # into the shuffled distinct rows that the landmarks were selected from
    embeddings: Floats
    weights: Floats  # how many images of a uniform sample each represents; 0 for one of a sparse region
    duplicate_detector: NearDuplicateDetector
    blank_detector: BlankImageDetector | None
    is_exhaustive: bool  # whether every other image is blank or a near-duplicate of a landmark

    def match_blanks(self, embeddings: Floats) -> Mask:
        """Return a mask of the `embeddings` that are of uniform or pure-noise images."""
        return _match_blanks(embeddings, self.blank_detector)

    def add_landmarks(self, indices: Indices, embeddings: Floats) -> LandmarkSet:
        """Return a copy that also has the given landmarks, with a weight of 0."""
        return replace(
            self,
            indices=np.concatenate([self.indices, indices]),
            embeddings=np.concatenate([self.embeddings, embeddings]),
            weights=np.pad(self.weights, (0, len(indices))),
        )


def select_uniform_landmarks(
    rows: Indices,
    get_embeddings: Callable[[Indices], Floats],
    blank_detector: BlankImageDetector | None,
    view_count: int,
) -> LandmarkSet:
    """Select the first of the shuffled distinct `rows`, except blank images and near-duplicates.

    Distances use the first `view_count` views.
    """
    sample = get_embeddings(rows if len(rows) <= MAX_LANDMARKS else rows[:_UNIFORM_COUNT])
    if _match_blanks(sample, blank_detector).mean() > _MAX_BLANK_SHARE:
        blank_detector = None
    indices = np.flatnonzero(~_match_blanks(sample, blank_detector))
    duplicate_detector, representatives = NearDuplicateDetector.from_sample(sample[indices, :view_count])
    distinct, group_sizes = np.unique(representatives, return_counts=True)
    indices, weights = indices[distinct], group_sizes.clip(max=_MAX_WEIGHT).astype(np.float32)
    is_exhaustive = len(sample) == len(rows)
    return LandmarkSet(indices, sample[indices], weights, duplicate_detector, blank_detector, is_exhaustive)


def select_sparse_landmarks(
    rows: Indices, get_embeddings: Callable[[Indices], Floats], uniform: LandmarkSet
) -> Indices:
    """Return indices in `rows` of further landmarks, each selected where the others are sparsest.

    This reads the pool once, in ascending row order, in linear time and memory.
    """
    detector, covered, remaining = uniform.duplicate_detector, -np.inf, rows[_UNIFORM_COUNT:]
    neighbour_distances = np.full((rows.max() + 1, _NEIGHBOUR_COUNT), covered, np.float32)
    for batch in iter_chunks(np.sort(remaining), _BATCH_SIZE):
        embeddings = get_embeddings(batch)
        nearest = _pop_smallest_distances(detector.compute_distances(embeddings, uniform.embeddings))
        nearest[(nearest[:, 0] < detector.threshold) | uniform.match_blanks(embeddings)] = covered
        neighbour_distances[batch] = nearest

    candidates = np.argsort(-neighbour_distances[remaining, -1], kind="stable")[:_SPARSE_CANDIDATE_COUNT]
    embeddings, nearest = get_embeddings(remaining[candidates]), neighbour_distances[remaining[candidates]]
    distances, selected = detector.compute_distances(embeddings, embeddings), list[int]()
    while len(selected) + len(uniform.indices) < MAX_LANDMARKS and nearest[:, -1].max() > covered:
        selected.append(best := int(nearest[:, -1].argmax()))
        nearest[:, -1] = np.minimum(nearest[:, -1], distances[best])
        nearest[distances[best] < detector.threshold] = nearest[best] = covered
        nearest.sort(axis=1)
    return _UNIFORM_COUNT + candidates[selected]


def _pop_smallest_distances(distances: Floats) -> Floats:
    """Return each row's `_NEIGHBOUR_COUNT` smallest values, ascending, and overwrite them in `distances`."""
    rows = np.arange(len(distances))
    smallest = np.empty((len(distances), _NEIGHBOUR_COUNT), np.float32)
    for rank in range(_NEIGHBOUR_COUNT):
        columns = distances.argmin(1)
        smallest[:, rank] = distances[rows, columns]
        distances[rows, columns] = _BEYOND_MAX_DISTANCE
    return smallest


def _match_blanks(embeddings: Floats, detector: BlankImageDetector | None) -> Mask:
    if detector is None:
        return np.zeros(len(embeddings), bool)
    is_blank: Mask = (embeddings[:, 0] @ detector.references.T).max(1) > detector.min_cosine
    return is_blank
