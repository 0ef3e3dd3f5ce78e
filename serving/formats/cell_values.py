"""Escaping of table cells, and parsing of the values that spreadsheets and data frames write."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from sdk.core.errors import InvalidInputError
from sdk.core.labels import normalize_label

SINGLE_LABEL_REMEDY = "the limit is one class per item, unless you pass --multi-label"

_STRUCTURED_VALUE = re.compile(r"""[\[{]\s*['"\[\]{}]|\[[\d., -]+\]$|\(['"].*,""")
_NESTED_VALUE = re.compile(r"""\{\s*(['"].*:|\}$)|\[\s*[\[{]""", re.DOTALL)
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_CONVERTIBLE = re.compile(r"'*([.(]?\d|(true|false)$)", re.IGNORECASE)
# Spreadsheet error values in any language, such as #N/A, #NV and #¡VALOR!, and pandas's missing values.
_MISSING_VALUE = re.compile(r"#N/[ABD]|#NV|#[^\s#a-z]{2,14}[!?]|Err:\d{3}|NaN|nan|NaT|<NA>")
_TRUE_VALUES = {"1", "true", "yes", "y", "x", "skip", "✓", "✔"}
_TRUE_VALUES |= {"wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant", "prawda", "истина"}
_TRUE_VALUES |= {"ja", "j", "oui", "si", "sí", "sì", "sim", "tak", "да"}
_FALSE_VALUES = {"", "0", "false", "no", "n"}
_FALSE_VALUES |= {"falsch", "faux", "falso", "onwaar", "falskt", "fałsz", "ложь"}
_FALSE_VALUES |= {"nein", "non", "não", "nee", "nej", "nie", "нет"}


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula` exactly."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def escape_literal(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would convert it to a number, date or boolean."""
    return f"'{cell}" if _CONVERTIBLE.match(cell) else cell


def unescape_literal(cell: str) -> str:
    """Invert `escape_literal` exactly."""
    return cell.removeprefix("'") if _CONVERTIBLE.match(cell) else cell


def parse_cell_value(cell: str) -> object:
    """Return the value that a spreadsheet stores for `cell`, so that `007`, `7` and `7,0` compare equal."""
    if (cell := normalize_label(cell)).casefold() in ("true", "false"):
        return cell.casefold()
    with suppress(InvalidOperation):
        if (number := Decimal(cell.replace(",", "."))).is_finite():
            return number
    return cell


def is_missing_value(cell: str) -> bool:
    return bool(_MISSING_VALUE.fullmatch(cell))


def parse_boolean(cell: str) -> bool | None:
    """Return the boolean value of `cell`, or None if it is not one. An empty or missing value is False."""
    word = re.sub(r"^([01])([.,]0+)?(e\+?0+)?$", r"\1", cell.strip().casefold())
    if word in _TRUE_VALUES:
        return True
    return False if word in _FALSE_VALUES or is_missing_value(cell.strip()) else None


def parse_label_list(cell: str) -> list[str] | None:
    """Return the labels in `cell` if it is a list as Python or Label Studio writes one, or else None."""
    value = parse_structured_cell(cell)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        return get_choices(value)
    is_flat = isinstance(value, list) and all(isinstance(element, str | int | float) for element in value)
    return list(map(str, value)) if is_flat else None


def get_choices(value: Mapping[str, Any]) -> list[str] | None:
    """Return the selection in the `value` of a Label Studio Choices or Taxonomy tag, or None for another."""
    with suppress(KeyError, IndexError, TypeError):
        selected = value["choices"] if "choices" in value else value["taxonomy"]
        # A nested choice is the path from its root.
        return [str(choice[-1] if isinstance(choice, list) else choice) for choice in selected]
    return None


def parse_structured_cell(cell: str) -> Any:
    """Return the list or dictionary that `cell` spells in JSON or in Python, or else None."""
    if _STRUCTURED_VALUE.match(cell):
        for parse_text in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                value = parse_text(cell)
                return list(value) if isinstance(value, set | tuple) else value
    return None


def check_label_cell(cell: str, location: str) -> None:
    """Refuse `cell` if it is structured data other than a list of labels, even if that is truncated."""
    if _NESTED_VALUE.match(cell) and parse_label_list(cell) is None:
        raise InvalidInputError(
            f"{location}: {cell[:60]!r} is structured data, not a class; if it holds boxes, give the file to "
            "--boxes too, or else choose another column with --label-column"
        )


def parse_single_label(cell: str, location: str) -> str:
    """Return the label in `cell`, which may be a list of at most one. An error names `location`."""
    if (labels := parse_label_list(cell)) is None:
        check_label_cell(cell, location)
        return cell
    if len(labels) > 1:
        raise create_multiple_labels_error(location, labels)
    return labels[0] if labels else ""


def create_multiple_labels_error(location: str, labels: Collection[str]) -> InvalidInputError:
    names = ", ".join(repr(label[:40]) for label in list(labels)[:4])
    return InvalidInputError(f"{location}: the item has several labels ({names}); {SINGLE_LABEL_REMEDY}")
