"""The writer that appends steps to the annotation log of a multi-label pool."""

from collections.abc import Mapping, Sequence
from typing import override

from sdk.api import requests
from sdk.api.requests import TagAnswer
from sdk.api.tag_answers import parse_tag_answer
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.core.labels import PICKED, REJECTED
from serving.annotations.events import EventKind
from serving.annotations.imports import ImportDecision
from serving.annotations.log import AnnotationLog, require_items
from serving.annotations.tag_imports import ResolvedAnswer, decide_tag_row
from serving.annotations.tag_rules import TagReplay
from serving.storage.annotation_tables import DerivedColumns, HistoryEntry, ItemEvent, NewEvent, StepSource
from serving.storage.item_tables import ItemRecord
from serving.storage.tables import Tables


class TagLog(AnnotationLog):
    """Appends decisions about tags, with no rule that only one class is present."""

    @override
    def set_labels(self, request: requests.SetLabelsRequest) -> list[str]:
        if repeated_ids := request.labels.keys() & request.tags.keys():
            raise InvalidInputError(f"{min(repeated_ids)!r} is in both `labels` and `tags`")
        given = {i: TagAnswer([name], is_complete=True) for i, name in request.labels.items() if name}
        answers = {i: parse_tag_answer(i, answer) for i, answer in (given | dict(request.tags)).items()}
        items = require_items(self.tables, [*request.labels, *request.tags])
        methods = self._read_methods(request, items)
        names = {name for answer in answers.values() for name in (*answer.present, *answer.absent)}
        class_ids = self._declare_classes(names, reuse_names=request.reuse_names)
        resolved = {i: self._resolve_answer(answer, class_ids) for i, answer in answers.items()}

        source = StepSource(request.source, request.source_digest or request.source)
        conflicts, excluded = self._check_conditions(request, source, resolved, items, methods)
        accepted = sorted(items.keys() - excluded)
        events, stored_methods = [], self._get_stored_methods(methods, items)
        for item_id in sorted(items):
            events += [
                NewEvent(kind, items[item_id].row, class_id, stored_methods[item_id])
                for kind, class_id in _list_decisions(answers.get(item_id), class_ids)
            ]
        excluded_rows = {items[item_id].row for item_id in excluded}
        if shared := self._share_answers(request, events, excluded_rows):
            noun = "answer" if answers else "removed answer"
            description = self._describe_step(len(accepted), noun, names, source.path)
            self._append_item_step(description, shared, source)
            used_names = {*self._class_names, *map(self._new_classes.resolve_name, names)}
            self._check_class_names(used_names, case_sensitive=request.case_sensitive)
        return conflicts

    @override
    def reject_labels(self, request: requests.RejectLabelsRequest) -> None:
        self.set_labels(
            requests.SetLabelsRequest(
                pool=request.pool,
                tags={item_id: TagAnswer(absent=[name]) for item_id, name in request.labels.items()},
                method=PICKED,
                case_sensitive=request.case_sensitive,
                seen_revision=request.seen_revision,
                scope=request.scope,
            )
        )

    def _resolve_answer(self, answer: TagAnswer, class_ids: Mapping[str, int]) -> ResolvedAnswer:
        present, absent = (
            frozenset(self.classes.resolve_id(class_ids[name]) for name in names)
            for names in (answer.present, answer.absent)
        )
        return ResolvedAnswer(present, absent - present, answer.is_complete)

    def _check_conditions(
        self,
        request: requests.SetLabelsRequest,
        source: StepSource,
        answers: Mapping[str, ResolvedAnswer],
        items: Mapping[str, ItemRecord],
        methods: Mapping[str, str],
    ) -> tuple[list[str], set[str]]:
        """Return the ids to report as conflicts, and all the ids to leave unchanged."""
        if not request.keep_existing:
            self._check_seen(items, request.seen_revision)
        is_import = source.path and not request.override
        if not (request.keep_existing or is_import):
            return [], set()
        conflicts, redundant = set(self._find_unseen(items, request.seen_revision)), set[str]()
        history = self._read_id_events(items)
        for item_id, answer in answers.items():
            events = history[item_id]
            state = TagReplay(
                (e for e in events if e.row == items[item_id].row), self.classes
            ).derive_columns()
            decision = ImportDecision.APPLY
            if is_import and events:
                decision = decide_tag_row(answer, methods[item_id], source, state, events, self.classes)
            if decision == ImportDecision.STALE or (
                request.keep_existing and answer.is_contradicted_by(state)
            ):
                conflicts.add(item_id)
            elif decision == ImportDecision.REDUNDANT:
                redundant.add(item_id)
        return sorted(conflicts), conflicts | redundant

    @override
    def _is_repeat(self, event: NewEvent, earlier_events: Sequence[ItemEvent], source: StepSource) -> bool:
        is_decision = event.kind in (EventKind.ANSWER, EventKind.YES, EventKind.NO)
        return not is_decision and super()._is_repeat(event, earlier_events, source)

    @override
    def _list_history(
        self,
        events: Sequence[NewEvent],
        items: Mapping[int, ItemRecord],
        derived: Mapping[int, DerivedColumns],
    ) -> list[HistoryEntry]:
        """Return each rejection, and one entry with the resulting tags of each item that was answered."""
        classes, history, recorded_rows = self._new_classes, [], set[int]()
        for event in events:
            item = items[event.row or 0]
            tags = derived[item.row].tags
            if event.kind == EventKind.NO:
                history.append(HistoryEntry(item.id, classes.get_name(event.class_id or 0), REJECTED))
            is_answer = event.kind in (EventKind.ANSWER, EventKind.YES) or set(tags) != set(item.tags)
            if is_answer and item.row not in recorded_rows:
                recorded_rows.add(item.row)
                history.append(HistoryEntry(item.id, classes.format_label(0, tags), event.method))
        return history


def enable_multi_label(tables: Tables) -> None:
    """Make the pool multi-label, unless that would reinterpret single labels."""
    if tables.pool.read_record().multi_label:
        return
    if tables.annotations.has_answer_events() or tables.audits.find_open_audit():
        raise PreconditionError(
            "this job has one label an item, and cannot become multi-label. "
            "Export its labels, and import them into a new job"
        )
    tables.pool.enable_multi_label()


def _list_decisions(answer: TagAnswer | None, class_ids: Mapping[str, int]) -> list[tuple[str, int | None]]:
    """Return the kind and class id of each event that records `answer`, or removes the item's if None."""
    if answer is None:
        return [(EventKind.CLEAR, None)]
    decisions: list[tuple[str, int | None]] = [(EventKind.ANSWER, None)] * answer.is_complete
    decisions += [(EventKind.NO, class_ids[name]) for name in answer.absent]
    return decisions + [(EventKind.YES, class_ids[name]) for name in answer.present]
