"""Command output, with a guard against overwriting an edited file or the only copy of a label."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import platformdirs

from sdk.bundle.manifest import compute_file_hash
from sdk.client import Pool
from sdk.client.metadata import Where
from sdk.core.errors import InvalidInputError
from sdk.utils.buckets import write_output
from sdk.utils.terminal import get_data_stdout
from serving.cache.disk_cache import DiskCache, compute_cache_key
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.jobs.output_paths import check_outside_images

_RECORD_BYTES = 16 * 2**20  # the digests of the last 100,000 outputs or so
_LABELS, _TAGS = b"labels", b"tags"  # what a recorded output contains


class OutputFile:
    """A file, or stdout. An existing file is replaced only if its digest is a recorded output."""

    def __init__(self, target: Path | None, image_directory: Path | None) -> None:
        """Validate `target` immediately, before any long-running work."""
        check_outside_images(target, image_directory)
        self._target = target
        self.multi_label = False  # whether the labels that are written are tags
        self._records = DiskCache(platformdirs.user_state_path("fewpick") / "written.sqlite", _RECORD_BYTES)
        self._find_contents()

    def check_replaceable(self, labelled_ids: Collection[str] = ()) -> None:
        """Raise if the old file has a label that is not among `labelled_ids`, and may be its only copy."""
        if self._target and (contents := self._find_contents()):
            old = read_labels([self._target], LabelMerger(case_sensitive=True, multi_label=contents == _TAGS))
            if any(item_id not in labelled_ids for item_id in (*old.labels, *old.tags)):
                raise self._create_error("holds labels that this command was not given")

    @contextmanager
    def open_path(self, labelled_ids: Collection[str] = ()) -> Iterator[Path]:
        """Yield a temporary path, which replaces the target if `check_replaceable(labelled_ids)` passes."""
        assert self._target
        if self._target.exists() and not self._target.is_file():  # a pipe or a device
            yield self._target
            return
        with write_output(self._target) as temporary_path:
            yield temporary_path
            self.check_replaceable(labelled_ids)  # it may have been edited since the first check
            contents = (_TAGS if self.multi_label else _LABELS) * bool(labelled_ids)
            self._records.put({_compute_key(temporary_path): contents})

    @contextmanager
    def open_text(self, labelled_ids: Collection[str] = ()) -> Iterator[TextIO]:
        if self._target is None:
            yield get_data_stdout()
            return
        with self.open_path(labelled_ids) as path, path.open("w", encoding="utf-8", newline="") as file:
            yield file

    def _find_contents(self) -> bytes:
        """Return what the existing file contains, if anything. Raise if it is not a recorded output."""
        if not self._target or not self._target.is_file() or not self._target.stat().st_size:
            return b""
        if not (record := self._records.get([_compute_key(self._target)])):
            raise self._create_error("has been changed, or is not from fewpick")
        return next(iter(record.values()))

    def _create_error(self, cause: str) -> InvalidInputError:
        return InvalidInputError(
            f"{self._target} {cause}, so it will not be overwritten; choose another --out, or delete it"
        )


def list_answered_ids(pool: Pool, where: Where | None = None) -> set[str]:
    """Return the ids of the items that match `where`, and whose results hold a label or a decided tag."""
    items, multi_label = pool.list_items(where=where, changed_after=0), pool.describe().multi_label
    return {item.id for item in items if item.label or item.is_complete or (multi_label and item.rejected)}


def _compute_key(path: Path) -> bytes:
    return compute_cache_key("output", bytes.fromhex(compute_file_hash(path)))
