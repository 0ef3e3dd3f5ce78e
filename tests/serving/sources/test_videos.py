"""Tests of the commands on a directory of videos."""

import itertools
import json
import uuid

import numpy as np
import pytest
from PIL import Image

from sdk.imaging import video
from serving.cache.disk_cache import DiskCache
from serving.jobs.directory_listing import DirectoryListing
from serving.jobs.video_results import smooth_probabilities
from serving.sources.image_source import ImageSource
from tests.support.helpers import capture_error, create_test_image, parse_csv, run_fewpick, write_labels
from tests.support.videos import write_shape_video, write_video

SHAPES_BY_VIDEO = {"a.mp4": ["ring"] * 4 + ["cross"] * 2, "site/b.mkv": ["ring"] * 3}
TRUTH = {f"{name}#t={t}": shape for name, shapes in SHAPES_BY_VIDEO.items() for t, shape in enumerate(shapes)}


@pytest.fixture
def videos(tmp_path):
    for index, (name, shapes) in enumerate(SHAPES_BY_VIDEO.items()):
        write_shape_video(tmp_path / "videos" / name, shapes, 10 * index)
    return tmp_path / "videos"


@pytest.fixture
def labels(tmp_path):
    return write_labels(tmp_path / "labels.csv", {"a.mp4#t=0": "ring", "a.mp4#t=5": "cross"})


def list_picked_ids(*arguments):
    return {row["id"] for row in parse_csv(run_fewpick(*arguments, "-n", 99).stdout)}


def test_results_come_by_frame_by_video_and_as_segments(videos, labels, tmp_path):
    (videos / "broken.mov").write_bytes(b"not a video")
    result = run_fewpick("classify", videos, "--labels", labels)
    assert {row["id"]: row["label"] for row in parse_csv(result.stdout)} == TRUTH
    assert "Sampling videos at 1 frame a second" in result.stderr
    assert "left out broken.mov: not an MP4" in result.stderr
    segments = parse_csv(run_fewpick("classify", videos, "--labels", labels, "--segments").stdout)
    assert [(row["video"], float(row["start"]), float(row["end"]), row["label"]) for row in segments] == [
        ("a.mp4", 0, 4, "ring"),
        ("a.mp4", 4, 6, "cross"),
        ("site/b.mkv", 0, 3, "ring"),
    ]
    assert parse_csv(run_fewpick("classify", videos, "--labels", labels, "--by-video").stdout) == [
        {"video": "a.mp4", "label": "cross", "seconds": "ring: 4 | cross: 2"},
        {"video": "site/b.mkv", "label": "ring", "seconds": "ring: 3"},
    ]
    run_fewpick("classify", videos, "--labels", labels, "--sort-into", tmp_path / "sorted")
    assert [Image.open(path).size for path in (tmp_path / "sorted/cross").glob("*.png")] == [(96, 96)] * 2


def test_a_job_keeps_its_frame_rate_and_gains_no_frames_unasked(videos, tmp_path):
    videos.rename(tmp_path / "later")
    videos.mkdir()
    create_test_image("ring", 0).save(videos / "still.png")
    command = "select", videos, "--job", tmp_path / "job.fewpick"
    run_fewpick(*command)
    (tmp_path / "later/a.mp4").rename(videos / "a.mp4")
    assert "passed over 1 videos; --fps" in run_fewpick(*command).stderr
    assert list_picked_ids(*command) == {"still.png"}
    expected = {"still.png", "a.mp4#t=0", "a.mp4#t=2", "a.mp4#t=4"}
    assert list_picked_ids(*command, "--fps", 0.5) == expected
    (tmp_path / "later/site/b.mkv").rename(videos / "b.mkv")
    assert list_picked_ids(*command) == expected | {"b.mkv#t=0", "b.mkv#t=2"}


def test_a_moved_video_keeps_its_labels(videos, labels, tmp_path):
    run_fewpick("describe", videos, "--job", job := tmp_path / "job.fewpick", "--labels", labels)
    (videos / "a.mp4").rename(videos / "site/c.mp4")
    run_fewpick("select", videos, "--job", job)
    rows = parse_csv(run_fewpick("labels", job).stdout)
    assert {row["id"]: row["label"] for row in rows} == {"site/c.mp4#t=0": "ring", "site/c.mp4#t=5": "cross"}


def test_frames_take_tiles_and_boxes(videos, tmp_path):
    tile_ids = list_picked_ids("select", videos, "--tiles", 64, "--fps", 0.1)
    assert tile_ids == {
        f"{name}#t=0#xywh={x},{y},64,64" for name in SHAPES_BY_VIDEO for x in (0, 32) for y in (0, 32)
    }
    boxes = tmp_path / "boxes.csv"
    boxes.write_text("id,x,y,width,height,label\na.mp4#t=1,4,4,88,88,ring\na.mp4#t=4,4,4,88,88,cross\n")
    result = run_fewpick("classify", videos, "--boxes", boxes, "--labels", boxes, "--format", "coco")
    assert json.loads(result.stdout)["images"] == [
        {"id": number, "file_name": f"a.mp4#t={t}", "width": 96, "height": 96}
        for number, t in ((1, 1), (2, 4))
    ]


def test_a_video_is_opened_once_for_all_its_frames(tmp_path, monkeypatch):
    write_video(tmp_path / "videos/a.mp4", [create_test_image("ring", 0)] * 100, rate=1)
    source = ImageSource(DirectoryListing.from_directory(tmp_path / "videos").image_paths)
    opened, open_video = [], video._open_video
    monkeypatch.setattr(video, "_open_video", lambda path: opened.append(path) or open_video(path))
    batches = list(source.iter_content_batches(source.image_paths, DiskCache.open_user_cache(), {}))
    assert len(batches) > 1
    assert (sum(len(batch.contents) for batch in batches), len(opened)) == (100, 1)


def test_a_still_stretch_gets_at_most_one_pick(tmp_path):
    drawings = [create_test_image(shape, seed) for shape in ("ring", "cross") for seed in range(3)]
    write_video(tmp_path / "videos/a.mp4", drawings + [create_test_image("stripes", 0)] * 30, rate=1)
    rows = parse_csv(run_fewpick("select", tmp_path / "videos", "-n", 6).stdout)
    assert sum(video.parse_frame_id(row["id"])[1] >= len(drawings) for row in rows) <= 1


def test_a_pool_takes_frames_and_finds_their_pictures(videos, labels, server, tmp_path):
    pool = uuid.uuid4().hex, "--server", server.address
    assert "9 added" in run_fewpick("pool", "add", *pool, videos).stderr
    write_shape_video(videos / "later.mp4", ["ring"])
    assert "0 added, 9 already there" in run_fewpick("pool", "add", *pool, videos).stderr
    run_fewpick("pool", "label", *pool, labels)
    run_fewpick("pool", "classify", *pool, "--images", videos, "--sort-into", tmp_path / "sorted")
    assert len(list((tmp_path / "sorted/ring").iterdir())) == 7


def test_segments_need_frames(shapes, tmp_path):
    labels = write_labels(tmp_path / "labels.csv", {"ring/ring-0.png": "ring"})
    assert "need whole frames" in capture_error("classify", shapes[0], "--labels", labels, "--segments")


def test_smoothing_corrects_isolated_errors_within_one_video_only():
    classes = np.repeat([0, 1, 0, 1, 0], [30, 30, 30, 30, 1])
    probabilities = np.where(np.eye(2)[classes], 0.9, 0.1)
    probabilities[[10, 45, 100]] = probabilities[[10, 45, 100], ::-1] * 0.5 + 0.25
    probabilities[-1] = 0.6, 0.4  # another video's only frame
    is_first = np.isin(np.arange(len(classes)), [0, len(classes) - 1])
    assert smooth_probabilities(probabilities, is_first).argmax(1).tolist() == classes.tolist()


def test_smoothing_leaves_a_video_of_rapid_changes_alone():
    probabilities = np.array(list(itertools.islice(itertools.cycle([[0.8, 0.2], [0.2, 0.8]]), 40)))
    assert smooth_probabilities(probabilities, np.arange(40) == 0) == pytest.approx(probabilities, abs=1e-4)
