"""Parsing of `--where` expressions."""

import csv
import re
from collections.abc import Sequence
from typing import Any

from sdk.core.errors import InvalidInputError
from serving.formats.metadata_values import parse_time

_EXPRESSION = re.compile(r"\s*([^<>=!]*[^<>=!\s])\s*(>=|<=|==|!=|=|>|<)(?![<>=])\s*(.*?)\s*", re.DOTALL)
_BOUND_NAMES = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_PERIOD = re.compile(r"\d{4}-\d\d(-\d\d(T\d\d:\d\d(:\d\d)?)?)?")
_AFTER_PERIOD = "~"  # sorts after every character that can continue an ISO 8601 time
_SYNTAX = "write KEY=VALUE, KEY=A,B, KEY=LOW..HIGH, or a comparison such as KEY>=LOW"


def parse_where(expressions: Sequence[str]) -> dict[str, Any] | None:
    """Return the `where` argument that matches the items for which all `expressions` hold.

    Operands stay text, which also matches the number or boolean that it spells. Repeated equalities on one
    key are alternatives.
    """
    where: dict[str, Any] = {}
    for expression in expressions:
        key, condition = _parse_expression(expression)
        previous = where.setdefault(key, type(condition)())
        if isinstance(previous, list) and isinstance(condition, list):
            previous += condition
        elif isinstance(previous, dict) and isinstance(condition, dict) and not previous.keys() & condition:
            previous |= condition
        else:
            raise InvalidInputError(
                f"--where {expression!r} cannot be combined with the other condition on {key!r}; "
                "give one list or one range"
            )
    return where or None


def _parse_expression(expression: str) -> tuple[str, list[str | None] | dict[str, str]]:
    """Return the key, with the list of its accepted values or with its bounds by name."""
    match = _EXPRESSION.fullmatch(expression)
    if not match or match[2] == "!=" or (match[2] in _BOUND_NAMES and not match[3].strip("\"'")):
        raise InvalidInputError(f"--where {expression!r} is not a condition; {_SYNTAX}")
    key, operator, operand = match.groups()
    if operator in _BOUND_NAMES:
        return key, _create_bounds({_BOUND_NAMES[operator]: operand.strip("\"'")})
    if not operand:
        return key, [None]
    quote = operand[0] if operand[0] == operand[-1] == "'" else '"'
    low, dots, high = (part.strip() for part in operand.partition(".."))
    if dots and quote not in operand and not low.endswith("/") and not high.startswith("/"):
        if not (low or high) or ".." in high or "," in operand:
            raise InvalidInputError(f"--where {expression!r} is not a range; {_SYNTAX}")
        return key, _create_bounds({"gte": low, "lte": high})
    if _PERIOD.fullmatch(_normalize_time(operand)):
        return key, _create_bounds({"gte": operand, "lte": operand})
    try:
        values = next(csv.reader([operand], quotechar=quote, skipinitialspace=True))
    except csv.Error:
        raise InvalidInputError(f"--where {expression!r} has a line break; {_SYNTAX}") from None
    return key, [value.strip() or None for value in values]


def _create_bounds(operands: dict[str, str]) -> dict[str, str]:
    """Return the non-empty `operands` by bound name. A month, day or minute stands for all of its times."""
    bounds = {name: _normalize_time(operand) for name, operand in operands.items() if operand}
    return {
        name: bound + _AFTER_PERIOD * bool(name in ("gt", "lte") and _PERIOD.fullmatch(bound))
        for name, bound in bounds.items()
    }


def _normalize_time(operand: str) -> str:
    """Return `operand` as ISO 8601, with the precision that it was given in, if it is a time."""
    time = parse_time(operand)
    has_only_minutes = re.search(r"[ T]\d\d?:\d\d$", operand)
    return operand if time is None else time.removesuffix(":00") if has_only_minutes else time
