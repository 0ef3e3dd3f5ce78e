"""Conversion of a table's rows to tags, which distinguishes corrections from renames."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sdk.core.labels import GUESSED, IMPORTED, PICKED
from serving.formats.cell_values import check_label_cell, parse_cell_value, unescape_formula
from serving.formats.readers.provenance import PREDICTED, LabelEntry
from serving.formats.schema import ABSENT_TAGS, PRESENT_TAGS
from serving.formats.tags import parse_tag_cells, split_tags

log = logging.getLogger("fewpick")


class TableRow(NamedTuple):
    """One row of a table of labels."""

    entry: LabelEntry  # its `label` is the whole cell
    original: str  # fewpick's copy of that cell, or "" if the row has none
    present: Sequence[str]  # with `absent`, a partial answer
    absent: Sequence[str]
    expects_answer: bool  # False where an empty cell is usual, as in a file of picks

    @classmethod
    def from_record(cls, entry: LabelEntry, original: str, record: Mapping[str, str]) -> TableRow:
        cells = record.get(PRESENT_TAGS), record.get(ABSENT_TAGS)
        present, absent = (
            tuple(map(sys.intern, split_tags(unescape_formula(cell)))) if cell else () for cell in cells
        )
        expects_answer = not record.keys() & {"skip", "model_guess", PRESENT_TAGS}
        return cls(entry, original, present, absent, expects_answer)


def create_tag_entries(
    rows: Sequence[TableRow], known_tags: Collection[str]
) -> tuple[list[LabelEntry], set[str]]:
    """Return an entry for each tag in one file's `rows`, and the names in fewpick's copies of the cells.

    Unedited guesses are left out, and corrected rows get the method PICKED.
    """
    originals = {row.original: split_tags(row.original) for row in rows if row.original}
    exact_names = {tag for tags in originals.values() for tag in tags}
    tags_by_cell = _parse_cells(rows, originals, {*known_tags, *exact_names})
    renames = _find_renamed_tags(
        [({*originals[r.original]}, {*tags_by_cell.get(r.entry.label, ())}) for r in rows if r.original]
    )
    entries, unanswered = list[LabelEntry](), list[LabelEntry]()
    for entry, original, present, absent, expects_answer in rows:
        tags = tags_by_cell.get(entry.label, [] if original else None)
        entry = entry._replace(original_hash="")
        if original and {*(tags or ())} != {renames.get(tag, tag) for tag in originals[original]} - {""}:
            entry = entry._replace(method=PICKED)
        if tags is not None and entry.method != GUESSED:
            entries += [entry._replace(label=tag) for tag in tags or [""]]
        elif present or absent:
            entry = entry._replace(
                method=IMPORTED if entry.method == GUESSED else entry.method, is_complete=False
            )
            entries += [entry._replace(label=name) for tag in present if (name := renames.get(tag, tag))]
            if absent := tuple(filter(None, (renames.get(tag, tag) for tag in absent))):
                entries.append(entry._replace(label="", absent=absent))
        elif tags is None and expects_answer and entry.method != PREDICTED:
            unanswered.append(entry)
    if unanswered:
        log.warning(
            "%s: the cell is empty, so its item stays unlabelled (%d in all); "
            "write `none` for an item with no tag",
            unanswered[0].location,
            len(unanswered),
        )
    return entries, exact_names


def _parse_cells(
    rows: Sequence[TableRow], originals: Mapping[str, list[str]], known_tags: Collection[str]
) -> dict[str, list[str]]:
    """Return the tags in each label cell. A cell that a spreadsheet converted gets its copy's spelling."""
    locations = {
        row.entry.label: row.entry.location for row in reversed(rows) if row.entry.label not in originals
    }
    for cell, location in locations.items():
        if cell not in known_tags:
            check_label_cell(cell, location)
    copies_by_value = {parse_cell_value(original): tags for original, tags in originals.items()}
    converted = {
        c: copies_by_value[value] for c in locations if (value := parse_cell_value(c)) in copies_by_value
    }
    return parse_tag_cells(locations, known_tags) | converted | dict(originals)


def _find_renamed_tags(rows: Sequence[tuple[set[str], set[str]]]) -> dict[str, str]:
    """Return the new name of each tag that was replaced in all of its `rows`, or "" if it was removed.

    Each row has the tags that fewpick wrote, and those that it has now.
    """
    remaining = {tag for _, tags in rows for tag in tags}
    rows_by_tag = defaultdict[str, list[tuple[set[str], set[str]]]](list)
    for original, tags in rows:
        for tag in original - remaining:
            rows_by_tag[tag].append((original, tags))
    renames = {}
    for tag, group in rows_by_tag.items():
        if len(group) > 1:  # a single changed row is a correction
            additions = Counter(name for original, tags in group for name in sorted(tags - original))
            common = set.intersection(*(tags for _, tags in group))
            renames[tag] = next((name for name, _ in additions.most_common() if name in common), "")
            log.warning("the tag %r was renamed or removed in every row, which verifies nothing", tag)
    return renames
