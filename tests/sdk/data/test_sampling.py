"""Tests of the samplers of episodes, tasks and synthetic domains."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sdk.data.domains import IMAGE_SIZE, generate_hard_domains
from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.data.loaders import LOADERS
from sdk.data.tasks import LabelledEmbeddings, sample_task
from tests.support.helpers import write_patterns


@given(st.integers(2, 6), st.booleans(), st.integers(0, 1000))
def test_episode_has_distinct_images_and_consistent_classes(ways, warm, seed):
    rng, setting = np.random.default_rng(seed), EpisodeSetting(ways, warm)
    labels = rng.permutation(np.repeat(np.arange(8), [21, 30, 25, 3, 21, 40, 22, 21]))
    episodes = EpisodeSampler(labels, setting).sample_episodes(1, rng)
    rows = np.concatenate([episodes.pool[0], episodes.queries[0]])
    classes = np.concatenate([episodes.pool_classes[0], episodes.query_classes[0]])
    assert len(set(rows)) == len(rows) == ways * setting.images_per_class
    assert len(set(zip(labels[rows], classes, strict=True))) == len(set(labels[rows])) == ways
    assert classes[: setting.initial_label_count].tolist() == list(range(setting.initial_label_count))


@given(st.integers(2, 30), st.integers(4, 40), st.integers(0, 1000))
def test_task_queries_are_disjoint_from_pool(class_count, images_per_class, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(class_count).repeat(images_per_class)
    task = sample_task(LabelledEmbeddings(rng.standard_normal((len(labels), 2, 6), np.float32), labels), rng)
    assert len(task.pool.labels) == len(task.annotations) >= 2
    assert len(task.queries.labels) >= 2
    pool_rows = {row.tobytes() for row in task.pool.embeddings}
    assert pool_rows.isdisjoint(row.tobytes() for row in task.queries.embeddings)


def test_hard_domains_are_determined_by_seed_and_have_one_image_size(tmp_path):
    write_patterns(tmp_path, 6, 2)
    source = LOADERS["folder"](tmp_path).train
    images, same_seed_images, other_seed_images = (
        {name: next(domain)[0] for name, domain in generate_hard_domains(source, source, seed).items()}
        for seed in (0, 0, 1)
    )
    assert images == same_seed_images
    assert images != other_seed_images
    assert {(image.size, image.mode) for image in images.values()} == {((IMAGE_SIZE, IMAGE_SIZE), "RGB")}
