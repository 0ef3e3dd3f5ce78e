"""Task sampling and label-saving metrics for the first-label, whole-job and rare-class benchmarks."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class SelectionScenario:
    """The parameters of a first-label benchmark. `name` is part of the cache key of the peers' results."""

    name: str
    label_counts: tuple[int, ...]  # the label counts at which accuracy is measured
    task_count: int = 4
    class_count: int = 10
    max_class_size: int = 80  # pool images in the largest class
    pool_size: int = 0  # if not 0, the size of a random subset that replaces the pool
    batch_size: int = 5
    label_error_rate: float = 0
    is_imbalanced: bool = True  # applies to odd-numbered tasks
    only_set_name: str = ""  # if not empty, the only set that has enough images


_FEW_LABEL_COUNTS = (10, 20, 40)
_QUERIES_PER_CLASS = 20
FIELD_SCENARIO = SelectionScenario(
    "protocol", (5, 10, 15, 20, 25, 30, 35, 40, 50, 60, 70, 80, 100, 120, 140, 160), task_count=10
)
VARIANT_SCENARIOS = (
    SelectionScenario("2 classes", _FEW_LABEL_COUNTS, class_count=2),
    SelectionScenario(
        "40 classes",
        (40, 80, 160),
        class_count=40,
        max_class_size=40,
        only_set_name="cifar100",
        task_count=2,
        batch_size=10,
    ),
    SelectionScenario("batches of 1", _FEW_LABEL_COUNTS, batch_size=1, task_count=2),
    SelectionScenario("batches of 50", (50, 100, 150), batch_size=50),
    SelectionScenario("pools of 20", (5, 10, 15), pool_size=20),
    SelectionScenario(
        "pools of 3,200",
        (40, 80, 160),
        class_count=40,
        is_imbalanced=False,
        only_set_name="cifar100",
        task_count=2,
        batch_size=20,
    ),
    SelectionScenario("a tenth of labels wrong", (20, 40, 80), label_error_rate=0.1),
)


@dataclass(frozen=True)
class FieldTask:
    """A pool and its queries, as row indices of an image set. Classes are numbered within the task."""

    pool_rows: Indices
    pool_classes: Indices
    annotated_classes: Indices  # the annotator's label for each pool image, which may be wrong
    query_rows: Indices
    query_classes: Indices


def sample_task(set_name: str, labels: Indices, scenario: SelectionScenario, task_index: int) -> FieldTask:
    """Return the task that `set_name` and `task_index` seed. `labels` holds the class of each image."""
    rng = np.random.default_rng([zlib.crc32(set_name.encode()), task_index])
    classes = rng.permutation(labels.max() + 1)[: scenario.class_count]
    max_size = scenario.max_class_size
    min_size = max_size / 10 if scenario.is_imbalanced and task_index % 2 else max_size
    class_sizes = np.geomspace(max_size, min_size, len(classes)).round().astype(int)
    rows_by_class = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
    pool_rows = rng.permutation(
        np.concatenate(
            [rows[_QUERIES_PER_CLASS:][:size] for rows, size in zip(rows_by_class, class_sizes, strict=True)]
        )
    )
    pool_rows = pool_rows[: scenario.pool_size or None]
    query_rows = np.concatenate([rows[:_QUERIES_PER_CLASS] for rows in rows_by_class])
    pool_classes, query_classes = (
        (labels[rows, None] == classes).argmax(1) for rows in (pool_rows, query_rows)
    )
    class_offsets = rng.integers(1, len(classes), len(pool_rows))
    class_offsets *= rng.random(len(pool_rows)) < scenario.label_error_rate
    annotated_classes = (pool_classes + class_offsets) % len(classes)
    return FieldTask(pool_rows, pool_classes, annotated_classes, query_rows, query_classes)


def compute_label_saving(
    label_counts: Sequence[int], peer_curve: Floats, accuracy: float, label_count: int
) -> tuple[float, bool]:
    """Return the labels with which `peer_curve` reaches `accuracy`, divided by `label_count`.

    The second value is true if the curve never reaches `accuracy`, so that the ratio is a lower bound.
    """
    curve = np.maximum.accumulate(peer_curve)
    peer_label_count = float(np.interp(accuracy, [0, *curve], [0, *label_counts]))
    return peer_label_count / label_count, bool(accuracy > curve[-1])


WHOLE_JOB_SETS = "large/blood", "field/cifar100", "large/plankton"
TARGET_ACCURACIES = 0.95, 0.98, 0.99
SHARED_PICK_COUNT = 40  # the peer of a whole job starts from this many of fewpick's picks
_RARE_CLASS_SIZE, _OTHER_CLASSES_SIZE = 40, 3960


def list_whole_job_label_counts(pool_size: int) -> list[int]:
    """Return the label counts below `pool_size` at which a whole job is measured.

    The batch size is 10 up to 40 labels, 20 up to 100, 50 up to 300, 100 up to 800, and then 200.
    """
    stages = (
        range(10, 40, 10),
        range(40, 100, 20),
        range(100, 300, 50),
        range(300, 800, 100),
        range(800, pool_size, 200),
    )
    return [count for stage in stages for count in stage if count < pool_size]


def sample_rows(set_size: int, run_index: int) -> Indices:
    """Return every row for run 0, and a seeded 90% for later runs, since a shuffle alone changes no pick."""
    return np.random.default_rng(run_index).permutation(set_size)[
        : set_size * 9 // 10 if run_index else set_size
    ]


def interpolate_labels_to_targets(label_counts: Sequence[int], accuracies: Floats) -> Floats:
    """Return the interpolated label count at which `accuracies` first reaches each of `TARGET_ACCURACIES`."""
    curve = np.maximum.accumulate(accuracies)
    crossing_indices = np.searchsorted(curve, TARGET_ACCURACIES).clip(1, len(curve) - 1)
    segments = (slice(index - 1, index + 1) for index in crossing_indices)
    return np.array(
        [
            np.interp(target, curve[segment], label_counts[segment])
            for target, segment in zip(TARGET_ACCURACIES, segments, strict=True)
        ]
    )


def generate_rare_class_pools(labels: Indices, example_count: int = 0) -> Iterator[tuple[Indices, Mask]]:
    """For up to ten classes, yield the rows of a pool in which the class is 1%, and the mask of the class.

    The class's rows come first, and include `example_count` more than the 1%.
    """
    rng = np.random.default_rng(0)
    for rare_class in rng.permutation(np.flatnonzero(np.bincount(labels) > _RARE_CLASS_SIZE))[:10]:
        other_rows = rng.permutation(np.flatnonzero(labels != rare_class))[:_OTHER_CLASSES_SIZE]
        rare_count = example_count + round(_RARE_CLASS_SIZE * len(other_rows) / _OTHER_CLASSES_SIZE)
        rare_rows = rng.permutation(np.flatnonzero(labels == rare_class))[:rare_count]
        rows = np.concatenate([rare_rows, other_rows])
        yield rows, np.arange(len(rows)) < len(rare_rows)
