"""Measure calibration, novelty, the accuracy estimate and label review on the tasks of `benchmarks.field`."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import DataDirectory, print_table, run_benchmark
from benchmarks.field import ServedTask, list_field_sets
from benchmarks.protocol import FIELD_SCENARIO
from sdk.client import Client
from sdk.core.arrays import Floats, Indices, Mask
from serving.rpc.launch import launch_server

_LABEL_COUNTS = (20, 40, 80)
_METRIC_NAMES = (
    "Calibration error",
    "Error of the accuracy estimate, points",
    "Novelty AUROC",
    "Wrong labels in the top tenth",
    "Wrong labels with doubt ≥ 0.5",
    "Such doubts that are right",
)


def compute_calibration_error(confidences: Floats, is_correct: Mask, bin_count: int = 15) -> float:
    """Return the expected calibration error over `bin_count` bins of equal width."""
    bin_indices = np.minimum((confidences * bin_count).astype(int), bin_count - 1)
    return float(np.abs(np.bincount(bin_indices, confidences - is_correct)).sum() / len(is_correct))


def measure_novelty_auroc(job: ServedTask, labelled_indices: Indices) -> float:
    """Withhold the labels of every third class, and return novelty's AUROC for those classes' queries."""
    predictions = job.classify_queries(labelled_indices[job.task.pool_classes[labelled_indices] % 3 > 0])
    return float(
        roc_auc_score(job.task.query_classes % 3 == 0, [prediction.novelty for prediction in predictions])
    )


def review_corrupted_labels(
    job: ServedTask, labelled_indices: Indices, seed: int
) -> tuple[int, int, int, int]:
    """Corrupt 10% of the labels, review them all, and return four counts.

    They are the corrupted labels, the corrupted ones in the 10% with the highest doubt, the labels with a
    doubt of at least 0.5, and the corrupted ones among those.
    """
    rng = np.random.default_rng(seed)
    class_count = int(job.task.pool_classes.max()) + 1
    corrupted_indices = rng.choice(labelled_indices, len(labelled_indices) // 10, replace=False)
    labels = job.get_labels(labelled_indices) | {
        str(index): str((job.task.pool_classes[index] + rng.integers(1, class_count)) % class_count)
        for index in corrupted_indices
    }
    reviews = job.client.review_labels(job.get_items(job.task.pool_rows), labels, space=job.space)
    is_corrupted = [int(review.id) in corrupted_indices for review in reviews]
    corrupted_count, flagged_count = len(corrupted_indices), sum(review.doubt >= 0.5 for review in reviews)
    return (
        corrupted_count,
        sum(is_corrupted[:corrupted_count]),
        flagged_count,
        sum(is_corrupted[:flagged_count]),
    )


def measure_metrics(jobs: list[ServedTask], indices_by_job: list[Indices]) -> list[str]:
    """Return the formatted value of each of `_METRIC_NAMES`, given each job's labelled pool indices."""
    confidences, is_correct, estimate_errors = [], [], []
    for job, labelled_indices in zip(jobs, indices_by_job, strict=True):
        predictions = job.classify_queries(labelled_indices)
        confidences += [prediction.confidence for prediction in predictions]
        is_correct += list(job.task.query_classes == [int(prediction.label) for prediction in predictions])
        predictions = job.client.classify(
            job.get_items(job.task.pool_rows), job.get_labels(labelled_indices), space=job.space
        )
        accuracy = np.mean(
            [int(prediction.label) == job.task.pool_classes[int(prediction.id)] for prediction in predictions]
        )
        estimate_errors.append(abs((predictions.estimated_accuracy or 0) - accuracy))
    corrupted_count, top_ranked_count, flagged_count, detected_count = np.sum(
        list(map(review_corrupted_labels, jobs, indices_by_job, range(len(jobs)), strict=True)), axis=0
    )
    return [
        f"{compute_calibration_error(np.array(confidences), np.array(is_correct)):.3f}",
        f"{100 * np.mean(estimate_errors):.1f}",
        f"{np.mean(list(map(measure_novelty_auroc, jobs, indices_by_job, strict=True))):.3f}",
        f"{top_ranked_count / corrupted_count:.0%}",
        f"{detected_count / corrupted_count:.0%}",
        f"{detected_count / flagged_count:.0%}",
    ]


def main(*, data_directory: DataDirectory) -> None:
    field_sets, jobs = list_field_sets(data_directory / "field"), list[ServedTask]()
    with launch_server() as server, Client(server.address) as client:
        for field_set in field_sets:
            vectors, tasks = field_set.load_vectors(client), field_set.sample_tasks(FIELD_SCENARIO)
            jobs += [ServedTask(client, task, vectors, client.space) for task in tasks]
        scenario = replace(FIELD_SCENARIO, label_counts=_LABEL_COUNTS)
        rounds = zip(*(job.iter_rounds(scenario) for job in jobs), strict=True)
        columns = [measure_metrics(jobs, list(indices_by_job)) for indices_by_job in rounds]
    print_table(
        "Uncertainty estimates", ["Labels", *_LABEL_COUNTS], zip(_METRIC_NAMES, *columns, strict=True)
    )


if __name__ == "__main__":
    run_benchmark(main)
