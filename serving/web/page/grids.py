"""Selection of the Confirm view's grid: open items that are predicted as one class."""

from collections.abc import Collection, Mapping
from itertools import islice

from sdk.api.responses import PoolItem
from sdk.client import Pool
from serving.web.overview import PredictionOverview
from serving.web.page import messages
from serving.web.page.cards import get_group
from serving.web.page.leases import LeaseManager


def can_predict_as(item: PoolItem | None, class_name: str) -> bool:
    """Return whether a cached prediction of `class_name` still applies. None is an unannotated item."""
    return item is None or not (
        item.is_complete or item.outside or class_name in (*item.labels, *item.rejected)
    )


def can_confirm_as(item: PoolItem | None, class_name: str) -> bool:
    """Return whether a grid of `class_name` may offer `item`. None is an unannotated item."""
    return can_predict_as(item, class_name) and not (item and item.skipped)


class GridSelector:
    """Serves one `request`, from `overview` and the annotated `items`. A group gets one tile."""

    def __init__(
        self,
        request: messages.GridRequest,
        overview: PredictionOverview,
        items: Mapping[str, PoolItem],
        matching_ids: set[str] | None,
    ) -> None:
        self._request, self._overview, self._items = request, overview, items
        self._excluded_ids, self._matching_ids = set(request.excluded_ids), matching_ids

    def can_offer(self, item_id: str, class_name: str) -> bool:
        is_match = self._matching_ids is None or item_id in self._matching_ids
        return is_match and can_confirm_as(self._items.get(item_id), class_name)

    def lease_grid(
        self, class_names: Collection[str], pool: Pool, leases: LeaseManager
    ) -> tuple[str, list[int]]:
        """Choose one of `class_names`, and return it with the rows that were leased for its grid.

        Candidates that another holder has are replaced by the next ones, until the grid is full.
        """
        class_name, rows, key = "", list[int](), pool.describe().group_key
        used_groups = {
            get_group(item, key) for item in pool.list_items(ids=self._excluded_ids if key else ())
        }
        while len(rows) < self._request.count:
            candidates = {
                name: self._find_candidates(name, self._request.count - len(rows))
                for name in ([class_name] if rows else class_names)
            }
            scores = {name: self._score_rows(found) for name, found in candidates.items() if found}
            if not scores:
                break
            class_name = max(scores, key=scores.__getitem__)
            rows_by_id = {self._overview.ids[row]: row for row in candidates[class_name]}
            self._excluded_ids.update(rows_by_id)
            # The overview may predate the removal of an item, which the annotation cache does not record.
            open_ids = set[str]()
            for item in pool.list_items(ids=rows_by_id):
                group = get_group(item, key)
                if can_confirm_as(item, class_name) and not (group and group in used_groups):
                    open_ids.add(item.id)
                    used_groups.add(group)
            open_ids.difference_update(leases.acquire_leases(self._request.holder, sorted(open_ids)))
            rows += [row for item_id, row in rows_by_id.items() if item_id in open_ids]
        return class_name if rows else "", rows

    def _find_candidates(self, class_name: str, max_count: int) -> list[int]:
        ids, direction = self._overview.ids, 1 if self._request.most_confident_first else -1
        rows = (
            row
            for row in self._overview.get_class_rows(class_name)[::direction]
            if ids[row] not in self._excluded_ids and self.can_offer(ids[row], class_name)
        )
        return list(islice(rows, max_count))

    def _score_rows(self, rows: list[int]) -> float:
        """Return the expected count of correct predictions, or of errors if least confident come first."""
        right_count = float(self._overview.confidence[rows].sum())
        return right_count if self._request.most_confident_first else len(rows) - right_count
