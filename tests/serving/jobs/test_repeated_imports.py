"""A label file that is imported again undoes no correction, and a new judgement is never taken for one."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from serving.formats.writers.results import iter_result_rows, write_results
from serving.jobs.opening import JobOptions, open_job
from tests.support.helpers import create_test_image, run_fewpick, write_labels, write_shapes

RING, CROSS, STRIPES = "ring/ring-0.png", "cross/cross-0.png", "stripes/stripes-0.png"
FIRST_LABELS = {RING: "ring", CROSS: "cross", STRIPES: "stripes"}


@dataclass
class JobDriver:
    root: Path

    def open(self, *label_paths):
        return open_job(JobOptions(self.root / "images", self.root / "job.fewpick", list(label_paths)))

    def import_file(self, *paths):
        """Return the label of each labelled item, and whether it is verified."""
        with self.open(*paths) as job:
            job.embed_all()
            return {label.id: (label.label, label.verified) for label in job.pool.provenance()}

    def set_label(self, item_id, name):
        with self.open() as job:
            job.pool.set_labels({item_id: name})

    def draw_all(self):
        with self.open() as job:
            job.embed_all()
            return job.pool.audit().draw(99)

    def write_table(self, name, header, row_format, labels):
        (path := self.root / name).parent.mkdir(exist_ok=True)
        path.write_text("\n".join([header, *(row_format.format(*pair) for pair in labels.items())]))
        return path

    def write_picks(self, name, labels):
        return self.write_table(name, "id,rank,score,label,skip", "{},1,0.5,{},", labels)

    def write_draws(self, name, labels):
        return self.write_table(name, "id,label,skip", "{},{},", labels)

    def export_results(self):
        with self.open() as job, (path := self.root / "results.csv").open("w", newline="") as file:
            write_results(file, list(iter_result_rows(job.pool)), "csv", {})
        return path


@pytest.fixture
def job(tmp_path):
    write_shapes(tmp_path / "images", each=2)
    return JobDriver(tmp_path)


@pytest.mark.parametrize("correction", ["cross", ""])
@pytest.mark.parametrize("is_drawn", [False, True])
@pytest.mark.parametrize("name", ["round1.csv", "copy.csv"])
@pytest.mark.parametrize("added", [{}, {"ring/ring-1.png": "ring"}])
def test_a_file_of_picks_undoes_no_correction(job, correction, is_drawn, name, added):
    job.import_file(job.write_picks("round1.csv", FIRST_LABELS))
    job.set_label(RING, correction)
    if is_drawn:
        job.draw_all()
    expected = FIRST_LABELS | added | {RING: correction}
    labels = job.import_file(job.write_picks(name, FIRST_LABELS | added))
    assert labels == {item_id: (label, True) for item_id, label in expected.items() if label}


@pytest.mark.parametrize("name", ["picks.csv", "round2.csv"])
def test_a_new_pick_may_repeat_a_removed_label(job, name):
    job.import_file(job.write_picks("picks.csv", FIRST_LABELS))
    job.set_label(RING, "")
    assert job.import_file(job.write_picks(name, {RING: "ring"}))[RING] == ("ring", True)


def test_files_of_one_name_in_two_directories_are_two_files(job):
    job.import_file(first := job.write_picks("monday/picks.csv", FIRST_LABELS))
    job.import_file(job.write_picks("tuesday/picks.csv", {RING: "cross"}))
    assert job.import_file(first)[RING] == ("cross", True)


def test_an_edited_row_applies_each_time_that_it_changes(job):
    for name in ("ring", "cross", "ring", "cross"):
        assert job.import_file(job.write_picks("round1.csv", FIRST_LABELS | {RING: name}))[RING][0] == name


def test_a_row_that_caught_up_with_a_correction_undoes_no_later_one(job):
    job.import_file(write_labels(path := job.root / "labels.csv", FIRST_LABELS))
    job.set_label(RING, "cross")
    job.import_file(write_labels(path, FIRST_LABELS | {RING: "cross"}))
    job.set_label(RING, "stripes")
    assert job.import_file(path)[RING] == ("stripes", True)


def test_a_second_file_of_corrections_may_return_to_the_first_label(job):
    job.import_file(inherited := write_labels(job.root / "labels.csv", FIRST_LABELS))
    job.import_file(first_fix := write_labels(job.root / "fix1.csv", {RING: "cross"}))
    assert job.import_file(shutil.copy(inherited, job.root / "copy.csv"))[RING][0] == "cross"
    assert job.import_file(write_labels(job.root / "fix2.csv", {RING: "ring"}))[RING][0] == "ring"
    assert job.import_file(first_fix)[RING][0] == "ring"


def test_exchanged_class_names_stay_exchanged(job):
    job.import_file(path := job.write_picks("round1.csv", FIRST_LABELS))
    with job.open() as opened:
        for old, new in (("ring", "temporary"), ("cross", "ring"), ("temporary", "cross")):
            opened.pool.rename_label(old, new)
    assert [job.import_file(path)[item_id][0] for item_id in (RING, CROSS)] == ["cross", "ring"]


def test_unedited_results_restore_no_label_but_an_edit_may_return_to_one(job):
    job.import_file()
    for item_id, name in FIRST_LABELS.items():
        job.set_label(item_id, name)
    path = job.export_results()
    job.set_label(RING, "")
    job.set_label(CROSS, "ring")
    assert job.import_file(path) == {CROSS: ("ring", True), STRIPES: ("stripes", True)}
    path.write_text(job.export_results().read_text().replace(f"{CROSS},ring", f"{CROSS},cross"))
    assert job.import_file(path)[CROSS] == ("cross", True)


def test_no_earlier_file_labels_a_replaced_image(job):
    job.import_file(picks := job.write_picks("round1.csv", FIRST_LABELS))
    paths = picks, job.export_results(), shutil.copy(job.root / "job.fewpick", job.root / "old.fewpick")
    create_test_image("cross", 40).save(job.root / "images" / RING)
    assert RING in job.draw_all()
    for path in paths:
        assert RING not in job.import_file(path)
    assert job.import_file(job.write_draws("draws.csv", {RING: "ring"}))[RING] == ("ring", True)


def test_a_file_of_picks_does_not_label_images_that_have_exchanged_names(job):
    job.import_file(path := job.write_picks("round1.csv", FIRST_LABELS))
    images = job.root / "images"
    for old, new in ((RING, "temporary"), (CROSS, RING), ("temporary", CROSS)):
        (images / old).rename(images / new)
    assert [job.import_file(path)[item_id][0] for item_id in (RING, CROSS)] == ["cross", "ring"]


@pytest.mark.parametrize("answers_name", ["labels.csv", "draws.csv"])
def test_an_inherited_file_answers_no_draw_but_the_draws_file_does(job, answers_name):
    job.import_file(inherited := write_labels(job.root / "labels.csv", FIRST_LABELS))
    job.draw_all()
    for path in (inherited, shutil.copy(inherited, job.root / "renamed.csv")):
        assert job.import_file(path)[RING] == ("ring", False)
    assert job.import_file(job.write_draws(answers_name, FIRST_LABELS))[RING] == ("ring", True)


def test_pool_label_overrides_a_correction_but_answers_no_draw_with_an_inherited_file(job, pool, server):
    pool.add({item_id: job.root / "images" / item_id for item_id in FIRST_LABELS})
    path = write_labels(job.root / "labels.csv", FIRST_LABELS)
    run_fewpick(*(command := ("pool", "label", pool.name, path, "--server", server.address)))
    pool.set_labels({RING: "cross"})
    run_fewpick(*command)
    assert pool.labels() == FIRST_LABELS
    assert len(pool.audit().draw(9)) == 3
    run_fewpick(*command)
    assert pool.find_audit().status().low == 0
