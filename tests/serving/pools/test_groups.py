"""Tests of pools with a group key."""

import numpy as np
import pytest

from sdk.api import requests
from sdk.core.errors import InvalidInputError
from tests.support.helpers import generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs(each=24)
GROUPS = {i: f"{i[0]}/{int(i[2:]) // 3}" for i in TRUTH}  # of three members
FIRST_GROUP = "0-0", "0-1", "0-2"


def add_groups(pool, vectors=VECTORS, groups=GROUPS):
    pool.set_group_key("burst")
    pool.add(vectors, metadata={i: {"burst": group} for i, group in groups.items()})
    return pool


def get_labels(pool, ids=FIRST_GROUP):
    return "".join(item.label or "-" for item in pool.list_items(ids=ids))


def test_a_group_is_picked_answered_and_predicted_once(pool):
    picks = add_groups(pool).select_next(6, reserve=600)
    others = pool.select_next(100)
    assert sorted(GROUPS[pick.id] for pick in picks + others) == sorted(set(GROUPS.values()))
    pool.set_labels({pick.id: TRUTH[pick.id] for pick in picks})
    picked_groups = {GROUPS[pick.id] for pick in picks}
    assert pool.labels() == {i: label for i, label in TRUTH.items() if GROUPS[i] in picked_groups}
    assert {review.id for review in pool.review_labels()} == {pick.id for pick in picks}
    predictions = pool.classify()
    assert {p.id: p.label for p in predictions} | pool.labels() == TRUTH
    assert len({(GROUPS[p.id], p.confidence) for p in predictions}) == 32 - 6
    assert predictions.estimated_accuracy == pytest.approx(pool.select_next().estimated_accuracy)
    assert [p.id for p in pool.classify(ids=["3-1", "0-5", "3-0"])] == ["3-1", "0-5", "3-0"]


def test_the_answered_id_corrects_the_group_and_another_id_corrects_itself(local_pool):
    pool = add_groups(local_pool)
    steps = [
        ({"0-1": "a"}, "", "aaa"),
        ({"0-1": "b"}, "", "bbb"),
        ({"0-2": "c"}, "", "bbc"),
        ({"0-2": "d"}, "", "bbd"),
        ({"0-1": "e"}, "", "eed"),
        ({"0-1": "f"}, "item", "efd"),
        ({"0-2": "g"}, "group", "ggg"),
        ({"0-2": None}, "", "---"),
        ({"0-0": "h", "0-1": "i"}, "", "hi-"),
    ]
    for labels, scope, expected in steps:
        pool.set_labels(labels, scope=scope)
        assert get_labels(pool) == expected
    for _, _, expected in reversed(steps[:-1]):
        pool.undo()
        assert get_labels(pool) == expected
    with pytest.raises(InvalidInputError, match="no scope 'all'"):
        pool.set_labels({"0-0": "a"}, scope="all")


def test_a_repeated_answer_keeps_a_member_s_rejection(local_pool):
    add_groups(local_pool).set_labels({"0-0": "a"})
    local_pool.reject_labels({"0-1": "a"})
    local_pool.set_labels({"0-0": "a"}, annotator="second")
    assert get_labels(local_pool) == "a-a"


def test_a_stronger_answer_through_any_member_reaches_the_group(local_pool, local_client):
    add_groups(local_pool).set_labels({i: TRUTH[i] for i in TRUTH if int(i[2:]) % 3 == 0}, method="bulk")
    audit = local_pool.audit()
    local_pool.set_labels({i: TRUTH[i] for i in audit.draw(20)})
    assert audit.status().trusted == 60

    tags = add_groups(local_client.pool(local_pool.name + " tags", multi_label=True))
    tags.add_labels({"0-0": "a"})
    tags.set_labels({"0-2": ["a", "b"]})
    assert tags.labels() == {item_id: ["a", "b"] for item_id in FIRST_GROUP}


def test_an_empty_pool_has_no_picks(local_client):
    for pool in (local_client.pool("empty"), local_client.pool("empty tags", multi_label=True)):
        pool.set_group_key("burst")
        assert not pool.select_next()


def test_rejections_skips_and_tags_reach_the_group(local_pool, local_client):
    pool = add_groups(local_pool)
    pool.set_labels(select_first_labels(TRUTH))
    pool.reject_labels({"0-4": "class0"})
    pool.skip(["0-7"])
    assert "class0" not in {p.label for p in pool.classify(ids=["0-3", "0-4", "0-5"])}
    assert [item.id for item in pool.list_items() if item.skipped] == ["0-6", "0-7", "0-8"]

    tags = add_groups(local_client.pool(pool.name + " tags", multi_label=True))
    tags.set_labels({"0-0": ["a", "b"], "1-0": []})
    tags.reject_labels({"0-1": "b"})
    tags.add_labels({"0-0": "c", "2-0": "c"}, scope="item")
    assert [item.label for item in tags.list_items(ids=FIRST_GROUP)] == ["a;b;c", "a", "a;b"]
    assert [p.probabilities["c"] for p in tags.classify(ids=["2-0", "2-1"])] == [1, 1]
    assert len(tags.select_next(100)) == 30


def test_labels_from_before_the_key_decide_their_groups(local_pool):
    local_pool.add(VECTORS, metadata={i: {"burst": group} for i, group in GROUPS.items() if i != "3-23"})
    local_pool.set_labels(select_first_labels(TRUTH) | {"0-3": "class1"})
    local_pool.reject_labels({"0-5": "class1"})
    local_pool.set_group_key("burst")
    assert [p.label for p in local_pool.classify(ids=["0-4", "0-5"])] == ["class1", "class0"]
    assert len(local_pool.select_next(100)) == 32 - 5 + 1  # the item without the key is its own group
    local_pool.set_group_key(None)
    assert len(local_pool.select_next(100)) == 96 - 5


def test_a_filtered_pick_is_a_member_inside_the_filter(local_pool):
    assert [pick.id for pick in add_groups(local_pool).select_next(5, ids=["1-5"])] == ["1-5"]


def test_a_subject_in_one_frame_decides_the_group(local_pool):
    """Each site has its own background, and a subject appears in one frame of eight."""
    rng = np.random.default_rng(0)
    backgrounds, subjects = 2 * rng.standard_normal((6, 64)), rng.standard_normal((3, 64)) * [[0], [1], [1]]
    vectors, truth = {}, {}
    for burst in range(120):
        site, subject = rng.integers(6), rng.integers(3)
        frames = backgrounds[site] + 0.3 * rng.standard_normal((8, 64))
        frames[rng.integers(8)] += subjects[subject] + 0.5 * bool(subject) * rng.standard_normal(64)
        vectors |= {f"{burst}-{n}": frame for n, frame in enumerate(frames)}
        truth |= {f"{burst}-{n}": f"class{subject}" for n in range(8)}
    pool = add_groups(local_pool, vectors, {i: i.partition("-")[0] for i in vectors})
    for _ in range(3):
        pool.set_labels({pick.id: truth[pick.id] for pick in pool.select_next(10)})
    assert np.mean([p.label == truth[p.id] for p in pool.classify()]) > 0.9


def test_audit_asks_once_for_each_group_and_weights_it_by_size(local_pool):
    vectors, truth = generate_blobs(classes=2, each=150)
    groups = {i: "large" if i[0] == "0" and int(i[2:]) >= 90 else f"{i[0]}/{int(i[2:]) // 2}" for i in truth}
    truth |= {i: "class1" for i, group in groups.items() if group == "large"}  # a fifth, predicted wrongly
    pool = add_groups(local_pool, vectors, groups)
    pool.set_labels(select_first_labels(truth))
    audit = pool.audit()
    first, second = audit.draw(40), audit.draw(40)
    assert len({groups[i] for i in first + second}) == 80
    assert "large" in {groups[i] for i in first + second}
    pool.set_labels({i: truth[i] for i in first + second if groups[i] != "large"})
    assert audit.status().low <= 0.8
    pool.set_labels({i: truth[i] for i in first + second})
    status = audit.status()
    assert (status.unanswered, audit.results()) == (0, truth)
    assert status.drawn > 80
    assert "'burst' were answered together" in " ".join(status.statement.split())


def send_labels(client, pool, labels, **fields):
    return client._session.api.set_labels(requests.SetLabelsRequest(pool=pool.name, labels=labels, **fields))


def test_a_group_s_answer_keeps_a_member_s_own_decision(local_pool, local_client):
    add_groups(local_pool).reject_labels({"0-2": "a"}, scope="item")
    local_pool.set_labels({"0-0": "a"})
    assert get_labels(local_pool) == "aa-"
    local_pool.reject_labels({"0-3": "a"})
    local_pool.set_labels({"0-4": "a"})  # which reverses a decision of the whole group
    assert get_labels(local_pool, ["0-3", "0-4", "0-5"]) == "aaa"

    tags = add_groups(local_client.pool(local_pool.name + " tags", multi_label=True))
    tags.add_labels({"0-2": "b"}, scope="item")
    tags.set_labels({"0-0": ["a"]})
    assert get_labels(tags) == "aab"
    assert tags.classify(ids=["0-2"])[0].labels == ["a", "b"]


def test_a_member_that_was_corrected_alone_no_longer_corrects_the_group(local_pool):
    add_groups(local_pool).set_labels({"0-0": "a"})
    local_pool.set_labels({"0-0": "b"}, scope="item")
    local_pool.set_labels({"0-0": "c"})
    assert get_labels(local_pool) == "caa"


def test_a_new_tag_through_any_member_reaches_the_group(local_client):
    tags = add_groups(local_client.pool("partial answers", multi_label=True))
    tags.add_labels({"0-0": "a"})
    tags.add_labels({"0-1": "b"})
    tags.reject_labels({"0-2": "a"})
    assert [item.label for item in tags.list_items(ids=FIRST_GROUP)] == ["a;b", "a;b", "b"]


@pytest.mark.parametrize("multi_label", [False, True])
def test_an_import_gives_each_listed_member_its_own_row(local_client, multi_label):
    pool = add_groups(local_client.pool(f"import {multi_label}", multi_label=multi_label))
    fields = {"source": "labels.csv", "method": "imported"}
    send_labels(local_client, pool, {"0-0": "a"}, source_digest="1", **fields)
    send_labels(local_client, pool, {"0-0": "b", "0-1": "a"}, source_digest="2", **fields)
    assert get_labels(pool) == "bab"


def test_an_answer_does_not_reach_a_member_that_the_annotator_has_not_seen(local_pool, local_client):
    revision = add_groups(local_pool).describe().revision
    local_pool.add({"0-1": VECTORS["3-0"]}, replace=True)
    local_pool.add({"late": VECTORS["3-1"]}, metadata={"late": {"burst": GROUPS["0-0"]}})
    send_labels(local_client, local_pool, {"0-0": "a"}, scope="group", seen_revision=revision)
    assert local_pool.labels() == {"0-0": "a", "0-2": "a"}


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_shared_answer_is_verified_only_while_the_group_holds(local_client, multi_label):
    pool = add_groups(local_client.pool(f"regrouped {multi_label}", multi_label=multi_label))
    pool.set_metadata({i: {"site": "A"} for i in TRUTH})

    def list_verified_ids():
        return [item.id for item in pool.list_items() if item.verified]

    pool.set_group_key("site")  # a slip
    pool.set_labels({"0-0": "class0"})
    audit = pool.audit()
    assert "95 of the labels that are assumed right" in " ".join(audit.status().statement.split())
    pool.set_group_key(None)
    assert list_verified_ids() == ["0-0"]
    assert audit.status().low <= 0.25
    pool.set_group_key("burst")
    assert list_verified_ids() == list(FIRST_GROUP)
    pool.set_metadata({"0-1": {"burst": "other"}})
    assert list_verified_ids() == ["0-0", "0-2"]
    pool.set_metadata({"0-0": {"burst": "other"}})
    assert list_verified_ids() == ["0-0", "0-1"]
    pool.remove(["0-0"], force=True)
    assert (list_verified_ids(), len(pool.labels())) == (["0-1"], 95)
