"""Detection of the column that holds a table's labels, or of its one-hot columns."""

import logging
from collections.abc import Sequence

from sdk.core.errors import InvalidInputError
from serving.formats.readers.column_roles import (
    ID_COLUMNS,
    LABEL_COLUMNS,
    NON_LABEL_COLUMN,
    PREDICTION_COLUMN,
)
from serving.formats.readers.id_matching import has_image_suffix
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.one_hot import is_flag
from serving.formats.schema import PRESENT_TAGS

log = logging.getLogger("fewpick")


def find_label_columns(
    columns: list[str], values: list[list[str]], other_indices: list[int], name: str, merger: LabelMerger
) -> tuple[list[int], list[int]]:
    """Return the index of the label column, as a list, and the indices of the one-hot columns.

    `values` has each column's first non-empty cells. At most one list is non-empty. Both may be empty for a
    table of skips or of boxes.
    """
    for expected in (merger.find_label_column(columns), "label"):
        if expected and expected in columns:
            return [columns.index(expected)], []
    if PRESENT_TAGS in columns and "model_guess" not in columns:
        return [], []
    eligible = [i for i in other_indices if not NON_LABEL_COLUMN.fullmatch(columns[i])]
    candidates = [
        i for i in eligible if values[i] and columns[i] not in ID_COLUMNS and not holds_images(values[i])
    ]
    candidates = [i for i in candidates if not PREDICTION_COLUMN.fullmatch(columns[i])] or candidates
    flag_indices = [i for i in candidates if 2 * sum(map(is_flag, values[i])) > len(values[i])]
    text_indices = [i for i in candidates if i not in flag_indices]
    has_tag_columns = merger.multi_label and len(flag_indices) > 1
    conventional = [
        i for i in (text_indices if has_tag_columns else candidates) if columns[i] in LABEL_COLUMNS
    ]
    if len(conventional) == 1:
        return conventional, []

    if merger.multi_label:
        is_one_hot = len(flag_indices) > len(text_indices)
    else:
        is_one_hot = len(flag_indices) > 1 and not text_indices
    if not merger.requires_labels:
        return ([] if is_one_hot else candidates[:1]), []
    if is_one_hot:
        if text_indices:
            log.warning(
                "%s: read no tag from %s, which is not 0 or 1", name, _quote_columns(columns, text_indices)
            )
        return [], [i for i in eligible if i in flag_indices or not values[i]]  # a rare class's may be empty
    if len(candidates) > 1:
        remedy = "choose with --label-column"
        if len(flag_indices) > 1 and not merger.multi_label:
            remedy += ", or pass --multi-label for columns of 0 and 1"
        raise InvalidInputError(
            f"{name}: the label could be any of {_quote_columns(columns, candidates)}; {remedy}"
        )
    return candidates[:1], []


def holds_images(cells: Sequence[str]) -> bool:
    """Return whether one column's `cells` are image files, such as masks, by name or as data URLs."""
    return bool(cells) and all(cell.startswith("data:") or has_image_suffix(cell) for cell in cells)


def _quote_columns(columns: list[str], indices: list[int]) -> str:
    return ", ".join(repr(columns[i]) for i in indices[:12])
