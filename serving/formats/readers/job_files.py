"""Reading of another job file's annotations."""

import logging
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sdk.api.responses import PoolItem
from sdk.bundle.manifest import compute_file_hash
from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.core.labels import BULK, COPIED, IMPORTED
from sdk.imaging.regions import compute_region_digest, parse_item_id
from serving.formats.cell_values import SINGLE_LABEL_REMEDY
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import LabelEntry

log = logging.getLogger("fewpick")


def read_job_file(path: Path, merger: LabelMerger, image_paths: Mapping[str, Path] | None) -> None:
    """Add the labels, skips and rejections of the job file at `path` to `merger`.

    An item is left out if `merger` lacks it, or if its file in `image_paths` has different content.
    """
    if not path.exists():
        raise NotFoundError(f"no job file {path}")
    if merger.read_job is None:
        raise InvalidInputError(f"{path} is a job file, which this command cannot read labels from")
    items = {
        merger.find_stored_id(item.id): item
        for item in merger.read_job(path)
        if item.is_complete or item.label or item.skipped or item.rejected
    }
    absent = {item_id for item_id in items if merger.item_ids is not None and item_id not in merger.item_ids}
    present = [item for item_id, item in items.items() if item_id not in absent]
    changed = _find_changed_items(present, image_paths or {})
    for item_ids, cause in (
        (absent, "are not in the directory"),
        (changed, "have different content in the directory"),
    ):
        if item_ids:
            log.warning(
                "%s: left out %d of its images that %s, such as %r", path, len(item_ids), cause, min(item_ids)
            )
    entries, source = list[LabelEntry](), str(path)
    for item_id, item in items.items():
        if item_id in absent or item.id in changed:
            continue
        method = COPIED if item.verified else BULK if item.method == BULK else IMPORTED
        entry = LabelEntry(item_id, item.label, source, method, is_complete=item.is_complete)
        if item.skipped:
            merger.add_skip(item_id, source)
        if merger.multi_label:
            entries += [entry._replace(label=tag) for tag in item.labels or [""] * item.is_complete]
            entries += [entry._replace(label="", absent=tuple(item.rejected))] * bool(item.rejected)
            continue
        if len(item.labels) > 1 or bool(item.labels) != item.is_complete:
            raise InvalidInputError(f"{path} has tags; {SINGLE_LABEL_REMEDY}")
        entries += [entry] * item.is_complete
        if item.rejected:
            merger.add_rejections(item_id, item.rejected, source)
    merger.add_entries(entries, source)
    merger.classes = {*merger.classes, *(entry.label for entry in entries if entry.label)}


def _find_changed_items(items: list[PoolItem], image_paths: Mapping[str, Path]) -> set[str]:
    """Return the ids of the `items` whose digest differs from that of their file in `image_paths`."""
    hash_file, changed = cache(compute_file_hash), set[str]()
    for item in items:
        image_id, box = (item.id, None) if item.id in image_paths else parse_item_id(item.id)
        path = image_paths.get(image_id)
        is_comparable = path is not None and item.digest and path.is_file()
        if is_comparable and compute_region_digest(bytes.fromhex(hash_file(path)), box) != item.digest:
            changed.add(item.id)
    return changed
