"""Synchronization of a job's items with its image directory.

An annotation is about one content of one item. So a file that is moved within the directory keeps its
annotations, one that is replaced by another image loses them until it is restored, and one that is missing
keeps them but is in no count and no result.
"""

import logging
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

import numpy as np

from sdk.bundle.spaces import EmbeddingSpace
from sdk.client import Client
from sdk.client.vectors import EmbeddingArray, get_digest
from sdk.core.errors import ConflictError
from sdk.core.labels import REPLACED
from sdk.imaging.levels import Levels
from serving.annotations.derivation import derive_items
from serving.annotations.log import read_classes
from serving.cache.disk_cache import DiskCache
from serving.jobs.directory_changes import DirectoryChanges
from serving.jobs.directory_listing import DirectoryListing
from serving.jobs.embeddings import iter_embeddings, measure_levels, read_digests, track_embeddings
from serving.jobs.metadata import (
    BURST_KEY,
    CAPTURE_KEYS,
    PATH_KEYS,
    MetadataById,
    MetadataWriter,
    has_declared_keys,
    needs_capture_values,
)
from serving.pools.ingestion import encode_vectors, insert_items, matches_stored_embedding
from serving.pools.listing import read_all_items
from serving.pools.metadata import write_metadata
from serving.pools.stored import ITEMS_PER_READ
from serving.service import Service
from serving.sources.image_source import ImageSource
from serving.storage.annotation_tables import HistoryEntry
from serving.storage.item_tables import ItemRecord
from serving.storage.job_file import JobFile
from serving.storage.store import PoolStore
from serving.storage.tables import Tables

log = logging.getLogger("fewpick")

_BUFFERED_EMBEDDINGS = 8192  # 60 MB. Each flush makes the next query summarize the whole job again
_ITEMS_PER_WRITE = 256  # 2 MB, which bounds how long a label write is blocked


@dataclass
class SourceSynchronizer:
    service: Service
    store: PoolStore
    pool_name: str
    listing: DirectoryListing
    space: EmbeddingSpace  # the service's, with or without its image-text view
    image_source: ImageSource = field(
        default_factory=lambda: ImageSource({})
    )  # the outside examples included
    cache: DiskCache = field(default_factory=DiskCache.open_user_cache)
    declared_metadata: MetadataById = field(default_factory=dict)
    _examples: Mapping[str, Path] = field(default_factory=dict)
    _has_audit: bool = False
    _tracks_all: bool = False  # whether an item without annotations is followed by its content too
    _is_extending: bool = False  # whether new items arrive in a job that already held its whole directory

    def reconcile_items(
        self,
        requested_levels: Levels,
        annotated_ids: Collection[str] = (),
        examples: Mapping[str, Path] | None = None,
        *,
        protected_file: JobFile | None = None,
    ) -> None:
        """Apply the directory's changes to the job, and give `annotated_ids` a row. New items get none yet.

        A `protected_file` takes only new embeddings. For any other change, a temporary copy is used.
        """
        if not self.store.has_pool(self.pool_name):
            with self.store.write(self.pool_name, create_in=self.space):
                pass
        self._examples = self._examples if examples is None else examples
        known = read_all_items(self.store, self.pool_name)
        with self.store.read(self.pool_name) as tables:
            record, self._has_audit = tables.pool.read_record(), bool(tables.audits.find_open_audit())
            self._tracks_all = self._has_audit or has_declared_keys(tables.metadata.list_keys())
        levels = _choose_levels(record.levels, requested_levels, self.listing)
        self.image_source = ImageSource(self.listing.image_paths | dict(self._examples), levels)
        self._is_extending = record.is_complete and bool(known)
        switches_space = (record.space, record.levels) != (self.space, levels)

        if self._follow_corrected_boxes(known, embeds=not switches_space, protected_file=protected_file):
            known = read_all_items(self.store, self.pool_name)
        changes = self._find_changes(known)
        changes.check_same_directory(known, self._find_same_images)
        if protected_file and (changes.affects_items or (changes.new_ids and self._has_audit)):
            protected_file.switch_to_copy()
        is_complete = record.is_complete and not switches_space and not changes.new_ids
        if changes.affects_items or switches_space:
            with self._begin_write() as tables:
                if switches_space:
                    tables.items.switch_space(self.space, levels)
                changes.write_changes(tables, keeps_missing=self._tracks_all)
            self._metadata.store_values(changes.moved.values(), self.image_source, outdated_keys=PATH_KEYS)
            deque(self.embed_items(item.id for item in changes.modified), maxlen=0)
        if (record.tile_size, record.is_complete) != (self.listing.tile_side, is_complete):
            with self._begin_write() as tables:
                tables.pool.set_coverage(self.listing.tile_side, is_complete=is_complete)
        self._insert_annotated_items(annotated_ids)

    def register_new_items(self) -> None:
        """Insert a row for every item if an audit is open, so that its bounds include unembedded items."""
        if self._has_audit:
            self._register_items(self.listing.item_paths)

    def store_metadata(self, group_key: str, filter_keys: Collection[str] = ()) -> None:
        """Store the declared metadata, and group the items. Other items get theirs when they are embedded.

        A group or a filter must include the items that are not embedded, so it gives every item a row.
        """
        keys = {group_key, *filter_keys} - {""}
        ids = self.listing.item_paths if keys else [i for i in self.declared_metadata if self.has_file(i)]
        self._metadata.store_values(self._metadata.list_undescribed_ids(), self.image_source)
        embedded_ids = {i for i, item in self._register_items(ids).items() if item.key is not None}
        ids = [i for i in ids if i in self.declared_metadata or i not in embedded_ids]
        self._metadata.store_values(ids, self.image_source, reads_images=needs_capture_values(keys))
        self._metadata.group_items(group_key)

    def has_file(self, item_id: str) -> bool:
        return item_id in self.listing.item_paths or item_id in self.image_source.image_paths

    def embed_items(self, ids: Iterable[str], *, progress: bool = True) -> Iterator[str]:
        """Embed those of `ids` that are new or have changed, and yield each. All are stored by the end."""
        known = self._find_items(ids := list(dict.fromkeys(ids)))
        new_ids = dict.fromkeys(i for i in ids if i not in known or known[i].key is None)
        digests = self._read_digests(i for i in ids if i not in new_ids)
        digests |= read_digests(new_ids, self.image_source, self.cache, defer_downloads=True)
        stale = {i: digest for i, digest in digests.items() if i in new_ids or known[i].digest != digest}
        unreadable_ids = {*stale, *(item_id for item_id in ids if item_id not in digests)}
        buffer: dict[str, EmbeddingArray] = {}
        for item_id, embedding in self._iter_embeddings(stale, progress=progress):
            buffer[item_id] = embedding
            unreadable_ids.remove(item_id)
            if len(buffer) == _BUFFERED_EMBEDDINGS:
                self._store_embeddings(buffer)
                buffer.clear()
            yield item_id
        self._store_embeddings(buffer)
        self._record_unreadable_items(
            {item_id: digests.get(item_id, b"") for item_id in unreadable_ids}, known
        )
        for item_ids, outdated_keys in ((stale.keys() & new_ids, ()), (stale.keys() - new_ids, CAPTURE_KEYS)):
            readable_ids = sorted(item_ids - unreadable_ids)
            self._metadata.store_values(readable_ids, self.image_source, outdated_keys=outdated_keys)
        self._metadata.store_values(unreadable_ids, self.image_source, reads_images=False)

    def mark_complete(self) -> None:
        """Record that `embed_items` has processed every item."""
        with self.store.read(self.pool_name) as tables:
            if tables.pool.read_record().is_complete:
                return
        with self._begin_write() as tables:
            tables.pool.set_coverage(self.listing.tile_side, is_complete=True)

    @property
    def _metadata(self) -> MetadataWriter:
        def write_values(values: MetadataById) -> None:
            with self._begin_write() as tables:  # another command may have removed an item
                write_metadata(tables, {i: values[i] for i in tables.items.find_by_ids(values)})

        return MetadataWriter(Client(self.service).pool(self.pool_name), write_values, self.declared_metadata)

    def _register_items(self, ids: Collection[str]) -> dict[str, ItemRecord]:
        """Give a row to each of `ids` that has none, and return the others."""
        known = self._find_items(ids)
        self._insert_rows({item_id: b"" for item_id in ids if item_id not in known})
        return known

    def _follow_corrected_boxes(
        self, known: Mapping[str, ItemRecord], *, embeds: bool, protected_file: JobFile | None
    ) -> bool:
        """Give each box that an earlier release read with other coordinates its id, and return if any."""
        former_ids = self.listing.box_file.former_ids if self.listing.box_file else {}
        old_ids = {new: old for old, new in former_ids.items() if old in known and new not in known}
        digests = self._read_digests([*old_ids, *old_ids.values()])
        moved = {known[old]: new for new, old in old_ids.items() if known[old].digest == digests.get(old)}
        if not moved:
            return False
        if protected_file:
            protected_file.switch_to_copy()
        stale = {new: digests[new] for item, new in moved.items() if embeds and item.key is not None}
        with self._begin_write() as tables:
            DirectoryChanges(self.listing, [], [], moved, [], []).write_changes(tables, keeps_missing=True)
            tables.items.set_digests({new: digests[new] for new in moved.values()})
        for batch in batched(self._iter_embeddings(stale, progress=True), _ITEMS_PER_WRITE, strict=False):
            self._store_embeddings(dict(batch))
        return True

    def _find_changes(self, known: Mapping[str, ItemRecord]) -> DirectoryChanges:
        def is_tracked(item: ItemRecord) -> bool:
            """An outside example whose image is in the directory too is not a file that has moved there."""
            is_example = item.outside and (self.has_file(item.id) or not self._is_extending)
            is_candidate = item.id in self.listing.item_paths or not is_example
            return bool(item.digest) and (item.annotated or self._tracks_all) and is_candidate

        tracked = list(filter(is_tracked, known.values()))
        return DirectoryChanges.from_items(self.listing, known, tracked, self._read_digests)

    def _find_same_images(self, items: Mapping[str, ItemRecord]) -> set[str]:
        """Return the ids of the `items` whose files show the stored image, whatever their metadata."""
        digests = self._read_digests(items)
        changed = {item_id: digest for item_id, digest in digests.items() if digest != items[item_id].digest}
        embeddings = dict(self._iter_embeddings(changed, progress=False))
        with self.store.read(self.pool_name) as tables:
            same_ids = {
                i for i, vector in embeddings.items() if self._is_same_image(tables, items[i], vector)
            }
        return same_ids | (digests.keys() - changed.keys())

    def _read_digests(self, ids: Iterable[str]) -> dict[str, bytes]:
        return read_digests(ids, self.image_source, self.cache)

    def _insert_annotated_items(self, ids: Collection[str]) -> None:
        """Ensure that each of `ids` has a row with its file's current digest, as an annotation requires."""
        digests, known = self._read_digests(ids), self._find_items(ids)
        changed_ids = [i for i, item in known.items() if item.digest != digests.get(i, item.digest)]
        deque(self.embed_items(changed_ids), maxlen=0)
        self._insert_rows(
            {item_id: digests.get(item_id, b"") for item_id in sorted(ids) if item_id not in known}
        )

    def _insert_rows(self, digests: Mapping[str, bytes]) -> None:
        for batch in batched(digests.items(), ITEMS_PER_READ, strict=False):
            with self._begin_write() as tables:
                self._set_contents(tables, dict(batch), {})

    def _store_embeddings(self, embeddings: Mapping[str, EmbeddingArray]) -> None:
        for ids in batched(embeddings, _ITEMS_PER_WRITE, strict=False):
            vectors = np.stack([np.asarray(embeddings[i]) for i in ids]).reshape(
                len(ids), self.space.views, -1
            )
            with self._begin_write() as tables:
                record = tables.pool.read_record()
                if (record.space, record.levels) != (self.space, self.image_source.levels):
                    raise ConflictError(
                        "another command has changed the job's backbone or range; run this one again"
                    )
                self._set_contents(tables, {i: get_digest(embeddings[i]) for i in ids}, embeddings)
                tables.items.store_vectors(encode_vectors(ids, vectors))

    def _record_unreadable_items(self, digests: Mapping[str, bytes], known: Mapping[str, ItemRecord]) -> None:
        """Store the items in `digests` with no embedding, so that they are counted but have no result.

        An annotated item is left unchanged if its file cannot be opened.
        """

        def has_changed(item: ItemRecord) -> bool:
            return item.digest != digests[item.id] and bool(digests[item.id] or not item.annotated)

        self._insert_rows({i: digests[i] for i in sorted(digests) if i not in known or has_changed(known[i])})

    def _set_contents(
        self, tables: Tables, digests: Mapping[str, bytes], embeddings: Mapping[str, EmbeddingArray]
    ) -> None:
        """Ensure that each item's row represents the content that has its digest in `digests`."""
        known = tables.items.find_by_ids(digests)
        replaced = [
            item
            for item in known.values()
            if item.digest not in (b"", digests[item.id])
            and not (item.id in embeddings and self._is_same_image(tables, item, embeddings[item.id]))
        ]
        metadata = tables.metadata.read_values(item.row for item in replaced)
        tables.items.delete_items(replaced, is_restorable=True)
        replaced_ids = {item.id for item in replaced}
        tables.items.set_digests({i: digests[i] for i in known if digests[i] and i not in replaced_ids})

        new_ids = [item_id for item_id in digests if item_id not in known or item_id in replaced_ids]
        restored = tables.items.restore_items({item_id: digests[item_id] for item_id in new_ids})
        insert_items(
            tables, {i: digests[i] for i in new_ids if i not in restored}, is_arrival=self._is_extending
        )
        tables.items.mark_replaced(replaced_ids)
        stale_values = dict.fromkeys([*CAPTURE_KEYS, BURST_KEY])
        write_metadata(tables, {item.id: metadata[item.row] | stale_values for item in replaced})
        outside = tables.items.find_by_ids(i for i in new_ids if i not in self.listing.item_paths)
        tables.items.set_outside_flag([item.row for item in outside.values()], True)

        history = [HistoryEntry(item.id, "", REPLACED) for item in replaced if item.class_id]
        for entry in history:
            log.warning(
                "%s has different content, so its label is inactive until the file is restored", entry.id
            )
        if restored:
            derived = derive_items(tables, classes := read_classes(tables), restored.values())
            names = {
                item_id: classes.format_label(derived[row].class_id or 0, derived[row].tags)
                for item_id, row in restored.items()
            }
            history += [HistoryEntry(item_id, name, REPLACED) for item_id, name in names.items() if name]
        tables.annotations.append_history(history, "")

    def _is_same_image(self, tables: Tables, item: ItemRecord, embedding: EmbeddingArray) -> bool:
        space = self.space
        vector = np.asarray(embedding).reshape(space.views, space.width)
        return tables.pool.read_record().space == space and matches_stored_embedding(tables, item, vector)

    def _iter_embeddings(
        self, digests: Mapping[str, bytes], *, progress: bool
    ) -> Iterator[tuple[str, EmbeddingArray]]:
        if not digests:  # avoids loading the model
            return iter(())
        client = Client(self.service, progress=False)
        embeddings = iter_embeddings(client, digests, self.image_source, self.cache, self.space.name)
        return track_embeddings(embeddings, len(digests)) if progress else embeddings

    def _find_items(self, ids: Iterable[str]) -> dict[str, ItemRecord]:
        items = dict[str, ItemRecord]()
        for batch in batched(ids, ITEMS_PER_READ, strict=False):
            with self.store.read(self.pool_name) as tables:
                items |= tables.items.find_by_ids(batch)
        return items

    def _begin_write(self) -> AbstractContextManager[Tables]:
        return self.store.write(self.pool_name, is_reproducible=True)


def _choose_levels(stored: Levels, requested: Levels, listing: DirectoryListing) -> Levels:
    """Return the job's levels. The `stored` range persists when the directory's files change."""
    if stored.has_range and not requested.has_range and requested.channels in ((), stored.channels):
        return stored
    return measure_levels(
        listing.image_paths, replace(requested, channels=requested.channels or stored.channels)
    )
