from dataclasses import replace

import numpy as np
import pytest

from benchmarks.protocol import (
    FIELD_SCENARIO,
    compute_label_saving,
    interpolate_labels_to_targets,
    list_whole_job_label_counts,
    sample_task,
)

LABELS = np.arange(12).repeat(100)


@pytest.mark.parametrize(("task_index", "min_class_size"), [(0, 80), (1, 8)])
def test_odd_tasks_are_imbalanced_and_queries_are_disjoint_from_the_pool(task_index, min_class_size):
    task = sample_task("set", LABELS, FIELD_SCENARIO, task_index)
    assert np.bincount(task.pool_classes)[[0, -1]].tolist() == [80, min_class_size]
    assert np.bincount(task.query_classes).tolist() == [20] * 10
    assert not set(task.pool_rows) & set(task.query_rows)


@pytest.mark.parametrize("error_rate", [0, 0.1])
def test_annotations_have_the_scenario_error_rate(error_rate):
    task = sample_task("set", LABELS, replace(FIELD_SCENARIO, label_error_rate=error_rate), 0)
    assert np.mean(task.annotated_classes != task.pool_classes) == pytest.approx(error_rate, rel=0.3)


def test_label_saving_is_interpolated_and_is_a_lower_bound_above_the_peer_curve():
    label_counts, peer_curve = [10, 20, 40], np.array([70.0, 80.0, 90.0])
    assert compute_label_saving(label_counts, peer_curve, accuracy=85, label_count=10) == (3, False)
    assert compute_label_saving(label_counts, peer_curve, accuracy=95, label_count=20) == (2, True)


def test_whole_job_batch_size_increases_with_the_label_count():
    assert list_whole_job_label_counts(1300) == [
        *(10, 20, 30, 40, 60, 80, 100, 150, 200, 250, 300),
        *(400, 500, 600, 700, 800, 1000, 1200),
    ]


def test_labels_to_a_target_are_interpolated_at_the_first_crossing():
    accuracies = np.array([0.9, 0.96, 0.94, 0.97, 0.99])
    assert interpolate_labels_to_targets([10, 70, 80, 100, 200], accuracies) == pytest.approx([60, 150, 200])
