"""Reading of the files that `--metadata` names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sdk.core.errors import InvalidInputError
from serving.formats.cell_values import unescape_formula
from serving.formats.readers import tables
from serving.formats.readers.boxes import import_metadata
from serving.formats.readers.item_resolver import collect_locations
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.table_metadata import add_table_metadata
from serving.formats.readers.tools.detection import read_annotations


def read_metadata(sources: Sequence[Path], merger: LabelMerger) -> None:
    """Add the metadata in `sources` to `merger`. A later source overrides an earlier one.

    A source is a table, whose every column is read, or another tool's annotations.
    """
    for source in sources:
        file_merger = replace(
            merger,
            item_ids=merger.file_ids,
            source_directory=source.parent,
            requires_labels=False,
            label_column=None,
        )
        if annotations := read_annotations(source, file_merger):
            if not annotations.metadata:
                raise InvalidInputError(f"{source} has annotations but no metadata; give it to --labels")
            locations = dict.fromkeys(annotations.metadata, str(source))
            import_metadata(
                annotations, file_merger.resolve_references(locations, allows_unmatched=True), source, merger
            )
            continue
        records = list(tables.read_file_records(source, file_merger))
        if not records or not records[0][1].layout.header:
            raise InvalidInputError(
                f"{source} needs a header that names its columns, and a row for each image"
            )
        raw_locations = collect_locations((unescape_formula(r["id"]), location) for location, r in records)
        add_table_metadata(
            records, file_merger.resolve_ids(raw_locations, allows_unmatched=True), str(source), merger
        )
