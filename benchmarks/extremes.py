"""Measure accuracy and calibration with many labels, with many classes, and with a class of 1%."""

import time

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

from benchmarks.common import DataDirectory, ServerArgument, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.protocol import WHOLE_JOB_SETS, generate_rare_class_pools
from benchmarks.quality import compute_calibration_error
from benchmarks.synthetic import generate_clusters
from sdk.client import Client, Pool
from sdk.core.arrays import Floats
from serving.rpc.launch import launch_server

_UNLABELLED_COUNT = 4000
_RARE_EXAMPLE_COUNT = 5
_LARGE_JOB_SIZES = (  # clusters, classes and labels
    (1000, 10, 5000),
    (1000, 10, 20_000),
    (1000, 10, 100_000),
    (500, 500, 500),
    (500, 500, 2500),
    (2000, 2000, 6000),
)


def create_labelled_pool(
    client: Client, vectors: Floats, labels: dict[str, str], space: str | None = None
) -> Pool:
    (pool := client.pool("extreme")).add_embeddings(list(map(str, range(len(vectors)))), vectors, space=space)
    pool.set_labels(labels)
    return pool


def measure_large_job(client: Client, cluster_count: int, class_count: int, label_count: int) -> list[object]:
    """Return a table row for classes that consist of isotropic clusters.

    The baseline is the nearest neighbour if a class has several clusters, and otherwise the nearest centroid.
    """
    clusters = np.arange(label_count + _UNLABELLED_COUNT) % cluster_count
    vectors, true_classes = (
        np.concatenate(list(generate_clusters(clusters, 384, spread=1))),
        clusters % class_count,
    )
    pool = create_labelled_pool(
        client, vectors, {str(row): str(true_classes[row]) for row in range(label_count)}
    )
    start_time = time.perf_counter()
    predictions = pool.classify()
    seconds = time.perf_counter() - start_time
    pool.delete(force=True)
    baseline = KNeighborsClassifier(1) if cluster_count > class_count else NearestCentroid()
    baseline.fit(vectors[:label_count], true_classes[:label_count])
    fractions = (
        np.mean([int(prediction.label) == true_classes[int(prediction.id)] for prediction in predictions]),
        baseline.score(vectors[label_count:], true_classes[label_count:]),
        predictions.estimated_accuracy,
        np.mean([prediction.confidence >= 0.8 for prediction in predictions]),
    )
    name = f"{cluster_count:,} / {class_count:,} / {label_count:,}"
    return [name, *(f"{fraction:.1%}" for fraction in fractions), f"{seconds:.1f}"]


def measure_rare_class(client: Client, field_set: FieldSet, other_label_count: int) -> list[object]:
    """Return a table row for pools with 5 labels of a rare class and `other_label_count` of the rest."""
    outcomes, is_doubted, unlabelled_rare_count = [], [], 0
    for rows, is_rare in generate_rare_class_pools(field_set.images.labels):
        labelled_indices = [*range(_RARE_EXAMPLE_COUNT), *range(len(rows) - other_label_count, len(rows))]
        labels = {str(index): str(int(is_rare[index])) for index in labelled_indices}
        pool = create_labelled_pool(client, field_set.load_vectors(client)[rows], labels, client.space)
        outcomes += [
            (
                int(prediction.label),
                prediction.confidence,
                int(prediction.label) == is_rare[int(prediction.id)],
            )
            for prediction in pool.classify()
        ]
        is_doubted += [review.doubt > 0.5 for review in pool.review_labels()]
        unlabelled_rare_count += int(is_rare.sum()) - _RARE_EXAMPLE_COUNT
        pool.delete(force=True)
    predicted_classes, confidences, correctness = np.array(outcomes).T
    is_flagged = predicted_classes == 1
    calibration_errors = [
        compute_calibration_error(confidences[mask], correctness[mask] > 0, 5)
        for mask in (is_flagged, ~is_flagged)
    ]
    fractions = confidences[is_flagged].mean(), correctness[is_flagged].mean(), np.mean(is_doubted)
    return [
        f"{field_set.name}, {other_label_count}",
        f"{is_flagged.sum() / unlabelled_rare_count:.2f}",
        *(f"{fraction:.0%}" for fraction in fractions),
        " / ".join(f"{error:.3f}" for error in calibration_errors),
    ]


def main(*server_options: ServerArgument, data_directory: DataDirectory) -> None:
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        print_table(
            "Many labels and classes",
            [
                "Clusters / classes / labels",
                "Accuracy",
                "Plain",
                "Estimate",
                "Confidence over 0.8",
                "Seconds",
            ],
            [measure_large_job(client, *sizes) for sizes in _LARGE_JOB_SIZES],
        )
        field_sets = [FieldSet.from_directory(data_directory / name) for name in WHOLE_JOB_SETS]
        header = [
            "Set, others labelled",
            "Flagged for each there is",
            "Their confidence",
            "Right",
            "Labels doubted",
            "Calibration error: it / the rest",
        ]
        rows = [
            measure_rare_class(client, field_set, count) for field_set in field_sets for count in (45, 400)
        ]
        print_table("A class at 1%", header, rows)


if __name__ == "__main__":
    run_benchmark(main)
