"""Detection of class names that are spreadsheet artefacts, and of real names that resemble one."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection

from sdk.core.labels import find_case_conflict, normalize_label
from sdk.imaging.discovery import IMAGE_SUFFIXES
from serving.formats.cell_values import is_missing_value

HASH_LENGTH = 8  # hexadecimal digits: two of 2,000 classes collide in one job of 2,000

_INTEGER = re.compile(r"(\d{1,30})([.,]0+)?")


def hash_class_name(name: str) -> str:
    """Return a hash of `name` that is short enough for a file name, or "" if `name` is empty."""
    return name and hashlib.sha256(normalize_label(name).encode(errors="replace")).hexdigest()[:HASH_LENGTH]


def find_joined_labels(classes: Collection[str]) -> dict[str, list[str]]:
    """Return the names in `classes` that only join other classes, such as `cat;dog`, with their parts.

    A semicolon always counts as a separator. A space counts only if it joins many names, since `sea lion`
    may be a real class.
    """
    if delimited := {name: re.split(r"\s*;\s*", name) for name in classes if ";" in name}:
        return delimited
    for separator, min_count in ((r"\s*[,;|]\s*", 1), (" ", max(2, len(classes) / 4))):
        split_names = {name: parts for name in classes if len(parts := re.split(separator, name)) > 1}
        joined = {name: parts for name, parts in split_names.items() if all(p in classes for p in parts)}
        if len(joined) >= min_count:
            return joined
    return {}


def find_canonical_spellings(classes: Collection[str], existing: Collection[str]) -> dict[str, str]:
    """Map the names that a spreadsheet reads as one value, such as `7`, `7.0` and `007`, to one spelling.

    A name in `existing` is never changed, and is preferred as the spelling.
    """
    groups, has_fractions = defaultdict[object, list[str]](list), False
    for name in sorted({*classes, *existing}):
        if integer := _INTEGER.fullmatch(name):
            groups[int(integer[1])].append(name)
        elif name.casefold() in ("true", "false"):
            groups[name.casefold()].append(name)
        else:
            has_fractions |= bool(re.fullmatch(r"\d+[.,]\d+", name))
    spellings: dict[str, str] = {}
    for names in groups.values():
        best = max(names, key=lambda n: (n in existing, n.isdigit(), n.isdigit() and len(n), not n.isupper()))
        if best not in existing and not has_fractions:
            best = re.sub(r"[.,]0+$", "", best)
        spellings |= {name: best for name in names if name not in existing}
    return spellings


def has_ambiguous_names(classes: Collection[str]) -> bool:
    """Return whether the readers would change, drop or refuse any of `classes` in an `id,label` table."""
    return bool(
        any(
            is_missing_value(name)
            or name.lower().endswith(IMAGE_SUFFIXES)
            or name.startswith(("[", "{", "("))
            for name in classes
        )
        or any(name != spelling for name, spelling in find_canonical_spellings(classes, ()).items())
        or find_case_conflict(classes, ())
        or find_joined_labels(classes)
    )
