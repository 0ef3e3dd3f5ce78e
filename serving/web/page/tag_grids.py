"""Selection of the Confirm view's grid in a multi-label job: the items that most probably have one tag."""

from collections.abc import Iterable

from sdk.api import Api, requests
from sdk.client import Client
from sdk.client.metadata import Where, parse_where
from sdk.client.session import create_request_id
from serving.web.page import messages
from serving.web.page.leases import LEASE_SECONDS


def lease_tag_grid(
    api: Api, pool_name: str, request: messages.GridRequest, tags: Iterable[str], where: Where | None
) -> messages.CardList:
    """Lease items that are undecided for the first of `tags` that has any, the most probable first."""
    for tag in tags:
        selection = api.select_next(
            requests.SelectNextRequest(
                pool=pool_name,
                count=request.count,
                find=tag,
                where=parse_where(where),
                reserve_seconds=LEASE_SECONDS,
                request_id=create_request_id(),
                holder=request.holder,
            )
        )
        if ids := [pick.id for pick in selection.picks]:
            cards = [
                messages.ItemCard(result.id, prediction=tag, confidence=result.probabilities.get(tag, 0))
                for result in Client(api).pool(pool_name).classify(ids=ids)
            ]
            return messages.CardList(sorted(cards, key=lambda card: -card.confidence), tag, selection.unfound)
    return messages.CardList([])
