"""Tests of the labelling loop against a real Label Studio on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread, Timer

import httpx
import pytest
from label_studio_sdk import LabelStudio

from tests.support.helpers import (
    REPOSITORY_ROOT,
    capture_error,
    create_test_image,
    parse_csv,
    run_fewpick,
    write_labels,
)

pytestmark = pytest.mark.label_studio

TOKEN = "0123456789abcdef"
ENV = {"LABEL_STUDIO_API_KEY": TOKEN}
CONFIG = """<View><Image name="picture" value="$photo"/><Choices name="kind" toName="picture">
<Choice value="ring" alias="r"/><Choice value="cross"/><Choice value="stripes"/></Choices></View>"""


def wait_for_result(get_result, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := get_result():
                return result
        time.sleep(0.2)
    pytest.fail("timed out")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    directory = tmp_path_factory.mktemp("studio")
    telemetry_off = {
        "COLLECT_ANALYTICS": "false",
        "LATEST_VERSION_CHECK": "false",
        "SENTRY_DSN": "",
        "FRONTEND_SENTRY_DSN": "",
    }
    options = f"--no-browser --internal-host 127.0.0.1 --port {port}"
    options += " --username test@example.com --password test-password"
    options += f" --user-token {TOKEN} --enable-legacy-api-token --data-dir {directory}"
    command = [REPOSITORY_ROOT / ".venv-label-studio/bin/label-studio", "start", *options.split()]
    log = (directory / "log").open("w")
    with log, subprocess.Popen(command, env=os.environ | telemetry_off, stdout=log, stderr=log) as process:
        try:
            address = f"http://127.0.0.1:{port}"
            wait_for_result(
                lambda: process.poll() or httpx.get(f"{address}/health").is_success, timeout_seconds=400
            )
            assert process.poll() is None, (directory / "log").read_text()
            yield address
        finally:
            process.kill()


def test_loop_handles_skips_edits_deletions_ties_and_a_restart(url, shapes, tmp_path):
    (directory, truth), api = shapes, LabelStudio(base_url=url, api_key=TOKEN)
    project = api.projects.create(title="shapes", label_config=CONFIG).id

    @contextmanager
    def start_loop():
        options = f"--url {url}/projects/{project}/data?tab=1 --budget 6 --waiting 3 --poll 0.1"
        options += f" --out {tmp_path}/labels.csv"
        command = [Path(sys.executable).with_name("fewpick"), "label-studio", directory, *options.split()]
        with subprocess.Popen(command, env=os.environ | ENV) as process:
            try:
                yield process
            finally:
                process.kill()

    def list_tasks():
        return sorted(api.tasks.list(project=project, fields="all"), key=lambda task: task.id)

    def wait_for_unanswered_tasks(count):
        return wait_for_result(
            lambda: len(found := [t for t in list_tasks() if not t.annotations]) == count and found
        )

    def create_result(label):
        return [
            {
                "from_name": "kind",
                "to_name": "picture",
                "type": "choices",
                "value": {"choices": [{"ring": "r"}.get(label, label)]},
            }
        ]

    def submit_answer(task, label=None, **options):
        return api.annotations.create(
            id=task.id, result=create_result(label or truth[task.data["fewpick_id"]]), **options
        )

    with start_loop():
        edited, skipped, deleted = wait_for_unanswered_tasks(3)
        assert edited.data["photo"].startswith("data:image/jpeg")
        wrong_annotation, deleted_annotation = submit_answer(edited, "not a shape"), submit_answer(deleted)
        api.annotations.create(id=skipped.id, result=[], was_cancelled=True)
        disputed, *_ = wait_for_unanswered_tasks(3)

    second_user_id = api.users.create(email="second@example.com", username="second").id
    submit_answer(disputed, "ring")
    submit_answer(disputed, "cross", completed_by=second_user_id)
    api.annotations.update(id=wrong_annotation.id, result=create_result(truth[edited.data["fewpick_id"]]))
    api.annotations.delete(id=deleted_annotation.id)

    def answer_remaining_tasks():
        for task in list_tasks():
            if not task.annotations:
                submit_answer(task)
        return process.poll() is not None

    with start_loop() as process:
        wait_for_result(answer_remaining_tasks)
        assert process.returncode == 0

    def read_output():
        return {
            row["id"]: row["label"] or row["skip"] for row in parse_csv((tmp_path / "labels.csv").read_text())
        }

    uploaded = [task.data["fewpick_id"] for task in list_tasks()]
    undecided = dict.fromkeys([skipped.data["fewpick_id"], disputed.data["fewpick_id"]], "yes")
    assert len(uploaded) == len(set(uploaded)) == 8
    assert read_output() == {i: truth[i] for i in uploaded} | undecided

    api.annotations.update(id=wrong_annotation.id, result=create_result("a correction after the budget"))
    with start_loop() as process:
        assert process.wait() == 0
    assert read_output()[edited.data["fewpick_id"]] == "a correction after the budget"

    for number, name in enumerate(truth):
        (tmp_path / "others" / name).parent.mkdir(parents=True, exist_ok=True)
        create_test_image("ring", 100 + number).save(tmp_path / "others" / name)
    assert "is of other images" in capture_error(
        "label-studio", tmp_path / "others", "--url", url, "--project", project, env=ENV
    )


@contextmanager
def start_paid_edition_proxy(url):
    """Yield a proxy for `url` that queues each import, drops its predictions, and refuses to set a model."""
    finished = []

    class Proxy(BaseHTTPRequestHandler):
        def forward_request(self, body):
            headers = {"Authorization": self.headers["Authorization"], "Content-Type": "application/json"}
            return httpx.request(self.command, url + self.path, content=body, headers=headers)

        def handle_request(self):
            body, path = (
                self.rfile.read(int(self.headers.get("Content-Length", 0))),
                self.path.partition("?")[0],
            )
            if path.endswith("/import"):
                tasks = json.dumps([{"data": task["data"]} for task in json.loads(body)])
                Timer(1, lambda: finished.append(self.forward_request(tasks))).start()
                reply = httpx.Response(201, json={"import": len(finished) + 1})
            elif "/imports/" in path:
                is_done = len(finished) >= int(path.strip("/").rpartition("/")[2])
                reply = httpx.Response(200, json={"status": "completed" if is_done else "in_progress"})
            else:
                reply = (
                    httpx.Response(400, json={}) if self.command == "PATCH" else self.forward_request(body)
                )
            self.send_response(reply.status_code)
            self.end_headers()
            self.wfile.write(reply.content)

        do_GET = do_POST = do_PATCH = handle_request  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_loop_handles_queued_imports_lost_predictions_and_a_deleted_image(url, shapes, tmp_path):
    api, directory = LabelStudio(base_url=url, api_key=TOKEN), shutil.copytree(shapes[0], tmp_path / "shapes")
    project = api.projects.create(title="paid", label_config=CONFIG).id
    initial_labels = {i: label for i, label in shapes[1].items() if i[-5] < "5"}

    def list_tasks():
        return list(api.tasks.list(project=project))

    with start_paid_edition_proxy(url) as address:
        options = f"--url {address} --project {project} --waiting 4 --poll 0.1".split()
        command = [Path(sys.executable).with_name("fewpick"), "label-studio", directory, *options]
        command += ["--labels", write_labels(tmp_path / "given.csv", initial_labels)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=os.environ | ENV, **pipes) as process:
            first = wait_for_result(list_tasks)
            moved, *_ = shapes[1].keys() - initial_labels.keys() - {task.data["fewpick_id"] for task in first}
            (directory / moved).unlink()
            for _ in range(8):
                task = wait_for_result(
                    lambda: [task for task in list_tasks() if not task.cancelled_annotations]
                )[0]
                api.annotations.create(id=task.id, result=[], was_cancelled=True)
            stdout, stderr = process.communicate(timeout=60)
    assert len(list_tasks()) == len({task.data["fewpick_id"] for task in list_tasks()}) == 8
    assert f"left out {moved}" in stderr
    assert [row["skip"] for row in parse_csv(stdout)].count("yes") == 8


def test_confident_guess_is_preselected_and_sigint_writes_the_labels(url, shapes, tmp_path):
    api = LabelStudio(base_url=url, api_key=TOKEN)
    project = api.projects.create(title="guesses", label_config=CONFIG).id
    initial_labels = {i: label for i, label in shapes[1].items() if i != "ring/ring-7.png"}
    command = [
        Path(sys.executable).with_name("fewpick"),
        "label-studio",
        shapes[0],
        "--url",
        f"{url}/projects/{project}",
    ]
    command += ["--labels", write_labels(tmp_path / "given.csv", initial_labels)]
    with subprocess.Popen(command, env=os.environ | ENV, stdout=subprocess.PIPE, text=True) as process:
        wait_for_result(lambda: api.projects.get(id=project).model_version == "fewpick")
        process.send_signal(signal.SIGINT)
        assert {row["id"]: row["label"] for row in parse_csv(process.communicate()[0])} == initial_labels
    (task,) = api.tasks.list(project=project, fields="all")
    (prediction,) = task.predictions
    assert prediction.result[0]["value"] == {"choices": ["r"]}
    assert prediction.score >= 0.9


def test_answer_for_a_replaced_image_is_not_copied(url, shapes, tmp_path):
    api, directory = LabelStudio(base_url=url, api_key=TOKEN), shutil.copytree(shapes[0], tmp_path / "shapes")
    project = api.projects.create(title="replaced", label_config=CONFIG).id
    options = f"--url {url}/projects/{project} --waiting 3 --poll 0.1".split()
    command = [Path(sys.executable).with_name("fewpick"), "label-studio", directory, *options]
    with subprocess.Popen(command, env=os.environ | ENV) as process:
        replaced, *others = wait_for_result(lambda: list(api.tasks.list(project=project)))
        process.kill()
    choice = {"from_name": "kind", "to_name": "picture", "type": "choices", "value": {"choices": ["cross"]}}
    for task in (replaced, *others):
        api.annotations.create(id=task.id, result=[choice])
    create_test_image("ring", 100).save(directory / replaced.data["fewpick_id"])
    result = run_fewpick(*command[1:], "--budget", 2, env=ENV)
    assert {row["id"] for row in parse_csv(result.stdout)} == {task.data["fewpick_id"] for task in others}
    assert "the file has changed" in result.stderr


def test_invalid_token_is_refused_and_not_printed(url, shapes):
    message = capture_error(
        "label-studio", shapes[0], "--url", url, "--project", 1, env={"LABEL_STUDIO_API_KEY": "mistyped"}
    )
    assert "refused the token" in message
    assert "mistyped" not in message
