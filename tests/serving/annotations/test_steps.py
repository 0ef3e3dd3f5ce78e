"""Tests of undo, rejections, renames and reservations on a server's pool."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import Client
from sdk.core.errors import InvalidInputError, NotFoundError
from serving.local import create_local_engine
from serving.service import Service
from serving.storage.store import PoolStore
from tests.support.helpers import generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs()
LABELS = select_first_labels(TRUTH)


@pytest.fixture
def labelled_pool(pool):
    pool.add(VECTORS)
    pool.set_labels(LABELS, annotator="owner")
    return pool


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield FewpickStub(channel)


def test_undo_keeps_another_annotators_accept_of_the_same_grid(labelled_pool):
    grid = {f"0-{n}": "class0" for n in range(1, 25)}
    for annotator in ("first", "second"):
        labelled_pool.set_labels(grid, annotator=annotator, method="bulk")
    revoked = labelled_pool.undo("second")
    assert (revoked.description, set(revoked.ids)) == ("24 labels of 'class0'", grid.keys())
    assert labelled_pool.undo("second") is None
    assert labelled_pool.labels() == LABELS | grid


def test_undo_of_a_merge_keeps_corrections_and_later_labels(labelled_pool):
    labelled_pool.set_labels({"2-0": "class3"})
    labelled_pool.rename_label("class0", "class1")
    labelled_pool.set_labels({"0-1": "class0", "1-1": "class1"}, annotator="other")
    assert labelled_pool.describe().classes == {"class1": 4, "class3": 2}
    assert labelled_pool.undo().description == "the merge of 'class0' into 'class1'"
    assert labelled_pool.labels() == LABELS | {"2-0": "class3", "0-1": "class0", "1-1": "class1"}


def test_undo_with_a_client_id_revokes_only_that_clients_step(labelled_pool, stub):
    for client_id, item_id in (("one", "0-1"), ("two", "0-2")):
        stub.SetLabels(
            pb.SetLabelsRequest(pool=labelled_pool.name, labels={item_id: "x"}, client_id=client_id)
        )
    assert stub.Undo(pb.UndoRequest(pool=labelled_pool.name, client_id="one")).ids == ["0-1"]
    assert labelled_pool.labels() == LABELS | {"0-2": "x"}


def test_former_name_resolves_to_its_class_until_it_is_reused(labelled_pool, stub):
    labelled_pool.rename_label("class0", "zero")
    labelled_pool.set_labels({"0-1": "class0"})
    assert TRUTH[labelled_pool.select_next(find="class0")[0].id] == "class0"
    assert labelled_pool.describe().classes["zero"] == 2
    stub.SetLabels(pb.SetLabelsRequest(pool=labelled_pool.name, labels={"0-2": "class0"}, reuse_names=True))
    assert [labelled_pool.labels()[i] for i in ("0-1", "0-2")] == ["zero", "class0"]


def test_two_classes_can_swap_names(labelled_pool):
    for old, new in (("class0", "temporary"), ("class1", "class0"), ("temporary", "class1")):
        labelled_pool.rename_label(old, new)
    assert labelled_pool.labels() == LABELS | {"0-0": "class1", "1-0": "class0"}


def test_a_bulk_accept_keeps_another_annotators_correction(labelled_pool, stub):
    labelled_pool.set_labels({"0-1": "class1"}, annotator="second")
    labelled_pool.reject_labels({"0-2": "class0"}, annotator="second")
    labelled_pool.set_labels({"0-3": "class2"}, method="imported")
    grid = dict.fromkeys(["0-1", "0-2", "0-3", "0-4"], "class0")
    request = pb.SetLabelsRequest(pool=labelled_pool.name, labels=grid, method="bulk", keep_existing=True)
    assert stub.SetLabels(request).conflicts == ["0-1", "0-2", "0-3"]
    (disagreement,) = labelled_pool.set_labels(grid, annotator="first", method="bulk")[:1]
    assert (disagreement.label, disagreement.dissent) == ("class1", {"first": "class0"})
    assert [item.label for item in labelled_pool.list_items(ids=grid)] == ["class1", "", "class0", "class0"]


def test_a_rejected_item_stays_open_and_is_predicted_as_another_class(labelled_pool):
    labelled_pool.reject_labels({"0-1": "class0", "1-0": "class1"})
    assert labelled_pool.describe().classes == {"class0": 1, "class2": 1, "class3": 1}
    assert {p.id: p.label for p in labelled_pool.classify()}["0-1"] in ("class2", "class3")
    assert "0-1" in {pick.id for pick in labelled_pool.select_next(100)}
    assert "0-1" not in {pick.id for pick in labelled_pool.select_next(100, find="class0")}
    with pytest.raises(InvalidInputError, match="differs only in case"):
        labelled_pool.reject_labels({"0-2": "Class0"})


def test_class_is_removed_or_converted_to_rejections_in_one_step(labelled_pool):
    labelled_pool.set_labels({"1-1": "other", "2-1": "other"})
    labelled_pool.remove_class("other", reject="class0")
    assert [(i.label, i.rejected) for i in labelled_pool.list_items(ids=["1-1", "2-1"])] == [
        ("", ["class0"])
    ] * 2
    with pytest.raises(NotFoundError, match="no class 'other'"):
        labelled_pool.remove_class("other")
    labelled_pool.undo()
    assert labelled_pool.describe().classes["other"] == 2


def test_an_undone_pick_is_reserved_again(labelled_pool):
    (pick,) = labelled_pool.select_next(reserve=600)
    labelled_pool.set_labels({pick.id: "class0"})
    labelled_pool.undo()
    assert {p.id for p in labelled_pool.select_next(100)} == VECTORS.keys() - LABELS.keys() - {pick.id}


def test_a_retry_reserves_draws_and_undoes_only_once(labelled_pool, stub):
    name, audit = labelled_pool.name, labelled_pool.audit()
    labelled_pool.set_labels({"0-0": "x"}, annotator="owner")
    calls = [
        (stub.SelectNext, pb.SelectNextRequest(pool=name, count=3, reserve_seconds=600, request_id="1")),
        (stub.DrawAudit, pb.DrawAuditRequest(pool=name, count=5, request_id="2")),
        (stub.Undo, pb.UndoRequest(pool=name, annotator="owner", request_id="3")),
    ]
    replies = [call(request) for call, request in calls]
    assert [call(request) for call, request in calls] == replies
    assert (audit.status().drawn, labelled_pool.labels()) == (5, LABELS)


def test_holder_cannot_acquire_or_release_another_holders_reservation(labelled_pool, stub):
    def reserve_items(holder, ids, seconds):
        request = pb.ReserveImagesRequest(pool=labelled_pool.name, ids=ids, seconds=seconds, holder=holder)
        return stub.ReserveImages(request).conflicts

    assert reserve_items("one", ["0-1"], 600) == []
    assert reserve_items("two", ["0-1", "0-2"], 0) == reserve_items("two", ["0-1", "0-2"], 600) == ["0-1"]
    reserve_items("one", ["0-1"], 0)
    assert reserve_items("three", ["0-1", "0-2"], 600) == ["0-2"]


def test_concurrent_reservations_never_overlap(labelled_pool):
    with ThreadPoolExecutor(4) as threads:
        batches = list(threads.map(lambda _: labelled_pool.select_next(5, reserve=600), range(4)))
    assert len({pick.id for batch in batches for pick in batch}) == 20


def test_running_query_does_not_block_writes_and_restarts_after_a_removal(monkeypatch):
    engine, is_running, may_continue = (
        create_local_engine(None, None, "cpu"),
        threading.Event(),
        threading.Event(),
    )
    review = engine.review

    def review_labels_after_pause(snapshot):
        is_running.set()
        assert may_continue.wait(60)
        return review(snapshot)

    monkeypatch.setattr(engine, "review", review_labels_after_pause)
    with Client(Service(engine, PoolStore(None))) as client, ThreadPoolExecutor() as threads:
        (pool := client.pool("pool")).add(VECTORS)
        pool.set_labels(LABELS)
        reviews = threads.submit(pool.review_labels)
        assert is_running.wait(60)
        pool.set_labels({"0-1": "class0"})
        pool.remove(["0-0"], force=True)
        may_continue.set()
        assert {review.id for review in reviews.result()} == pool.labels().keys()


def test_a_blocked_bulk_label_keeps_its_annotators_verified_opinion(labelled_pool):
    labelled_pool.set_labels({"0-5": "class0"}, annotator="first")
    labelled_pool.set_labels({"0-5": "class1"}, annotator="second")
    labelled_pool.set_labels({"0-5": "class2"}, annotator="first", method="bulk")
    assert {r.id: r.dissent for r in labelled_pool.review_labels() if r.dissent} == {
        "0-5": {"first": "class0"}
    }
