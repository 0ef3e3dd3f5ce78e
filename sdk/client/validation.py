"""Validation of the ids, labels and counts that callers pass to the client."""

from collections.abc import Iterable, Mapping
from numbers import Integral

from sdk.api.requests import TagAnswer
from sdk.core.errors import InvalidInputError

ClassList = Iterable[str] | Mapping[str, str | None]  # names, or a description by name
LabelById = Mapping[str, str | Iterable[str] | None]  # a list of tags needs a multi-label job

_MAX_UINT32 = 2**32 - 1


def validate_text(description: str, value: object) -> str:
    """Return `value` if it is a str that UTF-8 can encode. `description` names it in the error."""
    if not isinstance(value, str):
        raise InvalidInputError(f"{description} must be a str, not {type(value).__name__}: {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{description} {value!r} is not valid Unicode") from None
    return value


def validate_ids(ids: Iterable[str]) -> list[str]:
    """Return `ids` as a list. A single str is rejected, since iteration would split it into characters."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InvalidInputError(f"expected a list of ids, not the single value {ids!r}")
    return [validate_text("an id", image_id) for image_id in ids]


def validate_labels(labels: LabelById) -> tuple[dict[str, str], dict[str, TagAnswer]]:
    """Return the entries of `labels` that are one name, or "" for None, and the lists as whole answers."""
    if not hasattr(labels, "items"):  # a pandas Series is accepted, and is not a `Mapping`
        raise InvalidInputError(f"`labels` must be a mapping of ids to labels, not {type(labels).__name__}")
    names, answers = {}, {}
    for item_id, label in labels.items():
        validate_text("an id", item_id)
        if isinstance(label, Iterable) and not isinstance(label, str | bytes | Mapping):
            tags = [validate_text(f"a tag of {item_id!r}", tag) for tag in label]
            answers[item_id] = TagAnswer(tags, is_complete=True)
        else:
            names[item_id] = "" if label is None else validate_text(f"the label of {item_id!r}", label)
    return names, answers


def validate_count(count: int) -> int:
    """Return the positive integer `count`, clamped to the range of its protobuf field."""
    if not isinstance(count, Integral) or count < 1:
        raise InvalidInputError(f"`count` must be an integer of at least 1, not {count!r}")
    return min(int(count), _MAX_UINT32)


def validate_classes(classes: ClassList | None) -> dict[str, str]:
    """Return the description of each of `classes`, which is empty if they are only names."""
    if isinstance(classes, str | bytes):
        raise InvalidInputError(
            f"classes are a list of names, or descriptions by name, not the text {classes[:40]!r}"
        )
    pairs = (
        classes.items()
        if isinstance(classes, Mapping)
        else [(name, "") for name in (() if classes is None else classes)]
    )
    return {
        validate_text("a class name", name): validate_text("a description", text or "")
        for name, text in pairs
    }
