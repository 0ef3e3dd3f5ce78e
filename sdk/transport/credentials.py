"""Loading and validation of PEM files, and the name of the token's environment variable.

gRPC treats empty PEM data as absent, which disables verification, so empty files are rejected.
"""

import os
import ssl
from pathlib import Path

from sdk.core.errors import InvalidInputError

TOKEN_VARIABLE = "FEWPICK_TOKEN"


def read_certificates(path: str | Path) -> bytes:
    """Return the contents of `path`, which must contain a valid PEM certificate."""
    pem = _read_pem(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode("ascii", "ignore"))
    except ssl.SSLError, ValueError:
        raise InvalidInputError(f"{path} contains no valid PEM certificate") from None
    return pem


def read_system_certificates() -> bytes | None:
    """Return the system's root certificates as PEM, which gRPC does not trust by default.

    Return None, which selects gRPC's defaults, if there are none or GRPC_DEFAULT_SSL_ROOTS_FILE_PATH is set.
    """
    if os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        return None
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, certificates)).encode() or None


def read_key(path: str | Path) -> bytes:
    """Return the contents of `path`, which must contain an unencrypted PEM private key."""
    pem = _read_pem(path)
    if b"PRIVATE KEY-----" not in pem or b"ENCRYPTED" in pem:
        raise InvalidInputError(f"{path} contains no unencrypted PEM private key")
    return pem


def _read_pem(path: str | Path) -> bytes:
    try:
        pem = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    if not pem.strip():
        raise InvalidInputError(f"{path} is empty, and must contain a PEM certificate or key")
    return pem
