"""Count all the labels, audit answers included, that prove a pool 95, 98 and 99% correct.

fewpick labels picks until an audit's status stops advising more, and then answers draws. It restarts the
audit if the status advises that. The baseline is the whole-job peer, followed by one uniform sample with an
exact bound. The baseline's stopping point and sample size are chosen with knowledge of the true accuracy,
and need only succeed with probability 0.5.
"""

import statistics
from bisect import bisect_left

import numpy as np
from scipy.stats import hypergeom

from benchmarks.common import DataDirectory, ServerArgument, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.protocol import (
    SHARED_PICK_COUNT,
    TARGET_ACCURACIES,
    WHOLE_JOB_SETS,
    list_whole_job_label_counts,
    sample_rows,
)
from benchmarks.whole_job import create_pool, format_label_counts, label_picks, measure_peer_curve
from sdk.client import Client
from sdk.core.arrays import Floats, Indices
from serving.rpc.launch import launch_server

_AUDIT_COUNT = 3  # from the same labels, since the draws are random
_BATCH_SIZE = 20


def measure_audit_cost(
    client: Client, vectors: Floats, true_classes: Indices, labels: dict[str, str], target: float
) -> int:
    """Return the total label count when an audit that begins with `labels` has proved `target`."""
    (pool := create_pool(client, "audited", vectors)).set_labels(labels)
    audit = pool.audit()
    while (status := audit.status(target, by_class=False)).low < target:
        while status.labels_first:
            label_picks(pool, true_classes, pool.describe().labelled + status.labels_first)
            status = (audit := pool.audit(restart=True)).status(target, by_class=False)
        pool.set_labels({image_id: str(true_classes[int(image_id)]) for image_id in audit.draw(_BATCH_SIZE)})
    label_count = pool.describe().labelled
    pool.delete(force=True)
    return label_count


def measure_fewpick_costs(
    client: Client, vectors: Floats, true_classes: Indices
) -> tuple[list[float], Indices]:
    """Return the mean label count for each of `TARGET_ACCURACIES`, and the rows of the first picks."""
    pool, costs, picked_rows = create_pool(client, "job", vectors), list[float](), list[int]()
    for label_count in list_whole_job_label_counts(len(true_classes)):
        picked_rows += label_picks(pool, true_classes, label_count)
        audit = pool.audit(restart=True)
        for target in TARGET_ACCURACIES[len(costs) :]:
            if audit.status(target, by_class=False).labels_first:
                break
            audit_costs = [
                measure_audit_cost(client, vectors, true_classes, pool.labels(), target)
                for _ in range(_AUDIT_COUNT)
            ]
            costs.append(statistics.fmean(audit_costs))
        if len(costs) == len(TARGET_ACCURACIES) and label_count >= SHARED_PICK_COUNT:
            break
    pool.delete(force=True)
    costs += [len(true_classes)] * (len(TARGET_ACCURACIES) - len(costs))
    return costs, np.array(picked_rows[:SHARED_PICK_COUNT])


def compute_baseline_cost(pool_size: int, peer_accuracies: Floats, target: float) -> int:
    """Return the fewest labels that prove `target`, over every point where the peer could stop."""

    def compute_cost(label_count: int, error_count: int) -> int:
        unlabelled_count = pool_size - label_count

        def proves_target(sample_size: int) -> bool:
            found_count = int(hypergeom.median(unlabelled_count, error_count, sample_size))
            # The smallest error count that misses the target, given that the found errors are corrected.
            failing_count = int((1 - target) * pool_size + 1e-9) + found_count + 1
            return (
                failing_count > unlabelled_count - sample_size + found_count
                or hypergeom.cdf(found_count, unlabelled_count, failing_count, sample_size) <= 0.05
            )

        # `proves_target` is not monotonic, so the 150 sizes below the bisection's result are tried too.
        upper_size = bisect_left(range(1, unlabelled_count + 1), True, key=proves_target) + 1
        smaller_sizes = range(max(1, upper_size - 150), upper_size)
        return label_count + next(filter(proves_target, smaller_sizes), upper_size)

    return min(
        compute_cost(label_count, round((1 - accuracy) * pool_size))
        for label_count, accuracy in zip(
            list_whole_job_label_counts(pool_size), peer_accuracies, strict=False
        )
        if accuracy >= target
    )


def main(*server_options: ServerArgument, data_directory: DataDirectory) -> None:
    table_rows, savings = [], []
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        for name in WHOLE_JOB_SETS:
            field_set = FieldSet.from_directory(data_directory / name)
            rows = sample_rows(len(field_set.images.labels), 0)
            fewpick_costs, first_picks = measure_fewpick_costs(
                client, field_set.load_vectors(client)[rows], field_set.images.labels[rows]
            )
            peer_accuracies = measure_peer_curve(field_set, 0, first_picks)
            baseline_costs = [
                compute_baseline_cost(len(rows), peer_accuracies, target) for target in TARGET_ACCURACIES
            ]
            savings.append(np.exp(np.log(np.divide(baseline_costs, fewpick_costs)).mean()))
            table_rows.append(
                [
                    name,
                    format_label_counts(fewpick_costs),
                    format_label_counts(baseline_costs),
                    f"{savings[-1]:.2f}",
                ]
            )
    print_table("Labels to prove 95 / 98 / 99%", ["Set", "fewpick", "Baseline", "Saving"], table_rows)
    print(f"\nSaving over all: {np.exp(np.log(savings).mean()):.2f}")


if __name__ == "__main__":
    run_benchmark(main)
