"""Tests of multi-label pools: their answers, picks, predictions, review, export and audit."""

import dataclasses
import json
import uuid

import numpy as np
import onnxruntime
import pytest

from sdk.client import Client
from sdk.core.errors import InvalidInputError, PreconditionError
from serving.engine.local_engine import Engine
from serving.inference.bundle_sessions import BundleSessions
from serving.inference.embedder import Embedder
from serving.local import open_bundle, open_store
from serving.service import Service
from tests.support.helpers import generate_tagged_vectors

VECTORS, TRUTH = generate_tagged_vectors()
TAGS = [f"tag{n}" for n in range(5)]
FIRST_ANSWERS = dict(list(TRUTH.items())[:40])


@pytest.fixture
def tags(client):
    pool = client.pool(uuid.uuid4().hex, multi_label=True)
    pool.add(VECTORS)
    return pool


def measure_accuracy(results, truth=TRUTH):
    return np.mean([(tag in labels) == (tag in truth[i]) for i, labels in results.items() for tag in TAGS])


def test_whole_and_partial_answers_are_stored_and_listed(tags, client):
    tags.set_labels({"item0": ["trees", "cars "], "item1": [], "item2": "cars"})
    tags.add_labels({"item3": "cars", "item1": ["sea"]})
    tags.reject_labels({"item3": ["sea", "trees"], "item4": "cars"})
    tags.reject_labels({"item0": "trees"})
    reopened = client.pool(tags.name)
    assert reopened.labels() == {"item0": ["cars"], "item1": ["sea"], "item2": ["cars"], "item3": ["cars"]}
    items = reopened.list_items(ids=["item0", "item3", "item4"])
    assert [(i.labels, i.rejected, i.is_complete, i.verified) for i in items] == [
        (["cars"], [], True, True),
        (["cars"], ["sea", "trees"], False, False),
        ([], ["cars"], False, False),
    ]
    description = reopened.describe()
    assert (description.multi_label, description.labelled, description.classes) == (
        True,
        3,
        {"cars": 3, "sea": 1},
    )
    assert description.examples["sea"] == "item1"
    assert [entry.label for entry in reopened.history() if entry.id == "item0"] == [
        "cars;trees",
        "trees",
        "cars",
    ]
    for delete in (reopened.delete, lambda: reopened.remove(["item4"])):
        with pytest.raises(PreconditionError, match="force"):
            delete()
    reopened.remove(["item2"], force=True)
    assert reopened.describe().classes == {"cars": 2, "sea": 1}


def test_picks_give_accurate_and_calibrated_predictions(tags, client):
    for _ in range(4):
        picks = tags.select_next(10, reserve=60)
        tags.set_labels({pick.id: TRUTH[pick.id] for pick in picks})
    predictions = tags.classify()
    assert (len(predictions), predictions.classes) == (160, TAGS)
    accuracy = measure_accuracy({p.id: p.labels for p in predictions})
    assert accuracy > 0.97
    assert predictions.estimated_accuracy == pytest.approx(accuracy, abs=0.06)
    assert all(p.label == ";".join(p.labels) for p in predictions)
    assert client.classify(VECTORS, tags.labels(), multi_label=True) == predictions
    assert client.select_next(VECTORS, tags.labels(), 5, multi_label=True) == tags.select_next(5)


def test_partial_answers_alone_teach_each_tag_and_override_its_prediction(tags):
    for index, tag in enumerate(TAGS):
        ids = list(TRUTH)[30 * index : 30 * index + 50]
        tags.add_labels({i: tag for i in ids if tag in TRUTH[i]})
        tags.reject_labels({i: tag for i in ids if tag not in TRUTH[i]})
    predictions = tags.classify()
    assert measure_accuracy({p.id: p.labels for p in predictions}) > 0.95
    assert predictions[0].probabilities["tag0"] == ("tag0" in TRUTH["item0"])
    assert len(tags.select_next(300)) == 200


def test_find_ranks_the_items_that_are_undecided_for_one_tag(tags):
    tags.set_labels(FIRST_ANSWERS)
    first = [pick.id for pick in tags.select_next(10, find="tag2")]
    assert all("tag2" in TRUTH[i] for i in first)
    tags.add_labels(dict.fromkeys(first[:4], "tag2"))
    tags.reject_labels(dict.fromkeys(first[4:8], "tag2") | {first[8]: "tag1"})
    assert {pick.id for pick in tags.select_next(300, find="tag2")} == TRUTH.keys() - {
        *FIRST_ANSWERS,
        *first[:8],
    }


def test_review_ranks_a_wrong_tag_first(tags):
    tags.set_labels(FIRST_ANSWERS | {"item7": sorted({*TRUTH["item7"]} ^ {"tag3"})})
    review = tags.review_labels()[0]
    assert (review.id, review.tag, review.suggestion) == ("item7", "tag3", ";".join(TRUTH["item7"]))


def test_exported_classifier_gives_the_pool_s_probabilities(tags):
    tags.set_labels(FIRST_ANSWERS)
    session, predictions = onnxruntime.InferenceSession(tags.export_classifier()), tags.classify()
    embeddings = np.stack([VECTORS[p.id] for p in predictions])
    probabilities, present = session.run(["probabilities", "present"], {"embeddings": embeddings})
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    np.testing.assert_allclose(
        probabilities, [list(p.probabilities.values()) for p in predictions], atol=1e-4
    )
    assert [classes[row].tolist() for row in present] == [p.labels for p in predictions]


def test_declared_names_rank_the_tags_before_any_answer(client, shapes):
    pool = client.pool(uuid.uuid4().hex, multi_label=True)
    pool.set_classes({"ring": "a circle", "cross": "the letter X", "stripes": "parallel lines"})
    pool.add(shapes[0])
    predictions = pool.classify()
    assert predictions.estimated_accuracy is None
    assert (
        np.mean([max(p.probabilities, key=p.probabilities.get) == shapes[1][p.id] for p in predictions])
        > 0.85
    )


def test_undeclared_names_are_read_too(client, shapes):
    vectors = dict(client.embed_each(shapes[0], {}))

    def predict_on_stripes(name):
        labels = {"ring/ring-0.png": [name], "cross/cross-0.png": []}
        predictions = client.classify(vectors, labels, multi_label=True, space=client.space)
        return np.mean([p.probabilities[name] for p in predictions if shapes[1][p.id] == "stripes"])

    assert predict_on_stripes("parallel lines") > predict_on_stripes("a circle") + 0.1


def test_answers_without_any_tag_give_picks_and_empty_predictions(tags):
    tags.set_labels({"item0": []})
    assert len(tags.select_next(3)) == 3
    assert {(p.label, *p.labels) for p in tags.classify()} == {("",)}
    assert tags.review_labels() == []


def test_audit_bounds_the_decisions_and_each_tag(local_client):
    vectors, truth = generate_tagged_vectors(count=600, noise=1.6)
    pool = local_client.pool(uuid.uuid4().hex, multi_label=True)
    pool.add(vectors, metadata={i: {"half": n % 2} for n, i in enumerate(truth)})
    pool.set_labels(dict(list(truth.items())[:30]))
    audit = pool.audit()
    drawn = audit.draw(250)
    pool.add_labels({i: "tag0" for i in drawn if "tag0" in truth[i]})
    assert audit.status().unanswered == 250  # a draw needs a whole answer
    pool.set_labels({i: truth[i] for i in drawn})
    status, results = audit.status(0.999, by="half"), audit.results()
    accuracy = measure_accuracy(results, truth)
    assert accuracy < 0.99
    assert accuracy - 0.04 < status.low <= accuracy + 0.005 < status.high + 0.01
    assert status.estimate == pytest.approx(accuracy, abs=0.02)
    assert status.answers_needed > 100
    assert all(0.85 < entry.low < entry.estimate for entry in status.slices)
    for tag, bounds in status.classes.items():
        hits = sum(tag in results[i] and tag in truth[i] for i in truth)
        assert 0.5 < bounds.precision.low <= 0.02 + hits / sum(tag in labels for labels in results.values())
        assert 0.5 < bounds.recall.low <= 0.02 + hits / sum(tag in labels for labels in truth.values())
    unchecked = next(i for i in results if i not in pool.labels() and "tag1" in results[i])
    pool.reject_labels({unchecked: "tag1"})
    assert audit.status().uncovered == 1
    pool.set_labels({i: truth[i] for i in audit.draw(600)})
    assert (audit.status().low, audit.results()) == (1, truth)


def test_a_single_label_job_names_multi_label(pool, client):
    pool.add(VECTORS)
    for labels in ({"item0": "lion;ferret"}, {"item0": ["lion", "ferret"]}):
        for call in (pool.set_labels, lambda labels: client.classify(VECTORS, labels)):
            with pytest.raises(InvalidInputError, match="--multi-label"):
                call(labels)
    pool.set_labels({"item0": "animalia;chordata"}, case_sensitive=True)
    pool.set_labels({"item1": "animalia;chordata"})
    with pytest.raises(PreconditionError, match="cannot become multi-label"):
        client.pool(pool.name, multi_label=True).set_labels({"item2": ["lion"]})
    assert pool.labels() == dict.fromkeys(["item0", "item1"], "animalia;chordata")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.set_labels({"item0": ["a", " "]}), "blank"),
        (lambda pool: pool.set_labels({"item0": ["a", 3]}), "must be a str"),
        (lambda pool: pool.set_labels({"item0": "a;b"}), r"pass a list, such as \['a', 'b'\]"),
        (lambda pool: pool.add_labels({"item0": "TAG0"}), "differs only in case"),
        (lambda pool: pool.select_next(strategy="entropy"), "no strategy 'entropy'"),
        (lambda pool: pool.classify(balanced=True), "do not apply"),
    ],
)
def test_invalid_input_is_refused_and_changes_nothing(tags, call, message):
    tags.set_labels(FIRST_ANSWERS)
    with pytest.raises(InvalidInputError, match=message):
        call(tags)
    assert tags.labels() == FIRST_ANSWERS


def test_a_bundle_without_the_graphs_refuses_only_tags():
    bundle = open_bundle(None)
    signatures = {name: s for name, s in bundle.manifest.signatures.items() if not name.startswith("tags.")}
    bundle = dataclasses.replace(bundle, manifest=bundle.manifest.__replace__(signatures=signatures))
    client = Client(
        Service(Engine(bundle, BundleSessions(bundle), Embedder(bundle, "cpu")), open_store(None))
    )
    assert client.select_next(VECTORS)
    with pytest.raises(PreconditionError, match="no multi-label graphs"):
        client.select_next(VECTORS, multi_label=True)


def test_probabilities_stay_calibrated_beyond_the_support_limit(local_client):
    rng, rates = np.random.default_rng(0), np.array([0.3, 0.05, 0.03, 0.03])
    has_tag = rng.random((6000, len(rates))) < rates
    vectors = rng.standard_normal((len(has_tag), 32)) + 2.2 * has_tag @ np.eye(len(rates), 32)
    pool = local_client.pool(uuid.uuid4().hex, multi_label=True)
    pool.add({str(row): vector for row, vector in enumerate(vectors)})
    pool.set_labels({str(row): [f"tag{n}" for n in np.flatnonzero(has_tag[row])] for row in range(4000)})
    predictions = pool.classify(ids=[str(row) for row in range(4000, 6000)])
    probabilities = np.array([list(p.probabilities.values()) for p in predictions])
    np.testing.assert_allclose(probabilities.sum(0), has_tag[4000:].sum(0), rtol=0.3)
    session = onnxruntime.InferenceSession(pool.export_classifier())
    (exported,) = session.run(["probabilities"], {"embeddings": vectors[4000:].astype(np.float32)})
    np.testing.assert_allclose(exported, probabilities, atol=2e-3)


def test_a_class_with_a_separator_stays_usable_once_the_pool_has_had_it(local_pool):
    first, second, third = list(VECTORS)[:3]
    local_pool.add(VECTORS)
    local_pool.set_labels({first: "a;b"}, case_sensitive=True)
    local_pool.set_labels({first: "c"})
    local_pool.reject_labels({second: "a;b"})
    local_pool.set_labels({third: "a;b"})
    assert local_pool.labels() == {first: "c", third: "a;b"}
