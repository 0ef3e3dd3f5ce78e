"""Tests of `--multi-label`."""

import json
import uuid

import pytest

from tests.support.helpers import capture_error, parse_csv, run_fewpick, write_labels, write_scenes


@pytest.fixture
def scenes(tmp_path):
    return tmp_path / "scenes", write_scenes(tmp_path / "scenes")


@pytest.fixture
def labels(scenes, tmp_path):
    answers = {i: ";".join(tags) or "[]" for i, tags in scenes[1].items() if "-3" not in i}
    return write_labels(tmp_path / "labels.csv", answers)


def read_tags(text):
    return {row["id"]: [*filter(None, row["label"].strip("[]").split(";"))] for row in parse_csv(text)}


def test_a_job_remembers_that_it_has_tags(scenes, labels, tmp_path):
    (directory, truth), job = scenes, tmp_path / "job.fewpick"
    assert "--multi-label" in capture_error("classify", directory, "--labels", labels)
    picks = run_fewpick("select", directory, "--job", job, "--labels", labels, "--multi-label").stdout
    assert {row["id"] for row in parse_csv(picks)} == {i for i in truth if "-3" in i}
    for _ in range(2):
        run_fewpick("classify", job, "--out", results := tmp_path / "results.csv")
    assert read_tags(results.read_text()) == truth
    assert read_tags(run_fewpick("labels", job).stdout) == read_tags(labels.read_text())
    rows = parse_csv(run_fewpick("classify", job, "--format", "multi-hot").stdout)
    assert {row["id"]: [tag for tag in ("cross", "ring") if row[tag] == "1"] for row in rows} == truth
    assert json.loads(run_fewpick("describe", job).stdout)["classes"] == {"cross": 6, "ring": 6}
    assert len(parse_csv(run_fewpick("review", job).stdout)) == 12
    run_fewpick("report", directory, "--job", job, "--out", report := tmp_path / "report.html")
    assert "6 labelled<br>2 predicted" in report.read_text()


def test_a_job_with_single_labels_is_not_converted(scenes, tmp_path):
    labels = write_labels(tmp_path / "single.csv", {"ring-0.png": "ring"})
    run_fewpick("labels", scenes[0], "--job", job := tmp_path / "job.fewpick", "--labels", labels)
    capture_error("select", job, "--multi-label")
    assert parse_csv(run_fewpick("labels", job).stdout) == [{"id": "ring-0.png", "label": "ring"}]
    assert "without --multi-label" in capture_error(
        "classify", scenes[0], "--job", job, "--format", "multi-hot"
    )


def test_a_pool_takes_tags(scenes, labels, server):
    pool = uuid.uuid4().hex, "--server", server.address
    run_fewpick("pool", "add", *pool, scenes[0], "--multi-label")
    assert "12 labelled" in run_fewpick("pool", "label", *pool, labels).stderr
    assert read_tags(run_fewpick("pool", "classify", *pool).stdout) == scenes[1]
