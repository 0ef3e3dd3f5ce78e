"""Tests that the same calls give the same results through `Client`, `AsyncClient` and `LocalClient`."""

import asyncio
import inspect
import time
from pathlib import Path

import numpy as np
import pytest

from sdk.client import AsyncAudit, AsyncClient, AsyncPool, Client, Disagreement, RevokedStep
from sdk.core.errors import ConflictError, InvalidInputError, NotFoundError, PreconditionError
from serving.local import LocalClient
from serving.rpc.launch import launch_server
from tests.support.helpers import create_test_image, generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs()


class BlockingAdapter:
    """Exposes the blocking interface for an asyncio client, pool or audit."""

    def __init__(self, wrapped):
        self._wrapped = wrapped

    def __getattr__(self, name):
        def call_blocking_method(*args, **kwargs):
            result = attribute(*args, **kwargs)
            result = asyncio.run(result) if inspect.isawaitable(result) else result
            return BlockingAdapter(result) if isinstance(result, AsyncPool | AsyncAudit) else result

        attribute = self.model().space if name == "space" else getattr(self._wrapped, name)
        return call_blocking_method if callable(attribute) else attribute

    def __len__(self):
        return self.size()


@pytest.fixture(scope="module", params=["grpc", "asyncio", "memory", "disk"])
def client(request, server, tmp_path_factory):
    tested_client = {
        "grpc": lambda: Client(server.address),
        "asyncio": lambda: BlockingAdapter(AsyncClient(server.address)),
        "memory": LocalClient,
        "disk": lambda: LocalClient(data=tmp_path_factory.mktemp("data")),
    }[request.param]()
    yield tested_client
    tested_client.close()


@pytest.fixture
def labelled_pool(pool):
    pool.add(VECTORS)
    pool.set_labels(select_first_labels(TRUTH))
    return pool


def test_pool_results_match_inline_results(labelled_pool, client):
    labels = select_first_labels(TRUTH)
    assert (len(labelled_pool), labelled_pool.labels()) == (100, labels)
    assert labelled_pool.select_next(5) == client.select_next(VECTORS, labels, 5)
    assert labelled_pool.classify() == client.classify(VECTORS, labels)
    assert labelled_pool.classify({"new": VECTORS["2-9"] * 2})[0].label == "class2"
    assert labelled_pool.name in [pool.name for pool in client.pools()]


def test_unwritten_pool_is_empty_and_selection_raises(pool):
    assert (len(pool), pool.labels()) == (0, {})
    with pytest.raises(NotFoundError, match="no pool"):
        pool.select_next()


def test_history_records_changes_and_invalid_write_is_atomic(labelled_pool):
    labelled_pool.set_labels({"0-0": "other"}, annotator="second look")
    labelled_pool.remove_labels(["0-0"])
    with pytest.raises(NotFoundError, match="nowhere"):
        labelled_pool.set_labels({"0-1": "class0", "nowhere": "class0"})
    changes = [(change.label, change.annotator) for change in labelled_pool.history() if change.id == "0-0"]
    assert changes == [("class0", ""), ("other", "second look"), ("", "")]
    assert labelled_pool.labels().keys() == {"1-0", "2-0", "3-0"}


@pytest.mark.parametrize(
    "delete_label",
    [
        lambda pool, force: pool.remove(["0-0"], force=force),
        lambda pool, force: pool.add({"0-0": VECTORS["1-1"]}, replace=True, force=force),
        lambda pool, force: pool.delete(force=force),
    ],
    ids=["remove", "replace", "delete"],
)
def test_deleting_a_label_requires_force(labelled_pool, delete_label):
    with pytest.raises(PreconditionError, match="`force`"):
        delete_label(labelled_pool, False)
    assert "0-0" in labelled_pool.labels()
    delete_label(labelled_pool, True)
    assert "0-0" not in labelled_pool.labels()


def test_changing_content_requires_replace(labelled_pool):
    assert (labelled_pool.add(VECTORS).added, labelled_pool.add(VECTORS).unchanged) == (0, 100)
    with pytest.raises(ConflictError, match="'0-7'"):
        labelled_pool.add({"0-7": VECTORS["3-1"]})
    labelled_pool.add({"0-7": VECTORS["3-1"]}, replace=True)
    assert len(labelled_pool) == 100
    assert {p.id: p.label for p in labelled_pool.classify()}["0-7"] == "class3"


def test_skipped_and_removed_images_are_not_selected(labelled_pool):
    first, second = (pick.id for pick in labelled_pool.select_next(2))
    labelled_pool.skip([first])
    labelled_pool.remove([second])
    assert {
        pick.id for pick in labelled_pool.select_next(200)
    } == VECTORS.keys() - labelled_pool.labels().keys() - {
        first,
        second,
    }
    labelled_pool.skip([first], undo=True)
    assert len(labelled_pool.select_next(200)) == 95


def test_unreadable_images_are_reported_and_others_are_added(pool):
    images = {"good": create_test_image("ring", 0), "bad": b"text", "missing": "no/such/file.png"}
    assert pool.add(images).failures.keys() == {"bad", "missing"}
    assert len(pool) == 1


def test_image_matches_its_stored_embedding(pool, client):
    pool.add_embeddings(["a"], client.embed([create_test_image("ring", 0)]), space=client.space)
    with pytest.raises(ConflictError):
        pool.add(
            {
                "a": create_test_image("ring", 0).rotate(
                    10, fillcolor=create_test_image("ring", 0).getpixel((0, 0))
                )
            }
        )
    assert pool.add({"a": create_test_image("ring", 0)}).unchanged == 1


def test_pool_rejects_embeddings_of_another_space(labelled_pool):
    for images in ({"0-1": create_test_image("ring", 0)}, {"narrow": [1.0, 2.0]}):
        with pytest.raises(PreconditionError, match="space is own/32"):
            labelled_pool.add(images)
    with pytest.raises(InvalidInputError, match="not own/32"):
        labelled_pool.classify({"narrow": [1.0, 2.0]})


def test_reserved_picks_are_pending_until_they_expire(pool):
    pool.add(VECTORS)
    first, second = pool.select_next(2, reserve=600), pool.select_next(2, reserve=0.05)
    assert len({TRUTH[pick.id] for pick in first + second}) == 4
    time.sleep(0.1)
    assert pool.select_next(2) == second


def test_results_match_the_grpc_client_and_have_builtin_types(client, server):
    def collect_results(tested_client):
        labels = select_first_labels(TRUTH, 2)
        picks = tested_client.select_next(VECTORS, labels, 5, skip=["0-9"], pending=["1-9"], all_scores=True)
        predictions = tested_client.classify(VECTORS, labels, prototypes=True)
        prototypes = {name: row.tolist() for name, row in predictions.prototypes.items()}
        extras = picks.scores, picks.estimated_accuracy, predictions.classes, predictions[0].probabilities
        return (
            picks,
            predictions,
            prototypes,
            extras,
            tested_client.review_labels(VECTORS, labels),
            tested_client.model(),
        )

    with Client(server.address) as reference:
        assert collect_results(client) == collect_results(reference)
    assert (type(client.model().strategies), type(client.model().limits)) == (list, dict)


def test_in_place_vector_change_is_detected(client):
    vectors, labels = {i: row.copy() for i, row in VECTORS.items()}, select_first_labels(TRUTH)
    assert client.classify(vectors, labels)[0].label == "class0"
    vectors["0-1"][:] = vectors["3-1"]
    assert client.classify(vectors, labels)[0].label == "class3"


def test_pool_items_are_classified_by_id(labelled_pool):
    assert [(p.id, p.label) for p in labelled_pool.classify(ids=["3-4", "0-0"])] == [
        ("3-4", "class3"),
        ("0-0", "class0"),
    ]
    assert labelled_pool.classify(ids=[]) == []
    with pytest.raises(NotFoundError, match="nowhere"):
        labelled_pool.classify(ids=["nowhere"])


def test_whitespace_and_unicode_variants_are_one_class(labelled_pool, client):
    labels = {"0-1": "caf\u00e9 noir", "0-2": " cafe\u0301  noir\t", "0-3": "caf\u00e9\u00a0noir\u200b"}
    labelled_pool.set_labels(labels)
    assert labelled_pool.describe().classes["caf\u00e9 noir"] == 3
    assert client.classify(VECTORS, labels).classes == ["caf\u00e9 noir"]
    for blank in (" ", "\0"):
        with pytest.raises(InvalidInputError, match=r"blank|control"):
            labelled_pool.set_labels({"0-1": blank})


def test_case_only_variant_requires_case_sensitive(labelled_pool, client):
    with pytest.raises(InvalidInputError, match="'Class0' differs only in case from 'class0'"):
        labelled_pool.set_labels({"0-1": "Class0", "0-2": "class0"})
    assert labelled_pool.labels() == select_first_labels(TRUTH)
    labelled_pool.set_labels({"0-1": "Class0"}, case_sensitive=True)
    labelled_pool.set_labels({"0-2": "Class0", "1-0": "CLASS1"})  # the second corrects its class's only label
    assert labelled_pool.describe().classes == {
        "CLASS1": 1,
        "Class0": 2,
        "class0": 1,
        "class2": 1,
        "class3": 1,
    }
    letters = {"0-0": "a", "1-0": "A"}
    for call in (client.select_next, client.classify, client.review_labels, client.export_classifier):
        with pytest.raises(InvalidInputError, match="only in case"):
            call(VECTORS, letters)
        assert len(call(VECTORS, letters, case_sensitive=True))


def test_disagreement_is_reported_until_annotators_agree(labelled_pool):
    def get_dissent():
        return {r.id: (r.label, r.annotator, r.dissent) for r in labelled_pool.review_labels() if r.dissent}

    assert labelled_pool.set_labels({"0-1": "typo", "0-2": "class0"}, annotator="first") == []
    assert labelled_pool.set_labels({"0-1": "class0"}, annotator="first") == []
    disagreements = labelled_pool.set_labels({"0-1": "class1", "0-2": "class0"}, annotator="second")
    assert disagreements == [Disagreement("0-1", "class1", "second", {"first": "class0"})]
    assert get_dissent() == {"0-1": ("class1", "second", {"first": "class0"})}
    assert labelled_pool.set_labels({"0-1": "class0"}, annotator="second") == []
    assert get_dissent() == {}


def test_provenance_records_annotator_and_method(labelled_pool):
    for _ in range(2):
        labelled_pool.set_labels({"0-1": "class0"}, annotator="first", method="bulk")
    provenance = {label.id: (label.annotator, label.method) for label in labelled_pool.provenance()}
    assert (provenance["0-0"], provenance["0-1"], len(labelled_pool.history())) == (
        ("", "picked"),
        ("first", "bulk"),
        5,
    )
    with pytest.raises(InvalidInputError, match="no method 'guessed'"):
        labelled_pool.set_labels({"0-1": "class0"}, method="guessed")


def test_rename_to_an_existing_class_merges(labelled_pool):
    labelled_pool.set_labels({"1-0": "class0"}, annotator="second")
    labelled_pool.rename_label("class2", "Class2 ")
    labelled_pool.rename_label("class0", "class1", annotator="lead")
    assert labelled_pool.describe().classes == {"Class2": 1, "class1": 2, "class3": 1}
    assert [(c.id, c.annotator, c.method) for c in labelled_pool.history()[-2:]] == [
        ("0-0", "lead", "renamed"),
        ("1-0", "lead", "renamed"),
    ]
    assert not any(review.dissent for review in labelled_pool.review_labels())
    assert labelled_pool.classify().classes == ["Class2", "class1", "class3"]
    with pytest.raises(InvalidInputError, match="only in case"):
        labelled_pool.rename_label("class3", "class2")
    with pytest.raises(NotFoundError, match="no class 'class0'"):
        labelled_pool.rename_label("class0", "other")


def get_item(pool, item_id):
    (item,) = pool.list_items(ids=[item_id])
    return item


def get_predicted_labels(pool):
    return {prediction.id: prediction.label for prediction in pool.classify()}


def test_rejected_class_is_not_predicted_and_the_item_stays_unlabelled(labelled_pool):
    assert get_predicted_labels(labelled_pool)["0-1"] == "class0"
    labelled_pool.reject_labels({"0-1": "class0"}, annotator="first")
    assert get_predicted_labels(labelled_pool)["0-1"] in {"class1", "class2", "class3"}
    assert (get_item(labelled_pool, "0-1").rejected, labelled_pool.labels()) == (
        ["class0"],
        select_first_labels(TRUTH),
    )
    assert "0-1" in [pick.id for pick in labelled_pool.select_next(200)]
    entry = labelled_pool.history()[-1]
    assert (entry.id, entry.label, entry.annotator, entry.method) == ("0-1", "class0", "first", "rejected")


def test_rejecting_the_current_label_removes_it_and_an_invalid_rejection_is_atomic(labelled_pool):
    with pytest.raises(NotFoundError, match="nowhere"):
        labelled_pool.reject_labels({"0-0": "class0", "nowhere": "class0"})
    assert labelled_pool.labels() == select_first_labels(TRUTH)
    labelled_pool.reject_labels({"0-0": "class0"})
    assert labelled_pool.labels().keys() == {"1-0", "2-0", "3-0"}


@pytest.mark.parametrize(("reject", "expected_rejections"), [("", []), ("class0", ["class0"])])
def test_remove_class_removes_its_labels_in_one_step(labelled_pool, reject, expected_rejections):
    labelled_pool.set_labels({"1-1": "other", "2-1": "other"})
    labelled_pool.remove_class("other", reject=reject, annotator="lead")
    assert labelled_pool.labels() == select_first_labels(TRUTH)
    assert [item.rejected for item in labelled_pool.list_items(ids=["1-1", "2-1"])] == [
        expected_rejections
    ] * 2
    with pytest.raises(NotFoundError, match="no class 'missing'"):
        labelled_pool.remove_class("missing")
    labelled_pool.undo("lead")
    assert labelled_pool.describe().classes["other"] == 2


def test_undo_revokes_only_the_annotators_own_step(labelled_pool):
    labels = dict.fromkeys(["0-1", "0-2"], "class0")
    for annotator in ("first", "second"):
        labelled_pool.set_labels(labels, annotator=annotator, method="bulk")
    step = labelled_pool.undo("second")
    assert (type(step), sorted(step.ids)) == (RevokedStep, ["0-1", "0-2"])
    assert "class0" in step.description
    assert labelled_pool.labels() == select_first_labels(TRUTH) | labels
    assert labelled_pool.undo("second") is None
    labelled_pool.undo("first")
    assert labelled_pool.labels() == select_first_labels(TRUTH)


@pytest.mark.parametrize(
    "apply_step",
    [
        lambda pool: pool.set_labels({"0-0": "class1"}, annotator="first"),
        lambda pool: pool.remove_labels(["0-0"], annotator="first"),
        lambda pool: pool.reject_labels({"0-0": "class0"}, annotator="first"),
        lambda pool: pool.rename_label("class0", "class1", annotator="first"),
        lambda pool: pool.skip(["0-1"], annotator="first"),
    ],
    ids=["correction", "removal", "rejection", "merge", "skip"],
)
def test_undo_restores_the_previous_items(labelled_pool, apply_step):
    expected = labelled_pool.list_items()
    apply_step(labelled_pool)
    assert labelled_pool.list_items() != expected
    labelled_pool.undo("first")
    assert labelled_pool.list_items() == expected


def test_list_items_has_every_items_annotations(labelled_pool):
    labelled_pool.set_labels({"0-1": "class0"}, method="bulk")
    labelled_pool.skip(["0-2"])
    items = {item.id: item for item in labelled_pool.list_items()}
    assert items.keys() == VECTORS.keys()
    assert [(i.label, i.method, i.verified, i.skipped) for i in map(items.get, ["0-0", "0-1", "0-2"])] == [
        ("class0", "picked", True, False),
        ("class0", "bulk", False, False),
        ("", "", False, True),
    ]
    assert (type(items["0-0"].rejected), type(items["0-0"].digest)) == (list, bytes)


def test_list_items_filters_by_id_and_revision(labelled_pool, client):
    assert [item.id for item in labelled_pool.list_items(ids=["3-4", "nowhere"])] == ["3-4"]
    assert labelled_pool.list_items(ids=[]) == client.pool("unwritten").list_items() == []
    assert {item.id for item in labelled_pool.list_items(changed_after=0)} == select_first_labels(
        TRUTH
    ).keys()
    revision = labelled_pool.describe().revision
    assert labelled_pool.list_items(changed_after=revision) == []
    labelled_pool.remove_labels(["1-0"])
    assert [(item.id, item.label) for item in labelled_pool.list_items(changed_after=revision)] == [
        ("1-0", "")
    ]


def test_find_audit_returns_the_open_audit_and_changes_nothing(labelled_pool):
    revision = labelled_pool.describe().revision
    assert labelled_pool.find_audit() is None
    assert labelled_pool.describe().revision == revision
    labelled_pool.audit()
    labelled_pool.audit(restart=True)
    labelled_pool.add({"new": VECTORS["0-1"] + 0.1})
    revision = labelled_pool.describe().revision
    audit = labelled_pool.find_audit()
    assert (audit.number, audit.status().uncovered) == (2, 1)
    assert labelled_pool.describe().revision == revision


def test_released_picks_are_selected_again(labelled_pool):
    ids = [pick.id for pick in labelled_pool.select_next(3, reserve=600)]
    assert not set(ids) & {pick.id for pick in labelled_pool.select_next(3)}
    labelled_pool.reserve(ids, 0)
    assert [pick.id for pick in labelled_pool.select_next(3)] == ids


def test_directory_gives_the_ids_of_the_command_line(pool, client, shapes):
    directory, truth = shapes
    images, labels = {i: directory / i for i in sorted(truth)}, {i: truth[i] for i in truth if "-0" in i}
    assert pool.add(directory).added == len(truth)
    assert pool.add(images).unchanged == len(truth)
    assert client.select_next(str(directory), labels, 3) == client.select_next(images, labels, 3)
    assert client.classify(directory, labels) == client.classify(images, labels)
    assert client.review_labels(directory, labels) == client.review_labels(images, labels)
    assert (client.embed(directory) == client.embed(images)).all()


def test_file_and_list_of_paths_give_ids_by_path(pool, client, shapes, monkeypatch):
    monkeypatch.chdir(shapes[0])
    assert pool.add(Path("ring/ring-0.png")).added == 1
    added = pool.add(["./cross/cross-0.png", Path("missing.png")])
    assert (added.added, list(added.failures)) == (1, ["missing.png"])
    pool.set_labels(labels := {"ring/ring-0.png": "ring", "./cross/cross-0.png": "cross"})
    expected = {"cross/cross-0.png": "cross", "ring/ring-2.png": "ring"}
    queries = [Path(name) for name in expected]
    assert {p.id: p.label for p in pool.classify(iter(queries))} == expected
    assert {p.id: p.label for p in client.classify(list(labels), labels, queries)} == expected


def set_true_labels(pool, ids):
    pool.set_labels({image_id: TRUTH[image_id] for image_id in ids})


def test_exhaustive_audit_ends_with_exact_bounds(labelled_pool):
    labelled_pool.set_labels(dict.fromkeys(["1-1", "1-2"], "class0"), method="bulk")
    audit = labelled_pool.audit()
    assert (audit.status().low, audit.status().trusted, audit.results()["1-1"]) == (
        pytest.approx(0.04),
        4,
        "class0",
    )
    while ids := audit.draw(25):
        set_true_labels(labelled_pool, ids)
        status = audit.status()
        assert len(labelled_pool.labels()) / 100 - 0.021 < status.low <= status.estimate <= status.high
    assert (status.low, status.drawn, audit.results()) == (1, 96, TRUTH)
    assert status.wrong >= 2
    assert (status.classes["class1"].count.low, status.classes["class1"].count.high) == (25, 25)
    assert {label.method for label in labelled_pool.provenance()} == {"picked", "audited"}


def test_draws_are_exclusive_and_expired_draws_are_reissued(labelled_pool):
    reserved, expired = labelled_pool.audit().draw(10), labelled_pool.audit().draw(10, reserve=0)
    labelled_pool.skip(expired[:2])
    labelled_pool.set_labels(
        {expired[2]: TRUTH[expired[2]]}, method="bulk"
    )  # a bulk label does not answer a draw
    assert not set(reserved) & set(expired)
    assert labelled_pool.audit().draw(8) == expired[2:]
    set_true_labels(labelled_pool, reserved + expired[2:])
    status = labelled_pool.audit().status()
    assert (status.drawn, status.unanswered) == (20, 2)


def test_only_drawn_answers_are_evidence(labelled_pool):
    audit = labelled_pool.audit()
    set_true_labels(labelled_pool, [i for i in TRUTH if i.endswith(("1", "2", "3"))])
    assert audit.status().low == pytest.approx(len(labelled_pool.labels()) / 100)


def test_audit_reports_uncovered_items_and_earlier_audits(labelled_pool):
    first = labelled_pool.audit()
    set_true_labels(labelled_pool, drawn := first.draw(30))
    low = first.status().low
    labelled_pool.add({"new": VECTORS["0-1"] + 0.1})
    labelled_pool.remove([drawn[0], next(i for i in TRUTH if i not in labelled_pool.labels())], force=True)
    labelled_pool.rename_label("class0", "zero")
    status = first.status(target=0.99)
    assert (status.size, status.uncovered, status.removed, status.unanswered) == (99, 1, 2, 0)
    # At worst, both removed items were correct and the uncovered item is wrong.
    assert (status.low, len(first.results())) == (pytest.approx((100 * low - 2) / 99), 98)
    assert 30 < status.answers_needed <= status.size - len(labelled_pool.labels())
    assert set(first.results().values()) == status.classes.keys() == {"zero", "class1", "class2", "class3"}
    second = labelled_pool.audit(restart=True).status()
    assert (second.size, [(past.number, past.drawn) for past in second.earlier]) == (99, [(1, 30)])
    assert "audit 1, begun" in " ".join(second.statement.split())
    with pytest.raises(PreconditionError, match="no longer"):
        first.draw()


def test_server_reads_a_local_clients_data_directory(tmp_path):
    with LocalClient(data=tmp_path) as local:
        local.pool("p").add_embeddings(["a", "b"], np.eye(2))
        local.pool("p").set_labels({"a": "x"})
        assert local.pool("p").audit().draw(reserve=0) == ["b"]
    with launch_server("--data", tmp_path) as server, Client(server.address) as remote:
        assert remote.pool("p").labels() == {"a": "x"}
        assert (remote.pool("p").audit().number, remote.pool("p").audit().draw()) == (1, ["b"])


def test_metadata_groups_and_tags_work_together(client):
    tags = client.pool("scenes in bursts", multi_label=True)
    tags.add(VECTORS)
    tags.set_metadata({i: {"site": i[0], "burst": index // 5} for index, i in enumerate(TRUTH)})
    tags.set_group_key("burst")
    tags.set_labels({"0-0": ["cars", "trees"], "1-0": ["trees"], "2-0": [], "3-0": []})
    tags.add_labels({"0-5": "cars"})
    assert tags.labels()["0-4"] == ["cars", "trees"]
    assert [pick.id[0] for pick in tags.select_next(9, where={"site": 1})] == []
    assert [pick.id[0] for pick in tags.select_next(9, where={"site": "1"})] == ["1"] * 4
    assert {tuple(p.labels) for p in tags.classify(where={"site": "0"})} == {("cars", "trees")}
    assert [(entry.value, entry.labelled) for entry in tags.list_slices("site")] == [
        (site, 5) for site in "0123"
    ]
    assert tags.audit().results()["1-9"] == ["trees"]
    tags.delete(force=True)
