"""Tests of the estimate and the picks when images arrive after the last label."""

import pytest

from tests.serving.engine.results import compute_accuracy, get_ids, get_index_in_class
from tests.support.helpers import generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs(classes=5, each=1500)


def select_vectors(class_indices, start, stop):
    """Return the images `start` to `stop` of each class in the string `class_indices`."""
    return {
        i: v for i, v in VECTORS.items() if i[0] in class_indices and start <= get_index_in_class(i) < stop
    }


def label_initial_pool(pool, class_size):
    """Add `class_size` images of each of the first four classes, and label 25 of each."""
    pool.add(vectors := select_vectors("0123", 0, class_size))
    pool.set_labels(select_first_labels({i: TRUTH[i] for i in vectors}, 25))


def test_documented_loop_finds_a_new_class_in_arrivals_that_are_a_small_part_of_the_pool(pool):
    label_initial_pool(pool, 1000)
    assert pool.select_next(10).estimated_accuracy > 0.97
    pool.add(select_vectors("0123", 1000, 1014) | select_vectors("4", 0, 3))
    round_count = 0
    while (picks := pool.select_next(count=10)) and picks.estimated_accuracy < 0.97:
        pool.set_labels({pick.id: TRUTH[pick.id] for pick in picks})
        round_count += 1
    assert "class4" in pool.labels().values()
    assert round_count <= 3


def test_first_ten_picks_are_new_rows_and_include_pending_ones(pool):
    label_initial_pool(pool, 300)
    pool.add(arrivals := select_vectors("0123", 300, 310))
    ids = get_ids(pool.select_next(20))
    assert set(ids[:10]) <= arrivals.keys()
    assert not set(ids[10:]) <= arrivals.keys()
    assert get_ids(pool.select_next(4, reserve=60)) == ids[:4]
    assert get_ids(pool.select_next(6)) == ids[4:10]


@pytest.mark.parametrize("head", ["default", "prototype"])
@pytest.mark.parametrize("arrival_count", [15, 200, 1500])
def test_estimate_gives_no_credit_to_arrivals_of_a_new_class(pool, head, arrival_count):
    label_initial_pool(pool, 50)
    pool.add(arrivals := select_vectors("4", 0, arrival_count))
    predictions = pool.classify(head=head)
    assert 0.8 <= predictions.estimated_accuracy / compute_accuracy(predictions, TRUTH) <= 1
    assert pool.classify(ids=list(arrivals), head=head).estimated_accuracy == 0


def test_estimate_stays_high_for_many_arrivals_of_the_labelled_classes(pool):
    label_initial_pool(pool, 25)
    pool.add(arrivals := select_vectors("0123", 25, 1500))
    assert 0.8 < pool.select_next(10).estimated_accuracy < 0.95
    assert 0.8 < pool.classify(ids=list(arrivals)).estimated_accuracy < 0.95


def test_single_arrival_barely_changes_the_estimate_of_a_large_pool(pool):
    label_initial_pool(pool, 1000)
    expected = pool.select_next(10).estimated_accuracy
    pool.add(select_vectors("4", 0, 1))
    assert pool.select_next(10).estimated_accuracy == pytest.approx(expected, abs=0.003)
