"""Measure whether the documented labelling loop finds a class that arrives after it has stopped.

Each run withholds one class, labels a pool until the estimated accuracy is 97%, and then adds images.
The loop is the first one of docs/api.md's pipeline, without the audit, whose draws can only add labels.
Inline calls on the same images and labels, which carry no arrival order, are the baseline.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.common import DataDirectory, PositiveCount, print_table, run_benchmark
from benchmarks.field import list_field_sets
from sdk.client import Picks, Pool
from sdk.core.arrays import Floats, Indices
from serving.local import LocalClient

_TARGET_ACCURACY, _BATCH_SIZE = 0.97, 10
_MAX_INITIAL_COUNT, _MAX_ARRIVAL_COUNT = 1000, 200
_NEW_CLASS_SHARE = 0.05


class ArrivalResult(NamedTuple):
    """One run's results. Each accuracy is a pair: the estimate, then the true value."""

    is_found: bool
    is_found_inline: bool
    label_count: int
    accuracy_after_loop: tuple[float, float]
    accuracy_same_classes: tuple[float, float]
    accuracy_new_class_only: tuple[float, float]


@dataclass(frozen=True)
class ArrivalSimulation:
    """Runs the loop on subsets of one labelled set. An image's id is its row in `vectors`."""

    client: LocalClient
    vectors: Floats
    targets: Indices

    def simulate_run(self, new_class: int, rng: np.random.Generator) -> ArrivalResult:
        known_rows = rng.permutation(np.flatnonzero(self.targets != new_class))
        novel_rows = rng.permutation(np.flatnonzero(self.targets == new_class))
        arrival_count = min(_MAX_ARRIVAL_COUNT, len(known_rows) // 3)
        same_rows, initial_rows = known_rows[:arrival_count], known_rows[arrival_count:][:_MAX_INITIAL_COUNT]
        novel_count = round(_NEW_CLASS_SHARE * arrival_count)
        mixed_rows = np.concatenate([same_rows[novel_count:], novel_rows[:novel_count]])

        initial_labels = self._label_inline(initial_rows, {})
        inline_labels = self._label_inline(np.concatenate([initial_rows, mixed_rows]), initial_labels)
        with self._create_pool(initial_rows, initial_labels, mixed_rows) as pool:

            def select_batch(labels: Mapping[str, str]) -> Picks:
                if unsaved_ids := labels.keys() - pool.labels().keys():
                    pool.set_labels({item_id: labels[item_id] for item_id in unsaved_ids})
                return pool.select_next(_BATCH_SIZE)

            pool_labels = self._run_loop(select_batch, initial_labels)
            accuracies = [self._measure_accuracy(pool)]
        for arrival_rows in same_rows, novel_rows:
            with self._create_pool(initial_rows, initial_labels, arrival_rows) as pool:
                accuracies.append(self._measure_accuracy(pool))
        return ArrivalResult(
            str(new_class) in pool_labels.values(),
            str(new_class) in inline_labels.values(),
            len(pool_labels) - len(initial_labels),
            *accuracies,
        )

    def _run_loop(
        self, select_batch: Callable[[Mapping[str, str]], Picks], labels: dict[str, str]
    ) -> dict[str, str]:
        """Return `labels` plus the true labels of the picks until the estimate reaches the target."""
        while (picks := select_batch(labels)) and (picks.estimated_accuracy or 0) < _TARGET_ACCURACY:
            labels = labels | {pick.id: str(self.targets[int(pick.id)]) for pick in picks}
        return labels

    def _label_inline(self, rows: Indices, initial_labels: dict[str, str]) -> dict[str, str]:
        items, client = self._get_items(rows), self.client
        return self._run_loop(
            lambda labels: client.select_next(items, labels, _BATCH_SIZE, space=client.space), initial_labels
        )

    @contextmanager
    def _create_pool(self, rows: Indices, labels: dict[str, str], arrival_rows: Indices) -> Iterator[Pool]:
        """Yield a temporary pool to which `arrival_rows` were added after `labels`."""
        pool = self.client.pool(uuid.uuid4().hex)
        pool.add(self._get_items(rows), space=self.client.space)
        pool.set_labels(labels)
        pool.add(self._get_items(arrival_rows), space=self.client.space)
        yield pool
        pool.delete(force=True)

    def _measure_accuracy(self, pool: Pool) -> tuple[float, float]:
        predictions = pool.classify()
        is_correct = [prediction.label == str(self.targets[int(prediction.id)]) for prediction in predictions]
        return predictions.estimated_accuracy or 0, float(np.mean(is_correct))

    def _get_items(self, rows: Indices) -> dict[str, Floats]:
        return {str(row): self.vectors[row] for row in rows}


def format_row(name: str, results: list[ArrivalResult]) -> list[object]:
    """Return one table row: counts of runs, and mean accuracies as estimate / truth."""
    found, found_inline, label_counts, *accuracies = map(np.array, zip(*results, strict=True))
    return [
        name,
        f"{found.sum()} of {len(results)}",
        f"{found_inline.sum()} of {len(results)}",
        f"{label_counts.mean():.0f}",
        *("{:.1%} / {:.1%}".format(*pairs.mean(0)) for pairs in accuracies),
        f"{100 * (accuracies[-1][:, 0] - accuracies[-1][:, 1]).max():+.1f}",
    ]


def main(*, data_directory: DataDirectory, group: Path = Path("field"), runs: PositiveCount = 10) -> None:
    """Run the benchmark `runs` times on each image set in the subdirectory `group` of the data directory."""
    results = dict[str, list[ArrivalResult]]()
    with LocalClient(progress=False) as client:
        for image_set in list_field_sets(data_directory / group):
            targets = image_set.images.labels
            simulation = ArrivalSimulation(client, image_set.load_vectors(client), targets)
            new_classes = np.arange(runs) * (targets.max() + 1) // runs
            results[image_set.name] = [
                simulation.simulate_run(int(new_class), np.random.default_rng(seed))
                for seed, new_class in enumerate(new_classes)
            ]
    results["All"] = [result for set_results in results.values() for result in set_results]
    header = [
        "Set",
        "New class found",
        "Without arrival order",
        "Labels",
        "Estimate / truth after the loop",
        "Arrivals of the same classes",
        "Arrivals all of a new class",
        "Largest overestimate of those, in points",
    ]
    rows = [format_row(name, set_results) for name, set_results in results.items()]
    print_table("A new class in 5% of the arrivals", header, rows)


if __name__ == "__main__":
    run_benchmark(main)
