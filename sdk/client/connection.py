"""Validation of a client's address and credentials, and creation of its connection."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import grpc

from sdk.api import Api
from sdk.client.channel import RetryingChannel
from sdk.client.grpc_api import GrpcApi
from sdk.core.errors import InvalidInputError
from sdk.transport.credentials import TOKEN_VARIABLE, read_certificates, read_key, read_system_certificates
from sdk.utils.addresses import is_loopback


@dataclass(frozen=True)
class Tls:
    """The paths of a client's PEM files.

    Without `ca`, the system's certificate authorities are trusted. `cert` and `key` enable mutual TLS.
    """

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidInputError(
                "a client certificate and its key must be given together, or both omitted"
            )

    def load_credentials(self) -> grpc.ChannelCredentials:
        ca, cert = (None if path is None else read_certificates(path) for path in (self.ca, self.cert))
        return grpc.ssl_channel_credentials(
            ca or read_system_certificates(), None if self.key is None else read_key(self.key), cert
        )


def connect_to_server(
    address: str, token: str | None, tls: Tls | None, plaintext_token: bool, timeout: float | None
) -> Api:
    """Return the `Api` of the server at `address`. The parameters are those of `Client`."""
    token = os.environ.get(TOKEN_VARIABLE, "") if token is None else token
    is_local = _is_local_address(address)
    if token and not (tls or is_local or plaintext_token):
        raise InvalidInputError(
            f"the token would reach {address} in the clear; use TLS, or allow a plaintext token"
        )
    if not (token.isascii() and token.strip().isprintable()):
        raise InvalidInputError("the token must be printable ASCII")
    credentials = tls.load_credentials() if tls else None
    return GrpcApi(
        RetryingChannel(
            address, credentials=credentials, token=token, timeout=timeout, use_proxy=not is_local
        )
    )


def _is_local_address(address: str) -> bool:
    targets = re.sub(r"^(dns|ipv4|ipv6):/*", "", address).split(",")
    return all(is_loopback(target.rpartition(":")[0] or target) for target in targets)
