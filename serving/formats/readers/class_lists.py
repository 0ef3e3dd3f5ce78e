"""Reading of class lists: from an argument, a file, or text that is pasted into the page."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.core.labels import normalize_label
from serving.formats.readers import tables

_FILE_SUFFIXES = ".txt", ".csv", ".tsv", ".json", ".names"
_NAME_HEADERS = {"name", "names", "class", "classes", "class name", "class_name", "label", "labels"}
_MAX_HEADER_INDEX = 20  # titles and comments may precede a table
_BULLET = re.compile(r"^[-*•]\s+")
_DESCRIPTION_SEPARATOR = re.compile(r":\s|\t")


def read_classes_argument(argument: str) -> dict[str, str]:
    """Return each class's description, from the file `argument` or from its comma-separated names."""
    path = Path(argument)
    if not os.path.isfile(argument):
        if path.suffix.lower() in _FILE_SUFFIXES:
            raise NotFoundError(f"no class list {argument}")
        return parse_class_list(argument, "--classes")
    text = tables.read_text(path)
    if path.suffix.lower() != ".json":
        return parse_class_list(text, argument)
    content = tables.parse_json(text, argument)
    pairs = (
        [(name, "" if text is None else text) for name, text in content.items()]
        if isinstance(content, dict)
        else [(name, "") for name in content]
        if isinstance(content, list)
        else None
    )
    if pairs is None or not all(isinstance(cell, str) for pair in pairs for cell in pair):
        raise InvalidInputError(
            f"{argument} is neither a list of names nor an object of names and descriptions"
        )
    return _collect_classes(pairs, argument)


def parse_class_list(text: str, source: str) -> dict[str, str]:
    """Return each class's description, which may be empty.

    `text` is one line of comma-separated names, a table with the columns `name` and `description`, or one
    class to a line. There, a description follows a colon and a space, or a tab.
    """
    raw_lines = [line for line in text.splitlines(keepends=True) if not line.startswith("```")]
    if (pairs := _parse_table(raw_lines)) is not None:
        return _collect_classes(pairs, source)
    lines = [line.strip() for line in raw_lines if line.strip()]
    if all(map(_BULLET.match, lines)):
        lines = [_BULLET.sub("", line) for line in lines]
    if len(lines) == 1 and not _DESCRIPTION_SEPARATOR.search(lines[0]):
        return _collect_classes(
            ((name, "") for name in next(csv.reader(lines, skipinitialspace=True))), source
        )
    if (
        lines
        and lines[0].strip('"').casefold() in _NAME_HEADERS
        and source.lower().endswith((".csv", ".tsv"))
    ):
        return _collect_classes(((row[0], "") for row in csv.reader(lines[1:])), source)
    parts = (_DESCRIPTION_SEPARATOR.split(line.removesuffix(",") + "\t", maxsplit=1) for line in lines)
    return _collect_classes(((name, description) for name, description in parts), source)


def _parse_table(lines: list[str]) -> list[tuple[str, str]] | None:
    """Return the names and descriptions under a header that has both columns, or None without one."""
    for (index, line), delimiter in product(enumerate(lines[:_MAX_HEADER_INDEX]), ",;\t"):
        header = [cell.strip().strip('"').casefold() for cell in line.split(delimiter)]
        if "description" in header and (name := next((c for c in header if c in _NAME_HEADERS), None)):
            rows = csv.DictReader(
                lines[index + 1 :], header, restval="", delimiter=delimiter, skipinitialspace=True
            )
            return [(row[name], row["description"]) for row in rows]
    return None


def _collect_classes(pairs: Iterable[tuple[str, str]], source: str) -> dict[str, str]:
    entries = {
        (normalize_label(name), normalize_label(text)): None for name, text in pairs if normalize_label(name)
    }
    if not entries:
        raise InvalidInputError(f"{source} names no class")
    ((name, count),) = Counter(name for name, _ in entries).most_common(1)
    if count > 1:
        raise InvalidInputError(f"{source} gives the class {name!r} two descriptions")
    return dict(entries.keys())
