"""The writers of a job's results and labels."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TextIO

from sdk.client import Label, Pool, PoolItem
from sdk.imaging.regions import parse_item_id
from serving.formats.cell_values import escape_literal
from serving.formats.class_names import has_ambiguous_names
from serving.formats.schema import (
    ABSENT_TAGS,
    BULK_SOURCE,
    MODEL_SOURCE,
    ORIGINAL_LABEL,
    PRESENT_TAGS,
    RESULT_COLUMNS,
    ResultRow,
    TagResult,
)
from serving.formats.tags import NO_TAGS, format_tags, parse_tag_cells
from serving.formats.writers.coco import write_coco
from serving.formats.writers.result_rows import create_label_row
from serving.formats.writers.result_rows import iter_result_rows as iter_result_rows
from serving.formats.writers.tables import write_result_table, write_table

_MIN_REGION_CONFIDENCE = 0.5  # for a region's class to count for its image


def write_pool_labels(file: TextIO, pool: Pool, skipped: Collection[str] | None = None) -> None:
    """Write every label of `pool` as `write_labels` does, or its tags if it is a multi-label pool."""
    if pool.describe().multi_label:
        write_tags(file, pool.list_items(changed_after=0), skipped)
    else:
        write_labels(file, pool.provenance(), skipped)


def write_labels(
    file: TextIO, labels: Iterable[Label | PoolItem], skipped: Collection[str] | None = None
) -> None:
    """Write `labels` as `id,label`, with further columns only where a reader needs them.

    `source` and `verified` are added if some label is bulk, and `original_label` if a class name is
    ambiguous. With `skipped`, the ids of skipped items, `skip` is added. `source` and `verified` then are
    too, since the table would otherwise have the columns of a draws file.
    """
    rows = list(map(create_label_row, labels))
    has_copies = has_ambiguous_names({row.label for row in rows})
    _write_label_rows(
        file,
        rows,
        skipped,
        {ORIGINAL_LABEL: [escape_literal(row.label) for row in rows]} if has_copies else {},
    )


def write_tags(file: TextIO, items: Iterable[PoolItem], skipped: Collection[str] | None = None) -> None:
    """Write the tags of `items` as `write_labels` does. Partial answers add two columns."""
    answered = [item for item in items if item.is_complete or item.labels or item.rejected]
    rows = [create_label_row(item, ()) for item in answered]
    rows = [
        row if item.is_complete else row._replace(label="") for row, item in zip(rows, answered, strict=True)
    ]
    copies = [(row.label or NO_TAGS) * item.is_complete for row, item in zip(rows, answered, strict=True)]
    columns = dict[str, Sequence[object]]()
    parsed = parse_tag_cells({row.label for row in rows}, ())
    is_misread = any(
        item.is_complete and parsed.get(row.label) != sorted(item.labels)
        for row, item in zip(rows, answered, strict=True)
    )
    if is_misread or has_ambiguous_names(
        {tag for item in answered for tag in (*item.labels, *item.rejected)}
    ):
        columns[ORIGINAL_LABEL] = list(map(escape_literal, copies))
    if not all(item.is_complete for item in answered):
        columns[PRESENT_TAGS] = ["" if item.is_complete else format_tags(item.labels) for item in answered]
        columns[ABSENT_TAGS] = [format_tags(item.rejected) for item in answered]
    _write_label_rows(file, rows, skipped, columns)


def _write_label_rows(
    file: TextIO,
    rows: Sequence[ResultRow],
    skipped: Collection[str] | None,
    extra_columns: Mapping[str, Sequence[object]],
) -> None:
    columns: dict[str, Sequence[object]] = {
        "id": [row.id for row in rows],
        "label": [row.label for row in rows],
    }
    if skipped is not None:
        columns["skip"] = [""] * len(rows)
    if skipped is not None or any(row.source == BULK_SOURCE for row in rows):
        columns |= {"source": [row.source for row in rows], "verified": [row.verified for row in rows]}
    columns |= extra_columns
    skipped_ids = sorted({*(skipped or ())} - {row.id for row in rows})
    skip_rows = ([item_id, "", True] + [""] * (len(columns) - 3) for item_id in skipped_ids)
    write_table(file, list(columns), chain(zip(*columns.values(), strict=True), skip_rows))


def write_results(
    file: TextIO, rows: Iterable[ResultRow], file_format: str, image_paths: Mapping[str, Path]
) -> None:
    """Write `rows` in `file_format`, which is "jsonl", "coco" or "multi-hot", or else as CSV."""
    if file_format == "jsonl":
        file.writelines(json.dumps(_convert_to_object(row), ensure_ascii=False) + "\n" for row in rows)
    elif file_format == "coco":
        write_coco(file, rows, image_paths)
    else:
        write_result_table(file, rows, multi_hot=file_format == "multi-hot")


def write_image_results(file: TextIO, rows: Iterable[ResultRow]) -> None:
    """Write one row per image, with the rarest class that any of its regions in `rows` probably has.

    For example, one cracked tile makes the image cracked. Every row has the source `model`, since no
    person labelled the whole image. In a multi-label job, an image has the tags of all its regions.
    """
    regions, class_counts = defaultdict[str, list[ResultRow]](list), Counter[str]()
    for row in rows:
        regions[parse_item_id(row.id)[0]].append(row)
        class_counts[row.label] += 1

    def get_sort_key(row: ResultRow) -> tuple[int, float]:
        is_probable = row.label and row.confidence >= _MIN_REGION_CONFIDENCE
        return class_counts[row.label] if is_probable else class_counts.total() + (
            not row.label
        ), -row.confidence

    deciding_rows = {
        image_id: _unite_tags(image_rows) if image_rows[0].tags else min(image_rows, key=get_sort_key)
        for image_id, image_rows in regions.items()
    }
    image_counts = (
        Counter(tag_row.label for row in image_rows for tag_row in row.split_by_tag() if tag_row.label)
        for image_rows in regions.values()
    )
    write_result_table(
        file,
        (
            row._replace(
                id=image_id,
                source=MODEL_SOURCE,
                model_guess=row.label or NO_TAGS * bool(row.tags),
                verified=False,
            )
            for image_id, row in deciding_rows.items()
        ),
        region=[row.id for row in deciding_rows.values()],
        regions=[" | ".join(f"{label}: {n}" for label, n in counts.most_common()) for counts in image_counts],
    )


def _unite_tags(rows: Sequence[ResultRow]) -> ResultRow:
    """Return the least confident of `rows`, with the tags of all and the highest probability of each."""
    results = [row.tags for row in rows if row.tags]
    labels = sorted({tag for result in results for tag in result.labels or ()})
    probabilities = {tag: max(r.probabilities[tag] for r in results) for tag in results[0].probabilities}
    least_confident = min(rows, key=lambda row: row.confidence)
    return least_confident._replace(label=format_tags(labels), tags=TagResult(labels, probabilities))


def _convert_to_object(row: ResultRow) -> dict[str, object]:
    fields = dict[str, object](zip(RESULT_COLUMNS, row, strict=False))
    fields[ORIGINAL_LABEL] = row.original_label
    if row.tags:
        fields |= {
            PRESENT_TAGS: row.tags.present,
            ABSENT_TAGS: row.tags.absent,
            "probabilities": row.tags.probabilities,
        }
    if row.metadata:
        fields["metadata"] = {key: value for key, value in row.metadata.items() if value is not None}
    return fields
