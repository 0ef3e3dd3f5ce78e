"""Reading of one-hot and multi-hot columns, which have a 0 or a 1 for each class."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdk.core.errors import InvalidInputError
from serving.formats.cell_values import (
    create_multiple_labels_error,
    is_missing_value,
    parse_boolean,
    unescape_formula,
)
from serving.formats.readers.column_roles import UNLABELLED_COLUMNS
from serving.formats.schema import ABSENT_TAGS, PRESENT_TAGS, TAG_COLUMN_PREFIX, normalize_column_name
from serving.formats.tags import format_tags

_NEGATIVE_CELLS = "-1", "-1.0", "-1,0"


def is_flag(cell: str) -> bool:
    return parse_boolean(cell) is not None or unescape_formula(cell) in (*_NEGATIVE_CELLS, "?")


@dataclass(frozen=True)
class OneHotColumns:
    classes: Mapping[int, str]  # by column index
    multi_label: bool
    has_zeros: bool  # if so, an empty cell or -1 means unknown. If not, it means absent

    @classmethod
    def from_columns(
        cls,
        indices: Sequence[int],
        header: Sequence[str],
        values: Sequence[Sequence[str]],
        *,
        multi_label: bool,
    ) -> OneHotColumns:
        """`values` has each column's non-empty cells."""
        names = {i: unescape_formula(header[i].strip()).removeprefix(TAG_COLUMN_PREFIX) for i in indices}
        has_zeros = any(
            parse_boolean(c) is False and not is_missing_value(c) for i in indices for c in values[i]
        )
        classes = {
            i: name for i, name in names.items() if normalize_column_name(header[i]) not in UNLABELLED_COLUMNS
        }
        return cls(classes, multi_label, has_zeros)

    def parse_cells(self, cells: Sequence[str], location: str, *, is_result: bool) -> dict[str, str]:
        """Return the row `cells` as a `label`, or as the present and absent tags."""
        names_by_text = defaultdict[str, list[str]](list)  # a row has few distinct cells
        for index, name in self.classes.items():
            names_by_text[cells[index].strip() if index < len(cells) else ""].append(name)
        if invalid := [names[0] for text, names in names_by_text.items() if not is_flag(text)]:
            raise InvalidInputError(f"{location}: the column {invalid[0]!r} should hold 0 or 1")
        present = [name for text, names in names_by_text.items() if parse_boolean(text) for name in names]
        if not self.multi_label:
            if len(present) > 1:
                raise create_multiple_labels_error(location, present)
            return {"label": "".join(present)}
        if is_result:  # which is compared with its copy
            return {"label": format_tags(present)}
        absent = [name for text, names in names_by_text.items() if self._is_absent(text) for name in names]
        is_answered = any(text and not is_missing_value(text) for text in names_by_text)
        return {"label": "", PRESENT_TAGS: json.dumps(present), ABSENT_TAGS: json.dumps(absent * is_answered)}

    def _is_absent(self, text: str) -> bool:
        if not text or is_missing_value(text) or unescape_formula(text) in _NEGATIVE_CELLS:
            return not self.has_zeros
        return parse_boolean(text) is False
