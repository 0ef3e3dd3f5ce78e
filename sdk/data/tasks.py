"""Sampling of small labelling tasks from labelled embeddings, with class imbalance and label noise."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from sdk.core.arrays import Floats, Indices, normalize_vectors
from sdk.data.episodes import EpisodeSampler, EpisodeSetting

_QUERIES_PER_CLASS = 10
_MAX_POOL_SIZES = (250, 300, 350, 400, 400, 450, 800)  # one is sampled for each task


@dataclass(frozen=True)
class LabelledEmbeddings:
    """Embeddings (rows, views, width) with their class indices (rows,)."""

    embeddings: Floats
    labels: Indices

    def __getitem__(self, rows: Indices) -> LabelledEmbeddings:
        return LabelledEmbeddings(self.embeddings[rows], self.labels[rows])


@dataclass(frozen=True)
class LabellingTask:
    """A pool to label, and held-out queries with the same count from each class."""

    pool: LabelledEmbeddings
    queries: LabelledEmbeddings
    annotations: Indices  # (pool size,): the simulated annotator's label for each image, which may be wrong
    batch_sizes: tuple[int, ...]  # the number of labels that each round acquires
    initial_rows: Indices = field(default_factory=lambda: np.arange(0))  # pool images that begin labelled
    # (count, views, width): embeddings that belong to none of the task's classes.
    out_of_distribution_queries: Floats = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    is_retrieval: bool = False  # whether the goal is more images of class 0, not accuracy on the pool


def sample_task(
    domain: LabelledEmbeddings, rng: Generator, *, perturb: bool = True, degrade: bool = True
) -> LabellingTask:
    """Sample a task with 2 to 40 classes of `domain`.

    With `perturb`, it may have outliers, merged classes and wrong labels. With `degrade` as well, its
    embeddings may be reduced to one view.
    """
    classes = rng.permutation(domain.labels.max() + 1)
    has_many_classes = perturb and rng.random() < 0.12
    ways = min(len(classes), round(rng.uniform(14, 40) if has_many_classes else rng.triangular(1.5, 9, 13)))
    class_rows = [rng.permutation(np.flatnonzero(domain.labels == label)) for label in classes[:ways]]
    query_count = min(_QUERIES_PER_CLASS, min(map(len, class_rows)) // 2)

    sizes = np.geomspace(1, rng.choice([1, rng.uniform(0.07, 0.5)]), ways)
    max_size = min(max(map(len, class_rows)) - query_count, rng.choice(_MAX_POOL_SIZES) / sizes.sum())
    sizes *= max_size ** (rng.choice([1, rng.uniform(0.1, 1)], p=[0.6, 0.4]) if perturb else 1)
    pool_rows = [rows[query_count:][: max(1, round(n))] for rows, n in zip(class_rows, sizes, strict=True)]
    if perturb and ways > 2 and rng.random() < 0.15:  # one class occurs only in the queries
        pool_rows.pop()
    if perturb and rng.random() < 0.25:  # outliers: single images of classes that have no queries
        outlier_classes = classes[ways:][: sum(map(len, pool_rows)) // 25]
        pool_rows += [rng.choice(np.flatnonzero(domain.labels == label), 1) for label in outlier_classes]
    sample = domain[np.concatenate([*pool_rows, *(rows[:query_count] for rows in class_rows)])]

    rank = np.argsort(classes)[sample.labels]
    class_count = rng.integers(2, ways) if perturb and ways > 2 and rng.random() < 0.2 else ways
    labels = np.where(rank < ways, rank % class_count, rank - ways + class_count)  # merges source classes
    transform = sample_degradation(sample.embeddings.shape[1:], rng) if perturb and degrade else np.asarray
    images = LabelledEmbeddings(transform(sample.embeddings), labels)

    size = sum(map(len, pool_rows))
    annotations = add_label_noise(labels[:size], int(class_count), rng) if perturb else labels[:size]
    batch_sizes = tuple(rng.integers(1, [8, 8, 10, 12, 18, 24]).tolist()) if perturb else (5, 5, 10, 20)
    return LabellingTask(
        images[np.arange(size)], images[np.arange(size, len(labels))], annotations, batch_sizes
    )


def sample_episode_task(domain: LabelledEmbeddings, rng: Generator, *, perturb: bool = True) -> LabellingTask:
    """Sample one of the paper's episodes from `domain`, as a task.

    A backbone separates its training classes better than new classes. To compensate, `perturb` moves the
    class means towards each other.
    """
    allows_warm_start = np.bincount(domain.labels).min() >= EpisodeSetting(warm=True).images_per_class
    setting = EpisodeSetting(
        int(rng.choice([5, 5, 10])), warm=bool(rng.random() < 0.25 and allows_warm_start)
    )
    episode = EpisodeSampler(domain.labels, setting).sample_episodes(1, rng)
    classes = np.concatenate([episode.pool_classes[0], episode.query_classes[0]])
    embeddings = domain.embeddings[np.concatenate([episode.pool[0], episode.queries[0]])]
    if perturb:
        means = np.stack([embeddings[classes == label].mean(0) for label in range(setting.ways)])
        embeddings -= np.float32(rng.uniform(0, 0.3)) * (means - means.mean(0))[classes]
    images, pool_size = LabelledEmbeddings(embeddings, classes), episode.pool.shape[1]
    batch_sizes = (setting.ways,) * 4 if setting.warm else (1,) * setting.ways
    pool = images[np.arange(pool_size)]
    queries = images[np.arange(pool_size, len(classes))]
    return LabellingTask(pool, queries, pool.labels, batch_sizes, np.arange(setting.initial_label_count))


# The keys are the values of the `adaptive.tasks` setting.
TASK_SAMPLERS = {"pools": sample_task, "episodes": sample_episode_task}


def add_label_noise(labels: Indices, class_count: int, rng: Generator) -> Indices:
    """Simulate an annotator: with probability 0.25, replace up to 20% of `labels` by random classes."""
    rate = rng.choice([0, rng.uniform(0, 0.2)], p=[0.75, 0.25])
    return np.where(rng.random(len(labels)) < rate, rng.integers(class_count, size=len(labels)), labels)


def sample_degradation(shape: tuple[int, ...], rng: Generator) -> Callable[[Floats], Floats]:
    """Return a transform of embeddings (rows, *shape), where `shape` is (views, width).

    With probability 0.8 it is the identity. Otherwise it simulates user-supplied embeddings: it keeps one
    view, which it may project to fewer dimensions.
    """
    if rng.random() > 0.2:
        return np.asarray
    view = [int(rng.choice([0, int(rng.integers(shape[0]))]))]
    if rng.random() > 0.3:
        return lambda embeddings: embeddings[:, view]
    projection = rng.standard_normal((shape[1], rng.integers(8, 96)), np.float32)
    return lambda embeddings: normalize_vectors(embeddings[:, view] @ projection)
