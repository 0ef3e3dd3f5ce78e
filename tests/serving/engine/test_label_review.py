"""Tests of ReviewLabels."""

from threading import Event

import pytest

from sdk.core.errors import DeadlineError
from sdk.utils.cancellation import cancellation_event
from serving.inference.sessions import Session
from serving.local import LocalClient
from tests.serving.engine.results import compute_accuracy, get_ids
from tests.support.helpers import generate_blobs, select_first_labels


def test_wrong_label_has_the_highest_doubt_and_changes_no_prediction(client):
    vectors, truth = generate_blobs()
    labels = select_first_labels(truth, 5) | {"1-3": "class0"}
    first, second, *_ = client.review_labels(vectors, labels)
    assert (first.id, first.label, first.suggestion) == ("1-3", "class0", "class1")
    assert first.doubt > 0.5 > second.doubt
    assert compute_accuracy(client.classify(vectors, labels), truth) == 1


def test_review_in_folds_ranks_wrong_labels_first_and_suggests_any_class(client):
    vectors, truth = generate_blobs(classes=150, each=8, spread=0.5)
    wrong_labels = {f"{index}-0": f"class{index + 70}" for index in range(12)}
    reviews = client.review_labels(vectors, truth | wrong_labels)
    assert sorted(get_ids(reviews)) == sorted(truth)
    assert {review.id: review.suggestion for review in reviews[:12]} == {i: truth[i] for i in wrong_labels}


def test_each_fold_fits_only_its_classes_and_checks_for_cancellation(monkeypatch):
    run_graph, class_counts, cancelled = Session.run, [], Event()

    def record_fit(session, inputs):
        outputs = run_graph(session, inputs)
        if "odds_wrong" in outputs:
            class_counts.append(inputs["labels"].shape[1])
            if len(class_counts) == 3:
                cancelled.set()
        return outputs

    monkeypatch.setattr(Session, "run", record_fit)
    with cancellation_event.set(cancelled), pytest.raises(DeadlineError):
        LocalClient().review_labels(*generate_blobs(classes=192, each=8))
    assert class_counts == [192, 48, 48]  # the head's fit, then two of the four folds
