"""Tests of the audit's bounds and forecasts, on populations with known errors."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from serving.audit.confidence_sequences import StratifiedSample, bound_marked_count, is_ruled_out
from serving.audit.evidence import AuditEvidence, ClassCounts, DrawnSample
from serving.audit.forecast import forecast_answers, forecast_labels_first
from tests.support.helpers import generate_blobs, select_first_labels


def create_evidence(results, truth, drawn_count, is_answered=True, risks=0.01):
    """Return the evidence of one stratum in this order, whose first `drawn_count` entries are drawn."""
    results, truth = np.array(results), np.array(truth)
    answers = truth * (np.arange(len(truth)) < drawn_count) * is_answered
    is_corrected, zeros = (answers > 0) & (answers != results), np.zeros(drawn_count, int)
    class_ids = (
        results,
        results[is_corrected],
        answers[is_corrected],
        results[answers == 0],
        answers[answers > 0],
    )
    frozen, *counts = (np.bincount(ids, minlength=4) for ids in class_ids)
    sample = DrawnSample(results[:drawn_count], answers[:drawn_count], zeros > 0, zeros)
    strata = np.zeros((answers == 0).sum(), int)
    return AuditEvidence(sample, ClassCounts(frozen[:, None], *counts), 0, 0, strata + risks, strata)


def bound_draws(marks, strata, sizes, is_unknown=False):
    marks = np.array(marks, bool)
    is_unknown = np.broadcast_to(is_unknown, len(marks))
    sample = StratifiedSample(marks & ~is_unknown, is_unknown, np.array(strata), np.array(sizes))
    return bound_marked_count(sample, 0.05)


@pytest.mark.parametrize("marked_count", [3, 20, 150])
def test_true_count_is_rejected_at_about_the_nominal_rate(marked_count):
    rng, population = np.random.default_rng(marked_count), np.arange(1000) < marked_count
    failures = sum(is_ruled_out(marked_count, rng.permutation(population), 1000, 0.05) for _ in range(1000))
    assert 5 <= failures <= 67  # and not so rarely that the bound is uninformative


@pytest.mark.parametrize("marked_counts", [(30, 30, 30), (0, 0, 60), (80, 0, 0)])
def test_a_stratified_bound_holds_as_strata_are_added(marked_counts):
    rng, failures = np.random.default_rng(0), 0
    for _ in range(200):
        marks = np.concatenate([rng.permutation(np.arange(300) < count)[:120] for count in marked_counts])
        failures += any(
            bound_draws(marks[:length], np.arange(length) // 120, [300] * stratum_count)
            < sum(marked_counts[:stratum_count])
            for stratum_count, length in ((1, 120), (2, 240), (3, 300), (3, 360))
        )
    assert failures <= 17  # the 99th percentile of the count at a rate of 5%


def test_proportional_stratification_barely_widens_the_bound():
    marks = np.arange(600) % 50 == 25
    single = bound_draws(marks, [0] * 600, [6000])
    assert single <= bound_draws(marks, np.arange(600) // 30, [300] * 20) <= 1.06 * single
    assert bound_draws(marks, [0] * 600, [6000, 500]) >= single + 500


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=40),
    st.lists(st.integers(0, 70), min_size=3, max_size=3),
    st.integers(0, 39),
)
def test_the_bound_is_feasible_and_an_unknown_draw_never_lowers_it(draws, undrawn_counts, index):
    marks, strata = map(np.array, zip(*draws, strict=True))
    sizes, is_unknown = np.bincount(strata, minlength=3) + undrawn_counts, np.arange(len(draws)) == index
    bound = bound_draws(marks, strata, sizes, is_unknown)
    assert bound_draws(marks, strata, sizes) <= bound <= (marks | is_unknown).sum() + sum(undrawn_counts)


def test_error_free_sample_proves_98_percent_with_about_250_answers():
    bounds = [create_evidence([1] * 10_000, [1] * 10_000, count).bound_accuracy().low for count in (150, 250)]
    assert bounds[0] < 0.98 < bounds[1]


def test_skipping_the_wrong_draws_does_not_raise_the_bound():
    truth = np.array([1, 1, 1, 2] * 250)
    assert create_evidence([1] * 1000, truth, 400, is_answered=truth == 1).bound_accuracy().low < 0.75


@pytest.mark.parametrize("uncovered_count", [0, 300])
def test_class_bounds_contain_the_true_metrics(uncovered_count):
    rng = np.random.default_rng(0)
    truth = rng.choice([1, 2, 3], 2000, p=[0.6, 0.35, 0.05])
    frozen = np.where(rng.random(2000) < 0.1, 1, truth)
    bounds = replace(create_evidence(frozen, truth, 500), uncovered_count=uncovered_count).bound_classes()
    results = np.r_[truth[:500], frozen[500:], [2] * uncovered_count]
    truth = np.r_[truth, [3] * uncovered_count]
    for class_id, (precision, recall, count) in ((i, vars(b).values()) for i, b in bounds.items()):
        hits = ((results == class_id) & (truth == class_id)).sum()
        assert precision.low <= hits / (results == class_id).sum() <= precision.high
        assert recall.low <= hits / (truth == class_id).sum() <= recall.high
        assert count.low <= (truth == class_id).sum() <= count.high
    assert (bounds[1].precision.low > 0.85 > bounds[3].recall.low) == (not uncovered_count)


def test_forecast_approximates_the_actual_answer_count():
    results, truth = [1] * 5000, ([1] * 50 + [2] + [1] * 49) * 50
    needed = forecast_answers(create_evidence(results, truth, 100), 0.975)
    lows = [create_evidence(results, truth, 100 + int(r * needed)).bound_accuracy().low for r in (0.5, 1.3)]
    assert lows[0] < 0.975 <= lows[1]


def test_labelling_first_is_advised_only_if_too_many_errors_are_left():
    results, truth = [1] * 5000, ([1] * 19 + [2]) * 250
    concentrated = create_evidence(results, truth, 100, risks=np.where(np.arange(4900) < 400, 0.5, 0.002))
    assert 0 < forecast_labels_first(concentrated, 0.98) <= 100 < forecast_answers(concentrated, 0.98)
    assert (
        forecast_labels_first(create_evidence(results, truth, 100, risks=0.05), 0.98) > 0
    )  # picks also reduce the other items' errors
    assert forecast_labels_first(concentrated, 0.85) == 0


def test_single_wrong_draw_does_not_trigger_restart_advice():
    evidence = create_evidence([1] * 5000, [2] + [1] * 4999, 20)
    evidence = replace(evidence, counts=evidence.counts._replace(verified=np.array([0, 500, 0, 0])))
    assert forecast_labels_first(evidence, 0.95) == 0


def test_an_audit_starts_from_the_pools_own_estimate(pool):
    vectors, truth = generate_blobs(classes=5, each=120, spread=1.3)
    pool.add(vectors)
    pool.set_labels(select_first_labels(truth, 40))
    errors = (1 - pool.classify().estimated_accuracy) * 400
    assert (1 - pool.audit().status().estimate) * 600 == pytest.approx(errors, rel=0.02)


@pytest.mark.parametrize("stratum_count", [1, 2])
def test_a_bound_on_fractional_marks_holds_and_is_tighter_than_on_whole_ones(stratum_count):
    rng, strata = np.random.default_rng(0), np.arange(200) % stratum_count
    sizes, is_unknown = np.full(stratum_count, 1000 // stratum_count), np.zeros(200, bool)
    wrong_tags = rng.choice([0, 1, 2, 10], 1000, p=[0.72, 0.2, 0.06, 0.02])  # of 10
    samples = [rng.permutation(wrong_tags)[:200] for _ in range(200)]
    bounds = [
        bound_marked_count(StratifiedSample(s / 10, is_unknown, strata, sizes), 0.05, 10) for s in samples
    ]
    assert np.mean(np.array(bounds) < wrong_tags.sum()) <= 0.05
    assert np.median(bounds) < 10 * bound_draws(samples[0] > 0, strata, sizes) / 3
