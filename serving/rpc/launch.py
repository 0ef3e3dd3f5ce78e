"""A real server in a child process, for demos, benchmarks and tests."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from sdk.core.errors import UnavailableError


@dataclass(frozen=True)
class ServerProcess:
    """A running server: its `address` as host:port, its `process`, and the path of its stderr `log`."""

    address: str
    process: subprocess.Popen[bytes]
    log_path: Path


@contextmanager
def launch_server(
    *options: object, env: Mapping[str, str] | None = None, memory: int = 0
) -> Iterator[ServerProcess]:
    """Run `fewpick serve` with `options` during the block, by default on a free port with temporary data.

    `env` is the server's environment. A nonzero `memory` limits its address space in bytes, on Linux.
    """
    with tempfile.TemporaryDirectory() as directory, (log := Path(directory, "log")).open("wb") as log_file:
        command = [sys.executable, "-m", "serving", "--port", "0", "--data", directory, *map(str, options)]
        with subprocess.Popen(command, stderr=log_file, env=env) as process:
            try:
                if memory:
                    psutil.Process(process.pid).rlimit(psutil.RLIMIT_AS, (memory, memory))
                while not (match := re.search(r"serving \S+ on (\S+),", log.read_text())):
                    if process.poll() is not None:
                        raise UnavailableError(f"the server exited during start-up: {log.read_text()}")
                    time.sleep(0.02)
                yield ServerProcess(match[1], process, log)
            finally:
                process.terminate()
