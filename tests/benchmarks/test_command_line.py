import sys
from pathlib import Path

import pytest

from benchmarks.common import DataDirectory, NameList, ServerArgument, run_benchmark


@pytest.mark.parametrize(
    ("command_line", "expected_arguments"),
    [
        ("", ((), Path("from-environment"), ["default"], False)),
        ("--data given --alone", ((), Path("given"), ["default"], True)),
        (
            "--sets a b --backbone fast --alone --fp32",
            (("--backbone", "fast", "--fp32"), Path("from-environment"), ["a", "b"], True),
        ),
    ],
)
def test_unknown_options_are_passed_through_as_server_options(command_line, expected_arguments, monkeypatch):
    received_arguments = []

    def main(
        *server_options: ServerArgument,
        data_directory: DataDirectory,
        sets: NameList = ("default",),
        alone: bool = False,
    ):
        received_arguments.append((server_options, data_directory, list(sets), alone))

    monkeypatch.setenv("FEWPICK_DATA", "from-environment")
    monkeypatch.setattr(sys, "argv", ["benchmark", *command_line.split()])
    run_benchmark(main)
    assert received_arguments == [expected_arguments]
