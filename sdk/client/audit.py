"""The client's handle for an audit of a pool's results."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sdk.api import Api, requests
from sdk.api.responses import AuditStatus, Label, LabelPage
from sdk.client.results import collect_labels
from sdk.client.session import create_request_id
from sdk.client.validation import validate_count, validate_text


@dataclass(frozen=True)
class Audit:
    """Computes confidence bounds on the accuracy of `results()`, which are valid at any stopping time."""

    _api: Api
    pool: str
    number: int

    def draw(self, count: int = 20, *, reserve: float = 3600) -> list[str]:
        """Return up to `count` randomly drawn ids, to be answered with the pool's `set_labels`.

        An id that is neither answered nor skipped within `reserve` seconds is returned again. A skipped
        id is returned again once no other is left.
        """
        request = requests.DrawAuditRequest(
            pool=self.pool,
            audit=self.number,
            count=validate_count(count),
            reserve_seconds=reserve,
            request_id=create_request_id(),
        )
        return self._api.draw_audit(request).ids

    def status(self, target: float | None = None, *, by_class: bool = True, by: str = "") -> AuditStatus:
        """Return the bounds, and with a `target` lower bound an estimate of the answers still needed.

        With `by`, a metadata key, the status's `slices` has the bounds for each of that key's values.
        """
        return self._api.get_audit(
            requests.GetAuditRequest(self.pool, self.number, target, not by_class, validate_text("by", by))
        )

    def results(self) -> dict[str, Any]:
        """Return, by id, the verified label where there is one, and otherwise the frozen result."""
        return collect_labels(self._iter_pages())

    def each_result(self) -> Iterator[Label]:
        """Yield the entries of `results()` as they arrive. A frozen result has the `method` `guessed`."""
        return (result for page in self._iter_pages() for result in page.labels)

    def _iter_pages(self) -> Iterator[LabelPage]:
        page_token = ""
        while True:
            page = self._api.list_audit_results(
                requests.ListAuditResultsRequest(self.pool, self.number, page_token)
            )
            yield page
            if not (page_token := page.next_page_token):
                return
