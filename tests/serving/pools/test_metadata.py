"""Tests of metadata, and of the filters and slices that read it, through a server."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.api.requests import Condition
from sdk.core.errors import InvalidInputError, NotFoundError
from serving.pools.conditions import create_value_test
from tests.support.helpers import generate_blobs, select_first_labels

VECTORS, TRUTH = generate_blobs()
METADATA = {
    i: {"site": f"S{n % 3}", "index": n, "time": f"2026-05-{1 + n // 10:02}T06:30:00"}
    for n, i in enumerate(TRUTH)
}


@pytest.fixture
def site_pool(pool):
    pool.add(VECTORS, metadata=METADATA)
    pool.set_labels(select_first_labels(TRUTH))
    return pool


def list_ids(entries):
    return [entry.id for entry in entries]


def test_values_keep_their_types_and_merge_by_key(pool):
    values = {"text": "3", "integer": 2**62 + 1, "number": 3.0, "flag": False, "zero": 0, "'\"$.[é": ""}
    pool.add(VECTORS, metadata={"0-0": {**values, "old": 1}})
    local_time = datetime(2026, 5, 1, 8, tzinfo=timezone(timedelta(hours=2)))
    pool.set_metadata(
        {"0-0": {"old": None, "day": date(2026, 5, 1), "time": local_time, "n": np.int8(4), "x": np.nan}}
    )
    expected = values | {"day": "2026-05-01", "time": datetime(2026, 5, 1, 6, tzinfo=UTC).isoformat(), "n": 4}
    (item,) = pool.list_items(where={"'\"$.[é": ""})
    assert {key: repr(value) for key, value in item.metadata.items()} == {
        k: repr(v) for k, v in expected.items()
    }
    assert pool.describe().metadata_keys == sorted(expected)
    assert [repr(entry.value) for entry in pool.list_slices("flag")] == ["False", "None"]


def test_only_a_change_makes_a_revision_and_filters_follow_it(site_pool):
    revision, matches = site_pool.describe().revision, site_pool.list_items(where={"site": "S0"})
    site_pool.set_metadata(METADATA)
    assert site_pool.describe().revision == revision
    site_pool.set_metadata({"0-0": {"site": "S1"}})
    assert site_pool.list_items(where={"site": "S0"}) == matches[1:]


def test_metadata_survives_replacement_but_not_removal(site_pool):
    site_pool.add({"0-5": VECTORS["3-5"]}, replace=True)
    site_pool.remove(["0-6"])
    site_pool.add({"0-6": VECTORS["0-6"]})
    assert [item.metadata for item in site_pool.list_items(ids=["0-5", "0-6"])] == [METADATA["0-5"], {}]
    assert list_ids(site_pool.list_items(where={"site": None})) == ["0-6"]


@pytest.mark.parametrize(
    ("where", "is_expected"),
    [
        ({"site": "S1"}, lambda n: n % 3 == 1),
        (
            {"site": ["S0", "S2", "none"], "index": {"gt": 50, "lte": 60.5}},
            lambda n: n % 3 != 1 and 50 < n <= 60,
        ),
        ({"time": {"gte": date(2026, 5, 2), "lt": date(2026, 5, 3)}}, lambda n: 10 <= n < 20),
        ({"index": ["7", 8.0, True]}, lambda n: n in (7, 8)),
        ({"site": []}, lambda _n: False),
        ({"site": "S1' OR 1 = 1 --"}, lambda _n: False),
    ],
)
def test_where_confines_every_query(site_pool, where, is_expected):
    expected = [item_id for n, item_id in enumerate(TRUTH) if is_expected(n)]
    unlabelled = [item_id for item_id in expected if not item_id.endswith("-0")]
    assert list_ids(site_pool.list_items(where=where)) == expected
    assert sorted(list_ids(site_pool.search(VECTORS["0-0"], 100, where=where))) == sorted(expected)
    picks = site_pool.select_next(100, where=where, all_scores=True)
    assert sorted(list_ids(picks)) == sorted(picks.scores) == sorted(unlabelled)
    predictions, unfiltered = site_pool.classify(where=where), {p.id: p for p in site_pool.classify()}
    assert list_ids(predictions) == unlabelled
    assert (predictions.estimated_accuracy is None) == (not unlabelled)
    for prediction in predictions:
        assert prediction.probabilities == pytest.approx(unfiltered[prediction.id].probabilities, abs=1e-4)


def test_ids_confine_queries_and_combine_with_where(site_pool):
    ids, where = ["1-3", "1-4", "2-5"], {"site": "S1"}
    site_pool.reject_labels({"0-7": "class1"})
    assert set(list_ids(site_pool.select_next(9, ids=ids, find="class1"))) == set(ids)
    for query in (
        site_pool.classify,
        site_pool.list_items,
        lambda **filters: site_pool.select_next(9, **filters),
    ):
        assert sorted(list_ids(query(ids=ids, where=where))) == ["1-3", "2-5"]
        assert not query(ids=[])
    assert list_ids(site_pool.search(VECTORS["2-1"], 1, ids=ids)) == ["2-5"]


def test_filtered_picks_find_classes_that_exist_only_inside_the_filter(local_pool):
    vectors, truth = generate_blobs(classes=8, each=700)
    is_local = {i: label >= "class5" for i, label in truth.items()}
    kept = [i for i in truth if not is_local[i] or int(i.partition("-")[2]) < 4]
    sites = {i: {"is_new": is_local[i] or i.endswith("7")} for i in kept}
    local_pool.add({i: vectors[i] for i in kept}, metadata=sites)
    local_pool.set_labels({i: label for i, label in select_first_labels(truth, 3).items() if not is_local[i]})
    assert {truth[pick.id] for pick in local_pool.select_next(6, where={"is_new": True})} >= {
        "class5",
        "class6",
        "class7",
    }


def test_slices_and_audit_show_a_bad_site(local_pool):
    vectors, truth = generate_blobs(each=100)
    is_bad = {i: i.endswith(("1", "2")) and i[-2] != "-" for i in truth}
    noise = np.random.default_rng(1).standard_normal((400, 32))
    vectors = {i: row if is_bad[i] else vectors[i] for i, row in zip(truth, noise, strict=True)}
    local_pool.add(vectors, metadata={i: {"site": "bad" if is_bad[i] else "good"} for i in truth})
    local_pool.set_labels(select_first_labels(truth, 3))
    bad, good = local_pool.list_slices("site", estimate=True)
    assert (bad.value, bad.size, bad.labelled, good.size, good.labelled) == ("bad", 72, 0, 328, 12)
    assert bad.estimated_accuracy < good.estimated_accuracy - 0.2

    audit = local_pool.audit()
    frozen, drawn = audit.results(), audit.draw(120)
    local_pool.set_labels({i: truth[i] for i in drawn})
    bad, good = audit.status(by="site").slices
    assert (bad.drawn + good.drawn, good.wrong) == (120, 0)
    assert bad.low < bad.estimate < 0.85 < good.low
    # Removing the errors that were found must not make the rest look right.
    local_pool.remove([i for i in drawn if frozen[i] != truth[i]], force=True)
    results = audit.results()
    accuracy = np.mean([results[i] == truth[i] for i in results if is_bad[i]])
    assert audit.status(by="site").slices[0].low <= accuracy


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.select_next(where={"stie": "S0"}), "the keys are: index, site, time"),
        (lambda pool: pool.classify(where={"index": {"above": 3}}), "gt, gte, lt, lte"),
        (lambda pool: pool.list_items(where="site=S0"), "must be a mapping"),
        (lambda pool: pool.classify({"q": VECTORS["0-0"]}, where={"site": "S0"}), "not both"),
        (lambda pool: pool.set_metadata({"0-0": {"site": ["S0"]}}), "not list"),
        (lambda pool: pool.set_metadata({"0-0": {"site": float("inf")}}), "finite"),
        (lambda pool: pool.set_metadata({"0-0": {"site": 2**63}}), "64-bit"),
        (lambda pool: pool.set_metadata({"0-0": {str(n): n for n in range(254)}}), "257 metadata keys"),
        (lambda pool: pool.add(VECTORS, metadata={"other": {"site": "S0"}}), "not among them"),
    ],
)
def test_invalid_input_is_refused_and_changes_nothing(site_pool, call, message):
    with pytest.raises(InvalidInputError, match=message):
        call(site_pool)
    assert {item.id: item.metadata for item in site_pool.list_items()} == METADATA


def test_unknown_id_is_not_found(site_pool):
    with pytest.raises(NotFoundError, match="nowhere"):
        site_pool.set_metadata({"0-0": {"site": "other"}, "nowhere": {"site": "other"}})
    assert not site_pool.list_items(where={"site": "other"})


NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.floats(
    allow_nan=False, allow_infinity=False, allow_subnormal=False
)


@given(NUMBERS, NUMBERS | st.text() | st.booleans() | st.none())
def test_a_range_and_equality_partition_the_numbers(bound, value):
    for operand in (bound, str(bound)):
        conditions = Condition("key", lt=operand), Condition("key", [operand]), Condition("key", gt=operand)
        is_comparable = type(value) in (int, float, type(operand))
        assert sum(create_value_test(condition)(value) for condition in conditions) == is_comparable


@pytest.mark.parametrize("removed_site", ["good", "bad"])
def test_removed_draws_of_one_slice_are_no_evidence_about_another(local_pool, removed_site):
    vectors, predicted = generate_blobs(classes=2, each=600)
    sites = {i: "other" if int(i[2:]) % 10 == 5 else removed_site for i in predicted}
    is_wrong = {i: int(i[2:]) % 20 == 5 if site == "other" else site == "bad" for i, site in sites.items()}
    local_pool.add(vectors, metadata={i: {"site": site} for i, site in sites.items()})
    local_pool.set_labels(select_first_labels(predicted))
    audit = local_pool.audit()
    drawn = audit.draw(200)
    local_pool.set_labels({i: "class2" if is_wrong[i] else predicted[i] for i in drawn})
    local_pool.remove([i for i in drawn if sites[i] != "other"], force=True)
    (bounds,) = (entry for entry in audit.status(by="site").slices if entry.value == "other")
    accuracy = 1 - sum(is_wrong[i] for i in sites if sites[i] == "other" and i not in drawn) / bounds.size
    assert bounds.low - 0.1 <= accuracy <= bounds.high + 0.1  # the margin makes a chance failure negligible
