"""Seeded synthetic embeddings and images."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from protos.fewpick.v1 import fewpick_pb2 as pb
from sdk.client import Pool
from sdk.core.arrays import Floats, Indices, normalize_vectors

SHAPE_NAMES = ("ring", "cross", "stripes", "square")

_CHUNK_ROW_COUNT = 20_000
_IMAGE_SIDE = 96


def generate_clusters(labels: Indices, width: int, spread: float, seed: int = 0) -> Iterator[Floats]:
    """Yield one unit vector for each of `labels`, in chunks of shape (up to 20,000, `width`).

    Each class has a random centre, and `spread` is the standard deviation of the noise around it.
    """
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((labels.max() + 1, width), np.float32)
    for start in range(0, len(labels), _CHUNK_ROW_COUNT):
        means = centres[labels[start : start + _CHUNK_ROW_COUNT]]
        yield normalize_vectors(means + np.float32(spread) * rng.standard_normal(means.shape, np.float32))


def create_episode_items(seed: int, labelled_count: int = 4) -> list[pb.Item]:
    """Return a pool of the paper's size: 5 classes of 10 embeddings of width 512."""
    vectors = next(generate_clusters(np.arange(50) % 5, 512, 2, seed))
    return [
        pb.Item(id=str(index), embedding=vector.tobytes(), label=str(index % 5) * (index < labelled_count))
        for index, vector in enumerate(vectors)
    ]


def create_small_jpeg(seed: int) -> bytes:
    blocks = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize((_IMAGE_SIDE, _IMAGE_SIDE)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def create_shape_png(shape_name: str, seed: int) -> bytes:
    """Return a drawing of one of `SHAPE_NAMES`, whose position, size and colours depend on `seed`."""
    rng = np.random.default_rng([SHAPE_NAMES.index(shape_name), seed])
    background, colour = (tuple(rng.integers(*bounds, 3).tolist()) for bounds in ((180, 256), (0, 90)))
    image = Image.new("RGB", (_IMAGE_SIDE, _IMAGE_SIDE), background)
    x, y, radius = (rng.uniform((0.42, 0.42, 0.22), (0.58, 0.58, 0.34)) * _IMAGE_SIDE).tolist()
    left, top, right, bottom, canvas = x - radius, y - radius, x + radius, y + radius, ImageDraw.Draw(image)
    match shape_name:
        case "ring":
            canvas.ellipse((left, top, right, bottom), outline=colour, width=6)
        case "cross":
            canvas.line((left, top, right, bottom), colour, 8)
            canvas.line((left, bottom, right, top), colour, 8)
        case "stripes":
            for stripe_y in range(0, _IMAGE_SIDE, int(radius / 2)):
                canvas.line((0, stripe_y, _IMAGE_SIDE, stripe_y), colour, 4)
        case "square":
            canvas.rectangle((left, top, right, bottom), colour)
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def run_labelling_round(pool: Pool, labels: Indices, count: int = 10, find: str | None = None) -> None:
    """Select `count` items and label them. Each id of `pool` is an index into `labels`."""
    pool.set_labels({pick.id: str(labels[int(pick.id)]) for pick in pool.select_next(count, find=find)})
