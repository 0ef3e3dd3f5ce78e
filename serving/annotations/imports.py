"""The rules that keep a file that is imported again from undoing later corrections.

A row *repeats* an event that gave its item the same label. Such a row is either old, or a new judgement that
happens to agree with an old one. The file's path, its digest and its other rows tell which.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from sdk.core.labels import BULK, COPIED, PICKED
from serving.annotations.classes import ClassRegistry
from serving.annotations.events import EventKind
from serving.annotations.rules import is_verifying
from serving.storage.annotation_tables import ItemEvent, StepSource
from serving.storage.format_2 import UNKNOWN_DIGEST
from serving.storage.item_tables import ItemRecord


class ImportDecision(Enum):
    APPLY = auto()
    REDUNDANT = auto()  # the item has this label already
    STALE = auto()  # the label has been corrected, or was given to a former content of the item


class ImportedRow(NamedTuple):
    name: str
    method: str
    item: ItemRecord
    is_drawn: bool
    events: Sequence[ItemEvent]  # of every content that the item's id has had, oldest first


@dataclass(frozen=True)
class FileImport:
    """Decides which `rows` of the file `source` to apply. With `override`, no row is stale."""

    source: StepSource
    rows: Mapping[str, ImportedRow]
    classes: ClassRegistry
    override: bool = False

    def decide_rows(self) -> dict[str, ImportDecision]:
        return {item_id: self._decide_row(row) for item_id, row in self.rows.items()}

    def _decide_row(self, row: ImportedRow) -> ImportDecision:
        if not row.events:
            return ImportDecision.APPLY
        repeated = self._list_repeated_events(row)
        is_verified = row.method in (PICKED, COPIED)
        if row.item.class_id == self.classes.resolve_id(self.classes.find_id(row.name) or -1):
            if row.item.verified or not is_verified:
                return ImportDecision.APPLY if self.override else ImportDecision.REDUNDANT
            # Once all its rows are drawn, an inherited file looks like a file of answers.
            if any(self._is_same_file(event, row) and not is_verifying(event) for event in repeated):
                return ImportDecision.REDUNDANT
            repeated = [event for event in repeated if event.source_digest != UNKNOWN_DIGEST]
        if is_verified:
            repeated = [event for event in repeated if self._may_be_same_judgement(event, row)]
        if self.override or not repeated or self._is_edited(row, repeated):
            return ImportDecision.APPLY
        is_old = self._is_known or any(e.source_digest in self._earlier_versions for e in repeated)
        # Only a new judgement, or a correction of another file, may return to an earlier label.
        last = row.events[-1]
        corrects_file = row.method != COPIED and last.source and not (row.item.verified or is_verifying(last))
        may_return = row.method == PICKED or (corrects_file and last.row == row.item.row)
        return ImportDecision.APPLY if may_return and not is_old else ImportDecision.STALE

    def _list_repeated_events(self, row: ImportedRow) -> list[ItemEvent]:
        """Match the row's name as it is now, and as it was at each event, since names can be reused."""
        class_id = self.classes.resolve_id(self.classes.find_id(row.name) or -1)
        return [
            event
            for event in row.events
            if event.kind == EventKind.YES
            and (
                self.classes.resolve_id(event.class_id or 0) == class_id
                or event.class_id == self.classes.find_id(row.name, event.sequence)
            )
        ]

    def _is_same_file(self, event: ItemEvent, row: ImportedRow) -> bool:
        """Return whether `event` came from this file. New picks or draws may have reused the path."""
        has_same_path = row.method != PICKED and event.source == self.source.path
        return has_same_path or event.source_digest == self.source.digest

    def _may_be_same_judgement(self, event: ItemEvent, row: ImportedRow) -> bool:
        """Return whether the verified `row` may be the origin or a copy of `event`."""
        if event.source_digest == UNKNOWN_DIGEST:
            return not row.is_drawn or row.item.verified
        return is_verifying(event) or (event.method != BULK and self._is_same_file(event, row))

    def _is_edited(self, row: ImportedRow, repeated: Sequence[ItemEvent]) -> bool:
        """Return whether this path gave the item another label after all the `repeated` events."""
        return any(
            event.source == self.source.path
            and event.source_digest != self.source.digest
            and event.kind == EventKind.YES
            and event.step > repeated[-1].step
            for event in row.events
        )

    @cached_property
    def _is_known(self) -> bool:
        """Whether a file with these exact rows has been imported."""
        return any(e.source_digest == self.source.digest for row in self.rows.values() for e in row.events)

    @cached_property
    def _earlier_versions(self) -> set[str]:
        """The digests of the files with which this one shares a label that still holds.

        If the file has new judgements, only those are compared. Its other rows may be results that were
        exported later.
        """
        judged = [row for row in self.rows.values() if row.method == PICKED]
        return {UNKNOWN_DIGEST} | {
            event.source_digest
            for row in judged or self.rows.values()
            for event in self._list_repeated_events(row)
            if self.classes.resolve_id(event.class_id or 0) == row.item.class_id
            and (is_verifying(event) or not judged)
        }
