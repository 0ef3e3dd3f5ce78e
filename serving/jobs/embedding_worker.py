"""A background thread that embeds a directory's items during labelling."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from threading import Event, Thread

from sdk.core.errors import FewpickError
from sdk.imaging.range_estimation import sample_by_hash

log = logging.getLogger("fewpick")

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 32, 8192  # batches double between these, so the model is refitted rarely
# The first picks are made after a batch that passes either of these.
_FIRST_PICK_ITEMS, _FIRST_PICK_SECONDS = 512, 3
_SHUFFLED_ITEMS = 4096  # the rest follow in order, which reads each file once


class EmbeddingWorker(Thread):
    """Embeds items in batches, from `start` until all are embedded or `stop` is called."""

    def __init__(
        self,
        items: Mapping[str, Path],
        priority_ids: Collection[str],
        embed_batch: Callable[[list[str]], Iterable[object]],
        on_complete: Callable[[], None] = lambda: None,
        first_ids: Collection[str] = (),
    ) -> None:
        """`embed_batch` takes ids and yields once for each. `priority_ids`, the labelled ones, come early.

        `first_ids` come before the other items.
        """
        super().__init__(name="embedding", daemon=True)
        self.item_count, self.embedded_count, self.error = len(items), 0, ""
        self.can_pick = Event()
        self._items, self._priority_ids = items, priority_ids
        self._embed_batch, self._on_complete = embed_batch, on_complete
        self._first_items = {item_id: items[item_id] for item_id in first_ids if item_id in items}
        self._stop_requested = Event()

    @property
    def is_complete(self) -> bool:
        return self.embedded_count == self.item_count

    def run(self) -> None:
        start_time, finished_count = time.monotonic(), 0
        try:
            for batch in self._iter_batches():
                for _ in self._embed_batch(batch):
                    if self._stop_requested.is_set():
                        return
                    self.embedded_count = min(self.embedded_count + 1, self.item_count - 1)
                finished_count += sum(item_id in self._items for item_id in batch)
                self.embedded_count = min(finished_count, self.item_count - 1)
                if self._stop_requested.is_set():
                    return
                if finished_count >= _FIRST_PICK_ITEMS or time.monotonic() > start_time + _FIRST_PICK_SECONDS:
                    self.can_pick.set()
            self._on_complete()
            self.embedded_count = self.item_count
        except (FewpickError, OSError) as error:
            log.error("error: %s", error)
            self.error = str(error)
        finally:
            self.can_pick.set()

    def stop(self) -> None:
        self._stop_requested.set()
        self.join()

    def _iter_batches(self) -> Iterator[list[str]]:
        shuffled = [*sample_by_hash(self._first_items, _SHUFFLED_ITEMS), *sorted(self._first_items)]
        shuffled += sample_by_hash(self._items, _SHUFFLED_ITEMS)
        order = list(
            dict.fromkeys([*shuffled[:_MIN_BATCH_SIZE], *self._priority_ids, *shuffled, *self._items])
        )
        start = 0
        while start < len(order):
            size = min(max(start, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
            yield order[start : start + size]
            start += size
