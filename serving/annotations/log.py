"""The writer that appends steps to a pool's annotation log."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from pathlib import PurePosixPath

from sdk.api import requests
from sdk.api.responses import RevokedStep
from sdk.core import limits
from sdk.core.errors import ConflictError, InvalidInputError, NotFoundError
from sdk.core.labels import (
    AUDITED,
    CALLER_LABEL_METHODS,
    COPIED,
    GROUP_SCOPE,
    MULTI_LABEL_REMEDY,
    PICKED,
    REJECTED,
    RENAMED,
    UNDONE,
    check_classes,
    normalize_label,
    parse_class_descriptions,
    parse_class_name,
    parse_class_names,
)
from serving.annotations.classes import ClassRegistry
from serving.annotations.derivation import derive_items
from serving.annotations.events import EventKind
from serving.annotations.groups import share_events
from serving.annotations.imports import FileImport, ImportDecision, ImportedRow
from serving.storage.annotation_tables import DerivedColumns, HistoryEntry, ItemEvent, NewEvent, StepSource
from serving.storage.item_tables import ItemRecord
from serving.storage.tables import Tables

_MAX_REVOKED_IDS = 1000
_NO_SOURCE = StepSource()


@dataclass
class AnnotationLog:
    """Appends one step of `annotator`, inside the write transaction of `tables`."""

    tables: Tables
    annotator: str = ""
    client_id: str = ""
    _declared_ids: dict[str, int] = field(default_factory=dict)
    _new_classes: ClassRegistry = field(init=False)  # the state after the step

    @cached_property
    def classes(self) -> ClassRegistry:
        """The class registry before the step."""
        return read_classes(self.tables)

    def set_labels(self, request: requests.SetLabelsRequest) -> list[str]:
        """Append the labels in `request`, and return the ids that its conditions left unchanged."""
        if request.tags:
            raise InvalidInputError(f"{min(request.tags)!r} has a list of labels; {MULTI_LABEL_REMEDY}")
        names, items = parse_class_names(request.labels), require_items(self.tables, request.labels)
        methods = self._read_methods(request, items)
        stored_methods = self._get_stored_methods(methods, items)
        class_ids = self._declare_classes(names.values(), reuse_names=request.reuse_names)
        events = {
            i: NewEvent(
                EventKind.YES if name else EventKind.CLEAR,
                items[i].row,
                class_ids.get(name),
                stored_methods[i],
            )
            for i, name in sorted(names.items())
        }

        if request.keep_existing:
            conflicts = sorted(
                {*self._find_conflicts(events), *self._find_unseen(names, request.seen_revision)}
            )
        else:
            conflicts = []
            self._check_seen(names, request.seen_revision)
        excluded, source = set(conflicts), StepSource(request.source, request.source_digest or request.source)
        if source.path:
            history = self._read_id_events(items)
            drawn_rows = self.tables.audits.filter_drawn_rows(item.row for item in items.values())
            rows = {
                i: ImportedRow(names[i], methods[i], item, item.row in drawn_rows, history[i])
                for i, item in items.items()
            }
            decisions = FileImport(source, rows, self.classes, request.override).decide_rows()
            conflicts += sorted(i for i, decision in decisions.items() if decision == ImportDecision.STALE)
            excluded.update(i for i, decision in decisions.items() if decision != ImportDecision.APPLY)
        accepted = [event for item_id, event in events.items() if item_id not in excluded]
        if accepted or (events and not source.path):
            applied_names = {name for item_id, name in names.items() if item_id not in excluded}
            noun = "removed label" if applied_names == {""} else "label"
            description = self._describe_step(len(accepted), noun, applied_names - {""}, source.path)
            shared = self._share_answers(request, list(events.values()), {items[i].row for i in excluded})
            self._append_item_step(description, shared, source)
            self._check_new_classes(case_sensitive=request.case_sensitive)
        return conflicts

    def reject_labels(self, request: requests.RejectLabelsRequest) -> None:
        names, items = parse_class_names(request.labels), require_items(self.tables, request.labels)
        if blank := [item_id for item_id, name in names.items() if not name]:
            raise InvalidInputError(f"the rejection of {blank[0]!r} names no class")
        self._check_seen(names, request.seen_revision)
        class_ids, labelled = self._declare_classes(names.values()), self._class_names
        rejected = {self.classes.resolve_name(name) for name in class_ids}
        self._check_class_names({*labelled, *rejected}, case_sensitive=request.case_sensitive)
        events = [NewEvent(EventKind.NO, items[i].row, class_ids[name]) for i, name in sorted(names.items())]
        self._append_item_step(
            self._describe_step(len(events), "rejection", class_ids),
            share_events(self.tables, self.classes, events, request.scope, request.seen_revision),
        )

    def skip_items(self, request: requests.SkipImagesRequest) -> None:
        rows = [item.row for item in require_items(self.tables, request.ids).values()]
        if request.source:
            history = self.tables.annotations.read_item_events(rows)
            rows = [row for row in rows if all(event.kind != EventKind.SKIP for event in history[row])]
        kind, noun = (EventKind.UNSKIP, "removed skip") if request.undo else (EventKind.SKIP, "skip")
        if rows:
            description = self._describe_step(len(rows), noun, (), request.source)
            events = share_events(
                self.tables, self.classes, [NewEvent(kind, row) for row in rows], GROUP_SCOPE
            )
            self._append_item_step(description, events, StepSource(request.source))

    def set_classes(self, request: requests.SetClassesRequest) -> None:
        descriptions, previous = parse_class_descriptions(request.classes), self.classes.descriptions
        declared = {
            class_id: descriptions[name] for name, class_id in self._declare_classes(descriptions).items()
        }
        events = [NewEvent(EventKind.UNLIST, None, i, name="") for i in previous if i not in declared]
        events += [
            NewEvent(EventKind.LIST, None, i, name=text)
            for i, text in declared.items()
            if previous.get(i) != text
        ]
        if events:
            self._append_step(f"the list of {len(declared):,} class{'es' * (len(declared) != 1)}", events)
            self._check_new_classes(case_sensitive=request.case_sensitive)
            self.tables.pool.increment_revision()

    def remove_class(self, request: requests.RemoveClassRequest) -> None:
        class_id = self._require_class(request.name)
        rows = self.tables.annotations.list_labelled_rows(class_id)
        events = [NewEvent(EventKind.CLEAR, row, class_id) for row in rows]
        if request.reject:
            rejected_id = self._require_class(request.reject)
            events += [NewEvent(EventKind.NO, row, rejected_id) for row in rows]
        events += [
            NewEvent(EventKind.UNLIST, None, i, name="")
            for i in self.classes.descriptions
            if self.classes.resolve_id(i) == class_id
        ]
        self._append_item_step(f"the removal of the class {self.classes.get_name(class_id)!r}", events)

    def rename_class(self, request: requests.RenameLabelRequest) -> None:
        new_name = parse_class_name(request.new)
        if self.classes.resolve_name(
            normalize_label(request.old)
        ) == new_name and self.classes.is_current_name(new_name):
            return  # a repeat of this request
        class_id = self._require_class(request.old)
        old_name = self.classes.get_name(class_id)
        if new_name in self._class_names:
            description = f"the merge of {old_name!r} into {new_name!r}"
        else:
            description = f"the rename of {old_name!r} to {new_name!r}"
        self._append_step(description, [NewEvent(EventKind.RENAME, None, class_id, name=new_name)])
        self._derive_reclassified_items([], RENAMED)
        self._check_new_classes(case_sensitive=request.case_sensitive)

    def revoke_latest_step(self) -> RevokedStep:
        if not (found := self.tables.annotations.find_revocable_step(self.annotator, self.client_id)):
            return RevokedStep("", [])
        step, description = found
        rows = self.tables.annotations.list_step_rows(step)
        self._append_step("", [NewEvent(EventKind.REVOKE, revoked_step=step)])
        self._derive_reclassified_items(rows, UNDONE)
        self.tables.reservations.resume_reservations(step)
        return RevokedStep(
            description, [i.id for i in self.tables.items.find_by_rows(rows[:_MAX_REVOKED_IDS])]
        )

    @cached_property
    def _class_names(self) -> set[str]:
        """The names of the classes that were declared or had a label before the step."""
        return self._list_class_names(self.classes)

    def _read_methods(self, request: requests.SetLabelsRequest, ids: Iterable[str]) -> dict[str, str]:
        methods = {item_id: request.methods.get(item_id) or request.method or PICKED for item_id in ids}
        if unknown := {*methods.values(), request.method or PICKED} - {*CALLER_LABEL_METHODS, COPIED}:
            raise InvalidInputError(
                f"no method {unknown.pop()[:100]!r}; use {', '.join(CALLER_LABEL_METHODS)}"
            )
        return methods

    def _get_stored_methods(
        self, methods: Mapping[str, str], items: Mapping[str, ItemRecord]
    ) -> dict[str, str]:
        """Return `methods` as the log stores them, where a verified answer to a draw is `audited`."""
        drawn_rows = self.tables.audits.filter_drawn_rows(item.row for item in items.values())
        verified = {i: AUDITED if item.row in drawn_rows else PICKED for i, item in items.items()}
        return {i: verified[i] if method in (PICKED, COPIED) else method for i, method in methods.items()}

    def _share_answers(
        self, request: requests.SetLabelsRequest, events: Sequence[NewEvent], excluded_rows: Collection[int]
    ) -> list[NewEvent]:
        """With `keep_existing`, a group's answer does not replace its members' own."""
        scope = "" if request.keep_existing and request.scope == GROUP_SCOPE else request.scope
        return share_events(self.tables, self.classes, events, scope, request.seen_revision, excluded_rows)

    def _list_class_names(self, classes: ClassRegistry) -> set[str]:
        return {*map(classes.get_name, self.tables.annotations.count_labels()), *classes.declared_classes}

    def _require_class(self, name: str) -> int:
        class_id = self.classes.find_id(name) or self.classes.find_id(normalize_label(name))
        if (
            not class_id
            or class_id in self.classes.merges
            or self.classes.get_name(class_id) not in self._class_names
        ):
            raise NotFoundError(f"the pool has no class {normalize_label(name)[: limits.LABEL_LENGTH]!r}")
        return class_id

    def _declare_classes(self, names: Iterable[str], *, reuse_names: bool = False) -> dict[str, int]:
        """Return the class id of each non-empty name in `names`. The step declares the new ones."""
        class_ids = {}
        for name in sorted(set(names) - {""}):
            class_id = self.classes.find_id(name)
            if class_id is None or (reuse_names and not self.classes.is_current_name(name)):
                class_id = self._declared_ids[name] = self.classes.max_id + len(self._declared_ids) + 1
            class_ids[name] = class_id
        return class_ids

    def _check_new_classes(self, *, case_sensitive: bool) -> None:
        names = self._list_class_names(self._new_classes)
        if names - self._class_names:
            self._check_class_names(names, case_sensitive=case_sensitive)

    def _check_class_names(self, names: Collection[str], *, case_sensitive: bool) -> None:
        check_classes(
            sorted(names),
            self._class_names,
            case_sensitive=case_sensitive,
            is_multi_label=self.tables.pool.read_record().multi_label,
            accepted_names=self.classes.names.values(),
        )

    def _find_conflicts(self, events: Mapping[str, NewEvent]) -> list[str]:
        """Return the ids whose label differs from that in `events`, or that have a rejection of it."""
        records = self.tables.annotations.read_annotations(event.row or 0 for event in events.values())
        class_ids = {i: self.classes.resolve_id(event.class_id or 0) for i, event in events.items()}
        return [
            r.id for r in records if r.class_id not in (0, class_ids[r.id]) or class_ids[r.id] in r.rejected
        ]

    def _find_unseen(self, ids: Iterable[str], seen_revision: int) -> list[str]:
        """Return those of `ids` whose content has been replaced since the annotator saw it."""
        return self.tables.items.list_replaced_ids(ids, seen_revision) if seen_revision else []

    def _check_seen(self, ids: Iterable[str], seen_revision: int) -> None:
        if unseen_ids := self._find_unseen(ids, seen_revision):
            raise ConflictError(f"{unseen_ids[0]!r} was replaced by another image after it was displayed")

    def _read_id_events(self, items: Mapping[str, ItemRecord]) -> dict[str, list[ItemEvent]]:
        """Return, for each id, the events of every content that it has had, oldest first."""
        pairs = {*self.tables.items.list_former_rows(items), *((i.id, i.row) for i in items.values())}
        events_by_row = self.tables.annotations.read_item_events(row for _, row in pairs)
        events = defaultdict[str, list[ItemEvent]](list)
        for item_id, row in pairs:
            events[item_id] = sorted([*events[item_id], *events_by_row[row]], key=attrgetter("sequence"))
        return events

    def _describe_step(self, count: int, noun: str, names: Collection[str], source: str = "") -> str:
        current_names = {
            name if name in self._declared_ids else self.classes.resolve_name(name) for name in names
        }
        subject = f" of {current_names.pop()!r}" if len(current_names) == 1 else ""
        return (
            f"{count:,} {noun}{'s' * (count != 1)}{subject}"
            + f" from {PurePosixPath(source).name}" * bool(source)
        )

    def _append_step(
        self, description: str, events: Sequence[NewEvent], source: StepSource = _NO_SOURCE
    ) -> int:
        _ = self._class_names  # must be read before the step
        declarations = [
            NewEvent(EventKind.DECLARE, None, i, name=name) for name, i in self._declared_ids.items()
        ]
        step = self.tables.annotations.append_step(
            self.annotator, self.client_id, source, description, [*declarations, *events]
        )
        changes_classes = declarations or any(event.row is None for event in events)
        self._new_classes = read_classes(self.tables) if changes_classes else self.classes
        return step

    def _append_item_step(
        self, description: str, events: Sequence[NewEvent], source: StepSource = _NO_SOURCE
    ) -> None:
        """Append a step of item `events`, derive those items, and record their changes in the history."""
        class_events, events = (
            [e for e in events if (e.row is None) == is_class] for is_class in (True, False)
        )
        rows = [event.row or 0 for event in events]
        items = {item.row: item for item in self.tables.items.find_by_rows(rows)}
        earlier_events = self.tables.annotations.read_item_events(rows)
        new_events = [e for e in events if not self._is_repeat(e, earlier_events[e.row or 0], source)]
        step = self._append_step(description, [*new_events, *class_events], source)
        # A repeated skip keeps its reservation, so that a skipped draw is offered once in each period.
        answered = (
            e.row or 0 for e in events if not (e.kind == EventKind.SKIP and items[e.row or 0].skipped)
        )
        self.tables.reservations.end_reservations(answered, step)

        derived = derive_items(self.tables, self._new_classes, (event.row or 0 for event in new_events))
        self.tables.annotations.append_history(self._list_history(new_events, items, derived), self.annotator)
        if any(event.kind in (EventKind.YES, EventKind.ANSWER) for event in new_events):
            self.tables.pool.mark_labelled()

    def _list_history(
        self,
        events: Sequence[NewEvent],
        items: Mapping[int, ItemRecord],
        derived: Mapping[int, DerivedColumns],
    ) -> list[HistoryEntry]:
        """Return the history of a step's `events`, which turned `items` into `derived`."""
        classes, history = self._new_classes, []
        labelled_ids = {row: item.class_id for row, item in items.items()}
        for event in events:
            item = items[event.row or 0]
            class_id = derived[item.row].class_id or 0
            name = classes.get_name(event.class_id or 0)
            if labelled_ids.pop(item.row, 0) and not class_id:
                history.append(HistoryEntry(item.id, "", event.method))
            if event.kind == EventKind.YES and name == classes.get_name(class_id):
                history.append(HistoryEntry(item.id, name, event.method))
            elif event.kind == EventKind.NO:
                history.append(HistoryEntry(item.id, name, REJECTED))
        return history

    def _is_repeat(self, event: NewEvent, earlier_events: Sequence[ItemEvent], source: StepSource) -> bool:
        """Return whether `event` is redundant, regardless of which steps are revoked later.

        That holds if it repeats the item's last event from the same caller, since that is revoked after it.
        """
        if not earlier_events:
            return event.kind in (EventKind.CLEAR, EventKind.UNSKIP)
        last = earlier_events[-1]
        return (
            (last.kind, last.class_id, last.method, last.origin, last.source, last.source_digest)
            == (event.kind, event.class_id, event.method, event.origin, *source)
            and (last.annotator, last.client_id) == (self.annotator, self.client_id)
            and all(sequence < last.sequence for _, sequence in self.classes.merges.values())
        )

    def _derive_reclassified_items(self, rows: Sequence[int], method: str) -> None:
        """Derive `rows` and the items of regrouped classes, and record each label whose name changed."""
        before, after = self.classes, self._new_classes
        regrouped_ids = [
            class_id
            for class_id in range(1, after.max_id + 1)
            if before.merges.get(class_id) != after.merges.get(class_id)
            or before.resolve_id(class_id) != after.resolve_id(class_id)
        ]
        affected_rows = {*rows, *self.tables.annotations.list_rows_of_classes(regrouped_ids)}
        items = self.tables.items.find_by_rows(sorted(affected_rows))
        derived = derive_items(self.tables, after, (item.row for item in items))
        changes = {
            item.row: HistoryEntry(item.id, name, method)
            for item in items
            if (name := after.format_label(derived[item.row].class_id or 0, derived[item.row].tags))
            != before.format_label(item.class_id, item.tags)
        }
        for class_id, name in after.names.items():
            if before.get_name(class_id) != name:
                labelled_rows = self.tables.annotations.list_labelled_rows(class_id)
                changes |= {
                    item.row: HistoryEntry(item.id, after.format_label(item.class_id, item.tags), method)
                    for item in self.tables.items.find_by_rows(set(labelled_rows) - derived.keys())
                }
        self.tables.annotations.append_history([changes[row] for row in sorted(changes)], self.annotator)
        if before.names != after.names:
            self.tables.pool.mark_reset()


def read_classes(tables: Tables) -> ClassRegistry:
    return ClassRegistry(tables.annotations.read_class_events())


def require_items(tables: Tables, ids: Iterable[str]) -> dict[str, ItemRecord]:
    """Return the item record for each of `ids`, or raise `NotFoundError`."""
    items = tables.items.find_by_ids(ids := list(ids))
    if missing := [item_id for item_id in ids if item_id not in items]:
        raise NotFoundError(f"the pool has no image {missing[0]!r} ({len(missing)} such ids in all)")
    return items
