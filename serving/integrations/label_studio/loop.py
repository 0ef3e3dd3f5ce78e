"""The loop that copies a project's answers into a job, and uploads the job's picks as tasks."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from sdk.bundle.manifest import compute_file_hash
from sdk.client import Pool
from sdk.core.errors import InvalidInputError, PreconditionError, UnavailableError
from sdk.core.labels import REJECTED, RENAMED, REPLACED, UNDONE
from serving.formats.tags import NO_TAGS, split_tags
from serving.integrations.label_studio.project import LabelStudioProject, ProjectState, TaskUpload
from serving.sources.image_source import ImageSource

log = logging.getLogger("fewpick")

_PREVIEW_SIDE = 1280  # pixels: fills a labelling screen, at a few hundred kB per task
_RETRY_TIMEOUT_SECONDS = 60  # longer than a restart of Label Studio
_MIN_QUEUE_SIZE = 8
_RATE_WINDOW_SECONDS = 12  # by default, as many tasks are queued as were answered in this window
_MIN_PRESELECT_CONFIDENCE = 0.9  # one key turns a preselected guess into a label, so it must be reliable
_DIGEST_LENGTH = 16


@dataclass
class LabelStudioLoop:
    pool: Pool
    images: ImageSource
    project: LabelStudioProject
    budget: int
    queue_size: int | None  # the number of unanswered tasks; with None, it follows the annotation rate
    _excluded_ids: set[str] = field(default_factory=set)
    _digests: dict[str, str] = field(default_factory=dict)  # by item id
    _answer_counts: deque[tuple[float, int]] = field(default_factory=deque)  # (time, count) of recent polls

    def run(self, poll_interval: float) -> Iterator[ProjectState]:
        """Poll until the project has `budget` labels. Yield each state once its answers are in the pool."""
        annotator = f"Label Studio project {self.project.project_id}"
        copied = self._read_copied_answers(annotator)
        multi_label = self.pool.describe().multi_label
        state = self.project.read_state(self._compute_digest, multi_label=multi_label)
        self._check_images(state)
        # The history has an empty label for an answer with no tag, as it has for a removed one.
        copied |= {
            i: NO_TAGS
            for i, label in copied.items()
            if not label and state.labels.get(i) == NO_TAGS and multi_label
        }
        last_success_time = time.monotonic()
        while True:
            try:
                state = self.project.read_state(self._compute_digest, multi_label=multi_label)
                answers = dict.fromkeys(copied, "") | state.labels
                changes = {
                    i: label for i, label in answers.items() if copied.get(i) != label and self._check_item(i)
                }
                self._copy_answers(changes, annotator, multi_label=multi_label)
                copied |= changes
                yield state
                if len(state.labels) >= self.budget or not (self._fill_queue(state) or state.unanswered):
                    return
                last_success_time = time.monotonic()
            except UnavailableError as error:
                if time.monotonic() > last_success_time + _RETRY_TIMEOUT_SECONDS:
                    raise
                log.warning("%s; retrying", error)
            time.sleep(poll_interval)

    def _read_copied_answers(self, annotator: str) -> dict[str, str]:
        """Return the last answer that earlier runs copied for each item's current content.

        Such an answer is not copied again, which would revert a later correction, rejection or undo.
        """
        copied, suspended = dict[str, str](), dict[str, str]()
        for entry in self.pool.history():
            if entry.method == REPLACED:
                if entry.label and entry.id in suspended:  # the file was restored, with its label
                    copied[entry.id] = suspended.pop(entry.id)
                elif entry.id in copied:
                    suspended.setdefault(entry.id, copied.pop(entry.id))
            elif entry.annotator == annotator and entry.method not in (REJECTED, RENAMED, UNDONE):
                copied[entry.id] = entry.label
        return copied

    def _check_images(self, state: ProjectState) -> None:
        """Refuse a project in which most tasks are of other images, and warn of any that were replaced."""
        mismatches = [
            item_id
            for item_id, digest in state.digests.items()
            if self._compute_digest(item_id) != digest and (digest or item_id not in self.images)
        ]
        if 2 * len(mismatches) > max(len(state.digests), 1):
            raise PreconditionError(
                f"project {self.project.project_id} is of other images than the directory's, "
                f"such as {mismatches[0]!r}"
            )
        for item_id in filter(self._compute_digest, mismatches):
            log.warning("ignored the task of %s: the file has changed since it was uploaded", item_id)

    def _check_item(self, item_id: str) -> bool:
        """Return whether the item has a file, and exclude it if not."""
        if item_id not in self.images:
            self._exclude_item(item_id, "it is not in the directory")
        return item_id in self.images

    def _copy_answers(self, changes: dict[str, str], annotator: str, *, multi_label: bool) -> None:
        """Store `changes`. An empty answer removes the item's label only if that is still `annotator`'s."""
        if not all(changes.values()):
            own_ids = {label.id for label in self.pool.provenance() if label.annotator == annotator}
            changes = {item_id: label for item_id, label in changes.items() if label or item_id in own_ids}
        labels = {i: split_tags(label) if multi_label and label else label for i, label in changes.items()}
        # The project's choices declare the classes, so a difference in case is intended.
        self.pool.set_labels(labels, annotator=annotator, case_sensitive=True)

    def _fill_queue(self, state: ProjectState) -> bool:
        """Upload picks until the queue is full, and return whether there were any to pick."""
        count = min(self._update_queue_size(state), self.budget - len(state.labels)) - len(state.unanswered)
        if count <= 0:
            return False
        skip, pending = ([i for i in ids if i in self.images] for ids in (state.undecided, state.unanswered))
        # An answer that was undone or rejected in the job leaves its item unlabelled, but still with a task.
        skip += [item.id for item in self.pool.list_items(ids=state.labels) if not item.is_complete]
        picks = self.pool.select_next(
            count, skip=[*skip, *(self._excluded_ids - state.digests.keys())], pending=pending
        )
        item_ids, tasks = [pick.id for pick in picks], []
        predictions = [] if picks.estimated_accuracy is None else self.pool.classify(ids=item_ids)
        confident = {p.id: p for p in predictions if p.confidence >= _MIN_PRESELECT_CONFIDENCE}
        for item_id in filter(self._check_item, item_ids):
            try:
                preview = self.images.encode_data_url(item_id, _PREVIEW_SIDE)
            except InvalidInputError as error:
                self._exclude_item(item_id, str(error))
            else:
                tasks.append(
                    TaskUpload(item_id, self._compute_digest(item_id), preview, confident.get(item_id))
                )
        if tasks:
            self.project.upload_tasks(tasks)
        return bool(item_ids)

    def _update_queue_size(self, state: ProjectState) -> int:
        """Record the number of answers in `state`, and return how many tasks should be unanswered."""
        counts = self._answer_counts
        counts.append((time.monotonic(), len(state.labels) + len(state.undecided)))
        while len(counts) > 2 and counts[1][0] < time.monotonic() - _RATE_WINDOW_SECONDS:
            counts.popleft()
        return self.queue_size or max(_MIN_QUEUE_SIZE, counts[-1][1] - counts[0][1])

    def _compute_digest(self, item_id: str) -> str:
        """Return the digest of the item's file, or "" if it has none. Each file is hashed once per run."""
        if item_id not in self._digests:
            exists = item_id in self.images and self.images.get_path(item_id).is_file()
            self._digests[item_id] = (
                compute_file_hash(self.images.get_path(item_id))[:_DIGEST_LENGTH] if exists else ""
            )
        return self._digests[item_id]

    def _exclude_item(self, item_id: str, cause: str) -> None:
        if item_id not in self._excluded_ids:
            log.warning("left out %s: %s", item_id, cause)
        self._excluded_ids.add(item_id)
