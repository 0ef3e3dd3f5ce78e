"""Dispatch of asynchronous gRPC calls to the blocking service, with admission, cancellation and errors."""

import asyncio
import contextvars
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from sdk.api import Api
from sdk.api.responses import Model
from sdk.core.errors import FewpickError, InvalidInputError, OverloadedError, UnavailableError
from sdk.transport import codec
from sdk.transport.methods import RPC_METHODS, SERVICE_DESCRIPTOR, get_status_code
from sdk.utils import cancellation
from serving.cache.memory_budget import PROCESS_BUDGET
from serving.rpc import monitoring
from serving.rpc.admission import AdmissionController, estimate_call_memory

_MAX_DETAILS_BYTES = 1500  # gRPC drops a status that exceeds its metadata limit
# These calls save an annotator's answers. They have their own call limit and threads, so that no number of
# other calls delays them or causes their rejection.
_ANNOTATION_METHODS = frozenset({"SetLabels", "RejectLabels", "SkipImages", "Undo"})


@dataclass
class _CallGroup:
    """The threads of a group of methods, and the number of its calls in flight."""

    executor: ThreadPoolExecutor
    call_count: int = 0


@dataclass
class _CallState:
    """The resources of one call in flight, which are released when it ends."""

    method_name: str
    group: _CallGroup
    request_bytes: int = 0
    abandoned: Event = field(default_factory=Event)
    memory_reservations: ExitStack = field(default_factory=ExitStack)


class Dispatcher:
    """Runs each call in a thread, so that the event loop answers health checks under any load."""

    def __init__(self, max_calls: int) -> None:
        """`max_calls` limits the concurrent annotation calls and, separately, all other concurrent calls."""
        self._service: Api | None = None  # None until the model is warmed up
        self._admission: AdmissionController
        self._max_calls, self._embedding_bytes = max_calls, 0
        self._annotation_calls = _CallGroup(ThreadPoolExecutor(max_calls, "annotation"))
        self._other_calls = _CallGroup(ThreadPoolExecutor(max_calls, "call"))
        monitoring.IN_FLIGHT_GAUGE.set_function(
            lambda: self._annotation_calls.call_count + self._other_calls.call_count
        )

    def attach_service(self, service: Api, model: Model) -> None:
        """Start passing calls to `service`. Earlier calls fail with UNAVAILABLE."""
        self._admission = AdmissionController(PROCESS_BUDGET)
        self._embedding_bytes = 4 * model.embedding_width  # float32
        self._service = service

    def register_handlers(self, server: grpc.aio.Server) -> None:
        handlers = {
            name: self._create_handler(name, method.streaming_mode) for name, method in RPC_METHODS.items()
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(SERVICE_DESCRIPTOR.full_name, handlers)]
        )

    def _create_handler(self, method_name: str, cardinality: str) -> Any:
        """Return the gRPC handler of a method whose `cardinality` is, for example, "unary_stream"."""
        encode = partial(codec.encode_message, message_type=RPC_METHODS[method_name].response_message_type)

        # Every handler is registered as client-streaming and reads its own request. If gRPC passed the
        # request as an argument, gRPC's frames would keep a rejected one in memory.
        async def handle_unary_call(_requests: Any, context: Any) -> bytes:
            async with self._admit_call(method_name, context) as call:
                return await self._handle_request(call, [await context.read()], encode)

        async def handle_server_stream(_requests: Any, context: Any) -> None:
            async with self._admit_call(method_name, context) as call:
                responses = await self._handle_request(
                    call, [await context.read()], partial(_start_stream, encode)
                )
                while (response := await _run_in_thread(call, partial(next, responses, None))) is not None:
                    await context.write(response)

        async def handle_bidirectional_stream(_requests: Any, context: Any) -> None:
            async with self._admit_call(method_name, context) as call:
                while (request_holder := [await context.read()]) != [grpc.aio.EOF]:
                    await context.write(await self._handle_request(call, request_holder, encode))
                    call.memory_reservations.close()

        if cardinality == "unary_unary":
            return grpc.stream_unary_rpc_method_handler(handle_unary_call)
        stream_handlers = {"unary_stream": handle_server_stream, "stream_stream": handle_bidirectional_stream}
        return grpc.stream_stream_rpc_method_handler(stream_handlers[cardinality])

    async def _handle_request[T](
        self, call: _CallState, request_holder: list[Any], encode: Callable[[Any], T]
    ) -> T:
        """Pop the request from `request_holder`, so that its bytes are freed once parsed, and answer it."""

        def call_service() -> T:
            message = _parse_request(call.method_name, request_holder.pop())
            method = RPC_METHODS[call.method_name]
            required_bytes = estimate_call_memory(message, request_bytes, self._embedding_bytes)
            with self._admission.reserve_working_memory(required_bytes):
                request = codec.decode_message(message, method.request_type)
                del message
                return encode(getattr(self._service, method.api_method_name)(request))

        if request_holder == [grpc.aio.EOF]:
            raise InvalidInputError("the call has no request")
        call.request_bytes += (request_bytes := len(request_holder[0]))
        call.memory_reservations.enter_context(self._admission.hold_request(request_bytes))
        return await _run_in_thread(call, call_service)

    @asynccontextmanager
    async def _admit_call(self, method_name: str, context: Any) -> AsyncIterator[_CallState]:
        """Enforce the call limit, convert the block's exceptions to statuses, and record the call."""
        group = self._annotation_calls if method_name in _ANNOTATION_METHODS else self._other_calls
        call = _CallState(method_name, group)
        start_time = time.perf_counter()
        status = grpc.StatusCode.CANCELLED
        fault = ""
        group.call_count += 1
        try:
            if not self._service:
                raise UnavailableError("the server is still starting")
            if group.call_count > self._max_calls:
                raise OverloadedError(f"the server is busy with {self._max_calls} calls; retry shortly")
            yield call
            status = grpc.StatusCode.OK
        except FewpickError as error:
            status = get_status_code(error)
            details = str(error).encode()[:_MAX_DETAILS_BYTES].decode(errors="ignore")
            _clear_traceback_frames(error)
            await context.abort(status, details)
        except MemoryError as error:
            _clear_traceback_frames(error)
            await context.abort(status := grpc.StatusCode.RESOURCE_EXHAUSTED, "the server is out of memory")
        except Exception as error:
            if context.done():  # a write failed because the client disconnected
                return
            # The message could quote a request, so only the type and the source location are logged.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            status = grpc.StatusCode.INTERNAL
            fault = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            _clear_traceback_frames(error)
            await context.abort(status, "an internal error occurred; the server's log has its location")
        finally:
            call.abandoned.set()
            call.memory_reservations.close()
            group.call_count -= 1
            seconds = time.perf_counter() - start_time
            monitoring.record_call(method_name, status.name, seconds, call.request_bytes, fault)


async def _run_in_thread[T](call: _CallState, function: Callable[[], T]) -> T:
    """Run `function` in a thread of `call`'s group, in a context that holds `call`'s cancellation event."""
    context = contextvars.Context()
    context.run(cancellation.cancellation_event.set, call.abandoned)
    return await asyncio.get_running_loop().run_in_executor(
        call.group.executor, context.run, _call_and_detach, function
    )


def _call_and_detach[T](function: Callable[[], T]) -> T:
    """Call `function`, and raise its expected errors with no traceback.

    gRPC keeps an aborted call's exception in a reference cycle. Even a cleared frame would keep its
    function's closure there, and with it the request.
    """
    try:
        return function()
    except (FewpickError, MemoryError) as error:
        detached = error.with_traceback(None)
    detached.__context__ = detached.__cause__ = None
    raise detached


def _start_stream(encode: Callable[[Any], bytes], replies: Iterator[Any]) -> Iterator[bytes]:
    """Compute the first of `replies`, which is most of the work, while the call's memory is reserved."""
    return map(encode, chain([next(replies)], replies))


def _clear_traceback_frames(error: BaseException | None) -> None:
    """Free the request that the frames of `error` and its causes hold, without a garbage collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _parse_request(method_name: str, data: bytes) -> Any:
    try:
        message = RPC_METHODS[method_name].request_message_type.FromString(data)
    except DecodeError:
        raise InvalidInputError(f"the request is not a valid {method_name} message") from None
    codec.check_lengths(message)
    return message
