"""Embedding arrays that carry the digests and levels of their source images."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Floats
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import DEFAULT_LEVELS
from sdk.imaging.levels import Levels


class EmbeddingArray(np.ndarray[Any, np.dtype[np.float32]]):
    """A float32 array of shape (width,) or (n, width), with `digests` and `levels` attributes.

    A pool uses them to recognise an unchanged file at any inference precision, and to detect a change of
    intensity range. Row indexing preserves both attributes, and arithmetic returns a plain array.
    """

    digests: NDArray[np.object_] | None = None  # the content digest of each row's source image
    levels: Levels = DEFAULT_LEVELS

    @classmethod
    def from_vectors(cls, vectors: Floats, digests: bytes | list[bytes], levels: Levels) -> Self:
        """Return a view of `vectors` with `digests` and `levels` attached."""
        array = vectors.view(cls)
        array.digests, array.levels = np.array(digests, object), levels
        return array

    def __getitem__(self, index: Any) -> Any:
        rows = super().__getitem__(index)
        if (
            self.ndim == 2
            and self.digests is not None
            and not isinstance(index, tuple)
            and np.ndim(index) < 2
        ):
            rows.digests, rows.levels = np.array(self.digests[index], object), self.levels
        return rows

    def __array_wrap__(self, array: Any, _context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def get_digest(vector: object) -> bytes:
    """Return the digest that `vector` carries, or empty bytes if it has none."""
    digests = vector.digests if isinstance(vector, EmbeddingArray) else None
    return b"" if digests is None else bytes(digests.item())


def get_common_levels(contents: Iterable[object]) -> Levels:
    """Return the levels that the embeddings in `contents` carry. Raise if they carry different ones."""
    distinct_levels = set(
        filter(None, (content.levels for content in contents if isinstance(content, EmbeddingArray)))
    )
    if len(distinct_levels) > 1:
        description = " and with ".join(map(str, distinct_levels))
        raise InvalidInputError(f"these embeddings were made with {description}; pass `embed` one `levels`")
    return next(iter(distinct_levels), DEFAULT_LEVELS)
