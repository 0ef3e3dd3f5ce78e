"""Parsing of Label Studio's annotations of whole images, from its API and from its exports."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sdk.api.requests import TagAnswer
from sdk.core.errors import InvalidInputError
from serving.formats.cell_values import (
    create_multiple_labels_error,
    get_choices,
)
from serving.formats.readers.id_matching import has_image_suffix
from serving.formats.readers.image_references import ImageReference
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.provenance import PREDICTED
from serving.formats.readers.table_layout import TableRecord
from serving.formats.readers.tools.annotations import (
    AnnotationSet,
    ImageAnnotation,
    choose_label_field,
    find_score,
)
from serving.formats.readers.tools.label_studio_regions import (
    is_region,
    parse_choices_cell,
    parse_task_regions,
)
from serving.formats.schema import ABSENT_TAGS, PRESENT_TAGS

log = logging.getLogger("fewpick")

ID_KEY = "fewpick_id"  # the key of the item id in a task's data

_UNDECIDED_WARNING = "%s: skipped, or its annotators are tied; it stays unlabelled"


def get_task_answer(
    task: Mapping[str, Any], question: str, location: str, *, multi_label: bool
) -> TagAnswer | None:
    """Return the majority of each annotator's latest choices, or None if all skipped `task` or they are tied.

    `question` names the Choices tag to read. Without `multi_label`, the answer has exactly one class.
    """
    votes = [_get_choices_by_question(annotation).get(question, []) for annotation in _list_annotations(task)]
    return _count_votes(votes, location, multi_label=multi_label)


def parse_export(tasks: Sequence[Mapping[str, Any]], path: Path, merger: LabelMerger) -> AnnotationSet:
    """Return the annotations in `tasks`, a full JSON export, and the predictions of tasks that have none."""
    outputs = [output for task in tasks for output in task.get("annotations") or _list_predictions(task)]
    questions = {question for output in outputs for question in _get_choices_by_question(output)}
    uses_choices = merger.requires_labels and not merger.has_regions
    question = (
        choose_label_field(questions, path, merger, "questions") if uses_choices and questions else None
    )
    annotations = AnnotationSet(requires_images=True)
    for task in tasks:
        location, name = f"{path}, task {task.get('id')}", _get_image_name(task["data"], merger)
        image, submitted = ImageReference.from_name(name, path), _list_annotations(task)
        predictions = [] if task.get("annotations") else _list_predictions(task)
        parse_task_regions(submitted or predictions, image, location, annotations, is_predicted=not submitted)
        if question is None:
            continue
        if predictions and (labels := _get_choices_by_question(predictions[-1]).get(question)):
            annotations.image_labels.append(
                ImageAnnotation(image, labels, location, PREDICTED, find_score(predictions[-1]))
            )
        elif answer := get_task_answer(task, question, location, multi_label=merger.multi_label):
            absent = None if answer.is_complete else answer.absent
            annotations.image_labels.append(ImageAnnotation(image, answer.present, location, absent=absent))
        elif task.get("annotations"):
            log.warning(_UNDECIDED_WARNING, location)
            annotations.skipped[image] = location
    if not (questions or annotations.boxes):
        if any(output.get("result") for output in outputs):
            raise InvalidInputError(
                f"{path} has no answers to a <Choices> tag, which is where a class is read"
            )
        cancelled = (task for task in tasks if task.get("annotations"))
        annotations.skipped = {
            ImageReference.from_name(_get_image_name(t["data"], merger), path): str(path) for t in cancelled
        }
    return annotations


def merge_annotation_rows(
    records: Iterable[tuple[str, TableRecord]], merger: LabelMerger
) -> Iterator[tuple[str, TableRecord]]:
    """Merge the `records` of a CSV or JSON-MIN export, one per annotation, into one per image by majority."""
    rows = defaultdict[str, list[tuple[str, TableRecord]]](list)
    for location, record in records:
        if record["annotation_id"].strip():
            rows[record["id"]].append((location, record))
    for raw_id, group in rows.items():
        group.sort(key=lambda row: row[1].get("updated_at", ""))
        votes = {
            r.get("annotator", location): parse_choices_cell(r.get("label", ""), location)
            for location, r in group
        }
        location, merged = group[0][0], TableRecord(id=raw_id)
        merged.layout = group[0][1].layout.select_columns("id", "label")
        if (answer := _count_votes(list(votes.values()), location, multi_label=merger.multi_label)) is None:
            log.warning(_UNDECIDED_WARNING, location)
        elif not answer.is_complete:
            merged.update({PRESENT_TAGS: repr(list(answer.present)), ABSENT_TAGS: repr(list(answer.absent))})
        merged["label"] = repr(list(answer.present)) if answer and answer.is_complete else ""
        merged["skip"] = "" if answer else "yes"
        yield location, merged


def _count_votes(votes: Collection[Sequence[str]], location: str, *, multi_label: bool) -> TagAnswer | None:
    """Return the majority of `votes`, one list per annotator. Each tag has its own majority."""
    counts = Counter(choice for choices in votes for choice in dict.fromkeys(choices))
    if not multi_label:
        if multiple := next((choices for choices in votes if len(choices) > 1), None):
            raise create_multiple_labels_error(location, multiple)
        top = counts.most_common(2)
        return TagAnswer((top[0][0],), (), True) if top and (len(top) == 1 or top[0][1] > top[1][1]) else None
    present = tuple(tag for tag, count in counts.items() if 2 * count > len(votes))
    if all(2 * count != len(votes) for count in counts.values()):
        return TagAnswer(present, (), True) if votes else None
    absent = tuple(tag for tag, count in counts.items() if 2 * count < len(votes))
    return TagAnswer(present, absent, False) if present or absent else None


def _list_annotations(task: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return each annotator's latest annotation unless it is cancelled, the oldest first.

    An annotation that is marked as ground truth overrides the others.
    """
    annotations = sorted(
        task.get("annotations") or [], key=lambda annotation: annotation.get("updated_at") or ""
    )
    annotations = [annotation for annotation in annotations if annotation.get("ground_truth")] or annotations
    latest = {str(annotation.get("completed_by", n)): n for n, annotation in enumerate(annotations)}
    return [annotations[n] for n in sorted(latest.values()) if not annotations[n].get("was_cancelled")]


def _list_predictions(task: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the predictions of `task`. Most exports have only their ids."""
    return [prediction for prediction in task.get("predictions") or () if isinstance(prediction, dict)]


def _get_choices_by_question(annotation: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the choices that `annotation` makes for the whole image. A cancelled annotation has none."""
    return {
        result.get("from_name", ""): get_choices(result["value"]) or []
        for result in annotation.get("result") or []
        if result.get("type") in ("choices", "taxonomy")
        and not (annotation.get("was_cancelled") or is_region(result["value"]))
    }


def _get_image_name(data: Mapping[str, Any], merger: LabelMerger) -> str:
    """Return the value in a task's `data` that most probably names its image."""
    names = (
        [str(data[ID_KEY])]
        if ID_KEY in data
        else [value for value in data.values() if isinstance(value, str)]
    )
    return max(
        names,
        key=lambda name: (bool(merger.match_ids(name)), has_image_suffix(name), "." in name),
        default="",
    )
