"""Measure small calls: latency against eager torch, throughput by client count, and latency during an add."""

import itertools
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc
import numpy as np

from benchmarks.common import measure_interleaved_durations, measure_seconds, print_table, run_benchmark
from benchmarks.synthetic import create_episode_items, create_small_jpeg
from protos.fewpick.v1 import fewpick_pb2 as pb
from sdk.client import Client
from sdk.transport.methods import SERVICE_DESCRIPTOR
from serving.rpc.launch import launch_server

_LATENCY_CALL_COUNT, _THROUGHPUT_CALL_COUNT, _MAX_CALLS_DURING_ADD = 300, 1280, 3000
_CLIENT_COUNTS = (1, 8, 64)
_seeds = itertools.count()


def create_caller(address: str, method: str, call_count: int) -> Callable[[], object]:
    """Return a function that sends one of `call_count` distinct requests, so that none hits a cache."""
    request_type = pb.SelectNextRequest if method == "SelectNext" else pb.ClassifyRequest
    requests = [
        request_type(items=create_episode_items(next(_seeds))).SerializeToString() for _ in range(call_count)
    ]
    stub: Any = grpc.insecure_channel(address).unary_unary(f"/{SERVICE_DESCRIPTOR.full_name}/{method}")
    return lambda: stub(requests.pop())


def report_latency(address: str) -> None:
    command = [sys.executable, "-W", "ignore", "-m", "benchmarks.eager_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as eager_process:
        assert eager_process.stdout
        try:
            addresses, rows = (address, eager_process.stdout.readline().strip()), []
            for method in ("SelectNext", "Classify"):
                callers = {target: create_caller(target, method, _LATENCY_CALL_COUNT) for target in addresses}
                durations = measure_interleaved_durations(callers, _LATENCY_CALL_COUNT, delay_seconds=0)
                fewpick_ms, eager_ms = (1000 * seconds for seconds in durations.values())
                rows.append([method, f"{fewpick_ms:.1f}", f"{eager_ms:.1f}", f"{eager_ms / fewpick_ms:.1f}"])
        finally:
            eager_process.kill()
    print_table("A paper-sized episode, milliseconds", ["", "fewpick", "Eager torch", "Ratio"], rows)


def measure_throughput(address: str, client_count: int) -> float:
    """Return the SelectNext calls answered per second with `client_count` concurrent clients."""
    calls_per_client = _THROUGHPUT_CALL_COUNT // client_count
    callers = [create_caller(address, "SelectNext", calls_per_client) for _ in range(client_count)]
    with ThreadPoolExecutor(client_count) as executor:
        return _THROUGHPUT_CALL_COUNT / measure_seconds(
            lambda: list(executor.map(lambda call: [call() for _ in range(calls_per_client)], callers))
        )


def measure_latency_during_add(address: str) -> list[float]:
    """Return the duration in seconds of each SelectNext call made while another client adds 500 images."""
    call = create_caller(address, "SelectNext", _MAX_CALLS_DURING_ADD)
    images = {str(seed): create_small_jpeg(seed) for seed in range(500)}
    with Client(address, progress=False) as client, ThreadPoolExecutor() as executor:
        add_future = executor.submit(partial(client.pool("bulk").add, images))
        call_indices = itertools.takewhile(lambda _: not add_future.done(), range(_MAX_CALLS_DURING_ADD))
        return [measure_seconds(call) for _ in call_indices]


def main() -> None:
    with launch_server() as server:
        report_latency(server.address)
        rates = [f"{measure_throughput(server.address, count):.0f}" for count in _CLIENT_COUNTS]
        print_table("SelectNext calls a second", ["Clients", *_CLIENT_COUNTS], [["", *rates]])
        median_ms, p99_ms = 1000 * np.percentile(measure_latency_during_add(server.address), [50, 99])
        print(f"\nDuring a bulk add: median {median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms")


if __name__ == "__main__":
    run_benchmark(main)
