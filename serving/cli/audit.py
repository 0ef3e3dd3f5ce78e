"""The `audit` command, which computes confidence bounds on the accuracy of a job's results."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from sdk.utils.terminal import escape_controls
from serving.cli.options import Fraction, OptionalLocation, OutputPath, Seconds, reject_unused_options
from serving.cli.sources import OpenedSource, SourceArguments

if TYPE_CHECKING:
    from sdk.api.responses import AuditStatus
    from sdk.client import Audit


def audit(
    source: SourceArguments,
    *,
    n: Annotated[int, Parameter(name="-n", validator=validators.Number(gte=0))] = 20,
    target: Fraction | None = None,
    by: str | None = None,
    restart: bool = False,
    reserve: Seconds = 3600,
    out: OutputPath = None,
    results: OptionalLocation = None,
) -> None:
    """Draw images at random for a person to label, and print the bounds that the answers so far prove.

    Args:
        n: The number of images to draw. None are drawn once the target is met, or with --results.
        target: The lower bound to prove, such as 0.98.
        by: Also print the accuracy for each value of this metadata key.
        restart: Freeze the current predictions and start again. The statement lists the earlier audits.
        reserve: Seconds before an unanswered draw is returned again.
        results: Write the audited results to this file, and the statement to a .txt file beside it.
    """
    from serving.cli.output import OutputFile, list_answered_ids
    from serving.formats.schema import PERSON_SOURCE
    from serving.formats.writers.results import iter_result_rows, write_results
    from serving.formats.writers.tables import write_table

    reject_unused_options({"audit": not source.is_persistent}, "--job")
    reject_unused_options({"--out": out and (results or not n)}, "images to draw")
    draws_file, results_file = OutputFile(out, source.images), OutputFile(results, source.images)
    statement_file = OutputFile(results and results.with_name(f"{results.stem}-statement.txt"), source.images)
    with _open_audit(source, restart=restart, read_only=not restart and bool(results or not n)) as (
        job,
        opened,
    ):
        status = opened.status(target, by_class=False, by=by or "")
        print(status.statement + _format_advice(status, target), end="", file=sys.stderr)
        if by:
            print(_format_slices(by, status), file=sys.stderr)
        if results:
            rows = list(iter_result_rows(job.pool, audited=True))
            labelled_ids = {row.id for row in rows if row.source == PERSON_SOURCE}
            if job.pool.describe().multi_label:
                results_file.multi_label, labelled_ids = True, list_answered_ids(job.pool)
            with results_file.open_text(labelled_ids) as file, statement_file.open_text() as statement:
                write_results(file, rows, results.suffix.lower().lstrip("."), job.image_source.image_paths)
                statement.write(status.statement)
        elif n and status.answers_needed != 0:
            with draws_file.open_text() as file:  # with no guess that could bias the answer
                write_table(
                    file, ["id", "label", "skip"], ((i, "", "") for i in opened.draw(n, reserve=reserve))
                )


@contextmanager
def _open_audit(
    source: SourceArguments, *, restart: bool, read_only: bool
) -> Iterator[tuple[OpenedSource, Audit]]:
    """Yield the job and its open audit. A job that has none starts one, even if `read_only`."""
    if read_only:
        with source.open(needs_labels=True, access="inspect") as job:
            if opened := job.pool.find_audit():
                yield job, opened
                return
    with source.open(needs_labels=True) as job:
        yield job, job.pool.audit(restart=restart)


def _format_slices(key: str, status: AuditStatus) -> str:
    """Return one line for each value of `key`, the lowest estimate first."""
    from serving.audit.statement import format_lower_bound
    from serving.jobs.slices import format_metadata_value

    lines = [
        f"{key}={format_metadata_value(entry.value)}: about {entry.estimate:.1%} of {entry.size:,} right, "
        f"at least {format_lower_bound(entry.low)}; {entry.wrong:,} of {entry.drawn:,} draws wrong"
        for entry in sorted(status.slices, key=lambda entry: (entry.estimate, -entry.wrong))
    ]
    return "\n" + "\n".join(map(escape_controls, lines))


def _format_advice(status: AuditStatus, target: float | None) -> str:
    if not target:
        return ""
    if not status.answers_needed:
        return f"\nThe target of {target:.1%} is met.\n"
    if status.obstacle:
        return f"\n{status.obstacle}\n"
    answers = f"{status.answers_needed:,} more answer{'s' * (status.answers_needed != 1)}"
    advice = f"\nProving {target:.1%} needs about {answers}.\n"
    if status.labels_first:
        advice += (
            f"It should be cheaper to label about {status.labels_first:,} more picks, and then --restart.\n"
        )
    return advice
