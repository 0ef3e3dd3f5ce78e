"""Queries on the reservations of picks and draws."""

import time
from collections.abc import Iterable

from sdk.core.arrays import Indices
from serving.storage.queries import QueryGroup, encode_list

_ROWS = "(SELECT value FROM json_each(?))"
_IS_ACTIVE = "expiry > ? AND ended_by IS NULL"


class ReservationTables(QueryGroup):
    def list_reserved_rows(self) -> Indices:
        return self._fetch_integers(["row"], f"reservations WHERE {_IS_ACTIVE}", time.time())[:, 0]

    def find_holders(self, rows: Iterable[int]) -> dict[int, str]:
        """Return the holder of each of `rows` that is reserved."""
        source = f"reservations WHERE row IN {_ROWS} AND +{_IS_ACTIVE}"
        return dict(self._fetch_rows("row, holder", source, encode_list(rows), time.time()))

    def reserve_rows(self, rows: Iterable[int], holder: str, seconds: float) -> None:
        """Reserve `rows` for `seconds` from now. A value of 0 releases them."""
        now = time.time()
        insert = "INSERT OR REPLACE INTO reservations SELECT value, ?, ?, NULL FROM json_each(?)"
        self._execute(insert, (holder, now + seconds, encode_list(rows)))
        self._execute("DELETE FROM reservations WHERE expiry <= ?", (now,))

    def end_reservations(self, rows: Iterable[int], step: int) -> None:
        update = f"UPDATE reservations SET ended_by = ? WHERE row IN {_ROWS} AND ended_by IS NULL"
        self._execute(update, (step, encode_list(rows)))

    def resume_reservations(self, step: int) -> None:
        """Restore the reservations that `step` ended."""
        self._execute("UPDATE reservations SET ended_by = NULL WHERE ended_by = ?", (step,))

    def release_named_holders(self) -> None:
        self._execute("DELETE FROM reservations WHERE holder != ''")
