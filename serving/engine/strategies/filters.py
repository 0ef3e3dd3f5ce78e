"""Filters that match the images whose labels would add little information."""

import numpy as np

from sdk.core.arrays import Floats, Mask
from serving.engine.strategies.base import SelectionContext

# In multiples of the near-duplicate threshold: enough for another shot of the same scene, and no more.
_SKIPPED_RADIUS = 4


def match_blank_images(context: SelectionContext, embeddings: Floats) -> Mask:
    """Match uniform and pure-noise images."""
    return context.landmarks.match_blanks(embeddings)


def match_near_duplicates(context: SelectionContext, embeddings: Floats) -> Mask:
    """Match near-duplicates of labelled, pending and skipped images."""
    detector = context.landmarks.duplicate_detector
    groups = context.support.embeddings, context.pending_embeddings, context.skipped_embeddings
    is_duplicate: Mask = np.any([detector.match_duplicates(embeddings, group) for group in groups], axis=0)
    return is_duplicate


def match_skipped_images(context: SelectionContext, embeddings: Floats) -> Mask:
    """Match images that are close to two skipped images. A single skip may concern only that image."""
    if len(context.skipped_embeddings) < 2:
        return np.zeros(len(embeddings), bool)
    detector = context.landmarks.duplicate_detector
    distances = detector.compute_distances(embeddings, context.skipped_embeddings)
    is_close: Mask = np.partition(distances, 1, axis=1)[:, 1] < _SKIPPED_RADIUS * detector.threshold
    return is_close


DEFAULT_FILTERS = (match_blank_images, match_near_duplicates, match_skipped_images)
