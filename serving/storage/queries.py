"""The base class of the groups of queries on a pool."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from sdk.core.arrays import Indices


class QueryGroup:
    """A group of queries that is valid for one transaction. Its mutating methods need a write transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute, self._execute_many = connection.execute, connection.executemany

    def _fetch_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row of `query`, or None if there is no row."""
        row = self._execute(query, parameters).fetchone()
        return row and row[0]

    def _fetch_rows(self, columns: str, source: str, *parameters: object) -> list[list[Any]]:
        """Return `SELECT columns FROM source`, which must hold no blob.

        SQLite aggregates the result to JSON. Fetching each row would release the GIL once a row, and beside
        a busy thread each release costs a switch interval, all of it inside the pool's transaction.
        """
        query = f"SELECT json_group_array(json_array({columns})) FROM {source}"
        rows: list[list[Any]] = msgspec.json.decode(self._fetch_value(query, *parameters))
        return rows

    def _fetch_integers(self, columns: Sequence[str], source: str, *parameters: object) -> Indices:
        """Return the non-NULL integer `columns` of `source`, as an array of shape (rows, columns)."""
        row_text = " || ',' || ".join(f"({column})" for column in columns)
        query = f"SELECT group_concat({row_text}) FROM {source}"
        text = self._fetch_value(query, *parameters) or ""
        return np.fromstring(text, np.int64, sep=",").reshape(-1, len(columns))


LIST_VALUES = "(SELECT value FROM json_each(?))"  # takes the result of `encode_list`


def encode_list(values: Iterable[object]) -> str:
    """Return `values` as one parameter for `json_each`."""
    return json.dumps(values.tolist() if isinstance(values, np.ndarray) else list(values))
