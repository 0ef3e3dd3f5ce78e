"""Versioned JSON files: a bundle's manifest and a run's record."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from sdk.core.errors import BundleError
from sdk.utils.files import write_atomically

Migration = Callable[[dict[str, Any]], None]  # upgrades a record's fields in place by one format version


class _FormatHeader(msgspec.Struct):
    format: int


def read_record[RecordT: msgspec.Struct](
    path: Path, record_type: type[RecordT], migrations: Sequence[Migration]
) -> RecordT:
    """Read the JSON at `path` as a `record_type`. `migrations[i]` upgrades format i + 1 to i + 2."""
    latest_version = len(migrations) + 1
    try:
        fields = msgspec.json.decode(path.read_bytes())
        if (version := msgspec.convert(fields, _FormatHeader).format) > latest_version:
            raise BundleError(f"{path} has format {version}, newer than {latest_version}; upgrade fewpick")
        for migrate in migrations[version - 1 :]:
            migrate(fields)
        return msgspec.convert(fields, record_type)
    except OSError as error:
        raise BundleError(f"cannot read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is damaged: {error}") from error


def write_record(path: Path, record: msgspec.Struct) -> None:
    """Write `record` to `path` atomically, as indented JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
