"""The `classify` command and its output formats."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from serving.cli.options import (
    Balanced,
    Filters,
    Fraction,
    OptionalLocation,
    OutputPath,
    reject_unused_options,
)
from serving.cli.sources import PoolArguments, SourceArguments

if TYPE_CHECKING:
    from sdk.client import Pool
    from serving.cli.output import OutputFile
    from serving.formats.schema import ResultRow


def classify(
    source: SourceArguments,
    *,
    head: str = "default",
    balanced: Balanced = False,
    min_confidence: Fraction = 0,
    where: Filters = None,
    format: Literal["csv", "jsonl", "coco", "multi-hot"] | None = None,
    by_image: bool = False,
    by_video: bool = False,
    segments: bool = False,
    out: OutputPath = None,
    sort_into: OptionalLocation = None,
    copy: bool = False,
) -> None:
    """Label every image from a few labels.

    Args:
        head: The classifier head: default, or the paper's prototype or matching.
        min_confidence: Leave an image unlabelled if its confidence is below this threshold.
        format: The output format. The default is the suffix of --out, or csv. For regions, .json is coco.
            With --multi-label, multi-hot has a column of 0 or 1 for each tag.
        by_image: For regions, write one row per image. With tiles, --out always gets such a second file.
        by_video: For frames, write one row per video.
        segments: For frames, write the time segments that have one class, after smoothing over time.
        sort_into: Link the images into class directories under this new directory.
        copy: With --sort-into, copy instead of linking.
    """
    from sdk.imaging.regions import parse_item_id
    from sdk.imaging.video import get_sort_key
    from sdk.utils.buckets import write_output
    from serving.cli.output import OutputFile, list_answered_ids
    from serving.formats.filters import parse_where
    from serving.formats.writers import class_directories, results
    from serving.jobs import video_results

    suffix = out.suffix.lower().lstrip(".") if out else "csv"
    reject_unused_options({"--balanced": balanced and head != "default"}, "the default head")
    reject_unused_options({"--format": by_image and format not in (None, "csv")}, "rows by region")
    reject_unused_options(
        {"--format": format and sort_into and not out}, "--out, since --sort-into prints nothing"
    )
    if by_video or segments:
        row_options: dict[str, object] = {
            "--by-image": by_image,
            "--format": format not in (None, "csv"),
            "--sort-into": sort_into,
        }
        row_options |= {
            "--min-confidence": min_confidence,
            "--where": where,
            "--by-video": by_video and segments,
        }
        reject_unused_options(row_options, "rows by frame")
    _check_sort_options(source, sort_into, copy=copy, reads_images=format == "coco" or suffix == "json")
    output, conditions = OutputFile(out, source.images), parse_where(where or ())
    with source.open(needs_labels=True, access="read", where=conditions) as job:
        output.multi_label = job.pool.describe().multi_label
        if output.multi_label:
            reject_unused_options({"--segments": segments, "--by-video": by_video}, "one label an item")
        else:
            reject_unused_options({"--format multi-hot": format == "multi-hot"}, "--multi-label")
        if by_video or segments:
            write_rows = video_results.write_segments if segments else video_results.write_video_results
            with output.open_text() as file:
                write_rows(file, video_results.list_segments(job.pool, head=head, balanced=balanced))
            return
        labels = list_answered_ids(job.pool, conditions)
        files = job.image_source.image_paths
        rows: Iterable[ResultRow] = results.iter_result_rows(
            job.pool, head=head, balanced=balanced, threshold=min_confidence, where=conditions
        )
        has_regions = any(parse_item_id(image_id)[1] for image_id in labels) or job.has_tiles
        if files:  # a pool may exceed memory, so its rows are streamed
            rows = sorted_rows = sorted(rows, key=lambda row: get_sort_key(row.id))
            has_regions = any(parse_item_id(row.id)[1] for row in sorted_rows[:1])
        if head == "default" and not balanced and _has_audited_results(job.pool):
            print("These are the results as audited; `audit --restart` freezes today's", file=sys.stderr)
        if not has_regions:
            reject_unused_options(
                {"--by-image": by_image, "--format coco": format == "coco"}, "--boxes or --tiles"
            )
        if sort_into:
            output.check_replaceable(labels)
            with write_output(sort_into) as directory:
                class_directories.write_class_directories(directory, sorted_rows, job.image_source, copy=copy)
        if by_image:
            _write_image_results(output, rows)
        elif out or not sort_into:
            with output.open_text(labels) as file:
                file_format = format or ("coco" if suffix == "json" and has_regions else suffix)
                results.write_results(file, rows, file_format, files)
            if out and out.is_file() and job.has_tiles and files:
                by_image_path = out.with_name(f"{out.stem}-by-image.csv")
                _write_image_results(OutputFile(by_image_path, source.images), rows)
                print(f"Wrote {out} by tile, and {by_image_path}", file=sys.stderr)


def _has_audited_results(pool: Pool) -> bool:
    audit = pool.find_audit()
    return bool(audit and audit.status(by_class=False).drawn)


def _check_sort_options(
    source: SourceArguments, target: Path | None, *, copy: bool, reads_images: bool
) -> None:
    from serving.formats.writers.class_directories import check_output_directory
    from serving.jobs.output_paths import check_outside_images

    if target:
        reject_unused_options({"--sort-into": not source.images}, "--images")
        check_outside_images(target, source.images)
        check_output_directory(target)
    else:
        has_unused_images = isinstance(source, PoolArguments) and source.images and not reads_images
        reject_unused_options({"--copy": copy, "--images": has_unused_images}, "--sort-into")


def _write_image_results(output: OutputFile, rows: Iterable[ResultRow]) -> None:
    from serving.formats.writers.results import write_image_results

    with output.open_text() as file:
        write_image_results(file, rows)
