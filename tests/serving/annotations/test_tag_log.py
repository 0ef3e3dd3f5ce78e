"""Tests of the annotation log of a multi-label pool."""

from functools import cache

from hypothesis import given
from hypothesis import strategies as st

from sdk.api import requests
from sdk.api.requests import TagAnswer
from sdk.client import Client
from serving.annotations.derivation import rebuild_derived_state
from serving.local import create_local_engine
from serving.service import Service
from serving.storage.store import PoolStore

IDS, TAGS = ["x", "y"], "abc"
load_engine = cache(lambda: create_local_engine(None, None, "cpu"))


def create_pool():
    """Return a new multi-label pool with its service and its store."""
    service = Service(load_engine(), store := PoolStore(None))
    (pool := Client(service).pool("job", multi_label=True)).add({"x": [1.0, 0.0], "y": [0.0, 1.0]})
    return pool, service, store


def replay_steps(steps):
    """Return each item's present tags, its known absent tags, and whether its answer is whole."""
    states = dict.fromkeys(IDS, (frozenset(), frozenset(), False))
    for _, kind, item_id, tags in steps:
        present, absent, is_whole = states[item_id]
        states[item_id] = {
            "set": (tags, frozenset(), True),
            "add": (present | tags, absent - tags, is_whole),
            "reject": (present - tags, frozenset() if is_whole else absent | tags, is_whole),
            "remove": (frozenset(), frozenset(), False),
        }[kind]
    return states


steps = st.tuples(
    st.sampled_from(["first", "second"]),
    st.sampled_from(["set", "add", "reject", "remove", "undo"]),
    st.sampled_from(IDS),
    st.frozensets(st.sampled_from(TAGS)),
)


@given(st.lists(steps, max_size=12))
def test_random_steps_match_a_replay_without_the_undone_ones(actions):
    (pool, _, store), applied = create_pool(), []
    for action in actions:
        annotator, kind, item_id, tags = action
        if kind == "undo":
            own = [index for index, step in enumerate(applied) if step[0] == annotator]
            assert bool(pool.undo(annotator)) == bool(own and applied.pop(own[-1]))
        elif tags or kind in ("set", "remove"):
            write = {"add": pool.add_labels, "reject": pool.reject_labels}.get(kind, pool.set_labels)
            write({item_id: None if kind == "remove" else tags}, annotator=annotator)
            applied.append(action)
    items, expected = pool.list_items(), replay_steps(applied)
    assert {i.id: (set(i.labels), set(i.rejected), i.is_complete) for i in items} == expected
    counts = {tag: sum(tag in present for present, _, _ in expected.values()) for tag in TAGS}
    assert pool.describe().classes == {tag: count for tag, count in counts.items() if count}
    with store.write("job") as tables:
        rebuild_derived_state(tables)
    assert pool.list_items() == items


def test_unverified_answers_neither_weaken_nor_override_verified_ones():
    pool, _, _ = create_pool()
    pool.set_labels({"x": ["a"], "y": ["a"]}, annotator="expert")
    pool.set_labels({"x": ["b"]}, annotator="other", method="bulk")
    pool.set_labels({"x": ["a"], "y": ["a", "b"]}, method="imported")
    assert [(item.labels, item.verified) for item in pool.list_items()] == [
        (["a"], True),
        (["a", "b"], False),
    ]


def test_merges_and_removals_of_tags_are_undone():
    pool, _, _ = create_pool()
    pool.set_labels({"x": ["a", "b"]})
    pool.add_labels({"y": ["a", "c"]})
    pool.reject_labels({"y": "b"})
    before = pool.list_items()
    pool.rename_label("a", "b")
    assert (pool.labels(), pool.describe().classes) == ({"x": ["b"], "y": ["b", "c"]}, {"b": 2, "c": 1})
    pool.remove_class("b")
    assert pool.labels() == {"x": [], "y": ["c"]}
    pool.undo()
    pool.undo()
    assert pool.list_items() == before


def test_a_repeated_import_undoes_no_correction_and_an_edited_one_applies():
    pool, service, _ = create_pool()

    def import_file(path, digest, **tags):
        answers = {item_id: TagAnswer(list(names), is_complete=True) for item_id, names in tags.items()}
        request = requests.SetLabelsRequest(
            pool="job", tags=answers, method="imported", source=path, source_digest=digest
        )
        return service.set_labels(request).conflicts

    import_file("tags.csv", "1", x="ab", y="a")
    pool.reject_labels({"x": "b"})
    assert import_file("tags.csv", "1", x="ab", y="a") == import_file("copy.csv", "1", x="ab", y="a") == ["x"]
    assert import_file("tags.csv", "2", x="ab", y="c") == ["x"]
    assert pool.labels() == {"x": ["a"], "y": ["c"]}
    import_file("tags.csv", "3", x="ab", y="a")
    assert pool.labels() == {"x": ["a"], "y": ["a"]}
