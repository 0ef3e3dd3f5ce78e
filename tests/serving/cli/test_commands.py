"""Tests of the `fewpick` command, run as a user runs it."""

import contextlib
import json
import os
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import psutil
import pytest
from PIL import Image
from pyarrow import parquet

from sdk.imaging.discovery import find_images
from tests.support.helpers import (
    capture_error,
    create_test_image,
    encode_image,
    parse_csv,
    run_fewpick,
    run_python,
    write_labels,
    write_shapes,
)


def label_rounds(directory, tmp_path, rounds, count):
    """Label the picks that `select` writes, and return the options that import those files."""
    options = []
    for number in range(rounds):
        run_fewpick(
            "select", directory, "-n", count, "--out", file := tmp_path / f"round{number}.csv", *options
        )
        file.write_text(re.sub(r"(?m)^((\w+)/.*),,$", r"\1,\2,", file.read_text()))
        options += ["--labels", file]
    return options


def test_labelled_picks_classify_the_directory_without_modifying_it(shapes, tmp_path):
    directory, truth = shapes
    before = sorted(directory.rglob("*"))
    rows = parse_csv(run_fewpick("classify", directory, *label_rounds(directory, tmp_path, 2, 2)).stdout)
    assert list(rows[0])[:4] == ["id", "label", "confidence", "source"]
    assert {row["id"]: row["label"] for row in rows} == truth
    assert sum(row["source"] == "person" for row in rows) == 4
    assert sorted(directory.rglob("*")) == before


def test_twenty_labels_classify_real_flowers(data, tmp_path):
    rows = parse_csv(
        run_fewpick(
            "classify", data / "field/flowers", *label_rounds(data / "field/flowers", tmp_path, 4, 5)
        ).stdout
    )
    assert (
        np.mean([row["id"].startswith(row["label"] + "/") for row in rows if row["source"] == "model"])
        >= 0.95
    )


def test_a_server_gives_the_same_output(shapes, labels, server):
    command = ["select", shapes[0], "--labels", labels]
    assert run_fewpick(*command).stdout == run_fewpick(*command, "--server", server.address).stdout


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_predicted_rows_are_never_imported_as_labels(shapes, labels, tmp_path, suffix):
    for _ in range(2):  # unedited results may be overwritten
        run_fewpick("classify", shapes[0], "--labels", labels, "--out", out := tmp_path / f"out{suffix}")
    assert len(parse_csv(run_fewpick("select", shapes[0], "--labels", out, "-n", 99).stdout)) == 21


def test_images_below_min_confidence_stay_unlabelled(shapes, labels):
    lines = run_fewpick(
        "classify", shapes[0], "--labels", labels, "--min-confidence", 1, "--format", "jsonl"
    ).stdout
    assert {(row["source"], bool(row["label"])) for row in map(json.loads, lines.splitlines())} == {
        ("person", True),
        ("model", False),
    }


@pytest.mark.parametrize("command", ["select", "classify", "report", "export-classifier"])
def test_out_overwrites_no_labels_file(shapes, labels, tmp_path, command):
    (other := tmp_path / "filled.csv").write_text(
        text := "id,rank,score,label,skip\nring/ring-1.png,1,0.5,ring,\n"
    )
    assert "not be overwritten" in capture_error(command, shapes[0], "--labels", labels, "--out", other)
    assert other.read_text() == text


def test_out_is_never_inside_the_image_directory(shapes):
    assert "inside the image directory" in capture_error(
        "select", shapes[0], "--out", shapes[0] / "picks.csv"
    )


def test_only_changed_content_is_embedded_again_and_unreadable_files_are_reported(tmp_path, server):
    def run_command():
        embeds = len(re.findall(r'"Embed".*"request_bytes": \d\d', server.log_path.read_text()))
        result = run_fewpick("embed", directory, "--out", tmp_path / "e.parquet", "--server", server.address)
        vectors = {
            row["id"]: row["embedding"] for row in parquet.read_table(tmp_path / "e.parquet").to_pylist()
        }
        return (
            vectors,
            len(re.findall(r'"Embed".*"request_bytes": \d\d', server.log_path.read_text())) - embeds,
            result.stderr,
        )

    write_shapes(directory := tmp_path / "before", each=1)
    (directory / "changing.jpg").write_bytes(encode_image(create_test_image("ring", 5), "BMP"))
    first, calls, _ = run_command()
    directory = directory.rename(tmp_path / "in")
    (second, no_calls, _), changing = run_command(), directory / "changing.jpg"
    assert (first, calls, no_calls) == (second, 1, 0)

    times = changing.stat()
    changing.write_bytes(
        encode_image(create_test_image("cross", 5), "BMP")
    )  # the same size and, below, the same time
    os.utime(changing, ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "in/empty.png").touch()
    third, _, messages = run_command()
    assert [i for i in third if third[i] != first[i]] == ["changing.jpg"]
    assert "left out empty.png: the file is empty" in messages


@pytest.mark.parametrize("options", [[], ["--copy"]], ids=["links", "copies"])
def test_sorted_directories_import_only_annotator_labels(shapes, tmp_path, options):
    directory, truth = shapes
    names = {"ring": "../up", "cross": "=1+1", "stripes": "stripes"}
    labels = write_labels(
        tmp_path / "labels.csv", {i: names[label] for i, label in truth.items() if "-0" in i}
    )
    command = ["classify", directory, "--labels", labels, "--sort-into", out := tmp_path / "sorted", *options]
    run_fewpick(*command)
    assert {path.name: len(list(path.iterdir())) for path in out.glob("*/")} == {
        "%2E.%2Fup": 8,
        "=1+1": 8,
        "stripes": 8,
    }
    assert "never overwrites" in capture_error(*command)

    next(out.glob("stripes/stripes_stripes-3*")).rename(out / "=1+1/moved.png")
    rows = parse_csv(run_fewpick("classify", directory, "--labels", out).stdout)
    assert {row["id"]: row["label"] for row in rows if row["source"] == "person"} == {
        "ring/ring-0.png": "../up",
        "cross/cross-0.png": "'=1+1",
        "stripes/stripes-0.png": "stripes",
        "stripes/stripes-3.png": "'=1+1",
    }


def test_class_directories_of_other_images_are_examples(shapes, tmp_path):
    for shape in set(shapes[1].values()):
        (tmp_path / shape).mkdir()
        create_test_image(shape, 77).save(tmp_path / shape / "example.png")
    rows = parse_csv(run_fewpick("classify", shapes[0], "--labels", tmp_path).stdout)
    assert {row["id"]: row["label"] for row in rows} == shapes[1]


def test_the_exported_classifier_agrees_with_classify(shapes, labels, tmp_path):
    run_fewpick("export-classifier", shapes[0], "--labels", labels, "--out", tmp_path / "model.onnx")
    rows = [
        row
        for row in parse_csv(run_fewpick("classify", shapes[0], "--labels", labels).stdout)
        if row["source"] == "model"
    ][::3]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    pixels = np.stack([Image.open(shapes[0] / row["id"]).resize((224, 224)) for row in rows])
    label, probabilities, confidence, _ = session.run(None, {"pixels": pixels})
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    assert label.tolist() == classes[probabilities.argmax(1)].tolist() == [row["label"] for row in rows]
    assert confidence == pytest.approx([float(row["confidence"]) for row in rows], abs=0.01)


def test_find_starts_from_an_example_outside_the_directory(shapes, tmp_path):
    (tmp_path / "ring").mkdir()
    create_test_image("ring", 77).save(tmp_path / "ring/example.png")
    result = run_fewpick("select", shapes[0], "--labels", tmp_path, "--find", "ring", "-n", 5)
    assert [shapes[1][row["id"]] for row in parse_csv(result.stdout)] == ["ring"] * 5
    assert "more of 'ring' are still to be found" in result.stderr


def test_classifier_of_custom_embeddings_takes_embeddings_as_input(client):
    model = client.export_classifier({"a": [1.0, 0, 0], "b": [0, 1.0, 0]}, {"a": "z", "b": "y"})
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    assert session.run(["label"], {"embeddings": np.array([[9, 1, 0], [0, 2, 1]], np.float32)})[
        0
    ].tolist() == ["z", "y"]


def test_the_pool_commands_cover_a_labelling_job(shapes, labels, server, tmp_path):
    def run_pool_command(action, *arguments):
        return run_fewpick("pool", action, name, *arguments, "--server", server.address)

    (directory, truth), name = shapes, uuid.uuid4().hex
    run_fewpick("embed", directory, "--out", tmp_path / "e.parquet")
    assert "24 added" in run_pool_command("add", tmp_path / "e.parquet").stderr
    assert "24 already there" in run_pool_command("add", directory).stderr
    run_pool_command("label", labels)
    run_pool_command("skip", "ring/ring-1.png")
    run_pool_command("remove", "ring/ring-2.png")
    assert len(parse_csv(run_pool_command("select", "-n", 99).stdout)) == 19
    assert {
        row["id"]: row["label"] for row in parse_csv(run_pool_command("classify").stdout)
    }.items() <= truth.items()
    run_pool_command("unlabel", "ring/ring-0.png")
    assert [
        len(parse_csv(run_pool_command(*action).stdout))
        for action in (["labels"], ["labels", "--history"], ["review"])
    ] == [2, 4, 2]
    run_pool_command("rename-label", "cross", "x")
    assert json.loads(run_pool_command("describe").stdout)["classes"] == {"stripes": 1, "x": 1}
    other = write_labels(tmp_path / "other.csv", {"cross/cross-0.png": "stripes"})
    assert "annotators disagree" in run_pool_command("label", other, "--annotator", "second").stderr
    assert "x (unnamed)" in [row["dissent"] for row in parse_csv(run_pool_command("review").stdout)]
    run_pool_command("report", "--images", directory, "--out", page := tmp_path / "report.html")
    assert "stripes (second), x (unnamed)" in page.read_text()
    assert "data:image/jpeg" in page.read_text()
    run_pool_command("delete", "--force")
    assert name not in run_fewpick("pool", "list", "--server", server.address).stdout


def test_job_file_persists_labels_history_and_reservations(labels, tmp_path):
    def run_command(command, *arguments):
        return parse_csv(run_fewpick(command, directory, *arguments, "--job", job).stdout)

    write_shapes(directory := tmp_path / "in", each=4)
    job = tmp_path / "in.fewpick"
    first, second = (run_command("select", "-n", 3, "--reserve", 600, "--labels", labels) for _ in range(2))
    assert len({row["id"] for row in first + second}) == 6
    run_command("rename-label", "ring", "circle")
    directory = directory.rename(tmp_path / "moved")
    changes = run_command("labels", "--history", "--labels", labels)
    assert [(c["changed_to"], c["method"]) for c in changes[2:]] == [
        ("stripes", "imported"),
        ("circle", "renamed"),
    ]
    assert len(parse_csv(run_fewpick("labels", directory, "--labels", job).stdout)) == 3
    for removed_id in ("ring/ring-0.png", "cross/cross-1.png"):
        (directory / removed_id).unlink()
    results = {row["id"]: row["label"] for row in run_command("classify")}
    assert (len(results), results["ring/ring-1.png"], len(run_command("labels"))) == (10, "circle", 3)
    for number, name in enumerate(["ring/ring-0.png", "cross/cross-0.png", "stripes/stripes-0.png"]):
        create_test_image("ring", 70 + number).save(directory / name)
    assert "labels are of other images" in capture_error("classify", directory, "--job", job)


def test_audit_reaches_its_target_and_exports_the_audited_results(shapes, tmp_path):
    def run_audit(*arguments):
        return run_fewpick("audit", directory, "--job", tmp_path / "job.fewpick", "--target", 0.7, *arguments)

    directory, truth = shapes
    for shape in set(truth.values()):
        (tmp_path / "examples" / shape).mkdir(parents=True)
        create_test_image(shape, 77).save(tmp_path / "examples" / shape / "example.png")
    first = run_audit("--labels", tmp_path / "examples", "-n", 12)
    assert "more answers" in first.stderr
    assert {row["label"] for row in parse_csv(first.stdout)} == {""}
    answers = write_labels(
        tmp_path / "answers.csv", {row["id"]: truth[row["id"]] for row in parse_csv(first.stdout)}
    )
    assert (
        "target of 70.0% is met"
        in run_audit("--labels", answers, "--results", tmp_path / "audited.csv").stderr
    )
    assert {row["id"]: row["label"] for row in parse_csv((tmp_path / "audited.csv").read_text())} == truth
    assert len(parse_csv(run_fewpick("labels", directory, "--labels", tmp_path / "audited.csv").stdout)) == 12
    assert "Of its 24 results, at least" in run_fewpick("audit", tmp_path / "job.fewpick", "-n", 0).stderr
    assert "Of its 24 results, at least" in (tmp_path / "audited-statement.txt").read_text()
    run_fewpick("report", directory, "--job", tmp_path / "job.fewpick", "--out", tmp_path / "report.html")
    assert "Of its 24 results, at least" in (tmp_path / "report.html").read_text()


def test_an_unreadable_image_keeps_its_label_and_is_never_picked(tmp_path):
    write_shapes(directory := tmp_path / "in", each=1)
    for name in ("a.png", "z.png"):
        (directory / name).write_text("not an image")
    labels = write_labels(tmp_path / "l.csv", {"z.png": "lost", "ring/ring-0.png": "ring"})
    assert len(parse_csv(run_fewpick("select", directory, "--labels", labels).stdout)) == 2
    rows = parse_csv(run_fewpick("classify", directory, "--labels", labels).stdout)
    assert [row["label"] for row in rows] == ["ring", "ring", "ring", "lost"]


@pytest.mark.parametrize(
    "arguments",
    [
        "classify in --labels l.csv --copy",
        "classify in --labels l.csv --sort-into out --format csv",
        "select in --tls",
        "select in --reserve 60",
        "embed in --plaintext-token",
        "rename-label in a b",
        "pool add p in --force",
        "pool classify p --images in",
    ],
)
def test_option_without_effect_is_rejected(arguments, tmp_path):
    assert "does nothing without" in capture_error(*arguments.split(), cwd=tmp_path)


def test_a_file_name_reaches_the_log_and_a_terminal_escaped(tmp_path):
    create_test_image("ring", 0).save(tmp_path / "a\x1b[2J.png")
    (tmp_path / "b\x1b[2J\nerror.png").write_bytes(b"")
    result = run_fewpick("select", tmp_path)
    assert result.stderr == "left out b\\x1b[2J\\nerror.png: the file is empty\n"
    assert "a\x1b[2J.png" in result.stdout
    assert "\x1b" not in capture_error("select", tmp_path / "\x1b[2J")
    script = "import pty, sys; pty.spawn([sys.executable, '-m', 'fewpick', 'select', sys.argv[1]])"
    assert "a\\x1b[2J.png" in run_python("-c", script, tmp_path, input="").stdout


def test_ray_embeddings_match_the_server_after_a_worker_crash(tmp_path, client):
    write_shapes(tmp_path / "in", each=22)  # slightly more than one task's images
    killed, command = [], ["-c", "from serving.cli.main import main; main()"]
    with ThreadPoolExecutor() as threads:
        job = threads.submit(
            run_python, *command, "embed", tmp_path / "in", "--ray", "local", "--out", tmp_path / "e.parquet"
        )
        while not killed and not job.done():
            time.sleep(0.25)
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if not killed and re.match(r"ray::MapWorker.*\.submit", " ".join(child.cmdline())):
                        child.kill()
                        killed.append(child)
        job.result()
    assert killed
    rows, images = parquet.read_table(tmp_path / "e.parquet").to_pydict(), find_images(tmp_path / "in")
    assert sorted(rows["id"]) == list(images)
    assert (
        client.embed([images[i] for i in rows["id"][:3]]) == np.array(rows["embedding"][:3], np.float32)
    ).all()


@pytest.mark.parametrize(
    ("arguments", "absent"), [(["select", "--help"], ["numpy", "grpc", "PIL"]), (["select"], ["torch"])]
)
def test_commands_import_only_required_modules(shapes, arguments, absent):
    script = "from serving.cli.main import main; main()"
    imports = run_python("-X", "importtime", "-c", script, *arguments, shapes[0]).stderr
    assert not set(absent) & {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "cyclopts" in imports


def test_select_samples_a_large_directory_independently_of_the_cache(tmp_path):
    (directory := tmp_path / "many").mkdir()
    for number in range(1500):
        (directory / f"{number}.png").write_bytes(
            encode_image(create_test_image("ring", number % 12, size=24))
        )
    job = "--job", tmp_path / "job.fewpick"
    first = run_fewpick("select", directory, "-n", 5, *job)
    assert "Picking from 456 of the 1,500 images" in first.stderr
    labels = write_labels(tmp_path / "labels.csv", {"0.png": "ring"})
    assert "only part of its directory" in capture_error(
        "classify",
        job[1],
        "--labels",
        write_labels(tmp_path / "pick.csv", {parse_csv(first.stdout)[0]["id"]: "ring"}),
    )
    assert len(parse_csv(run_fewpick("classify", directory, "--labels", labels).stdout)) == 1500
    assert run_fewpick("select", directory, "-n", 5).stdout == first.stdout


def test_unsupported_files_are_counted(tmp_path):
    for name in ("a.dcm", "b.DCM", "c.svg", "labels.csv"):
        (tmp_path / name).touch()
    assert "passed over 3 files of kinds that fewpick does not read: 2 .dcm, 1 .svg" in capture_error(
        "select", tmp_path
    )


def test_job_stays_complete_and_keeps_its_backbone(shapes, labels, tmp_path):
    job = tmp_path / "job.fewpick"
    run_fewpick("select", shapes[0], "--job", job, "--labels", labels, "--backbone", "fast")
    run_fewpick("labels", shapes[0], "--job", job)
    assert len(parse_csv(run_fewpick("classify", job).stdout)) == 24
    assert "168px" in json.loads(run_fewpick("describe", shapes[0], "--job", job).stdout)["space"]
