"""Property tests of random steps on grouped pools, with single labels and with tags."""

import tempfile
from functools import cache
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sdk.client import Client
from serving.annotations.derivation import rebuild_derived_state
from serving.local import create_local_engine
from serving.service import Service
from serving.storage.job_file import JobFile
from serving.storage.store import PoolStore

IDS = "wxyz"
load_engine = cache(lambda: create_local_engine(None, None, "cpu"))


class GroupMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory, self.service = tempfile.TemporaryDirectory(), None
        self.groups, self.has_key = {"w": 0, "x": 0, "y": 0, "z": 1}, True
        self.earlier_states, self.answered_ids = [], set()

    def teardown(self):
        if self.service:
            self.service.close()
        self.directory.cleanup()

    @initialize(multi_label=st.booleans())
    def create_pool(self, multi_label):
        self.multi_label = multi_label
        self.restart_service()
        self.pool.add(
            {item_id: [1.0, index] for index, item_id in enumerate(IDS)},
            metadata={item_id: {"burst": group} for item_id, group in self.groups.items()},
        )
        self.pool.set_group_key("burst")

    @rule()
    def restart_service(self):
        if self.service:
            self.service.close()
        self.store = PoolStore(JobFile(Path(self.directory.name) / "job"))
        self.service = Service(load_engine(), self.store)
        self.pool = Client(self.service).pool("job", multi_label=self.multi_label)

    def read_state(self):
        return {i.id: (i.labels, i.rejected, i.is_complete) for i in self.pool.list_items()}

    def list_members(self, item_id):
        return {i for i in IDS if i == item_id or (self.has_key and self.groups[i] == self.groups[item_id])}

    @rule(
        item_id=st.sampled_from(IDS),
        name=st.sampled_from("ab"),
        kind=st.sampled_from(["set", "set", "add", "reject", "clear"]),
        scope=st.sampled_from(["", "", "item", "group"]),
    )
    def answer_item(self, item_id, name, kind, scope):
        self.earlier_states.append(before := self.read_state())
        self.answered_ids.add(item_id)
        adds_tag = kind == "add" and self.multi_label
        write = self.pool.add_labels if adds_tag else self.pool.set_labels
        (self.pool.reject_labels if kind == "reject" else write)(
            {item_id: None if kind == "clear" else name}, scope=scope
        )
        after, members = self.read_state(), {item_id} if scope == "item" else self.list_members(item_id)
        assert {i for i in IDS if after[i] != before[i]} <= members
        is_first_answer = not any(any(before[i]) for i in members)
        for member in members:
            if member == item_id or scope == "group" or is_first_answer:
                assert (name in after[member][0]) == (kind in ("set", "add"))
            elif before[member][0] and before[member][0] != before[item_id][0]:
                is_partial = self.multi_label and not before[member][2]
                assert is_partial or after[member] == before[member]

    @precondition(lambda self: self.earlier_states)
    @rule()
    def undo_step(self):
        self.pool.undo()
        assert self.read_state() == self.earlier_states.pop()

    @rule(item_id=st.sampled_from(IDS), group=st.integers(0, 1), has_key=st.sampled_from([True, True, False]))
    def regroup_item(self, item_id, group, has_key):
        before, self.groups[item_id], self.has_key = self.read_state(), group, has_key
        self.pool.set_group_key("burst" if has_key else None)
        self.pool.set_metadata({item_id: {"burst": group}})
        assert self.read_state() == before

    @invariant()
    def check_derived_state(self):
        items = self.pool.list_items()
        assert all(self.list_members(item.id) & self.answered_ids for item in items if item.verified)
        with self.store.write("job") as tables:
            rebuild_derived_state(tables)
        assert self.pool.list_items() == items


TestGroupLog = GroupMachine.TestCase
TestGroupLog.settings = settings(max_examples=20, stateful_step_count=20)
