"""Time the commands on a bucket and on a video, each against the same images in a local directory."""

import os
import subprocess
import sys
import tempfile
import uuid
from itertools import batched, cycle, islice
from pathlib import Path
from typing import Literal

import av
from PIL import Image

from benchmarks.bucket_server import launch_bucket_server
from benchmarks.common import DataDirectory, PositiveCount, measure_seconds, print_table, run_benchmark
from sdk.imaging.discovery import find_images
from serving.cache.disk_cache import DiskCache

_DELAY_SECONDS = 0.03
_VIDEO_SIZE, _VIDEO_RATE, _SECONDS_PER_SCENE = (1920, 1080), 30, 2


def time_command(*arguments: object, environment: dict[str, str] | None = None) -> float:
    """Return the seconds that `fewpick` takes with no cached embedding."""
    DiskCache.open_user_cache().path.unlink(missing_ok=True)
    command, variables = (
        [sys.executable, "-m", "fewpick", *map(str, arguments)],
        os.environ | (environment or {}),
    )
    return measure_seconds(lambda: subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE))


def time_bucket(paths: list[Path], directory: Path, command: str, count: int) -> tuple[float, float]:
    """Return the seconds of `command` on `count` files, in a directory and in a bucket."""
    files = {  # the suffix makes each file's content distinct
        f"{index // 1000}/{index}.jpg": data + str(index).encode()
        for index, data in enumerate(islice(cycle(map(Path.read_bytes, paths)), count))
    }
    for key, data in files.items():
        (directory / "images" / key).parent.mkdir(parents=True, exist_ok=True)
        (directory / "images" / key).write_bytes(data)
    with launch_bucket_server() as server:
        server.file_system.call_s3("create_bucket", Bucket="images")
        for keys in batched(files, 1000, strict=False):
            server.file_system.pipe({f"images/{key}": files[key] for key in keys}, batch_size=32)
        server.delay_seconds = _DELAY_SECONDS
        local_seconds, bucket_seconds = (
            time_command(
                command, source, "--out", directory / uuid.uuid4().hex, environment=server.environment
            )
            for source in (directory / "images", "s3://images")
        )
    return local_seconds, bucket_seconds


def time_video(paths: list[Path], directory: Path, seconds: int) -> tuple[float, float]:
    """Return the seconds to embed one frame a second: after extraction by ffmpeg, and from the video."""
    for name in ("videos", "frames"):
        (directory / name).mkdir()
    write_panning_video(directory / "videos/a.mp4", paths, seconds)
    command = ["ffmpeg", "-v", "error", "-i", "videos/a.mp4", "-vf", "fps=1", "-q:v", "2", "frames/%06d.jpg"]
    extraction_seconds = measure_seconds(lambda: subprocess.run(command, cwd=directory, check=True))
    frame_seconds, video_seconds = (
        time_command("embed", directory / name, "--out", directory / f"{name}.parquet")
        for name in ("frames", "videos")
    )
    return extraction_seconds + frame_seconds, video_seconds


def write_panning_video(target: Path, paths: list[Path], seconds: int) -> None:
    (width, height), scene_length = _VIDEO_SIZE, _VIDEO_RATE * _SECONDS_PER_SCENE
    with av.open(target, "w") as container:
        stream = container.add_stream("libx264", _VIDEO_RATE, {"preset": "veryfast"})
        stream.cctx.width, stream.cctx.height = _VIDEO_SIZE
        for path in paths[: seconds // _SECONDS_PER_SCENE]:
            scene = Image.open(path).convert("RGB").resize((width + 3 * scene_length, height))
            for left in range(0, 3 * scene_length, 3):
                container.mux(
                    stream.encode(av.VideoFrame.from_image(scene.crop((left, 0, left + width, height))))
                )
        container.mux(stream.encode())


def main(
    case: Literal["embed", "select", "video"], count: PositiveCount, *, data_directory: DataDirectory
) -> None:
    """A bucket needs SeaweedFS's `weed`, and adds 30 ms to each request. A video needs `ffmpeg`.

    Args:
        case: `embed` or the first `select` on a bucket, or `embed` on a 1080p H.264 video.
        count: The number of objects, or the video's length in seconds.
    """
    paths = list(find_images(data_directory / "field/flowers").values())
    with tempfile.TemporaryDirectory() as name:
        os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
        os.environ["XDG_CACHE_HOME"] = str((directory := Path(name)) / "cache")
        (directory / "warm").mkdir()
        paths[0].copy_into(directory / "warm")
        time_command("select", directory / "warm")  # compiles the graphs
        baseline, seconds = (
            time_video(paths, directory, count)
            if case == "video"
            else time_bucket(paths, directory, case, count)
        )
    names = ["ffmpeg, then a directory", "Video"] if case == "video" else ["Directory", "Bucket"]
    row = f"{baseline:.1f}", f"{seconds:.1f}", f"{seconds / baseline:.2f}"
    print_table(f"Seconds for `{case}` with a count of {count:,}", [*names, "Ratio"], [row])


if __name__ == "__main__":
    run_benchmark(main)
