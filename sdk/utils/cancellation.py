"""Cooperative cancellation of the work for a call that has expired or been cancelled."""

from contextvars import ContextVar
from threading import Event

from sdk.core.errors import DeadlineError

# The server sets this event when the call that the current context serves has ended.
cancellation_event: ContextVar[Event | None] = ContextVar("cancellation_event", default=None)


def raise_if_cancelled() -> None:
    """Raise `DeadlineError` if the call that this thread is serving has expired or been cancelled."""
    if (event := cancellation_event.get()) and event.is_set():
        raise DeadlineError("the call expired or was cancelled")
