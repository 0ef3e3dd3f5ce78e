"""Mapping of a box file's boxes to regions of the job's images."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from sdk.core import limits
from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.core.labels import normalize_label
from sdk.imaging import orientation
from sdk.imaging.regions import Box, format_region_id
from serving.formats.readers.id_matching import ROBOFLOW_SUFFIX
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.item_resolver import collect_locations
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED, LabelEntry
from serving.formats.readers.table_metadata import parse_metadata_rows
from serving.formats.readers.tools.annotations import RELATIVE_FRAME, AnnotationSet, BoxAnnotation, Frame
from serving.formats.readers.tools.detection import read_annotations
from serving.formats.readers.tools.geometry import bound_rotated_box

log = logging.getLogger("fewpick")

type _ImageGeometry = tuple[tuple[int, int], object]  # the upright size, and the EXIF orientation

_ASPECT_TOLERANCE = 0.02  # the change in aspect ratio that rounding a resized image's sides can cause


@dataclass
class LocatedBoxes:
    image_ids: Mapping[ImageReference, str]
    entries: list[LabelEntry] = field(
        default_factory=list
    )  # each box's region id, with its class if it has one
    former_ids: dict[str, str] = field(default_factory=dict)  # as in `ItemResolver`


def read_box_annotations(source: Path, merger: LabelMerger) -> AnnotationSet:
    """Return the annotations in `source`, which must be in a box format."""
    if annotations := read_annotations(source, merger, reads_box_tables=True):
        return annotations
    if source.is_dir():
        raise NotFoundError(f"{source} has no Pascal VOC, COCO, YOLO or other files with boxes")
    raise InvalidInputError(f"{source} is in none of the formats of boxes, such as COCO, which has `images`")


def read_boxes(source: Path, image_paths: Mapping[str, Path] | None, merger: LabelMerger) -> list[LabelEntry]:
    """Return each box's region id, with its class if `source` has one. An invalid box is logged.

    Also fill in `merger.former_ids`, and `merger.metadata` by region id. Without `image_paths`, the image
    names and sizes in `source` are taken as they are.
    """
    annotations = read_box_annotations(source, merger)
    annotations.log_omissions(source)
    regions = locate_boxes(annotations, source, image_paths, merger)
    merger.former_ids.update(regions.former_ids)
    region_merger = replace(merger, item_ids=dict.fromkeys(entry.id for entry in regions.entries))
    import_metadata(annotations, regions.image_ids, source, region_merger)
    region_merger.add_hints(
        e._replace(label=normalize_label(e.label)) for e in regions.entries if e.method == PREDICTED
    )
    return regions.entries


def import_metadata(
    annotations: AnnotationSet, ids: Mapping[ImageReference, str], source: Path, merger: LabelMerger
) -> None:
    """Add the metadata of the images in `ids` to `merger`."""
    rows = parse_metadata_rows(annotations.metadata.values(), str(source))
    for image, values in zip(annotations.metadata, rows, strict=True):
        if image in ids:
            merger.add_metadata(ids[image], values)


def locate_boxes(
    annotations: AnnotationSet,
    source: Path,
    image_paths: Mapping[str, Path] | None,
    merger: LabelMerger,
    *,
    is_quiet: bool = False,
) -> LocatedBoxes:
    """Return the regions of the boxes in `annotations`. Omitted ones are logged unless `is_quiet`."""
    warn: Callable[..., None] = log.debug if is_quiet else log.warning
    shapes = [annotation for annotation in annotations.boxes if annotation.box is not None]
    if count := len(annotations.boxes) - len(shapes):
        location = next(annotation.location for annotation in annotations.boxes if annotation.box is None)
        warn("%s: left out a shape that has no bounding box, such as a point (%d in all)", location, count)
    locations = dict.fromkeys(annotations.metadata, "") | collect_locations(
        (a.image, a.location) for a in shapes
    )
    image_ids = replace(merger, item_ids=image_paths).resolve_references(
        locations, allows_unmatched=True, warn=warn
    )
    for image_id in (augmented_ids := _find_augmented_images(image_ids)):
        warn("%s: left out the boxes of %r, which are on several augmented copies of it", source, image_id)

    regions, measure_image = LocatedBoxes(image_ids), cache(merger.measure_image)
    for annotation in shapes:
        if (image_id := image_ids.get(annotation.image, "")) in ("", *augmented_ids):
            continue
        if not image_paths and (len(annotation.image.names) > 1 or annotation.frame == RELATIVE_FRAME):
            raise InvalidInputError(
                f"{source} can only be read with its images; use a command on their directory"
            )
        try:
            geometry = (
                measure_image(image_paths[image_id])
                if image_paths
                else (_get_declared_size(annotation), None)
            )
            box = _transform_box(annotation.box or (), annotation.frame, geometry, annotation.rotation)
        except InvalidInputError as error:
            warn("left out a box of %r (%s): %s", image_id, annotation.location, error)
            continue
        entry = LabelEntry(
            format_region_id(image_id, box),
            annotation.label,
            annotation.location,
            annotation.method,
            annotation.original_hash,
        )
        regions.entries.append(entry._replace(score=annotation.score, is_complete=annotation.is_complete))
        if annotation.former_geometry or annotation.rotation:
            with suppress(InvalidInputError):
                former_box = _transform_box(
                    *(annotation.former_geometry or (annotation.box or (), annotation.frame)), geometry
                )
                if former_box != box:
                    regions.former_ids[format_region_id(image_id, former_box)] = entry.id
    for entry in regions.entries:  # an id that is still in use keeps its meaning
        regions.former_ids.pop(entry.id, None)
    return regions


def _find_augmented_images(image_ids: Mapping[ImageReference, str]) -> set[str]:
    """Return the images that have several copies in a Roboflow export, which may be flipped or cropped."""
    copies = defaultdict[str, set[str]](set)
    for reference, image_id in image_ids.items():
        if (suffix := ROBOFLOW_SUFFIX.search(reference.names[0])) and suffix[0] not in image_id:
            copies[image_id].add(suffix[0])
    return {image_id for image_id, suffixes in copies.items() if len(suffixes) > 1}


def _get_declared_size(annotation: BoxAnnotation) -> tuple[int, int]:
    width, height = annotation.frame or (limits.IMAGE_PIXELS, limits.IMAGE_PIXELS)
    return round(width), round(height)


def _transform_box(
    box: Sequence[float], frame: Frame | None, geometry: _ImageGeometry, rotation: float = 0
) -> Box:
    """Return `box` in pixels of the upright image. `frame` may be that of a resized or unrotated copy."""
    size, exif_orientation = geometry
    try:
        x, y, width, height = map(float, box)
        if frame == RELATIVE_FRAME:
            x, y, width, height, frame = x * size[0], y * size[1], width * size[0], height * size[1], None
        if rotation:
            x, y, width, height = bound_rotated_box((x, y, width, height), rotation)
    except TypeError, ValueError, OverflowError:
        raise InvalidInputError("the box is not four numbers") from None
    frame_width, frame_height = frame or size
    if not _has_same_aspect((frame_width, frame_height), size):
        swaps_axes, flips_x, flips_y = orientation.get_orientation_transforms(exif_orientation)
        if not swaps_axes or not _has_same_aspect((frame_height, frame_width), size):
            raise InvalidInputError(
                f"the box was drawn on {frame_width:g} x {frame_height:g} pixels, not {size[0]} x {size[1]}"
            )
        x, y, width, height, frame_width, frame_height = y, x, height, width, frame_height, frame_width
        x, y = frame_width - x - width if flips_x else x, frame_height - y - height if flips_y else y
    x_scale, y_scale = size[0] / frame_width, size[1] / frame_height
    return Box.from_floats(x * x_scale, y * y_scale, width * x_scale, height * y_scale).clip_to_size(size)


def _has_same_aspect(frame: Frame, size: tuple[int, int]) -> bool:
    return abs(frame[0] / frame[1] * size[1] / size[0] - 1) <= _ASPECT_TOLERANCE
