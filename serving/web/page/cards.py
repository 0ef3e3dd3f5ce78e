"""Conversion of pool items and predictions to the cards that the page displays."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from sdk.api.responses import PoolItem
from sdk.client import Pool
from sdk.imaging.regions import parse_item_id
from sdk.imaging.video import get_sort_key, parse_frame_id
from serving.jobs.directory_listing import DirectoryListing
from serving.jobs.metadata import BURST_KEY, PATH_KEYS
from serving.jobs.slices import format_metadata_value
from serving.web.overview import PredictionOverview
from serving.web.page.messages import ItemCard

_MAX_SHOWN_MEMBERS = 12  # evenly spaced, of a larger group
_NEIGHBOUR_COUNT = 2  # frames on each side


def create_item_card(item: PoolItem, note: str = "", group_key: str = "") -> ItemCard:
    return ItemCard(
        item.id,
        item.label,
        item.method,
        item.verified,
        note=note,
        tags=item.labels,
        is_complete=item.is_complete,
        group=get_group(item, group_key),
    )


def create_prediction_cards(overview: PredictionOverview, rows: Iterable[int]) -> list[ItemCard]:
    row_list = list(rows)
    confidences = overview.confidence[row_list].astype(float).round(3).tolist()
    return [
        ItemCard(overview.ids[row], prediction=overview.get_predicted_class(row), confidence=confidence)
        for row, confidence in zip(row_list, confidences, strict=True)
    ]


def get_group(item: PoolItem, group_key: str) -> str:
    """Return text that identifies the group of `item`, or "" if it is in none."""
    return repr(item.metadata[group_key]) if group_key in item.metadata else ""


class CardDetailer:
    """Adds what a large image displays to cards: metadata, and a group's members or a frame's neighbours."""

    def __init__(self, pool: Pool, listing: DirectoryListing) -> None:
        self._pool, self.listing = pool, listing

    def describe_items(self, ids: Sequence[str]) -> list[ItemCard]:
        """Return the cards of those of `ids` that the pool has, in their order."""
        items, key = (
            {item.id: item for item in self._pool.list_items(ids=ids)},
            self._pool.describe().group_key,
        )
        members = self._list_members(items, key)
        return [self._describe_item(items[i], key, members) for i in ids if i in items]

    def _list_members(self, items: Mapping[str, PoolItem], key: str) -> Mapping[str, list[str]]:
        values = [item.metadata[key] for item in items.values() if key in item.metadata]
        found = self._pool.list_items(where={key: values}) if values else []
        members = defaultdict[str, list[str]](list)
        for item in sorted(found, key=_get_capture_order):
            members[get_group(item, key)] += [item.id] * (not item.outside)
        return members

    def _describe_item(self, item: PoolItem, key: str, members: Mapping[str, list[str]]) -> ItemCard:
        card = create_item_card(item, group_key=key)
        member_ids = members.get(card.group, [])
        if len(member_ids) > 1:
            step = -(-len(member_ids) // _MAX_SHOWN_MEMBERS)
            start = member_ids.index(item.id) % step if item.id in member_ids else 0
            related_ids = member_ids[start::step]
        else:
            related_ids = self._list_neighbours(item.id)
        hidden_keys = {*PATH_KEYS, BURST_KEY}  # the id shows these
        metadata = {k: format_metadata_value(v) for k, v in item.metadata.items() if k not in hidden_keys}
        return replace(card, metadata=metadata, group_size=len(member_ids), related_ids=related_ids)

    def _list_neighbours(self, item_id: str) -> list[str]:
        image_id = parse_item_id(item_id)[0]
        if not (frame := parse_frame_id(image_id)) or image_id not in (ids := self._frame_ids[frame[0]]):
            return []
        index = ids.index(image_id)
        return ids[max(0, index - _NEIGHBOUR_COUNT) : index + _NEIGHBOUR_COUNT + 1]

    @cached_property
    def _frame_ids(self) -> Mapping[str, list[str]]:
        """The ids of each video's frames, in order of time."""
        ids = defaultdict[str, list[str]](list)
        for (video_id, _), image_id in sorted(
            (f, i) for i in self.listing.image_paths if (f := parse_frame_id(i))
        ):
            ids[video_id].append(image_id)
        return ids


def _get_capture_order(item: PoolItem) -> tuple[str, tuple[str, float, str]]:
    return str(item.metadata.get("time", "")), get_sort_key(item.id)
