"""The command `python -m export.adapted`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from export import onnx
from export.adapting import build_job_options
from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import get_default_job_path
from sdk.training.run import TrainingRun
from sdk.utils import commands
from sdk.utils.command_line import parse_arguments_and_call
from serving.jobs.opening import open_job


def export_adapted_backbone(
    run_directory: Path, /, *, output_directory: Annotated[Path | None, Parameter(name="--out")] = None
) -> None:
    """Export a backbone that was adapted to a job, and migrate the job to it with its labels and history.

    If the run read a label file, its labels are imported into the job file next to the images.

    Args:
        run_directory: A directory that `python -m sdk.train --labels` wrote.
        output_directory: The directory of the bundle. The default is RUN_DIRECTORY/bundle.
    """
    run, bundle_directory = TrainingRun.open(run_directory), output_directory or run_directory / "bundle"
    if not run.settings.adaptation:
        raise InvalidInputError(f"{run_directory} was not adapted to a job; export it with export.onnx")
    onnx.export_run(run, bundle_directory)
    options = build_job_options(run.settings.adaptation)
    assert options.directory
    job_path = options.job_path or get_default_job_path(options.directory)
    with open_job(replace(options, job_path=job_path, model=bundle_directory)) as job:
        job.embed_all()
    command = shlex.join(["fewpick", "label", str(options.directory), "--job", str(job_path)])
    print(f"The job now uses {bundle_directory}; do not delete it. Next: {command}")


def main() -> None:
    parse_arguments_and_call(export_adapted_backbone, "export.adapted")


if __name__ == "__main__":
    commands.run_command(main)
