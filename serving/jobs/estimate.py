"""The one accuracy estimate that the page, the report and the command line show for a job."""

from sdk.api.responses import AuditStatus, PoolDescription


def estimate_job_accuracy(
    description: PoolDescription, unlabelled_accuracy: float | None, audit: AuditStatus | None
) -> float | None:
    """Return the expected accuracy of the results over all items, or None if it is unknown.

    It is the `audit`'s estimate once that has draws, since the exported results are then the audited ones.
    """
    if audit and audit.drawn:
        return audit.estimate
    if unlabelled_accuracy is None:
        return None
    return convert_to_job_accuracy(unlabelled_accuracy, description.labelled, description.size)


def convert_to_job_accuracy(unlabelled_accuracy: float, labelled_count: int, item_count: int) -> float:
    """Convert `unlabelled_accuracy` to the accuracy on all items, counting every label as correct."""
    return 1 - (1 - unlabelled_accuracy) * max(0, 1 - labelled_count / max(1, item_count))


def describe_estimate(share: float) -> str:
    """Format the accuracy estimate `share` with the precision of the audit statement."""
    return f"{share:.1%}"
