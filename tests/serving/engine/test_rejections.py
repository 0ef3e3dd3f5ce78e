"""Tests of predictions and picks for images that are known not to be of a class."""

from contextlib import closing

import numpy as np
import pytest

from sdk.api import requests
from sdk.client.connection import connect_to_server
from serving.engine.head_outputs import HeadOutputs, apply_rejections
from tests.serving.engine.results import compute_accuracy, get_ids
from tests.support.helpers import generate_blobs, select_first_labels


def create_outputs(probabilities, novelty):
    """Return the outputs for one query, as a head with one novelty gives them."""
    probabilities, novelty = np.array([probabilities], np.float32), np.array([novelty], np.float32)
    confidence = probabilities.max(1) * (1 - novelty)
    return HeadOutputs.from_tensors(
        {"probabilities": probabilities, "confidence": confidence, "novelty": novelty}
    )


@pytest.mark.parametrize(
    ("probabilities", "novelty", "expected_probabilities", "expected_novelty"),
    [
        ([0.6, 0.3, 0.1], 0.2, [0, 0.75, 0.25], 0.2 / (0.2 + 0.8 * 0.4)),
        ([1, 3e-12, 1e-12], 0, [0, 0.75, 0.25], 1),
        ([1, 0, 0], 0, [0, 0.5, 0.5], 1),
        ([0, 1, 0], 1, [0, 1, 0], 1),
        ([0, 1, 0], 0, [0, 1, 0], 0),
    ],
)
def test_update_follows_bayes_rule_also_for_saturated_values(
    probabilities, novelty, expected_probabilities, expected_novelty
):
    outputs = create_outputs(probabilities, novelty)
    updated = apply_rejections(outputs, outputs, np.array([[True, False, False]]))
    assert updated.probabilities[0] == pytest.approx(expected_probabilities, abs=1e-5)
    for value in updated.novelty, updated.in_pool_novelty, updated.calibrated_novelty:
        assert value[0] == pytest.approx(expected_novelty, abs=1e-5)
    for value in updated.confidence, updated.in_pool_confidence:
        assert value[0] == pytest.approx(max(expected_probabilities) * (1 - expected_novelty), abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"balanced": True}, {"head": "prototype"}, {"head": "matching"}])
def test_rejected_class_is_never_predicted_and_other_images_are_unchanged(pool, options):
    vectors, truth = generate_blobs(classes=2)
    pool.add(vectors)
    pool.set_labels(select_first_labels(truth, 3))
    before = {p.id: p for p in pool.classify(**options)}
    pool.reject_labels({"0-5": "class0", "0-6": "class0", "0-7": "class without labels"})
    pool.reject_labels({"0-6": "class1"})
    after = {p.id: p for p in pool.classify(**options)}
    assert [p.label for p in pool.classify(ids=["0-6", "0-5"], **options)] == ["", "class1"]
    one_rejected, all_rejected = after.pop("0-5"), after.pop("0-6")
    assert (one_rejected.label, one_rejected.probabilities) == ("class1", {"class0": 0, "class1": 1})
    assert one_rejected.confidence < before["0-5"].confidence
    assert one_rejected.novelty > before["0-5"].novelty
    assert (all_rejected.label, all_rejected.confidence, all_rejected.novelty) == ("", 0, 1)
    assert set(all_rejected.probabilities.values()) == {0}
    assert after == {i: before[i] for i in after}


def test_query_uses_its_own_rejections_and_not_those_of_the_pool_item_with_its_id(server, pool):
    vectors, truth = generate_blobs(classes=2)
    pool.add(vectors)
    pool.set_labels(select_first_labels(truth, 3))
    pool.reject_labels({"0-5": "class0"})
    queries = [
        requests.Item("0-5", embedding=vectors["0-5"].tobytes()),
        requests.Item("0-6", embedding=vectors["0-6"].tobytes(), rejected=[" class0"]),
    ]
    with closing(connect_to_server(server.address, None, None, False, None)) as api:
        assert api.classify(requests.ClassifyRequest(pool=pool.name, queries=queries)).labels == [
            "class0",
            "class1",
        ]


@pytest.mark.parametrize("balanced", [False, True])
def test_rejecting_a_whole_cluster_lowers_the_estimate_and_attracts_a_pick(pool, balanced):
    vectors, clusters = generate_blobs(each=50)
    truth = clusters | {i: "unlabelled class" for i in vectors if i.startswith("0-") and int(i[2:]) >= 5}
    pool.add(vectors)
    pool.set_labels(select_first_labels(clusters, 5))
    assert pool.classify(balanced=balanced).estimated_accuracy > 0.95
    pool.reject_labels({i: "class0" for i in vectors if truth[i] == "unlabelled class"})
    predictions, picks = pool.classify(balanced=balanced), pool.select_next(1)
    expected = compute_accuracy(predictions, truth)
    assert (predictions.estimated_accuracy, picks.estimated_accuracy) == pytest.approx(
        [expected] * 2, abs=0.05
    )
    assert [truth[i] for i in get_ids(picks)] == ["unlabelled class"]
