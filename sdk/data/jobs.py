"""Sampling of complete labelling jobs, which run from no labels to most of a pool.

A job may be large, long-tailed, or have one rare class.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from sdk.core.arrays import Indices, normalize_vectors
from sdk.data.tasks import (
    LabelledEmbeddings,
    LabellingTask,
    add_label_noise,
    sample_degradation,
    sample_episode_task,
    sample_task,
)
from sdk.selection.sampling import sample_element

_MAX_POOL_SIZE = 3600
_TOTAL_QUERY_COUNT = 240  # over all classes, so that the cost does not grow with the class count
_OUT_OF_DISTRIBUTION_COUNT = 12  # queries from classes that the pool lacks, and as many from another domain
_SYNTHETIC_PROBABILITY = 0.2  # that a job uses a synthetic domain
_INITIAL_EXAMPLES_PROBABILITY = 0.25  # that a job with no rare class starts with examples of each class
_MAX_CLUSTER_COUNT = 1100
_MAX_SIMULATED_CLASSES = 160  # to save time, a job with more starts with examples and has no further rounds
_MAX_ROUND_COUNT = 11
_MAX_BATCH_SIZE = 400


def sample_job(domains: Sequence[LabelledEmbeddings], rng: Generator) -> LabellingTask:
    """Sample a job from one of `domains` or from a synthetic domain, with out-of-distribution queries."""
    domain = sample_element(domains, rng)
    source = synthesize_domain(domain, rng) if rng.random() < _SYNTHETIC_PROBABILITY else domain
    samplers = {"small": _sample_small_job, "large": _sample_large_job, "rare": _sample_rare_class_job}
    job_type = str(rng.choice(list(samplers), p=[0.55, 0.33, 0.12]))
    task = samplers[job_type](source, rng)
    if job_type != "rare" and (
        rng.random() < _INITIAL_EXAMPLES_PROBABILITY or task.pool.labels.max() > _MAX_SIMULATED_CLASSES
    ):
        task = _add_initial_examples(task, rng)
    other_domain, outliers = sample_element(domains, rng), task.out_of_distribution_queries
    has_same_shape = other_domain.embeddings.shape[1:] == outliers.shape[1:]
    if other_domain is not domain and has_same_shape and source is domain:
        rows = rng.integers(len(other_domain.labels), size=_OUT_OF_DISTRIBUTION_COUNT)
        outliers = np.concatenate([outliers, other_domain.embeddings[rows]])
    return _degrade_embeddings(replace(task, out_of_distribution_queries=outliers), rng)


def sample_episode_job(domains: Sequence[LabelledEmbeddings], rng: Generator) -> LabellingTask:
    """Sample one of the paper's episodes from one of `domains`."""
    return sample_episode_task(sample_element(domains, rng), rng)


# The keys are the values of the `adaptive.tasks` setting.
JOB_SAMPLERS = {"pools": sample_job, "episodes": sample_episode_job}


def synthesize_domain(domain: LabelledEmbeddings, rng: Generator) -> LabelledEmbeddings:
    """Generate embeddings with more classes, or more clusters per class, than any real training domain."""
    cluster_count = round(np.exp(rng.uniform(np.log(4), np.log(_MAX_CLUSTER_COUNT))))
    class_count = cluster_count if rng.random() < 0.65 else int(rng.integers(3, 5 + cluster_count // 8))
    clusters = np.arange(_MAX_POOL_SIZE) % cluster_count
    if rng.random() < 0.6:  # isotropic Gaussian clusters, which users generate for their own experiments
        shape = 1, int(rng.choice([16, 32, 64, 128, 384]))
        centres = rng.standard_normal((cluster_count, *shape), np.float32)
        noise = rng.standard_normal((len(clusters), *shape), np.float32)
        # In half of these domains the clusters overlap. There, the pool's geometry is more informative
        # than a few labels suggest.
        scale = np.exp(rng.uniform(np.log(rng.choice([0.1, 0.6])), np.log(1.3))) * shape[1] ** 0.25
    else:  # combinations of the class means of `domain` and of its images' residuals from those means
        means = np.stack(
            [domain.embeddings[domain.labels == label].mean(0) for label in range(domain.labels.max() + 1)]
        )
        rows = rng.integers(len(domain.labels), size=(2, len(clusters) + cluster_count))
        residuals = (domain.embeddings[rows] - means[domain.labels[rows]]).sum(0) / np.float32(1.4)
        noise, centres = residuals[cluster_count:], means[rng.integers(len(means), size=cluster_count)]
        centres, scale = centres + np.float32(0.5) * residuals[:cluster_count], rng.uniform(0.5, 1.1)
    embeddings = normalize_vectors(centres[clusters] + np.float32(scale) * noise)
    return LabelledEmbeddings(embeddings, _renumber_labels(clusters % class_count))


def _sample_small_job(domain: LabelledEmbeddings, rng: Generator) -> LabellingTask:
    """Sample a task like those that train the few-shot head, often extended to label most of its pool."""
    holds_out_class = domain.labels.max() > 2 and rng.random() < 0.5
    held_out_class = int(rng.integers(domain.labels.max() + 1)) if holds_out_class else -1
    remaining = domain[np.flatnonzero(domain.labels != held_out_class)]
    task = sample_task(
        LabelledEmbeddings(remaining.embeddings, _renumber_labels(remaining.labels)), rng, degrade=False
    )
    order = rng.permutation(len(task.annotations))
    held_out_rows = rng.permutation(np.flatnonzero(domain.labels == held_out_class))
    task = replace(
        task,
        pool=task.pool[order],
        annotations=task.annotations[order],
        out_of_distribution_queries=domain.embeddings[held_out_rows[:_OUT_OF_DISTRIBUTION_COUNT]],
    )
    if rng.random() < 0.55:
        return task
    initial_rows, batch_sizes = _sample_schedule(len(order), rng)
    return replace(task, initial_rows=initial_rows, batch_sizes=batch_sizes)


def _sample_large_job(domain: LabelledEmbeddings, rng: Generator) -> LabellingTask:
    """Sample a job on many classes of `domain`, whose sizes are uniform, geometric or Zipfian."""
    classes = rng.permutation(domain.labels.max() + 1)
    ways = max(2, round(len(classes) * rng.choice([0.95, rng.uniform(0.3, 0.95)])))
    rank = np.arange(ways)
    distributions = [
        np.ones(ways),
        np.geomspace(1, rng.uniform(0.03, 0.5), ways),
        np.minimum(1, 0.2 * ways / (rank + 1)),
    ]
    class_count = round(np.exp(rng.uniform(np.log(2), np.log(ways)))) if rng.random() < 0.35 else ways
    return _build_job(domain, classes, distributions[int(rng.integers(3))], rank % class_count, rng)


def _sample_rare_class_job(domain: LabelledEmbeddings, rng: Generator) -> LabellingTask:
    """Sample a job with one or two classes of about 1% each. All other images share one label."""
    classes = rng.permutation(domain.labels.max() + 1)
    ways = max(2, round(len(classes) * rng.uniform(0.4, 0.95)))
    rare_count = min(ways - 1, int(rng.choice([1, 1, 1, 2])))
    fractions = np.ones(ways)
    frequencies = np.exp(rng.uniform(np.log(0.004), np.log(0.05), rare_count))
    fractions[:rare_count] = np.minimum(1, ways * frequencies)
    task = _build_job(domain, classes, fractions, np.minimum(np.arange(ways), rare_count), rng)
    example_rows = rng.permutation(np.flatnonzero(task.pool.labels < rare_count))[: rng.integers(1, 8)]
    random_count = min(round(500 ** rng.random()), len(task.annotations) // 2)
    return replace(
        task,
        initial_rows=np.union1d(example_rows, rng.choice(len(task.annotations), random_count, replace=False)),
        # No query is out of distribution, since the user would give it the shared label.
        out_of_distribution_queries=task.out_of_distribution_queries[:0],
        is_retrieval=bool(rng.random() < 0.3),
    )


def _add_initial_examples(task: LabellingTask, rng: Generator) -> LabellingTask:
    """Start `task` with equally many labels for all or most classes, followed by at most two batches."""
    class_count, order = int(task.pool.labels.max()) + 1, rng.permutation(len(task.annotations))
    classes = rng.permutation(class_count)
    known_classes = classes[: max(2, round(class_count * rng.choice([1, 1, rng.uniform(0.5, 1)])))]
    shots = min(int(rng.choice([1, 1, 2, 3, 5, 5, 10, 20])), max(1, len(order) // (2 * class_count)))
    rows = np.concatenate([order[task.pool.labels[order] == label][:shots] for label in known_classes])
    batch_sizes = () if class_count > _MAX_SIMULATED_CLASSES else (1 + len(rows) // 4, len(rows))
    return replace(task, initial_rows=rows, batch_sizes=batch_sizes)


def _build_job(
    domain: LabelledEmbeddings, classes: Indices, fractions: np.ndarray, job_labels: Indices, rng: Generator
) -> LabellingTask:
    """Build a job from the first `len(job_labels)` of `classes`; the others are out of distribution.

    Class `classes[i]` contributes `fractions[i]` of its images, under the label `job_labels[i]`.
    """
    included, excluded = np.split(classes, [len(job_labels)])
    class_rows = [rng.permutation(np.flatnonzero(domain.labels == label)) for label in included]
    queries_per_label = _TOTAL_QUERY_COUNT // (job_labels.max() + 1)
    query_counts = np.maximum(1, queries_per_label // np.bincount(job_labels)[job_labels])
    query_counts = np.minimum(query_counts, [min(10, len(rows) // 4) or 1 for rows in class_rows])
    pool_rows = [
        rows[query_count:][: max(1, round(fraction * (len(rows) - query_count)))]
        for rows, query_count, fraction in zip(class_rows, query_counts, fractions, strict=True)
    ]
    query_rows = [rows[:count] for rows, count in zip(class_rows, query_counts, strict=True)]
    label_by_class = np.zeros(len(classes), np.int64)
    label_by_class[included] = job_labels

    relabelled = LabelledEmbeddings(domain.embeddings, label_by_class[domain.labels])
    pool = relabelled[rng.permutation(np.concatenate(pool_rows))[: rng.integers(1200, _MAX_POOL_SIZE)]]
    excluded_rows = rng.permutation(np.flatnonzero(np.isin(domain.labels, excluded)))
    initial_rows, batch_sizes = _sample_schedule(len(pool.labels), rng)
    return LabellingTask(
        pool=pool,
        queries=relabelled[np.concatenate(query_rows)],
        annotations=add_label_noise(pool.labels, int(job_labels.max()) + 1, rng),
        batch_sizes=batch_sizes,
        initial_rows=initial_rows,
        out_of_distribution_queries=domain.embeddings[excluded_rows[:_OUT_OF_DISTRIBUTION_COUNT]],
    )


def _sample_schedule(pool_size: int, rng: Generator) -> tuple[Indices, tuple[int, ...]]:
    """Return the initially labelled rows, and geometric batch sizes that label up to 75% of `pool_size`."""
    budget = pool_size * rng.uniform(0.3, 0.75)
    initial_count = int(budget ** rng.uniform(0.3, 1)) if rng.random() < 0.2 else 0
    start = max(initial_count, rng.uniform(3, 20))
    round_count = 3 if initial_count else _MAX_ROUND_COUNT - 4 * (pool_size < 1000)
    stop = min(max(budget, start + 1), start * 2.2**round_count)
    label_counts = np.geomspace(start, stop, round_count).astype(int)
    batch_sizes = np.diff(label_counts, prepend=initial_count).clip(1, _MAX_BATCH_SIZE)
    return rng.choice(pool_size, initial_count, replace=False), tuple(batch_sizes.tolist())


def _degrade_embeddings(task: LabellingTask, rng: Generator) -> LabellingTask:
    transform = sample_degradation(task.pool.embeddings.shape[1:], rng)
    return replace(
        task,
        pool=LabelledEmbeddings(transform(task.pool.embeddings), task.pool.labels),
        queries=LabelledEmbeddings(transform(task.queries.embeddings), task.queries.labels),
        out_of_distribution_queries=transform(task.out_of_distribution_queries),
    )


def _renumber_labels(labels: Indices) -> Indices:
    return np.unique(labels, return_inverse=True)[1]
