"""Ranking of a pool's images by their similarity to a query, in one view."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from serving.cache.memory_cache import MemoryCache
from serving.engine.batch_selection import ScoredRows
from serving.engine.snapshot import EmbeddingIndex

IMAGE_VIEW, TEXT_VIEW = 0, -1

_ROWS_PER_PRODUCT = 512  # whose float copy stays in the processor's cache
_EXTRA_SHORTLIST_SIZE = 64  # rescored exactly, beyond twice the requested count


@dataclass(frozen=True)
class _QuantizedView:
    """One view of the distinct images, in key order: a twenty-fourth of the default embeddings' bytes."""

    codes: NDArray[np.int8]  # of the offsets from the mean, which adds the same to every score
    scales: Floats


class SimilaritySearch:
    """Scans an int8 copy of one view, and then scores the best rows exactly. It is thread-safe."""

    def __init__(self) -> None:
        self._views = MemoryCache[_QuantizedView](lambda view: view.codes.nbytes + view.scales.nbytes)

    def find_nearest(
        self, vectors: EmbeddingIndex, view: int, query: Floats, count: int, is_eligible: Mask
    ) -> ScoredRows:
        """Return the `count` eligible rows with the highest dot product with `query`, in descending order."""
        rows, shortlist_size = np.flatnonzero(is_eligible), 2 * count + _EXTRA_SHORTLIST_SIZE
        if len(rows) > shortlist_size:
            quantized = self._views.get_or_compute(
                (vectors.fingerprint, view), lambda: _quantize_view(vectors, view)
            )
            products = [
                part.astype(np.float32) @ query for part in iter_chunks(quantized.codes, _ROWS_PER_PRODUCT)
            ]
            approximations = (np.concatenate(products) * quantized.scales)[vectors.distinct_indices[rows]]
            rows = rows[np.argpartition(-approximations, shortlist_size)[:shortlist_size]]
        batches = [embeddings[:, view] @ query for _, embeddings in vectors.iter_batches(rows)]
        scores = np.concatenate([np.empty(0, np.float32), *batches])
        order = np.lexsort((vectors.keys[rows], -scores))[:count]
        return ScoredRows(rows[order], scores[order])


def _quantize_view(vectors: EmbeddingIndex, view: int) -> _QuantizedView:
    """Read every distinct embedding once, in storage order."""
    rows: Indices = vectors.distinct_rows
    mean = vectors.get_embeddings(rows[:_ROWS_PER_PRODUCT])[:, view].mean(0)
    codes, scales = np.empty((len(rows), vectors.space.width), np.int8), np.empty(len(rows), np.float32)
    for batch, embeddings in vectors.iter_batches(np.sort(rows)):
        offsets, indices = embeddings[:, view] - mean, vectors.distinct_indices[batch]
        scales[indices] = np.abs(offsets).max(1).clip(1e-12) / 127
        codes[indices] = np.rint(offsets / scales[indices, None])
    return _QuantizedView(codes, scales)
