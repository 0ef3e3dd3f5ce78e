"""Validation of a request's items, and their conversion to embeddings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sdk.api.requests import Item
from sdk.api.responses import ItemFailure
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import Floats
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.imaging.levels import Levels
from sdk.imaging.range_estimation import estimate_levels, sample_raw_images
from serving.engine.protocol import EngineProtocol
from serving.engine.snapshot import SCAN_BATCH_SIZE

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class EmbeddedItems:
    """The embeddings of a request's readable items, in order, and the failures of the others."""

    ids: list[str]
    embeddings: Floats
    failures: list[ItemFailure]

    def raise_on_failure(self) -> EmbeddedItems:
        if self.failures:
            suffix = f" (and {len(self.failures) - 1} more)" if len(self.failures) > 1 else ""
            raise InvalidInputError(f"item {self.failures[0].id!r}: {self.failures[0].cause}{suffix}")
        return self


def check_count(subject: str, count: int) -> None:
    if count > limits.REQUEST_ITEMS:
        raise InvalidInputError(f"{count:,} {subject} in one request; the limit is {limits.REQUEST_ITEMS:,}")


def check_text(subject: str, text: str, max_length: int) -> str:
    if len(text) > max_length:
        raise InvalidInputError(
            f"{subject} {text[:40]!r}... has {len(text):,} characters; the limit is {max_length:,}"
        )
    return text


def check_ids(items: Sequence[Item]) -> list[str]:
    check_count("items", len(items))
    ids = [item.id for item in items]
    if "" in ids:
        raise InvalidInputError(f"item number {ids.index('')} has no id")
    check_text("the id", max(ids, key=len, default=""), limits.ID_LENGTH)
    if len(set(ids)) < len(ids):
        raise InvalidInputError(f"the id {Counter(ids).most_common(1)[0][0]!r} is given more than once")
    return ids


def resolve_space(items: Sequence[Item], requested_name: str, served: EmbeddingSpace) -> EmbeddingSpace:
    """Return the space of `items`, given the request's `requested_name` and the engine's `served` space."""
    if subspace := served.find_subspace(requested_name):
        return subspace
    if requested_name and not requested_name.startswith("own/"):
        raise PreconditionError(
            f"this server's space is {served.name}, not {requested_name[:100]!r}; your own vectors take none"
        )
    if (vector := next((item for item in items if item.embedding is not None), None)) is None:
        return served
    if any(item.image is not None for item in items):
        raise InvalidInputError(
            f"item {vector.id!r}: an embedding beside images needs the `space` that Embed returned"
        )
    if not 0 < (width := len(vector.embedding or b"") // 4) <= limits.EMBEDDING_WIDTH:
        raise InvalidInputError(
            f"item {vector.id!r}: an embedding has 1 to {limits.EMBEDDING_WIDTH:,} values, not {width:,}"
        )
    return EmbeddingSpace.from_custom_width(width)


def truncate_embeddings(items: Sequence[Item], space: EmbeddingSpace) -> list[Item]:
    """Return `items` without their embeddings' image-text view, which `space` has."""
    size, view_size = 4 * space.views * space.width, 4 * space.width
    return [
        replace(item, embedding=item.embedding[:-view_size])
        if item.embedding and len(item.embedding) == size
        else item
        for item in items
    ]


def resolve_levels(items: Sequence[Item], given: Levels) -> Levels:
    """Return the `given` levels, with a range measured on `items` if they need one and have none."""
    if given.has_range:
        return given
    distinct_images = {id(item.image): item for item in reversed(items)}.values()
    return estimate_levels(
        sample_raw_images({item.id: item.image for item in distinct_images if item.image}), given
    )


def embed_items(
    items: Sequence[Item], space: EmbeddingSpace, levels: Levels, engine: EngineProtocol
) -> EmbeddedItems:
    """Embed resolved `items`, with every view at unit length. An invalid one is refused before any work."""
    ids, size, images = check_ids(items), 4 * space.views * space.width, []
    if len(items) * size > limits.MESSAGE_BYTES:
        raise InvalidInputError(
            f"{len(items):,} embeddings of {size // 4:,} values are too many for one request"
        )
    for row, item in enumerate(items):
        if item.image is not None:
            images.append(row)
        elif item.embedding is None:
            raise InvalidInputError(f"item {item.id!r}: no image or embedding")
        elif (length := len(item.embedding)) != size:
            raise InvalidInputError(
                f"item {item.id!r}: its embedding has {length / 4:g} values, not {size // 4}"
            )
        elif len(item.digest) not in (0, _DIGEST_BYTES):
            raise InvalidInputError(f"item {item.id!r}: its digest is not one that Embed gave")
    placeholder = np.full(size // 4, space.width**-0.5, "<f4").tobytes()
    buffer = bytearray().join(item.embedding or placeholder for item in items)
    embeddings = np.frombuffer(buffer, "<f4").reshape(len(items), space.views, space.width)
    _normalize_views(embeddings, ids)

    failures = {}
    for row, result in zip(images, engine.embed([items[row] for row in images], levels, space), strict=True):
        if isinstance(result, InvalidInputError):
            failures[row] = ItemFailure(id=ids[row], cause=str(result))
        else:
            embeddings[row] = result
    if failures:
        ids = [image_id for row, image_id in enumerate(ids) if row not in failures]
        embeddings = np.delete(embeddings, list(failures), axis=0)
    return EmbeddedItems(ids, embeddings, list(failures.values()))


def _normalize_views(embeddings: Floats, ids: list[str]) -> None:
    """L2-normalise each view of `embeddings` in place.

    A unit-length view is left unchanged, so an image and its embedding give identical results.
    """
    squares = np.einsum("nvd,nvd->nv", embeddings, embeddings)
    rows = np.flatnonzero(~(np.abs(squares - 1) < 1e-5).all(1))
    for part in np.array_split(rows, 1 + len(rows) // SCAN_BATCH_SIZE):
        with np.errstate(invalid="ignore"):  # a signalling NaN
            values = embeddings[part].astype(np.float64)  # squares of float32 can overflow
        lengths = np.sqrt(np.einsum("nvd,nvd->nv", values, values))
        for cause, is_invalid in (
            ("NaN or infinite values", ~np.isfinite(lengths)),
            ("only zeros", lengths == 0),
        ):
            if is_invalid.any():
                raise InvalidInputError(
                    f"item {ids[part[is_invalid.any(1).argmax()]]!r}: its embedding has {cause}"
                )
        embeddings[part] = values / lengths[..., None]
