"""Queries on the annotation log, on the columns that are derived from it, and on the history."""

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from serving.storage.item_tables import PARTIAL_ANSWER
from serving.storage.pool_tables import PoolTables
from serving.storage.queries import LIST_VALUES, QueryGroup, encode_list

_TAGS = "(SELECT value FROM json_each(tags))"


class StepSource(NamedTuple):
    """The file that a step imports."""

    path: str = ""
    digest: str = ""


class NewEvent(NamedTuple):
    kind: str
    row: int | None = None
    class_id: int | None = None
    method: str = ""
    name: str | None = None
    revoked_step: int | None = None
    origin: int | None = None


class ItemEvent(NamedTuple):
    row: int
    sequence: int
    kind: str
    class_id: int | None
    method: str
    annotator: str
    client_id: str
    step: int
    source: str
    source_digest: str
    origin: int | None = None


class ClassEvent(NamedTuple):
    sequence: int
    kind: str
    class_id: int
    name: str


class DerivedColumns(NamedTuple):
    class_id: int | None
    label_event: int | None
    verified: bool
    skipped: bool
    origin: int | None
    dissent: dict[str, int]
    rejected: list[int]
    tags: list[int]


class AnnotationRecord(NamedTuple):
    """An item's derived columns, with the annotator, time and method of its label."""

    row: int
    id: str
    class_id: int  # 0 if unlabelled
    annotator: str
    time: float
    method: str
    verified: bool
    dissent: dict[str, int]
    rejected: list[int]
    tags: list[int]


class HistoryEntry(NamedTuple):
    id: str
    label: str
    method: str


class AnnotationTables(QueryGroup):
    def __init__(self, connection: sqlite3.Connection, pool: PoolTables) -> None:
        super().__init__(connection)
        self._pool = pool

    # The log

    def append_step(
        self, annotator: str, client_id: str, source: StepSource, description: str, events: Sequence[NewEvent]
    ) -> int:
        """Append a step with its `events`, and return its number."""
        insert = """
            INSERT INTO steps (annotator, client_id, time, source, source_digest, description)
            VALUES (?, ?, ?, ?, ?, ?)
        """
        step = self._execute(insert, (annotator, client_id, time.time(), *source, description)).lastrowid or 0
        fields = ", ".join(f"json_extract(value, '$[{index}]')" for index in range(len(NewEvent._fields)))
        self._execute(
            f"INSERT INTO events SELECT NULL, ?, {fields} FROM json_each(?)", (step, encode_list(events))
        )
        revoked_steps = [(event.revoked_step,) for event in events if event.revoked_step]
        self._execute_many("UPDATE steps SET is_revoked = 1 WHERE step = ?", revoked_steps)
        return step

    def find_revocable_step(self, annotator: str, client_id: str) -> tuple[int, str] | None:
        """Return the number and description of the latest revocable step of `annotator`.

        An empty `client_id` matches any client.
        """
        query = """
            SELECT step, description FROM steps WHERE annotator = ?1 AND description != '' AND NOT is_revoked
            AND ?2 IN ('', client_id) ORDER BY step DESC LIMIT 1
        """
        found: tuple[int, str] | None = self._execute(query, (annotator, client_id)).fetchone()
        return found

    def list_step_rows(self, step: int) -> list[int]:
        source = "events WHERE step = ? AND row IS NOT NULL"
        return list(dict.fromkeys(self._fetch_integers(["row"], source, step)[:, 0].tolist()))

    def list_rows_of_classes(self, class_ids: Iterable[int]) -> set[int]:
        """Return the rows that have an event about any of `class_ids`."""
        source = f"events WHERE class_id IN {LIST_VALUES} AND row IS NOT NULL"
        return set(self._fetch_integers(["row"], source, encode_list(class_ids))[:, 0].tolist())

    def list_sharing_rows(self, rows: Iterable[int] | None) -> list[int]:
        """Return the items that have an event with an origin, where one of the two is in `rows` if given."""
        source = "(SELECT DISTINCT row FROM events JOIN images USING (row) WHERE events.origin NOT NULL {})"
        if rows is None:
            return [row for (row,) in self._fetch_rows("row", source.format(""))]
        source = source.format(f"AND (+row IN {LIST_VALUES} OR events.origin IN {LIST_VALUES})")
        return [row for (row,) in self._fetch_rows("row", source, *[encode_list(rows)] * 2)]

    def has_answer_events(self) -> bool:
        """Return whether any item has an event about a class that is not revoked."""
        query = """
            SELECT 1 FROM events JOIN steps USING (step) WHERE row IS NOT NULL AND class_id AND NOT is_revoked
        """
        return bool(self._fetch_value(query))

    def read_item_events(self, rows: Iterable[int]) -> dict[int, list[ItemEvent]]:
        """Return the unrevoked events of each of `rows`, oldest first."""
        events: dict[int, list[ItemEvent]] = {row: [] for row in rows}
        source = """
            json_each(?) AS j CROSS JOIN events ON row = j.value JOIN steps USING (step) WHERE NOT is_revoked
        """
        for fields in sorted(self._fetch_rows(", ".join(ItemEvent._fields), source, encode_list(events))):
            events[fields[0]].append(ItemEvent._make(fields))
        return events

    def read_class_events(self) -> list[ClassEvent]:
        """Return the declarations and renames, oldest first.

        A declaration outlives its step, since later steps may refer to its class id.
        """
        source = """
            events INDEXED BY class_events CROSS JOIN steps USING (step)
            WHERE name IS NOT NULL AND (kind = 'declare' OR NOT is_revoked)
        """
        return list(map(ClassEvent._make, sorted(self._fetch_rows(", ".join(ClassEvent._fields), source))))

    # Derived columns

    def write_derived_columns(self, columns_by_row: Mapping[int, DerivedColumns]) -> None:
        rows = [
            (row, *columns[:5], *(json.dumps(value) if value else None for value in columns[5:]))
            for row, columns in columns_by_row.items()
        ]
        fields = ", ".join(f"json_extract(j.value, '$[{index}]')" for index in range(1, 9))
        update = f"""
            UPDATE images SET annotated = 1, revision = ?, ({", ".join(DerivedColumns._fields)}) = ({fields})
            FROM json_each(?) AS j WHERE row = json_extract(j.value, '$[0]')
        """
        self._execute(update, (self._pool.new_revision, encode_list(rows)))

    def clear_derived_columns(self) -> list[int]:
        """Reset everything that is derived from the log, and return the rows that have events."""
        self._execute("UPDATE steps SET is_revoked = step IN (SELECT ifnull(revoked_step, 0) FROM events)")
        update = """
            UPDATE images SET class_id = NULL, label_event = NULL, verified = 0, skipped = 0, dissent = NULL,
                rejected = NULL, origin = NULL, tags = NULL, annotated = 0, revision = ?
        """
        self._execute(update, (self._pool.new_revision,))
        return [row for (row,) in self._fetch_rows("row", "images WHERE row IN (SELECT row FROM events)")]

    def read_annotations(self, rows: Iterable[int]) -> list[AnnotationRecord]:
        return self._fetch_annotations(
            "json_each(?) AS j CROSS JOIN images AS i ON i.row = j.value", encode_list(rows)
        )

    def read_disputed_annotations(self, ids: Iterable[str]) -> list[AnnotationRecord]:
        source = "json_each(?) AS j CROSS JOIN images AS i ON i.id = j.value AND dissent IS NOT NULL"
        return self._fetch_annotations(source, encode_list(ids))

    def read_label_page(self, after_row: int, max_count: int) -> list[AnnotationRecord]:
        source = f"""(
            SELECT * FROM images WHERE class_id IS NOT NULL AND row > ?
            AND (+class_id != {PARTIAL_ANSWER} OR tags IS NOT NULL) ORDER BY row LIMIT ?
        ) AS i"""
        return self._fetch_annotations(source, after_row, max_count)

    def list_labelled_rows(self, class_id: int) -> list[int]:
        """Return the rows of the items that have the label or tag `class_id`."""
        source = f"images WHERE class_id = ?1 OR (class_id < 0 AND ?1 IN {_TAGS})"
        return sorted(self._fetch_integers(["row"], source, class_id)[:, 0].tolist())

    def count_labels(self) -> dict[int, int]:
        """Return the count of each class id that has a label. Items that are `outside` count as 0."""
        source = """(
            SELECT class_id, sum(count * NOT outside) AS n
            FROM (SELECT * FROM counts UNION ALL SELECT * FROM tag_counts)
            WHERE class_id > 0 AND count GROUP BY 1
        )"""
        return dict(self._fetch_rows("class_id, n", source))

    def find_examples(self) -> dict[int, str]:
        """Return the id of one labelled item for each class id, one that is not `outside` if possible."""
        example = "(SELECT id FROM images WHERE class_id = counts.class_id ORDER BY outside, row LIMIT 1)"
        tagged = (
            f"(SELECT id FROM images WHERE class_id < 0 AND t.class_id IN {_TAGS} AND outside = t.outside)"
        )
        tags = "(SELECT * FROM tag_counts WHERE count ORDER BY outside DESC) AS t"
        return dict(
            self._fetch_rows(f"class_id, {example}", "counts WHERE class_id > 0 AND count")
            + self._fetch_rows(f"class_id, {tagged}", tags)
        )

    # The history: a record of each change of a derived label. No rule reads it.

    def append_history(self, entries: Sequence[HistoryEntry], annotator: str) -> None:
        insert = """
            INSERT INTO history (id, label, method, annotator, time)
            SELECT json_extract(value, '$[0]'), nullif(json_extract(value, '$[1]'), ''),
                json_extract(value, '$[2]'), ?, ? FROM json_each(?)
        """
        self._execute(insert, (annotator, time.time(), encode_list(entries)))

    def read_history_page(self, after: int, max_count: int) -> list[tuple[int, str, str, str, float, str]]:
        """Return up to `max_count` history entries whose sequence numbers are above `after`.

        Each is (sequence number, id, label, annotator, time, method).
        """
        source = "(SELECT * FROM history WHERE sequence > ? ORDER BY sequence LIMIT ?)"
        columns = "sequence, id, ifnull(label, ''), annotator, time, method"
        return [tuple(row) for row in self._fetch_rows(columns, source, after, max_count)]

    def _fetch_annotations(self, source: str, *parameters: object) -> list[AnnotationRecord]:
        columns = """
            i.row, i.id, ifnull(i.class_id, 0), ifnull(annotator, ''), ifnull(time, 0), ifnull(method, ''),
            verified, json(ifnull(dissent, '{}')), json(ifnull(rejected, '[]')), json(ifnull(tags, '[]'))
        """
        joined = f"{source} LEFT JOIN events ON sequence = label_event LEFT JOIN steps USING (step)"
        return list(map(AnnotationRecord._make, self._fetch_rows(columns, joined, *parameters)))
