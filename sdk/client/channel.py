"""A gRPC channel to one server or several replicas, with retries, timeouts and cancellation."""

import random
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import grpc

from sdk.core import limits
from sdk.core.errors import DeadlineError, FewpickError, InvalidInputError
from sdk.transport.codec import decode_message, encode_message
from sdk.transport.methods import MESSAGE_OPTIONS, RPC_METHODS, create_error

# Every write carries a request id, so any call may be retried. A server that is shutting down cancels the
# calls that it has not started.
_RETRYABLE_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.CANCELLED,
)
_BACKOFF_SECONDS = (0.15, 0.45, 1.35, 4)
# An unresponsive server is detected in 15 s, and a reconnection fails in 5 s more, so that a call fails
# within 30 s including the back-off. A busy server answers pings, so a long call is not interrupted.
_KEEPALIVE_OPTIONS = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 5000),
]


@dataclass
class CancellationScope:
    """Lets another thread cancel the active and future RPCs of one client operation."""

    is_cancelled: bool = False
    active_calls: set[Any] = field(default_factory=set)

    def cancel(self) -> None:
        self.is_cancelled = True
        for call in list(self.active_calls):
            call.cancel()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise DeadlineError("the call was cancelled")


current_scope: ContextVar[CancellationScope | None] = ContextVar("current_scope", default=None)


class RetryingChannel:
    """Sends API requests to `address`, and raises each failed status as a `FewpickError`."""

    def __init__(
        self,
        address: str,
        *,
        credentials: grpc.ChannelCredentials | None,
        token: str,
        timeout: float | None,
        use_proxy: bool,
    ) -> None:
        options: list[tuple[str, Any]] = [
            *MESSAGE_OPTIONS,
            ("grpc.lb_policy_name", "round_robin"),
            ("grpc.enable_retries", 0),  # gRPC's own retries can hang a streaming call when its server exits
            ("grpc.max_reconnect_backoff_ms", 2000),
            *_KEEPALIVE_OPTIONS,
            ("grpc.enable_http_proxy", int(use_proxy)),
        ]
        if credentials is None:
            self._channel = grpc.insecure_channel(address, options)
        else:
            self._channel = grpc.secure_channel(address, credentials, options)
        self._address, self._timeout = address, timeout
        self._metadata = [("authorization", f"Bearer {token.strip()}")] if token else []
        # A stream of one request equals a unary request on the wire, and the latter needs no sender thread.
        self._stubs = {
            name: getattr(self._channel, method.streaming_mode.replace("stream_", "unary_"))(
                method.path, response_deserializer=method.response_message_type.FromString
            )
            for name, method in RPC_METHODS.items()
        }

    def fetch_response[T](self, rpc_name: str, request: object, response_type: type[T]) -> T:
        """Send `request` to the RPC `rpc_name`, and return its only response."""
        (response,) = self.stream_responses(rpc_name, request, response_type)
        return response

    def stream_responses[T](self, rpc_name: str, request: object, response_type: type[T]) -> Iterator[T]:
        """Send `request` to the RPC `rpc_name`, and yield each response as it arrives."""
        method = RPC_METHODS[rpc_name]
        data, is_unary = (
            encode_message(request, method.request_message_type),
            method.streaming_mode == "unary_unary",
        )
        for message in self._send_with_retries(self._stubs[rpc_name], data, is_unary=is_unary):
            yield decode_message(message, response_type)

    def close(self) -> None:
        self._channel.close()

    def _send_with_retries(self, stub: Any, data: bytes, *, is_unary: bool) -> Iterator[Any]:
        """Yield the responses to `data`. Retry with back-off until the first response or the timeout."""
        if len(data) > limits.MESSAGE_BYTES:
            raise InvalidInputError(
                f"the request has {len(data):,} bytes, over {limits.MESSAGE_BYTES:,}; use a pool"
            )
        start_time, delays = time.monotonic(), iter(_BACKOFF_SECONDS)
        while True:
            timeout = self._timeout and self._timeout - (time.monotonic() - start_time)
            try:
                for response in self._send_once(stub, data, timeout, is_unary=is_unary):
                    delays = iter(())
                    yield response
                return
            except grpc.RpcError as error:
                delay = next(delays, 0) * random.uniform(0.8, 1.2)
                exceeds_timeout = self._timeout and time.monotonic() + delay > start_time + self._timeout
                if error.code() not in _RETRYABLE_CODES or not delay or exceeds_timeout:
                    raise self._translate_error(error) from None
            time.sleep(delay)

    def _send_once(self, stub: Any, data: bytes, timeout: float | None, *, is_unary: bool) -> Iterator[Any]:
        options = {"timeout": timeout, "metadata": self._metadata}
        scope = current_scope.get()
        if is_unary and not scope:  # a blocking call has less overhead than a future
            yield stub(data, **options)
            return
        scope = scope or CancellationScope()
        scope.raise_if_cancelled()
        call = (stub.future if is_unary else stub)(data, **options)
        scope.active_calls.add(call)
        try:
            scope.raise_if_cancelled()  # `scope` may have been cancelled before `call` was registered
            yield from [call.result()] if is_unary else call
        finally:
            call.cancel()
            scope.active_calls.discard(call)

    def _translate_error(self, error: grpc.RpcError) -> FewpickError:
        is_unreachable = error.code() == grpc.StatusCode.UNAVAILABLE
        prefix = f"cannot reach a fewpick server at {self._address}: " if is_unreachable else ""
        return create_error(error.code(), prefix + (error.details() or ""))
