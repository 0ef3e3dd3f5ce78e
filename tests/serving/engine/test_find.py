"""Tests of the `find` strategy, through a real server."""

import numpy as np
import pytest

from sdk.core.errors import InvalidInputError, PreconditionError
from tests.serving.engine.results import get_ids, get_index_in_class
from tests.support.helpers import generate_blobs, select_first_labels


def create_rare_class_pool(class_size, rare_count):
    """Return vectors and true labels of 40 classes, of which class0 has only `rare_count` images."""
    vectors, truth = generate_blobs(classes=40, each=class_size, width=48, spread=0.7)
    ids = [i for i in vectors if truth[i] != "class0" or get_index_in_class(i) < rare_count]
    return {i: vectors[i] for i in ids}, truth


@pytest.mark.parametrize("class_size", [60, 400], ids=["exact", "sketches"])
def test_one_example_retrieves_its_class(pool, class_size):
    vectors, truth = create_rare_class_pool(class_size, 21)
    pool.add(vectors)
    pool.set_labels({"0-0": "class0"})
    for _ in range(3):
        pool.set_labels({pick.id: truth[pick.id] for pick in pool.select_next(10, find="class0")})
    assert pool.describe().classes["class0"] == 21


def test_unfound_count_grows_with_the_class_size(client):
    def estimate_unfound_count(rare_count):
        vectors, truth = create_rare_class_pool(60, rare_count)
        labels = select_first_labels(truth) | {f"0-{index}": "class0" for index in range(5)}
        return client.select_next(vectors, labels, find="class0").unfound

    assert 2 * estimate_unfound_count(5) < estimate_unfound_count(60)
    assert 20 < estimate_unfound_count(60) < 180
    assert client.select_next(create_rare_class_pool(60, 5)[0], {"0-0": "class0"}).unfound is None


def test_repeated_rounds_reach_images_orthogonal_to_the_first_example(client):
    vectors, _ = create_rare_class_pool(50, 1)
    rng, start, end = np.random.default_rng(0), vectors["0-0"], np.random.default_rng(1).standard_normal(48)
    for n, angle in enumerate(np.linspace(0.1, np.pi / 2, 30)):
        vectors[f"target{n}"] = np.cos(angle) * start + np.sin(angle) * end + 0.4 * rng.standard_normal(48)
    labels = {"0-0": "target"}
    for _ in range(4):
        picks = client.select_next(vectors, labels, 10, find="target")
        labels |= {pick.id: "target" if pick.id.startswith("target") else "other" for pick in picks}
    assert "target29" in labels


def test_batch_excludes_near_duplicates(client):
    vectors, truth = create_rare_class_pool(30, 12)
    vectors |= {f"copy{n}": vectors["0-1"] + 1e-3 * n for n in range(20)}
    picks = client.select_next(vectors, {"0-0": "class0"}, 10, find=" class0")
    assert sum(truth.get(pick.id) == "class0" for pick in picks) >= 9


def test_find_requires_an_example_and_the_default_strategy(client):
    vectors, truth = generate_blobs()
    with pytest.raises(PreconditionError, match="no image is labelled 'crack'"):
        client.select_next(vectors, select_first_labels(truth), find="crack")
    with pytest.raises(InvalidInputError, match="omit strategy='random'"):
        client.select_next(vectors, select_first_labels(truth), find="class0", strategy="random")


def test_rejections_of_the_target_equal_labels_of_another_class(client, pool):
    vectors, _ = create_rare_class_pool(10, 10)
    vectors["copy"] = vectors["0-1"] + 1e-4
    pool.add(vectors)
    pool.set_labels({"0-0": "class0"})
    rejected_ids = ["0-1", "0-2", "0-3", "5-0"]
    pool.reject_labels(dict.fromkeys(rejected_ids, "class0"))
    labels = {"0-0": "class0"} | dict.fromkeys(rejected_ids, "other")
    expected, actual = (
        client.select_next(vectors, labels, 20, find="class0"),
        pool.select_next(20, find="class0"),
    )
    assert (list(actual), actual.unfound) == (list(expected), expected.unfound)


def test_only_rejections_of_the_target_exclude_an_image_from_a_full_batch(pool):
    vectors, truth = generate_blobs(each=5)
    pool.add(vectors)
    pool.set_labels(labels := select_first_labels(truth))
    pool.reject_labels({"0-1": "class0", "0-2": "class1"})
    picks = pool.select_next(100, find="class0", all_scores=True)
    assert set(get_ids(picks)) == vectors.keys() - labels.keys() - {"0-1"}
    assert picks.scores["0-1"] == 0
    assert "0-1" in get_ids(pool.select_next(100))
