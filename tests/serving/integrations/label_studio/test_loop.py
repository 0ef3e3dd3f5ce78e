"""Tests of the loop's effect on a real pool, with an in-memory project."""

import shutil
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from sdk.imaging.discovery import find_images
from serving.integrations.label_studio.loop import LabelStudioLoop
from serving.integrations.label_studio.project import ProjectState
from serving.jobs.opening import JobOptions, open_job
from serving.sources.image_source import ImageSource
from tests.support.helpers import create_test_image

ANNOTATOR = "Label Studio project 1"
ITEM_ID = "ring/ring-0.png"


@dataclass
class InMemoryProject:
    labels: dict = field(default_factory=dict)
    tasks: list = field(default_factory=list)
    project_id: int = 1

    def read_state(self, _compute_digest, **_):
        return ProjectState(dict(self.labels), [task.id for task in self.tasks if task.id not in self.labels])

    def upload_tasks(self, tasks):
        self.tasks += tasks


@pytest.fixture
def images(shapes, tmp_path, pool):
    image_paths = find_images(shutil.copytree(shapes[0], tmp_path / "shapes"))
    pool.add(image_paths)
    return ImageSource(image_paths)


def run_loop(pool, images, project):
    """Start a new loop, and stop it after it has copied the answers and filled the queue once."""
    states = LabelStudioLoop(pool, images, project, budget=100, queue_size=24).run(0)
    next(states)
    next(states)


@pytest.mark.parametrize(
    "remove_label",
    [
        pytest.param(lambda pool: pool.undo(ANNOTATOR), id="undone"),
        pytest.param(lambda pool: pool.reject_labels({ITEM_ID: "ring"}, annotator="reviewer"), id="rejected"),
    ],
)
def test_restart_neither_restores_a_removed_answer_nor_uploads_its_item(pool, images, remove_label):
    run_loop(pool, images, InMemoryProject({ITEM_ID: "ring"}))
    assert [(label.label, label.verified) for label in pool.provenance()] == [("ring", True)]
    remove_label(pool)
    run_loop(pool, images, project := InMemoryProject({ITEM_ID: "ring"}))
    assert pool.labels() == {}
    assert {task.id for task in project.tasks} == images.image_paths.keys() - {ITEM_ID}


def test_rejection_in_the_history_is_not_a_copied_answer(pool, images):
    pool.reject_labels({ITEM_ID: "ring"}, annotator=ANNOTATOR)
    run_loop(pool, images, InMemoryProject({ITEM_ID: "ring"}))
    assert pool.labels() == {ITEM_ID: "ring"}


@pytest.mark.parametrize(("is_restored", "expected"), [(False, "ring"), (True, "correction")])
def test_answer_is_copied_again_only_for_new_content(shapes, tmp_path, is_restored, expected):
    options = JobOptions(shutil.copytree(shapes[0], tmp_path / "shapes"), tmp_path / "job.fewpick")

    @contextmanager
    def open_embedded_job():
        with open_job(options) as job:
            job.embed_all()
            yield job

    with open_embedded_job() as job:
        run_loop(job.pool, job.image_source, InMemoryProject({ITEM_ID: "ring"}))
        job.pool.set_labels({ITEM_ID: "correction"})
    create_test_image("cross", 100).save(options.directory / ITEM_ID)
    with open_embedded_job() as job:
        assert job.pool.labels() == {}
    if is_restored:
        shutil.copy(shapes[0] / ITEM_ID, options.directory / ITEM_ID)
    with open_embedded_job() as job:
        run_loop(job.pool, job.image_source, InMemoryProject({ITEM_ID: "ring"}))
        assert job.pool.labels() == {ITEM_ID: expected}


def test_tags_are_copied_once(client, shapes):
    (pool := client.pool(uuid.uuid4().hex, multi_label=True)).add(paths := find_images(shapes[0]))
    answers = {ITEM_ID: "dark;ring", "ring/ring-1.png": "[]"}
    run_loop(pool, ImageSource(paths), project := InMemoryProject(answers))
    assert pool.labels() == {ITEM_ID: ["dark", "ring"], "ring/ring-1.png": []}
    assert answers.keys().isdisjoint(task.id for task in project.tasks)
    pool.set_labels(corrections := {item_id: ["ring"] for item_id in answers})
    run_loop(pool, ImageSource(paths), InMemoryProject(answers))
    assert pool.labels() == corrections


def test_only_confident_predictions_are_uploaded(pool, images, shapes):
    pool.set_labels({i: label for i, label in shapes[1].items() if label != "stripes" and i[-5] < "6"})
    run_loop(pool, images, project := InMemoryProject())
    confident = {p.id: p.label for p in pool.classify() if p.confidence >= 0.9}
    assert 0 < len(confident) < len(project.tasks)
    assert {task.id: task.prediction.label for task in project.tasks if task.prediction} == confident
