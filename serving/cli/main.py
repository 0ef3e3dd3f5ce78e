"""The command tree. Each command imports its dependencies lazily, so that `--help` is fast."""

import importlib
import inspect
import io
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from cyclopts import App, Parameter

from sdk.utils import commands
from sdk.utils.terminal import EscapingFormatter
from serving.cli import audit, classify, embed, job_commands, label, label_studio, pool, serve
from serving.cli.sources import DirectoryArguments, PoolArguments, PoolClassArguments, PoolImagesArguments

# The commands that work on any job, each with the arguments that name a pool for it.
_JOB_COMMANDS: dict[Callable[..., None], type[PoolArguments]] = {
    job_commands.select: PoolArguments,
    classify.classify: PoolImagesArguments,
    job_commands.search: PoolArguments,
    job_commands.report: PoolImagesArguments,
    label_studio.label_studio: PoolImagesArguments,
    job_commands.export_classifier: PoolArguments,
    audit.audit: PoolArguments,
    job_commands.review: PoolArguments,
    job_commands.labels: PoolArguments,
    job_commands.describe: PoolArguments,
    job_commands.rename_label: PoolClassArguments,
    job_commands.remove_class: PoolArguments,
    job_commands.unlabel: PoolArguments,
    job_commands.skip: PoolArguments,
    job_commands.undo: PoolArguments,
}


def main(arguments: Sequence[str] | None = None) -> None:
    log = logging.getLogger("fewpick")
    log.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(EscapingFormatter())
    log.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # fewpick must be able to read its CSV, whatever the locale
    # SIGHUP and SIGTERM end a command as SIGINT does, so no commit to a job file is interrupted.
    for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    commands.run_command(lambda: _build_app()(arguments))


def _build_app() -> App:
    root = App(
        name="fewpick",
        help="Picks the few images worth labelling, and classifies the rest.",
        version=lambda: importlib.import_module("importlib.metadata").version("fewpick"),
        help_format="plaintext",
        # Users' text is never parsed as JSON, no option has a `--no-` form, and the last of two wins.
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False, allow_repeating=True),
        error_formatter=lambda error: f"error: {error}",
    )
    root.command(pool_app := App(name="pool", help="Work on the pools that a server keeps."))
    root.command(label.label)
    for command, pool_arguments in _JOB_COMMANDS.items():
        root.command(_bind_source_type(command, DirectoryArguments))
        pool_app.command(_bind_source_type(command, pool_arguments))
    for function in (
        pool.add,
        pool.label,
        pool.set_metadata,
        pool.set_classes,
        pool.remove,
        pool.delete,
        serve.backup,
    ):
        pool_app.command(function)
    pool_app.command(pool.list_pools, name="list")
    root.command(embed.embed)
    root.command(serve.serve)
    return root


def _bind_source_type(command: Callable[..., None], source_type: type) -> Callable[..., None]:
    """Wrap `command`, declaring its `source` as a `source_type`, whose fields cyclopts then parses."""

    @wraps(command)
    def run_command(*args: Any, **kwargs: Any) -> None:
        command(*args, **kwargs)

    signature = inspect.signature(command)
    source, *others = signature.parameters.values()
    vars(run_command)["__signature__"] = signature.replace(
        parameters=[source.replace(annotation=source_type), *others]
    )
    run_command.__annotations__ = command.__annotations__ | {"source": source_type}
    return run_command
