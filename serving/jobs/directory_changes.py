"""The differences between a job's items and the files in its directory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from sdk.core.errors import PreconditionError
from sdk.core.labels import MOVED, REPLACED
from sdk.imaging.range_estimation import sample_by_hash
from sdk.imaging.regions import parse_item_id
from serving.annotations.log import read_classes
from serving.jobs.directory_listing import DirectoryListing
from serving.storage.annotation_tables import HistoryEntry
from serving.storage.item_tables import ItemRecord
from serving.storage.tables import Tables

_COMPARED_ITEMS = 16  # embedded to distinguish replaced images from metadata-only changes


@dataclass(frozen=True)
class DirectoryChanges:
    listing: DirectoryListing
    missing: list[ItemRecord]  # not listed
    returned: list[ItemRecord]
    moved: dict[ItemRecord, str]  # the new id of each item
    modified: list[ItemRecord]  # annotated or audited, with another digest
    new_ids: list[str]

    @classmethod
    def from_items(
        cls,
        listing: DirectoryListing,
        known: Mapping[str, ItemRecord],
        tracked: Collection[ItemRecord],
        read_digests: Callable[[Iterable[str]], Mapping[str, bytes]],
    ) -> DirectoryChanges:
        """Compare the `known` items with `listing`. Only the `tracked` ones are followed by content."""
        listed = listing.item_paths
        digests = read_digests(item.id for item in tracked if item.id in listed)
        modified = [item for item in tracked if digests.get(item.id, item.digest) != item.digest]

        displaced = defaultdict[bytes, list[ItemRecord]](list)  # by digest, annotated ones last
        unlisted = [item for item in tracked if item.id not in listed]
        for item in sorted([*modified, *unlisted], key=lambda item: item.annotated):
            displaced[item.digest].append(item)
        moved = {
            displaced[digest].pop(): item_id
            for item_id, digest in read_digests(listed if displaced else ()).items()
            if displaced.get(digest) and (item_id not in known or known[item_id].digest != digest)
        }
        target_ids = set(moved.values())
        unmoved = {item_id: item for item_id, item in known.items() if item not in moved}
        return cls(
            listing,
            missing=[item for item in unmoved.values() if not (item.outside or item.id in listed)],
            returned=[item for item in unmoved.values() if item.outside and item.id in listed],
            moved=moved,
            modified=[item for item in modified if item not in moved and item.id not in target_ids],
            new_ids=[item_id for item_id in listed if item_id not in unmoved and item_id not in target_ids],
        )

    @property
    def affects_items(self) -> bool:
        return bool(self.missing or self.returned or self.moved or self.modified)

    def check_same_directory(
        self,
        known: Mapping[str, ItemRecord],
        find_same_images: Callable[[Mapping[str, ItemRecord]], set[str]],
    ) -> None:
        """Raise if the directory shares no image with the job, or has different images under its ids."""
        listed = self.listing.item_paths
        if not (labelled := [item for item in known.values() if item.class_id and not item.outside]):
            return
        shared = {item.id: item for item in known.values() if item.id in listed and item.digest}
        if self.moved or 2 * len(shared) >= len(known):
            has_shared_image = True
        elif shared:
            has_shared_image = bool(find_same_images(sample_by_hash(shared, _COMPARED_ITEMS)))
        else:  # the job may have other regions of the same files
            has_shared_image = any(parse_item_id(item_id)[0] in self.listing.image_paths for item_id in known)
        if not has_shared_image:
            raise PreconditionError(
                f"{self.listing.directory} has none of the job's images, such as {labelled[0].id!r}; "
                "give the job's own directory, or another job file"
            )
        modified = {item.id: item for item in self.modified if item.class_id}
        if 2 * len(modified) <= max(sum(item.id in listed for item in labelled), 2):
            return
        same_ids = find_same_images(sample := sample_by_hash(modified, _COMPARED_ITEMS))
        if 2 * len(same_ids) < len(sample):
            example_id = next(item_id for item_id in sample if item_id not in same_ids)
            raise PreconditionError(
                f"the job's labels are of other images with these names, such as {example_id!r}"
            )

    def write_changes(self, tables: Tables, *, keeps_missing: bool) -> None:
        """Write all but `modified` and `new_ids`, which need embeddings. `keeps_missing` keeps every row.

        Each item is read again, in case another process has annotated, moved or removed it.
        """
        keeps_missing |= bool(tables.audits.find_open_audit())

        def is_needed(item: ItemRecord) -> bool:  # a job file is the only list of its boxes
            is_box_of_missing_file = self.listing.has_boxes and not self.listing.has_file_of(item.id)
            return item.annotated or keeps_missing or is_box_of_missing_file

        missing = _reread_items(tables, self.missing)
        tables.items.set_outside_flag([item.row for item in missing if is_needed(item)], True)
        tables.items.mark_unlisted([item.row for item in missing if self.listing.has_file_of(item.id)])
        tables.items.delete_items([item for item in missing if not is_needed(item)])
        tables.items.set_outside_flag([item.row for item in self.returned], False)
        self._write_moves(tables)

    def _write_moves(self, tables: Tables) -> None:
        new_ids = {item.row: item_id for item, item_id in self.moved.items()}
        moved = _reread_items(tables, self.moved)
        new_ids = {item.row: new_ids[item.row] for item in moved}
        occupants = tables.items.find_by_ids(new_ids.values()).values()
        overwritten = [item for item in occupants if item.row not in new_ids]
        tables.items.delete_items(overwritten, is_restorable=True)
        tables.items.change_ids(new_ids)

        classes, labelled = read_classes(tables), [item for item in moved if item.class_id]
        history = [HistoryEntry(item.id, "", REPLACED) for item in overwritten if item.class_id]
        history += [HistoryEntry(item.id, "", MOVED) for item in labelled]
        history += [
            HistoryEntry(new_ids[i.row], classes.format_label(i.class_id, i.tags), MOVED) for i in labelled
        ]
        tables.annotations.append_history(history, "")


def _reread_items(tables: Tables, items: Iterable[ItemRecord]) -> list[ItemRecord]:
    """Return the current record of each of `items` that still has its id."""
    ids = {item.row: item.id for item in items}
    return [item for item in tables.items.find_by_rows(ids) if item.id == ids[item.row]]
