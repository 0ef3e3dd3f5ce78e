"""Parsing of a Camera Trap Data Package: its tables of deployments, media and observations."""

import posixpath
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sdk.core.errors import InvalidInputError
from sdk.core.labels import IMPORTED
from serving.formats.cell_values import is_missing_value
from serving.formats.readers import tables
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.tools.annotations import (
    RELATIVE_FRAME,
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotation,
    find_score,
)

type _Row = Mapping[str, str]

_BOX_COLUMNS = "bboxX", "bboxY", "bboxWidth", "bboxHeight"
_DEPLOYMENT_COLUMNS = (
    "locationID",
    "locationName",
    "latitude",
    "longitude",
    "cameraID",
    "cameraModel",
    "habitat",
)
_UNDECIDED_TYPES = "", "unknown", "unclassified"


def list_package_tables(content: Mapping[str, Any], directory: Path) -> dict[str, Path]:
    """Return the path of each table in `datapackage.json`, which is in `directory`. No URL is followed."""
    names = {
        r["name"]: posixpath.normpath(r["path"])
        for r in content["resources"]
        if isinstance(r.get("path"), str)
    }
    is_local = {key: not (name.startswith(("/", "..")) or ":" in name) for key, name in names.items()}
    return {
        key: directory / (name if is_local[key] else posixpath.basename(name)) for key, name in names.items()
    }


def parse_camtrap_dp(paths: Mapping[str, Path], directory: Path, merger: LabelMerger) -> AnnotationSet:
    """`paths` has the tables that are not called `deployments.csv` and so on in `directory`."""
    deployments_path, media_path, observations_path = (
        paths.get(name, directory / f"{name}.csv") for name in ("deployments", "media", "observations")
    )
    deployment_rows = _read_rows(deployments_path, "deploymentID") if deployments_path.exists() else {}
    deployments = {row["deploymentID"]: row for row in deployment_rows.values()}
    media = {row["mediaID"]: row for row in _read_rows(media_path, "filePath").values()}
    annotations, images = AnnotationSet(), dict[str, ImageReference]()
    for key, row in media.items():
        image = ImageReference.from_name(row["filePath"], media_path)
        # `filePath` is often a URL without the file's name.
        names = (f"{row['deploymentID']}/{row['fileName']}", row["fileName"]) if row.get("fileName") else ()
        images[key] = image._replace(names=(*image.names, *names))
        deployment = deployments.get(row["deploymentID"], {})
        values = {"deploymentID": row["deploymentID"], "time": row.get("timestamp", "")}
        annotations.add_metadata(
            images[key], values | {c: deployment[c] for c in _DEPLOYMENT_COLUMNS if c in deployment}
        )

    observations = _read_rows(observations_path, "observationType")
    column = merger.find_label_column(next(iter(observations.values()), {}))
    # A person's observation of one file overrides the observations of its event.
    labelled_ids = {
        row.get("mediaID")
        for row in observations.values()
        if _get_label(row, column) and not _is_predicted(row)
    }
    events = _EventIndex(media)
    for location, row in observations.items():
        media_ids = [row["mediaID"]] if row.get("mediaID") else events.list_media(row)
        if unknown := [key for key in media_ids if key not in images]:
            raise InvalidInputError(f"{location}: the mediaID {unknown[0]!r} is not in {media_path}")
        for key in media_ids if row.get("eventID") else ():
            annotations.add_metadata(images[key], {"eventID": row["eventID"]})
        if not (label := _get_label(row, column)) or not media_ids:
            annotations.omitted[
                "observations that are unclassified" if media_ids else "observations of no media file"
            ] += 1
            continue
        method = PREDICTED if _is_predicted(row) else IMPORTED
        score = find_score({"score": row.get("classificationProbability")}) if method == PREDICTED else None
        for key in (key for key in media_ids if row.get("mediaID") or key not in labelled_ids):
            annotations.image_labels.append(ImageAnnotation(images[key], [label], location, method, score))
            if all(row.get(name) for name in _BOX_COLUMNS):
                box = [float(row[name].replace(",", ".")) for name in _BOX_COLUMNS]
                annotations.boxes.append(
                    BoxAnnotation(images[key], box, RELATIVE_FRAME, label, location, method, score=score)
                )
    annotations.are_labels_repeated = True
    return annotations


class _EventIndex:
    """Finds the media of an event: those of its deployment, from its start to its end."""

    def __init__(self, media: Mapping[str, _Row]) -> None:
        self._timelines = defaultdict[str, list[tuple[datetime, str]]](list)
        for key, row in media.items():
            if row.get("timestamp"):
                self._timelines[row["deploymentID"]].append((_parse_time(row["timestamp"]), key))
        for timeline in self._timelines.values():
            timeline.sort()

    def list_media(self, observation: _Row) -> list[str]:
        timeline = self._timelines[observation["deploymentID"]]
        start = bisect_left(timeline, _parse_time(observation["eventStart"]), key=lambda pair: pair[0])
        end = bisect_right(timeline, _parse_time(observation["eventEnd"]), key=lambda pair: pair[0])
        return [key for _, key in timeline[start:end]]


def _parse_time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _get_label(row: _Row, column: str | None) -> str:
    kind = "" if row["observationType"] in _UNDECIDED_TYPES else row["observationType"]
    return row[column] if column else row.get("scientificName") or kind


def _is_predicted(row: _Row) -> bool:
    return row.get("classificationMethod", "").casefold() == "machine"


def _read_rows(path: Path, required_column: str) -> dict[str, _Row]:
    """Return each row of the table at `path` by its location. A missing value is an empty cell."""
    return {
        location: {name: "" if cell == "NA" or is_missing_value(cell) else cell for name, cell in row.items()}
        for location, row in tables.iter_named_rows(path, required_column)
    }
