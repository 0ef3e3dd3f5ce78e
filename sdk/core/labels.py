"""Normalisation and validation of class names, for labels from every source."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from sdk.core import limits
from sdk.core.errors import InvalidInputError

# Labelling methods that a caller may set in a request.
PICKED, BULK, IMPORTED = CALLER_LABEL_METHODS = ("picked", "bulk", "imported")
COPIED = "copied"  # a file's copy of a verified label. It is stored as "picked"
# Methods that only the service sets: an answer to an audit's draw, a renamed class, and a prediction.
AUDITED, RENAMED, GUESSED = "audited", "renamed", "guessed"
# Methods of other history entries: a rejection, a revoked step, and a file that changed or moved.
REJECTED, UNDONE, REPLACED, MOVED = "rejected", "undone", "replaced", "moved"
VERIFYING_METHODS = PICKED, AUDITED  # a person judged the individual item
# The members of a group that an annotation applies to. By default the group's earlier answers decide.
GROUP_SCOPE, ITEM_SCOPE = "group", "item"

TAG_SEPARATOR = ";"  # between the tags of an item, where they are one string
TAG_THRESHOLD = 0.5  # a tag of at least this probability is predicted as present
MULTI_LABEL_REMEDY = "several labels an item need `multi_label=True`, or --multi-label on the command line"

_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")  # common in pasted text
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f]")


def normalize_label(text: str) -> str:
    """Return `text` in form NFC, with invisible characters removed and whitespace collapsed and stripped."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE_CHARACTERS.sub("", text).split()))


def parse_class_name(label: str) -> str:
    """Return the normalised `label`. Raise if it is too long, is blank, or has a control character."""
    if len(label) > 2 * limits.LABEL_LENGTH or len(name := normalize_label(label)) > limits.LABEL_LENGTH:
        raise InvalidInputError(
            f"the label {label[:40]!r}... has {len(label):,} characters; the limit is {limits.LABEL_LENGTH}"
        )
    if not name:
        raise InvalidInputError(f"the label {label!r} is blank")
    if _CONTROL_CHARACTERS.search(name):
        raise InvalidInputError(f"the label {name[:80]!r} contains a control character")
    return name


def parse_class_names(labels: Mapping[str, str]) -> dict[str, str]:
    """Return the validated class name for each id in `labels`. An empty label stays empty."""
    names = {label: label and parse_class_name(label) for label in set(labels.values())}
    return {image_id: names[label] for image_id, label in labels.items()}


def find_case_conflict(classes: Collection[str], existing: Collection[str]) -> tuple[str, str] | None:
    """Return two names in `classes` that differ only in case, the first not in `existing`, or None."""
    name_by_casefold = {name.casefold(): name for name in classes if name in existing}
    for name in classes:
        if name not in existing and (other := name_by_casefold.setdefault(name.casefold(), name)) != name:
            return name, other
    return None


def check_classes(
    classes: Collection[str],
    existing: Collection[str] = (),
    *,
    case_sensitive: bool,
    is_multi_label: bool = False,
    accepted_names: Collection[str] = (),
) -> None:
    """Raise `InvalidInputError` if a job's `classes` exceed the limit or have a case conflict.

    Without `case_sensitive`, a name that is not in `existing` may neither differ only in case from another
    one nor contain `TAG_SEPARATOR`. The `accepted_names`, which the job has had before, may contain it.
    """
    if len(classes) > limits.CLASSES:
        raise InvalidInputError(f"there are {len(classes):,} classes; the limit is {limits.CLASSES:,}")
    if not case_sensitive and (conflict := find_case_conflict(classes, existing)):
        raise InvalidInputError(
            f"the label {conflict[0]!r} differs only in case from {conflict[1]!r}; "
            "if they are two classes, pass `case_sensitive`"
        )
    joined = (n for n in classes if TAG_SEPARATOR in n and n not in existing and n not in accepted_names)
    if not case_sensitive and (name := next(joined, None)):
        remedy = f"pass a list, such as {[part.strip() for part in name.split(TAG_SEPARATOR)]}"
        raise InvalidInputError(
            f"the label {name!r} contains {TAG_SEPARATOR!r}, which separates tags; "
            f"{remedy if is_multi_label else MULTI_LABEL_REMEDY}. "
            "If it is one name, pass `case_sensitive=True`, which takes new names exactly as written"
        )


def join_tags(tags: Iterable[str]) -> str:
    """Return `tags` as one string, in sorted order."""
    return TAG_SEPARATOR.join(sorted(tags))


def parse_class_descriptions(classes: Mapping[str, str]) -> dict[str, str]:
    """Return `classes` with validated names and normalised descriptions."""
    if len(classes) > limits.CLASSES:
        raise InvalidInputError(f"there are {len(classes):,} classes; the limit is {limits.CLASSES:,}")
    return {
        parse_class_name(name): parse_phrase(description) for name, description in sorted(classes.items())
    }


def parse_phrase(text: str) -> str:
    """Return the normalised `text` of a search or a class description. Raise if it is too long."""
    if len(text) > limits.PHRASE_LENGTH:
        raise InvalidInputError(
            f"the phrase {text[:40]!r}... has {len(text):,} characters; the limit is {limits.PHRASE_LENGTH:,}"
        )
    return normalize_label(text)
