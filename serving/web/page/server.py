"""The page's HTTP server. A job's URL is stable, so an open tab keeps working after a restart."""

import hashlib
import hmac
import os
import secrets
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import platformdirs
import uvicorn
from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from sdk.core.errors import ConflictError, InvalidInputError
from sdk.transport.credentials import read_certificates, read_key
from sdk.utils.addresses import is_loopback
from serving.auth.access import AccessConfig
from serving.web.page.auth import AuthMiddleware

_WILDCARD_ADDRESSES = ("0.0.0.0", "::")


@dataclass(frozen=True)
class PageServer:
    access: AccessConfig
    listener: socket.socket
    secret: str

    @classmethod
    @contextmanager
    def open_for_job(cls, job_key: str, access: AccessConfig, port: int | None) -> Iterator[PageServer]:
        """Listen for the job `job_key`, and raise ConflictError if another process already does.

        The job's secret and port are stored in the user's state directory.
        """
        state_directory = platformdirs.user_state_path("fewpick") / "pages"
        state_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        state_file = state_directory / hashlib.sha256(os.fsencode(job_key)).hexdigest()[:32]
        stored_fields = state_file.read_text().split() if state_file.exists() else []
        seed, last_port, link = [*stored_fields, "", "0", ""][:3]
        try:
            lock = FileLock(state_file.with_suffix(".lock")).acquire(timeout=0)
        except Timeout:
            raise ConflictError(f"this job's page is open already: {link}") from None
        with lock, _open_listener(access.host, port, int(last_port or 0)) as listener:
            seed = seed or secrets.token_hex(16)
            # A new token, or another address, invalidates the old link.
            secret = hmac.digest(seed.encode(), f"{access.host} {access.token}".encode(), "sha256").hex()[:32]
            site = cls(access, listener, secret)
            state_file.write_text(f"{seed} {listener.getsockname()[1]} {site.link}")
            yield site

    @property
    def link(self) -> str:
        host = socket.gethostname() if self.access.host in _WILDCARD_ADDRESSES else self.access.host
        host = f"[{host}]" if ":" in host else host
        return f"http{'s' * bool(self.access.certificate)}://{host}:{self.listener.getsockname()[1]}/{self.secret}/"

    def serve(self, app: ASGIApp) -> None:
        """Serve `app` until the process receives SIGINT or SIGTERM."""
        access, is_local = self.access, is_loopback(self.access.host)
        own_names = (
            set()
            if is_local
            else {access.host.lower(), socket.gethostname().lower(), socket.getfqdn().lower()}
        )
        host_names = None if access.certificate and not is_local else {"localhost", *own_names}
        for path, validate_file in (
            (access.certificate, read_certificates),
            (access.client_ca, read_certificates),
            (access.key, read_key),
        ):
            if path:
                validate_file(path)
        config = uvicorn.Config(
            AuthMiddleware(app, self.secret, host_names, allow_any_address=not is_local),
            log_level="warning",
            access_log=False,  # each path contains the secret
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
            ssl_certfile=access.certificate,
            ssl_keyfile=access.key,
            ssl_ca_certs=access.client_ca and str(access.client_ca),
            ssl_cert_reqs=ssl.CERT_REQUIRED if access.client_ca else ssl.CERT_NONE,
        )
        uvicorn.Server(config).run([self.listener])


def _open_listener(host: str, port: int | None, last_port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(OSError):
            return socket.create_server((host, last_port), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {host}:{port or 0}: {os.strerror(error.errno or 0)}"
        ) from None
