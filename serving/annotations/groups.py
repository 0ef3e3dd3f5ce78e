"""The rules by which an answer about one item reaches the other members of its group."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sdk.core.errors import InvalidInputError
from sdk.core.labels import AUDITED, GROUP_SCOPE, ITEM_SCOPE
from serving.annotations.classes import ClassRegistry
from serving.annotations.events import EventKind
from serving.storage.annotation_tables import NewEvent
from serving.storage.item_tables import PARTIAL_ANSWER, ItemRecord
from serving.storage.tables import Tables


def share_events(
    tables: Tables,
    classes: ClassRegistry,
    events: Sequence[NewEvent],
    scope: str,
    seen_revision: int = 0,
    excluded_rows: Collection[int] = (),
) -> list[NewEvent]:
    """Return `events`, followed by a copy for each member that shares one. A copy has an `origin`.

    The `excluded_rows` get neither their own events nor a copy, and their events are not copied.
    """
    if scope not in ("", GROUP_SCOPE, ITEM_SCOPE):
        raise InvalidInputError(f"no scope {scope[:100]!r}; use {GROUP_SCOPE} or {ITEM_SCOPE}")
    accepted = [event for event in events if event.row not in excluded_rows]
    if scope == ITEM_SCOPE or not (record := tables.pool.read_record()).group_key:
        return accepted
    answers = defaultdict[int, list[NewEvent]](list)
    for event in events:
        answers[event.row or 0].append(event._replace(row=None))
    groups = [
        rows
        for rows in tables.metadata.list_groups(record.group_key, answers)
        if not all(r in answers for r in rows)
    ]
    items = {item.row: item for item in tables.items.find_by_rows(row for rows in groups for row in rows)}
    rules = _SharingRules(
        answers,
        classes,
        {entry.row: entry.rejected for entry in tables.annotations.read_annotations(items)},
        set(tables.items.list_rows_added_after(items, seen_revision) if seen_revision else ()),
        is_forced=scope == GROUP_SCOPE,
        is_multi_label=record.multi_label,
    )
    return accepted + [
        event._replace(row=row, origin=origin)
        for rows in groups
        for row, origin in rules.find_origins([items[row] for row in sorted(rows)])
        if origin not in excluded_rows
        for event in answers[origin]
    ]


@dataclass(frozen=True)
class _SharingRules:
    answers: Mapping[int, list[NewEvent]]  # by row
    classes: ClassRegistry
    rejections: Mapping[int, list[int]]  # class ids by row
    unseen_rows: Collection[int]
    is_forced: bool
    is_multi_label: bool

    def find_origins(self, members: Sequence[ItemRecord]) -> Iterator[tuple[int, int]]:
        """Yield each member that shares one of the answers, with the row that was given that answer.

        A member follows the item whose answer it still shares. A group's first answer, or a forced one,
        also reaches the other members that are open to it, unless the answers disagree.
        """
        answered = {item.row: item for item in members if item.row in self.answers}
        events, *others = (self.answers[row] for row in answered)
        is_unanimous = all(_strip_methods(other) == _strip_methods(events) for other in others)
        leader = next((item for item in answered.values() if self._is_open_to(item, events)), None)
        is_skip = events[0].kind in (EventKind.SKIP, EventKind.UNSKIP)
        for item in members:
            if item.row in answered:
                continue
            origin = answered.get(item.origin)
            if not origin or (origin.class_id, origin.tags) != (item.class_id, item.tags):
                is_seen = is_skip or not (item.outside or item.row in self.unseen_rows)
                origin = leader if is_unanimous and is_seen and self._is_open_to(item, events) else None
            if origin and (self.is_forced or not self._has_objection(item, origin)):
                yield item.row, origin.row

    def _is_open_to(self, item: ItemRecord, events: Sequence[NewEvent]) -> bool:
        """Return whether `item` has no answer as strong as the one that consists of `events`."""
        if self.is_forced or not item.class_id:
            return True
        if events[0].kind == (EventKind.ANSWER if self.is_multi_label else EventKind.YES):
            return item.class_id == PARTIAL_ANSWER or (events[0].method == AUDITED and not item.verified)
        tags = self._get_class_ids(events, EventKind.YES) | self._get_class_ids(events, EventKind.NO)
        is_undecided = tags.isdisjoint([*item.tags, *self.rejections[item.row]])
        return item.class_id == PARTIAL_ANSWER and bool(tags) and is_undecided

    def _has_objection(self, item: ItemRecord, origin: ItemRecord) -> bool:
        """Return whether the answer for `origin` contradicts a decision that only `item` has."""
        events = self.answers[origin.row]
        present, absent = (self._get_class_ids(events, kind) for kind in (EventKind.YES, EventKind.NO))
        own_tags = set(item.tags).difference(origin.tags) if item.class_id == PARTIAL_ANSWER else set()
        own_rejections = set(self.rejections[item.row]).difference(self.rejections[origin.row])
        removed_tags = own_tags - present if events[0].kind == EventKind.ANSWER else own_tags & absent
        return bool(removed_tags or own_rejections & present)

    def _get_class_ids(self, events: Sequence[NewEvent], kind: EventKind) -> set[int]:
        return {self.classes.resolve_id(event.class_id or 0) for event in events if event.kind == kind}


def _strip_methods(events: Sequence[NewEvent]) -> list[tuple[str, int | None]]:
    return [(event.kind, event.class_id) for event in events]
