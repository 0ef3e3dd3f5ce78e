"""Tests that a real pool's tags and metadata reach every output, and that each is read back."""

import io
import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.api.requests import TagAnswer
from sdk.client import PoolItem
from sdk.core.labels import COPIED, IMPORTED, PICKED, normalize_label
from sdk.imaging.discovery import find_images
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.writers import results
from serving.formats.writers.class_directories import write_class_directories
from serving.formats.writers.tables import write_table
from serving.sources.image_source import ImageSource
from tests.support.helpers import generate_blobs, parse_csv

VECTORS, TRUTH = generate_blobs(classes=3, each=8, spread=0.2)
TAGS = {"0": ["cars", "date"], "1": ["cars"], "2": []}
WHOLE_ANSWERS = {item_id: TAGS[item_id[0]] for item_id in TRUTH if int(item_id[2]) < 4}
EXPECTED_TAGS = {item_id: TagAnswer(tuple(tags), (), True) for item_id, tags in WHOLE_ANSWERS.items()}
EXPECTED_TAGS |= {"1-4": TagAnswer(("cars",), (), False), "2-4": TagAnswer((), ("date",), False)}


@pytest.fixture(scope="module")
def tag_pool(client):
    pool = client.pool(uuid.uuid4().hex, multi_label=True)
    metadata = {item_id: {"site": f"={item_id[0]}", "source": 1.5} for item_id in TRUTH if item_id != "0-0"}
    pool.add_embeddings(list(VECTORS), list(VECTORS.values()), metadata=metadata)
    pool.set_labels(WHOLE_ANSWERS)
    pool.add_labels({"1-4": "cars"})
    pool.reject_labels({"2-4": "date"})
    return pool


def format_results(pool, file_format="csv", **options):
    results.write_results(file := io.StringIO(), results.iter_result_rows(pool, **options), file_format, {})
    return file.getvalue()


def read_text(directory, text, name="r.csv", item_ids=TRUTH, **options):
    (directory / name).write_text(text, "utf-8")
    return read_labels([directory / name], LabelMerger(item_ids, multi_label=True, **options))


def read_rows(directory, rows):
    write_table(file := io.StringIO(), list(rows[0]), (list(row.values()) for row in rows))
    return read_text(directory, file.getvalue())


def test_results_have_tags_probabilities_and_metadata(tag_pool):
    rows = {row["id"]: row for row in parse_csv(format_results(tag_pool))}
    assert {item_id: row["label"] for item_id, row in rows.items()} == {
        i: ";".join(TAGS[i[0]]) for i in TRUTH
    }
    assert [rows[i]["source"] for i in ("2-0", "1-4", "2-7")] == ["person", "model", "model"]
    assert float(rows["1-7"]["probability:cars"]) > 0.5 > float(rows["1-7"]["probability:date"])
    assert [(rows[i]["site"], rows[i]["metadata_source"]) for i in ("0-0", "1-7")] == [
        ("", ""),
        ("'=1", "1.5"),
    ]
    multi_hot = parse_csv(format_results(tag_pool, "multi-hot", where={"site": "=1"}))
    assert [(row["cars"], row["tag:date"]) for row in multi_hot] == [("1", "0")] * 8
    assert json.loads(format_results(tag_pool, "jsonl").splitlines()[-1])["metadata"] == {
        "site": "=2",
        "source": 1.5,
    }


@pytest.mark.parametrize(
    ("file_format", "name"), [("csv", "r.csv"), ("multi-hot", "r.csv"), ("jsonl", "r.jsonl")]
)
@pytest.mark.parametrize("threshold", [0, 1.1])
def test_unedited_results_give_back_only_the_answers(
    tag_pool, tmp_path, file_format, name, threshold, caplog
):
    merger = read_text(tmp_path, format_results(tag_pool, file_format, threshold=threshold), name)
    assert merger.tags == EXPECTED_TAGS
    assert (merger.methods["2-0"], merger.metadata, caplog.text) == (COPIED, {}, "")


@pytest.mark.parametrize(("file_format", "edit"), [("csv", {"label": ""}), ("multi-hot", {"cars": "0"})])
def test_edited_row_is_a_verified_answer(tag_pool, tmp_path, file_format, edit):
    rows = [
        row | edit if row["id"] == "1-7" else row for row in parse_csv(format_results(tag_pool, file_format))
    ]
    merger = read_rows(tmp_path, rows)
    assert (merger.tags, merger.methods["1-7"]) == (EXPECTED_TAGS | {"1-7": TagAnswer((), (), True)}, PICKED)


def test_renamed_tag_verifies_no_guess(tag_pool, tmp_path):
    rows = [
        row | {"label": row["label"].replace("cars", "vans")} for row in parse_csv(format_results(tag_pool))
    ]
    tags = read_rows(tmp_path, rows).tags
    assert (tags.keys(), tags["0-0"].present, tags["1-4"].present) == (
        EXPECTED_TAGS.keys(),
        ("date", "vans"),
        ("vans",),
    )


def test_labels_and_job_items_give_back_whole_and_partial_answers(tag_pool, tmp_path):
    results.write_pool_labels(file := io.StringIO(), tag_pool)
    merger = read_text(tmp_path, file.getvalue())
    assert (merger.tags, merger.methods["0-0"]) == (EXPECTED_TAGS, IMPORTED)
    assert (
        read_text(tmp_path, "", "a.fewpick", read_job=lambda _: tag_pool.list_items()).tags == EXPECTED_TAGS
    )


def test_sorted_directories_give_back_the_present_tags(tag_pool, tmp_path):
    (tmp_path / "images").mkdir()
    for item_id in TRUTH:
        (tmp_path / "images" / item_id).write_text(item_id)
    paths = find_images(tmp_path / "images")
    write_class_directories(
        tmp_path / "sorted", list(results.iter_result_rows(tag_pool)), ImageSource(paths), copy=True
    )
    assert [len(list((tmp_path / "sorted" / tag).iterdir())) for tag in ("cars", "date")] == [16, 8]
    guess = next((tmp_path / "sorted/cars").glob("1-7*"))
    guess.rename(tmp_path / "sorted/date" / guess.name)
    tags = read_labels([tmp_path / "sorted"], LabelMerger(paths, multi_label=True), paths).tags
    assert tags | {"2-4": EXPECTED_TAGS["2-4"]} == EXPECTED_TAGS | {"1-7": TagAnswer(("date",), (), False)}


def test_image_has_the_tags_of_all_its_regions(tag_pool):
    rows = (
        row._replace(id=f"{row.id[2]}#xywh={row.id[0]},0,9,9") for row in results.iter_result_rows(tag_pool)
    )
    results.write_image_results(file := io.StringIO(), rows)
    assert {(row["label"], row["regions"]) for row in parse_csv(file.getvalue())} == {
        ("cars;date", "cars: 2 | date: 1")
    }


def test_hints_are_the_guesses_of_a_pool_with_no_class(pool):
    metadata = {"0-0": {"hint": "fox", "hint_score": 0.8}}
    pool.add_embeddings(["0-0", "0-1"], [VECTORS["0-0"], VECTORS["0-1"]], metadata=metadata)
    rows = [(row["label"], row["confidence"], row["source"]) for row in parse_csv(format_results(pool))]
    assert rows == [("fox", "0.8", "model"), ("", "0.0", "model")]


tag_names = st.sampled_from(["none", "NaN", "007", "7", "a b", "a", "b", "A"]) | st.text(
    "=a;,|[]' ", min_size=1, max_size=3
).map(normalize_label).filter(bool)


@given(st.lists(st.sets(tag_names, max_size=3).map(sorted), min_size=1, max_size=4))
def test_any_tag_names_round_trip(tmp_path_factory, answers):
    items = [
        PoolItem(f"{n}.jpg", "", PICKED, True, [], False, False, b"", False, {}, tags, True)
        for n, tags in enumerate(answers)
    ]
    results.write_tags(file := io.StringIO(), items)
    merger = read_text(tmp_path_factory.mktemp("tags"), file.getvalue(), item_ids=[item.id for item in items])
    assert [list(merger.tags[item.id].present) for item in items] == answers
