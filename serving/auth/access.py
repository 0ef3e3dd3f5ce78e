"""Access control settings: the listening address, TLS and the bearer token."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.transport.credentials import TOKEN_VARIABLE
from sdk.utils.addresses import is_loopback


@dataclass(frozen=True)
class AccessConfig:
    """Validated access control settings of the gRPC server or the labelling page.

    Construction raises `InvalidInputError` if `host` is not a loopback address and callers would be
    unauthenticated, or if the token would be sent unencrypted without `plaintext_token`.
    """

    host: str = "127.0.0.1"
    token: str = field(default="", repr=False)
    certificate: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    plaintext_token: bool = False
    prefix: str = "tls"  # the prefix of the --PREFIX-cert, -key and -client-ca options, for error messages

    def __post_init__(self) -> None:
        if bool(self.certificate) != bool(self.key) or (self.client_ca and not self.certificate):
            raise InvalidInputError(f"TLS needs both --{self.prefix}-cert and --{self.prefix}-key")
        if self.plaintext_token and self.certificate:
            raise InvalidInputError("--plaintext-token has no effect with TLS; omit either")
        if self.token != self.token.strip():
            raise InvalidInputError(f"{TOKEN_VARIABLE} is blank; set it to a token, or unset it")
        if is_loopback(self.host):
            return
        if not (self.token or self.client_ca):
            raise InvalidInputError(
                f"{self.host} is reachable from other machines: set {TOKEN_VARIABLE}, or require "
                f"client certificates with --{self.prefix}-client-ca"
            )
        if not (self.certificate or self.plaintext_token):
            raise InvalidInputError(
                f"the token would cross the network in the clear: give --{self.prefix}-cert and "
                f"--{self.prefix}-key, or --plaintext-token if something else encrypts the connection"
            )

    @classmethod
    def from_environment(
        cls,
        host: str,
        certificate: Path | None,
        key: Path | None,
        client_ca: Path | None,
        plaintext_token: bool,
        prefix: str = "tls",
    ) -> AccessConfig:
        """Create the settings, with the token from the environment variable FEWPICK_TOKEN."""
        token = os.environ.get(TOKEN_VARIABLE, "")
        return cls(host, token.strip() or token, certificate, key, client_ca, plaintext_token, prefix)
