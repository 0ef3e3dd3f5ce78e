from dataclasses import replace

import pytest

from benchmarks import audit
from benchmarks.audit_scenarios.api import PoolAudit
from benchmarks.audit_scenarios.simulation import BoundObservation
from sdk.client import Audit


@pytest.mark.parametrize(("audit_count", "expected_count"), [(1000, 67), (100, 11), (3, 1)])
def test_allowed_violations_depend_on_the_audit_count(audit_count, expected_count):
    assert audit.compute_allowed_violations(audit_count) == expected_count


def test_item_without_a_result_counts_as_wrong(pool, monkeypatch):
    job = PoolAudit(pool)
    job.true_labels = {"correct": "a", "wrong": "a", "added": "a", "also correct": "b"}
    results = {"correct": "a", "wrong": "b", "also correct": "b", "removed": "a"}
    monkeypatch.setattr(job, "read_audit", lambda: (0.6, results))
    job.observe_bound()
    assert job.observations == [BoundObservation(lower_bound=0.6, true_accuracy=0.5)]
    assert audit.count_violations([job]) == 1


def test_benchmark_fails_if_the_upper_bound_is_stated_as_the_lower(monkeypatch):
    get_status = Audit.status

    def get_invalid_status(*arguments, **options):
        status = get_status(*arguments, **options)
        return replace(status, low=status.high)

    monkeypatch.setattr(Audit, "status", get_invalid_status)
    monkeypatch.setattr(audit.logging.getLogger("fewpick"), "setLevel", lambda _level: None)
    with pytest.raises(
        SystemExit, match=r"confident-errors: the bound was above the truth in \d of 4 audits"
    ):
        audit.main(audits=4, scenarios=["confident-errors"])
