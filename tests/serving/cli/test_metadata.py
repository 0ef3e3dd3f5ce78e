"""Tests of `--metadata`, `--where` and `--group-by`."""

import json
import shutil
import uuid

import pytest

from sdk.client import Client
from serving.cli.options import ServerOptions
from serving.jobs import opening
from serving.jobs.opening import JobOptions, open_job
from serving.jobs.workspace import open_pool_workspace
from tests.support.helpers import (
    capture_error,
    create_test_image,
    parse_csv,
    run_fewpick,
    write_camera_trap,
    write_labels,
)

LABELS = {"north/ring-00.jpg": "ring", "north/cross-11.jpg": "cross", "north/stripes-22.jpg": "stripes"}


@pytest.fixture
def traps(tmp_path):
    return tmp_path / "traps", write_camera_trap(tmp_path / "traps")


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.csv", LABELS)


@pytest.fixture
def metadata(traps, tmp_path):
    rows = [f"{i},{i[0].upper()}1,{number},{i[:-5]}" for number, i in enumerate(traps[1])]
    (path := tmp_path / "metadata.csv").write_text("\n".join(["id,site,depth,sequence", *rows]))
    return path


def read_rows(*arguments):
    return {row["id"]: row for row in parse_csv(run_fewpick(*arguments).stdout)}


def read_metadata(options):
    with open_job(options) as job:
        job.embed_all()
        return {item.id: item.metadata for item in job.pool.list_items() if not item.outside}


def test_results_have_automatic_and_declared_metadata_and_follow_filters(traps, labels, metadata, tmp_path):
    (directory, truth), job = traps, tmp_path / "job.fewpick"
    rows = read_rows("classify", directory, "--job", job, "--labels", labels, "--metadata", metadata)
    expected = {"directory": "south", "time": "2026-05-02T03:00:04", "camera": "Trap T1", "site": "S1"}
    assert expected.items() <= rows["south/ring-32.jpg"].items()
    assert read_rows("classify", job, "--where", "site=S1", "--where", "time=2026-05-02") == {
        i: row for i, row in rows.items() if i.startswith("south/ring-3")
    }
    assert read_rows("select", job, "-n", 99, "--where", "depth=8..10").keys() == set(list(truth)[9:11])
    matches = read_rows("search", job, directory / "north/ring-00.jpg", "--where", "directory=south")
    assert matches.keys() == {i for i in truth if i.startswith("south/")}
    assert "the keys are: camera, depth, directory" in capture_error("select", job, "--where", "sight=S1")


def test_a_burst_is_picked_and_answered_once_and_one_frame_can_be_corrected(traps, labels, tmp_path):
    (directory, truth), job = traps, tmp_path / "job.fewpick"
    picks = read_rows("select", directory, "--job", job, "--group-by", "burst", "-n", 99)
    assert sorted(item_id[:-5] for item_id in picks) == sorted({item_id[:-5] for item_id in truth})
    saved = read_rows("labels", directory, "--job", job, "--labels", labels)
    assert {i: row["label"] for i, row in saved.items()} == dict(list(truth.items())[:9])
    correction = write_labels(tmp_path / "correction.csv", {"north/ring-02.jpg": "cross"})
    rows = read_rows("classify", directory, "--job", job, "--labels", correction)
    assert [rows[f"north/ring-0{frame}.jpg"]["label"] for frame in range(3)] == ["ring", "ring", "cross"]
    assert len({rows[f"south/cross-1{frame}.jpg"]["confidence"] for frame in range(3)}) == 1
    assert len(read_rows("select", job, "--group-by", "", "-n", 99)) == 15


def test_a_frame_that_arrives_later_joins_its_burst(traps, tmp_path):
    options = JobOptions(traps[0], tmp_path / "job.fewpick", group_key="burst")
    shutil.move(traps[0] / "north/ring-00.jpg", tmp_path)
    read_metadata(options)
    shutil.move(tmp_path / "ring-00.jpg", traps[0] / "north")
    bursts = {
        i: values["burst"] for i, values in read_metadata(JobOptions(traps[0], options.job_path)).items()
    }
    assert (len(set(bursts.values())), bursts["north/ring-00.jpg"]) == (8, bursts["north/ring-02.jpg"])


def test_a_group_key_must_exist(shapes):
    assert "needs capture times" in capture_error("select", shapes[0], "--group-by", "burst")
    assert "the keys are: directory" in capture_error("select", shapes[0], "--group-by", "sequence")


def test_declared_metadata_wins_and_follows_moved_and_replaced_files(traps, metadata, tmp_path):
    directory, job_path = traps[0], tmp_path / "job.fewpick"
    (override := tmp_path / "override.csv").write_text("id,camera\nnorth/ring-00.jpg,second\n")
    read_metadata(JobOptions(directory, job_path, metadata_paths=[metadata, override]))
    (directory / "north/ring-00.jpg").rename(directory / "south/moved.jpg")
    create_test_image("cross", 99).save(directory / "north/ring-01.jpg")
    values = read_metadata(JobOptions(directory, job_path))
    assert {"directory": "south", "site": "N1", "camera": "second"}.items() <= values[
        "south/moved.jpg"
    ].items()
    assert values["north/ring-01.jpg"].keys() == {"directory", "site", "depth", "sequence"}


@pytest.mark.parametrize(
    ("options", "where", "expected_count"),
    [({}, {"site": "S1"}, 4), ({}, {"time": {"gte": "2026-05-02"}}, 4), ({"group_key": "sequence"}, None, 6)],
)
def test_a_sample_has_matching_items_and_whole_groups(
    traps, metadata, options, where, expected_count, monkeypatch
):
    monkeypatch.setattr(opening, "compute_sample_size", lambda *_: 4)
    with open_job(JobOptions(traps[0], metadata_paths=[metadata], **options), filter_keys=where or ()) as job:
        job.embed_sample(1, where)
        embedded_ids = {i for i, item in opening.read_all_items(job.store, job.pool.name).items() if item.key}
        assert len(embedded_ids) == expected_count
        assert embedded_ids <= {item.id for item in job.pool.list_items(where=where)}
        assert len(job.pool.list_items(where={"site": "N1"})) == 12


def test_the_audit_and_the_report_show_a_bad_site(traps, labels, metadata, tmp_path):
    (directory, truth), job = traps, tmp_path / "job.fewpick"
    metadata.write_text(metadata.read_text().replace("S1", "<b>S1"))
    draws = read_rows("audit", directory, "--job", job, "--labels", labels, "--metadata", metadata, "-n", 99)
    answers = {i: truth[i] if i.startswith("north") else "other" for i in draws}
    options = "--labels", write_labels(tmp_path / "answers.csv", answers), "--by", "site"
    lines = run_fewpick("audit", job, "-n", 0, *options).stderr.splitlines()
    assert [(line.partition(":")[0], line.partition("; ")[2]) for line in lines[-2:]] == [
        ("site=<b>S1", "12 of 12 draws wrong"),
        ("site=N1", "0 of 12 draws wrong"),
    ]
    run_fewpick("report", job, "--out", report := tmp_path / "report.html")
    assert all(text in report.read_text() for text in ("By site", "<td>&lt;b&gt;S1</td>", "12 of 12"))


def test_a_job_file_keeps_hints_as_its_results(shapes, tmp_path):
    (hints := tmp_path / "hints.csv").write_text("id,hint,hint_score\nring/ring-0.png,circle,0.9\n")
    run_fewpick("select", shapes[0], "--job", job := tmp_path / "job.fewpick", "--metadata", hints)
    row = read_rows("classify", job)["ring/ring-0.png"]
    assert (row["label"], row["source"]) == ("circle", "model")


def test_the_page_opens_a_grouped_pool_of_tags_with_every_member(traps, labels, metadata, server):
    options = JobOptions(
        traps[0], label_paths=[labels], multi_label=True, metadata_paths=[metadata], group_key="sequence"
    )
    with open_pool_workspace(
        api := ServerOptions(server=server.address).connect(), uuid.uuid4().hex, options, ""
    ) as workspace:
        assert Client(api).pool(workspace.pool_name).labels() == {
            i: [label] for i, label in list(traps[1].items())[:9]
        }


def test_a_pool_takes_metadata_and_groups(traps, labels, metadata, server):
    def run_pool_command(action, *arguments):
        return run_fewpick("pool", action, name, *arguments, "--server", server.address).stdout

    name = uuid.uuid4().hex
    run_pool_command("add", traps[0], "--group-by", "burst")
    run_pool_command("label", labels)
    assert json.loads(run_pool_command("describe"))["labelled"] == 9
    run_pool_command("set-metadata", "--metadata", metadata)
    picks = parse_csv(run_pool_command("select", "-n", 99, "--where", "site=N1"))
    assert [row["id"][:-5] for row in picks] == ["north/ring-3"]
