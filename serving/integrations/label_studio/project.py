"""A client for one Label Studio project, which reads its answers and uploads tasks."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import httpx
from label_studio_sdk import LabelStudio
from label_studio_sdk.core import ApiError

from sdk.client import Prediction
from sdk.core.errors import (
    FewpickError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from serving.formats.readers.tools.label_studio import ID_KEY, get_task_answer
from serving.formats.tags import NO_TAGS, format_tags

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"

_DIGEST_KEY = "fewpick_file"
_MODEL_VERSION = "fewpick"
_PAGE_SIZE = 500  # tasks; a usual job is read in one request
_TASK_FIELDS = "id,annotations,result,completed_by,was_cancelled,ground_truth,updated_at"  # at any depth
_BROWSER_URL = re.compile(r"(https?://[^?#]+?)/*(?:/projects(?:/(\d+))?\b.*|[?#].*)?", re.IGNORECASE)
_IMPORT_TIMEOUT_SECONDS = 120


class TaskUpload(NamedTuple):
    id: str
    digest: str  # of the image's file
    preview: str
    prediction: Prediction | None


@dataclass(frozen=True)
class ProjectState:
    labels: dict[str, str] = field(
        default_factory=dict
    )  # in a multi-label job, each as `format_tags` joins it
    unanswered: list[str] = field(default_factory=list)  # uploaded, and not yet answered
    undecided: set[str] = field(default_factory=set)  # skipped, or annotators are tied
    digests: dict[str, str] = field(default_factory=dict)  # of every task's image, where it is known


@dataclass(frozen=True)
class LabelStudioProject:
    """A project, with the tag names from its labelling configuration."""

    api: Any
    project_id: int
    control: str
    image_tag: str
    image_field: str
    choices: Mapping[str, str]  # the class for each value in an annotation, which may be an alias
    # The item id and digest by task id. The item id is None if fewpick did not upload the task.
    _task_items: dict[int, tuple[str | None, str]] = field(default_factory=dict)

    @classmethod
    def connect(cls, url: str, project_id: int | None) -> LabelStudioProject:
        """Connect to the server at `url`. If that is a project's own URL, `project_id` may be None."""
        if not (address := _BROWSER_URL.fullmatch(url.strip())):
            raise InvalidInputError(f"--url is an address such as http://localhost:8080, not {url!r}")
        if len(project_ids := {int(n) for n in (project_id, address[2]) if n is not None}) != 1:
            raise InvalidInputError(
                "--url and --project name two projects" if project_ids else "give --project"
            )
        if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
            raise PreconditionError(
                f"set {TOKEN_VARIABLE} to an access token from Label Studio's account page"
            )
        with _translate_errors(f"find project {(project_id := project_ids.pop())}", is_connecting=True):
            api = LabelStudio(base_url=address[1], api_key=token)
            controls: Any = api.projects.get(id=project_id).parsed_label_config or {}
        image_controls = [
            (name, control["to_name"][0], control["inputs"][0]["value"], _parse_choices(control))
            for name, control in controls.items()
            if control["type"] == "Choices" and [tag["type"] for tag in control["inputs"]] == ["Image"]
        ]
        if len(image_controls) != 1:
            raise InvalidInputError(
                f"project {project_id} needs one <Choices> tag on an <Image>, and has {len(image_controls)}"
            )
        return cls(api, project_id, *image_controls[0])

    def read_state(self, compute_digest: Callable[[str], str], *, multi_label: bool) -> ProjectState:
        """Return the state of the tasks that fewpick uploaded.

        `compute_digest` returns the current digest of an item's file. A task with another digest shows an
        image that has been replaced, so its answer is left out.
        """
        state = ProjectState()
        with _translate_errors("list the tasks"):
            for task in self._iter_tasks():
                if task.id not in self._task_items:
                    data = self.api.tasks.get(id=task.id).data
                    self._task_items[task.id] = data.get(ID_KEY), data.get(_DIGEST_KEY, "")
                item_id, digest = self._task_items[task.id]
                if item_id is None:
                    continue
                if digest and compute_digest(item_id) not in ("", digest):
                    state.digests.setdefault(item_id, digest)
                    continue
                state.digests[item_id] = digest
                content = task.model_dump(warnings=False)
                answer = get_task_answer(content, self.control, f"task {task.id}", multi_label=multi_label)
                if answer and answer.is_complete:
                    names = [self.choices.get(value, value) for value in answer.present]
                    state.labels[item_id] = (format_tags(names) or NO_TAGS) if multi_label else names[0]
                elif task.annotations:
                    state.undecided.add(item_id)
                else:
                    state.unanswered.append(item_id)
        return state

    def upload_tasks(self, tasks: Sequence[TaskUpload]) -> None:
        """Import `tasks` with their predictions in one request, so that a crash leaves no partial task."""
        bodies = list(map(self._build_task_body, tasks))
        with _translate_errors("import tasks"):
            # A retry could duplicate the tasks. The next poll shows whether they arrived.
            no_retries = {"max_retries": 0}
            reply = self.api.projects.import_tasks(
                id=self.project_id, request=bodies, request_options=no_retries
            )
            if import_id := reply.import_:
                self._wait_for_import(import_id)
        # Only the selected model's predictions are preselected. An import sometimes drops them while someone
        # is labelling. The model is then unknown, and is selected after a later import.
        with suppress(FewpickError), _translate_errors("choose the model"):
            if (
                any("predictions" in b for b in bodies)
                and not self.api.projects.get(id=self.project_id).model_version
            ):
                self.api.projects.update(id=self.project_id, model_version=_MODEL_VERSION)

    def _iter_tasks(self) -> Iterator[Any]:
        """Yield the tasks without their data, which contains the previews."""
        pager = self.api.tasks.list(
            project=self.project_id, fields="all", include=_TASK_FIELDS, page_size=_PAGE_SIZE
        )
        task_count = 0
        for page in pager.iter_pages():
            yield from page.items
            if (task_count := task_count + len(page.items)) >= page.response.total:
                return  # the SDK's pager would continue until a 404

    def _build_task_body(self, task: TaskUpload) -> dict[str, Any]:
        data = {self.image_field: task.preview, ID_KEY: task.id, _DIGEST_KEY: task.digest}
        selected = [
            value
            for value, name in self.choices.items()
            if task.prediction and name in task.prediction.labels
        ]
        if not (task.prediction and selected):
            return {"data": data}
        result = {
            "from_name": self.control,
            "to_name": self.image_tag,
            "type": "choices",
            "value": {"choices": selected},
        }
        prediction = {
            "model_version": _MODEL_VERSION,
            "score": task.prediction.confidence,
            "result": [result],
        }
        return {"data": data, "predictions": [prediction]}

    def _wait_for_import(self, import_id: int) -> None:
        """Wait for a paid edition's asynchronous import, or the next poll would upload its tasks again."""
        deadline = time.monotonic() + _IMPORT_TIMEOUT_SECONDS
        while (status := self.api.projects.imports.get(self.project_id, import_id).status) != "completed":
            if status == "failed" or time.monotonic() > deadline:
                raise FewpickError(
                    f"Label Studio's import {import_id} is still {status}; see the project's page"
                )
            time.sleep(0.2)


def _parse_choices(control: Mapping[str, Any]) -> dict[str, str]:
    return {
        value: control.get("labels_attrs", {}).get(value, {}).get("value", value)
        for value in control["labels"]
    }


@contextmanager
def _translate_errors(action: str, *, is_connecting: bool = False) -> Iterator[None]:
    """Raise a failure of `action` with its HTTP status only, since the SDK's errors quote headers."""
    remedy = "; check --url and --project" * is_connecting
    try:
        yield
    except ApiError as error:
        if error.status_code in (401, 403):
            raise UnauthenticatedError(f"Label Studio refused the token in {TOKEN_VARIABLE}") from None
        error_type = NotFoundError if is_connecting else UnavailableError
        raise error_type(
            f"Label Studio answered HTTP {error.status_code} when asked to {action}{remedy}"
        ) from None
    except httpx.HTTPError as error:
        raise UnavailableError(f"cannot reach Label Studio ({type(error).__name__}){remedy}") from None
    except FewpickError:
        raise
    except ValueError:  # it was not JSON
        raise UnavailableError(f"something other than Label Studio answered{remedy}") from None
