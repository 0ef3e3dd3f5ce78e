"""A pool of processes that decode images, since one interpreter cannot saturate a GPU."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sdk.core.errors import UnavailableError
from sdk.imaging.levels import Levels
from serving.inference.decoding import DecodedBatch, decode_files

_PIPE_BUFFER_BYTES = 2**20  # large, since the parent reacquires the GIL after every read of the pipe


# ProcessPoolExecutor would import the user's main script again in each worker. It and loky also take two to
# four times as much of the parent's CPU time per image, and the parent is what limits a GPU's throughput.
class DecoderPool:
    """Runs `decode_files` in worker processes, which start on demand and exit with this process."""

    def __init__(self) -> None:
        self._idle_workers: list[Any] = []

    def decode_files(self, files: Sequence[bytes], size: int, levels: Levels) -> DecodedBatch:
        """Decode `files` in an idle or new worker. If that worker dies, only this call fails."""
        try:
            worker = self._idle_workers.pop()
        except IndexError:
            worker = _start_worker()
        try:
            pickle.dump((files, size, levels), worker.stdin, pickle.HIGHEST_PROTOCOL)
            worker.stdin.flush()
            batch: DecodedBatch = pickle.load(worker.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            worker.kill()
            worker.communicate()  # reaps the process and closes its pipes
            raise UnavailableError("an image decoder process died, perhaps for lack of memory") from None
        self._idle_workers.append(worker)
        return batch


def _start_worker() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # so that only the parent receives the terminal's SIGINT
    )


def _run_worker() -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(PermissionError):  # the user's quota of pipe buffers is exhausted
            fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent has exited
        while True:
            batch = decode_files(*pickle.load(sys.stdin.buffer))
            pickle.dump(batch, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
            sys.stdout.flush()


if __name__ == "__main__":
    _run_worker()
