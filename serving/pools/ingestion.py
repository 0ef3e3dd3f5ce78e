"""Ingestion of images into a pool: change detection, conflicts, and migration of the space or range.

Under a new backbone or new levels, embeddings are staged beside the old ones, and replace them all at once
when the last image has been added again. So a pool never mixes two kinds, and stays usable until then.
"""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sdk.api import responses
from sdk.api.requests import AddImagesRequest, Item
from sdk.api.shared_images import resolve_shared_images
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import Floats
from sdk.core.errors import ConflictError, InvalidInputError, NotFoundError, PreconditionError
from sdk.core.labels import REPLACED
from sdk.imaging.levels import Levels
from serving.annotations.tag_log import enable_multi_label
from serving.engine.protocol import EngineProtocol
from serving.engine.snapshot import compute_content_keys
from serving.pools.metadata import write_metadata
from serving.pools.request_items import (
    EmbeddedItems,
    check_ids,
    embed_items,
    resolve_levels,
    resolve_space,
    truncate_embeddings,
)
from serving.storage.annotation_tables import HistoryEntry
from serving.storage.item_tables import ItemRecord, StoredVector
from serving.storage.pool_tables import PoolRecord
from serving.storage.store import PoolStore
from serving.storage.tables import Tables

# For comparing embeddings where digests are inconclusive. Two blood cells can reach a mean cosine of 0.994,
# so a lower threshold would treat them as the same image.
_SAME_IMAGE_COSINE = 0.997
_SAME_VECTOR_COSINE = 1 - 1e-6  # allows only for rounding in a caller's own vectors


@dataclass(frozen=True)
class _IngestionBatch:
    """Items of one request, and the space and levels that their embeddings are to have."""

    space: EmbeddingSpace
    levels: Levels
    items: Sequence[Item]
    replace: bool
    force: bool

    @cached_property
    def digests(self) -> dict[str, bytes]:
        return {item.id: item.digest for item in self.items}

    def find_unchanged_ids(self, tables: Tables) -> set[str]:
        """Return the ids that need no embedding. Raise if the pool cannot take this space."""
        known = tables.items.find_by_ids(self.digests)
        return {
            i for i in self._find_embedded_ids(tables, known) if known[i].digest == self.digests[i] != b""
        }

    def store_items(self, tables: Tables, embedded: EmbeddedItems) -> int:
        """Write the `embedded` items, and return how many changed the pool."""
        record, known = tables.pool.read_record(), tables.items.find_by_ids(self.digests)
        existing, is_compatible = self._find_embedded_ids(tables, known), self.is_compatible(record)
        ids, vectors = embedded.ids, encode_vectors(embedded.ids, embedded.embeddings)
        changed = {
            vector.id: known[vector.id]
            for vector, embedding in zip(vectors, embedded.embeddings, strict=True)
            if vector.id in known
            and self._has_changed(tables, known[vector.id], vector, embedding, is_compatible)
        }
        if changed and not self.replace:
            raise ConflictError(
                f"the pool has other content for {next(iter(changed))!r}; pass `replace` to change it"
            )
        metadata = tables.metadata.read_values(item.row for item in changed.values())
        remove_items(tables, list(changed.values()), force=self.force, is_replacement=True)
        insert_items(
            tables, {i: self.digests[i] for i in ids if i in changed or i not in known}, is_arrival=True
        )
        tables.items.mark_replaced(changed)
        if metadata:
            write_metadata(tables, {item_id: metadata[item.row] for item_id, item in changed.items()})
        tables.items.set_digests({i: self.digests[i] for i in ids if self.digests[i] and i in known})
        vectors = [vector for vector in vectors if vector.id in changed or vector.id not in existing]
        if is_compatible:
            tables.items.store_vectors(vectors)
            tables.pool.set_levels(self.levels or record.levels)
        else:
            tables.items.stage_vectors(self.space, self.levels, vectors)
            finish_migration(tables, self.space)
        return len(vectors)

    def _find_embedded_ids(self, tables: Tables, known: Mapping[str, ItemRecord]) -> set[str]:
        """Return the ids of the `known` items that have an embedding in this space."""
        if self.is_compatible(record := tables.pool.read_record()):
            return {item.id for item in known.values() if item.key is not None}
        is_migrating = record.migration_target == (self.space.name, self.levels)
        is_own = self.space.is_custom or record.space.is_custom
        if tables.items.count_items() and (is_own or not (known or is_migrating)):
            remedy = "" if is_own else "; add its images again to move it"
            if record.space == self.space:
                raise PreconditionError(f"the pool has {record.levels}, not {self.levels}{remedy}")
            raise PreconditionError(f"the pool's space is {record.space.name}, not {self.space.name}{remedy}")
        return {item.id for item in known.values() if is_migrating and tables.items.is_staged(item.row)}

    def is_compatible(self, record: PoolRecord) -> bool:
        """Return whether no migration is needed. A pool with no range has no image that one would change."""
        gains_range = not record.levels.has_range and record.levels.channels == self.levels.channels
        return self.space == record.space and (self.levels in (record.levels, Levels()) or gains_range)

    def _has_changed(
        self, tables: Tables, item: ItemRecord, vector: StoredVector, embedding: Floats, is_comparable: bool
    ) -> bool:
        if (digest := self.digests[vector.id]) and item.digest:
            return digest != item.digest
        if item.key in (None, vector.key) or not is_comparable:
            return False
        return not matches_stored_embedding(tables, item, embedding, is_own=self.space.is_custom)


def add_images(
    store: PoolStore, engine: EngineProtocol, request: AddImagesRequest
) -> responses.AddImagesResponse:
    """Embed the new images in `request` outside any transaction, and then store them in one transaction."""
    if not (ids := check_ids(request.items)):
        return responses.AddImagesResponse(0, 0, [])
    if annotated := next(
        (item.id for item in request.items if item.label or item.rejected or item.tags), None
    ):
        raise InvalidInputError(f"item {annotated!r} has a label; give labels with SetLabels")
    request = replace(request, items=resolve_shared_images(request.items))
    space = resolve_space(request.items, request.space, engine.space)
    record, known = None, dict[str, ItemRecord]()
    with suppress(NotFoundError), store.read(request.pool) as tables:
        record = tables.pool.read_record()
        if (record.levels.per_image and request.measured) or record.space != space:
            known = tables.items.find_by_ids(ids)
        if not tables.items.count_items():
            record = replace(record, space=space)
    planned = _plan_batches(request, space, record.levels if record else Levels(), known)
    upgrades = list[_IngestionBatch]()
    if record and record.space == space.drop_text_view() != space:
        planned, upgrades = _plan_upgrade(planned, record, known)
    # An upgrade is embedded first, since the embedder's cache then has the other views too.
    embedded_upgrades, batches = (
        [(batch, _embed_changed_items(store, engine, request.pool, batch)) for batch in group]
        for group in (upgrades, planned)
    )
    failures = [failure for _, embedded in batches for failure in embedded.failures]
    with store.write(request.pool, create_in=space) as tables:
        if not tables.pool.claim_request(request.request_id):
            added_count = tables.pool.find_reply(request.request_id, int) or 0
        else:
            if request.multi_label:
                enable_multi_label(tables)
            tables.database.check_free_space(
                [item_id for _, embedded in batches for item_id in embedded.ids],
                sum(embedded.embeddings.nbytes for _, embedded in batches),
            )
            added_count = sum(batch.store_items(tables, embedded) for batch, embedded in batches)
            for batch, embedded in embedded_upgrades:
                batch.store_items(tables, embedded)
            failed_ids = {failure.id for failure in failures}
            if metadata := {i.id: i.metadata for i in request.items if i.metadata and i.id not in failed_ids}:
                write_metadata(tables, metadata)
            tables.pool.save_reply(request.request_id, added_count)
    return responses.AddImagesResponse(added_count, len(ids) - added_count - len(failures), failures)


def encode_vectors(ids: Sequence[str], embeddings: Floats) -> list[StoredVector]:
    keys, buffers = compute_content_keys(embeddings).tolist(), map(np.ndarray.tobytes, embeddings)
    return list(map(StoredVector, keys, buffers, ids, strict=True))


def matches_stored_embedding(
    tables: Tables, item: ItemRecord, embedding: Floats, *, is_own: bool = False
) -> bool:
    """Return whether `embedding`, of shape (views, width), is of the same image as that of `item`."""
    _, data = tables.items.read_vectors(np.array([item.row]), np.array([item.key or 0]))
    if not data:
        return False
    cosine = (np.frombuffer(data, "<f4").reshape(embedding.shape) * embedding).sum(1).mean()
    return bool(cosine >= (_SAME_VECTOR_COSINE if is_own else _SAME_IMAGE_COSINE))


def insert_items(tables: Tables, digests: Mapping[str, bytes], *, is_arrival: bool) -> None:
    if tables.items.count_items() + len(digests) > limits.POOL_SIZE:
        raise InvalidInputError(f"a pool holds at most {limits.POOL_SIZE:,} images")
    tables.items.insert_items(digests, is_arrival=is_arrival)


def remove_items(
    tables: Tables, items: Sequence[ItemRecord], *, force: bool, is_replacement: bool = False
) -> None:
    """Delete `items`, whose labels stay in the log and the history."""
    labelled_ids = [item.id for item in items if item.class_id]
    action, method = ("replacing", REPLACED) if is_replacement else ("removing", "")
    if labelled_ids and not force:
        raise PreconditionError(f"{labelled_ids[0]!r} is labelled, so {action} it needs `force`")
    if labelled_ids:
        tables.annotations.append_history([HistoryEntry(i, "", method) for i in sorted(labelled_ids)], "")
    tables.items.delete_items(items)


def finish_migration(tables: Tables, space: EmbeddingSpace) -> None:
    """Switch the pool to `space` if every item now has an embedding there."""
    name, levels = tables.pool.read_record().migration_target or ("", Levels())
    if name == space.name and tables.items.are_all_staged():
        tables.items.switch_space(space, levels)


def _plan_batches(
    request: AddImagesRequest, space: EmbeddingSpace, current: Levels, known: Container[str]
) -> list[_IngestionBatch]:
    """Split `request` by levels, for a pool that has the `current` levels and the `known` ids."""

    def create_batch(levels: Levels, items: Sequence[Item]) -> _IngestionBatch:
        return _IngestionBatch(space, levels, items, request.replace, request.force)

    requested, measured = request.levels, request.measured
    if current.per_image and measured.has_range and not requested:  # until all are added again
        repeated, new = (
            [i for i in request.items if (i.id in known) == is_known] for is_known in (True, False)
        )
        return [create_batch(*part) for part in ((current, new), (measured, repeated)) if part[1]]
    levels = requested if requested.has_range or requested.channels not in ((), current.channels) else current
    if measured.has_range and not levels.has_range:
        levels = replace(levels, low=measured.low, high=measured.high)
    return [create_batch(resolve_levels(request.items, levels), request.items)]


def _plan_upgrade(
    batches: Sequence[_IngestionBatch], record: PoolRecord, known: Container[str]
) -> tuple[list[_IngestionBatch], list[_IngestionBatch]]:
    """Return `batches` for a pool that lacks only the image-text view, and the batches that stage that view.

    The pool takes new items in its own space, and gains the view once all its items have been added again.
    """
    stored, staged = [], []
    for batch in batches:
        own = replace(batch, space=record.space, items=truncate_embeddings(batch.items, batch.space))
        if not own.is_compatible(record):  # new levels need a migration anyway
            stored.append(batch)
            continue
        stored.append(own)
        is_migrating = record.migration_target == (batch.space.name, batch.levels)
        if is_migrating or any(item.id in known for item in batch.items):
            staged.append(batch)
    return stored, staged


def _embed_changed_items(
    store: PoolStore, engine: EngineProtocol, pool_name: str, batch: _IngestionBatch
) -> EmbeddedItems:
    unchanged = set[str]()
    if any(batch.digests.values()):
        with suppress(NotFoundError), store.read(pool_name) as tables:
            unchanged = batch.find_unchanged_ids(tables)
    return embed_items(
        [item for item in batch.items if item.id not in unchanged], batch.space, batch.levels, engine
    )
