"""Detection of the tool that wrote a file or a directory, and dispatch to its parser."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sdk.core.errors import InvalidInputError
from serving.formats.readers import tables
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.tools import (
    box_tables,
    camtrap_dp,
    coco,
    createml,
    cvat,
    fiftyone,
    label_studio,
    label_studio_regions,
    labelme,
    megadetector,
    via,
    voc,
    yolo,
)
from serving.formats.readers.tools.annotations import AnnotationSet

_CAMTRAP_TABLES = "observations.csv", "media.csv"


class _SyntaxError(InvalidInputError):
    """A file is not well formed, so the tool that wrote it is unknown."""


def read_annotations(
    source: Path, merger: LabelMerger, *, reads_box_tables: bool = False
) -> AnnotationSet | None:
    """Return the annotations in the file or directory `source`, or None if it is in no tool's format.

    With `reads_box_tables`, any other table is read as having a row for each box.
    """
    read_source = _read_directory if source.is_dir() else _read_file
    if annotations := read_source(source, merger, reads_box_tables):
        annotations.mark_predictions()
    return annotations


def _read_directory(directory: Path, merger: LabelMerger, reads_box_tables: bool) -> AnnotationSet | None:
    """Return the annotations in the files of one suffix, since an export may have several formats."""
    if all((directory / name).is_file() for name in _CAMTRAP_TABLES):
        return _read_file(directory / _CAMTRAP_TABLES[0], merger, reads_box_tables)
    all_paths = sorted(path for path in directory.rglob("*") if not path.name.startswith("."))
    for suffix in (".xml", ".json", ".txt", *[".csv"] * reads_box_tables):
        paths = [path for path in all_paths if path.suffix.lower() == suffix and path.is_file()]
        if suffix == ".txt":
            annotations = yolo.parse_yolo(paths, directory)
        else:
            annotations = _read_files(paths, merger, reads_box_tables and suffix == ".csv")
        if annotations.boxes or annotations.has_image_labels:
            return annotations
    return None


def _read_files(paths: Sequence[Path], merger: LabelMerger, reads_box_tables: bool) -> AnnotationSet:
    annotations, syntax_errors, unknown_count = AnnotationSet(), list[_SyntaxError](), 0
    for path in paths:
        try:
            if file_annotations := _read_file(path, merger, reads_box_tables):
                annotations.extend(file_annotations)
            unknown_count += not file_annotations
        except _SyntaxError as error:
            syntax_errors.append(error)
    if syntax_errors and (annotations.boxes or annotations.image_labels or not merger.requires_labels):
        raise syntax_errors[0]
    annotations.omitted["files that are in no known format"] += unknown_count
    return annotations


def _read_file(path: Path, merger: LabelMerger, reads_box_tables: bool) -> AnnotationSet | None:
    suffix = path.suffix.lower()
    with _translate_errors(path):
        if suffix == ".xml":
            root = _parse_syntax(path)
            return {"annotation": voc.parse_voc, "annotations": cvat.parse_cvat}.get(
                root.tag, lambda *_: None
            )(root, path)
        if suffix in (".yaml", ".yml") and path.is_file():  # of a YOLO data set
            return _read_directory(path.parent, merger, reads_box_tables=False)
        if suffix == ".txt" and reads_box_tables and yolo.is_yolo_text(tables.read_text(path)):
            return yolo.parse_yolo([path], path.parent)
        if suffix == ".json":
            content = _parse_syntax(path)
            if isinstance(content, dict):
                return _parse_json_object(content, path, merger)
            if (
                not isinstance(content, list)
                or not (first := content[0] if content else None)
                or not isinstance(first, dict)
            ):
                return None
            if isinstance(first.get("data"), dict) and not first.keys().isdisjoint(
                ("annotations", "predictions")
            ):
                return label_studio.parse_export(content, path, merger)
            if createml.is_createml(first):
                return createml.parse_createml(content, path)
        return _read_table(path, merger, reads_box_tables)


def _parse_syntax(path: Path) -> Any:
    """Return the JSON value or the root element. The XML parser fetches no entity, and limits expansion."""
    tables.check_file_size(path)
    try:
        if path.suffix.lower() == ".xml":
            return ElementTree.fromstring(path.read_bytes())
        return tables.parse_json(tables.read_text(path), str(path))
    except InvalidInputError as error:
        raise _SyntaxError(str(error)) from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise _SyntaxError(f"{path} is not valid XML: {error}") from None


def _parse_json_object(content: dict[str, Any], path: Path, merger: LabelMerger) -> AnnotationSet | None:
    if isinstance(content.get("images"), list):
        if "annotations" in content:
            return coco.parse_coco(content, path)
        if any("file_name" in image for image in content["images"][:1]):  # a test split
            return coco.parse_coco(content | {"annotations": []}, path)
        return megadetector.parse_megadetector(content, path)
    if "shapes" in content and "imagePath" in content:
        return labelme.parse_labelme(content, path)
    if isinstance(content.get("labels"), dict):
        return fiftyone.parse_fiftyone_labels(content, path)
    if isinstance(content.get("samples"), list):
        return fiftyone.parse_fiftyone_samples(content["samples"], path, merger)
    if isinstance(content.get("resources"), list):
        paths = camtrap_dp.list_package_tables(content, path.parent)
        return camtrap_dp.parse_camtrap_dp(paths, path.parent, merger) if "observations" in paths else None
    if isinstance(content.get("data"), dict) and "annotations" in content:
        return label_studio.parse_export([content], path, merger)
    return via.parse_via_json(content, path, merger) if via.is_via_json(content) else None


def _read_table(path: Path, merger: LabelMerger, reads_box_tables: bool) -> AnnotationSet | None:
    text = tables.read_leading_text(path)
    text *= "modelguess" not in text  # fewpick's results may have any tool's columns as their metadata
    if "observationtype" in text and "deploymentid" in text and "filepath" not in text:
        return camtrap_dp.parse_camtrap_dp({"observations": path}, path.parent, merger)
    # These tools' tables have no single label column.
    table_merger = replace(
        merger,
        item_ids=merger.file_ids,
        requires_labels=False,
        label_column=None,
        source_directory=path.parent,
    )
    if "regionshapeattributes" in text:
        return via.parse_via_table(
            tables.read_file_records(path, table_merger, via.JSON_COLUMNS), path, merger
        )
    if "annotationid" in text and "annotator" in text:
        records = list(tables.read_file_records(path, table_merger))
        if tasks := label_studio_regions.convert_flat_export(records, merger):
            return label_studio.parse_export(tasks, path, merger)
    if not reads_box_tables:
        return None
    return box_tables.parse_box_table(
        tables.read_file_records(path, replace(merger, item_ids=merger.file_ids), box_tables.BOX_COLUMNS),
        path,
    )


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{path} is not a complete file of annotations: {cause}") from None
