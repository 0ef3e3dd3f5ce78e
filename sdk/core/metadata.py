"""The types of metadata values, and their validation."""

import math
from collections.abc import Mapping

from sdk.core import limits
from sdk.core.errors import InvalidInputError

MetadataValue = str | int | float | bool | None  # None stands for a key that an item lacks
Metadata = Mapping[str, MetadataValue]

# If every item of a pool has both keys, they act as an inline item's `group_size` and `content_key`.
GROUP_SIZE_KEY, CONTENT_KEY = "fewpick.group_size", "fewpick.content_key"

_INTEGER_RANGE = range(-(2**63), 2**63)


def check_metadata_key(key: str) -> str:
    if not 0 < len(key) <= limits.METADATA_KEY_LENGTH:
        raise InvalidInputError(
            f"a metadata key has 1 to {limits.METADATA_KEY_LENGTH} characters, "
            f"and {key[:40]!r} has {len(key):,}"
        )
    return key


def check_metadata_value(key: str, value: MetadataValue) -> MetadataValue:
    if isinstance(value, str) and len(value) > limits.METADATA_VALUE_LENGTH:
        raise InvalidInputError(
            f"a value of {key!r} has {len(value):,} characters; the limit is {limits.METADATA_VALUE_LENGTH:,}"
        )
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError(f"a value of {key!r} is {value}, and a number must be finite")
    if isinstance(value, int) and value not in _INTEGER_RANGE:
        raise InvalidInputError(f"a value of {key!r} does not fit a 64-bit integer; give it as text")
    return value
