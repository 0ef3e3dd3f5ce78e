"""The rules that keep a file of tags that is imported again from undoing later corrections."""

from collections.abc import Sequence
from typing import NamedTuple

from sdk.core.labels import COPIED, PICKED
from serving.annotations.classes import ClassRegistry
from serving.annotations.events import EventKind
from serving.annotations.imports import ImportDecision
from serving.annotations.rules import is_verifying
from serving.annotations.tag_rules import TagReplay, split_steps
from serving.storage.annotation_tables import DerivedColumns, ItemEvent, StepSource
from serving.storage.item_tables import COMPLETE_ANSWER


class ResolvedAnswer(NamedTuple):
    """An answer by current class ids. A whole answer lists no absent tag."""

    present: frozenset[int]
    absent: frozenset[int]
    is_complete: bool

    def is_held_by(self, state: DerivedColumns) -> bool:
        """Return whether the item's `state` already has each of these decisions."""
        if state.class_id == COMPLETE_ANSWER:
            has_tags = (
                self.present == set(state.tags) if self.is_complete else self.present <= set(state.tags)
            )
            return has_tags and self.absent.isdisjoint(state.tags)
        return not self.is_complete and self.present <= set(state.tags) and self.absent <= set(state.rejected)

    def is_contradicted_by(self, state: DerivedColumns) -> bool:
        is_whole = state.class_id == COMPLETE_ANSWER
        absent = set(state.tags) - self.present if self.is_complete else self.absent
        rejected = self.present - set(state.tags) if is_whole else set(state.rejected)
        return not (absent.isdisjoint(state.tags) and self.present.isdisjoint(rejected))


def decide_tag_row(
    answer: ResolvedAnswer,
    method: str,
    source: StepSource,
    state: DerivedColumns,
    events: Sequence[ItemEvent],
    classes: ClassRegistry,
) -> ImportDecision:
    """Decide whether to apply a row of the file `source` to an item that has `state`.

    `events` are those of every content that the item's id has had. The row is old if the item has had its
    answer before, unless this file has been edited since, or the row is a new judgement in another file.
    """
    is_held, is_verified = answer.is_held_by(state), method in (PICKED, COPIED)
    if is_held and (state.verified or not is_verified):
        return ImportDecision.REDUNDANT
    replay, is_old = TagReplay((), classes), False
    for step in split_steps(events):
        replay.apply_step(step)
        event = step[0]
        is_same_path, is_same_digest = event.source == source.path, event.source_digest == source.digest
        if event.kind in (EventKind.SKIP, EventKind.UNSKIP):
            continue
        if answer.is_held_by(replay.derive_columns()):
            is_same_judgement = is_verifying(event) and (is_same_path or method == COPIED)
            is_old |= is_same_digest or is_same_judgement or not is_verified
        elif is_same_path and not is_same_digest:
            is_old = False
    if not is_old:
        return ImportDecision.APPLY
    return ImportDecision.REDUNDANT if is_held else ImportDecision.STALE
