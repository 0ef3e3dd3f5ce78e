"""Tests that pools, jobs, bundles and runs from earlier releases open without data loss."""

import json
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest

from sdk.client import Levels
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.training.run import TrainingRun
from serving.annotations.derivation import rebuild_derived_state
from serving.local import LocalClient
from serving.storage.database import Database
from serving.storage.tables import Tables
from tests.support.helpers import (
    REPOSITORY_ROOT,
    create_test_image,
    encode_tiff,
    generate_blobs,
    parse_csv,
    run_fewpick,
    select_first_labels,
)


@pytest.fixture
def released(tmp_path):
    with zipfile.ZipFile(REPOSITORY_ROOT / "tests/released/format-1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_format_1_pool_migrates_without_data_loss_or_reembedding(released):
    run_fewpick("pool", "backup", released / "copy", "--data", released / "data")
    for directory in ("data", "data", "copy"):
        with LocalClient(data=released / directory) as client:
            pool = client.pool("shapes")
            assert pool.labels() == {"ring-0": "cat", "cross-0": "Cat", "stripes-0": "café"}
            assert [(c.id, c.label, c.annotator, c.method) for c in pool.history()] == [
                ("cross-0", "Cat", "first", ""),
                ("ring-0", "cat", "first", ""),
                ("stripes-0", "dog", "first", ""),
                ("ring-3", "cat", "second", ""),
                ("stripes-0", "cafe\u0301 ", "second", ""),
                ("ring-3", "", "", ""),
                ("stripes-0", "café", "", "renamed"),
            ]
            assert {r.id: r.dissent for r in pool.review_labels() if r.dissent} == {
                "stripes-0": {"first": "dog"}
            }
            picks = {pick.id for pick in pool.select_next(99)}
            assert (len(picks), "cross-1" in picks) == (8, False)
            assert {p.id: p.label for p in pool.classify()}["cross-2"] == "Cat"
            assert pool.classify({"new": create_test_image("ring", 50)})[0].label == "cat"


def test_a_format_2_pool_keeps_its_labels_history_and_open_audit(format_2):
    expected = json.loads((format_2 / "vectors.json").read_text())
    with LocalClient(data=format_2 / "data") as client:
        pool, audit = client.pool("vectors"), client.pool("vectors").find_audit()
        for name, labels in (("provenance", pool.provenance()), ("history", pool.history())):
            assert [list(astuple(label))[:5] for label in labels] == expected[name]
        assert {label.method for label in pool.provenance() if not label.verified} == {"imported", "bulk"}
        assert {r.id: r.dissent for r in pool.review_labels() if r.dissent} == {"0-1": {"first": "class0"}}
        assert (audit.results(), pool.describe().skipped, pool.undo()) == (expected["results"], 1, None)

        # The three imported labels are not assumed to be correct.
        status, stored = audit.status(), expected["status"]
        changed = {"trusted": stored["trusted"] - 3, "low": pytest.approx(stored["low"] - 3 / stored["size"])}
        assert {name: getattr(status, name) for name in stored} == stored | changed
        assert (status.uncovered, len(status.earlier)) == (3, 1)
        results = audit.results()
        pool.set_labels({item_id: results[item_id] for item_id in audit.draw(99)})
        assert audit.status().low == 1


@pytest.mark.parametrize("fixture_name", ["released", "format_2"])
def test_a_migrated_pool_equals_a_replay_of_its_log(request, fixture_name):
    (path,) = (request.getfixturevalue(fixture_name) / "data").glob("*.sqlite")
    with closing(Database.open(path, "WAL")) as database, database.begin_write():
        tables, rows = Tables(database), range(100)
        migrated = tables.items.find_by_rows(rows), tables.annotations.read_annotations(rows)
        rebuild_derived_state(tables)
        assert (tables.items.find_by_rows(rows), tables.annotations.read_annotations(rows)) == migrated


def test_format_2_job_merges_its_wal_and_a_repeated_import_keeps_corrections(format_2):
    job = format_2 / "shapes.fewpick"
    expected = {"cross/cross-0.png": "plus", "ring/ring-0.png": "ring", "ring/ring-1.png": "ring"}
    expected |= {"stripes/stripes-0.png": "stripes"}
    content = job.read_bytes()
    assert {row["id"]: row["label"] for row in parse_csv(run_fewpick("labels", job).stdout)} == expected
    assert job.read_bytes() == content
    audit = run_fewpick("audit", format_2 / "shapes", "--job", job, "--labels", format_2 / "round1.csv")
    assert "Audit 1 of" in audit.stderr
    assert {row["id"]: row["label"] for row in parse_csv(run_fewpick("labels", job).stdout)} == expected
    assert (len(parse_csv(audit.stdout)), list(format_2.glob("shapes.fewpick*"))) == (8, [job])


def test_a_file_of_picks_undoes_no_correction_in_a_format_2_job(format_2):
    lines = (format_2 / "round1.csv").read_text().splitlines()
    rows = [f"{lines[0]},rank,score", *(f"{line},1,0.5" for line in lines[1:])]
    (picks := format_2 / "picks.csv").write_text("\n".join(rows))
    expected = run_fewpick("labels", job := format_2 / "shapes.fewpick").stdout
    result = run_fewpick("labels", job, "--labels", picks)
    assert (result.stdout, "left out 2 labels" in result.stderr) == (expected, True)


def test_a_format_2_audit_does_not_cover_items_that_were_missing_at_their_turn(format_2):
    (path,) = (format_2 / "data").glob("*.sqlite")
    with closing(sqlite3.connect(path)) as connection, connection:
        absent_count = connection.execute(
            """UPDATE frozen SET absent = 1 WHERE answer IS NULL AND row IN (SELECT row FROM images)
            AND position <= (SELECT drawn FROM audits ORDER BY number DESC)"""
        ).rowcount
    with LocalClient(data=format_2 / "data") as client:
        assert client.pool("vectors").find_audit().status().uncovered == 3 + absent_count > 3


def test_both_spellings_in_a_format_1_pool_stay_usable(released):
    with LocalClient(data=released / "data") as client:
        (pool := client.pool("shapes")).set_labels({"ring-1": "cat", "cross-2": "Cat"})
        with pytest.raises(InvalidInputError, match="'CAT'"):
            pool.set_labels({"ring-2": "CAT"})
        pool.rename_label("Cat", "cat")
        assert pool.describe().classes == {"café": 1, "cat": 4}


def test_a_format_1_bundle_serves_in_the_same_space(released, client):
    vectors, truth = generate_blobs()
    with LocalClient(model=released / "bundle") as old:
        assert (old.space, old.model().precision) == (
            client.space.partition("+")[0],
            client.model().precision,
        )
        old_embedding, embedding = (c.embed([create_test_image("ring", 0)])[0] for c in (old, client))
        assert (old_embedding == embedding[: len(old_embedding)]).all()
        assert len({truth[pick.id] for pick in old.select_next(vectors, count=4)}) == 4
        assert all(p.label == truth[p.id] for p in old.classify(vectors, select_first_labels(truth)))
        with pytest.raises(PreconditionError, match="lacks `find`"):
            old.select_next(vectors, select_first_labels(truth), find="class0")
        assert old.review_labels(vectors, select_first_labels(truth, 5) | {"1-3": "class0"})[0].id == "1-3"


@pytest.mark.parametrize(
    ("directory", "space"),
    [
        ("run", "dinov2-224px-a5b1685d7f3a"),
        (REPOSITORY_ROOT / "tests/released/omniglot", "convnet64-28px-667dae603985"),
    ],
    ids=["default", "omniglot"],
)
def test_a_format_1_run_opens_and_keeps_the_name_of_its_space(released, directory, space):
    run = TrainingRun.open(released / directory)
    spec = run.build_backbone_spec(run.load_backbone())
    assert spec.compute_space_name() == space
    assert len(run.load_adaptive_model(spec.views).geometry.view_prior) == spec.views


def test_format_1_pool_keeps_per_image_scaling_until_its_images_are_added_again(released):
    high_bit_depth_images = {
        "deep": encode_tiff(np.asarray(create_test_image("ring", 0).convert("L"), np.uint16) * 16)
    }
    with LocalClient(data=released / "data") as client:
        pool = client.pool("shapes")
        labels, ids = pool.labels(), [*pool.labels(), *(p.id for p in pool.classify())]
        assert pool.add(high_bit_depth_images).added == 1
        assert pool.describe().levels == Levels(per_image=True)
        pool.add(
            high_bit_depth_images
            | {i: create_test_image(i.partition("-")[0], int(i.partition("-")[2])) for i in ids}
        )
        assert (pool.describe().levels, pool.labels()) == (Levels(0, 4095), labels)
