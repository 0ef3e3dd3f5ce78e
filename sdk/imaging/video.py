"""Sampling and decoding of video frames, through PyAV."""

import io
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.imaging.regions import parse_item_id

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from PIL import Image

VIDEO_SUFFIXES = ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm"
DEFAULT_FRAME_RATE = 1.0
MAX_FRAME_RATE = 1000  # an id has whole milliseconds

_FRAME_ID_PATTERN = re.compile(r"(.+)#t=(\d{1,9}(?:\.\d{1,3})?)", re.DOTALL)
# An allow-list, because a playlist under a video's name would make FFmpeg open other files and URLs.
_DEMUXER_OPTIONS = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}
_TIME_TOLERANCE = 0.001  # in seconds: the rounding of an id, and of a Matroska timestamp
_MIN_SEEK_SECONDS = 10  # the usual largest keyframe interval. Decoding across a smaller gap is no slower
_MAX_MISSING_SECONDS = 2  # after the last frame of a file whose header declares a longer duration


class VideoProperties(NamedTuple):
    duration: float  # in seconds
    frame_rate: float  # the nominal one, which a variable rate may fall below, or 0 if it is unknown
    size: tuple[int, int]  # (width, height), upright


class FramePath(Path):
    """The path `VIDEO#t=SECONDS`, which reads as an image file of the frame that is shown at that time."""

    def __init__(self, video: Path, seconds: float, size: tuple[int, int]) -> None:
        super().__init__(format_frame_id(os.fspath(video), seconds))
        self.video, self.seconds, self.size = video, seconds, size

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.video, self.seconds, self.size)

    def with_segments(self, *segments: str | os.PathLike[str]) -> Path:  # type: ignore[override]
        return self.video.with_segments(*segments)

    def absolute(self) -> Self:
        return type(self)(self.video.absolute(), self.seconds, self.size)

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:  # noqa: ARG002
        return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, 3 * math.prod(self.size), 0, 0, 0))

    def open(self, *_: Any, **__: Any) -> IO[bytes]:  # type: ignore[override]
        return io.BytesIO(encode_frame(next(iter_frames(self.video, [self.seconds]))))


def format_frame_id(video_id: str, seconds: float) -> str:
    """Return the id of the frame of `video_id` at `seconds`, in W3C Media Fragments syntax."""
    return f"{video_id}#t={f'{seconds:.3f}'.rstrip('0').removesuffix('.')}"


def parse_frame_id(image_id: str) -> tuple[str, float] | None:
    """Return the video's id and the time in seconds, or None if `image_id` is not a frame's id."""
    match = _FRAME_ID_PATTERN.fullmatch(image_id) if "#t=" in image_id else None
    return (match[1], float(match[2])) if match and is_video_name(match[1]) else None


def get_sort_key(item_id: str) -> tuple[str, float, str]:
    """Return a key that sorts ids as text, but a video's frames by time."""
    file_id, seconds = parse_frame_id(parse_item_id(item_id)[0]) or (item_id, 0.0)
    return file_id, seconds, item_id


def get_video_id(frame_id: str) -> str:
    return frame_id.rpartition("#t=")[0]


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def compute_frame_times(properties: VideoProperties, frame_rate: float) -> list[float]:
    """Return the times of the frames that are sampled at `frame_rate`, or at the video's own if lower."""
    rate = min(frame_rate, properties.frame_rate or frame_rate)
    count = max(1, math.ceil((properties.duration - _TIME_TOLERANCE) * rate))
    if count > limits.POOL_SIZE:
        raise InvalidInputError(f"the video would have over {limits.POOL_SIZE:,} frames")
    return [round(index / rate, 3) for index in range(count)]


def read_video_properties(video: Path) -> VideoProperties:
    """Read the header and the first frame. If the header has no duration, read every packet too."""
    with _open_video(video) as (container, stream):
        if not (first_frame := next(_decode_frames(container, stream), None)):
            raise InvalidInputError("the video has no frame that can be decoded")
        if stream.duration and stream.time_base:
            duration = float(stream.duration * stream.time_base)
        else:  # the container's duration would include a longer audio track
            packets = (packet for packet in container.demux(stream) if packet.pts is not None)
            ends = (float((p.pts + (p.duration or 1)) * p.time_base) for p in packets if p.pts is not None)
            duration = max(ends, default=0) - _get_time(first_frame)
        frame_rate = float(max(stream.average_rate or 0, stream.guessed_rate or 0))
        return VideoProperties(duration, frame_rate, _convert_frame(first_frame).size)


def iter_frames(video: Path, times: Iterable[float], max_side: int | None = None) -> Iterator[Image.Image]:
    """Yield the upright frame that is shown at each of the ascending `times`, in one pass over `video`.

    Times count from the first frame. A frame is reduced to at most `max_side` pixels a side.
    """
    with _open_video(video) as (container, stream):
        frames = _decode_frames(container, stream)
        shown, upcoming = next(frames, None), next(frames, None)
        start_time = _get_time(shown) if shown else 0
        for seconds in times:
            limit = start_time + seconds + _TIME_TOLERANCE
            if upcoming and limit - _get_time(upcoming) > _MIN_SEEK_SECONDS:
                shown, frames = _seek_keyframe(container, stream, limit, start_time)
                upcoming = next(frames, None)
            while upcoming and _get_time(upcoming) <= limit:
                shown, upcoming = upcoming, next(frames, None)
            if not shown or (not upcoming and limit > _get_end_time(shown) + _MAX_MISSING_SECONDS):
                raise InvalidInputError(f"the video is truncated or damaged before {seconds:g} seconds")
            yield _convert_frame(shown, max_side)


def encode_frame(image: Image.Image) -> bytes:
    """Return `image` as a PPM file, which is lossless and takes no time to encode."""
    image.save(file := io.BytesIO(), "PPM")
    return file.getvalue()


@contextmanager
def _open_video(video: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    import av

    try:
        with video.open("rb") as file, av.open(file, "r", container_options=_DEMUXER_OPTIONS) as container:
            if not (stream := container.streams.best("video")):
                raise InvalidInputError("the file has no video stream")
            assert isinstance(stream, av.VideoStream)
            if not stream.cctx:
                raise InvalidInputError("the video's codec has no decoder")
            stream.cctx.thread_type = "AUTO"
            stream.cctx.options = {"max_pixels": str(limits.IMAGE_PIXELS)}
            yield container, stream
    except av.FFmpegError as error:
        raise InvalidInputError(f"not an MP4, MOV, AVI, MKV or WebM video: {error.strerror}") from error
    except OSError as error:
        raise InvalidInputError(f"cannot read the file: {error.strerror}") from error


def _decode_frames(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
    """Yield the frames from the current position, without those of damaged packets."""
    import av

    for packet in container.demux(stream):
        try:
            yield from (frame for frame in packet.decode() if frame.pts is not None)
        except av.InvalidDataError:
            continue


def _seek_keyframe(
    container: InputContainer, stream: VideoStream, limit: float, start_time: float
) -> tuple[VideoFrame | None, Iterator[VideoFrame]]:
    """Return a frame that is no later than `limit`, and the frames after it."""
    assert stream.time_base
    target, step = limit, 1
    while True:  # an index has decoding times, so the keyframe that it gives may be shown after `limit`
        container.seek(int(target / stream.time_base), stream=stream)
        frame = next(frames := _decode_frames(container, stream), None)
        if (frame and _get_time(frame) <= limit) or target < start_time:
            return frame, frames
        target, step = target - step, 2 * step


def _get_time(frame: VideoFrame) -> float:
    return frame.time or 0


def _get_end_time(frame: VideoFrame) -> float:
    return _get_time(frame) + float(frame.duration * (frame.time_base or 0))


def _convert_frame(frame: VideoFrame, max_side: int | None = None) -> Image.Image:
    scale = min(1, max_side / max(frame.width, frame.height)) if max_side else 1
    width, height = max(1, round(frame.width * scale)), max(1, round(frame.height * scale))
    image: Image.Image = frame.to_image(width=width, height=height, interpolation="AREA")
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
