"""Detection of a table's header row, id column and label column."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from sdk.core.errors import InvalidInputError
from serving.formats.cell_values import unescape_formula
from serving.formats.readers.column_roles import (
    DIRECTORY_COLUMNS,
    ID_COLUMNS,
)
from serving.formats.readers.id_matching import has_image_suffix
from serving.formats.readers.label_columns import find_label_columns, holds_images
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.one_hot import OneHotColumns
from serving.formats.schema import ORIGINAL_LABEL, normalize_column_name

RowCells = Sequence[str]

_UNIQUE_COLUMNS = ("id", "label", "skip", "source", "model_guess", "original_label")


class TableRecord(dict[str, str]):
    """A row's cells, by the names in `layout.columns`."""

    __slots__ = ("layout",)
    layout: TableLayout


@dataclass(frozen=True)
class TableLayout:
    header_row: int  # from 0, or -1 if there is none
    header: RowCells
    columns: list[str]  # normalized, with "id", and "label" if one column holds it. "" is not read
    one_hot: OneHotColumns | None
    directory_column: str | None  # its cell precedes the cell of the id column

    def get_header(self, column: str) -> str:
        """Return the name of `column` as the file spells it, or "" if the file does not name it."""
        return unescape_formula(dict(zip(self.columns, self.header, strict=False)).get(column, "").strip())

    def select_columns(self, *columns: str) -> TableLayout:
        """Return the layout of the same table with only `columns`."""
        return TableLayout(self.header_row, list(map(self.get_header, columns)), list(columns), None, None)

    def parse_record(self, cells: RowCells, location: str) -> TableRecord:
        record = TableRecord(zip_longest(self.columns, cells[: len(self.columns)], fillvalue=""))
        record.layout = self
        if self.directory_column:
            record["id"] = _join_path(record[self.directory_column], record["id"])
        if self.one_hot:
            record.update(self.one_hot.parse_cells(cells, location, is_result="model_guess" in record))
        return record


def score_table(first_rows: Sequence[RowCells], merger: LabelMerger) -> tuple[bool, int]:
    """Return whether `first_rows` has a known header, and how many rows name an image. Higher is better."""
    match_count = sum(
        len(cells) > 1 and any(_matches_image(cell, merger) for cell in cells) for cells in first_rows[:60]
    )
    return _find_known_header(first_rows) is not None, match_count


def detect_layout(
    first_rows: Sequence[RowCells], name: str, merger: LabelMerger, *, excluded_columns: Sequence[str] = ()
) -> TableLayout:
    """Return the layout of the table `name`. None of `excluded_columns` is chosen as the label column."""
    header_index = _find_known_header(first_rows)
    header_index = _find_header_above_data(first_rows, merger) if header_index is None else header_index
    header = first_rows[header_index] if header_index >= 0 else []
    rows = [cells for cells in first_rows[header_index + 1 :] if any(cells)]
    columns = [normalize_column_name(cell) for cell in header] or ["", ""]
    if merger.requires_labels and {"novelty", "verified", ORIGINAL_LABEL} <= {*columns}:
        details = range(columns.index("verified") + 1, columns.index(ORIGINAL_LABEL))  # of fewpick's results
        columns = ["" if i in details else column for i, column in enumerate(columns)]
    if repeated := [column for column in _UNIQUE_COLUMNS if columns.count(column) > 1]:
        raise InvalidInputError(f"{name}, row {header_index + 1}: there are two {repeated[0]} columns")
    values = [
        [cells[i].strip() for cells in rows if i < len(cells) and cells[i].strip() and cells != header]
        for i in range(len(columns))
    ]
    matching_cells = [{v for v in column if _matches_image(v, merger)} for column in values]
    # A class name can match an image too, which must not make the `label` of an `id,label` table its id.
    id_candidates = [i for i, column in enumerate(columns) if column != "label" or "id" not in columns]
    id_index = max(id_candidates, key=lambda i: _score_id_column(columns[i], matching_cells[i]))
    is_own_table = "model_guess" in columns or ORIGINAL_LABEL in columns
    directory_column = None if is_own_table else _find_directory_column(columns, id_index, rows, merger)
    other_indices = [
        i
        for i, column in enumerate(columns)
        if i != id_index
        and column not in (*excluded_columns, directory_column)
        and not any(map(has_image_suffix, matching_cells[i]))
    ]
    label_indices, one_hot_indices = (
        find_label_columns(columns, values, other_indices, name, merger)
        if header
        else (other_indices[:1], [])
    )
    if (
        directory_column
        and not (label_indices or one_hot_indices)
        and merger.requires_labels
        and directory_column != "relativepath"
    ):
        label_indices, directory_column = [columns.index(directory_column)], "label"  # class directories
    elif directory_column and columns.index(directory_column) in label_indices:
        directory_column = "label"
    for cells in (values[i] for i in label_indices if merger.requires_labels and not is_own_table):
        if holds_images(cells) and cells[0] not in merger.classes:
            raise InvalidInputError(f"{name}: {cells[0][:80]!r} is an image, such as a mask, and not a class")
    columns = ["_id" if c == "id" else "_label" if c == "label" else c for c in columns]
    columns = ["id" if i == id_index else "label" if i in label_indices else c for i, c in enumerate(columns)]
    one_hot = OneHotColumns.from_columns(one_hot_indices, header, values, multi_label=merger.multi_label)
    columns = ["" if i in one_hot_indices else column for i, column in enumerate(columns)]
    return TableLayout(header_index, header, columns, one_hot if one_hot_indices else None, directory_column)


def _find_directory_column(
    columns: list[str], id_index: int, rows: Sequence[RowCells], merger: LabelMerger
) -> str | None:
    """Return the column that has the directories of the file names in the column `id_index`, if any."""
    for column in DIRECTORY_COLUMNS:
        if column not in columns or (index := columns.index(column)) == id_index:
            continue
        pairs = [
            (cells[index].strip(), cells[id_index]) for cells in rows if len(cells) > max(index, id_index)
        ]
        if any("/" in name or "\\" in name for _, name in pairs):
            return None
        paths = [_join_path(directory, name) for directory, name in pairs if directory]
        # The first rows may all be of a directory beside the job's.
        root = merger.image_directory and merger.image_directory.resolve().parent
        is_beside = root and any((root / path).is_file() for path in paths[:1] if "\0" not in path)
        if column == "relativepath" or is_beside or any(_matches_image(path, merger) for path in paths):
            return column
    return None


def _join_path(directory: str, name: str) -> str:
    parts = unescape_formula(directory.strip()).rstrip("/\\"), unescape_formula(name.strip())
    return "/".join(parts) if all(parts) else name


def _find_known_header(first_rows: Sequence[RowCells]) -> int | None:
    for i, cells in enumerate(first_rows):
        names = set(map(normalize_column_name, cells))
        if names & {*ID_COLUMNS} and len(names - {""}) > 1 and not any(map(has_image_suffix, cells)):
            return i
    return None


def _find_header_above_data(first_rows: Sequence[RowCells], merger: LabelMerger) -> int:
    """Return the index of the header above the first row that names an image, or -1 if there is none.

    A row that resembles the rows below it is data with a mistyped id, and must not be dropped.
    """
    first_data_index = next(
        (i for i, cells in enumerate(first_rows) if any(_matches_image(c, merger) for c in cells)), 0
    )
    candidate_index = next((i for i in reversed(range(first_data_index)) if any(first_rows[i])), None)
    if candidate_index is None or sum(bool(cell.strip()) for cell in first_rows[candidate_index]) < 2:
        return -1
    data_cells = {
        (i, cell.strip()) for cells in first_rows[first_data_index:] for i, cell in enumerate(cells)
    }
    for i, (cell, data_cell) in enumerate(
        zip(first_rows[candidate_index], first_rows[first_data_index], strict=False)
    ):
        resembles_id = _matches_image(data_cell, merger) and (
            has_image_suffix(cell) or any(map(str.isdigit, cell))
        )
        if resembles_id or (cell.strip() and (i, cell.strip()) in data_cells):
            return -1
    return candidate_index


def _matches_image(cell: str, merger: LabelMerger) -> bool:
    return bool(merger.item_ids is not None and merger.match_ids(unescape_formula(cell)))


def _score_id_column(column: str, matching_cells: set[str]) -> tuple[int, int]:
    """Score `column` as the id column, from its cells that match an image. Higher is better.

    Row numbers can match `1.jpg` too, so full file names weigh most, and then a conventional header.
    """
    weight = 4 if any(map(has_image_suffix, matching_cells)) else 2 if column in ID_COLUMNS else 1
    header_rank = ID_COLUMNS.index(column) if column in ID_COLUMNS else len(ID_COLUMNS)
    return weight * len(matching_cells), -header_rank
