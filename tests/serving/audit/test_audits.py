"""Tests that an audit's bound covers every item that the job currently has."""

import re
import shutil

import pytest

from tests.support.helpers import (
    generate_blobs,
    parse_csv,
    run_fewpick,
    select_first_labels,
    write_labels,
    write_shapes,
)

VECTORS, TRUTH = generate_blobs()


def answer_draws(pool, count):
    ids = pool.audit().draw(count)
    pool.set_labels({item_id: TRUTH[item_id] for item_id in ids})
    return ids


def parse_lower_bound(result):
    return float(re.search(r"at least\s([\d.]+)%", result.stderr)[1])


@pytest.fixture
def labelled_pool(pool):
    pool.add(VECTORS)
    pool.set_labels(select_first_labels(TRUTH))
    return pool


def test_imported_labels_are_drawn_like_predictions(pool):
    pool.add(VECTORS)
    pool.set_labels({i: label.replace("class0", "class1") for i, label in TRUTH.items()}, method="imported")
    status = (audit := pool.audit()).status(0.9)
    assert (status.low, status.trusted, status.frozen, status.labels_first) == (0, 0, 100, 0)
    assert len(answer_draws(pool, 200)) == 100
    assert (audit.status().low, audit.status().wrong, audit.results()) == (1, 25, TRUTH)


def test_added_items_count_as_wrong_until_draws_cover_them(labelled_pool):
    answer_draws(labelled_pool, 96)
    vectors, _ = generate_blobs(classes=1, each=100, seed=1)
    labelled_pool.add({f"new {i}": vector for i, vector in vectors.items()})
    status = (audit := labelled_pool.find_audit()).status()
    assert (status.low, status.size, status.uncovered) == (0.5, 200, 100)
    ids = audit.draw(30)
    labelled_pool.set_labels(dict.fromkeys(ids, "new"))
    status = audit.status()
    assert (status.low, status.uncovered, status.number, len(audit.results())) == (0.65, 0, 1, 200)
    assert status.high < 0.9


def test_a_later_import_or_rejection_replaces_the_frozen_result(labelled_pool):
    audit = labelled_pool.audit()
    labelled_pool.set_labels({"0-1": "class1"}, method="imported")
    labelled_pool.reject_labels({"0-2": "class0"})
    assert audit.status().uncovered == 2
    results = labelled_pool.audit().results()
    assert (results["0-1"], results["0-2"] != "class0", audit.status().uncovered) == ("class1", True, 0)
    assert sorted(answer_draws(labelled_pool, 200)) == sorted(
        TRUTH.keys() - select_first_labels(TRUTH).keys()
    )
    assert audit.status().low == 1


def test_skipped_draws_are_offered_again_last_and_once_in_a_period(labelled_pool):
    labelled_pool.skip(skipped := (audit := labelled_pool.audit()).draw(2))
    assert not set(skipped) & set(answer_draws(labelled_pool, 94))
    assert audit.draw(5) == skipped
    labelled_pool.skip(skipped)
    assert (audit.draw(5), audit.status().low) == ([], 0.98)


def test_evidence_excludes_undone_answers_and_includes_removed_errors(labelled_pool):
    (item_id,) = (audit := labelled_pool.audit()).draw(1)
    labelled_pool.set_labels({item_id: "other"})
    labelled_pool.undo()
    assert (audit.status().wrong, audit.status().unanswered) == (0, 1)
    labelled_pool.set_labels({item_id: "other"})
    labelled_pool.remove([item_id], force=True)
    assert (audit.status().wrong, audit.status().removed) == (1, 1)


def test_only_a_draws_file_answers_draws_on_import(shapes, tmp_path):
    directory, truth = shapes
    inherited = write_labels(tmp_path / "inherited.csv", truth)
    command = "audit", directory, "--job", tmp_path / "job.fewpick", "--target", 0.99, "--labels"
    first = run_fewpick(*command, inherited, "-n", 24)
    assert parse_lower_bound(first) == parse_lower_bound(run_fewpick(*command, inherited, "-n", 0)) == 0
    answers = write_labels(
        tmp_path / "answers.csv", {row["id"]: truth[row["id"]] for row in parse_csv(first.stdout)}
    )
    second = run_fewpick(*command, answers, "-n", 0)
    assert (parse_lower_bound(second) == 100, "no answer" in second.stderr) == (True, False)


def test_missing_files_count_as_wrong_and_are_drawn_once_restored(labels, tmp_path):
    def run_audit(*options):
        return run_fewpick("audit", directory, "--job", job, "--target", 1, *options)

    def answer_all_draws(result, name):
        return "--labels", write_labels(
            tmp_path / name, {r["id"]: truth[r["id"]] for r in parse_csv(result.stdout)}
        )

    directory, job = tmp_path / "images", tmp_path / "job.fewpick"
    truth = write_shapes(directory, each=4)
    run_audit("--labels", labels, "-n", 0)
    shutil.move(directory / "ring", tmp_path / "ring")
    partial = run_audit(*answer_all_draws(run_audit(), "round1.csv"))
    assert (parse_lower_bound(partial), "4 missing from the directory" in partial.stderr) == (66.6, True)
    shutil.move(tmp_path / "ring", directory / "ring")
    assert "target of 100.0% is met" in run_audit(*answer_all_draws(run_audit(), "round2.csv")).stderr
