"""Derivation and storage of each item's annotation state from the log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sdk.core.labels import IMPORTED
from serving.annotations.classes import ClassRegistry
from serving.annotations.rules import ItemReplay
from serving.annotations.tag_rules import TagReplay
from serving.storage.annotation_tables import DerivedColumns, ItemEvent
from serving.storage.tables import Tables


def derive_items(tables: Tables, classes: ClassRegistry, rows: Iterable[int]) -> dict[int, DerivedColumns]:
    """Replay the events of `rows`, then store and return their derived columns."""
    events_by_row = tables.annotations.read_item_events(rows)
    record = tables.pool.read_record()
    replay = TagReplay if record.multi_label else ItemReplay
    derived = {row: replay(events, classes).derive_columns() for row, events in events_by_row.items()}
    for row, origins in _find_separated_origins(tables, record.group_key, events_by_row).items():
        # An answer for another item verifies this one only while they are in one group.
        events = (e._replace(method=IMPORTED) if e.origin in origins else e for e in events_by_row[row])
        own, full = replay(events, classes).derive_columns(), derived[row]
        is_verified = (
            full.verified and own.verified and (own.class_id, own.tags) == (full.class_id, full.tags)
        )
        derived[row] = full._replace(verified=is_verified)
    tables.annotations.write_derived_columns(derived)
    return derived


def derive_regrouped_items(tables: Tables, rows: Iterable[int] | None = None) -> None:
    """Derive again the items that share an answer, after the groups of `rows`, or of all, have changed."""
    if sharing_rows := tables.annotations.list_sharing_rows(rows):
        derive_items(tables, ClassRegistry(tables.annotations.read_class_events()), sharing_rows)


def rebuild_derived_state(tables: Tables) -> None:
    """Discard every item's label, rejections and skip, and derive them again from the log alone."""
    rows = tables.annotations.clear_derived_columns()
    derive_items(tables, ClassRegistry(tables.annotations.read_class_events()), rows)


def _find_separated_origins(
    tables: Tables, group_key: str, events_by_row: Mapping[int, Sequence[ItemEvent]]
) -> dict[int, set[int]]:
    """Return, by row, the origins of its events that are not in its group. A removed origin stays in it."""
    pairs = {(row, e.origin) for row, events in events_by_row.items() for e in events if e.origin}
    if not pairs:
        return {}
    origins = {item.row for item in tables.items.find_by_rows({origin for _, origin in pairs})}
    values = tables.metadata.read_values(origins | {row for row, _ in pairs})
    separated = defaultdict[int, set[int]](set)
    for row, origin in pairs:
        group = values[row].get(group_key)
        if group is None or (origin in origins and values[origin].get(group_key) != group):
            separated[row].add(origin)
    return separated
