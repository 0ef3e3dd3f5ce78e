"""Count the labels wasted in finding a class of 1% from one example, for fewpick and logistic regression."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.common import DataDirectory, ServerArgument, load_or_compute, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.protocol import WHOLE_JOB_SETS, generate_rare_class_pools
from benchmarks.whole_job import create_pool
from sdk.client import Client
from sdk.core.arrays import Floats, Indices, Mask
from serving.rpc.launch import launch_server

BATCH_SIZE, _LABEL_BUDGET, _TARGET_RECALL = 10, 1000, 0.8


def count_wasted_labels(is_target: Mask, select_batch: Callable[[Indices], Indices]) -> Floats:
    """Return 1 plus the number of labels on other classes, as a 0-d array. Row 0 is the given example."""
    labelled_rows, required_count = np.zeros(1, np.int64), _TARGET_RECALL * is_target[1:].sum()
    while is_target[labelled_rows[1:]].sum() < required_count and len(labelled_rows) <= _LABEL_BUDGET:
        labelled_rows = np.concatenate([labelled_rows, select_batch(labelled_rows)])
    return np.array((~is_target[labelled_rows]).sum() + 1, np.float32)


def select_peer_batch(vectors: Floats, is_target: Mask, labelled_rows: Indices) -> Indices:
    scores = peers.compute_target_scores(vectors[labelled_rows], is_target[labelled_rows], vectors)
    scores[labelled_rows] = -np.inf
    return np.argsort(-scores)[:BATCH_SIZE]


def run_fewpick_search(client: Client, vectors: Floats, is_target: Mask) -> tuple[float, list[float]]:
    """Return `count_wasted_labels`, and for each round (`unfound` + 1) / (true remaining count + 1)."""
    pool, unfound_ratios = create_pool(client, "finding", vectors), list[float]()

    def select_batch(labelled_rows: Indices) -> Indices:
        pool.set_labels(
            {str(row): "target" if is_target[row] else "other" for row in labelled_rows[-BATCH_SIZE:]}
        )
        picks = pool.select_next(BATCH_SIZE, find="target")
        unfound_ratios.append(
            ((picks.unfound or 0) + 1) / (is_target.sum() - is_target[labelled_rows].sum() + 1)
        )
        return np.array([int(pick.id) for pick in picks])

    wasted_count = float(count_wasted_labels(is_target, select_batch))
    pool.delete(force=True)
    return wasted_count, unfound_ratios


def main(*server_options: ServerArgument, data_directory: DataDirectory) -> None:
    table_rows, savings = [], []
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        for name in WHOLE_JOB_SETS:
            field_set, wasted_counts, unfound_ratios = FieldSet.from_directory(data_directory / name), [], []
            pools = generate_rare_class_pools(field_set.images.labels, example_count=1)
            for index, (rows, is_target) in enumerate(pools):
                fewpick_count, ratios = run_fewpick_search(
                    client, field_set.load_vectors(client)[rows], is_target
                )
                select_batch = partial(select_peer_batch, field_set.peer_vectors[rows], is_target)
                with warnings.catch_warnings(action="ignore"):
                    peer_count = load_or_compute(
                        f"finding/{field_set.name}-{index}",
                        partial(count_wasted_labels, is_target, select_batch),
                    )
                wasted_counts.append([fewpick_count, float(peer_count)])
                unfound_ratios += ratios
            fewpick_mean, peer_mean = np.exp(np.log(wasted_counts).mean(0))
            savings.append(peer_mean / fewpick_mean)
            ratio_range = " to ".join(f"{ratio:.1f}" for ratio in np.quantile(unfound_ratios, [0.1, 0.9]))
            table_rows.append(
                [name, f"{fewpick_mean:.0f}", f"{peer_mean:.0f}", f"{savings[-1]:.2f}", ratio_range]
            )
    header = ["Set", "fewpick", "Peer", "Saving", "`unfound` over the truth, 8 times in 10"]
    print_table("Wasted labels", header, table_rows)
    print(f"\nSaving over all: {np.exp(np.log(savings).mean()):.2f}")


if __name__ == "__main__":
    run_benchmark(main)
