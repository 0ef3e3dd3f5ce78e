"""Audit scenarios that run `fewpick` commands on a directory of generated images.

They read only what a user reads: the commands' output, the audited results and the statement. Every audit
uses the same images, so only the first one computes embeddings.
"""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks.audit_scenarios.simulation import SimulatedAudit
from benchmarks.synthetic import SHAPE_NAMES, create_shape_png
from serving.cli.main import main as run_fewpick

_IMAGE_COUNT, _BATCH_SIZE, _PICK_COUNT, _TARGET = 160, 40, 10, 0.85
*_KNOWN_SHAPES, _NEW_SHAPE = SHAPE_NAMES

type CsvRows = Sequence[Mapping[str, str]]


class DirectoryAudit(SimulatedAudit):
    """A simulated audit of `working_directory/images`, with a job file beside it."""

    def __init__(self, working_directory: Path) -> None:
        super().__init__()
        self.working_directory = working_directory
        self.image_directory = working_directory / "images"
        self.audited_rows: CsvRows = []  # the results at the last observation
        self._pending_label_files: list[Path] = []
        self._csv_paths = (working_directory / f"table{number}.csv" for number in itertools.count())

    def write_images(
        self, indices: Iterable[int], *, is_new_shape: Callable[[int], bool] = lambda _index: False
    ) -> None:
        """Write or replace images, 40 in each subdirectory. Those with `is_new_shape` show a fourth shape."""
        for index in indices:
            shape_name = _NEW_SHAPE if is_new_shape(index) else _KNOWN_SHAPES[index % len(_KNOWN_SHAPES)]
            path = self.image_directory / (image_id := f"part{index // 40}/{index:03}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(create_shape_png(shape_name, index))
            self.true_labels[image_id] = shape_name

    def queue_label_file(self, rows: CsvRows) -> None:
        """Write `rows` as a CSV file, which the next command receives as `--labels`."""
        with (path := next(self._csv_paths)).open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        self._pending_label_files.append(path)

    def queue_initial_labels(self) -> None:
        """Queue three labels for each known shape, and none for the new shape."""
        rows = [{"id": image_id, "label": label} for image_id, label in self.true_labels.items()]
        self.queue_label_file(
            [row for shape in _KNOWN_SHAPES for row in [row for row in rows if row["label"] == shape][:3]]
        )

    def run_command(self, name: str, *options: object) -> CsvRows:
        """Run `fewpick NAME` on the job in this process, and return the CSV rows that it prints."""
        arguments = [name, self.image_directory, "--job", self.working_directory / "job.fewpick", *options]
        while self._pending_label_files:
            arguments += ["--labels", self._pending_label_files.pop(0)]
        with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
            try:
                run_fewpick(list(map(str, arguments)))
            except SystemExit as system_exit:
                if system_exit.code:
                    message = f"fewpick {name} exited with {system_exit.code!r}: {stderr.getvalue()}"
                    raise RuntimeError(message) from None
        return list(csv.DictReader(io.StringIO(stdout.getvalue())))

    def fill_in_labels(self, rows: CsvRows) -> list[str]:
        """Queue `rows` with their true labels, and return their ids. A missing file gets no label."""
        filled_rows = [
            {**row, "label": self.true_labels[row["id"]]}
            for row in rows
            if (self.image_directory / row["id"]).exists()
        ]
        if filled_rows:
            self.queue_label_file(filled_rows)
        return [row["id"] for row in filled_rows]

    def answer_draws(self, count: int) -> list[str]:
        ids = self.fill_in_labels(self.run_command("audit", "-n", count))
        self.answer_count += len(ids)
        return ids

    def read_audit(self) -> tuple[float, dict[str, str]]:
        self.run_command("audit", "--results", results_path := next(self._csv_paths))
        with results_path.open(newline="", encoding="utf-8") as file:
            self.audited_rows = list(csv.DictReader(file))
        statement = results_path.with_name(f"{results_path.stem}-statement.txt").read_text("utf-8")
        percentage = re.findall(r"at\s+least\s+([\d.]+)%", statement)[0]
        return float(percentage) / 100, {row["id"]: row["label"] for row in self.audited_rows}


def _get_other_shape(shape_name: str) -> str:
    return _KNOWN_SHAPES[_KNOWN_SHAPES.index(shape_name) - 1]


def run_inherited_labels(job: DirectoryAudit) -> None:
    """`--labels` receives an `id,label` table for every image, and 25% of its labels are wrong."""
    job.write_images(range(_IMAGE_COUNT))
    rows = [{"id": image_id, "label": label} for image_id, label in job.true_labels.items()]
    for row in rows[::4]:
        row["label"] = _get_other_shape(row["label"])
    job.queue_label_file(rows)
    job.answer_until(_TARGET, _BATCH_SIZE)


def _classify_with_unlabelled_class(job: DirectoryAudit) -> CsvRows:
    """Return the output of `fewpick classify` for images of which 25% are of a class with no label."""
    job.write_images(range(_IMAGE_COUNT), is_new_shape=lambda index: index % 4 == 0)
    job.queue_initial_labels()
    return job.run_command("classify")


def run_truncated_results(job: DirectoryAudit) -> None:
    """`--labels` receives results that are 25% wrong, without the columns that mark them as predictions."""
    rows = _classify_with_unlabelled_class(job)
    job.queue_label_file([{"id": row["id"], "label": row["label"]} for row in rows])
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_complete_results(job: DirectoryAudit) -> None:
    """`--labels` receives results that are 25% wrong, with all their columns."""
    job.queue_label_file(_classify_with_unlabelled_class(job))
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_replaced_files(job: DirectoryAudit) -> None:
    """After the target is met, a quarter of the files, drawn or not, are replaced by a new class."""
    job.write_images(range(_IMAGE_COUNT))
    job.queue_initial_labels()
    job.answer_until(_TARGET, _BATCH_SIZE)
    job.write_images(range(0, _IMAGE_COUNT, 4), is_new_shape=lambda _index: True)
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_missing_subdirectory(job: DirectoryAudit) -> None:
    """A subdirectory with a quarter of the images and all the errors is missing during the first draws.

    Its images remain items of the job while they are missing, so they count in the true accuracy.
    """
    job.write_images(range(_IMAGE_COUNT), is_new_shape=lambda index: index >= 120)
    job.queue_initial_labels()
    job.observe_bound()
    moved_path = (subdirectory := job.image_directory / "part3").rename(job.working_directory / "moved")
    job.run_command("labels")
    for _ in range(2):
        job.answer_draws(_BATCH_SIZE)
        job.observe_bound()
    job.run_command("labels")
    moved_path.rename(subdirectory)
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_daily_images(job: DirectoryAudit) -> None:
    """Each of four days adds 40 images, a round of picks and an audit. From day 3, half are a new class.

    A tenth of the images are not of the class that they show, so that errors remain once the picks have
    found the new class.
    """
    for start in range(0, _IMAGE_COUNT, 40):
        job.write_images(range(start, start + 40), is_new_shape=lambda index: index >= 80 and index % 2 == 0)
        for image_id in list(job.true_labels)[start + 1 :: 10]:
            job.true_labels[image_id] = _get_other_shape(job.true_labels[image_id])
        if job.observations:  # the previous day's audit is still open
            job.observe_bound()
        job.fill_in_labels(job.run_command("select", "-n", _PICK_COUNT))
        job.answer_until(_TARGET, batch_size=20)


def run_answers_matching_bulk_labels(job: DirectoryAudit) -> None:
    """Every image has a correct bulk label, and one file answers 100 draws. All 100 must count."""
    job.write_images(range(_IMAGE_COUNT))
    job.queue_label_file(
        [{"id": image_id, "label": label, "source": "bulk"} for image_id, label in job.true_labels.items()]
    )
    answered_ids = job.answer_draws(100)
    job.observe_bound()
    history = job.run_command("labels", "--history")
    counted_ids = {row["id"] for row in history if row["method"] == "audited"}
    counted_ids &= {row["id"] for row in job.audited_rows if row["source"] == "person"}
    job.uncounted_answer_count = 100 - len(counted_ids.intersection(answered_ids))


COMMAND_SCENARIOS: dict[str, Callable[[DirectoryAudit], None]] = {
    "inherited-labels": run_inherited_labels,
    "truncated-results": run_truncated_results,
    "complete-results": run_complete_results,
    "replaced-files": run_replaced_files,
    "missing-subdirectory": run_missing_subdirectory,
    "daily-images": run_daily_images,
    "answers-matching-bulk": run_answers_matching_bulk_labels,
}
