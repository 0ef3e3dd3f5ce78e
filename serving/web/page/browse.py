"""The request handler of the Browse view's lists."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath

from sdk.api.responses import PoolDescription, PoolItem
from sdk.client import Client
from sdk.core.labels import TAG_SEPARATOR
from sdk.imaging.video import get_sort_key
from serving.jobs.workspace import Workspace
from serving.web.overview import describe_disagreement, describe_suspect, list_suspect_labels
from serving.web.page import messages
from serving.web.page.annotation_cache import AnnotationCache
from serving.web.page.cards import create_item_card, create_prediction_cards
from serving.web.page.filters import FilterHandlers
from serving.web.page.grids import can_predict_as
from serving.web.page.messages import CardList
from serving.web.page.prediction_cache import PredictionCache

_SEARCH_COUNT = 200


class BrowseHandler:
    """It is thread-safe."""

    def __init__(
        self, workspace: Workspace, predictions: PredictionCache, annotations: AnnotationCache
    ) -> None:
        self._workspace, self._predictions, self._annotations = workspace, predictions, annotations
        self._pool = Client(workspace.api, progress=False).pool(workspace.pool_name)
        self._filters = FilterHandlers(workspace)

    def list_cards(self, request: messages.ListRequest) -> CardList:
        """Return the items of one list that match the filter, in full."""
        if request.kind == "search":
            return self._search_cards(request)
        if request.kind == "all":
            return self._list_all_cards(request)
        matching_ids, description = self._filters.find_matching_ids(request.where), self._pool.describe()
        is_reviewed = request.kind in ("suspects", "disputes")
        result = (self._list_reviewed_cards if is_reviewed else self._list_class_cards)(request, description)
        if matching_ids is not None:
            result.cards = [card for card in result.cards if card.id in matching_ids]
        return result

    def _list_all_cards(self, request: messages.ListRequest) -> CardList:
        where = self._filters.prepare_where(request.where)
        is_current = self._predictions.wait_for_overview(self._pool.describe().revision)
        overview, guesses = self._predictions.overview, defaultdict[str, list[str]](list)
        for row, item_id in enumerate(overview.ids):
            guesses[item_id].append(overview.get_predicted_class(row))
        cards = [
            create_item_card(item, "" if item.label else _describe_guess(item, guesses))
            for item in sorted(self._pool.list_items(where=where), key=lambda item: get_sort_key(item.id))
            if not item.outside
        ]
        return CardList(cards, is_current=is_current)

    def _list_class_cards(self, request: messages.ListRequest, description: PoolDescription) -> CardList:
        is_current = self._predictions.wait_for_overview(description.revision)
        overview, items = self._predictions.overview, self._annotations.get_items(description)
        class_name = request.class_name
        rows = overview.get_class_rows(class_name) if request.kind == "class" else overview.find_novel_rows()
        labelled_cards = [
            create_item_card(item)
            for item in items.values()
            if class_name in item.labels and not item.outside
        ]
        open_rows = (row for row in rows.tolist() if can_predict_as(items.get(overview.ids[row]), class_name))
        cards = labelled_cards + create_prediction_cards(overview, open_rows)
        return CardList(cards, class_name, is_current=is_current)

    def _search_cards(self, request: messages.ListRequest) -> CardList:
        if not (query := request.phrase or request.image):
            return CardList([])
        if request.phrase:
            self._workspace.add_text_view()
        (worker := self._workspace.worker).can_pick.wait()
        is_current, where = worker.is_complete, self._filters.prepare_where(request.where)
        ids = [match.id for match in self._pool.search(query, _SEARCH_COUNT, where=where)]
        items = self._pool.list_items(ids=ids)
        cards = [create_item_card(item, "" if item.label else PurePosixPath(item.id).name) for item in items]
        return CardList(cards, is_current=is_current)

    def _list_reviewed_cards(self, request: messages.ListRequest, description: PoolDescription) -> CardList:
        is_current = self._predictions.wait_for_reviews(description.revision)
        items = self._annotations.get_items(description)
        reviews = [
            review
            for review in self._predictions.reviews
            if (item := items.get(review.id)) and item.label == review.label and not item.outside
        ]
        if request.kind == "suspects":
            notes = {review.id: describe_suspect(review) for review in list_suspect_labels(reviews)}
        else:
            notes = {review.id: describe_disagreement(review) for review in reviews if review.dissent}
        cards = [create_item_card(items[item_id], note) for item_id, note in notes.items()]
        return CardList(cards, is_current=is_current)


def _describe_guess(item: PoolItem, guesses: Mapping[str, list[str]]) -> str:
    if item.is_complete:
        return "no tag"
    guess = TAG_SEPARATOR.join(guesses.get(item.id, ()))
    return f"{guess}?" if guess else PurePosixPath(item.id).name
