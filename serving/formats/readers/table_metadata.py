"""Conversion of a table's records to items' metadata."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.core.labels import normalize_label
from sdk.core.metadata import MetadataValue
from serving.formats.cell_values import unescape_formula
from serving.formats.metadata_values import find_decimal_mark, parse_column_values
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.table_layout import TableLayout, TableRecord

log = logging.getLogger("fewpick")


def add_table_metadata(
    records: Sequence[tuple[str, TableRecord]],
    ids: Mapping[str, str],
    source: str,
    merger: LabelMerger,
    tool_columns: Collection[str] | None = None,
) -> None:
    """Add the cells of the `records` whose raw id is in `ids` to `merger`. Rows about one item must agree.

    With `tool_columns`, only those columns are read, and of several rows about one item the first counts.
    """
    layouts = {id(record.layout): record.layout for _, record in records}
    keys = {identity: _get_keys(layout, tool_columns) for identity, layout in layouts.items()}
    rows = [{key: record[column] for column, key in keys[id(record.layout)].items()} for _, record in records]
    values_by_id = defaultdict[str, dict[str, MetadataValue]](dict)
    for (location, record), values in zip(records, parse_metadata_rows(rows, source), strict=True):
        file_id = ids.get(unescape_formula(record["id"]))
        for key, value in values.items() if file_id else ():
            if (
                file_id
                and (first := values_by_id[file_id].setdefault(key, value)) != value
                and not tool_columns
            ):
                raise InvalidInputError(
                    f"{location}: {key!r} of {file_id!r} is {value!r}, but {first!r} in an earlier row"
                )
    for file_id, values in values_by_id.items():
        merger.add_metadata(file_id, values)


def parse_metadata_rows(
    rows: Collection[Mapping[str, str]], source: str
) -> Iterator[dict[str, MetadataValue]]:
    """Yield each of `rows` with typed values, and without its missing ones. A key has one type."""
    cells_by_key = defaultdict[str, set[str]](set)
    for row in rows:
        for key, cell in row.items():
            cells_by_key[key].add(cell)
    texts_by_key = {
        key: {cell: normalize_label(unescape_formula(cell.strip())) for cell in cells}
        for key, cells in cells_by_key.items()
    }
    decimal_mark, values_by_key = find_decimal_mark(texts.values() for texts in texts_by_key.values()), {}
    for key, texts in texts_by_key.items():
        if max(map(len, texts.values())) > limits.METADATA_VALUE_LENGTH:
            log.warning(
                "%s: left out %r, which has values of over %d characters",
                source,
                key,
                limits.METADATA_VALUE_LENGTH,
            )
            texts = {}
        values = parse_column_values(texts.values(), f"{source}, column {key!r}", decimal_mark)
        values_by_key[key] = {cell: values[text] for cell, text in texts.items() if text in values}
    for row in rows:
        yield {key: values_by_key[key][cell] for key, cell in row.items() if cell in values_by_key[key]}


def _get_keys(layout: TableLayout, tool_columns: Collection[str] | None) -> dict[str, str]:
    """Return the metadata key of each column. It is the column's header, except for a tool's capture time."""
    columns = [
        c for c in layout.columns if c not in ("", "id") and (tool_columns is None or c in tool_columns)
    ]
    if tool_columns is None and (repeated := [column for column in columns if columns.count(column) > 1]):
        raise InvalidInputError(f"the metadata has two columns called {layout.get_header(repeated[0])!r}")
    return {
        c: "time"
        if tool_columns and c in ("datetime", "date_time")
        else normalize_label(layout.get_header(c))
        for c in columns
    }
