"""Tests of the commands on a bucket of a real S3-compatible server."""

import io
import sys
import uuid
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

from sdk.core.errors import PreconditionError
from sdk.utils.buckets import parse_location
from tests.support.helpers import (
    capture_error,
    create_test_image,
    encode_image,
    encode_tiff,
    parse_csv,
    run_fewpick,
    run_python,
)
from tests.support.videos import write_shape_video


def classify_bucket(bucket, *options):
    result = run_fewpick("classify", f"{bucket.url}/photos", "--labels", f"{bucket.url}/labels.csv", *options)
    return {row["id"]: row["label"] for row in parse_csv(result.stdout)}, result.stderr


def test_a_bucket_is_read_once_and_gives_the_results_of_a_directory(bucket, tmp_path):
    odd_key = "ring/a b+c#?%é.png"
    bucket.write_object(f"photos/{odd_key}", encode_image(create_test_image("ring", 50)))
    for key in ("photos/.hidden/a.png", "photos/_SUCCESS", "photos-other/a.png"):
        bucket.write_object(key, b"")
    assert classify_bucket(bucket) == (bucket.truth | {odd_key: "ring"}, "")
    assert {method for method, _ in bucket.server.requests} <= {"GET", "HEAD"}
    assert bucket.count_reads()[odd_key] == 2  # a PNG's header, and then the whole file

    bucket.write_object("photos/ring/ring-1.png", encode_image(create_test_image("cross", 51)))
    assert classify_bucket(bucket)[0] == bucket.truth | {odd_key: "ring", "ring/ring-1.png": "cross"}
    assert list(bucket.count_reads()) == ["ring/ring-1.png"]
    assert not list(tmp_path.rglob("*.png"))


def test_a_jpeg_costs_one_request(bucket):
    for seed in range(3):
        bucket.write_object(f"jpegs/{seed}.jpg", encode_image(create_test_image("ring", seed), "JPEG"))
    run_fewpick("select", f"{bucket.url}/jpegs/")
    assert [method for method, path in bucket.server.requests if path.endswith(".jpg")] == ["GET"] * 3


def test_a_second_run_on_tiles_of_16_bit_images_reads_nothing(bucket):
    values = np.asarray(create_test_image("ring", 0).convert("L"), np.uint16) * 8
    bucket.write_object("raw/a.tif", encode_tiff(values))
    first = run_fewpick("select", f"{bucket.url}/raw", "--tiles", 64).stdout
    assert bucket.count_reads("raw")
    assert run_fewpick("select", f"{bucket.url}/raw", "--tiles", 64).stdout == first
    assert (len(parse_csv(first)), bucket.count_reads("raw")) == (4, {})


@pytest.mark.parametrize("fault", ["throttle", "disconnect", "truncate"])
def test_transient_faults_are_retried(bucket, fault):
    counts = Counter()

    def fail_first_attempt(*request):
        counts[request] += 1
        return fault if counts[request] % 2 and request[0] == "GET" else None

    bucket.server.choose_fault = fail_first_attempt
    assert classify_bucket(bucket) == (bucket.truth, "")


def test_an_object_that_vanishes_or_keeps_failing_is_one_named_failure(bucket, monkeypatch):
    def fail_two_objects(_method, path):
        if path.endswith("ring-1.png") and bucket.file_system.exists(path):
            bucket.file_system.rm_file(path)
        return "disconnect" if path.endswith("ring-2.png") else None

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    bucket.server.choose_fault = fail_two_objects
    labels, log = classify_bucket(bucket)
    assert bucket.truth.keys() - labels.keys() == {"ring/ring-1.png", "ring/ring-2.png"}
    assert [line.split(": ")[:2] for line in log.splitlines()] == [
        [f"left out ring/ring-{number}.png", "cannot read the file"] for number in (1, 2)
    ]
    bucket.server.choose_fault = lambda *_: None
    assert "ring/ring-2.png" in classify_bucket(bucket)[0]


def test_outputs_are_uploaded_but_never_over_an_edited_file_or_among_the_images(bucket):
    classify_bucket(bucket, "--out", url := f"{bucket.url}/out/results.csv")
    classify_bucket(bucket, "--out", url)
    text = bucket.file_system.read_text(url)
    assert {row["id"]: row["label"] for row in parse_csv(text)} == bucket.truth
    bucket.write_object("out/results.csv", text.encode() + b"\n")
    command = "select", f"{bucket.url}/photos", "--out"
    assert f"{url} has been changed" in capture_error(*command, url)
    assert "inside the image directory" in capture_error(*command, f"{bucket.url}/photos/picks.csv")


def test_class_directories_are_written_from_and_read_in_a_bucket(bucket, tmp_path):
    classify_bucket(bucket, "--sort-into", tmp_path / "sorted")
    assert [Image.open(path).size for path in (tmp_path / "sorted/ring").iterdir()] == [(96, 96)] * 3
    classify_bucket(bucket, "--sort-into", f"{bucket.url}/sorted")
    assert len(bucket.file_system.find(f"{bucket.url}/sorted")) == len(bucket.truth) + 1
    for directory, expected in (("photos", bucket.truth), ("sorted", bucket.labels)):
        result = run_fewpick("labels", f"{bucket.url}/photos", "--labels", f"{bucket.url}/{directory}")
        assert {row["id"]: row["label"] for row in parse_csv(result.stdout)} == expected


def test_a_job_follows_a_moved_object_and_is_read_as_labels_from_a_bucket(bucket, tmp_path):
    classify_bucket(bucket, "--job", job := tmp_path / "job.fewpick")
    bucket.file_system.mv(f"{bucket.url}/photos/ring/ring-0.png", f"{bucket.url}/photos/moved.png")
    run_fewpick("select", f"{bucket.url}/photos", "--job", job)
    bucket.write_object("job.fewpick", job.read_bytes())
    result = run_fewpick("labels", f"{bucket.url}/photos", "--labels", f"{bucket.url}/job.fewpick")
    assert {"id": "moved.png", "label": "ring"} in parse_csv(result.stdout)


def test_a_pool_and_a_search_take_urls(bucket, server):
    pool = uuid.uuid4().hex, "--server", server.address
    assert "9 added" in run_fewpick("pool", "add", *pool, f"{bucket.url}/photos").stderr
    bucket.count_reads()
    assert "9 already there" in run_fewpick("pool", "add", *pool, f"{bucket.url}/photos").stderr
    assert not bucket.count_reads()
    run_fewpick("pool", "label", *pool, f"{bucket.url}/labels.csv")
    result = run_fewpick("pool", "search", *pool, f"{bucket.url}/photos/cross/cross-1.png", "-n", 1)
    assert parse_csv(result.stdout)[0]["id"] == "cross/cross-1.png"
    run_fewpick("pool", "report", *pool, "--images", f"{bucket.url}/photos", "--out", f"{bucket.url}/r.html")
    assert "data:image/jpeg" in bucket.file_system.read_text(f"{bucket.url}/r.html")


def test_videos_are_read_from_a_bucket_once(bucket, tmp_path):
    bucket.write_object("videos/a.mp4", write_shape_video(tmp_path / "a.mp4", ["ring", "cross"]).read_bytes())
    for expected_keys in (["a.mp4"], []):
        rows = parse_csv(run_fewpick("select", f"{bucket.url}/videos").stdout)
        assert sorted(row["id"] for row in rows) == ["a.mp4#t=0", "a.mp4#t=1"]
        assert list(bucket.count_reads("videos")) == expected_keys


def test_ray_workers_read_the_bucket(bucket):
    run_python(
        "-m", "fewpick", "embed", f"{bucket.url}/photos", "--ray", "local", "--out", f"{bucket.url}/e.parquet"
    )
    table = parquet.read_table(io.BytesIO(bucket.file_system.cat_file(f"{bucket.url}/e.parquet")))
    assert sorted(table["id"].to_pylist()) == sorted(bucket.truth)


def test_a_large_object_is_read_in_few_requests_at_any_position(bucket):
    bucket.write_object("large/a.bin", data := np.random.default_rng(0).bytes(3 * 2**20))
    script = (
        "import sys, hashlib; from sdk.utils.buckets import parse_location\n"
        "file = parse_location(sys.argv[1]).open('rb'); file.seek(-4, 2); print(file.read().hex())\n"
        "file.seek(0); print(sum(sum(part) for part in iter(lambda: file.read(1000), b'')))"
    )
    assert run_python("-c", script, f"{bucket.url}/large/a.bin").stdout.split() == [
        data[-4:].hex(),
        str(sum(data)),
    ]
    assert bucket.count_reads("large")["a.bin"] <= 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{url}/absent", "{url}/absent is not a directory"),
        ("{url}/photos --labels {url}/absent.csv", "{url}/absent.csv"),
        ("{url}/photos --job {url}/job.fewpick", "must be a local path"),
        ("ftp://127.0.0.1/photos", "neither a local path nor a URL"),
    ],
)
def test_invalid_locations_are_refused(bucket, arguments, message, tmp_path):
    error = capture_error("select", *arguments.format(url=bucket.url).split(), cwd=tmp_path)
    assert message.format(url=bucket.url) in error
    assert not list(tmp_path.glob("s3:"))


def test_wrong_credentials_are_an_error(bucket):
    assert bucket.url in capture_error(
        "select", f"{bucket.url}/photos", env={"AWS_SECRET_ACCESS_KEY": "wrong"}
    )


@pytest.mark.parametrize(("protocol", "module", "extra"), [("gs", "gcsfs", "gcs"), ("az", "adlfs", "azure")])
def test_a_missing_provider_names_its_extra(protocol, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)  # so that no client can exist
    with pytest.raises(PreconditionError, match=f"`{extra}` extra"):
        parse_location(f"{protocol}://bucket/photos").is_dir()
