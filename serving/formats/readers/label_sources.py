"""Dispatch of each label source to its reader: tables, tool exports, job files and class directories."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import JOB_SUFFIX
from serving.formats.directory_names import INDEX_FILE_NAME
from serving.formats.readers import boxes, tables
from serving.formats.readers.annotation_import import import_annotations
from serving.formats.readers.class_directories import has_class_directories, read_class_directories
from serving.formats.readers.job_files import read_job_file
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.table_labels import read_table_labels
from serving.formats.readers.tools.annotations import AnnotationSet
from serving.formats.readers.tools.detection import read_annotations

log = logging.getLogger("fewpick")

_ROBOFLOW_TABLE = "_classes.csv"  # one in each split's directory


def read_labels(
    sources: Sequence[Path],
    merger: LabelMerger,
    image_paths: Mapping[str, Path] | None = None,
    boxes_path: Path | None = None,
) -> LabelMerger:
    """Read `sources` into `merger`, merge their labels, and return `merger`.

    `image_paths` has each image's file by id. `boxes_path` is the source of the job's regions.
    """
    if boxes_path:
        merger.load_former_ids = partial(_read_former_ids, boxes_path, merger, image_paths)
    for source in sources:
        merger.source_directory = source.parent
        if boxes_path and source.resolve() == boxes_path.resolve():
            annotations = boxes.read_box_annotations(source, merger)
            import_annotations(annotations, source, merger, image_paths, is_box_source=True)
        elif source.is_dir():
            _read_directory(source, merger, image_paths)
        elif source.suffix.lower() == JOB_SUFFIX:
            read_job_file(source, merger, image_paths)
        elif tool_annotations := read_annotations(source, merger):
            import_annotations(tool_annotations, source, merger, image_paths, is_box_source=False)
        elif source.suffix.lower() == ".xml":
            raise InvalidInputError(f"{source} is neither Pascal VOC nor in the format `CVAT for images`")
        else:
            read_table_labels(tables.read_file_records(source, merger), str(source), merger)
    merger.merge_entries()
    return merger


def _read_directory(source: Path, merger: LabelMerger, image_paths: Mapping[str, Path] | None) -> None:
    if (source / INDEX_FILE_NAME).exists():
        read_class_directories(source, merger, image_paths)
    elif table_paths := sorted([*source.glob(_ROBOFLOW_TABLE), *source.glob(f"*/{_ROBOFLOW_TABLE}")]):
        for path in table_paths:
            merger.source_directory = path.parent
            read_table_labels(tables.read_file_records(path, merger), str(path), merger)
    elif annotations := _read_directory_annotations(source, merger):
        import_annotations(annotations, source, merger, image_paths, is_box_source=False)
    else:
        read_class_directories(source, merger, image_paths)


def _read_directory_annotations(source: Path, merger: LabelMerger) -> AnnotationSet | None:
    """Return the annotations in `source`, or None if it is to be read as class directories.

    Those may have box files, or any other files, beside their images.
    """
    try:
        annotations = read_annotations(source, merger)
    except InvalidInputError as error:
        if merger.has_regions or not has_class_directories(source):
            raise
        log.warning("%s; reading only the class directories", error)
        return None
    has_labels = annotations and (annotations.has_image_labels or merger.has_regions or merger.multi_label)
    return annotations if has_labels or (annotations and not has_class_directories(source)) else None


def _read_former_ids(
    boxes_path: Path, merger: LabelMerger, image_paths: Mapping[str, Path] | None
) -> dict[str, str]:
    box_merger = replace(merger, item_ids=image_paths, requires_labels=False, label_column=None)
    annotations = boxes.read_box_annotations(boxes_path, box_merger)
    return boxes.locate_boxes(annotations, boxes_path, image_paths, box_merger, is_quiet=True).former_ids
