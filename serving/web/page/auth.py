"""Access control for the page: a request needs the link's secret, and must not come from another site."""

import hmac
import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}


class AuthMiddleware:
    """Requires the secret as the first path segment, since a cookie also reaches the host's other ports."""

    def __init__(
        self, app: ASGIApp, secret: str, host_names: Collection[str] | None, *, allow_any_address: bool
    ) -> None:
        """`host_names` are the allowed values of the Host header, or None if TLS authenticates the name."""
        self._app, self._secret = app, secret.encode()
        self._host_names, self._allow_any_address = host_names, allow_any_address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        error = self._find_access_error(scope)
        await (PlainTextResponse(error, 403) if error else self._app)(scope, receive, send_with_headers)

    def _find_access_error(self, scope: Scope) -> str:
        """Return the reason to refuse the request in `scope`, or "" if it is allowed."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            return "The Host header is not one of this page's host names."
        is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        own_origin = f"{scope['scheme']}://{host}"
        if headers.get("origin", own_origin) != own_origin or (is_cross_origin and not is_navigation):
            return "Cross-origin requests are not allowed."
        if not hmac.compare_digest(scope["path"][1:].partition("/")[0].encode(), self._secret):
            return "The URL lacks the secret. Open the full link that `fewpick label` printed."
        return ""

    def _is_allowed_host(self, host: str) -> bool:
        """Check `host` against DNS rebinding, which can redirect a host name but not an IP address."""
        try:
            host_name = urlsplit(f"//{host}").hostname or ""
            if self._host_names is None or host_name in self._host_names:
                return True
            return ipaddress.ip_address(host_name).is_loopback or self._allow_any_address
        except ValueError:
            return False
