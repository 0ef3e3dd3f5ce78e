"""Tests of Classify and its accuracy estimate, through a real server."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdk.core.errors import PreconditionError
from serving.engine.coverage import CoverageSample
from tests.serving.engine.results import compute_accuracy, get_ids, get_index_in_class
from tests.support.helpers import generate_blobs, select_first_labels


@pytest.fixture(scope="module")
def imbalanced_job():
    """Return vectors, true labels and given labels. A rare class of 25 images overlaps 1,900 others."""
    vectors, clusters = generate_blobs(classes=20, each=100, spread=1.1)
    truth = {i: "rare" if name == "class0" else "other" for i, name in clusters.items()}
    vectors = {i: row for i, row in vectors.items() if truth[i] == "other" or get_index_in_class(i) < 25}
    labels = {i: truth[i] for i in vectors if get_index_in_class(i) < (5 if truth[i] == "rare" else 3)}
    return vectors, truth, labels


@pytest.mark.parametrize("head", ["default", "prototype", "matching"])
@settings(max_examples=15)
@given(
    size=st.integers(1, 20),
    width=st.sampled_from([1, 3, 64]),
    class_count=st.integers(1, 20),
    scale=st.sampled_from([1e-30, 1, 1e30]),
)
def test_predictions_are_well_formed_at_any_size_and_scale(client, head, size, width, class_count, scale):
    rows = scale * np.random.default_rng(size).standard_normal((size, width))
    vectors = {str(index): row for index, row in enumerate(rows)}
    labels = {i: i for i in list(vectors)[:class_count]}
    predictions = client.classify(vectors, labels, queries=vectors, head=head)
    assert get_ids(predictions) == list(vectors)
    for p in predictions:
        assert p.probabilities.keys() == labels.keys()
        assert sum(p.probabilities.values()) == pytest.approx(1, abs=1e-4)
        assert p.probabilities[p.label] == max(p.probabilities.values())
        assert 0 <= p.confidence <= p.probabilities[p.label] + 1e-6
        assert 0 <= p.novelty <= 1


def test_prediction_is_independent_of_the_other_queries(client):
    vectors, truth = generate_blobs(spread=1.5)
    queries, labels = generate_blobs(seed=1)[0], select_first_labels(truth)
    (single,) = client.classify(vectors, labels, {"0-0": queries["0-0"]})
    expected = client.classify(vectors, labels, queries)[0].probabilities
    assert single.probabilities == pytest.approx(expected, abs=1e-5)


def test_single_labelled_class_gives_low_confidence_for_other_classes(client):
    vectors, truth = generate_blobs()
    predictions = client.classify(vectors, {"0-0": "class0"})
    assert max(p.confidence for p in predictions if truth[p.id] != "class0") < 0.5
    assert client.classify({i: vectors[i] for i in ("0-0", "1-0")}, {"0-0": "class0"})[0].confidence < 0.8


def test_classify_requires_a_label(client):
    with pytest.raises(PreconditionError, match="nothing is labelled"):
        client.classify(generate_blobs()[0], {})


def test_prototypes_are_the_class_means(client):
    vectors = {"a": [3.0, 0.0], "b": [0.0, 1.0], "c": [-1.0, 0.0]}
    prototypes = client.classify(vectors, {"a": "x", "b": "x", "c": "y"}, prototypes=True).prototypes
    assert {name: row.tolist() for name, row in prototypes.items()} == {"x": [0.5, 0.5], "y": [-1, 0]}


@pytest.mark.parametrize("spread", [0.8, 2, 3])
def test_estimate_approximates_the_true_accuracy(client, spread):
    vectors, truth = generate_blobs(classes=5, each=60, spread=spread)
    predictions = client.classify(vectors, select_first_labels(truth, 5))
    assert predictions.estimated_accuracy == pytest.approx(compute_accuracy(predictions, truth), abs=0.15)


@pytest.mark.parametrize("class_size", [150, 1500])
@pytest.mark.parametrize("missing_count", [0, 1, 2])
def test_estimate_accounts_for_classes_missing_from_imported_labels(client, class_size, missing_count):
    vectors, truth = generate_blobs(classes=5, each=class_size, spread=0.9)
    labels = {i: label for i, label in select_first_labels(truth, 60).items() if int(i[0]) >= missing_count}
    predictions = client.classify(vectors, labels)
    assert predictions.estimated_accuracy == pytest.approx(compute_accuracy(predictions, truth), abs=0.07)


def test_confidence_falls_in_an_unlabelled_cluster_that_resembles_a_labelled_class(client):
    vectors, truth = generate_blobs(classes=5, each=150, spread=0.5)
    means = [np.mean([row for i, row in vectors.items() if truth[i] == f"class{n}"], 0) for n in range(2)]
    vectors |= {i: row + 0.6 * (means[1] - means[0]) for i, row in vectors.items() if truth[i] == "class0"}
    labels = {i: label for i, label in select_first_labels(truth, 60).items() if label != "class0"}
    predictions = client.classify(vectors, labels)
    assert np.mean([p.confidence for p in predictions if truth[p.id] == "class0"]) < 0.5
    assert np.quantile([p.confidence for p in predictions if truth[p.id] != "class0"], 0.1) > 0.9


@pytest.mark.parametrize(("weights", "expected"), [([0, 0, 5], 0), ([1, 3, 5], 0.25)])
def test_uncovered_share_is_a_weighted_mean_over_the_masked_rows(weights, expected):
    sample = CoverageSample(np.arange(3), np.array(weights), np.array([True, False, True]), np.eye(3))
    assert sample.compute_uncovered_share(np.array([True, True, False])) == expected


@pytest.mark.parametrize("select_extreme", [min, max])
def test_estimate_counts_every_exact_duplicate(client, select_extreme):
    vectors, truth = generate_blobs(spread=2)
    labels = select_first_labels(truth, 5)
    baseline = client.classify(vectors, labels)
    original = select_extreme(baseline, key=lambda prediction: prediction.confidence)
    duplicated = client.classify(vectors | {f"copy{n}": vectors[original.id] for n in range(3000)}, labels)
    assert abs(baseline.estimated_accuracy - original.confidence) > 0.1
    assert duplicated.estimated_accuracy == pytest.approx(original.confidence, abs=0.06)


def test_estimate_describes_the_queries_and_novelty_is_independent_of_them(client):
    vectors, truth = generate_blobs(classes=8, each=100)
    items = {i: row for i, row in vectors.items() if i < "4" and get_index_in_class(i) < 50}
    queries = {i: row for i, row in vectors.items() if get_index_in_class(i) >= 50}
    labels = {i: label for i, label in select_first_labels(truth, 5).items() if i in items}
    mixed = client.classify(items, labels, queries)
    known = client.classify(items, labels, {i: row for i, row in queries.items() if i < "4"})
    assert (mixed.estimated_accuracy, known.estimated_accuracy) == pytest.approx((0.5, 1), abs=0.05)
    assert np.mean([(p.novelty > 0.5) == (p.id > "4") for p in mixed]) > 0.95
    assert [p.novelty for p in known] == pytest.approx([p.novelty for p in mixed[:200]], abs=1e-4)


def test_labels_beyond_the_few_shot_limit_are_used(client):
    vectors, truth = generate_blobs(classes=100, each=14, spread=0.7)
    labels = select_first_labels(truth, 12)
    assert compute_accuracy(client.classify(vectors, labels), truth) > 0.97
    assert len(client.select_next(vectors, labels, 10)) == 10


def test_classes_that_consist_of_many_clusters_are_learned(client):
    vectors, clusters = generate_blobs(classes=1000, each=5, width=64)
    truth = {i: cluster[-1] for i, cluster in clusters.items()}
    predictions = client.classify(vectors, select_first_labels(truth, 4))
    assert compute_accuracy(predictions, truth) > 0.99
    assert predictions.estimated_accuracy > 0.9


def test_500_classes_with_three_labels_each_are_predicted_confidently(client):
    vectors, truth = generate_blobs(classes=500, each=5, width=64)
    predictions = client.classify(vectors, select_first_labels(truth, 3))
    assert compute_accuracy(predictions, truth) > 0.99
    assert predictions.estimated_accuracy > 0.9
    assert np.mean([p.confidence > 0.8 for p in predictions]) > 0.9


def test_500_classes_with_one_label_each_are_predicted_confidently(client):
    vectors, truth = generate_blobs(classes=500, each=4, width=384, spread=1)
    predictions = client.classify(vectors, select_first_labels(truth))
    assert np.mean([p.label == truth[p.id] and p.confidence >= 0.8 for p in predictions]) > 0.95


def test_class_prior_follows_the_pool_unless_balanced(client, imbalanced_job):
    vectors, truth, labels = imbalanced_job
    unbalanced, balanced = (
        [p for p in client.classify(vectors, labels, balanced=balanced) if p.label == "rare"]
        for balanced in (False, True)
    )
    assert 5 <= len(unbalanced) <= 40
    assert len(balanced) > len(unbalanced)
    mean_confidence = np.mean([p.confidence for p in unbalanced])
    assert mean_confidence == pytest.approx(compute_accuracy(unbalanced, truth), abs=0.25)
    assert sum(review.doubt > 0.5 for review in client.review_labels(vectors, labels)) <= 1


@pytest.mark.parametrize("balanced", [False, True])
def test_exported_classifier_uses_the_requested_prior(client, imbalanced_job, balanced):
    vectors, _, labels = imbalanced_job
    model = client.export_classifier(vectors, labels, balanced=balanced)
    served = client.classify(vectors, labels, balanced=balanced)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (exported,) = session.run(["probabilities"], {"embeddings": np.stack([vectors[p.id] for p in served])})
    assert exported[:, 1] == pytest.approx([p.probabilities["rare"] for p in served], abs=1e-3)
