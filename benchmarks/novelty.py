"""Measure how often novelty exceeds 0.5, and the accuracy estimate's error when classes have no label."""

import numpy as np

from benchmarks.common import DataDirectory, ServerArgument, print_table, run_benchmark
from benchmarks.field import list_field_sets
from sdk.client import Client
from sdk.core.arrays import Floats, Indices
from serving.rpc.launch import launch_server

_QUERIES_PER_CLASS = 30
_UNKNOWN_CLASS_FRACTIONS = 0, 0.25, 0.5
_MIXED_BATCH_SIZE = 200
_SEEDS = range(4)


def measure_novelty(
    client: Client, vectors: Floats, true_classes: Indices, other_domain_vectors: Floats, seed: int
) -> list[list[float]]:
    """Exclude a third of up to ten classes from a pool, and measure at 20 labels and with half labelled.

    Each of the two rows holds the percentage of queries with novelty above 0.5 for another domain, for the
    excluded classes and for the pool's classes, followed by the estimate's mean error in points.
    """
    rng = np.random.default_rng(seed)
    classes = rng.permutation(true_classes.max() + 1)[:10]
    rows_by_class = [rng.permutation(np.flatnonzero(true_classes == label)) for label in classes]
    excluded_count = max(1, len(classes) // 3)
    pool_rows = rng.permutation(
        np.concatenate([rows[_QUERIES_PER_CLASS:] for rows in rows_by_class[excluded_count:]])
    )
    unknown_rows, known_rows = (
        rng.permutation(np.concatenate([rows[:_QUERIES_PER_CLASS] for rows in group]))
        for group in (rows_by_class[:excluded_count], rows_by_class[excluded_count:])
    )
    pool, results = client.pool("novelty"), []
    pool.add_embeddings(list(map(str, pool_rows)), vectors[pool_rows], space=client.space)

    def measure_novel_fraction(queries: Floats) -> float:
        predictions = pool.classify(
            {str(index): query for index, query in enumerate(queries)}, space=client.space
        )
        return float(np.mean([prediction.novelty > 0.5 for prediction in predictions]))

    def measure_estimate_error(unknown_fraction: float) -> float:
        rows = np.concatenate(
            [
                np.resize(unknown_rows, int(_MIXED_BATCH_SIZE * unknown_fraction)),
                np.resize(known_rows, int(_MIXED_BATCH_SIZE * (1 - unknown_fraction))),
            ]
        )
        predictions = pool.classify(
            {str(index): vectors[row] for index, row in enumerate(rows)}, space=client.space
        )
        accuracy = np.mean([int(prediction.label) for prediction in predictions] == true_classes[rows])
        return float(abs((predictions.estimated_accuracy or 0) - accuracy))

    for batch_sizes in ([5] * 4, [len(pool_rows) // 2 - 20]):
        for batch_size in batch_sizes:
            pool.set_labels(
                {pick.id: str(true_classes[int(pick.id)]) for pick in pool.select_next(batch_size)}
            )
        fractions = list(
            map(measure_novel_fraction, (other_domain_vectors, vectors[unknown_rows], vectors[known_rows]))
        )
        mean_error = float(np.mean(list(map(measure_estimate_error, _UNKNOWN_CLASS_FRACTIONS))))
        results.append([100 * value for value in (*fractions, mean_error)])
    pool.delete(force=True)
    return results


def measure_estimate_bias(client: Client, vectors: Floats, true_classes: Indices, seed: int) -> list[float]:
    """Return the estimate minus the true accuracy, in points, with 20% of a pool labelled at random.

    The three values are for labels of every class, of all classes but one, and of two thirds of the classes.
    """
    rng = np.random.default_rng(seed)
    classes = rng.permutation(true_classes.max() + 1)[:10]
    rows, biases = rng.permutation(np.flatnonzero(np.isin(true_classes, classes))), []
    items = {str(row): vectors[row] for row in rows}
    for excluded_count in (0, 1, max(2, len(classes) // 3)):
        labelled_rows = rows[np.isin(true_classes[rows], classes[excluded_count:])][: len(rows) // 5]
        labels = {str(row): str(true_classes[row]) for row in labelled_rows}
        predictions = client.classify(items, labels, space=client.space)
        accuracy = np.mean(
            [int(prediction.label) == true_classes[int(prediction.id)] for prediction in predictions]
        )
        biases.append(100 * ((predictions.estimated_accuracy or 0) - float(accuracy)))
    return biases


def main(*server_options: ServerArgument, data_directory: DataDirectory) -> None:
    field_sets, rng = list_field_sets(data_directory / "field"), np.random.default_rng(0)
    novelty_by_set, biases_by_set = {}, {}
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        vectors_by_set = {field_set.name: field_set.load_vectors(client) for field_set in field_sets}
        for field_set in field_sets:
            vectors, true_classes = vectors_by_set[field_set.name], field_set.images.labels
            other_domain_vectors = np.concatenate(
                [
                    rng.permutation(others)[:20]
                    for name, others in vectors_by_set.items()
                    if name != field_set.name
                ]
            )
            novelty_by_set[field_set.name] = np.mean(
                [
                    measure_novelty(client, vectors, true_classes, other_domain_vectors, seed)
                    for seed in _SEEDS
                ],
                0,
            )
            biases_by_set[field_set.name] = np.mean(
                [measure_estimate_bias(client, vectors, true_classes, seed) for seed in _SEEDS], 0
            )
    novelty_by_set["All"] = np.mean(list(novelty_by_set.values()), 0)
    print_table(
        "Novelty over a half, at 20 labels / half the pool",
        [
            "Set",
            "Another domain, %",
            "An unlabelled class, %",
            "A labelled class, %",
            "Error of the estimate",
        ],
        [
            [name, *("{:.0f} / {:.0f}".format(*pair) for pair in values.T)]
            for name, values in novelty_by_set.items()
        ],
    )
    columns = [[f"{bias:+.0f}" for bias in biases] for biases in biases_by_set.values()]
    print_table(
        "The estimate less the truth, in points, with a fifth of the pool labelled at random",
        ["Classes with no label", *biases_by_set],
        zip(["None", "One", "A third, or two"], *columns, strict=True),
    )


if __name__ == "__main__":
    run_benchmark(main)
