"""Item reservations, which prevent two annotators from receiving the same item."""

from collections.abc import Callable

from sdk.api import requests, responses
from serving.annotations.log import require_items
from serving.pools.stored import ConcurrentChangeError, retry_on_change
from serving.storage.item_tables import PARTIAL_ANSWER
from serving.storage.store import PoolStore
from serving.storage.tables import Tables


def select_and_reserve(
    store: PoolStore, request: requests.SelectNextRequest, select: Callable[[], responses.SelectNextResponse]
) -> responses.SelectNextResponse:
    """Run `select` outside any transaction, and then reserve its picks if they are all still free."""

    def attempt_selection() -> responses.SelectNextResponse:
        with store.read(request.pool) as tables:
            if stored := tables.pool.find_reply(request.request_id, responses.SelectNextResponse):
                return stored
        selection = select()
        with store.write(request.pool) as tables:
            items = tables.items.find_by_ids(pick.id for pick in selection.picks).values()
            rows = [item.row for item in items if item.class_id in (0, PARTIAL_ANSWER) and not item.skipped]
            if len(rows) < len(selection.picks) or tables.reservations.find_holders(rows):
                raise ConcurrentChangeError
            tables.reservations.reserve_rows(rows, request.holder, request.reserve_seconds)
            tables.pool.save_reply(request.request_id, selection)
        return selection

    # Concurrent selections would all choose the same items, and all but one would have to be repeated.
    with store.get_lock(request.pool, "selection"):
        return retry_on_change(attempt_selection)


def reserve_items(tables: Tables, request: requests.ReserveImagesRequest) -> list[str]:
    """Renew or release the request's reservations, and return the ids that another holder has."""
    items = require_items(tables, request.ids).values()
    holders = tables.reservations.find_holders(item.row for item in items) if request.holder else {}
    conflicts = {
        item.row: item.id for item in items if holders.get(item.row, request.holder) != request.holder
    }
    rows = [item.row for item in items if item.row not in conflicts]
    tables.reservations.reserve_rows(rows, request.holder, request.seconds)
    return list(conflicts.values())
