"""Writing of CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TextIO

from serving.formats.cell_values import escape_formula, escape_literal
from serving.formats.readers.column_roles import has_column_role
from serving.formats.schema import (
    ABSENT_TAGS,
    ORIGINAL_LABEL,
    OWN_COLUMNS,
    PRESENT_TAGS,
    RESULT_COLUMNS,
    TAG_COLUMN_PREFIX,
    ResultRow,
    normalize_column_name,
)
from serving.formats.schema import PICK_COLUMNS as PICK_COLUMNS
from serving.formats.tags import format_tags


def write_table(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `rows` under the header `columns`, with formulas escaped and booleans as yes or no."""
    plain_writer = csv.writer(file, lineterminator="\n")
    # A spreadsheet that is set to another separator would split unquoted text into cells.
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in chain([columns], rows):
        cells = list(map(_format_cell, row))
        needs_quotes = re.search("[;\t\r]|(^|,) ", ",".join(map(str, cells)))
        (quoting_writer if needs_quotes else plain_writer).writerow(cells)


def write_result_table(
    file: TextIO, rows: Iterable[ResultRow], *, multi_hot: bool = False, **extra_columns: Sequence[str]
) -> None:
    """Write `rows` as CSV. Each of `extra_columns` has one cell per row.

    With `multi_hot`, a column of 0 and 1 for each tag replaces `label`.
    """
    remaining = iter(rows)
    first = next(remaining, None)
    keys, tags = (
        list(first.metadata if first else ()),
        list(first.tags.probabilities if first and first.tags else ()),
    )
    columns = [
        "id",
        *(map(_get_tag_column, tags) if multi_hot else ["label"]),
        *RESULT_COLUMNS[2:],
        *(f"metadata_{key}" if normalize_column_name(key) in OWN_COLUMNS else key for key in keys),
        *(f"probability:{tag}" for tag in tags if not multi_hot),
        ORIGINAL_LABEL,
        *((PRESENT_TAGS, ABSENT_TAGS) if first and first.tags else ()),
        *extra_columns,
    ]

    def list_cells(row: ResultRow, *extra_cells: str) -> list[object]:
        labels = row.tags and row.tags.labels
        return [
            row.id,
            *(("" if labels is None else int(tag in labels) for tag in tags) if multi_hot else [row.label]),
            *(row.confidence, row.source, row.novelty, escape_literal(row.model_guess), row.verified),
            *(row.metadata.get(key) for key in keys),
            *(row.tags.probabilities.get(tag) for tag in tags if row.tags and not multi_hot),
            escape_literal(row.original_label),
            *(map(format_tags, (row.tags.present, row.tags.absent)) if row.tags else ()),
            *extra_cells,
        ]

    all_rows = chain([first] if first else (), remaining)
    write_table(file, columns, map(list_cells, all_rows, *extra_columns.values(), strict=True))


def _get_tag_column(tag: str) -> str:
    is_ambiguous = has_column_role(normalize_column_name(tag)) or tag.startswith(TAG_COLUMN_PREFIX)
    return TAG_COLUMN_PREFIX * is_ambiguous + tag


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return escape_formula(value) if isinstance(value, str) else value
