"""Count the labels that make a whole pool 95, 98 and 99% correct, for fewpick's service and for a peer.

A person's label counts as correct, and every other image has its prediction. The peer is given fewpick's
first 40 picks, and then labels the images with the smallest margins of a logistic regression. On each set,
it uses the best of `PEER_ENCODERS`.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.common import (
    DataDirectory,
    NameList,
    PositiveCount,
    ServerArgument,
    load_or_compute,
    print_table,
    run_benchmark,
)
from benchmarks.field import FieldSet
from benchmarks.protocol import (
    SHARED_PICK_COUNT,
    TARGET_ACCURACIES,
    WHOLE_JOB_SETS,
    interpolate_labels_to_targets,
    list_whole_job_label_counts,
    sample_rows,
)
from sdk.client import Client, Pool
from sdk.core.arrays import Floats, Indices
from sdk.evaluate.plots import plot_whole_jobs
from serving.jobs.opening import compute_sample_size
from serving.rpc.launch import launch_server

PEER_ENCODERS = "dinov2", "clip", "siglip2", "dinov2+clip", "dinov2+siglip2"

_RELIABLE_LABELS_PER_CLASS = 5  # from this count on, the accuracy estimate should be close
_HIGH_ESTIMATE = 0.98
_PEER_FINAL_ACCURACY = 0.999  # above the last target, since proving a target needs a higher true accuracy


@dataclass(frozen=True)
class JobCurves:
    """One job's first picks, and its accuracies at each label count."""

    first_picks: Indices
    pool_accuracies: Floats  # over the whole pool
    estimated_accuracies: Floats  # over the unlabelled images
    unlabelled_accuracies: Floats


def create_pool(client: Client, name: str, vectors: Floats) -> Pool:
    """Return a pool of `vectors`, which are in the client's space. Its ids are row indices."""
    pool = client.pool(name)
    pool.add_embeddings(list(map(str, range(len(vectors)))), vectors, space=client.space)
    return pool


def label_picks(pool: Pool, true_classes: Indices, label_count: int) -> list[int]:
    """Label one batch of picks, so that `pool` has `label_count` labels, and return their rows."""
    rows = [int(pick.id) for pick in pool.select_next(label_count - pool.describe().labelled)]
    pool.set_labels({str(row): str(true_classes[row]) for row in rows})
    return rows


def label_sampled_picks(
    pool: Pool, true_classes: Indices, label_count: int, create_sample_pool: Callable[[int], Pool]
) -> list[int]:
    """Run `label_picks` on a sample, as `fewpick select` does in a directory that is not yet embedded.

    `create_sample_pool(n)` returns a pool of the first `n` images.
    """
    labels = pool.labels()
    sample_pool = create_sample_pool(
        compute_sample_size(len(true_classes), len(labels), label_count - len(labels))
    )
    sample_pool.set_labels(labels)
    rows = label_picks(sample_pool, true_classes, label_count)
    pool.set_labels(sample_pool.labels())
    sample_pool.delete(force=True)
    return rows


def measure_accuracy_curves(
    pool: Pool, true_classes: Indices, label_counts: list[int], label_to_count: Callable[[int], object]
) -> Floats:
    """Return the three curves of `JobCurves`, of shape (3, steps), ending at the last target.

    `label_to_count(n)` labels images until `pool` has `n` labels.
    """
    steps = []
    for label_count in label_counts:
        if label_count > pool.describe().labelled:
            label_to_count(label_count)
        predictions = pool.classify()
        correct_count = sum(
            int(prediction.label) == true_classes[int(prediction.id)] for prediction in predictions
        )
        pool_accuracy, estimate = (
            (correct_count + label_count) / len(true_classes),
            predictions.estimated_accuracy or 0,
        )
        steps.append([pool_accuracy, estimate, correct_count / len(predictions)])
        if pool_accuracy >= TARGET_ACCURACIES[-1] and estimate >= _HIGH_ESTIMATE:
            break
    return np.array(steps, np.float32).T


def run_fewpick_job(client: Client, vectors: Floats, true_classes: Indices, *, sampled: bool) -> JobCurves:
    pool, picked_rows = create_pool(client, "job", vectors), list[int]()

    def create_sample_pool(size: int) -> Pool:
        return create_pool(client, "part", vectors[:size])

    def label_to_count(label_count: int) -> None:
        if sampled:
            picked_rows.extend(label_sampled_picks(pool, true_classes, label_count, create_sample_pool))
        else:
            picked_rows.extend(label_picks(pool, true_classes, label_count))

    curves = measure_accuracy_curves(
        pool, true_classes, list_whole_job_label_counts(len(true_classes)), label_to_count
    )
    pool.delete(force=True)
    return JobCurves(np.array(picked_rows[:SHARED_PICK_COUNT]), *curves)


def iter_peer_accuracies(vectors: Floats, true_classes: Indices, first_picks: Indices) -> Iterator[float]:
    """Yield the whole pool's accuracy under margin sampling at each label count."""
    labelled_rows, margins = first_picks[:0], np.zeros(len(true_classes), np.float32)
    for label_count in list_whole_job_label_counts(len(true_classes)):
        if label_count <= SHARED_PICK_COUNT:
            labelled_rows = first_picks[:label_count]
        else:
            margins[labelled_rows] = np.inf
            labelled_rows = np.concatenate(
                [labelled_rows, np.argsort(margins)[: label_count - len(labelled_rows)]]
            )
        labels = true_classes[labelled_rows]
        predictions, margins = peers.predict_with_margins(vectors[labelled_rows], labels, vectors)
        predictions[labelled_rows] = labels
        yield (accuracy := float(np.mean(predictions == true_classes)))
        if accuracy >= _PEER_FINAL_ACCURACY:
            return


def measure_peer_curve(
    field_set: FieldSet, run_index: int, first_picks: Indices, encoders: str = "dinov2"
) -> Floats:
    rows = sample_rows(len(field_set.images.labels), run_index)
    accuracies = iter_peer_accuracies(
        field_set.load_peer_vectors(encoders)[rows], field_set.images.labels[rows], first_picks
    )
    picks_digest = hashlib.sha256(first_picks.tobytes()).hexdigest()[:12]
    with warnings.catch_warnings(action="ignore"):
        key = f"whole-job/{field_set.name}-{run_index}-{picks_digest}-{encoders}"
        return load_or_compute(key, lambda: np.fromiter(accuracies, np.float32))


def run_paired_jobs(
    client: Client, field_set: FieldSet, run_count: int, *, sampled: bool
) -> tuple[list[JobCurves], dict[str, list[Floats]]]:
    """Return fewpick's curves, and by encoders the peer's curves from the same first picks."""
    vectors, labels = field_set.load_vectors(client), field_set.images.labels
    samples = (sample_rows(len(labels), run_index) for run_index in range(run_count))
    jobs = [run_fewpick_job(client, vectors[rows], labels[rows], sampled=sampled) for rows in samples]
    for encoders in PEER_ENCODERS:  # once, before the processes read them from the cache
        field_set.load_peer_vectors(encoders)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as executor:
        futures = {
            encoders: [
                executor.submit(measure_peer_curve, field_set, i, job.first_picks, encoders)
                for i, job in enumerate(jobs)
            ]
            for encoders in PEER_ENCODERS
        }
    return jobs, {encoders: [future.result() for future in runs] for encoders, runs in futures.items()}


def average_label_counts(label_counts: list[int], curves: Sequence[Floats]) -> Floats:
    """Return the geometric mean over `curves` of the labels that reach each target."""
    means: Floats = np.exp(
        np.log([interpolate_labels_to_targets(label_counts, curve) for curve in curves]).mean(0)
    )
    return means


def compute_mean_curve(curves: Sequence[Floats]) -> Floats:
    """Return the mean of `curves`, truncated to the shortest."""
    mean: Floats = np.mean([curve[: min(map(len, curves))] for curve in curves], 0)
    return mean


def format_estimate_errors(jobs: Sequence[JobCurves], label_counts: list[int], class_count: int) -> list[str]:
    """Format the accuracy estimate's mean absolute error over `jobs`, in percentage points.

    The three values are for steps with under 5 labels per class, for the other steps, and for steps whose
    estimate is at least 98%.
    """
    estimates = np.concatenate([job.estimated_accuracies for job in jobs])
    errors = 100 * abs(estimates - np.concatenate([job.unlabelled_accuracies for job in jobs]))
    step_label_counts = np.concatenate([label_counts[: len(job.estimated_accuracies)] for job in jobs])
    is_early = step_label_counts < _RELIABLE_LABELS_PER_CLASS * class_count
    stages = is_early, ~is_early, estimates >= _HIGH_ESTIMATE
    return [f"{errors[stage].mean():.1f}" if stage.any() else "" for stage in stages]


def format_label_counts(label_counts: Iterable[float]) -> str:
    return " / ".join(f"{count:,.0f}" for count in label_counts)


def main(
    *server_options: ServerArgument,
    data_directory: DataDirectory,
    runs: PositiveCount = 2,
    sets: NameList = WHOLE_JOB_SETS,
    sampled: bool = False,
    plot: Path | None = None,
) -> None:
    """Run the jobs and print the label counts and the estimate's errors.

    Args:
        runs: The number of jobs on each set. The first has the whole set, and the others 90% of it.
        sets: The image sets, relative to --data.
        sampled: Pick from a sample, as `fewpick select` does in a directory that is not yet embedded.
        plot: Plot the curves to this file.
    """
    label_rows, peer_rows, estimate_rows, savings, plot_panels = [], [], [], [], {}
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        for name in sets:
            field_set = FieldSet.from_directory(data_directory / name)
            jobs, curves_by_encoders = run_paired_jobs(client, field_set, runs, sampled=sampled)
            label_counts = list_whole_job_label_counts(len(field_set.images.labels))
            labels_by_encoders = {
                encoders: average_label_counts(label_counts, curves)
                for encoders, curves in curves_by_encoders.items()
            }
            best_encoders = min(
                labels_by_encoders, key=lambda encoders: np.log(labels_by_encoders[encoders]).sum()
            )
            curves_by_method = [job.pool_accuracies for job in jobs], curves_by_encoders[best_encoders]
            fewpick_labels = average_label_counts(label_counts, curves_by_method[0])
            peer_labels = labels_by_encoders[best_encoders]
            peer_rows.append([name, *map(format_label_counts, labels_by_encoders.values())])
            savings.append(np.exp(np.log(peer_labels / fewpick_labels).mean()))
            fewpick_mean, peer_mean = (100 * compute_mean_curve(curves) for curves in curves_by_method)
            max_deficit = max(
                0, *(peer - fewpick for fewpick, peer in zip(fewpick_mean, peer_mean, strict=False))
            )
            label_rows.append(
                [
                    name,
                    format_label_counts(fewpick_labels),
                    format_label_counts(peer_labels),
                    f"{savings[-1]:.2f}",
                    f"{max_deficit:.1f}",
                    f"{fewpick_mean[label_counts.index(SHARED_PICK_COUNT)]:.1f}",
                ]
            )
            estimate_rows.append(
                [name, *format_estimate_errors(jobs, label_counts, len(field_set.images.classes))]
            )
            mean_curves = {"fewpick": fewpick_mean, "Margin sampling, on the best encoders": peer_mean}
            plot_panels[field_set.name] = label_counts, mean_curves
    header = ["Set", "fewpick", "Best peer", "Saving", "Most points behind", "Right at 40"]
    print_table("Labels to 95 / 98 / 99%", header, label_rows)
    print(f"\nSaving over all: {np.exp(np.log(savings).mean()):.2f}")
    print_table("The peer's labels on each encoder", ["Set", *PEER_ENCODERS], peer_rows)
    header = ["Set", "At first", "From 5 labels a class", "At 98%"]
    print_table("Mean error of the estimate, points", header, estimate_rows)
    if plot:
        plot_whole_jobs(plot, plot_panels)


if __name__ == "__main__":
    run_benchmark(main)
