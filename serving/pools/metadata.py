"""Writes of a pool's metadata, and one key's values as an in-memory column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from sdk.api.requests import Condition
from sdk.core import limits
from sdk.core.arrays import Indices, Mask
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import Metadata, MetadataValue, check_metadata_key, check_metadata_value
from sdk.utils.cancellation import raise_if_cancelled
from serving.annotations.derivation import derive_regrouped_items
from serving.annotations.log import require_items
from serving.cache.memory_cache import MemoryCache
from serving.pools.conditions import create_value_test
from serving.pools.state import PoolState
from serving.storage.store import PoolStore
from serving.storage.tables import Tables

_VALUES_PER_READ = 8192  # a few milliseconds, which bounds how long a label write is blocked
_BYTES_PER_VALUE = 200


def write_metadata(tables: Tables, metadata: Mapping[str, Metadata]) -> None:
    """Validate and store the values of each id in `metadata`."""
    for values in metadata.values():
        for key, value in values.items():
            check_metadata_value(check_metadata_key(key), value)
    items = require_items(tables, metadata)
    values_by_row = {items[item_id].row: values for item_id, values in metadata.items()}
    if tables.metadata.write_values(values_by_row) and (group_key := tables.pool.read_record().group_key):
        derive_regrouped_items(tables, (row for row, values in values_by_row.items() if group_key in values))
    if (key_count := len(tables.metadata.list_keys())) > limits.METADATA_KEYS:
        raise InvalidInputError(
            f"that makes {key_count:,} metadata keys; the limit is {limits.METADATA_KEYS}"
        )


def write_group_key(tables: Tables, key: str) -> None:
    """Group the pool by `key`, or by nothing if it is empty."""
    if key != tables.pool.read_record().group_key:
        tables.pool.set_group_key(key and check_metadata_key(key))
        derive_regrouped_items(tables)


@dataclass(frozen=True)
class MetadataColumn:
    """The values of one key. A code is an index in `values`, and the code 0 stands for None."""

    encoded_values: list[str]  # JSON
    codes_by_row: Indices  # ends with a 0 for every later row

    @cached_property
    def values(self) -> list[MetadataValue]:
        decoded: list[MetadataValue] = msgspec.json.decode(f"[{','.join(self.encoded_values)}]")
        return decoded

    def get_codes(self, rows: Indices) -> Indices:
        return self.codes_by_row.take(rows, mode="clip")


class MetadataReader:
    """Reads and caches metadata columns, and evaluates filters on them. It is thread-safe."""

    def __init__(self, store: PoolStore) -> None:
        self._store = store
        self._columns = MemoryCache[MetadataColumn](
            lambda column: column.codes_by_row.nbytes + _BYTES_PER_VALUE * len(column.encoded_values)
        )
        self._matches = MemoryCache[Mask](lambda mask: mask.nbytes + 1024)

    def read_codes(self, name: str, state: PoolState, key: str) -> Indices:
        """Return the code of each item of `state`. Items with equal values of `key` have equal codes."""
        return self._load_column(name, state, key).get_codes(state.items.rows)

    def read_integers(self, name: str, state: PoolState, key: str) -> Indices | None:
        """Return each item's value of `key`, or None unless they are all integers."""
        column = self._load_column(name, state, key)
        if len(column.values) == 1 or any(type(value) is not int for value in column.values[1:]):
            return None
        codes = column.get_codes(state.items.rows)
        return np.array(column.values[1:], np.int64)[codes - 1] if codes.all() else None

    def match_items(self, name: str, state: PoolState, conditions: Sequence[Condition]) -> Mask:
        """Return a mask of the items of `state` that meet all the `conditions`."""
        if len(conditions) > limits.METADATA_KEYS:
            raise InvalidInputError(
                f"there are {len(conditions):,} conditions; the limit is {limits.METADATA_KEYS}"
            )
        is_match = np.ones(len(state.items.rows), bool)
        for condition in conditions:
            is_match &= self._match_rows(name, state, condition).take(state.items.rows, mode="clip")
        return is_match

    def list_slices(self, name: str, state: PoolState, key: str) -> list[tuple[MetadataValue, Indices]]:
        """Return each value of `key` in sorted order, with the indices of the present items that have it."""
        column, indices = self._require_column(name, state, key), np.flatnonzero(state.is_present)
        codes = column.get_codes(state.items.rows[indices])
        order = np.argsort(codes, kind="stable")
        used_codes, starts = np.unique(codes[order], return_index=True)
        if len(used_codes) > limits.SLICES:
            raise InvalidInputError(f"{key!r} has {len(used_codes):,} values; the limit is {limits.SLICES:,}")
        slices = zip(
            (column.values[code] for code in used_codes), np.split(indices[order], starts[1:]), strict=False
        )
        return sorted(slices, key=lambda entry: (entry[0] is None, isinstance(entry[0], str), entry[0]))

    def _match_rows(self, name: str, state: PoolState, condition: Condition) -> Mask:
        def evaluate_condition() -> Mask:
            column = self._require_column(name, state, condition.key)
            return np.fromiter(map(create_value_test(condition), column.values), bool)[column.codes_by_row]

        cache_key = state.record.uid, state.record.metadata_revision, msgspec.json.encode(condition)
        return self._matches.get_or_compute(cache_key, evaluate_condition)

    def _require_column(self, name: str, state: PoolState, key: str) -> MetadataColumn:
        column = self._load_column(name, state, check_metadata_key(key))
        if len(column.encoded_values) == 1:
            with self._store.read(name) as tables:
                keys = ", ".join(tables.metadata.list_keys()) or "none"
            raise InvalidInputError(f"no item has the metadata key {key!r}; the keys are: {keys[:1000]}")
        return column

    def _load_column(self, name: str, state: PoolState, key: str) -> MetadataColumn:
        def read_column() -> MetadataColumn:
            codes_by_text, cursor = {"null": 0}, ("", 0)
            pairs = [np.empty((0, 2), np.int64)]
            while True:
                raise_if_cancelled()
                with self._store.read(name) as tables:
                    page = tables.metadata.read_column_page(key, cursor, _VALUES_PER_READ)
                if not page:
                    break
                pairs.append(
                    np.array([(row, codes_by_text.setdefault(t, len(codes_by_text))) for t, row in page])
                )
                cursor = page[-1]
            rows, codes = np.concatenate(pairs).T
            codes_by_row = np.zeros(rows.max(initial=0) + 2, np.int64)
            codes_by_row[rows] = codes
            return MetadataColumn(list(codes_by_text), codes_by_row)

        return self._columns.get_or_compute(
            (state.record.uid, state.record.metadata_revision, key), read_column
        )
