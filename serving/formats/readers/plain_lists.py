"""Splitting of plain lists, whose lines are a path and a class with a space between them."""

import re

from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import IMAGE_SUFFIXES
from serving.formats.readers.label_merger import LabelMerger

_FILE_NAME_LINE = re.compile(
    rf"""["']?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?\s+([^\s,;|].*)""", re.IGNORECASE
)
_NUMBERS = re.compile(r"[-\d.]+([\s,]+[-\d.]+){2,}")
_SAMPLED_LINE_COUNT = 60


def split_plain_list(text: str, name: str, merger: LabelMerger) -> list[list[str]] | None:
    """Return the cells of each line of `text`, or None if it is not a plain list."""
    first_lines = [line for line in text[: 2**16].splitlines()[:_SAMPLED_LINE_COUNT] if line.strip()]
    match_count = sum(
        bool(_FILE_NAME_LINE.fullmatch(line.strip()))
        or (
            merger.item_ids is not None
            and len(cells := _split_line(line)) == 2
            and bool(merger.match_ids(cells[0]))
        )
        for line in first_lines
    )
    if 2 * match_count < max(len(first_lines), 1):
        return None
    rows = list(map(_split_line, text.splitlines()))
    for number, cells in enumerate(rows, start=1):
        if len(cells) == 2 and _NUMBERS.fullmatch(cells[1]):
            raise InvalidInputError(
                f"{name}, row {number}: {cells[1][:40]!r} is not a class; add a header that names each "
                "column, and separate the columns with commas"
            )
    return rows


def _split_line(line: str) -> list[str]:
    if line.startswith("#"):
        return []
    match = _FILE_NAME_LINE.fullmatch(line.strip())
    return [match[1], match[2].strip('"')] if match else line.split(maxsplit=1)
