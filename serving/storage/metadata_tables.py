"""Queries on items' metadata. A value is stored as JSON, whose text also identifies its group."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from sdk.core.metadata import Metadata, MetadataValue
from serving.storage.pool_tables import PoolTables
from serving.storage.queries import LIST_VALUES, QueryGroup, encode_list


class MetadataTables(QueryGroup):
    def __init__(self, connection: sqlite3.Connection, pool: PoolTables) -> None:
        super().__init__(connection)
        self._pool = pool

    def write_values(self, values_by_row: Mapping[int, Metadata]) -> bool:
        """Set each row's values, and remove its keys whose value is None. Return whether any changed."""
        entries = [
            (row, key, None if value is None else msgspec.json.encode(value).decode())
            for row, values in values_by_row.items()
            for key, value in values.items()
        ]
        fields = "json_extract(j.value, '$[0]'), json_extract(j.value, '$[1]')"
        upsert = f"""
            INSERT INTO metadata SELECT {fields}, json_extract(j.value, '$[2]')
            FROM json_each(?) AS j WHERE true
            ON CONFLICT DO UPDATE SET value = excluded.value WHERE value != excluded.value
        """
        delete = f"DELETE FROM metadata WHERE (row, key) IN (SELECT {fields} FROM json_each(?) AS j)"
        change_count = self._execute(upsert, (encode_list(e for e in entries if e[2]),)).rowcount
        change_count += self._execute(delete, (encode_list(e for e in entries if not e[2]),)).rowcount
        if change_count:
            self._pool.mark_metadata_changed()
        return bool(change_count)

    def read_values(self, rows: Iterable[int]) -> defaultdict[int, dict[str, MetadataValue]]:
        values = defaultdict[int, dict[str, MetadataValue]](dict)
        source = f"metadata WHERE row IN {LIST_VALUES}"
        for row, key, value in self._fetch_rows("row, key, json(value)", source, encode_list(rows)):
            values[row][key] = value
        return values

    def list_keys(self) -> list[str]:
        """Return the keys in sorted order, with one index lookup for each."""
        source = """(
            WITH RECURSIVE found(name) AS (
                SELECT min(key) FROM metadata
                UNION ALL SELECT (SELECT min(key) FROM metadata WHERE key > name)
                FROM found WHERE name NOT NULL
            )
            SELECT name FROM found WHERE name NOT NULL
        )"""
        return [key for (key,) in self._fetch_rows("name", source)]

    def read_column_page(self, key: str, after: tuple[str, int], max_count: int) -> list[tuple[str, int]]:
        """Return the next pairs of an encoded value of `key` and its row, in ascending order."""
        source = (
            "(SELECT * FROM metadata WHERE key = ? AND (value, row) > (?, ?) ORDER BY value, row LIMIT ?)"
        )
        return [(text, row) for text, row in self._fetch_rows("value, row", source, key, *after, max_count)]

    def list_groups(self, key: str, rows: Iterable[int]) -> list[list[int]]:
        """Return the rows of each group under `key` that has a member among `rows`."""
        source = f"""(
            SELECT json_group_array(row) AS members FROM metadata WHERE key = ?1
            AND value IN (SELECT value FROM metadata WHERE +key = ?1 AND row IN {LIST_VALUES})
            GROUP BY value
        )"""
        return [members for (members,) in self._fetch_rows("json(members)", source, key, encode_list(rows))]
