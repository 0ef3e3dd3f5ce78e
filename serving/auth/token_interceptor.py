"""Bearer token authentication for the gRPC server."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from sdk.transport.credentials import TOKEN_VARIABLE


class TokenInterceptor(grpc.aio.ServerInterceptor):
    """Rejects a call without `token` before its request is read, and then calls `on_rejection`.

    Health checks need no token.
    """

    def __init__(self, token: str, on_rejection: Callable[[], None]) -> None:
        self._expected_header, self._on_rejection = f"Bearer {token}".encode(), on_rejection

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        is_health_check = handler_call_details.method.startswith("/grpc.health.v1.Health/")
        if is_health_check or hmac.compare_digest(header.encode(), self._expected_header):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(self._reject_call)

    async def _reject_call(self, _requests: Any, context: Any) -> Any:
        self._on_rejection()
        await context.abort(
            grpc.StatusCode.UNAUTHENTICATED, f"the token is missing or incorrect; set {TOKEN_VARIABLE}"
        )
