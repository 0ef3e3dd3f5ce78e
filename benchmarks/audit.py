"""Count the audits whose lower bound is ever above the true accuracy, checking after every batch.

The exit status is 1 if a scenario has more such audits than chance allows, or if an answer that must count
as evidence does not.
"""

import logging
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from scipy.stats import binom

from benchmarks.audit_scenarios.api import POOL_SCENARIOS, PoolAudit
from benchmarks.audit_scenarios.commands import COMMAND_SCENARIOS, DirectoryAudit
from benchmarks.audit_scenarios.simulation import SimulatedAudit
from benchmarks.common import NameList, PositiveCount, print_table, run_benchmark
from serving.local import LocalClient

_ALL_SCENARIOS = (*POOL_SCENARIOS, *COMMAND_SCENARIOS)
_STATED_RISK = 0.05  # the bounds are stated with 95% confidence
_ALLOWED_QUANTILE = 0.99
_HEADER = ["Scenario", "Audits", "Ever above the truth", "Allowed", "Answers", "Last bound", "Last truth"]


def compute_allowed_violations(audit_count: int) -> int:
    """Return the count of violations that a valid bound exceeds in at most 1 run in 100."""
    return int(binom.ppf(_ALLOWED_QUANTILE, audit_count, _STATED_RISK))


def count_violations(audits: Sequence[SimulatedAudit]) -> int:
    return sum(any(observation.is_violation for observation in audit.observations) for audit in audits)


def run_pool_audits(scenario_name: str, audit_count: int) -> Iterator[SimulatedAudit]:
    with LocalClient(progress=False) as client:
        for _ in range(audit_count):
            POOL_SCENARIOS[scenario_name](audit := PoolAudit(client.pool(scenario_name)))
            audit.pool.delete(force=True)
            yield audit


def run_command_audits(scenario_name: str, audit_count: int) -> Iterator[SimulatedAudit]:
    for _ in range(audit_count):
        with tempfile.TemporaryDirectory() as working_directory:
            COMMAND_SCENARIOS[scenario_name](audit := DirectoryAudit(Path(working_directory)))
        yield audit


def format_row(scenario_name: str, audits: Sequence[SimulatedAudit]) -> list[object]:
    """Return the columns of `_HEADER`. The last three are medians over `audits`."""
    return [
        f"`{scenario_name}`",
        f"{len(audits):,}",
        count_violations(audits),
        compute_allowed_violations(len(audits)),
        statistics.median_low(audit.answer_count for audit in audits),
        f"{statistics.median(audit.observations[-1].lower_bound for audit in audits):.1%}",
        f"{statistics.median(audit.observations[-1].true_accuracy for audit in audits):.1%}",
    ]


def list_failures(scenario_name: str, audits: Sequence[SimulatedAudit]) -> list[str]:
    failures = []
    if (violation_count := count_violations(audits)) > compute_allowed_violations(len(audits)):
        failures.append(
            f"{scenario_name}: the bound was above the truth in {violation_count} of {len(audits)} audits"
        )
    if uncounted_count := sum(audit.uncounted_answer_count for audit in audits):
        failures.append(f"{scenario_name}: {uncounted_count} answers did not count as evidence")
    return failures


def _validate_scenario_names(_type: object, names: Sequence[str]) -> None:
    if unknown_names := set(names).difference(_ALL_SCENARIOS):
        raise ValueError(f"Unknown: {', '.join(sorted(unknown_names))}. Use {', '.join(_ALL_SCENARIOS)}.")


def main(
    *,
    audits: PositiveCount = 1000,
    command_audits: PositiveCount = 20,
    scenarios: Annotated[NameList, Parameter(validator=_validate_scenario_names)] = _ALL_SCENARIOS,
) -> None:
    """Run the scenarios and print one row for each.

    Args:
        audits: The number of audits in each scenario that calls the API.
        command_audits: The number of audits in each scenario that runs commands.
        scenarios: The scenarios to run.
    """
    logging.getLogger("fewpick").setLevel(logging.ERROR)
    rows, failures = [], []
    for name in scenarios:
        completed_audits = list(
            run_pool_audits(name, audits)
            if name in POOL_SCENARIOS
            else run_command_audits(name, command_audits)
        )
        rows.append(format_row(name, completed_audits))
        failures += list_failures(name, completed_audits)
    print_table("Validity of the lower bound", _HEADER, rows)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    run_benchmark(main)
