"""The server's lifecycle: bind, warm up, serve, drain."""

import asyncio
import logging
import signal
import sys
from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sdk.api import Api, requests
from sdk.core.errors import InvalidInputError
from sdk.transport.credentials import read_certificates, read_key
from sdk.transport.methods import MESSAGE_OPTIONS, SERVICE_DESCRIPTOR
from serving.auth.access import AccessConfig
from serving.auth.token_interceptor import TokenInterceptor
from serving.rpc import monitoring
from serving.rpc.dispatch import Dispatcher

logger = logging.getLogger("fewpick")

_DRAIN_SECONDS = 25  # container platforms allow 30 seconds between SIGTERM and SIGKILL
_WATCH_FLUSH_SECONDS = 0.1  # for a health Watch to send its final status
# A call reacquires the GIL after every SQLite statement, and waits this long each time if another thread is
# running Python code. Python's default is 0.005.
_GIL_SWITCH_SECONDS = 0.0002
_KEEPALIVE_OPTIONS = [
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_permit_without_calls", 1),
]


class _HealthServicer(health.aio.HealthServicer):
    """A health service that ends its `Watch` streams at shutdown, since they would delay the drain."""

    def __init__(self) -> None:
        super().__init__()
        self.stopped = asyncio.Event()

    async def Watch(self, request: Any, context: Any) -> None:  # noqa: N802
        watch_task = asyncio.create_task(super().Watch(request, context))
        try:
            await self.stopped.wait()
            await asyncio.sleep(_WATCH_FLUSH_SECONDS)
        finally:
            watch_task.cancel()


async def run_server(
    load_service: Callable[[], Api], access: AccessConfig, port: int, max_calls: int
) -> None:
    """Serve until SIGTERM or SIGINT. Health is NOT_SERVING until the service is loaded and warmed up."""
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)
    interceptor = TokenInterceptor(access.token, lambda: monitoring.record_call("", "UNAUTHENTICATED", 0, 0))
    # With SO_REUSEPORT, a second server would bind the same port without an error.
    options = [*MESSAGE_OPTIONS, ("grpc.so_reuseport", 0), *_KEEPALIVE_OPTIONS]
    server = grpc.aio.server(interceptors=[interceptor] if access.token else None, options=options)
    dispatcher, health_servicer = Dispatcher(max_calls), _HealthServicer()
    dispatcher.register_handlers(server)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    reflection.enable_server_reflection(
        [SERVICE_DESCRIPTOR.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    async def set_health_status(status: int) -> None:
        for service_name in (health.OVERALL_HEALTH, SERVICE_DESCRIPTOR.full_name):
            await health_servicer.set(service_name, status)
        monitoring.SERVING_GAUGE.set(status == health_pb2.HealthCheckResponse.SERVING)

    stop_requested, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_requested.set))
    await set_health_status(health_pb2.HealthCheckResponse.NOT_SERVING)
    address = _bind_port(server, access, port)
    await server.start()
    try:
        service = await asyncio.to_thread(load_service)
        model = await asyncio.to_thread(
            service.get_model, requests.GetModelRequest()
        )  # warms up the backbone
        dispatcher.attach_service(service, model)
        await set_health_status(health_pb2.HealthCheckResponse.SERVING)
        logger.info("serving %s on %s, device %s, %s", model.name, address, model.device, model.precision)
        await stop_requested.wait()
    finally:
        await set_health_status(health_pb2.HealthCheckResponse.NOT_SERVING)
        health_servicer.stopped.set()
        await server.stop(_DRAIN_SECONDS)


def _bind_port(server: grpc.aio.Server, access: AccessConfig, port: int) -> str:
    """Bind `server` to `access.host` and `port`, and return the address. A `port` of 0 binds a free port."""
    host = f"[{access.host}]" if ":" in access.host else access.host
    try:
        if not (access.certificate and access.key):
            return f"{host}:{server.add_insecure_port(f'{host}:{port}')}"
        client_ca = read_certificates(access.client_ca) if access.client_ca else None
        key_pair = read_key(access.key), read_certificates(access.certificate)
        credentials = grpc.ssl_server_credentials([key_pair], client_ca, bool(access.client_ca))
        return f"{host}:{server.add_secure_port(f'{host}:{port}', credentials)}"
    except RuntimeError:
        causes = "the port is in use" + (", or the certificate or key is invalid" if access.key else "")
        raise InvalidInputError(f"cannot listen on {host}:{port}: {causes}") from None
