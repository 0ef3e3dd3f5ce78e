"""Error handling and process setup for every command-line entry point."""

import gc
import sys
from collections.abc import Callable

from sdk.core.errors import FewpickError
from sdk.utils.terminal import escape_lines

_EXTRA_BY_MODULE = {"httpx": "label-studio", "label_studio_sdk": "label-studio", "ray": "ray"}
_EXTRA_BY_MODULE |= dict.fromkeys(["matplotlib", "timm", "torch"], "train")
# At the default threshold, garbage collection takes a tenth of the time of imports and graph tracing.
_GC_THRESHOLD = 20_000


def run_command(command: Callable[[], object]) -> None:
    """Call `command`. Report an error that the user can correct as one line, with exit status 1."""
    gc.set_threshold(_GC_THRESHOLD)
    try:
        command()
    except BrokenPipeError:  # a reader such as `head` closed the pipe
        sys.stdout = None
    except (FewpickError, OSError) as error:
        sys.exit(f"error: {escape_lines(str(error))}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        extra = _EXTRA_BY_MODULE[error.name]
        sys.exit(f"error: {error.name} is missing; install fewpick with its `{extra}` extra")
    except KeyboardInterrupt:
        sys.exit(130)
