"""Measure time, peak memory (on Linux) and the search for a rare class in pools of up to a million items."""

import re
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import measure_seconds, print_table, run_benchmark
from benchmarks.synthetic import generate_clusters, run_labelling_round
from sdk.client import Client, Pool
from sdk.core.arrays import Indices
from serving.rpc.launch import launch_server

_METRIC_NAMES = (
    "Add, s",
    "First selection, s",
    "Round, ms",
    "Classes found in 100 labels, of 20",
    "Classify all, s",
    "Peak memory, GiB",
    "Round of `find`, ms",
    "Of the rare class, found in 50 labels",
    "First selection after a restart, s",
)


def add_clusters(pool: Pool, labels: Indices, width: int, space: str | None = None) -> float:
    """Add a vector for each of `labels`, and return the seconds spent adding, without generating them."""
    total_seconds = 0.0
    for vectors in generate_clusters(labels, width, spread=1):
        ids = list(map(str, range(len(pool), len(pool) + len(vectors))))
        total_seconds += measure_seconds(partial(pool.add_embeddings, ids, vectors, space=space))
    return total_seconds


def get_width_and_space(client: Client, *, use_bundle_width: bool) -> tuple[int, str | None]:
    model = client.model()
    return (model.embedding_width, model.space) if use_bundle_width else (384, None)


def measure_pool(pool_size: int, *, use_bundle_width: bool) -> list[str]:
    """Return the formatted value of each of `_METRIC_NAMES`, for 20 classes of which class 0 is 0.1%."""
    labels = np.random.default_rng(0).choice(20, pool_size, p=[0.001, *[0.999 / 19] * 19])
    with tempfile.TemporaryDirectory() as data_directory:
        with (
            launch_server("--data", data_directory) as server,
            Client(server.address, progress=False) as client,
        ):
            pool = client.pool("scale")
            add_seconds = add_clusters(
                pool, labels, *get_width_and_space(client, use_bundle_width=use_bundle_width)
            )
            run_round = partial(run_labelling_round, pool, labels)
            first_round_seconds, *round_seconds = (measure_seconds(run_round) for _ in range(10))
            found_class_count = len(pool.describe().classes)
            classify_seconds = measure_seconds(lambda: sum(map(len, pool.classify_in_parts())))
            peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[
                0
            ]
            rare_label = str(labels.min())
            _, *find_seconds = (measure_seconds(partial(run_round, find=rare_label)) for _ in range(5))
            found_rare_count = sum(change.label == rare_label for change in pool.history()[-50:])
        with launch_server("--data", data_directory) as server, Client(server.address) as client:
            restart_seconds = measure_seconds(partial(client.pool("scale").select_next, 10))
    metrics = (
        add_seconds,
        first_round_seconds,
        1000 * statistics.median(round_seconds),
        found_class_count,
        classify_seconds,
        int(peak_kib) / 2**20,
        1000 * statistics.median(find_seconds),
        found_rare_count,
        restart_seconds,
    )
    return [f"{metric:.3g}" for metric in metrics]


def measure_rounds_by_label_count(class_count: int, *, use_bundle_width: bool) -> list[object]:
    """Return a table row with a round's milliseconds in a pool of 100,000, at 50 and at 5,000 labels."""
    labels, durations = np.arange(100_000) % class_count, []
    with launch_server() as server, Client(server.address, progress=False) as client:
        pool = client.pool("many")
        add_clusters(pool, labels, *get_width_and_space(client, use_bundle_width=use_bundle_width))
        run_round = partial(run_labelling_round, pool, labels)
        for label_count in (50, 5000):
            pool.set_labels({str(row): str(labels[row]) for row in range(label_count)})
            durations.append(statistics.median(measure_seconds(run_round) for _ in range(5)))
    name = f"{class_count} classes" + ", bundle's width" * use_bundle_width
    return [name, *(f"{1000 * seconds:.0f}" for seconds in durations), f"{durations[1] / durations[0]:.1f}"]


def main(*, wide: bool = False) -> None:
    """Print the round times by label count, and then the metrics by pool size.

    Args:
        wide: Also measure a million embeddings of the bundle's width, which take 8 GB.
    """
    rows = [
        measure_rounds_by_label_count(class_count, use_bundle_width=is_wide)
        for class_count, is_wide in ((20, False), (20, True), (500, False))
    ]
    print_table("A round in a pool of 100,000, ms", ["", "50 labels", "5,000 labels", "Ratio"], rows)
    cases = {"10,000": (10_000, False), "1,000,000": (1_000_000, False)}
    if wide:
        cases["1,000,000, bundle's width"] = (1_000_000, True)
    columns = [measure_pool(pool_size, use_bundle_width=is_wide) for pool_size, is_wide in cases.values()]
    print_table("Scale", ["Pool", *cases], zip(_METRIC_NAMES, *columns, strict=True))


if __name__ == "__main__":
    run_benchmark(main)
