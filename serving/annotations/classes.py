"""A pool's classes, derived from its declarations and renames."""

import math
from collections.abc import Iterable
from functools import cached_property

from sdk.core.labels import join_tags
from serving.annotations.events import EventKind
from serving.storage.annotation_tables import ClassEvent


class ClassRegistry:
    """Maps between class names and stable class ids, which count from 1.

    Events keep the id that their name had. A merge only links one id to another, so it can be revoked.
    """

    def __init__(self, events: Iterable[ClassEvent]) -> None:
        self.merges: dict[int, tuple[int, int]] = {}  # by class id: the target, and the event's sequence
        self.names: dict[int, str] = {}  # of the classes that are not merged into another
        self.descriptions: dict[int, str] = {}  # of the declared classes, which may have been merged since
        self.max_id = 0
        self._current_ids: dict[str, int] = {}
        self._bindings: dict[str, list[tuple[int, int]]] = {}  # by name: each sequence and class id
        for event in events:
            if event.kind == EventKind.LIST:
                self.descriptions[event.class_id] = event.name
            elif event.kind == EventKind.UNLIST:
                self.descriptions.pop(event.class_id, None)
            else:
                self._apply_event(event)

    @cached_property
    def declared_classes(self) -> dict[str, str]:
        """The description of each declared class by its current name. A merged class loses its own."""
        merged = {self.get_name(class_id): "" for class_id in self.descriptions}
        return merged | {self.names[i]: text for i, text in self.descriptions.items() if i in self.names}

    def find_id(self, name: str, before_sequence: float = math.inf) -> int | None:
        """Return the id that a current or former `name` refers to before the event `before_sequence`."""
        for sequence, class_id in reversed(self._bindings.get(name, ())):
            if sequence < before_sequence:
                return class_id
        return None

    def is_current_name(self, name: str) -> bool:
        return name in self._current_ids

    def resolve_id(self, class_id: int, before_sequence: float = math.inf) -> int:
        """Follow the merges of `class_id` that precede the event `before_sequence`."""
        while (merge := self.merges.get(class_id)) and merge[1] < before_sequence:
            class_id = merge[0]
        return class_id

    def get_name(self, class_id: int) -> str:
        """Return the current name of `class_id`, or an empty string for an id below 1."""
        return self.names[self.resolve_id(class_id)] if class_id > 0 else ""

    def list_labels(self, class_id: int, tags: Iterable[int]) -> list[str]:
        """Return the sorted names of an item's label `class_id`, or of its `tags`."""
        return sorted(map(self.get_name, [class_id] if class_id > 0 else tags))

    def format_label(self, class_id: int, tags: Iterable[int]) -> str:
        return join_tags(self.list_labels(class_id, tags))

    def resolve_name(self, name: str) -> str:
        """Return the current name for a current or former `name`. An unknown one is returned unchanged."""
        return self.get_name(self.find_id(name) or 0) or name

    def _apply_event(self, event: ClassEvent) -> None:
        class_id = self.resolve_id(event.class_id)
        self.max_id = max(self.max_id, event.class_id)
        if event.kind == EventKind.RENAME:
            del self._current_ids[self.names.pop(class_id)]
        if target_id := self._current_ids.get(event.name):
            self.merges[class_id] = target_id, event.sequence
        else:
            self.names[class_id] = event.name
            self._current_ids[event.name] = class_id
            self._bindings.setdefault(event.name, []).append((event.sequence, class_id))
