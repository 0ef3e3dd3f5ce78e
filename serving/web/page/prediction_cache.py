"""A background thread that caches a pool's predictions, label reviews and audit status by revision."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice
from threading import Condition, Event, Thread

from sdk.api.responses import AuditStatus, ClassifyResponse, LabelReview, PoolDescription
from sdk.client import Pool
from sdk.core.errors import FewpickError
from serving.web.overview import PredictionOverview

log = logging.getLogger("fewpick")

_POLL_SECONDS = 2
# Unless a request is waiting, the thread idles this many times as long as its last update took,
# so that picks and embedding have priority.
_IDLE_RATIO = 3
_PREVIEW_BATCH_COUNT = 4  # of a large job's first update, which are published before the rest
_TIMEOUT_SECONDS = 0.7  # after which a request is answered from an older revision


class PredictionCache:
    """A context manager that runs the thread. Each public attribute is replaced, never modified."""

    def __init__(self, pool: Pool) -> None:
        self.overview, self.reviews = PredictionOverview(), list[LabelReview]()
        self.unlabelled_accuracy: float | None = None
        self.audit_status: AuditStatus | None = None
        self.version = 0  # increases whenever `overview` or `reviews` is replaced
        self._pool, self._overview_revision, self._reviews_revision = pool, -1, -1
        self._updated, self._update_requested, self._stop_requested = Condition(), Event(), Event()
        self._thread = Thread(target=self._run_updates, name="prediction-cache", daemon=True)

    def __enter__(self) -> PredictionCache:
        self._update_requested.set()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()
        self._update_requested.set()
        self._thread.join()

    def wait_for_overview(self, revision: int) -> bool:
        """Wait until `overview` has reached `revision`, and return False on timeout."""
        return self._wait_until(lambda: self._overview_revision >= revision)

    def wait_for_reviews(self, revision: int) -> bool:
        """Wait until `reviews` has reached `revision`, and return False on timeout."""
        return self._wait_until(lambda: self._reviews_revision >= revision)

    def fetch_audit_status(
        self, target: float | None = None, *, by_class: bool = False
    ) -> AuditStatus | None:
        """Read and cache the open audit's status. Return None if the pool has no audit."""
        if not (audit := self._pool.find_audit()):
            return None
        status = audit.status(target, by_class=by_class)
        with self._updated:
            if not self.audit_status or status.time >= self.audit_status.time:
                self.audit_status = status
        return status

    def _wait_until(self, is_current: Callable[[], bool]) -> bool:
        if not is_current():
            self._update_requested.set()
        with self._updated:
            return self._updated.wait_for(is_current, _TIMEOUT_SECONDS)

    def _run_updates(self) -> None:
        idle_until, previous_revision = 0.0, -1
        while not self._stop_requested.is_set():
            is_requested = self._update_requested.is_set()
            self._update_requested.clear()
            try:
                description = self._pool.describe()
                is_idle = description.revision == previous_revision and time.monotonic() > idle_until
                previous_revision = description.revision
                if self._reviews_revision != description.revision and (is_requested or is_idle):
                    start_time = time.monotonic()
                    self._update_cache(description)
                    idle_until = time.monotonic() + _IDLE_RATIO * (time.monotonic() - start_time)
            except FewpickError as error:  # the page's own requests report the same failure
                log.info("%s", error)
            self._update_requested.wait(_POLL_SECONDS)

    def _update_cache(self, description: PoolDescription) -> None:
        revision = description.revision
        batches = self._iter_predictions() if description.classes else iter(())
        first_batches = list(islice(batches, _PREVIEW_BATCH_COUNT))
        if not self.overview.ids:
            self.overview = PredictionOverview.from_batches(first_batches)
        self.overview = PredictionOverview.from_batches(chain(first_batches, batches))
        self.unlabelled_accuracy = self.overview.estimated_accuracy
        with self._updated:
            self._overview_revision, self.version = revision, self.version + 1
            self._updated.notify_all()
        self.fetch_audit_status()
        # A newer revision means that someone is labelling, and their picks need the CPU.
        if not self.reviews or self._pool.describe().revision == revision:
            self.reviews = self._pool.review_labels() if description.classes else []
            with self._updated:
                self._reviews_revision, self.version = revision, self.version + 1
                self._updated.notify_all()

    def _iter_predictions(self) -> Iterator[ClassifyResponse]:
        for batch in self._pool.classify_in_columns():
            if self._stop_requested.is_set():
                return
            yield batch
