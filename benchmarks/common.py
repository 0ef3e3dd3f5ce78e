"""Command-line parsing, result caching, timing and table output that all benchmarks share."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from cyclopts import Parameter, validators

from sdk.core.arrays import Floats
from sdk.evaluate.tables import format_markdown_table
from sdk.utils.command_line import parse_arguments_and_call
from sdk.utils.files import write_atomically

CACHE_DIRECTORY = Path("runs/benchmarks")

DataDirectory = Annotated[
    Path, Parameter(name="--data", env_var="FEWPICK_DATA", help="The directory that contains the data sets.")
]
NameList = Annotated[Sequence[str], Parameter(consume_multiple=True)]  # as in `--sets a b`
PositiveCount = Annotated[int, Parameter(validator=validators.Number(gte=1))]
# The type of a `*server_options` parameter, which collects every token that the benchmark does not parse.
ServerArgument = Annotated[
    str, Parameter(allow_leading_hyphen=True, help="Options for `fewpick serve`, such as --backbone fast.")
]


def run_benchmark(main: Callable[..., None]) -> None:
    """Call `main` with the command line's arguments. `--help` shows its module's docstring, then its own."""
    module = sys.modules[main.__module__]
    main.__doc__ = f"{module.__doc__}\n\n{main.__doc__ or ''}"
    parse_arguments_and_call(main, f"benchmarks.{Path(module.__file__ or '').stem}")


def load_or_compute(key: str, compute: Callable[[], Floats]) -> Floats:
    """Return the array cached under `key` in `CACHE_DIRECTORY`, calling `compute` if there is none."""
    if not (path := CACHE_DIRECTORY / f"{key}.npy").exists():
        result = compute()
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, result)
    cached_result: Floats = np.load(path)
    return cached_result


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_interleaved_durations(
    functions: Mapping[str, Callable[[], object]], round_count: int, delay_seconds: float = 0.3
) -> dict[str, float]:
    """Return each function's median duration in seconds over `round_count` rounds.

    The functions alternate, so that a change in the machine's load affects all of them equally. Each call
    starts after `delay_seconds`, in which the previous call's worker threads stop spinning.
    """

    def measure_delayed_call(function: Callable[[], object]) -> float:
        time.sleep(delay_seconds)
        return measure_seconds(function)

    durations = [list(map(measure_delayed_call, functions.values())) for _ in range(round_count)]
    return dict(zip(functions, map(statistics.median, zip(*durations, strict=True)), strict=True))


def print_table(title: str, header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n{format_markdown_table(header, rows)}", flush=True)
