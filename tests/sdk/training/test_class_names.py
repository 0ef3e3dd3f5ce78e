"""Training of the name prior, and the shipped one."""

import numpy as np
import pytest
import torch

from sdk.core.arrays import normalize_vectors
from sdk.data.class_names import NamedDomain, sample_name_vectors, sample_named_task
from sdk.training.class_names import compute_name_loss, roll_out_named_job
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from tests.support.helpers import generate_labelled_embeddings, run_module, write_patterns

UNRELATED = normalize_vectors(np.random.default_rng(0).standard_normal((100, 32), np.float32))


@torch.no_grad()
def test_the_shipped_prior_gains_from_accurate_names_and_ignores_others_once_it_has_labels():
    run, rng = TrainingRun.open(SHIPPED_RUN_DIRECTORY), np.random.default_rng(1)
    domain = NamedDomain(generate_labelled_embeddings(8, 80, spread=1), None)
    first, *_, last = roll_out_named_job(run.load_adaptive_model(6), domain, rng)
    accurate = first.task.class_directions
    (first_accurate, first_unrelated), (_, last_unrelated) = (
        [
            compute_name_loss(run.load_name_prior(), sample, names)
            for names in (accurate, UNRELATED[: len(accurate)])
        ]
        for sample in (first, last)
    )
    assert max(first_accurate, last_unrelated) < 0.7 * first_unrelated


@pytest.mark.parametrize("seed", range(20))
def test_every_class_of_a_task_has_an_image_and_a_unit_name_vector(seed):
    rng = np.random.default_rng(seed)
    task = sample_named_task(NamedDomain(generate_labelled_embeddings(12, 8, spread=1), UNRELATED[:12]), rng)
    vectors = sample_name_vectors(task, UNRELATED, rng)
    assert set(task.task.pool.labels) == set(task.task.queries.labels) <= set(range(len(vectors)))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


def test_a_run_with_an_image_text_view_trains_its_name_prior(tmp_path):
    write_patterns(tmp_path / "images", classes=6, each=4)
    for index, path in enumerate(sorted((tmp_path / "images").iterdir())):
        (split := tmp_path / "images" / ("train", "val", "test")[index % 3]).mkdir(exist_ok=True)
        path.rename(split / path.name)
    steps = [
        f"adaptive.{name}" for name in ("head_steps=0", "ensemble_steps=0", "policy_steps=0", "name_steps=2")
    ]
    settings = "backbone.image_text=clip", "adaptive.jobs=1", "adaptive.validation_tasks=2", *steps
    run_module("sdk.train", tmp_path / "images", "--out", tmp_path / "run", "--set", *settings)
    run = TrainingRun.open(tmp_path / "run")
    assert run.record.metrics["names/validation"] < 0
    assert len(run.load_adaptive_model(6).geometry.view_prior) == 6
    assert run.load_name_prior().initial_weights.isfinite().all()
