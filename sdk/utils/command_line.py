"""Argument parsing for the commands that run as `python -m MODULE`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

OutputDirectory = Annotated[Path, Parameter(name="--out")]


def parse_arguments_and_call(command: Callable[..., None], module_name: str) -> None:
    """Parse `sys.argv` against the signature of `command`, and call it. Its docstring is the help text."""
    app = App(
        name=f"python -m {module_name}",
        default_command=command,
        help_format="plaintext",
        version_flags=[],
        # Values are never parsed as JSON, no flag has a `--no-` form, and an option may be repeated.
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False, allow_repeating=True),
        error_formatter=lambda error: f"error: {error}",
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    app(sys.argv[1:])
