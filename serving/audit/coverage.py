"""The join of an open audit with the pool's current state: item coverage and the outcome of each draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdk.api.responses import Bounds, ClassBounds, PastAudit
from sdk.core.arrays import Floats, Indices, Mask
from serving.audit.evidence import AuditEvidence, ClassCounts, DrawnSample
from serving.pools.state import PoolState, locate_rows
from serving.storage.audit_tables import DrawColumns, Stratum
from serving.storage.item_tables import ItemFlag


class AuditRecord(NamedTuple):
    """The stored data of a pool's audits, excluding the strata."""

    open_audit: PastAudit | None
    closed_audits: list[PastAudit]
    version: tuple[int, int, int]
    draws: DrawColumns


class AuditPart(NamedTuple):
    """Masks of the items that a bound is about, and of the entries that are its evidence."""

    items: Mask
    entries: Mask


@dataclass(frozen=True)
class AuditCoverage:
    """Maps the entries of an open audit to the pool's current items.

    An entry is one frozen result, and is indexed through all strata in order. Items are indexed as in
    `state.items`. An item's current entry is its latest, unless its content was restored after that.
    """

    state: PoolState
    record: AuditRecord
    strata: Sequence[Stratum]

    # Entries

    @cached_property
    def stratum_sizes(self) -> Indices:
        return np.array([len(stratum.rows) for stratum in self.strata], np.int64)

    @cached_property
    def stratum_starts(self) -> Indices:
        return self.stratum_sizes.cumsum() - self.stratum_sizes

    @cached_property
    def entry_strata(self) -> Indices:
        return np.repeat(np.arange(len(self.strata)), self.stratum_sizes)

    @cached_property
    def entry_rows(self) -> Indices:
        return np.concatenate([np.empty(0, np.int64), *(stratum.rows for stratum in self.strata)])

    @cached_property
    def entry_classes(self) -> Indices:
        class_ids: Indices = np.concatenate([np.empty(0, np.int64), *(s.class_ids for s in self.strata)])
        return self._resolved_ids[class_ids]

    @cached_property
    def entry_risks(self) -> Floats:
        return np.concatenate([np.empty(0, np.float32), *(stratum.risks for stratum in self.strata)])

    @cached_property
    def entry_items(self) -> Indices:
        """Each entry's item index, or -1 if the item has been removed."""
        rows = self.state.items.rows
        item_by_row = np.full(1 + max(rows.max(initial=0), self.entry_rows.max(initial=0)), -1)
        item_by_row[rows] = np.arange(len(rows))
        return item_by_row[self.entry_rows]

    @cached_property
    def is_current_entry(self) -> Mask:
        is_current = np.zeros(len(self.entry_rows), bool)
        is_current[self.item_entries[self.item_entries >= 0]] = True
        return is_current

    @cached_property
    def entry_answers(self) -> Indices:
        """Each entry's verified class id, or 0 if it has none."""
        answers: Indices = np.append(self.item_classes * self.is_verified, 0)[self.entry_items]
        is_removed = self.entry_items[self.drawn_entries] < 0
        answers[self.drawn_entries[is_removed]] = self.last_answers[is_removed]
        return answers

    @cached_property
    def drawn_entries(self) -> Indices:
        entries: Indices = self.stratum_starts[self.record.draws.strata] + self.record.draws.positions
        return entries

    # Items

    @cached_property
    def item_classes(self) -> Indices:
        """The class id of each item's label, or 0."""
        return self.state.items.class_ids.astype(np.int64)

    @cached_property
    def is_verified(self) -> Mask:
        return self.state.items.has_flag(ItemFlag.VERIFIED)

    @cached_property
    def item_entries(self) -> Indices:
        """The index of each item's current entry, or -1 if it has none."""
        entries = np.full(
            len(self.state.items.rows) + 1, -1
        )  # the last element receives the entries of removed items
        arrivals = np.append(self.state.items.arrivals, 0)
        for stratum, start in zip(self.strata, self.stratum_starts.tolist(), strict=True):
            items = self.entry_items[start : start + len(stratum.rows)]
            entries[items] = np.where(
                arrivals[items] <= stratum.revision, np.arange(start, start + len(items)), -1
            )
        return entries[:-1]

    @cached_property
    def is_covered(self) -> Mask:
        """Whether an item has a frozen result that no unverified label or rejection contradicts."""
        labels, frozen = self.item_classes, np.append(self.entry_classes, 0)[self.item_entries]
        is_covered: Mask = (self.item_entries >= 0) & ((labels == 0) | (labels == frozen))
        is_covered[self.find_contradicted_items(frozen)] = False
        return is_covered

    def find_contradicted_items(self, frozen: Indices) -> list[int]:
        """Return the indices of the items that have a rejection of their `frozen` result."""
        items = self.state.items
        indices = locate_rows(items.rows, np.fromiter(items.rejections, np.int64))[0].tolist()
        return [index for index in indices if frozen[index] in items.rejections[int(items.rows[index])]]

    @cached_property
    def is_unchecked(self) -> Mask:
        return self.state.is_present & ~self.is_verified & self.is_covered

    @cached_property
    def is_uncovered(self) -> Mask:
        return self.state.is_present & ~self.is_verified & ~self.is_covered

    @cached_property
    def is_missing(self) -> Mask:
        missing: Mask = ~self.state.is_present & ~self.is_verified & (self.item_entries >= 0)
        return missing

    @cached_property
    def is_freezable(self) -> Mask:
        """Whether an item is uncovered, and has a label or an embedding to take a result from."""
        items = self.state.items
        freezable: Mask = self.is_uncovered & (items.has_flag(ItemFlag.EMBEDDED) | items.is_labelled)
        return freezable

    @cached_property
    def result_classes(self) -> Indices:
        """The class id of each item's label, or else of its frozen result, or 0 if it has neither."""
        labels = self.item_classes
        frozen = np.append(self.entry_classes, 0)[self.item_entries] * self.is_covered
        return np.where(labels > 0, labels, frozen) * self.state.is_present

    # Draws

    @cached_property
    def is_open_draw(self) -> Mask:
        """A mask of the draws that still need an answer, including unanswerable ones."""
        is_open: Mask = (self.entry_answers[self.drawn_entries] == 0) & (self.record.draws.is_void == 0)
        return is_open

    @cached_property
    def is_skipped_draw(self) -> Mask:
        return self.get_drawn_values(self.state.items.has_flag(ItemFlag.SKIPPED))

    @cached_property
    def is_answerable_draw(self) -> Mask:
        return self.is_open_draw & self.get_drawn_values(self.state.is_present)

    def get_drawn_values(self, item_mask: Mask) -> Mask:
        """Return the value of `item_mask` for each draw's item, or False if that item has been removed."""
        values: Mask = np.append(item_mask, False)[self.entry_items[self.drawn_entries]]
        return values

    @cached_property
    def last_answers(self) -> Indices:
        """The class id of each draw's answer when its item was removed, or 0."""
        return self._resolved_ids[self.record.draws.last_answers]

    # Evidence

    @property
    def class_count(self) -> int:
        return self.state.classes.max_id + 1

    def list_labels(self, class_id: int) -> list[str]:
        return self.state.classes.list_labels(class_id, ())

    @cached_property
    def is_counted_entry(self) -> Mask:
        """Whether an entry's error is among those that the draws bound. See `DrawnSample.is_void`."""
        is_counted = self.is_current_entry.copy()
        is_counted[self.drawn_entries] = self.record.draws.is_void == 0
        return is_counted

    @cached_property
    def evidence(self) -> AuditEvidence:
        return self.build_evidence(None)

    def bound_accuracy(self, part: AuditPart | None = None) -> Bounds:
        return (self.evidence if part is None else self.build_evidence(part)).bound_accuracy()

    def bound_slice(self, is_included: Mask) -> Bounds:
        """Return the bounds on the items in `is_included`, all of which are present.

        An entry whose item has left may have been in the slice or not, and may have left because of its
        answer. So each bound includes those that could weaken it, and the estimate includes none.
        """
        is_own = np.append(is_included, False)[self.entry_items]
        has_left = ~np.append(self.state.is_present, False)[self.entry_items]
        bounds = self.bound_accuracy(AuditPart(is_included, is_own))
        if not has_left.any():
            return bounds
        is_right = self.entry_answers == self.entry_classes
        is_wrong = ~is_right & (self.entry_answers > 0)
        low, high = (
            self.bound_accuracy(AuditPart(is_included, is_own | (has_left & ~is_excluded)))
            for is_excluded in (is_right, is_wrong)
        )
        return Bounds(min(low.low, bounds.low), bounds.estimate, max(high.high, bounds.high))

    def bound_classes(self) -> dict[str, ClassBounds]:
        return dict(
            sorted((self.state.classes.get_name(i), b) for i, b in self.evidence.bound_classes().items())
        )

    @cached_property
    def whole_part(self) -> AuditPart:
        return AuditPart(np.ones(len(self.item_entries), bool), np.ones(len(self.entry_rows), bool))

    def build_evidence(self, part: AuditPart | None, class_map: Indices | None = None) -> AuditEvidence:
        """Return the evidence about `part`, or the whole pool, with class ids through `class_map`.

        A random order of a stratum is also a random order of any part of it.
        """
        class_map = np.arange(self.class_count) if class_map is None else class_map
        class_count, (is_included, is_selected) = int(class_map.max()) + 1, part or self.whole_part
        results, answers = class_map[self.entry_classes], class_map[self.entry_answers]
        drawn = self.drawn_entries[is_selected[self.drawn_entries]]
        is_answered = is_selected & self.is_counted_entry & (answers > 0)
        is_corrected = is_answered & (answers != results)
        unchecked = self.item_entries[self.is_unchecked & is_included]

        def count_classes(class_ids: np.ndarray) -> Indices:
            return np.bincount(class_ids, minlength=class_count)

        return AuditEvidence(
            DrawnSample(
                results[drawn],
                answers[drawn] * is_answered[drawn],
                ~self.is_counted_entry[drawn],
                self.entry_strata[drawn],
            ),
            ClassCounts(
                frozen=np.bincount(
                    (results * len(self.strata) + self.entry_strata)[is_selected],
                    minlength=class_count * len(self.strata),
                ).reshape(class_count, len(self.strata)),
                false_positives=count_classes(results[is_corrected]),
                false_negatives=count_classes(answers[is_corrected]),
                unchecked=count_classes(results[unchecked]),
                verified=count_classes(
                    class_map[self.item_classes[self.is_verified & self.state.is_present & is_included]]
                ),
            ),
            withdrawn_count=int(is_selected.sum() - is_answered.sum()) - len(unchecked),
            uncovered_count=int(((self.is_uncovered | self.is_missing) & is_included).sum()),
            unchecked_risks=self.entry_risks[unchecked],
            unchecked_strata=self.entry_strata[unchecked],
        )

    @cached_property
    def _resolved_ids(self) -> Indices:
        classes = self.state.classes
        return np.array([classes.resolve_id(class_id) for class_id in range(classes.max_id + 1)], np.int64)
