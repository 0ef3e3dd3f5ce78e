import pickle

import pytest
from PIL import Image

from sdk.core.errors import InvalidInputError
from sdk.imaging import video
from sdk.imaging.decoding import open_rgb, read_image_file
from tests.support.videos import create_numbered_frame, read_frame_number, write_video


def write_numbered_video(path, count, **options):
    return write_video(path, [create_numbered_frame(index) for index in range(count)], **options)


def read_frame_numbers(path, times):
    return [read_frame_number(image) for image in video.iter_frames(path, times)]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".avi", ".mkv", ".webm"])
def test_sampled_frames_are_those_shown_at_their_times(suffix, tmp_path):
    path = write_numbered_video(tmp_path / f"clip{suffix}", 395)
    times = video.compute_frame_times(video.read_video_properties(path), 2)
    assert times == [index / 2 for index in range(79)]
    assert read_frame_numbers(path, times) == list(range(0, 395, 5))
    assert read_frame_numbers(path, [12.4, 24.9, 39.4]) == [124, 249, 394]  # each after a seek


def test_a_variable_frame_rate_follows_the_timestamps(tmp_path):
    path = write_numbered_video(tmp_path / "clip.mp4", 6, times=[0, 0.1, 0.2, 2.5, 2.9, 4])
    assert read_frame_numbers(path, [0, 1, 2, 3, 4]) == [0, 2, 2, 4, 5]
    assert video.compute_frame_times(video.read_video_properties(path), 5)[:3] == [0, 0.2, 0.4]


def test_no_frame_is_sampled_twice_above_the_videos_own_rate(tmp_path):
    path = write_numbered_video(tmp_path / "clip.mkv", 30, rate=30)
    times = video.compute_frame_times(video.read_video_properties(path), 100)
    assert read_frame_numbers(path, times) == list(range(30))


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_frames_are_rotated_upright(rotation, tmp_path):
    stored = create_numbered_frame(19).rotate(-rotation, expand=True)
    path = write_video(tmp_path / "phone.mov", [stored] * 3, rotation=rotation)
    size = video.read_video_properties(path).size
    frame = pickle.loads(pickle.dumps(video.FramePath(path, 0.1, size)))
    image = open_rgb(read_image_file(frame), None)
    assert (size, image.size, read_frame_number(image)) == ((64, 32), (64, 32), 19)


def test_a_truncated_video_gives_its_frames_and_then_an_error(tmp_path):
    images = [Image.effect_noise((64, 64), 60).convert("RGB") for _ in range(100)]
    path = write_video(tmp_path / "clip.avi", images)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = video.iter_frames(path, [0, 1, 9])
    assert [next(frames).size, next(frames).size] == [(64, 64)] * 2
    with pytest.raises(InvalidInputError, match="truncated or damaged before 9 seconds"):
        next(frames)


def test_a_playlist_with_a_videos_name_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_numbered_video(tmp_path / "other.mkv", 3)
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(InvalidInputError, match="not an MP4"):
        video.read_video_properties(tmp_path / "clip.mp4")


def test_frames_and_their_regions_sort_by_time():
    ids = ["a.jpg", "a.mp4#t=2", "a.mp4#t=2.5#xywh=0,0,8,8", "a.mp4#t=10", "b.jpg"]
    assert sorted(set(ids), key=video.get_sort_key) == ids


@pytest.mark.parametrize(("seconds", "text"), [(0, "0"), (10, "10"), (0.5, "0.5"), (1.033, "1.033")])
def test_frame_ids_round_trip(seconds, text):
    assert video.format_frame_id("a/b.MP4", seconds) == f"a/b.MP4#t={text}"
    assert video.parse_frame_id(f"a/b.MP4#t={text}") == ("a/b.MP4", seconds)
    assert video.parse_frame_id(f"a/b.png#t={text}") is None
