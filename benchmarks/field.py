"""Measure accuracy against the label count on unseen image sets, for fewpick's service and for the peers."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from benchmarks import image_text_peers, peers
from benchmarks.common import DataDirectory, ServerArgument, load_or_compute, print_table, run_benchmark
from benchmarks.protocol import (
    FIELD_SCENARIO,
    VARIANT_SCENARIOS,
    FieldTask,
    SelectionScenario,
    compute_label_saving,
    sample_task,
)
from sdk.client import Client, Predictions
from sdk.core.arrays import Floats, Indices, normalize_vectors
from sdk.data.image_sets import ImageSet
from sdk.evaluate.plots import plot_curves
from sdk.imaging.discovery import find_images_by_class
from sdk.utils.statistics import MeanEstimate
from serving.rpc.launch import launch_server

SAVING_LABEL_COUNTS = (10, 20, 40)
_REPORTED_LABEL_COUNTS = (10, 20, 40, 80, 160)


@dataclass(frozen=True)
class FieldSet:
    """A labelled image set, whose embeddings are cached on disk."""

    name: str
    images: ImageSet

    @classmethod
    def from_directory(cls, directory: Path) -> FieldSet:
        return cls(directory.name, ImageSet(find_images_by_class(directory)))

    @property
    def cache_key(self) -> str:
        return f"embeddings/{self.name}-{len(self.images.paths)}"

    @cached_property
    def peer_vectors(self) -> Floats:
        return load_or_compute(f"{self.cache_key}-timm", lambda: peers.embed_images(self.images.paths))

    def load_peer_vectors(self, encoders: str) -> Floats:
        """Return the joined unit vectors of `encoders`, such as "clip" or "dinov2+siglip2"."""
        parts = [
            self.peer_vectors
            if name == "dinov2"
            else load_or_compute(
                f"{self.cache_key}-{name}", partial(image_text_peers.embed_images, name, self.images.paths)
            )
            for name in encoders.split("+")
        ]
        return normalize_vectors(np.hstack(parts))

    def load_vectors(self, client: Client) -> Floats:
        """Return the embeddings of `client`'s backbone, of shape (images, width)."""
        key = f"{self.cache_key}-{client.space}-{client.model().precision}"
        return load_or_compute(key, lambda: client.embed(self.images.paths))

    def sample_tasks(self, scenario: SelectionScenario) -> list[FieldTask]:
        return [
            sample_task(self.name, self.images.labels, scenario, index)
            for index in range(scenario.task_count)
        ]


def list_field_sets(parent_directory: Path) -> list[FieldSet]:
    return [FieldSet.from_directory(path) for path in sorted(parent_directory.glob("*/"))]


def iter_labelled_indices(
    task: FieldTask, scenario: SelectionScenario, select_batch: Callable[[Indices], Indices]
) -> Iterator[Indices]:
    """Yield the labelled pool indices at each label count. They repeat once the whole pool is labelled."""
    labelled_indices = np.empty(0, np.int64)
    for label_count in scenario.label_counts:
        while len(labelled_indices) < min(label_count, len(task.pool_rows)):
            labelled_indices = np.concatenate([labelled_indices, select_batch(labelled_indices)])
        yield labelled_indices


@dataclass(frozen=True)
class ServedTask:
    """A task that runs as inline calls to the service. An id is an index into the pool or the queries."""

    client: Client
    task: FieldTask
    vectors: Floats
    space: str | None
    class_names: list[str] | None = None  # if given, they are declared to the service

    def get_class_name(self, class_index: int) -> str:
        return self.class_names[class_index] if self.class_names else str(class_index)

    def get_items(self, rows: Indices) -> dict[str, Floats]:
        return {str(index): self.vectors[row] for index, row in enumerate(rows)}

    def get_labels(self, labelled_indices: Indices) -> dict[str, str]:
        return {
            str(index): self.get_class_name(self.task.annotated_classes[index]) for index in labelled_indices
        }

    def iter_rounds(self, scenario: SelectionScenario) -> Iterator[Indices]:
        """Yield the pool indices that the service has picked at each label count."""

        def select_batch(labelled_indices: Indices) -> Indices:
            picks = self.client.select_next(
                self.get_items(self.task.pool_rows),
                self.get_labels(labelled_indices),
                scenario.batch_size,
                classes=self.class_names,
                space=self.space,
            )
            return np.array([int(pick.id) for pick in picks])

        return iter_labelled_indices(self.task, scenario, select_batch)

    def classify_queries(self, labelled_indices: Indices) -> Predictions:
        return self.client.classify(
            self.get_items(self.task.pool_rows),
            self.get_labels(labelled_indices),
            self.get_items(self.task.query_rows),
            classes=self.class_names,
            balanced=True,
            space=self.space,
        )

    def measure_curve(self, scenario: SelectionScenario) -> list[float]:
        """Return the accuracy on the queries, in percent, at each label count."""
        return [
            100 * np.mean([int(prediction.label) for prediction in predictions] == self.task.query_classes)
            for predictions in map(self.classify_queries, self.iter_rounds(scenario))
        ]


def measure_fewpick_curves(
    client: Client, field_sets: list[FieldSet], scenario: SelectionScenario, *, use_peer_vectors: bool = False
) -> Floats:
    """Return accuracies in percent, of shape (sets, tasks, label counts)."""
    space, curves = None if use_peer_vectors else client.space, []
    for field_set in field_sets:
        vectors = field_set.peer_vectors if use_peer_vectors else field_set.load_vectors(client)
        tasks = field_set.sample_tasks(scenario)
        curves.append([ServedTask(client, task, vectors, space).measure_curve(scenario) for task in tasks])
    return np.array(curves)


def measure_peer_curves(
    field_sets: list[FieldSet],
    scenario: SelectionScenario,
    strategy_names: tuple[str, ...] = peers.STRATEGY_NAMES,
) -> Floats:
    """Return accuracies in percent, of shape (strategies * 3 heads, sets, tasks, label counts)."""

    def measure_task(vectors: Floats, task: FieldTask, strategy_name: str, seed: int) -> Floats:
        pool_vectors, queries, labels = (
            vectors[task.pool_rows],
            vectors[task.query_rows],
            task.annotated_classes,
        )
        selector = peers.create_selector(strategy_name, pool_vectors, int(task.query_classes.max()) + 1, seed)
        rounds = iter_labelled_indices(
            task,
            scenario,
            lambda indices: selector.select_batch(indices, labels[indices], scenario.batch_size),
        )
        spread_labels = peers.build_label_spreading(pool_vectors, queries)
        predictions = np.array(
            [
                [
                    *peers.predict_with_inductive_heads(pool_vectors[indices], labels[indices], queries),
                    spread_labels(indices, labels[indices]),
                ]
                for indices in rounds
            ]
        )
        accuracies: Floats = 100 * (predictions == task.query_classes).mean(2).T
        return accuracies

    def measure_set(field_set: FieldSet, strategy_name: str) -> Floats:
        tasks = enumerate(field_set.sample_tasks(scenario))
        return np.stack(
            [measure_task(field_set.peer_vectors, task, strategy_name, seed) for seed, task in tasks], axis=1
        )

    def load_set_curves(field_set: FieldSet, strategy_name: str) -> Floats:
        key = f"peers/{scenario.name}/{field_set.name}-{strategy_name}"
        return load_or_compute(key, partial(measure_set, field_set, strategy_name))

    with warnings.catch_warnings(action="ignore"):
        curves_by_strategy = [
            [load_set_curves(field_set, name) for field_set in field_sets] for name in strategy_names
        ]
    return np.concatenate([np.stack(curves, axis=1) for curves in curves_by_strategy])


def select_best_peer(peer_curves: Floats) -> Floats:
    """At each label count, keep the peer with the best mean: (peers, ..., counts) -> (..., counts)."""
    best_indices = peer_curves.reshape(len(peer_curves), -1, peer_curves.shape[-1]).mean(1).argmax(0)
    return np.stack([peer_curves[peer, ..., column] for column, peer in enumerate(best_indices)], axis=-1)


def format_savings(fewpick_curves: Floats, peer_curves: Floats, label_counts: tuple[int, ...]) -> list[str]:
    """Return the label saving at each of `SAVING_LABEL_COUNTS`, followed by their mean."""
    fewpick_mean, peer_mean = fewpick_curves.mean((0, 1)), peer_curves.mean((0, 1))
    savings = [
        compute_label_saving(label_counts, peer_mean, fewpick_mean[label_counts.index(count)], count)
        for count in SAVING_LABEL_COUNTS
    ]
    savings.append(
        (float(np.mean([ratio for ratio, _ in savings])), any(is_bound for _, is_bound in savings))
    )
    return [f"{'≥ ' * is_bound}{ratio:.2f}" for ratio, is_bound in savings]


def format_mean_accuracies(curves: Floats) -> list[str]:
    """Format the mean at each label count of `curves`, of shape (sets, tasks, label counts)."""
    return [f"{accuracy:.1f}" for accuracy in curves.mean((0, 1))]


def report_field_scenario(client: Client, field_sets: list[FieldSet], plot_path: Path | None) -> None:
    label_counts = FIELD_SCENARIO.label_counts
    peer_curves = measure_peer_curves(field_sets, FIELD_SCENARIO)
    columns = [label_counts.index(count) for count in _REPORTED_LABEL_COUNTS]
    fewpick_curves = measure_fewpick_curves(client, field_sets, FIELD_SCENARIO)
    curves_on_peer_vectors = measure_fewpick_curves(
        client, field_sets, replace(FIELD_SCENARIO, label_counts=SAVING_LABEL_COUNTS), use_peer_vectors=True
    )
    curves_by_name = {
        "fewpick": fewpick_curves,
        "Best peer": select_best_peer(peer_curves),
        "Random": select_best_peer(peer_curves[:2]),  # random selection with either inductive head
    }
    rows = [[name, *format_mean_accuracies(curves[..., columns])] for name, curves in curves_by_name.items()]
    rows.append(["fewpick on the peer's embeddings", *format_mean_accuracies(curves_on_peer_vectors), "", ""])
    print_table("Accuracy", ["Labels", *_REPORTED_LABEL_COUNTS], rows)

    padded_curves = fewpick_curves.copy()
    padded_curves[..., columns[:3]] = curves_on_peer_vectors
    comparisons = {
        "Over the best peer": (fewpick_curves, curves_by_name["Best peer"]),
        "Over random": (fewpick_curves, curves_by_name["Random"]),
        "Over the best peer, on its embeddings": (padded_curves, curves_by_name["Best peer"]),
    }
    rows = [[name, *format_savings(*pair, label_counts)] for name, pair in comparisons.items()]
    print_table("Label saving", ["Labels", *SAVING_LABEL_COUNTS, "Mean"], rows)

    gains_by_set = {
        field_set.name: list(
            map(
                MeanEstimate.from_samples, (fewpick_curves[index] - select_best_peer(peer_curves[:, index])).T
            )
        )
        for index, field_set in enumerate(field_sets)
    }
    rows = [[name, *(f"{gains[column]:+.1f}" for column in columns)] for name, gains in gains_by_set.items()]
    print_table("Points over each set's own best peer, paired", ["Labels", *_REPORTED_LABEL_COUNTS], rows)
    significant_losses = [
        f"{name} at {label_count}"
        for name, gains in gains_by_set.items()
        for label_count, gain in zip(label_counts, gains, strict=True)
        if label_count >= 10 and gain.mean + gain.margin < 0
    ]
    print(f"\nClearly behind: {', '.join(significant_losses) or 'nowhere'}")
    if plot_path:
        mean_curves = {name: curves.mean((0, 1)) for name, curves in curves_by_name.items()}
        plot_curves(plot_path, "Accuracy on unfamiliar image sets", label_counts, mean_curves, log_scale=True)


def report_variant_scenarios(client: Client, field_sets: list[FieldSet]) -> None:
    rows = []
    for scenario in VARIANT_SCENARIOS:
        eligible_sets = [
            field_set for field_set in field_sets if scenario.only_set_name in ("", field_set.name)
        ]
        fewpick_curves = measure_fewpick_curves(client, eligible_sets, scenario)
        peer_curves = select_best_peer(measure_peer_curves(eligible_sets, scenario))
        cells = (" / ".join(format_mean_accuracies(curves)) for curves in (fewpick_curves, peer_curves))
        rows.append([scenario.name, " / ".join(map(str, scenario.label_counts)), *cells])
    print_table("Beyond the protocol", ["Scenario", "Labels", "fewpick", "Best peer"], rows)


def report_fewpick_curves(client: Client, field_sets: list[FieldSet]) -> None:
    curves = measure_fewpick_curves(
        client, field_sets, replace(FIELD_SCENARIO, label_counts=_REPORTED_LABEL_COUNTS)
    )
    row = ["fewpick", *format_mean_accuracies(curves), f"{curves.mean():.1f}"]
    print_table("Accuracy", ["Labels", *_REPORTED_LABEL_COUNTS, "Mean"], [row])


def main(
    *server_options: ServerArgument,
    data_directory: DataDirectory,
    plot: Path | None = None,
    departures: bool = False,
    alone: bool = False,
) -> None:
    """Run the benchmark on every set in `data_directory/field`.

    Args:
        plot: Plot the curves to this file.
        departures: Run the variant scenarios, each of which changes the main one in one respect.
        alone: Omit the peers, to compare server options.
    """
    field_sets = list_field_sets(data_directory / "field")
    with launch_server(*server_options) as server, Client(server.address) as client:
        if departures:
            report_variant_scenarios(client, field_sets)
        elif alone:
            report_fewpick_curves(client, field_sets)
        else:
            report_field_scenario(client, field_sets, plot)


if __name__ == "__main__":
    run_benchmark(main)
