"""Tests of the result rows of a real pool, with and without an audit."""

import pytest

from sdk.core.errors import PreconditionError
from sdk.core.labels import BULK, IMPORTED
from serving.formats.writers.results import iter_result_rows
from tests.support.helpers import generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs(classes=3, each=12)


@pytest.fixture
def labelled_pool(pool):
    """Return a pool in which `class2` has no label yet, so that labelling it changes predictions."""
    pool.add_embeddings(list(VECTORS), list(VECTORS.values()))
    pool.set_labels({i: label for i, label in select_first_labels(TRUTH).items() if label != "class2"})
    pool.set_labels({"0-1": "class0"}, method=IMPORTED)
    pool.set_labels({"1-1": "class1"}, method=BULK)
    return pool


def get_rows(pool, **options):
    rows = list(iter_result_rows(pool, **options))
    assert len(rows) == len({row.id for row in rows}) == len(pool)
    return {row.id: row for row in rows}


def get_labels(pool, **options):
    return {item_id: row.label for item_id, row in get_rows(pool, **options).items()}


@pytest.mark.parametrize("has_draws", [False, True])
def test_rows_state_their_source_and_verification(labelled_pool, has_draws):
    if has_draws:
        labelled_pool.audit().draw(1)
    rows = get_rows(labelled_pool)
    assert [
        (rows[i].source, rows[i].verified, rows[i].model_guess) for i in ("0-0", "0-1", "1-1", "0-2")
    ] == [
        ("person", True, ""),
        ("person", False, ""),
        ("bulk", False, "class1"),
        ("model", False, "class0"),
    ]


def test_audited_labels_replace_predictions_once_there_are_draws(labelled_pool):
    pool, audit = labelled_pool, labelled_pool.audit()
    pool.set_labels({"2-0": "class2", "2-1": "class2"})
    predictions = {prediction.id: prediction for prediction in pool.classify()}
    current = pool.labels() | {item_id: prediction.label for item_id, prediction in predictions.items()}
    assert get_labels(pool) == current != audit.results() == get_labels(pool, audited=True)

    audit.draw(1)
    assert get_labels(pool) == audit.results()
    assert get_labels(pool, balanced=True)["2-5"] == get_labels(pool, head="prototype")["2-5"] == "class2"
    rows = get_rows(pool)
    assert rows["0-5"].confidence == pytest.approx(predictions["0-5"].confidence, abs=1e-4)
    assert rows["2-5"].model_guess == rows["2-5"].label != "class2"
    assert rows["2-5"].confidence <= predictions["2-5"].probabilities[rows["2-5"].label] + 1e-4
    assert get_labels(pool, threshold=0.5)["2-5"] == ""


def test_item_that_the_audit_lacks_gets_the_current_prediction(labelled_pool):
    labelled_pool.audit().draw(1)
    labelled_pool.add_embeddings(["new"], [VECTORS["1-5"] + 0.01])
    assert get_labels(labelled_pool)["new"] == "class1"


def test_unverified_label_given_after_the_freeze_agrees_with_the_audit(labelled_pool):
    (audit := labelled_pool.audit()).draw(1)
    labelled_pool.set_labels({"0-5": "class1", "0-6": "class0"}, method=BULK)
    assert get_labels(labelled_pool) == labelled_pool.labels() | audit.results()


def test_item_with_every_class_rejected_has_an_empty_label(labelled_pool):
    for name in ("class0", "class1"):
        labelled_pool.reject_labels({"2-5": name})
    row = get_rows(labelled_pool)["2-5"]
    assert (row.label, row.model_guess, row.source) == ("", "", "model")


def test_audited_results_require_an_audit(labelled_pool):
    with pytest.raises(PreconditionError, match="no audit"):
        iter_result_rows(labelled_pool, audited=True)
