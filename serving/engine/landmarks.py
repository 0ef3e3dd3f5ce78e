"""Landmark selection for a pool's embeddings, with the pass over the pool cached on disk."""

import numpy as np

from sdk.core.arrays import Floats, Indices
from sdk.selection.landmarks import (
    ALGORITHM_VERSION,
    BlankImageDetector,
    LandmarkSet,
    select_sparse_landmarks,
    select_uniform_landmarks,
)
from sdk.utils.cancellation import raise_if_cancelled
from serving.cache.disk_cache import DiskCache, compute_cache_key
from serving.engine.snapshot import EmbeddingIndex


def select_landmarks(
    vectors: EmbeddingIndex, blank_detector: BlankImageDetector | None, disk_cache: DiskCache | None
) -> LandmarkSet:
    """Return the landmarks of `vectors`, whose indices refer to `vectors.distinct_rows`."""

    def get_embeddings(rows: Indices) -> Floats:
        raise_if_cancelled()
        return vectors.get_embeddings(rows)

    # Sensor noise moves the image-text view several times as far as the others, and would hide duplicates.
    view_count = vectors.space.drop_text_view().views
    uniform = select_uniform_landmarks(vectors.distinct_rows, get_embeddings, blank_detector, view_count)
    if uniform.is_exhaustive:
        return uniform
    key = compute_cache_key(ALGORITHM_VERSION, vectors.fingerprint)
    if disk_cache and (cached := disk_cache.get([key])):
        indices = np.frombuffer(cached[key], np.int64)
    else:
        indices = select_sparse_landmarks(
            vectors.distinct_rows[: vectors.max_scan_count], get_embeddings, uniform
        )
        if disk_cache:
            disk_cache.put({key: indices.tobytes()})
    return uniform.add_landmarks(indices, get_embeddings(vectors.distinct_rows[indices]))
