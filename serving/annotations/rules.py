"""The rules that derive an item's label, rejections and skip flag from its events."""

from collections.abc import Iterable

from sdk.core.labels import BULK, VERIFYING_METHODS
from serving.annotations.classes import ClassRegistry
from serving.annotations.events import EventKind
from serving.storage.annotation_tables import DerivedColumns, ItemEvent


class ItemReplay:
    """The state of one item after its `events`, which must be in order and not revoked.

    The latest label applies, and other annotators' labels are retained as opinions. A rejection of the
    label's class removes the label, and a label clears the rejections of its class.
    """

    def __init__(self, events: Iterable[ItemEvent], classes: ClassRegistry) -> None:
        self._classes = classes
        self._label: ItemEvent | None = None
        self.opinions: dict[str, ItemEvent] = {}  # each annotator's latest label, oldest first
        self._rejections: list[ItemEvent] = []
        self.is_skipped = False
        self._origin: int | None = None
        for event in events:
            self._apply_event(event)

    def derive_columns(self) -> DerivedColumns:
        class_id = self._label and self._resolve_class(self._label)
        agreeing = [event for event in self.opinions.values() if self._resolve_class(event) == class_id]
        strongest = max(agreeing, key=lambda event: (is_verifying(event), event.sequence), default=None)
        opinions = {annotator: self._resolve_class(event) for annotator, event in self.opinions.items()}
        return DerivedColumns(
            class_id,
            strongest and strongest.sequence,
            verified=bool(strongest and is_verifying(strongest)),
            skipped=self.is_skipped,
            origin=self._origin,
            dissent={
                annotator: other for annotator, other in opinions.items() if class_id not in (None, other)
            },
            rejected=sorted(set(map(self._resolve_class, self._rejections)) - {class_id}),
            tags=[],
        )

    def _apply_event(self, event: ItemEvent) -> None:
        match event.kind:
            case EventKind.YES:
                self._apply_label(event)
            case EventKind.NO | EventKind.CLEAR:
                if event.class_id is None or (self._label and self._have_same_class(self._label, event)):
                    self._label, self._origin, self.opinions = None, event.origin, {}
                else:
                    self.opinions = {
                        annotator: opinion
                        for annotator, opinion in self.opinions.items()
                        if not self._have_same_class(opinion, event)
                    }
                if event.kind == EventKind.NO:
                    self._rejections.append(event)
            case EventKind.SKIP | EventKind.UNSKIP:
                self.is_skipped = event.kind == EventKind.SKIP

    def _apply_label(self, event: ItemEvent) -> None:
        is_blocked = event.method == BULK and self._is_contradicted(event)
        if not is_blocked:
            self._label, self._origin = event, event.origin
            self._rejections = [
                other for other in self._rejections if not self._have_same_class(other, event)
            ]
        previous = self.opinions.get(event.annotator)
        is_weaker = (
            previous
            and is_verifying(previous)
            and not is_verifying(event)
            and (is_blocked or self._have_same_class(previous, event))
        )
        if not is_weaker:
            self.opinions[event.annotator] = event

    def _is_contradicted(self, event: ItemEvent) -> bool:
        """Return whether another annotator has verified a different label than `event`, or rejected it."""
        if self._label and self._have_same_class(self._label, event):
            return False
        verifications = (
            opinion
            for opinion in self.opinions.values()
            if self._label and is_verifying(opinion) and self._have_same_class(opinion, self._label, event)
        )
        rejections = (other for other in self._rejections if self._have_same_class(other, event))
        return any(other.annotator != event.annotator for other in (*verifications, *rejections))

    def _have_same_class(self, first: ItemEvent, second: ItemEvent, as_of: ItemEvent | None = None) -> bool:
        """Return whether `first` and `second` have one class as of the event `as_of` (default: `second`).

        A later merge therefore never makes an earlier rejection remove a label.
        """
        sequence = (as_of or second).sequence
        first_id, second_id = (self._classes.resolve_id(e.class_id or 0, sequence) for e in (first, second))
        return first_id == second_id

    def _resolve_class(self, event: ItemEvent) -> int:
        return self._classes.resolve_id(event.class_id or 0)


def is_verifying(event: ItemEvent) -> bool:
    return event.method in VERIFYING_METHODS
