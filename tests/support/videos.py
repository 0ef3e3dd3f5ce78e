"""Generation of small video files."""

from fractions import Fraction

import av
from PIL import Image

from tests.support.helpers import create_test_image

_CODECS = {".avi": "mpeg4", ".webm": "libvpx"}


def write_video(path, images, *, rate=10, times=None, rotation=0, keyframe_interval=25):
    """Encode `images` at `rate` frames a second, or else at `times`, in seconds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(_CODECS.get(path.suffix, "libx264"), rate)
        stream.cctx.width, stream.cctx.height = images[0].size
        stream.cctx.gop_size, stream.cctx.bit_rate = keyframe_interval, 400_000
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(times[index] * rate) if times else index, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_shape_video(path, shapes, first_seed=0):
    """Write a video that shows another drawing of each of `shapes` for one second."""
    images = [create_test_image(shape, seed) for seed, shape in enumerate(shapes, first_seed)]
    return write_video(path, [image for image in images for _ in range(4)], rate=4)


def create_numbered_frame(index):
    """Return a frame whose two halves' brightness encodes `index`, which is below 400."""
    image = Image.new("RGB", (64, 32), (12 * (index // 20) + 6,) * 3)
    image.paste((12 * (index % 20) + 6,) * 3, (32, 0, 64, 32))
    return image


def read_frame_number(image):
    return 20 * (image.getpixel((16, 16))[1] // 12) + image.getpixel((48, 16))[1] // 12
