"""Conversion of a table's records to labels and skips, with the provenance of each label."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain

from sdk.core.errors import InvalidInputError
from sdk.core.labels import BULK, GUESSED, IMPORTED, PICKED, normalize_label
from serving.formats.cell_values import (
    SINGLE_LABEL_REMEDY,
    is_missing_value,
    parse_boolean,
    parse_cell_value,
    parse_single_label,
    unescape_formula,
    unescape_literal,
)
from serving.formats.class_names import hash_class_name
from serving.formats.readers.column_roles import list_tool_metadata_columns
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED, LabelEntry, are_model_scores, get_result_method
from serving.formats.readers.table_layout import TableRecord
from serving.formats.readers.table_metadata import add_table_metadata
from serving.formats.readers.table_predictions import PredictionColumns
from serving.formats.readers.table_tags import TableRow, create_tag_entries
from serving.formats.readers.tools.label_studio import merge_annotation_rows
from serving.formats.schema import (
    ABSENT_TAGS,
    BULK_SOURCE,
    DRAW_COLUMNS,
    MODEL_SOURCE,
    ORIGINAL_LABEL,
    OWN_COLUMNS,
    PERSON_SOURCE,
    PRESENT_TAGS,
)

log = logging.getLogger("fewpick")


def read_table_labels(records: Iterable[tuple[str, TableRecord]], source: str, merger: LabelMerger) -> None:
    """Add the labels, skips and hints in `records`, the rows of the file `source`, to `merger`."""
    remaining = iter(records)
    if (first := next(remaining, None)) is None:
        return
    columns, all_records = first[1].keys(), chain[tuple[str, TableRecord]]([first], remaining)
    if not columns & {"label", "skip", PRESENT_TAGS, ABSENT_TAGS}:
        raise InvalidInputError(f"{source}: no column holds labels; call it `label`, or give --label-column")
    if columns & {PRESENT_TAGS, ABSENT_TAGS} and not merger.multi_label:
        raise InvalidInputError(f"{source} has tags; {SINGLE_LABEL_REMEDY}")
    metadata_columns = list_tool_metadata_columns(columns)
    stored_records = list(all_records) if metadata_columns else []
    rows: Iterable[tuple[str, TableRecord]] = stored_records or all_records
    if "annotation_id" in columns and columns & {"annotator", "lead_time"}:
        rows = merge_annotation_rows(rows, merger)

    table = _parse_rows(rows, multi_label=merger.multi_label)
    ids = merger.resolve_ids(table.locations, allows_unmatched=bool(first[1].layout.directory_column))
    ids = {raw_id: raw_id for raw_id, location in table.locations.items() if not location} | ids
    for raw_id in table.skipped & ids.keys():
        merger.add_skip(ids[raw_id], source)
    entries, exact_names = _create_entries([row for row in table.rows if row.entry.id in ids], merger)
    for column, location in table.unread_columns.items():
        message = f"{location}: the column {column!r} is not read; labels go in the `label` column"
        if not entries:
            raise InvalidInputError(message)
        log.warning("%s", message)
    entries = [entry if entry.id == ids[entry.id] else entry._replace(id=ids[entry.id]) for entry in entries]
    merger.add_entries(
        entries, source, exact_names=exact_names, has_draw_columns=columns - {""} == set(DRAW_COLUMNS)
    )
    add_table_metadata(stored_records, ids, source, merger, metadata_columns)


@dataclass
class _ParsedTable:
    rows: list[TableRow] = field(default_factory=list)
    locations: dict[str, str] = field(default_factory=dict)  # by raw id; "" for a row that says nothing
    skipped: set[str] = field(default_factory=set)
    unread_columns: dict[str, str] = field(default_factory=dict)  # each with its first location


def _parse_rows(records: Iterable[tuple[str, TableRecord]], *, multi_label: bool) -> _ParsedTable:
    table, vouched_indices, has_own_rows = _ParsedTable(), list[int](), False
    layout, prediction_columns = None, PredictionColumns()
    for location, record in records:
        if record.layout is not layout:  # each sheet of a workbook has its own
            prediction_columns = PredictionColumns.from_layout(layout := record.layout)
        raw_id, original = unescape_formula(record["id"]), get_original_label(record)
        label, is_predicted, score = prediction_columns.parse_label(record)
        method = _get_method(record, location)
        has_own_rows |= method in (GUESSED, BULK)
        if method == PICKED and not _has_provenance(record) and not _is_pick(record):
            vouched_indices.append(len(table.rows))
        can_answer = method == IMPORTED and not _has_provenance(record)
        entry = LabelEntry(raw_id, label, location, method, hash_class_name(original), can_answer, score)
        row = TableRow.from_record(
            entry._replace(method=PREDICTED) if is_predicted else entry, original, record
        )
        table.rows.append(row)
        if is_skipped := _parse_boolean_column(record, "skip", location):
            table.skipped.add(raw_id)
        is_unanswered = not label or (method == GUESSED and label == (original or label))
        has_answer = not (is_unanswered or is_missing_value(label)) or (
            multi_label and original and method != GUESSED
        )
        if is_skipped or has_answer or row.present or row.absent:
            table.locations[raw_id] = table.locations.get(raw_id) or location
        else:
            table.locations.setdefault(raw_id, "")
        if is_unanswered and not is_skipped:
            table.unread_columns = dict.fromkeys(_find_added_columns(record), location) | table.unread_columns

    # Only fewpick writes guesses and bulk labels, and in its files `person` may be an imported label.
    methods = dict.fromkeys(vouched_indices if has_own_rows else (), IMPORTED)
    if are_model_scores(row.entry.score for row in table.rows):
        methods |= {index: PREDICTED for index, row in enumerate(table.rows) if row.entry.score is not None}
    for index, method in methods.items():
        table.rows[index] = table.rows[index]._replace(entry=table.rows[index].entry._replace(method=method))
    return table


def _create_entries(rows: Sequence[TableRow], merger: LabelMerger) -> tuple[list[LabelEntry], set[str]]:
    """Return the entries of `rows`, and the class names that fewpick itself wrote in them."""
    if merger.multi_label:
        return create_tag_entries(rows, merger.classes)
    exact_names = {row.original for row in rows} - {""}
    # A guess with no copy of its label, as in the results of fewpick 0.1, shows no correction.
    entries = [row.entry for row in rows if row.entry.label and (row.entry.method != GUESSED or row.original)]
    return _parse_labels(
        _restore_spellings(entries, exact_names), {*exact_names, *merger.classes}
    ), exact_names


def get_original_label(record: Mapping[str, str]) -> str:
    """Return the label that fewpick wrote in the row `record`, or "" if the row has no copy of it."""
    cell = record.get("model_guess", "").strip() or record.get(ORIGINAL_LABEL, "").strip()
    return unescape_literal(unescape_formula(cell))


def _get_method(record: Mapping[str, str], location: str) -> str:
    """Return the method that the row's label has unless it was edited, or GUESSED if it is no label."""
    source = record.get("source", "").strip().casefold()
    if "model_guess" in record:
        return _get_result_row_method(record, source, location)
    if not source and {"confidence", "novelty"} <= record.keys() and record["confidence"].strip():
        raise InvalidInputError(
            f"{location}: these results have lost their `source`, which distinguishes a guess from a label"
        )
    if source not in (MODEL_SOURCE, BULK_SOURCE, PERSON_SOURCE):
        return PICKED if _is_pick(record) else IMPORTED
    if record.get("verified", "").strip():
        verified = _parse_boolean_column(record, "verified", location)
        return get_result_method(source, was_guess=False, verified=verified)
    # In fewpick's own files, `person` is also the source of an imported label.
    is_vouched = source == PERSON_SOURCE and not record.keys() & {"confidence", "novelty", ORIGINAL_LABEL}
    return PICKED if is_vouched else get_result_method(source, was_guess=False, verified=False)


def _get_result_row_method(record: Mapping[str, str], source: str, location: str) -> str:
    if source not in ("", MODEL_SOURCE, PERSON_SOURCE, BULK_SOURCE):
        raise InvalidInputError(
            f"{location}: source is {source[:40]!r}; write {PERSON_SOURCE} or {MODEL_SOURCE}"
        )
    has_guess = bool(record["model_guess"].strip())
    if not get_original_label(record) and _was_left_unlabelled(record, source):
        return PICKED if record.get("label", "").strip() else GUESSED
    verified = _parse_boolean_column(record, "verified", location)
    return get_result_method(
        source or (MODEL_SOURCE if has_guess else PERSON_SOURCE), was_guess=has_guess, verified=verified
    )


def _was_left_unlabelled(record: Mapping[str, str], source: str) -> bool:
    """Return whether a result with no copy of its label is the model's. A label has a confidence of 1."""
    confidence = parse_cell_value(record.get("confidence", ""))
    return source == MODEL_SOURCE or (
        ORIGINAL_LABEL in record and isinstance(confidence, Decimal) and confidence < 1
    )


def _is_pick(record: Mapping[str, str]) -> bool:
    """Return whether `record` is a row that `fewpick select` wrote. A row added below those has no rank."""
    return bool(record.get("rank", "").strip()) and "score" in record


def _has_provenance(record: Mapping[str, str]) -> bool:
    return bool(record.keys() & {"model_guess", "novelty", "verified", ORIGINAL_LABEL})


def _parse_boolean_column(record: Mapping[str, str], column: str, location: str) -> bool:
    if (value := parse_boolean(record.get(column, ""))) is None:
        raise InvalidInputError(
            f"{location}: {column} is {record[column][:40]!r}; write yes or no, or leave it empty"
        )
    return value


def _restore_spellings(entries: list[LabelEntry], exact_names: Collection[str]) -> list[LabelEntry]:
    """Undo a spreadsheet's conversions of `exact_names`, such as `007` to `7`, in the labels of `entries`."""
    if not exact_names:
        return entries
    names_by_hash = {hash_class_name(name): name for name in exact_names}
    values = {name: parse_cell_value(name) for name in {*exact_names, *(entry.label for entry in entries)}}
    value_counts = Counter(values[name] for name in exact_names)
    names_by_value = {values[name]: name for name in exact_names if value_counts[values[name]] == 1}
    # A spreadsheet converts every cell, so a spelling that remains in some row was not converted.
    unconverted = {entry.label for entry in entries if entry.label == names_by_hash.get(entry.original_hash)}

    def restore_label(entry: LabelEntry) -> str:
        original = names_by_hash.get(entry.original_hash)
        is_correction = entry.label in exact_names and original in unconverted
        if original and values[original] == values[entry.label] and not is_correction:
            return original
        return names_by_value.get(values[entry.label], entry.label)

    return [entry._replace(label=restore_label(entry)) for entry in entries]


def _parse_labels(entries: list[LabelEntry], known_classes: Collection[str]) -> list[LabelEntry]:
    """Unwrap labels that are lists, and drop blank and missing values, except those in `known_classes`."""
    parsed, missing = list[LabelEntry](), list[LabelEntry]()
    for entry in entries:
        if entry.label in known_classes:
            parsed.append(entry)
        elif is_missing_value(entry.label):
            missing.append(entry)
        elif normalize_label(label := parse_single_label(entry.label, entry.location)):
            parsed.append(entry._replace(label=label))
    if missing:
        log.warning(
            "%s: %r is a missing value, so its image stays unlabelled (%d in all)",
            missing[0].location,
            missing[0].label,
            len(missing),
        )
    return parsed


def _find_added_columns(record: Mapping[str, str]) -> list[str]:
    """Return the non-empty columns of `record` that were added to a file of picks or results."""
    if not ({"rank", "score"} <= record.keys() or {"confidence", "source"} <= record.keys()):
        return []
    return [
        column
        for column, cell in record.items()
        if column not in OWN_COLUMNS and cell.strip() and (column or ORIGINAL_LABEL not in record)
    ]
