"""The command that labels through Label Studio."""

import sys

from sdk.core.errors import InvalidInputError
from serving.cli.options import OutputPath, PositiveInt, Seconds
from serving.cli.sources import SourceArguments


def label_studio(
    source: SourceArguments,
    *,
    url: str,
    project: int | None = None,
    budget: PositiveInt = 100,
    waiting: PositiveInt | None = None,
    poll: Seconds = 0.5,
    out: OutputPath = None,
) -> None:
    """Upload picks to a Label Studio project continuously, and write its labels and skips.

    Args:
        url: Label Studio's address, or the project's. The token is read from LABEL_STUDIO_API_KEY.
        project: The project's number.
        budget: Stop at this many labels.
        waiting: The number of unanswered tasks to queue. The default is 8, or more at a high answer rate.
        poll: Seconds between polls.
    """
    from serving.cli.output import OutputFile, list_answered_ids
    from serving.formats.writers.results import write_pool_labels
    from serving.integrations.label_studio.loop import LabelStudioLoop
    from serving.integrations.label_studio.project import LabelStudioProject, ProjectState

    if not source.images:
        raise InvalidInputError("Label Studio needs the pool's image files; pass --images")
    output, studio_project = OutputFile(out, source.images), LabelStudioProject.connect(url, project)
    with source.open() as job:
        output.multi_label = job.pool.describe().multi_label

        def write_output(state: ProjectState) -> None:
            # The project still holds the answers of its own tasks, so the old file is not their only copy.
            with output.open_text({*list_answered_ids(job.pool), *task_ids}) as file:
                write_pool_labels(file, job.pool, skipped=state.undecided)

        previous, task_ids = None, set[str]()
        try:
            for state in LabelStudioLoop(job.pool, job.image_source, studio_project, budget, waiting).run(
                poll
            ):
                task_ids.update(state.digests)
                if not previous or (state.labels, state.undecided) != (previous.labels, previous.undecided):
                    progress = f"{len(state.labels)} of {budget} labelled"
                    print(f"{progress}, {len(state.undecided)} skipped or tied", file=sys.stderr)
                    if out:
                        write_output(state)
                previous = state
        finally:
            if previous and not out:
                write_output(previous)
