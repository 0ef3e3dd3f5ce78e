"""Array type aliases, and basic array operations that are independent of any model."""

from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


class _Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: slice, /) -> Self: ...


def iter_chunks[T: _Sliceable](values: T, chunk_size: int) -> Iterator[T]:
    """Yield consecutive slices of the array or list `values`, each with at most `chunk_size` elements."""
    return (values[start : start + chunk_size] for start in range(0, len(values), chunk_size))


def normalize_vectors(vectors: Floats) -> Floats:
    """Scale `vectors` to an L2 norm of 1 along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    normalized: Floats = vectors / np.maximum(norms, np.float32(1e-12))
    return normalized


def flatten_views(embeddings: Floats) -> Floats:
    """Reshape `embeddings` from (n, views, width) to (n, views * width), where n may be 0."""
    return embeddings.reshape(len(embeddings), embeddings.shape[1] * embeddings.shape[2])
