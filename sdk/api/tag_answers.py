"""Validation of an answer about an item's tags."""

from sdk.api.requests import TagAnswer
from sdk.core.errors import InvalidInputError
from sdk.core.labels import parse_class_name


def parse_tag_answer(item_id: str, answer: TagAnswer) -> TagAnswer:
    """Return `answer` with validated, sorted names. A whole answer needs no list of its absent tags."""
    present, absent = (set(map(parse_class_name, names)) for names in (answer.present, answer.absent))
    if both := present & absent:
        raise InvalidInputError(f"the tag {min(both)!r} of {item_id!r} is both present and absent")
    return TagAnswer(sorted(present), [] if answer.is_complete else sorted(absent), answer.is_complete)
