"""Import of another tool's annotations as labels, skips, hints and metadata."""

import logging
from collections.abc import Mapping
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.core.labels import IMPORTED
from serving.formats.cell_values import create_multiple_labels_error
from serving.formats.class_names import hash_class_name
from serving.formats.exported_guesses import find_recorded_guesses
from serving.formats.readers import boxes
from serving.formats.readers.item_resolver import collect_locations
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED, LabelEntry
from serving.formats.readers.tools.annotations import AnnotationSet, ImageAnnotation

log = logging.getLogger("fewpick")


def import_annotations(
    annotations: AnnotationSet,
    source: Path,
    merger: LabelMerger,
    image_paths: Mapping[str, Path] | None,
    *,
    is_box_source: bool,
) -> None:
    """Add `annotations` to `merger`. If `source` gave the job's boxes, what it lacks was reported then."""
    if not is_box_source:
        annotations.log_omissions(source)
    has_boxes_only = not (annotations.has_image_labels or merger.multi_label or merger.item_ids is not None)
    if merger.has_regions or (has_boxes_only and annotations.boxes):
        _import_box_labels(annotations, source, merger, image_paths, is_quiet=is_box_source)
    else:
        _import_image_labels(annotations, source, merger)
    if annotations.remedy:
        log.warning("%s: %s", source, annotations.remedy)


def _import_box_labels(
    annotations: AnnotationSet,
    source: Path,
    merger: LabelMerger,
    image_paths: Mapping[str, Path] | None,
    *,
    is_quiet: bool,
) -> None:
    if annotations.has_image_labels and not annotations.boxes:
        raise InvalidInputError(f"{source} labels whole images, and the items are regions")
    if (
        count := 0
        if annotations.are_labels_repeated
        else sum(len(a.labels) for a in annotations.image_labels)
    ):
        log.warning("%s: left out %d labels of whole images, since the items are regions", source, count)
    regions = boxes.locate_boxes(annotations, source, image_paths, merger, is_quiet=is_quiet)
    known_ids = merger.item_ids or ()
    # A stored job has a moved box under its former id, until it is given --boxes again.
    stored_ids = {
        new: old for old, new in regions.former_ids.items() if new not in known_ids and old in known_ids
    }
    entries = [e._replace(id=stored_ids.get(e.id, e.id)) for e in regions.entries if e.label.strip()]
    entries = _mark_own_guesses(entries, source, image_paths or {})
    exact_names = {entry.label for entry in entries if entry.original_hash == hash_class_name(entry.label)}
    boxes.import_metadata(annotations, regions.image_ids, source, merger)
    merger.add_entries(entries, str(source), exact_names=exact_names)


def _mark_own_guesses(
    entries: list[LabelEntry], source: Path, image_paths: Mapping[str, Path]
) -> list[LabelEntry]:
    """Return `entries`, with the method PREDICTED for fewpick's guesses that lost their attributes."""
    unmarked = {(e.id, e.label) for e in entries if e.method == IMPORTED and not e.original_hash}
    if guesses := find_recorded_guesses(unmarked, image_paths, source):
        log.warning(
            "%s: %d boxes still have the class that fewpick guessed and wrote as COCO; to make labels of "
            "guesses, set their `source` to `person` in the results",
            source,
            len(guesses),
        )
    return [
        e._replace(method=PREDICTED) if (e.id, e.label) in guesses and not e.original_hash else e
        for e in entries
    ]


def _import_image_labels(annotations: AnnotationSet, source: Path, merger: LabelMerger) -> None:
    if annotations.boxes and not annotations.are_labels_repeated:
        if merger.multi_label:
            annotations.image_labels += annotations.list_box_classes()
        elif annotations.has_image_labels:
            log.warning(
                "%s: left out %d boxes, since the items are whole images", source, len(annotations.boxes)
            )
        else:
            raise _create_boxes_error(source)
    elif not (annotations.image_labels or annotations.skipped or annotations.requires_images):
        raise InvalidInputError(
            f"{source} has no labels; if it has boxes, give it to --boxes too, "
            "or if it has metadata, to --metadata"
        )
    image_labels = annotations.image_labels
    # An empty file among a detector's output is no person's answer.
    methods = {annotation.method for annotation in image_labels if annotation.labels}
    if methods == {PREDICTED} or not merger.multi_label:
        image_labels = [annotation for annotation in image_labels if annotation.labels]
    locations = dict.fromkeys(annotations.metadata, "") | collect_locations(
        (a.image, a.location) for a in image_labels
    )
    ids = merger.resolve_references(
        locations | annotations.skipped, allows_unmatched=not annotations.requires_images
    )
    for image in annotations.skipped.keys() & ids.keys():
        merger.add_skip(ids[image], str(source))
    predicted_images = {annotation.image for annotation in image_labels if annotation.method == PREDICTED}
    entries = [
        entry._replace(is_complete=entry.is_complete and annotation.image not in predicted_images)
        for annotation in image_labels
        if annotation.image in ids
        for entry in _create_entries(annotation, ids[annotation.image], multi_label=merger.multi_label)
    ]
    boxes.import_metadata(annotations, ids, source, merger)
    merger.add_entries(
        [entry for entry in entries if entry.label or entry.absent or entry.is_complete], str(source)
    )


def _create_entries(annotation: ImageAnnotation, item_id: str, *, multi_label: bool) -> list[LabelEntry]:
    if len(annotation.labels) > 1 and not multi_label and annotation.method != PREDICTED:
        raise create_multiple_labels_error(annotation.location, annotation.labels)
    entry = LabelEntry(
        item_id,
        "",
        annotation.location,
        annotation.method,
        can_answer_draw=annotation.method == IMPORTED,
        score=annotation.score,
        absent=tuple(annotation.absent or ()),
        is_complete=annotation.absent is None,
    )
    return [entry._replace(label=label) for label in annotation.labels or [""]]


def _create_boxes_error(source: Path) -> InvalidInputError:
    return InvalidInputError(
        f"{source} labels boxes, not whole images; give it to --boxes too, or pass --multi-label to tag each "
        "image with the classes of its boxes"
    )
