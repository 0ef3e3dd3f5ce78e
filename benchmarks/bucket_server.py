"""SeaweedFS as an S3 server on loopback, behind a proxy that records, delays and fails requests."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any, Literal
from urllib.parse import unquote

import s3fs

type Fault = Literal["throttle", "disconnect", "truncate"]

_HOST = "127.0.0.1"
_ACCESS_KEY, _SECRET_KEY = "fewpick-test", "fewpick-test-secret"
_START_TIMEOUT_SECONDS = 120
_THROTTLE_BODY = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class BucketServer(ThreadingHTTPServer):
    """The proxy. `file_system` is a client that bypasses it, and `environment` directs fewpick to it."""

    request_queue_size = 128

    def __init__(self, upstream_port: int) -> None:
        super().__init__((_HOST, 0), _ProxyHandler)
        self.upstream_port, self.delay_seconds = upstream_port, 0.0
        self.requests = list[tuple[str, str]]()  # each one's method and path
        self.choose_fault: Callable[[str, str], Fault | None] = lambda _method, _path: None
        self.file_system = s3fs.S3FileSystem(
            key=_ACCESS_KEY,
            secret=_SECRET_KEY,
            endpoint_url=f"http://{_HOST}:{upstream_port}",
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )
        self.environment = {
            "AWS_ACCESS_KEY_ID": _ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
            "AWS_ENDPOINT_URL": f"http://{_HOST}:{self.server_port}",
            "AWS_DEFAULT_REGION": "us-east-1",
        }


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: BucketServer

    def forward_request(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := (self.command, unquote(self.path)))
        time.sleep(self.server.delay_seconds)
        fault = self.server.choose_fault(*request)
        self.close_connection = fault in ("disconnect", "truncate")
        if fault == "throttle":
            self._send_response(503, [("Content-Length", str(len(_THROTTLE_BODY)))], _THROTTLE_BODY)
        elif fault != "disconnect":
            upstream = http.client.HTTPConnection(_HOST, self.server.upstream_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            data = (response := upstream.getresponse()).read()
            upstream.close()
            headers = [(name, value) for name, value in response.getheaders() if name != "Transfer-Encoding"]
            headers += [("Content-Length", str(len(data)))] * (not response.getheader("Content-Length"))
            self._send_response(response.status, headers, data[: len(data) // 2] if fault else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request  # noqa: N815

    def log_message(self, *_: Any) -> None:
        pass

    def _send_response(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


@contextmanager
def launch_bucket_server() -> Iterator[BucketServer]:
    """Run `weed` until the block ends. No AWS client of this process looks up other credentials."""
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true"}
    os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        credentials = [{"accessKey": _ACCESS_KEY, "secretKey": _SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        services = ("master", "volume", "filer", "s3")
        ports = _find_free_ports([f"{name}.port{suffix}" for name in services for suffix in ("", ".grpc")])
        command = [
            "weed",
            "server",
            "-s3",
            "-s3.config=s3.json",
            "-dir=.",
            f"-ip={_HOST}",
            f"-ip.bind={_HOST}",
        ]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
        command += ["-volume.max=1000", *(f"-{option}={port}" for option, port in ports.items())]
        log_file = stack.enter_context((directory / "log").open("wb"))
        process = stack.enter_context(
            subprocess.Popen(command, cwd=directory, stdout=log_file, stderr=log_file)
        )
        stack.callback(process.kill)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not _is_listening(ports["s3.port"]):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{(directory / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        server = stack.enter_context(BucketServer(ports["s3.port"]))
        Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        yield server


def _find_free_ports(names: list[str]) -> dict[str, int]:
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for name in names
        }


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((_HOST, port)):
        return True
    return False
