"""Conversion of a caller's metadata and `where` filters to the API's types."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from sdk.api.requests import Condition
from sdk.client.validation import validate_text
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import MetadataValue, check_metadata_key, check_metadata_value

MetadataById = Mapping[str, Mapping[str, Any]]
Where = Mapping[str, Any]  # by key: a value, a list of values, or a dict of bounds

_BOUND_NAMES = "gt", "gte", "lt", "lte"


def parse_metadata(metadata: MetadataById | None) -> dict[str, dict[str, MetadataValue]]:
    """Return `metadata` with validated keys and values."""
    return {
        validate_text("an id", item_id): {
            _parse_key(key): _parse_value(key, value)
            for key, value in _list_entries(f"the metadata of {item_id!r}", values)
        }
        for item_id, values in _list_entries("`metadata`", metadata)
    }


def parse_where(where: Where | None) -> list[Condition]:
    """Return one condition for each key of `where`."""
    return [_parse_condition(_parse_key(key), operand) for key, operand in _list_entries("`where`", where)]


def _list_entries(description: str, mapping: Any) -> Iterable[tuple[Any, Any]]:
    if mapping is not None and not hasattr(mapping, "items"):
        raise InvalidInputError(f"{description} must be a mapping, not {type(mapping).__name__}")
    return () if mapping is None else list(mapping.items())


def _parse_condition(key: str, operand: Any) -> Condition:
    if isinstance(operand, Mapping):
        bounds = {name: _parse_value(key, value) for name, value in operand.items()}
        if not bounds or bounds.keys() - set(_BOUND_NAMES) or None in bounds.values():
            raise InvalidInputError(
                f"the range of {key!r} needs values for some of {', '.join(_BOUND_NAMES)}, not {operand!r}"
            )
        return Condition(key, (), *map(bounds.get, _BOUND_NAMES))
    is_list = isinstance(operand, Iterable) and not isinstance(operand, str | bytes)
    return Condition(key, [_parse_value(key, value) for value in (operand if is_list else [operand])])


def _parse_key(key: object) -> str:
    return check_metadata_key(validate_text("a metadata key", key))


def _parse_value(key: str, value: Any) -> MetadataValue:
    """Return `value` as a built-in type. A time becomes ISO 8601 text, which sorts chronologically."""
    if isinstance(value, np.generic):
        value = (value.astype("datetime64[us]") if isinstance(value, np.datetime64) else value).item()
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, date):
        return value.isoformat() if value == value else None  # pandas' NaT differs from itself
    if isinstance(value, float) and math.isnan(value):
        return None
    if not isinstance(value, MetadataValue):
        raise InvalidInputError(
            f"a value of {key!r} must be text, a number, a bool or a time, not {type(value).__name__}"
        )
    return check_metadata_value(
        key, validate_text(f"a value of {key!r}", value) if isinstance(value, str) else value
    )
