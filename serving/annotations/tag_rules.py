"""The rules that derive an item's tags from its events, in a multi-label pool."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from sdk.core.labels import BULK
from serving.annotations.classes import ClassRegistry
from serving.annotations.events import EventKind
from serving.annotations.rules import is_verifying
from serving.storage.annotation_tables import DerivedColumns, ItemEvent
from serving.storage.item_tables import COMPLETE_ANSWER, PARTIAL_ANSWER


class _Decision(NamedTuple):
    is_present: bool
    event: ItemEvent


class TagReplay:
    """The state of one item after its `events`, which must be in order and not revoked.

    The latest decision about a tag applies. An unverified decision never weakens an equal verified one, and
    one in bulk never replaces another annotator's verified one.
    """

    def __init__(self, events: Iterable[ItemEvent], classes: ClassRegistry) -> None:
        self._classes = classes
        self._decisions: dict[int, _Decision] = {}  # by class id
        self._whole_answer: ItemEvent | None = None  # which makes every other tag absent
        self._origin: int | None = None
        self._is_skipped = False
        for step in split_steps(events):
            self.apply_step(step)

    def derive_columns(self) -> DerivedColumns:
        decisions = self._resolve_decisions(math.inf)
        events = [decision.event for decision in decisions.values()] + [*filter(None, [self._whole_answer])]
        weakest = max(events, key=lambda event: (not is_verifying(event), event.sequence), default=None)
        return DerivedColumns(
            COMPLETE_ANSWER if self._whole_answer else PARTIAL_ANSWER if decisions else None,
            weakest and weakest.sequence,
            verified=bool(self._whole_answer and weakest and is_verifying(weakest)),
            skipped=self._is_skipped,
            origin=self._origin,
            dissent={},
            rejected=[]
            if self._whole_answer
            else sorted(i for i, d in decisions.items() if not d.is_present),
            tags=sorted(class_id for class_id, decision in decisions.items() if decision.is_present),
        )

    def apply_step(self, events: Sequence[ItemEvent]) -> None:
        """Apply the `events` of one step together, since a whole answer is several events."""
        self._decisions = self._resolve_decisions(events[0].sequence)
        new_decisions, whole_answer = dict[int, _Decision](), None
        for event in events:
            class_id = self._classes.resolve_id(event.class_id or 0, event.sequence)
            match event.kind:
                case EventKind.SKIP | EventKind.UNSKIP:
                    self._is_skipped = event.kind == EventKind.SKIP
                    continue
                case EventKind.CLEAR if class_id:
                    self._decisions.pop(class_id, None)
                    continue
                case EventKind.CLEAR:
                    self._decisions, self._whole_answer = {}, None
                case EventKind.ANSWER:
                    whole_answer = event
                    new_decisions = dict.fromkeys(self._decisions, _Decision(False, event))
                case _:
                    new_decisions[class_id] = _Decision(event.kind == EventKind.YES, event)
            self._origin = event.origin
        for class_id, decision in new_decisions.items():
            current = self._decisions.get(class_id) or (
                self._whole_answer and _Decision(False, self._whole_answer)
            )
            if not (current and _has_precedence(current, decision)):
                self._decisions[class_id] = decision
        if whole_answer and (
            is_verifying(whole_answer) or not (self._whole_answer and is_verifying(self._whole_answer))
        ):
            self._whole_answer = whole_answer

    def _resolve_decisions(self, before_sequence: float) -> dict[int, _Decision]:
        """Follow the merges before an event. A merged tag is present if either of its parts is."""
        by_presence = sorted(self._decisions.items(), key=lambda entry: entry[1].is_present)
        return {self._classes.resolve_id(i, before_sequence): decision for i, decision in by_presence}


def split_steps(events: Iterable[ItemEvent]) -> Iterator[list[ItemEvent]]:
    return (list(step) for _, step in groupby(events, attrgetter("step")))


def _has_precedence(current: _Decision, later: _Decision) -> bool:
    if is_verifying(later.event) or not is_verifying(current.event):
        return False
    is_others_bulk = later.event.method == BULK and later.event.annotator != current.event.annotator
    return is_others_bulk or later.is_present == current.is_present
