"""Progress output for long-running operations, on a terminal or in a log file."""

import sys
from collections.abc import Iterable, Sized
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 20  # the minimum interval between progress lines when stderr is not a terminal


def print_line(line: str) -> None:
    """Print `line` to stdout without corrupting an active progress bar."""
    (tqdm.write if sys.stderr.isatty() else print)(line)


def track_progress[T](
    iterable: Iterable[T], description: str, total: int | None = None, **options: Any
) -> tqdm[T]:
    """Wrap `iterable` in a tqdm bar. If stderr is not a terminal, it prints periodic lines instead."""
    if not sys.stderr.isatty():
        # With any other `miniters`, tqdm's monitor thread repeats a line.
        intervals = {"mininterval": _LOG_INTERVAL_SECONDS, "delay": _LOG_INTERVAL_SECONDS / 4, "miniters": 1}
        suffix = (
            " of {total_fmt}, {remaining} to go" if total or isinstance(iterable, Sized) else "{unit} so far"
        )
        options |= {
            **intervals,
            "bar_format": "{desc}: {n_fmt}" + suffix + "\n",
            "leave": True,
            "position": 0,
        }
    return tqdm(iterable, description, total, **options)
