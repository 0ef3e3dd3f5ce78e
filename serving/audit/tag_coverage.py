"""The join of a multi-label pool with its audit, in which each distinct list of tags is one class."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import override

import numpy as np

from sdk.api.responses import Bounds, ClassBounds
from sdk.core.arrays import Indices
from serving.audit.coverage import AuditCoverage, AuditPart
from serving.audit.tag_evidence import DecisionEvidence
from serving.storage.item_tables import PARTIAL_ANSWER

_ABSENT, _PRESENT = 1, 2  # the classes of one tag's evidence


@dataclass(frozen=True)
class TagCoverage(AuditCoverage):
    """Class ids count the distinct sets of tags from 1. Only a whole answer verifies an item."""

    _ids_by_tags: dict[frozenset[int], int] = field(default_factory=dict, init=False)

    @cached_property
    @override
    def item_classes(self) -> Indices:
        items, _ = self.state.items, self.entry_classes  # so that the ids are the same in every instance
        class_ids = np.zeros(len(items.rows), np.int64)
        rows = items.rows[items.is_labelled].tolist()
        class_ids[items.is_labelled] = [self._intern_tags(items.tags.get(row, ())) for row in rows]
        return class_ids

    @cached_property
    @override
    def entry_classes(self) -> Indices:
        parts = (np.array([0, *map(self._intern_tags, s.tag_sets)])[s.class_ids] for s in self.strata)
        return np.concatenate([np.empty(0, np.int64), *parts])

    @cached_property
    @override
    def last_answers(self) -> Indices:
        """A removed item's tags are not kept, so its draw counts as unanswered."""
        return np.zeros_like(self.record.draws.last_answers)

    @property
    @override
    def class_count(self) -> int:
        return len(self._tag_sets)

    @override
    def list_labels(self, class_id: int) -> list[str]:
        return self.state.classes.list_labels(0, self._tag_sets[class_id])

    @override
    def find_contradicted_items(self, frozen: Indices) -> list[int]:
        items, contradicted = self.state.items, []
        for index in np.flatnonzero(items.class_ids == PARTIAL_ANSWER).tolist():
            row, tags = int(items.rows[index]), self._tag_sets[frozen[index]]
            if not (
                tags.issuperset(items.tags.get(row, ())) and tags.isdisjoint(items.rejections.get(row, ()))
            ):
                contradicted.append(index)
        return contradicted

    @override
    def bound_accuracy(self, part: AuditPart | None = None) -> Bounds:
        return self.build_decision_evidence(part).bound_accuracy()

    @override
    def bound_classes(self) -> dict[str, ClassBounds]:
        bounds = {}
        for tag in self._tags:
            class_map = np.array([0, *(_PRESENT if tag in tags else _ABSENT for tags in self._tag_sets[1:])])
            bounds[self.state.classes.get_name(tag)] = self.build_evidence(None, class_map).bound_class(
                _PRESENT
            )
        return dict(sorted(bounds.items()))

    def build_decision_evidence(self, part: AuditPart | None = None) -> DecisionEvidence:
        current_count = max(1, len(self._tags))
        tag_count = max(1, min(self.strata[0].tag_count, current_count))
        is_selected, losses = (part or self.whole_part).entries, np.zeros(len(self.entry_rows))
        for entry in np.flatnonzero(is_selected & self.is_counted_entry & (self.entry_answers > 0)).tolist():
            wrong_tags = self._tag_sets[self.entry_classes[entry]] ^ self._tag_sets[self.entry_answers[entry]]
            losses[entry] = min(1, len(wrong_tags) / tag_count)
        drawn = self.drawn_entries[is_selected[self.drawn_entries]]
        evidence = self.build_evidence(part)
        return DecisionEvidence(evidence, losses[drawn], float(losses.sum()), tag_count, current_count)

    @cached_property
    def _tag_sets(self) -> list[frozenset[int]]:
        """The tags of each class id."""
        _ = self.item_classes  # which assigns the ids
        return [frozenset(), *self._ids_by_tags]

    @cached_property
    def _tags(self) -> frozenset[int]:
        return frozenset[int]().union(*self._tag_sets)

    def _intern_tags(self, tags: Iterable[int]) -> int:
        resolved = frozenset(map(self.state.classes.resolve_id, tags))
        return self._ids_by_tags.setdefault(resolved, len(self._ids_by_tags) + 1)
