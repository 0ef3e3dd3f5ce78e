"""Rules that recommend the annotator's next action."""

from sdk.api.responses import AuditStatus
from serving.audit.statement import format_lower_bound
from serving.jobs.estimate import convert_to_job_accuracy
from serving.web.page.messages import ClassState, RecommendedAction

_MIN_LABELS, _MIN_LABELS_PER_CLASS = 20, 3
_MIN_BULK_ACCURACY = 0.8  # from this accuracy, a grid is quicker than single images
_MIN_AUDIT_ACCURACY = 0.98  # of all items
_MIN_ADAPTATION_LABELS, _MIN_ADAPTATION_LABELS_PER_CLASS = 150, 7
# Adaptation takes minutes, and saves about a fifth of the labels that the remaining errors need.
_MIN_ADAPTATION_ERRORS = 100


def get_min_adaptation_labels(class_count: int) -> int:
    """Return the label count from which adaptation is recommended for `class_count` classes."""
    return max(_MIN_ADAPTATION_LABELS, _MIN_ADAPTATION_LABELS_PER_CLASS * class_count)


def should_recommend_adaptation(
    classes: list[ClassState], item_count: int, unlabelled_accuracy: float | None
) -> bool:
    """Return whether the job has enough labels, and enough expected errors, to recommend adaptation."""
    label_count = sum(entry.count for entry in classes)
    error_count = 0 if unlabelled_accuracy is None else (1 - unlabelled_accuracy) * (item_count - label_count)
    return (
        len(classes) > 1
        and label_count >= get_min_adaptation_labels(len(classes))
        and error_count >= _MIN_ADAPTATION_ERRORS
    )


def recommend_next_action(
    class_count: int,
    label_count: int,
    item_count: int,
    unlabelled_accuracy: float | None,
    suspect_count: int,
    audit: AuditStatus | None,
) -> RecommendedAction:
    """Return the view to open next. `suspect_count` is the number of labels that are probably wrong."""
    if audit and audit.drawn and audit.low >= _MIN_AUDIT_ACCURACY:
        return RecommendedAction(
            f"The audit proves at least {format_lower_bound(audit.low)} right. Take the result.", "export"
        )
    if suspect_count:
        return RecommendedAction(
            f"Check the {suspect_count:,} that may be wrong among your labels.", "browse/suspects"
        )
    if label_count >= item_count:
        return RecommendedAction("Every image has a label. Take the result.", "export")
    min_labels = max(_MIN_LABELS, _MIN_LABELS_PER_CLASS * class_count)
    if unlabelled_accuracy is None or class_count < 2 or label_count < min_labels:
        return RecommendedAction(
            "Keep labelling the picks. The first few in each class teach the most.", "label"
        )
    if convert_to_job_accuracy(unlabelled_accuracy, label_count, item_count) >= _MIN_AUDIT_ACCURACY:
        return RecommendedAction("The model expects few errors now. An audit will prove how few.", "audit")
    if unlabelled_accuracy >= _MIN_BULK_ACCURACY:
        return RecommendedAction(
            "Most guesses are right now, so it is quicker to confirm them in bulk.", "confirm"
        )
    return RecommendedAction("Keep labelling the picks. The model is still unsure of many images.", "label")
