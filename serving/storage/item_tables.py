"""Queries on a pool's items and their embeddings.

A row is one content of one item. Row numbers are never reused, so the log and the audit can refer to them.
"""

import sqlite3
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Indices
from sdk.imaging.levels import Levels
from serving.storage.pool_tables import PoolTables
from serving.storage.queries import LIST_VALUES, QueryGroup, encode_list

# In a multi-label pool, these are the class ids of the items that have any decision about a tag.
COMPLETE_ANSWER, PARTIAL_ANSWER = -1, -2

_RECORD_COLUMNS = """
    row, images.id, hex(digest), json(tags), images.key, ifnull(class_id, 0), verified, skipped, outside,
    annotated, ifnull(origin, 0)
"""


class ItemRecord(NamedTuple):
    row: int
    id: str
    digest: bytes  # empty if unknown
    key: int | None  # a hash of the embedding, or None if it has none in the pool's space
    class_id: int  # 0 if unlabelled
    verified: bool
    skipped: bool
    outside: bool
    annotated: bool
    origin: int  # the row of the group member whose answer it shares, or 0
    tags: tuple[int, ...]


class ItemFlag(IntFlag):
    EMBEDDED = 1
    OUTSIDE = 2
    VERIFIED = 4
    SKIPPED = 8
    ANNOTATED = 16
    REJECTED = 32
    TAGGED = 64
    SHARED = 128


class StoredVector(NamedTuple):
    key: int
    data: bytes
    id: str


class ItemTables(QueryGroup):
    def __init__(self, connection: sqlite3.Connection, pool: PoolTables) -> None:
        super().__init__(connection)
        self._pool = pool

    def count_items(self) -> int:
        """Return the number of items, excluding those that are `outside`."""
        return int(self._fetch_value("SELECT total(count) FROM counts WHERE NOT outside"))

    def count_labelled(self) -> int:
        """Return the number of items with a label or a whole answer, excluding those that are `outside`."""
        query = "SELECT total(count) FROM counts WHERE NOT outside AND class_id NOT IN (0, ?)"
        return int(self._fetch_value(query, PARTIAL_ANSWER))

    def count_answered(self) -> int:
        """Return `count_labelled` plus the number of partial answers."""
        return int(self._fetch_value("SELECT total(count) FROM counts WHERE NOT outside AND class_id"))

    def count_skipped(self) -> int:
        return int(self._fetch_value("SELECT count() FROM images WHERE skipped AND NOT outside"))

    def find_by_ids(self, ids: Iterable[str]) -> dict[str, ItemRecord]:
        # CROSS JOIN fixes the order of the loops, so results come in the order of the parameter.
        records = self._fetch_records(
            "json_each(?) AS j CROSS JOIN images ON images.id = j.value", encode_list(ids)
        )
        return {record.id: record for record in records}

    def find_by_rows(self, rows: Iterable[int]) -> list[ItemRecord]:
        return self._fetch_records("json_each(?) AS j CROSS JOIN images ON row = j.value", encode_list(rows))

    def read_page(self, after_row: int, max_count: int) -> list[ItemRecord]:
        source = "(SELECT * FROM images WHERE row > ? ORDER BY row LIMIT ?) AS images"
        return self._fetch_records(source, after_row, max_count)

    def has_vectors(self) -> bool:
        return bool(self._fetch_value("SELECT 1 FROM vectors LIMIT 1"))

    def read_changes(self, revision: int, row: int, max_count: int) -> Indices:
        """Return the next changed items after (`revision`, `row`), in that order.

        The columns are the row, revision, arrival, key, class id and `ItemFlag`s.
        """
        flags = """
            (key IS NOT NULL) + 2 * outside + 4 * verified + 8 * skipped + 16 * annotated
            + 32 * (rejected IS NOT NULL) + 64 * (tags IS NOT NULL) + 128 * (origin IS NOT NULL)
        """
        columns = "row", "revision", "arrival", "ifnull(key, 0)", "ifnull(class_id, 0)", flags
        source = """(
            SELECT * FROM (SELECT * FROM images WHERE revision = ?1 AND row > ?2 ORDER BY row LIMIT ?3)
            UNION ALL SELECT * FROM (SELECT * FROM images WHERE revision > ?1 ORDER BY revision, row LIMIT ?3)
            LIMIT ?3
        )"""
        return self._fetch_integers(columns, source, revision, row, max_count)

    def list_removed_rows(self, after_revision: int) -> Indices:
        return self._fetch_integers(["row"], "removed_images WHERE revision > ?", after_revision)[:, 0]

    def insert_items(self, digests: Mapping[str, bytes], *, is_arrival: bool) -> None:
        """Insert an item for each id in `digests`. `is_arrival` marks them as new until the next label."""
        if digests:
            revision = self._pool.new_revision
            insert = "INSERT INTO images (id, digest, revision, arrival) VALUES (?, ?, ?, ?)"
            self._execute_many(
                insert,
                [(i, digest or None, revision, revision * is_arrival) for i, digest in digests.items()],
            )

    def set_digests(self, digests: Mapping[str, bytes]) -> None:
        self._execute_many("UPDATE images SET digest = ?2 WHERE id = ?1", digests.items())

    def set_outside_flag(self, rows: Sequence[int], is_outside: bool) -> None:
        if rows:
            update = f"UPDATE images SET outside = ?, unlisted = 0, revision = ? WHERE row IN {LIST_VALUES}"
            self._execute(update, (is_outside, self._pool.new_revision, encode_list(rows)))

    def mark_unlisted(self, rows: Sequence[int]) -> None:
        self._execute(f"UPDATE images SET unlisted = 1 WHERE row IN {LIST_VALUES}", (encode_list(rows),))

    def list_unlisted_ids(self) -> set[str]:
        return {item_id for (item_id,) in self._fetch_rows("id", "images WHERE unlisted")}

    def mark_replaced(self, ids: Collection[str]) -> None:
        """Record that `ids` refer to other content from this revision on."""
        if ids:
            update = f"UPDATE images SET replacement = ? WHERE id IN {LIST_VALUES}"
            self._execute(update, (self._pool.new_revision, encode_list(ids)))

    def list_replaced_ids(self, ids: Iterable[str], after_revision: int) -> list[str]:
        """Return those of `ids` that referred to other content at `after_revision`."""
        source = f"images WHERE id IN {LIST_VALUES} AND replacement > ?"
        return [item_id for (item_id,) in self._fetch_rows("id", source, encode_list(ids), after_revision)]

    def list_rows_added_after(self, rows: Iterable[int], revision: int) -> list[int]:
        """Return those of `rows` that have arrived, or have replaced other content, since `revision`."""
        source = f"images WHERE row IN {LIST_VALUES} AND (replacement > ? OR arrival > ?)"
        return [row for (row,) in self._fetch_rows("row", source, encode_list(rows), revision, revision)]

    def change_ids(self, new_ids: Mapping[int, str]) -> None:
        """Assign `new_ids` to the rows whose files have moved. The rows may exchange their ids."""
        if not new_ids:
            return
        rows = (encode_list(new_ids),)
        self._execute(
            f"INSERT OR IGNORE INTO former_ids SELECT id, row FROM images WHERE row IN {LIST_VALUES}", rows
        )
        # SQLite checks uniqueness row by row, and a blob equals no text.
        self._execute(f"UPDATE images SET id = CAST(id AS BLOB) WHERE row IN {LIST_VALUES}", rows)
        update = """
            UPDATE images SET id = ?2, outside = 0, unlisted = 0, revision = ?3, replacement = ?3
            WHERE row = ?1
        """
        self._execute_many(update, [(*pair, self._pool.new_revision) for pair in new_ids.items()])
        self._pool.mark_reset()

    def delete_items(self, items: Sequence[ItemRecord], *, is_restorable: bool = False) -> None:
        """Delete `items`. If `is_restorable`, `restore_items` can restore an annotated item's row."""
        if not items:
            return
        tombstones = (
            (item.row, *((item.id, item.digest) if is_restorable and item.annotated else (None, None)))
            for item in items
        )
        self._execute_many(
            f"INSERT INTO removed_images VALUES (?, {self._pool.new_revision}, ?, ?)", tombstones
        )
        # An answer outlives its item, so that removing the item hides no error from the audit.
        answers = [(item.class_id, item.row) for item in items if item.verified]
        self._execute_many("UPDATE draws SET last_answer = ? WHERE row = ?", answers)
        delete = f"DELETE FROM images WHERE row IN {LIST_VALUES}"
        self._execute(delete, (encode_list(item.row for item in items),))
        if any(item.annotated for item in items):
            self._pool.mark_reset()

    def restore_items(self, digests: Mapping[str, bytes]) -> dict[str, int]:
        """Reinsert the items that previously had `digests` under their former rows, and return them."""
        source = "json_each(?) AS j CROSS JOIN removed_images AS r ON r.id = j.value"
        candidates = self._fetch_rows("row, r.id, hex(digest)", source, encode_list(digests))
        rows = {i: row for row, i, digest in sorted(candidates) if bytes.fromhex(digest) == digests[i]}
        for item_id, row in rows.items():
            self._execute("DELETE FROM removed_images WHERE row = ?", (row,))
            self._execute("UPDATE draws SET last_answer = NULL WHERE row = ?", (row,))
            insert = "INSERT INTO images (row, id, digest, revision, arrival) VALUES (?1, ?2, ?3, ?4, ?4)"
            self._execute(insert, (row, item_id, digests[item_id] or None, self._pool.new_revision))
        return rows

    def list_former_rows(self, ids: Iterable[str]) -> list[tuple[str, int]]:
        """Return the id and row of each annotated content that one of `ids` referred to earlier."""
        encoded_ids = encode_list(ids)
        return [
            (item_id, row)
            for table in ("removed_images", "former_ids")
            for item_id, row in self._fetch_rows("id, row", f"{table} WHERE id IN {LIST_VALUES}", encoded_ids)
        ]

    def read_vectors(self, rows: Indices, keys: Indices) -> tuple[Indices, bytes]:
        """Return the indices of those `rows` whose embeddings still have these `keys`, and their data."""
        query = """
            SELECT group_concat(j.key), CAST(group_concat(vector, '') AS BLOB)
            FROM json_each(?) AS j CROSS JOIN images ON images.row = json_extract(j.value, '$[0]')
            CROSS JOIN vectors USING (row) WHERE images.key = json_extract(j.value, '$[1]')
        """
        indices, data = self._execute(query, (encode_list(np.column_stack([rows, keys])),)).fetchone()
        return np.fromstring(indices or "", np.int64, sep=","), data or b""

    def store_vectors(self, vectors: Sequence[StoredVector]) -> None:
        if vectors:
            update = f"UPDATE images SET key = ?, revision = {self._pool.new_revision} WHERE id = ?"
            self._execute_many(update, [(vector.key, vector.id) for vector in vectors])
            insert = "INSERT OR REPLACE INTO vectors SELECT row, ? FROM images WHERE id = ?"
            self._execute_many(insert, [(vector.data, vector.id) for vector in vectors])

    def stage_vectors(self, space: EmbeddingSpace, levels: Levels, vectors: Sequence[StoredVector]) -> None:
        """Hold `vectors` for a migration to `space` and `levels`, dropping those of any other migration."""
        if self._pool.read_record().migration_target != (space.name, levels):
            self._pool.set_migration_target(space, levels)
            self._execute("DELETE FROM next_vectors")
        self._execute_many("INSERT INTO next_vectors SELECT row, ?, ? FROM images WHERE id = ?", vectors)

    def is_staged(self, row: int) -> bool:
        return bool(self._fetch_value("SELECT 1 FROM next_vectors WHERE row = ?", row))

    def are_all_staged(self) -> bool:
        query = "SELECT 1 FROM images WHERE row NOT IN (SELECT row FROM next_vectors) ORDER BY row DESC"
        return not self._fetch_value(f"{query} LIMIT 1")

    def switch_space(self, space: EmbeddingSpace, levels: Levels) -> None:
        """Switch to `space` and `levels`, replacing each embedding by its staged one or by NULL."""
        self._execute("DELETE FROM vectors")
        self._execute("INSERT INTO vectors SELECT row, vector FROM next_vectors")
        update = "UPDATE images SET revision = ?, key = (SELECT key FROM next_vectors WHERE row = images.row)"
        self._execute(update, (self._pool.new_revision,))
        self._execute("DELETE FROM next_vectors")
        self._pool.set_space(space, levels)

    def _fetch_records(self, source: str, *parameters: object) -> list[ItemRecord]:
        rows = self._fetch_rows(_RECORD_COLUMNS, source, *parameters)
        return [
            ItemRecord._make([row, item_id, bytes.fromhex(digest), *rest, tuple(tags or ())])
            for row, item_id, digest, tags, *rest in rows
        ]
