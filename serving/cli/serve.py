"""The commands that work on a data directory."""

import logging
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from sdk.core.errors import InvalidInputError
from sdk.utils.allocator import limit_malloc_arenas
from serving.cli.options import ModelOptions, PositiveInt

_MAX_PORT = 65535

Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=_MAX_PORT))]
DataOption = Annotated[
    Path | None, Parameter(help="The pools' directory; by default, in the user data directory.")
]


def serve(
    *,
    data: DataOption = None,
    host: str = "127.0.0.1",
    port: Port = 50051,
    fp32: Annotated[bool, Parameter(name="--fp32")] = False,
    max_calls: PositiveInt = 128,
    metrics: str | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_client_ca: Path | None = None,
    plaintext_token: bool = False,
    model_options: ModelOptions = ModelOptions(),
) -> None:
    """Run the gRPC service.

    Args:
        host: The host to bind. Unless it is loopback, it needs FEWPICK_TOKEN or --tls-client-ca.
        port: The port to bind. With 0, a free port is chosen.
        fp32: Run the backbone in fp32, not int8 or fp16.
        max_calls: The maximum number of concurrent calls. Further calls are rejected.
        metrics: Serve Prometheus metrics at this PORT on loopback, or at HOST:PORT.
        tls_cert: The server's certificate.
        tls_key: The private key file of --tls-cert.
        tls_client_ca: Require client certificates from this authority.
        plaintext_token: Accept the token without TLS.
    """
    limit_malloc_arenas()
    import asyncio

    from prometheus_client import start_http_server

    from serving.auth.access import AccessConfig
    from serving.engine.local_engine import Engine
    from serving.inference.bundle_sessions import BundleSessions
    from serving.inference.embedder import Embedder
    from serving.local import open_bundle, open_store
    from serving.rpc import server
    from serving.service import Service

    logging.getLogger("fewpick").setLevel(logging.INFO)
    access = AccessConfig.from_environment(host, tls_cert, tls_key, tls_client_ca, plaintext_token)
    bundle = open_bundle(model_options.model, model_options.backbone)
    store = open_store(_resolve_data_directory(data))
    if metrics:
        address, _, number = metrics.rpartition(":")
        if not number.isdecimal() or int(number) > _MAX_PORT:
            raise InvalidInputError(f"--metrics takes a port, or HOST:PORT, not {metrics!r}")
        start_http_server(int(number), address.strip("[]") or "127.0.0.1")

    def load_service() -> Service:
        embedder = Embedder(bundle, model_options.device, exact=fp32)
        return Service(Engine(bundle, dict(BundleSessions(bundle)), embedder), store)

    asyncio.run(server.run_server(load_service, access, port, max_calls))


def backup(target: Path, /, *, data: DataOption = None) -> None:
    """Copy a data directory's pools, even while its server runs.

    Args:
        target: A new directory, which `serve --data` can open.
    """
    from serving.jobs.backup import back_up_pools

    print(f"Copied {back_up_pools(_resolve_data_directory(data), target)} pools to {target}")


def _resolve_data_directory(data: Path | None) -> Path:
    import platformdirs

    return data or platformdirs.user_data_path("fewpick")
