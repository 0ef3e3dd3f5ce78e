"""Admission control by the estimated memory use of each call."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Timer
from typing import Any

from sdk.core.errors import InvalidInputError, OverloadedError
from sdk.utils.allocator import trim_heap
from sdk.utils.cancellation import raise_if_cancelled
from serving.cache.memory_budget import MemoryBudget

_CALL_MEMORY_FRACTION = 0.7  # of the available memory; the caches shrink while calls need their share
_SMALL_CALL_DIVISOR = 512  # a call is small if it needs at most 1/512 of the calls' memory
_REQUEST_COPY_COUNT = 4  # a request's bytes are parsed, converted to items, packed, and perhaps cached
_EMBEDDING_COPY_COUNT = 5  # an image's embedding is also packed, split, and encoded twice
_BYTES_PER_ENTRY = 700  # the Python objects for one element of a repeated field
_CANCELLATION_POLL_SECONDS = 0.1
_MIN_TRIM_BYTES = 32 * 2**20  # after a smaller call, trimming the heap is not worth its cost
_TRIM_DELAY_SECONDS = 1


def estimate_call_memory(request: Any, request_bytes: int, embedding_bytes: int) -> int:
    """Estimate the peak bytes needed to process the parsed message `request`.

    `request_bytes` is its serialised size, and `embedding_bytes` is the size of one image's embedding.
    """
    composite_fields = {
        field.name: value
        for field, value in request.ListFields()
        if not isinstance(value, str | bytes | float | int)
    }
    entry_count = sum(len(value) for value in composite_fields.values() if hasattr(value, "__len__"))
    items = (item for name in ("items", "queries") for item in composite_fields.get(name, ()))
    image_count = sum(item.same_image or item.HasField("image") for item in items if hasattr(item, "image"))
    return (
        _REQUEST_COPY_COUNT * request_bytes
        + _BYTES_PER_ENTRY * entry_count
        + _EMBEDDING_COPY_COUNT * embedding_bytes * image_count
    )


class AdmissionController:
    """Limits the memory of concurrent calls: half for received requests, and half for processing them.

    Each admitted amount is also reserved in `budget`, which evicts cached values if memory is short. Small
    calls are not counted, so that large calls never delay them or cause their rejection.
    """

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._total_limit = int(_CALL_MEMORY_FRACTION * budget.available_bytes)
        self._stage_limit = self._total_limit // 2
        self._small_call_limit = self._total_limit // _SMALL_CALL_DIVISOR
        self._received_bytes, self._processing_bytes, self._condition = 0, 0, Condition()

    @contextmanager
    def hold_request(self, request_bytes: int) -> Iterator[None]:
        """Account for a received request during the block, or raise `OverloadedError` if it does not fit."""
        if request_bytes <= self._small_call_limit:
            yield
            return
        with self._condition:
            if self._received_bytes and self._received_bytes + request_bytes > self._stage_limit:
                raise OverloadedError("the server is holding too many large requests; retry shortly")
            self._received_bytes += request_bytes
        try:
            with self._budget.reserve_bytes(request_bytes):
                yield
        finally:
            with self._condition:
                self._received_bytes -= request_bytes
            _schedule_heap_trim(request_bytes)

    @contextmanager
    def reserve_working_memory(self, required_bytes: int) -> Iterator[None]:
        """Wait until `required_bytes` are free, and reserve them during the block.

        A call that runs alone may use the total limit. One that needs more raises `InvalidInputError`.
        """
        if required_bytes <= self._small_call_limit:
            yield
            return
        if required_bytes > self._total_limit:
            _schedule_heap_trim(required_bytes)
            raise InvalidInputError(
                f"the request needs about {required_bytes >> 20:,} MiB, and this server has "
                f"{self._total_limit >> 20:,}; send it in parts, or use a pool"
            )
        with self._condition:
            while self._processing_bytes and self._processing_bytes + required_bytes > self._stage_limit:
                self._condition.wait(_CANCELLATION_POLL_SECONDS)
                raise_if_cancelled()
            self._processing_bytes += required_bytes
        try:
            with self._budget.reserve_bytes(required_bytes):
                yield
        finally:
            with self._condition:
                self._processing_bytes -= required_bytes
                self._condition.notify_all()
            _schedule_heap_trim(required_bytes)


def _schedule_heap_trim(freed_bytes: int) -> None:
    """Return freed memory to the OS after a delay, since gRPC and the caller's frames still hold copies."""
    if freed_bytes > _MIN_TRIM_BYTES:
        (timer := Timer(_TRIM_DELAY_SECONDS, trim_heap)).daemon = True
        timer.start()
