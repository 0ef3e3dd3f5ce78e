"""The commands that work on any job. `main` registers each for a directory, and under `pool` for a pool."""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from sdk.core.errors import NotFoundError, PreconditionError
from sdk.imaging.discovery import IMAGE_SUFFIXES
from sdk.utils.buckets import BucketPath, parse_location
from sdk.utils.terminal import get_data_stdout
from serving.cli.options import (
    Annotator,
    Balanced,
    Filters,
    Location,
    OutputPath,
    PickCount,
    Seconds,
    reject_unused_options,
)
from serving.cli.sources import SourceArguments

if TYPE_CHECKING:
    from sdk.client import Pool

SUMMARY_FIELDS = ("name", "space", "size", "labelled", "skipped")


def select(
    source: SourceArguments,
    *,
    n: PickCount = 10,
    strategy: str = "default",
    find: str | None = None,
    where: Filters = None,
    seed: int = 0,
    reserve: Seconds = 0,
    out: OutputPath = None,
) -> None:
    """Pick the images to label next.

    Args:
        n: The number of images to pick.
        strategy: A policy of the bundle, or random, entropy, k-center or min-max-cos.
        find: Pick images that probably belong to this class. With no label, it may be any phrase.
        seed: The seed of the strategy's random sampling.
        reserve: Reserve the picks, so that no other annotator gets them, for this many seconds.
    """
    from serving.cli.output import OutputFile
    from serving.formats.filters import parse_where
    from serving.formats.writers.tables import PICK_COLUMNS, write_table

    if not source.is_persistent:
        reject_unused_options({"--reserve": reserve}, "--job")
    output, conditions = OutputFile(out, source.images), parse_where(where or ())
    with source.open(pick_count=None if find else n, phrase=find or "", where=conditions) as job:
        picks = job.pool.select_next(
            n, strategy=strategy, find=find, seed=seed, reserve=reserve, where=conditions
        )
        estimate = "" if where else _describe_accuracy(job.pool, picks.estimated_accuracy)
    with output.open_text() as file:
        write_table(
            file, PICK_COLUMNS, ((p.id, rank, round(p.score, 4), "", "") for rank, p in enumerate(picks, 1))
        )
    if where and not picks:
        print("No item that matches --where is left to label", file=sys.stderr)
    if picks.unfound is not None:
        print(f"About {picks.unfound:,.0f} more of {find!r} are still to be found", file=sys.stderr)
    if estimate:
        print(f"Estimated accuracy with the labels so far: {estimate}", file=sys.stderr)


def search(
    source: SourceArguments, phrase: str, *, n: PickCount = 20, where: Filters = None, out: OutputPath = None
) -> None:
    """Print the images that are most like a phrase or another image, the best first.

    Args:
        phrase: What to look for, or the path of an image file.
        n: The number of images to print.
    """
    from serving.cli.output import OutputFile
    from serving.formats.filters import parse_where
    from serving.formats.writers.tables import write_table

    conditions = parse_where(where or ())
    path = parse_location(phrase) if phrase.lower().endswith(IMAGE_SUFFIXES) else Path(phrase)
    output, is_image = OutputFile(out, source.images), path.is_file()
    if not is_image and phrase.lower().endswith(IMAGE_SUFFIXES):
        raise NotFoundError(f"no image file {phrase}")
    with source.open(access="read", phrase="" if is_image else phrase, where=conditions) as job:
        image = path.read_bytes() if is_image and isinstance(path, BucketPath) else path
        matches = job.pool.search(image if is_image else phrase, n, where=conditions)
    with output.open_text() as file:
        write_table(file, ["id", "score"], ((match.id, round(match.score, 4)) for match in matches))


def report(
    source: SourceArguments, *, n: PickCount = 10, by: str | None = None, out: Location = Path("report.html")
) -> None:
    """Write an HTML report of the job's labelling progress.

    Args:
        n: The number of picks to show.
        by: The metadata key of the table of accuracy. By default, each key that has few values gets one.
        out: The output HTML file.
    """
    from serving.cli.output import OutputFile
    from serving.web.report import render_report

    output = OutputFile(out, source.images)
    with source.open(access="read") as job, output.open_text() as file:
        file.write(render_report(job.pool, job.image_source, job.pool.name, n, by))
    print(f"Wrote {out}", file=sys.stderr)


def export_classifier(
    source: SourceArguments, *, balanced: Balanced = False, out: Location = Path("classifier.onnx")
) -> None:
    """Write the classifier as one ONNX file.

    Args:
        out: The output ONNX file.
    """
    from serving.cli.output import OutputFile

    output = OutputFile(out, source.images)
    with source.open(needs_labels=True, access="read") as job, output.open_path() as temporary_path:
        temporary_path.write_bytes(job.pool.export_classifier(balanced=balanced))
    print(f"Wrote {out}", file=sys.stderr)


def labels(source: SourceArguments, *, history: bool = False) -> None:
    """Print the labels.

    Args:
        history: Print every change instead, with its annotator and method.
    """
    from serving.formats.writers.results import write_pool_labels
    from serving.formats.writers.tables import write_table

    with source.open(pick_count=0, access="inspect") as job:
        if history:
            changes = (
                (datetime.fromtimestamp(c.time, UTC).isoformat(), c.id, c.label, c.annotator, c.method)
                for c in job.pool.history()
            )
            write_table(get_data_stdout(), ["time", "id", "changed_to", "annotator", "method"], changes)
        else:
            write_pool_labels(get_data_stdout(), job.pool)


def review(source: SourceArguments) -> None:
    """Print the labels, those most likely to be wrong first, with annotators' disagreements."""
    from serving.formats.writers.tables import write_table

    with source.open(access="read") as job:
        rows = [
            (r.id, r.label, round(r.doubt, 4), r.suggestion, r.annotator, _format_disagreement(r.dissent))
            for r in job.pool.review_labels()
        ]
    write_table(get_data_stdout(), ["id", "label", "doubt", "suggestion", "annotator", "dissent"], rows)


def describe(source: SourceArguments) -> None:
    """Print a job's counts as JSON."""
    with source.open(pick_count=None if source.images else 0, access="inspect") as job:
        description = vars(job.pool.describe())
    keys = *SUMMARY_FIELDS, "classes", *filter(description.get, ("multi_label", "group_key", "metadata_keys"))
    print(json.dumps({key: description[key] for key in keys}, indent=2, ensure_ascii=False))


def rename_label(source: SourceArguments, old: str, new: str, *, annotator: Annotator = "") -> None:
    """Rename a class, or merge it into one that exists."""
    reject_unused_options({"rename-label": not source.is_persistent}, "--job")
    with source.open(pick_count=0) as job:
        job.pool.rename_label(old, new, annotator=annotator, case_sensitive=source.case_sensitive)


def remove_class(source: SourceArguments, name: str, *, reject: str = "", annotator: Annotator = "") -> None:
    """Remove every label of a class, as one step that `undo` can revoke.

    Args:
        reject: Record that those images are not of this other class.
    """
    reject_unused_options({"remove-class": not source.is_persistent}, "--job")
    with source.open(pick_count=0) as job:
        job.pool.remove_class(name, reject=reject, annotator=annotator)


def undo(source: SourceArguments, *, annotator: Annotator = "") -> None:
    """Revoke an annotator's latest step, such as an import, a rename or a skip."""
    reject_unused_options({"undo": not source.is_persistent}, "--job")
    with source.open(pick_count=0) as job:
        revoked = job.pool.undo(annotator)
    if not revoked:
        raise PreconditionError(f"{annotator or 'the unnamed annotator'} has no step to undo")
    print(f"Undid {revoked.description}", file=sys.stderr)


def unlabel(source: SourceArguments, ids: list[str], *, annotator: Annotator = "") -> None:
    """Remove the labels of the images with the given ids."""
    reject_unused_options({"unlabel": not source.is_persistent}, "--job")
    with source.open(pick_count=0) as job:
        job.pool.remove_labels(ids, annotator=annotator)


def skip(source: SourceArguments, ids: list[str], *, undo: bool = False, annotator: Annotator = "") -> None:
    """Exclude the images with the given ids from selection.

    Args:
        undo: Include the images in selection again.
    """
    reject_unused_options({"skip": not source.is_persistent}, "--job")
    with source.open(pick_count=None if source.images else 0) as job:
        job.pool.skip(ids, undo=undo, annotator=annotator)


def _describe_accuracy(pool: Pool, unlabelled_accuracy: float | None) -> str:
    from serving.jobs.estimate import describe_estimate, estimate_job_accuracy

    status = audit.status(by_class=False) if (audit := pool.find_audit()) else None
    estimate = estimate_job_accuracy(pool.describe(), unlabelled_accuracy, status)
    return "" if estimate is None else describe_estimate(estimate)


def _format_disagreement(labels_by_annotator: dict[str, str]) -> str:
    return " | ".join(
        f"{label} ({annotator or 'unnamed'})" for annotator, label in labels_by_annotator.items()
    )
