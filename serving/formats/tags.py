"""An item's tags, and their spelling in one table cell."""

import json
import re
from collections.abc import Collection, Iterable

from sdk.core.labels import TAG_SEPARATOR, join_tags
from serving.formats.cell_values import is_missing_value, parse_label_list

NO_TAGS = "[]"  # the cell of an answer that has no tag, where an empty cell would mean no answer

_SEPARATORS = TAG_SEPARATOR + "|,"  # in order of precedence
_NO_TAG_WORDS = "none", "(none)", "-"


def format_tags(tags: Iterable[str]) -> str:
    """Return `tags` as a cell such as `cars;trees`, or as a JSON list if that cell could be misread."""
    names = sorted(tags)
    if any(TAG_SEPARATOR in name or name.startswith(("[", "{", "(")) for name in names):
        return json.dumps(names, ensure_ascii=False)
    return join_tags(names)


def split_tags(cell: str, separator: str = TAG_SEPARATOR) -> list[str]:
    """Return the tags in `cell`, which is delimited by `separator` or is a list. It inverts `format_tags`."""
    tags = parse_label_list(cell)
    return [tag.strip() for tag in (cell.split(separator) if tags is None else tags) if tag.strip()]


def parse_tag_cells(cells: Collection[str], known_tags: Collection[str]) -> dict[str, list[str]]:
    """Return the tags in each of one column's `cells`, which a person or another tool wrote.

    A cell that is in `known_tags` is never split. Cells that are empty or missing values are left out.
    """
    unknown = {cell for cell in cells if cell and cell not in known_tags and not is_missing_value(cell)}
    delimited = {cell for cell in unknown if parse_label_list(cell) is None}
    has_spaces = _is_space_delimited(delimited, known_tags)

    def parse_cell(cell: str) -> list[str]:
        if cell.casefold() in _NO_TAG_WORDS:
            return []
        # Beside another separator, a comma is part of a name, unless it joins tags that occur separately.
        separator = next((s for s in _SEPARATORS[:-1] if s in cell), TAG_SEPARATOR)
        if cell in comma_cells:
            separator = ","
        return split_tags(cell, " " if has_spaces else separator)

    comma_cells = {cell for cell in delimited if "," in cell and not re.search("[;|]", cell)}
    if other_cells := {cell for cell in delimited if re.search("[;|]", cell)}:
        tags = {tag.strip() for cell in other_cells for tag in re.split("[;|]", cell)}
        tags |= {*delimited, *known_tags}
        comma_cells = {cell for cell in comma_cells if tags.issuperset(split_tags(cell, ","))}
    return {cell: [cell] for cell in cells if cell in known_tags} | {c: parse_cell(c) for c in unknown}


def _is_space_delimited(cells: Collection[str], known_tags: Collection[str]) -> bool:
    """Return whether `cells` combine a few words in many ways, unlike names such as `sea lion`."""
    if any(separator in cell for cell in cells for separator in _SEPARATORS):
        return False
    phrases = {cell for cell in cells if " " in cell}
    words = {word for phrase in phrases for word in phrase.split()}
    return bool(phrases) and (len(words) < len(phrases) or words <= {*cells, *known_tags})
