"""Sampling of labelling tasks with class names of any quality, from accurate to meaningless."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sdk.core.arrays import Floats, Indices, normalize_vectors
from sdk.data.tasks import LabelledEmbeddings, LabellingTask, add_label_noise

_MIN_POOL_SIZE, _MAX_POOL_SIZE = 40, 1000
_QUERY_COUNT = 120
_MAX_ALIGNMENT = 0.4  # the cosine of a simulated name with its class's mean; real names reach about 0.3


@dataclass(frozen=True)
class NamedDomain:
    """Embeddings whose last view is image-text, with the embeddings (classes, width) of any real names."""

    images: LabelledEmbeddings
    name_vectors: Floats | None


@dataclass(frozen=True)
class NamedTask:
    """A task, and what its names are sampled from. The classes past the task's own are absent from it."""

    task: LabellingTask
    class_directions: Floats  # (classes, width): each class's centred mean in the image-text view
    name_vectors: Floats | None


def sample_named_task(domain: NamedDomain, rng: Generator) -> NamedTask:
    """Sample 2 to 60 classes of `domain`, with batches that label up to half of the pool."""
    images = domain.images
    classes = rng.permutation(images.labels.max() + 1)
    ways = min(
        len(classes), round(rng.uniform(14, 60) if rng.random() < 0.15 else rng.triangular(1.5, 8, 14))
    )
    absent_count = int(rng.choice([0, rng.integers(1, 2 + ways // 2)], p=[0.8, 0.2]))
    classes = classes[: ways + absent_count]
    class_rows = [rng.permutation(np.flatnonzero(images.labels == label)) for label in classes]
    query_count = max(1, min(_QUERY_COUNT // ways, min(map(len, class_rows)) // 4))
    shares = np.geomspace(1, rng.choice([1, rng.uniform(0.03, 0.5)]), ways)
    pool_size = _MIN_POOL_SIZE * (_MAX_POOL_SIZE / _MIN_POOL_SIZE) ** rng.random() ** 0.6
    sizes = shares * min(pool_size / shares.sum(), max(map(len, class_rows)) - query_count)

    def select_images(rows_by_class: list[Indices]) -> LabelledEmbeddings:
        labels = np.repeat(np.arange(ways), list(map(len, rows_by_class)))
        return LabelledEmbeddings(images.embeddings[np.concatenate(rows_by_class)], labels)

    pool = select_images([class_rows[i][query_count:][: max(1, int(size))] for i, size in enumerate(sizes)])
    label_counts = np.geomspace(rng.uniform(1, 10), max(12, len(pool.labels) * rng.uniform(0.1, 0.5)), 5)
    task = LabellingTask(
        pool,
        select_images([rows[:query_count] for rows in class_rows[:ways]]),
        add_label_noise(pool.labels, ways, rng),
        tuple(np.diff(label_counts.astype(int), prepend=0).clip(1).tolist()),
    )
    means = np.stack([images.embeddings[rows, -1].mean(0) for rows in class_rows])
    directions = normalize_vectors(means - images.embeddings[:, -1].mean(0))
    return NamedTask(task, directions, None if domain.name_vectors is None else domain.name_vectors[classes])


def sample_name_vectors(task: NamedTask, unrelated: Floats, rng: Generator) -> Floats:
    """Return one embedding for each class's name: real, simulated or meaningless, or a mixture of those.

    `unrelated` holds the embeddings of arbitrary words, which supply realistic errors.
    """
    class_count = len(task.class_directions)
    centre = unrelated.mean(0)
    noise = normalize_vectors(unrelated[rng.choice(len(unrelated), class_count, replace=False)] - centre)
    kind = rng.choice(["real", "simulated", "meaningless"], p=[0.45, 0.25, 0.3])
    if kind == "real" and task.name_vectors is not None:
        vectors: np.ndarray = task.name_vectors
    else:
        is_meaningless = kind == "meaningless" or (kind == "real" and rng.random() < 0.5)
        alignments = (
            _MAX_ALIGNMENT * rng.random() * rng.uniform(0.4, 1.2, (class_count, 1)) * (not is_meaningless)
        )
        vectors = centre + rng.uniform(0.2, 0.6) * (alignments * task.class_directions + noise)
    if rng.random() < 0.25:  # some names mean nothing, or describe another class
        replacements = rng.permutation(vectors) if rng.random() < 0.3 else centre + 0.5 * noise
        vectors = np.where(rng.random((class_count, 1)) < rng.random(), replacements, vectors)
    return normalize_vectors(vectors.astype(np.float32))
