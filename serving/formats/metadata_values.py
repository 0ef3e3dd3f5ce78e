"""Conversion of a column of text to typed metadata values."""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import date, datetime
from itertools import takewhile

from sdk.core.metadata import MetadataValue
from serving.formats.cell_values import is_missing_value

log = logging.getLogger("fewpick")

# A longer integer or a leading zero belongs to an identifier, which stays text.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]\d{1,3})?")
_GROUPED_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?")
_EUROPEAN_NUMBER = re.compile(r"[+-]?(\d+|[1-9]\d{0,2}([. ]\d{3})+)(,\d+)?")
_BOOLEANS = {"true": True, "yes": True, "wahr": True, "false": False, "no": False, "falsch": False}
_PLACEHOLDERS = {"na", "n/a", "null", "none", "-", "?"}  # missing values, except in a column of text
_YEAR_FIRST_TIME = re.compile(r"(\d{4})([-/:.])(\d\d?)\2(\d\d?)(?:[ T]+(\d.*))?")
_YEAR_LAST_TIME = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?:[ T,]+(\d.*))?")
_MONTH_NAMES = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_NAMED_MONTH_TIME = re.compile(
    rf"(?:(\d\d?)[-. ]+)?({'|'.join(_MONTH_NAMES)})[a-z]*[-. ]+(?(1)|(\d\d?),? )(\d{{4}})(?:[ T,]+(\d.*))?",
    re.IGNORECASE,
)
_CLOCK_TIME = re.compile(
    r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?(?:([AP])M|(Z|[+-][\d:]{2,5}))?", re.IGNORECASE
)


def find_decimal_mark(columns: Iterable[Collection[str]]) -> str:
    """Return "." or "," if some of one table's `columns` are numbers only with that mark, or else ""."""
    marks = set[str]()
    for cells in columns:
        present = _list_present_cells(cells)
        is_valid = {mark: all(_NUMBER_PARSERS[mark](cell) is not None for cell in present) for mark in ".,"}
        marks.update(mark for mark in is_valid if is_valid[mark] and not all(is_valid.values()))
    return marks.pop() if len(marks) == 1 else ""


def parse_column_values(
    cells: Collection[str], location: str, decimal_mark: str = ""
) -> dict[str, MetadataValue]:
    """Return the value of each of one column's `cells`, except the missing ones. All have the same type.

    A column with two valid readings or a few stray values stays text, with a warning that names `location`.
    """
    present, readings = _list_present_cells(cells), list[dict[str, MetadataValue]]()
    preferred_parser = _NUMBER_PARSERS.get(decimal_mark, _parse_number)
    for parse_cell in (preferred_parser, *_CELL_PARSERS) if present else ():
        pairs = takewhile(
            lambda pair: pair[1] is not None, zip(present, map(parse_cell, present), strict=True)
        )
        if len(values := dict(pairs)) == len(present):
            if parse_cell is preferred_parser:
                return values
            readings.append(values)
    stray_cells = [] if readings else [cell for cell in present if preferred_parser(cell) is None]
    if 0 < 2 * len(stray_cells) < len(present):
        log.warning("%s: %r is not a number, so the column stays text", location, stray_cells[0][:80])
    if ambiguous := [
        cell for values in readings[1:] for cell in present if values[cell] != readings[0][cell]
    ]:
        log.warning(
            "%s: %r could be %s or %s, so the column stays text; "
            "write dates as 2026-05-31 and numbers as 1234.5",
            location,
            ambiguous[0],
            *(values[ambiguous[0]] for values in readings[:2]),
        )
    return (
        readings[0]
        if readings and not ambiguous
        else {cell: cell for cell in cells if cell and not is_missing_value(cell)}
    )


def _list_present_cells(cells: Collection[str]) -> list[str]:
    return sorted({c for c in cells if c and not is_missing_value(c) and c.casefold() not in _PLACEHOLDERS})


def parse_time(text: str) -> str | None:
    """Return `text` as ISO 8601 if it is a date or time that starts with its year or names its month."""
    if match := _NAMED_MONTH_TIME.fullmatch(text):
        month = _MONTH_NAMES.index(match[2].lower()) + 1
        return _format_time(match[4], str(month), match[1] or match[3], match[5])
    match = _YEAR_FIRST_TIME.fullmatch(text)
    return _format_time(match[1], match[3], match[4], match[5]) if match else None


def _parse_day_first_time(text: str) -> str | None:
    match = _YEAR_LAST_TIME.fullmatch(text)
    return _format_time(match[4], match[3], match[1], match[5]) if match else parse_time(text)


def _parse_month_first_time(text: str) -> str | None:
    match = _YEAR_LAST_TIME.fullmatch(text)
    if not match:
        return parse_time(text)
    return None if match[2] == "." else _format_time(match[4], match[1], match[3], match[5])


def _format_time(year: str, month: str, day: str, clock_text: str | None) -> str | None:
    with suppress(ValueError):
        day_text = date(int(year), int(month), int(day)).isoformat()
        if clock_text is None:
            return day_text
        if clock := _CLOCK_TIME.fullmatch(clock_text):
            hour = int(clock[1]) % 12 + 12 * (clock[3].upper() == "P") if clock[3] else int(clock[1])
            return datetime.fromisoformat(f"{day_text}T{hour:02}{clock[2]}{clock[4] or ''}").isoformat()
    return None


def _parse_number(text: str) -> int | float | None:
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text)):
        return None
    return int(text) if text.lstrip("+-").isdigit() else number


def _parse_grouped_number(text: str) -> int | float | None:
    return _parse_number(re.sub("[, ']", "", text) if _GROUPED_NUMBER.fullmatch(text) else text)


def _parse_european_number(text: str) -> int | float | None:
    return (
        _parse_number(re.sub("[. ]", "", text).replace(",", "."))
        if _EUROPEAN_NUMBER.fullmatch(text)
        else None
    )


_NUMBER_PARSERS = {".": _parse_grouped_number, ",": _parse_european_number}  # by decimal mark
_CELL_PARSERS: tuple[Callable[[str], MetadataValue], ...] = (
    *_NUMBER_PARSERS.values(),
    *(_parse_day_first_time, _parse_month_first_time),
    lambda text: _BOOLEANS.get(text.casefold()),
)
