"""Reading of CSV, workbook, Parquet, JSON and JSON Lines tables as records."""

import csv
import io
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from sdk.core.errors import InvalidInputError, NotFoundError
from serving.formats.cell_values import escape_formula, escape_literal, get_choices, unescape_formula
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.plain_lists import split_plain_list
from serving.formats.readers.table_layout import RowCells, TableRecord, detect_layout, score_table
from serving.formats.schema import ORIGINAL_LABEL

log = logging.getLogger("fewpick")

TableRecords = Iterator[tuple[str, TableRecord]]  # each record with its location

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = ",;\t|"

_LEADING_BYTES = 2**16
_MAX_FILE_BYTES = 2**30  # ten million rows of results
_LAYOUT_ROW_COUNT = 500  # far more than any title takes, and enough to detect each column's role
_TYPE_CELLS = {"[t]", "[f]"}  # in the row that EcoTaxa writes below its header

csv.field_size_limit(2**24)  # a Label Studio export can contain images


def check_file_size(path: Path) -> None:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InvalidInputError(
                f"{path} is over the limit of {_MAX_FILE_BYTES:,} bytes for a labels file"
            )
    except FileNotFoundError:
        raise NotFoundError(f"no file {path}") from None


def read_text(path: Path) -> str:
    check_file_size(path)
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(
            f'{path} is not UTF-8 text; in a spreadsheet, save it as "CSV UTF-8"'
        ) from None


def parse_json(text: str, location: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{location} is not valid JSON: {error}") from None


def read_leading_text(path: Path) -> str:
    """Return the start of the table at `path`, in lower case and without spaces, hyphens and underscores."""
    if path.suffix.lower() in (*_WORKBOOK_SUFFIXES, ".parquet"):
        return ""
    check_file_size(path)
    with path.open("rb") as file:
        return re.sub(rb"[ _-]", b"", file.read(_LEADING_BYTES).lower()).decode(errors="replace")


def iter_named_rows(path: Path, required_column: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row of the CSV file at `path`, whose header has `required_column`, with its location."""
    text, header = read_text(path), list[str]()
    for separator in _SEPARATORS:
        if any(required_column in map(str.strip, cells) for cells in _parse_first_rows(text, separator)):
            for number, cells in enumerate(_iter_csv_rows(text, separator, str(path)), start=1):
                if required_column in (cells := [cell.strip() for cell in cells]):
                    header = cells
                elif header and any(cells):
                    yield (
                        f"{path}, row {number}",
                        dict(zip_longest(header, cells[: len(header)], fillvalue="")),
                    )
            return
    raise InvalidInputError(f"{path} has no column {required_column!r}")


def read_file_records(path: Path, merger: LabelMerger, excluded_columns: Sequence[str] = ()) -> TableRecords:
    """Return the records of the table at `path`. None of `excluded_columns` is its label column."""
    name, suffix = str(path), path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook_records(path, merger, excluded_columns)
    if suffix == ".parquet":
        from serving.formats.parquet import read_parquet_rows  # pyarrow is slow to import

        check_file_size(path)
        return parse_object_records(
            enumerate(read_parquet_rows(path), start=1), f"{name}, row", merger, excluded_columns
        )
    if suffix == ".json":
        content = parse_json(read_text(path), name)
        if isinstance(content, dict):
            content = [
                {"id": key}
                | (value if isinstance(value, dict) and get_choices(value) is None else {"label": value})
                for key, value in content.items()
            ]
        if not isinstance(content, list):
            raise InvalidInputError(f"{name} is neither a tool's export nor a list of ids and labels")
        return parse_object_records(enumerate(content, start=1), f"{name}, entry", merger, excluded_columns)
    if suffix in (".jsonl", ".ndjson"):
        lines = enumerate(read_text(path).split("\n"), start=1)
        objects = ((n, parse_json(line, f"{name}, line {n}")) for n, line in lines if line.strip())
        return parse_object_records(objects, f"{name}, line", merger, excluded_columns)
    return parse_csv_records(read_text(path), name, merger, excluded_columns)


def parse_csv_records(
    text: str, name: str, merger: LabelMerger, excluded_columns: Sequence[str] = ()
) -> TableRecords:
    """Return the records of the CSV `text`, split at the separator that yields a header and known ids."""
    scores = {separator: score_table(_parse_first_rows(text, separator), merger) for separator in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    if not any(scores[separator]) and (rows := split_plain_list(text, name, merger)):
        return _parse_rows(iter(rows), name, merger, excluded_columns)
    return _parse_rows(
        _iter_csv_rows(text, separator, name), name, merger, excluded_columns, f" separated by {separator!r}"
    )


def parse_object_records(
    objects: Iterable[tuple[int, Any]],
    location_prefix: str,
    merger: LabelMerger,
    excluded_columns: Sequence[str] = (),
) -> TableRecords:
    """Yield the records of numbered JSON `objects`. `location_prefix` is such as "a.jsonl, line"."""
    numbered = list(objects)
    if invalid := [number for number, fields in numbered if not isinstance(fields, dict)]:
        raise InvalidInputError(f'{location_prefix} {invalid[0]}: expected {{"id": ..., "label": ...}}')
    stripped = [{str(key).strip(): value for key, value in fields.items()} for _, fields in numbered]
    if any(
        "model_guess" in fields for fields in stripped[:1]
    ):  # fewpick's results, whose nested objects are not read
        stripped = [
            {key: value for key, value in fields.items() if not isinstance(value, dict)}
            for fields in stripped
        ]
    header = list(dict.fromkeys(key for fields in stripped for key in fields))

    def format_cells(fields: dict[str, Any]) -> list[str]:
        texts = {key: format_value(fields.get(key)) for key in header}
        return [
            escape_formula(escape_literal(text) if key in ("model_guess", ORIGINAL_LABEL) else text)
            for key, text in texts.items()
        ]

    if numbered:
        layout = detect_layout(
            [header, *map(format_cells, stripped[:_LAYOUT_ROW_COUNT])],
            location_prefix.rpartition(",")[0],
            merger,
            excluded_columns=excluded_columns,
        )
        if layout.header_row:
            raise InvalidInputError(
                f'{location_prefix} {numbered[0][0]}: expected {{"id": ..., "label": ...}}'
            )
        for (number, _), fields in zip(numbered, stripped, strict=True):
            location = f"{location_prefix} {number}"
            yield location, layout.parse_record(format_cells(fields), location)


def _read_workbook_records(path: Path, merger: LabelMerger, excluded_columns: Sequence[str]) -> TableRecords:
    """Yield the records of every visible sheet that names images, or else those of the first one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    check_file_size(path)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes()))
        worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        sheets = {
            sheet.name: _read_sheet_cells(workbook.get_sheet_by_name(sheet.name, load_merged_cells=True))
            for sheet in worksheets
            if sheet.visible == SheetVisibleEnum.Visible
        }
    except CalamineError as error:
        raise InvalidInputError(f"{path} is not a workbook that can be read: {error}") from None
    scores = {title: score_table(rows[:_LAYOUT_ROW_COUNT], merger) for title, rows in sheets.items()}
    titles = [title for title in sheets if scores[title][merger.item_ids is not None]] or list(sheets)[:1]
    for title in (
        sheet.name for sheet in worksheets if sheet.name not in titles and sheets.get(sheet.name, True)
    ):
        log.warning(
            "%s: skipped the sheet %r, which %s",
            path,
            title,
            "names no image" if title in sheets else "is hidden",
        )
    for title in titles:
        yield from _parse_rows(iter(sheets[title]), f"{path}, sheet {title!r}", merger, excluded_columns)


def _read_sheet_cells(sheet: Any) -> list[list[str]]:
    """Return the cells of `sheet` as text. A cell that is merged across rows is repeated in each."""
    rows = [list(map(format_value, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top_row, left), (bottom_row, _) in sheet.merged_cell_ranges or ():
        for row in rows[top_row + 1 : bottom_row + 1]:
            row[left : left + 1] = rows[top_row][left : left + 1]
    return rows


def _parse_rows(
    rows: Iterator[RowCells],
    name: str,
    merger: LabelMerger,
    excluded_columns: Sequence[str],
    separator_hint: str = "",
) -> TableRecords:
    first_rows = list(islice(rows, _LAYOUT_ROW_COUNT))
    layout = detect_layout(first_rows, name, merger, excluded_columns=excluded_columns)
    header_number, column_count = layout.header_row + 1, len(layout.columns)
    is_above_data, has_labels = True, bool(layout.header)
    for number, cells in enumerate(chain(first_rows, rows), start=1):
        location, non_empty = f"{name}, row {number}", [cell for cell in cells if cell.strip()]
        if (
            2 * sum(cell.strip() in _TYPE_CELLS for cell in non_empty) >= len(non_empty)
            or cells == layout.header
        ):
            continue
        if number < header_number or len(non_empty) == 1:
            matches_image = bool(
                merger.item_ids is not None and merger.match_ids(unescape_formula(non_empty[0]))
            )
            if number < header_number and matches_image and len(non_empty) > 1:
                raise InvalidInputError(f"{location}: this label is above the header; move it below")
            if number < header_number or (not header_number and is_above_data and not matches_image):
                continue  # a title
            if len(cells) == 1 and not matches_image:
                raise InvalidInputError(
                    f"{location}: {cells[0][:80]!r} is not an id and a label{separator_hint}"
                )
        is_above_data, has_labels = False, has_labels or len(cells) > 1
        if any(cell.strip() for cell in cells[column_count:]):
            remedy = (
                "quote text that holds the separator"
                if header_number
                else "add a header with `id` and `label`"
            )
            raise InvalidInputError(f"{location}: the row has more than {column_count} columns; {remedy}")
        yield location, layout.parse_record(cells, location)
    if not has_labels and any(cell.strip() for cells in first_rows for cell in cells):
        raise InvalidInputError(
            f"{name}: found no `id,label` header, and no row with an image's id and a label"
        )


def format_value(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    is_integer = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if is_integer else value)


def _parse_first_rows(text: str, separator: str) -> list[list[str]]:
    try:
        return list(islice(_create_csv_reader(text[: 2**22], separator, strict=False), _LAYOUT_ROW_COUNT))
    except csv.Error:
        return []


def _iter_csv_rows(text: str, separator: str, name: str) -> Iterator[list[str]]:
    number = 1
    try:
        for cells in _create_csv_reader(text, separator, strict=True):
            yield cells
            number += 1
    except csv.Error as error:
        raise InvalidInputError(f"{name}, row {number}: {error}; is a quote left open?") from None


def _create_csv_reader(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict
    )
