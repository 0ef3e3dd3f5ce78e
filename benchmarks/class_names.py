"""Measure accuracy from class names and a few labels, beside zero-shot peers and fewpick without the names.

Each class's name is that of its directory. The tasks are the first of `benchmarks.field`.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import image_text_peers, peers
from benchmarks.common import (
    DataDirectory,
    NameList,
    PositiveCount,
    ServerArgument,
    load_or_compute,
    print_table,
    run_benchmark,
)
from benchmarks.field import FieldSet, ServedTask, iter_labelled_indices
from benchmarks.protocol import FIELD_SCENARIO, FieldTask, SelectionScenario
from sdk.client import Client
from sdk.core.arrays import Floats, Indices
from serving.rpc.launch import launch_server

_SETS = "scenes", "textures", "cifar100", "blood", "steel", "solar"
_LABEL_COUNTS = 0, 10, 20, 40
_COLUMNS = "With names", "Its confidence", "No names", "Meaningless names", "ZLaP", "TransCLIP", "CLIP"


def list_task_classes(field_set: FieldSet, task: FieldTask) -> Indices:
    """Return the set's index of each class of `task`."""
    return field_set.images.labels[task.query_rows[np.unique(task.query_classes, return_index=True)[1]]]


def measure_fewpick(served: ServedTask, scenario: SelectionScenario) -> Floats:
    """Return the accuracy and the mean confidence in percent, of shape (2, label counts)."""
    expected = [served.get_class_name(index) for index in served.task.query_classes]
    rounds = [
        [
            np.mean(np.equal([p.label for p in predictions], expected)),
            np.mean([p.confidence for p in predictions]),
        ]
        for predictions in map(served.classify_queries, served.iter_rounds(scenario))
    ]
    return 100 * np.array(rounds, np.float32).T


def measure_peers(field_set: FieldSet, task: FieldTask, scenario: SelectionScenario, seed: int) -> Floats:
    """Return the accuracy in percent of each zero-shot method, on MaxHerding's picks: (methods, counts)."""
    vectors, labels = field_set.load_peer_vectors("clip"), task.annotated_classes
    key = f"{field_set.cache_key}-names"
    names = load_or_compute(key, partial(image_text_peers.embed_class_names, list(field_set.images.classes)))
    rows, pool_size = np.concatenate([task.pool_rows, task.query_rows]), len(task.pool_rows)
    zero_shot = image_text_peers.ZeroShotTask(
        vectors[rows], pool_size, names[list_task_classes(field_set, task)]
    )
    selector = peers.create_selector("MaxHerding", vectors[task.pool_rows], len(zero_shot.names), seed)
    rounds = list(
        iter_labelled_indices(
            task, scenario, lambda i: selector.select_batch(i, labels[i], scenario.batch_size)
        )
    )
    predictions = [
        [score(indices, labels[indices])[pool_size:].argmax(1) for indices in rounds]
        for score in zero_shot.list_methods()
    ]
    accuracies: Floats = 100 * (np.array(predictions) == task.query_classes).mean(2)
    return accuracies


def measure_set(client: Client, field_set: FieldSet, scenario: SelectionScenario) -> Floats:
    """Return the mean of each column of the table, of shape (columns, label counts)."""
    vectors, results = field_set.load_vectors(client), []
    labelled_scenario = replace(scenario, label_counts=scenario.label_counts[1:])
    for seed, task in enumerate(field_set.sample_tasks(scenario)):
        names = [list(field_set.images.classes)[index] for index in list_task_classes(field_set, task)]
        unnamed = ServedTask(client, task, vectors, client.space)
        accuracy, confidence = measure_fewpick(replace(unnamed, class_names=names), scenario)
        meaningless = replace(unnamed, class_names=[f"type {index}" for index in range(len(names))])
        with warnings.catch_warnings(action="ignore"):
            peer_accuracies = measure_peers(field_set, task, scenario, seed)
        unnamed_accuracy = [np.nan, *measure_fewpick(unnamed, labelled_scenario)[0]]
        results.append(
            [
                accuracy,
                confidence,
                unnamed_accuracy,
                measure_fewpick(meaningless, scenario)[0],
                *peer_accuracies,
            ]
        )
    means, clip_means = np.split(np.mean(results, 0), [len(_COLUMNS) - 1])
    return np.vstack([means, clip_means.max(0)])  # the best weight is chosen with hindsight


def main(
    *server_options: ServerArgument,
    data_directory: DataDirectory,
    sets: NameList = _SETS,
    tasks: PositiveCount = 10,
) -> None:
    """Print the accuracies at 0, 10, 20 and 40 labels.

    Args:
        sets: The image sets, relative to the directory `field` of --data.
        tasks: The number of tasks on each set.
    """
    scenario = replace(FIELD_SCENARIO, label_counts=_LABEL_COUNTS, task_count=tasks)
    with launch_server(*server_options) as server, Client(server.address, progress=False) as client:
        results = {
            name: measure_set(client, FieldSet.from_directory(data_directory / "field" / name), scenario)
            for name in sets
        }
    results["Mean"] = np.mean(list(results.values()), 0)
    rows = [
        [name, *(" / ".join(f"{value:.1f}".replace("nan", "-") for value in column) for column in columns)]
        for name, columns in results.items()
    ]
    print_table("Accuracy at 0 / 10 / 20 / 40 labels", ["Set", *_COLUMNS], rows)


if __name__ == "__main__":
    run_benchmark(main)
