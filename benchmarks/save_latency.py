"""Measure the latency of saving one label while another client runs a slow call on the same pool.

The exit status is 1 if any save takes longer than 100 ms.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from benchmarks.common import ServerArgument, measure_seconds, print_table, run_benchmark
from benchmarks.scale import add_clusters
from sdk.client import Client, Pool
from serving.rpc.launch import launch_server

_TARGET_MS = 100
_SAVE_INTERVAL_SECONDS = 0.05  # far shorter than a person's, so that no blocked period goes unsampled
_NARROW_WIDTH, _REVIEW_WIDTH, _CLASS_COUNT = 16, 384, 20
_INITIAL_LABEL_COUNT = 100


@dataclass(frozen=True)
class ConcurrentWorkload:
    """A call that another client makes on the pool in which labels are saved."""

    description: str
    pool_name: str
    function: Callable[[Pool], object]  # picklable, since it runs in another process


def wait_one_second(_pool: Pool) -> None:
    time.sleep(1)


def select_picks(pool: Pool) -> None:
    pool.select_next(10)


def read_audit_status(pool: Pool) -> None:
    pool.audit().status(target=0.98)


def add_items(pool: Pool, item_count: int) -> None:
    add_clusters(pool, np.arange(item_count) % _CLASS_COUNT, _NARROW_WIDTH)


def classify_all(pool: Pool) -> None:
    for _ in pool.classify_in_columns():
        pass


def run_workload(address: str, workload: ConcurrentWorkload) -> float:
    """Run `workload` with a client of its own, and return its duration in seconds."""
    with Client(address, progress=False) as client:
        return measure_seconds(partial(workload.function, client.pool(workload.pool_name)))


def create_pool(
    pool: Pool, item_count: int, class_count: int, label_count: int, width: int
) -> Iterator[dict[str, str]]:
    """Fill `pool`, label its first `label_count` items, and return an endless iterator of single labels.

    Each one changes the pool, since a save of the current label could be skipped. The first pass labels the
    unlabelled items, and each later pass gives them another class.
    """
    add_clusters(pool, np.arange(item_count) % class_count, width)
    pool.set_labels({str(row): str(row % class_count) for row in range(label_count)})
    return (
        {str(row): str((row + class_offset) % class_count)}
        for class_offset in itertools.count()
        for row in range(label_count, item_count)
    )


def main(
    *server_options: ServerArgument,
    size: Annotated[int, Parameter(validator=validators.Number(gte=10_000))] = 1_000_000,
) -> None:
    """Print the median, 99th percentile and maximum latency during each workload.

    Args:
        size: The large pool's item count. The review has size / 100 labels in size / 1,000 classes.
    """
    review_label_count, review_class_count, added_count = size // 100, size // 1000, size // 10
    workloads = (
        ConcurrentWorkload("Nothing", "review", wait_one_second),
        ConcurrentWorkload(
            f"`review_labels`, {review_label_count:,} labels in {review_class_count:,} classes",
            "review",
            Pool.review_labels,
        ),
        ConcurrentWorkload(f"The first `select_next`, {size:,} items", "large", select_picks),
        ConcurrentWorkload("The start of an audit", "large", Pool.audit),
        ConcurrentWorkload("The audit's `status`", "large", read_audit_status),
        ConcurrentWorkload(
            f"`add_embeddings`, {added_count:,} more", "large", partial(add_items, item_count=added_count)
        ),
        ConcurrentWorkload("`classify`, every item", "large", classify_all),
    )
    rows, max_latencies_ms = [], []
    with (
        launch_server(*server_options) as server,
        Client(server.address, progress=False) as client,
        # The other client is a process, so that it cannot delay the saves by holding this one's GIL.
        ProcessPoolExecutor(1) as executor,
    ):
        labels_by_pool = {
            "review": create_pool(
                client.pool("review"),
                2 * review_label_count,
                review_class_count,
                review_label_count,
                _REVIEW_WIDTH,
            ),
            "large": create_pool(
                client.pool("large"), size, _CLASS_COUNT, _INITIAL_LABEL_COUNT, _NARROW_WIDTH
            ),
        }
        executor.submit(run_workload, server.address, workloads[0]).result()  # completes the worker's imports
        for workload in workloads:
            pool, labels = client.pool(workload.pool_name), labels_by_pool[workload.pool_name]
            future, latencies_ms = executor.submit(run_workload, server.address, workload), list[float]()
            while not (latencies_ms and future.done()):
                time.sleep(_SAVE_INTERVAL_SECONDS)
                latencies_ms.append(1000 * measure_seconds(partial(pool.set_labels, next(labels))))
            percentiles = (f"{latency:,.0f}" for latency in np.percentile(latencies_ms, [50, 99, 100]))
            rows.append([workload.description, f"{future.result():.1f}", len(latencies_ms), *percentiles])
            max_latencies_ms.append(max(latencies_ms))
    header = [
        "The other client runs",
        "Its seconds",
        "Saves",
        "Median, ms",
        "99th percentile, ms",
        "Maximum, ms",
    ]
    print_table("Latency of `set_labels` with one label", header, rows)
    if max(max_latencies_ms) > _TARGET_MS:
        raise SystemExit(
            f"the slowest save took {max(max_latencies_ms):,.0f} ms; the target is {_TARGET_MS} ms"
        )


if __name__ == "__main__":
    run_benchmark(main)
