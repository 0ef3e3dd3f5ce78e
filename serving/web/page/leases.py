"""Leases, which keep the items that one tab displays from every other tab. Each is a pool reservation."""

from collections.abc import Sequence

from sdk.api import Api, requests
from sdk.api.responses import PoolItem
from sdk.client import Client
from serving.web.page import messages

LEASE_SECONDS = 90  # a browser runs a hidden tab's timers once a minute


class LeaseManager:
    """Manages leases as pool reservations, so they outlive this process and other processes see them."""

    def __init__(self, api: Api, pool_name: str) -> None:
        self._api, self._pool = api, Client(api, progress=False).pool(pool_name)

    def acquire_leases(self, holder: str, item_ids: Sequence[str]) -> list[str]:
        """Lease `item_ids` to `holder`, and return those that another holder has."""
        return self._reserve_items(holder, item_ids, LEASE_SECONDS)

    def transfer_leases(
        self, previous_holders: Sequence[str], holder: str, item_ids: Sequence[str]
    ) -> list[str]:
        """Lease `item_ids` to `holder`, also from `previous_holders`. Return those that others hold."""
        conflict_ids = self.acquire_leases(holder, item_ids)
        for previous_holder in previous_holders:
            self._reserve_items(previous_holder, conflict_ids, 0)
            conflict_ids = self.acquire_leases(holder, conflict_ids)
        return conflict_ids

    def renew_leases(self, request: messages.LeaseRequest) -> messages.LeaseResult:
        """Acquire or extend the lease of each requested item that still needs an answer."""
        open_items = [item for item in self._list_items(request) if not (item.verified or item.outside)]
        open_ids = [item.id for item in open_items]
        return messages.LeaseResult(
            conflict_ids=self.acquire_leases(request.holder, open_ids),
            closed_ids=sorted(set(request.item_ids).difference(open_ids)),
            skipped_ids=[item.id for item in open_items if item.skipped],
        )

    def release_leases(self, request: messages.LeaseRequest) -> None:
        """End the holder's leases of the requested items. Another holder's leases are unaffected."""
        self._reserve_items(request.holder, [item.id for item in self._list_items(request)], 0)

    def _list_items(self, request: messages.LeaseRequest) -> list[PoolItem]:
        """Return the requested items, without any that have been removed from the pool."""
        return self._pool.list_items(ids=request.item_ids)

    def _reserve_items(self, holder: str, item_ids: Sequence[str], seconds: float) -> list[str]:
        if not item_ids:
            return []
        request = requests.ReserveImagesRequest(
            pool=self._pool.name, ids=item_ids, seconds=seconds, holder=holder
        )
        return self._api.reserve_images(request).conflicts
