"""Tests of job files in commands: copies, read-only storage, repeated imports and changed files."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from pathlib import PurePosixPath, PureWindowsPath

import pytest
from PIL import Image, PngImagePlugin

from sdk.core.errors import ConflictError, StorageError
from serving.jobs.opening import JobOptions, open_job
from serving.storage.database import format_file_uri
from tests.support.helpers import (
    capture_error,
    create_test_image,
    parse_csv,
    run_fewpick,
    write_labels,
    write_shapes,
)


@pytest.fixture
def directory(tmp_path):
    write_shapes(tmp_path / "images", each=4)
    return tmp_path / "images"


@pytest.fixture
def job(directory, labels, tmp_path):
    run_fewpick("classify", directory, "--job", path := tmp_path / "job.fewpick", "--labels", labels)
    return path


def read_stored_labels(job):
    return {row["id"]: row["label"] for row in parse_csv(run_fewpick("labels", job).stdout)}


def classify_directory(directory, job, *options):
    rows = parse_csv(run_fewpick("classify", directory, "--job", job, *options).stdout)
    return {row["id"]: (row["label"], row["source"]) for row in rows}


def test_copying_or_moving_an_open_job_preserves_every_label(directory, job, tmp_path):
    with open_job(JobOptions(directory, job)) as opened:
        opened.pool.set_labels({"ring/ring-1.png": "ring"})
        assert list(tmp_path.glob("job.fewpick*")) == [job]
        assert len(read_stored_labels(shutil.copy(job, tmp_path / "copy.fewpick"))) == 4
        moved = job.rename(tmp_path / "moved.fewpick")
        with pytest.raises(StorageError, match="moved or deleted"):
            opened.pool.set_labels({"ring/ring-2.png": "ring"})
        moved.rename(job)
        opened.pool.set_labels({"ring/ring-2.png": "ring"})
    assert len(read_stored_labels(job)) == 5


def test_a_job_on_read_only_storage_is_read_and_refuses_changes(directory, job, tmp_path):
    (mount_point := tmp_path / "mounted").mkdir()
    if subprocess.run(["mount", "--bind", "-o", "ro", tmp_path, mount_point], check=False).returncode:
        pytest.skip("mounting a read-only directory needs root")
    try:
        create_test_image("ring", 40).save(directory / "new.png")
        assert len(read_stored_labels(mount_point / job.name)) == 3
        assert classify_directory(directory, mount_point / job.name)["new.png"] == ("ring", "model")
        assert "is read-only" in capture_error("unlabel", mount_point / job.name, "ring/ring-0.png")
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_network_share_uri_has_no_authority(tmp_path):
    assert (
        format_file_uri(PureWindowsPath(r"\\host\share\a b.fewpick")) == "file:////host/share/a%20b.fewpick"
    )
    assert format_file_uri(PureWindowsPath(r"C:\jobs\a.fewpick")) == "file:///C:/jobs/a.fewpick"
    uri = format_file_uri(PurePosixPath(f"/{tmp_path}/#1?%.fewpick"))
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.execute("CREATE TABLE t (c)")
    assert [path.name for path in tmp_path.iterdir()] == ["#1?%.fewpick"]


def test_repeated_import_keeps_a_correction_unless_its_row_changed(job, labels, tmp_path):
    def import_file(path):
        result = run_fewpick("labels", job, "--labels", path)
        return {row["id"]: row["label"] for row in parse_csv(result.stdout)}["ring/ring-0.png"], result.stderr

    import_file(correction := write_labels(tmp_path / "correction.csv", {"ring/ring-0.png": "cross"}))
    for path in (labels, shutil.copy(labels, tmp_path / "copy.csv")):
        label, messages = import_file(path)
        assert (label, "left out 1 labels" in messages) == ("cross", True)
    assert import_file(write_labels(correction, {"ring/ring-0.png": "ring"}))[0] == "ring"
    assert "Undid 1 label of 'ring' from correction.csv" in run_fewpick("undo", job).stderr
    assert read_stored_labels(job)["ring/ring-0.png"] == "cross"


def test_replaced_image_has_no_label_until_it_is_restored(directory, job, labels):
    original = (path := directory / "ring/ring-0.png").read_bytes()
    create_test_image("cross", 40).save(path)
    assert classify_directory(directory, job, "--labels", labels)["ring/ring-0.png"] == ("cross", "model")
    path.write_bytes(original)
    assert classify_directory(directory, job)["ring/ring-0.png"] == ("ring", "person")


def test_labels_follow_moved_files_and_survive_edited_metadata(directory, job):
    (directory / "cross").rename(directory / "renamed")
    add_metadata(directory / "ring/ring-0.png")
    add_metadata(directory / "stripes/stripes-0.png")
    run_fewpick("select", directory, "--job", job)
    assert read_stored_labels(job) == {
        "renamed/cross-0.png": "cross",
        "ring/ring-0.png": "ring",
        "stripes/stripes-0.png": "stripes",
    }


def test_missing_files_are_not_counted_and_reading_leaves_the_job_unchanged(directory, job):
    content = job.read_bytes()
    shutil.rmtree(directory / "ring")
    description = json.loads(run_fewpick("describe", directory, "--job", job).stdout)
    assert (description["size"], description["labelled"]) == (8, 2)
    assert len(parse_csv(run_fewpick("labels", directory, "--job", job).stdout)) == 3
    assert job.read_bytes() == content


def test_another_directory_is_refused(job, tmp_path):
    (tmp_path / "other").mkdir()
    create_test_image("ring", 40).save(tmp_path / "other/a.png")
    assert "none of the job's images" in capture_error("select", tmp_path / "other", "--job", job)
    assert len(parse_csv(run_fewpick("classify", job).stdout)) == 12


@pytest.mark.parametrize(
    ("name", "message"),
    [("ring/ring-{}.png", "has other images"), ("ring/{}.png", "lacks most of the images")],
)
def test_directory_that_does_not_match_the_pool_is_rejected(directory, pool, server, tmp_path, name, message):
    pool.add({f"ring/{path.name}": path for path in directory.glob("ring/*")})
    (tmp_path / "other/ring").mkdir(parents=True)
    for index in range(4):
        create_test_image("cross", index).save(tmp_path / "other" / name.format(index))
    assert message in capture_error(
        "label", tmp_path / "other", "--server", server.address, "--pool", pool.name
    )
    assert len(pool) == 4


def add_metadata(path):
    (text := PngImagePlugin.PngInfo()).add_text("Keywords", "edited")
    Image.open(path).copy().save(path, pnginfo=text)


def test_labels_follow_renumbered_files(directory, job):
    for name in ("cross", "ring", "stripes"):
        for index in reversed(range(4)):
            (directory / f"{name}/{name}-{index}.png").rename(directory / f"{name}/{name}-{index + 1}.png")
    create_test_image("cross", 40).save(directory / "ring/ring-0.png")
    run_fewpick("select", directory, "--job", job)
    results = classify_directory(directory, job)
    assert (len(results), results["ring/ring-0.png"]) == (13, ("cross", "model"))
    assert read_stored_labels(job) == {f"{name}/{name}-1.png": name for name in ("cross", "ring", "stripes")}
    history = [
        (row["id"], row["changed_to"]) for row in parse_csv(run_fewpick("labels", job, "--history").stdout)
    ]
    assert {item_id: label for item_id, label in dict(history).items() if label} == read_stored_labels(job)


def test_edited_metadata_keeps_a_label_that_was_only_imported(directory, labels, tmp_path):
    run_fewpick("labels", directory, "--job", job := tmp_path / "job.fewpick", "--labels", labels)
    add_metadata(directory / "ring/ring-0.png")
    assert classify_directory(directory, job)["ring/ring-0.png"] == ("ring", "person")


def test_edited_metadata_keeps_a_label_when_the_backbone_changes(directory, job):
    add_metadata(directory / "ring/ring-0.png")
    assert classify_directory(directory, job, "--backbone", "fast")["ring/ring-0.png"] == ("ring", "person")


def test_embeddings_are_not_stored_after_another_command_changes_the_backbone(directory, job):
    create_test_image("ring", 40).save(directory / "new.png")
    with open_job(JobOptions(directory, job)) as opened:
        expected = classify_directory(directory, job, "--backbone", "fast")
        create_test_image("ring", 41).save(directory / "new.png")
        with pytest.raises(ConflictError, match="changed the job's backbone"):
            opened.embed_all()
    assert classify_directory(directory, job) == expected


def test_reading_with_other_settings_or_missing_files_leaves_the_job_unchanged(directory, job, tmp_path):
    run_fewpick("audit", directory, "--job", job, "-n", 2)
    content = job.read_bytes()
    assert json.loads(run_fewpick("describe", directory, "--job", job, "--tiles", 48).stdout)["size"] > 12
    shutil.rmtree(directory / "ring")
    for options in (("-n", 0), ("--results", tmp_path / "results.csv")):
        run_fewpick("audit", directory, "--job", job, *options)
    assert job.read_bytes() == content


def test_a_directory_that_shares_only_a_file_name_is_refused(job, tmp_path):
    (tmp_path / "other/ring").mkdir(parents=True)
    create_test_image("cross", 40).save(tmp_path / "other/ring/ring-3.png")
    assert "none of the job's images" in capture_error("select", tmp_path / "other", "--job", job)


def test_a_job_keeps_the_boxes_of_a_missing_image_but_not_those_that_left_its_list(directory, tmp_path):
    def write_boxes(rows):
        (path := tmp_path / "boxes.csv").write_text("\n".join(["id,x,y,width,height,label", *rows]))
        return "--boxes", path, "--labels", path

    rows = [
        f"{name}/{name}-{i}.png,0,0,40,40,{name * (i < 2)}" for name in ("ring", "cross") for i in range(3)
    ]
    classify_directory(directory, job := tmp_path / "job.fewpick", *write_boxes(rows))
    expected = classify_directory(directory, job, *write_boxes(rows[1:]))
    (directory / "cross").rename(tmp_path / "elsewhere")
    assert len(classify_directory(directory, job)) == 2
    (tmp_path / "elsewhere").rename(directory / "cross")
    assert (len(expected), classify_directory(directory, job)) == (5, expected)
