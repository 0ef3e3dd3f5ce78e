"""Queries on a pool's audits. `strata` and `draws` hold only the open one."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdk.api.responses import PastAudit
from sdk.core.arrays import Floats, Indices
from serving.storage.queries import LIST_VALUES, QueryGroup, encode_list


class Stratum(NamedTuple):
    """The items that were frozen together, in their random draw order."""

    revision: int  # of the pool state that was frozen
    rows: Indices
    class_ids: NDArray[np.int32]  # the frozen results; 0 for an item that has none
    risks: Floats  # the model's probability that each result is wrong
    # In a multi-label pool, `class_ids` count these lists of tags from 1.
    tag_sets: Sequence[Sequence[int]] = ()
    tag_count: int = 0


class DrawColumns(NamedTuple):
    """The open audit's draws as arrays, with one entry per draw in draw order."""

    strata: Indices
    positions: Indices
    rows: Indices
    is_void: Indices
    is_prefetched: Indices
    last_answers: Indices  # 0 if there is none


class AuditTables(QueryGroup):
    def find_open_audit(self) -> PastAudit | None:
        row = self._execute("SELECT number, started, 0, 0 FROM audits ORDER BY number DESC").fetchone()
        return PastAudit(*row) if row else None

    def list_closed_audits(self) -> list[PastAudit]:
        """Return the closed audits that have at least one draw."""
        rows = self._execute("SELECT number, started, drawn, low FROM audits WHERE low IS NOT NULL AND drawn")
        return [PastAudit(*row) for row in rows]

    def close_audit(self, drawn_count: int, low: float) -> None:
        self._execute("UPDATE audits SET drawn = ?, low = ? WHERE low IS NULL", (drawn_count, low))
        self._execute("DELETE FROM strata")
        self._execute("DELETE FROM draws")

    def begin_audit(self) -> None:
        self._execute("INSERT INTO audits (started) VALUES (?)", (time.time(),))

    def read_version(self) -> tuple[int, int, int]:
        """Return the open audit's number, stratum count and draw count, one of which changes with it."""
        query = """
            SELECT (SELECT count() FROM audits), (SELECT ifnull(max(stratum) + 1, 0) FROM strata),
                (SELECT ifnull(max(number), 0) FROM draws)
        """
        audit_number, stratum_count, draw_count = self._execute(query).fetchone()
        return audit_number, stratum_count, draw_count

    def add_stratum(self, stratum: Stratum) -> None:
        arrays = stratum.rows.astype("<i8"), stratum.class_ids.astype("<i4"), stratum.risks.astype("<f4")
        columns = *(array.data for array in arrays), json.dumps(stratum.tag_sets), stratum.tag_count
        insert = "INSERT INTO strata VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._execute(insert, (self.read_version()[1], stratum.revision, *columns))

    def read_stratum(self, index: int) -> Stratum:
        query = "SELECT revision, rows, class_ids, risks, tag_sets, tag_count FROM strata WHERE stratum = ?"
        revision, rows, class_ids, risks, tag_sets, tag_count = self._execute(query, (index,)).fetchone()
        return Stratum(
            revision,
            np.frombuffer(rows, "<i8"),
            np.frombuffer(class_ids, "<i4"),
            np.frombuffer(risks, "<f4"),
            json.loads(tag_sets),
            tag_count,
        )

    def add_draws(self, draws: DrawColumns) -> None:
        insert = "INSERT INTO draws VALUES (NULL, ?, ?, ?, ?, ?, nullif(?, 0))"
        self._execute_many(insert, np.column_stack(draws).tolist())

    def read_draws(self) -> DrawColumns:
        columns = "stratum", "position", "row", "is_void", "is_prefetched", "ifnull(last_answer, 0)"
        return DrawColumns(*self._fetch_integers(columns, "(SELECT * FROM draws ORDER BY number)").T)

    def filter_drawn_rows(self, rows: Iterable[int]) -> set[int]:
        source = f"draws WHERE row IN {LIST_VALUES} AND NOT is_void"
        return set(self._fetch_integers(["row"], source, encode_list(rows))[:, 0].tolist())
