"""Evaluation of a filter's condition on one metadata value."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sdk.api.requests import Condition
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import MetadataValue

_FLAGS = {"true": True, "false": False}


def create_value_test(condition: Condition) -> Callable[[MetadataValue], bool]:
    """Return a function that tests a value. Values of different kinds neither equal nor bound each other."""
    comparisons = operator.gt, operator.ge, operator.lt, operator.le
    bounds = [
        (compare, _interpret_operand(bound))
        for compare, bound in zip(
            comparisons, (condition.gt, condition.gte, condition.lt, condition.lte), strict=True
        )
        if bound is not None
    ]
    if not bounds:
        accepted = {entry for operand in condition.any_of for entry in _interpret_operand(operand).items()}
        return lambda value: (_get_kind(value), value) in accepted
    if condition.any_of:
        raise InvalidInputError(f"the condition on {condition.key!r} has both values and a range")

    def is_in_range(value: Any) -> bool:
        kind = _get_kind(value)
        return all(kind in operands and compare(value, operands[kind]) for compare, operands in bounds)

    return is_in_range


def _get_kind(value: MetadataValue) -> type:
    return float if type(value) is int else type(value)


def _interpret_operand(operand: MetadataValue) -> dict[type, Any]:
    """Return `operand` by kind. Text, as from a command line, may also spell a number or a flag."""
    meanings: dict[type, Any] = {_get_kind(operand): operand}
    if isinstance(operand, str):
        for parse_number in (float, int):  # a large integer is exact only as an int
            with suppress(ValueError):
                meanings[float] = parse_number(operand)
        if operand.lower() in _FLAGS:
            meanings[bool] = _FLAGS[operand.lower()]
    return meanings
