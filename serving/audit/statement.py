"""Formatting of the audit statement, a plain-text report that accompanies the results."""

import math
from datetime import UTC, datetime
from textwrap import fill

from sdk.api.responses import AuditStatus
from serving.storage.pool_tables import PoolRecord

_LINE_WIDTH = 100


def format_lower_bound(share: float) -> str:
    """Format `share` as a percentage that is never rounded up."""
    return f"{math.floor(1000 * share + 1e-9) / 10:.1f}%"


def format_statement(pool: PoolRecord, status: AuditStatus, shared_count: int) -> str:
    """`shared_count` counts the verified labels that were given through another member of a group."""
    high = math.ceil(1000 * status.high - 1e-9) / 10
    dates = f"begun on {_format_date(status.started)}, as of {_format_date(status.time)}"
    unanswered = f", and {status.unanswered:,} have no answer, which counts against both bounds"
    results = (
        f"the decisions about each tag of its {status.size:,} images"
        if pool.multi_label
        else f"its {status.size:,} results"
    )
    unit = "image or group" if pool.group_key else "image"
    paragraphs = [
        f"Audit {status.number} of {pool.name!r}, {dates}.",
        f"Of {results}, at least {format_lower_bound(status.low)} and at most {high:.1f}% "
        f"are right, with 95% confidence. The best estimate is {status.estimate:.1%}.",
        f"Sample: {status.drawn:,} images were drawn at random, without replacement, from the "
        f"{status.frozen:,} that had no verified label. Of those drawn, {status.wrong:,} were wrong "
        f"and are corrected{unanswered * bool(status.unanswered)}.",
        f"Assumed right: the {status.trusted:,} labels that a person gave to one {unit} at a time, answers "
        "included. Nothing is assumed of the model, of imported labels, or of labels confirmed in bulk.",
        "Method: a confidence sequence for sampling without replacement (Waudby-Smith and Ramdas, 2020). It "
        "holds however often the bounds were read and whenever the audit stopped. Bounds by class hold one "
        "class at a time.",
    ]
    if pool.group_key:
        paragraphs.append(
            f"Groups: the images that share a value of {pool.group_key!r} were answered together, and each "
            f"answer is assumed right for its whole group. {shared_count:,} of the labels that are assumed "
            "right were given through another member. Each image was equally likely to be drawn."
        )
    if status.uncovered or status.missing:
        paragraphs.append(
            f"Counted as wrong: {status.uncovered:,} images that were added, replaced or relabelled since "
            f"the last draw, or cannot be read, and {status.missing:,} whose files are missing."
        )
    if status.removed:
        paragraphs.append(f"Removed or replaced since they could be drawn: {status.removed:,} images.")
    earlier = (
        f"audit {audit.number}, begun on {_format_date(audit.started)}, reached "
        f"{format_lower_bound(audit.low)} with {audit.drawn:,} draws"
        for audit in status.earlier
    )
    paragraphs.append(f"Earlier audits of this pool: {'; '.join(earlier) or 'none'}.")
    return "\n\n".join(fill(paragraph, _LINE_WIDTH) for paragraph in paragraphs) + "\n"


def _format_date(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()
