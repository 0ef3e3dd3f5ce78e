"""Property tests of random annotation steps on a job file, against a reference model that replays them."""

import os
import shutil
import tempfile
from collections import defaultdict, deque
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sdk.api import requests
from sdk.client import Client, Levels
from serving.annotations.derivation import rebuild_derived_state
from serving.jobs.directory_listing import DirectoryListing
from serving.jobs.label_import import read_job_items
from serving.jobs.synchronizer import SourceSynchronizer
from serving.local import create_local_engine
from serving.service import Service
from serving.storage import database
from serving.storage.job_file import JobFile
from serving.storage.store import PoolStore
from tests.support.helpers import create_test_image, encode_image

# The child process runs only SQLite, and the parent has no connection open when it forks.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")

IDS = ["0.png", "1.png", "2.png"]
ids = st.sampled_from(IDS)
annotators = st.sampled_from(["first", "second"])
class_names = st.sampled_from(["a", "b", "c"])


def replay_steps(steps):
    """Return each content's label, opinions, rejections and past labels, and the merged names."""
    labels, opinions, rejections, past, merged = {}, defaultdict(dict), defaultdict(set), defaultdict(set), {}
    for annotator, kind, contents, name in steps:
        name = merged.get(name, name)
        if kind == "merge":
            merged = {old: name for old in "abc" if merged.get(old, old) == contents} | {
                old: new for old, new in merged.items() if new != contents
            }
            labels = {c: merged.get(label, label) for c, label in labels.items()}
            for c in list(opinions):
                opinions[c] = {a: (merged.get(n, n), verified) for a, (n, verified) in opinions[c].items()}
            for c in list(rejections):
                rejections[c] = {(a, merged.get(n, n)) for a, n in rejections[c]}
            continue
        for c in contents:
            if kind == "clear" or (kind == "reject" and labels.get(c) == name):
                labels[c], opinions[c] = "", {}
            if kind == "reject":
                rejections[c].add((annotator, name))
                opinions[c] = {a: opinion for a, opinion in opinions[c].items() if opinion[0] != name}
            elif kind != "clear":
                objectors = {a for a, opinion in opinions[c].items() if opinion == (labels.get(c), True)}
                objectors |= {a for a, rejected in rejections[c] if rejected == name}
                is_blocked = kind == "bulk" and labels.get(c) != name and objectors - {annotator}
                if not is_blocked:
                    labels[c], rejections[c] = name, {r for r in rejections[c] if r[1] != name}
                own_name, was_verified = opinions[c].get(annotator, ("", False))
                if kind == "picked" or not (was_verified and (is_blocked or own_name == name)):
                    opinions[c][annotator] = name, kind == "picked"
                past[c[0]].add(name)
    return labels, opinions, rejections, past, merged


@cache
def load_engine():
    return create_local_engine(None, None, "cpu")


def exit_before_statement(statement_number):
    """Make this process exit, with no cleanup, before it runs that SQL statement."""
    connect, numbers = database._connect, count()

    def connect_with_trace(uri):
        connection = connect(uri)
        connection.set_trace_callback(lambda _: next(numbers) == statement_number and os._exit(9))
        return connection

    database._connect = connect_with_trace


class AnnotationMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        (self.root / "images").mkdir()
        create_test_image("stripes", 0).save(self.root / "images/constant.png")
        self.steps, self.sent_requests, self.request_ids = [], [], map(str, count())
        self.versions, self.missing_ids, self.kill_at = dict.fromkeys(IDS, "ring"), set(), None
        self.restart_process()
        self.synchronize_files()

    def teardown(self):
        expected = self.pool.list_items(changed_after=0)
        assert read_job_items(Path(shutil.copy(self.root / "job", self.root / "copy"))) == expected
        self.service.close()
        shutil.rmtree(self.root)

    def synchronize_files(self):
        for index, item_id in enumerate(IDS):
            (path := self.root / "images" / item_id).unlink(missing_ok=True)
            if item_id not in self.missing_ids:
                path.write_bytes(encode_image(create_test_image(self.versions[item_id], index)))
        listing = DirectoryListing.from_directory(self.root / "images")
        (
            synchronizer := SourceSynchronizer(self.service, self.store, "job", listing, self.service.space)
        ).reconcile_items(Levels())
        deque(synchronizer.embed_items(listing.item_paths, progress=False))

    def send_request(self, call_name, request_type, **fields):
        """If a kill is due, a child process dies during the request, and this one then retries it."""
        request = request_type(pool="job", request_id=next(self.request_ids), **fields)
        if self.kill_at is not None:
            if not (process_id := os.fork()):
                try:
                    exit_before_statement(self.kill_at)
                    getattr(self.service, call_name)(request)
                finally:
                    os._exit(0)
            os.waitpid(process_id, 0)
            self.kill_at = None
        self.sent_requests.append((call_name, request))
        return getattr(self.service, call_name)(request)

    def get_contents(self, item_ids):
        return [(item_id, self.versions[item_id]) for item_id in item_ids]

    @rule()
    def restart_process(self):
        self.store = PoolStore(JobFile(self.root / "job"))
        self.service = Service(load_engine(), self.store)
        self.pool = Client(self.service).pool("job")

    @rule(statement_number=st.integers(0, 45))
    def schedule_kill(self, statement_number):
        self.kill_at = statement_number

    @rule(
        annotator=annotators,
        item_ids=st.sets(ids, min_size=1),
        name=class_names,
        kind=st.sampled_from(["picked", "picked", "bulk", "bulk", "reject", "clear"]),
    )
    def annotate_items(self, annotator, item_ids, name, kind):
        if not (item_ids := sorted(item_ids - self.missing_ids)):
            return
        fields = {"annotator": annotator, "labels": dict.fromkeys(item_ids, name * (kind != "clear"))}
        if kind == "reject":
            self.send_request("reject_labels", requests.RejectLabelsRequest, **fields)
        else:
            self.send_request(
                "set_labels", requests.SetLabelsRequest, method=kind * (kind != "clear"), **fields
            )
        self.steps.append((annotator, kind, self.get_contents(item_ids), name))

    @rule(annotator=annotators, item_id=ids, name=class_names)
    def import_file(self, annotator, item_id, name):
        if item_id in self.missing_ids:
            return
        *_, past, merged = replay_steps(self.steps)
        fields = {"labels": {item_id: name}, "method": "imported", "source": f"{item_id} {name}.csv"}
        self.send_request("set_labels", requests.SetLabelsRequest, annotator=annotator, **fields)
        if merged.get(name, name) not in {merged.get(old, old) for old in past[item_id]}:
            self.steps.append((annotator, "imported", self.get_contents([item_id]), name))

    @rule(annotator=annotators, names=st.permutations("abc"))
    def merge_classes(self, annotator, names):
        if self.pool.describe().classes.keys() >= set(names[:2]):
            self.send_request(
                "rename_label", requests.RenameLabelRequest, annotator=annotator, old=names[0], new=names[1]
            )
            self.steps.append((annotator, "merge", *names[:2]))

    @rule(annotator=annotators)
    def undo_step(self, annotator):
        own_indices = [index for index, step in enumerate(self.steps) if step[0] == annotator]
        assert bool(self.send_request("undo", requests.UndoRequest, annotator=annotator).description) == bool(
            own_indices
        )
        if own_indices:
            del self.steps[own_indices[-1]]

    @precondition(lambda self: self.sent_requests)
    @rule(data=st.data())
    def retry_request(self, data):
        call_name, request = data.draw(st.sampled_from(self.sent_requests))
        getattr(self.service, call_name)(request)

    @rule(item_id=ids, version=st.sampled_from(["ring", "cross", None]))
    def change_file(self, item_id, version):
        self.missing_ids = self.missing_ids - {item_id} if version else self.missing_ids | {item_id}
        self.versions[item_id] = version or self.versions[item_id]
        self.synchronize_files()

    @invariant()
    def check_state_against_model(self):
        labels, opinions, rejections, *_ = replay_steps(self.steps)
        expected = {
            c[0]: (
                label := labels.get(c, ""),
                (label, True) in opinions[c].values(),
                sorted({name for _, name in rejections[c]} - {label}),
            )
            for c in self.get_contents(set(IDS) - self.missing_ids)
        }
        items = self.pool.list_items()
        actual = {i.id: (i.label, i.verified, i.rejected) for i in items if i.id in IDS and not i.outside}
        assert actual == expected
        description = self.pool.describe()
        assert description.size == len(expected) + 1
        assert description.labelled == sum(bool(label) for label, *_ in expected.values())

        provenance = self.pool.provenance()
        with self.store.write("job") as tables:
            rebuild_derived_state(tables)
        assert (self.pool.list_items(), self.pool.provenance()) == (items, provenance)
        history = {e.id: e.label for e in self.pool.history() if e.method != "rejected"}
        assert {i: label for i, label in history.items() if label} == self.pool.labels()


TestAnnotationLog = AnnotationMachine.TestCase
TestAnnotationLog.settings = settings(max_examples=12, stateful_step_count=40)
