"""Tests that reading an output back preserves its class names, and verifies only the edited labels."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from sdk.client import Label
from sdk.core.errors import InvalidInputError
from sdk.core.labels import BULK, COPIED, IMPORTED, PICKED, parse_class_name
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.schema import ResultRow
from serving.formats.writers.class_directories import write_class_directories
from serving.formats.writers.results import write_image_results, write_labels, write_results
from serving.formats.writers.tables import write_table
from serving.sources.image_source import ImageSource
from tests.support.helpers import parse_csv

FORMATS = ["csv", "jsonl", "coco", "directories"]
AMBIGUOUS_NAMES = [
    *("nan", "NaN", "#N/A", "<NA>", "['x']", "[]", "[1, 2]", "{'choices': ['x']}", "7", "007", "7.0", "7,0"),
    *("'7", "1e3", "true", "TRUE", "a", "A", "a%41", "A%41", "lion", "ferret", "lion;ferret", "lion ferret"),
    *("no_label", "train", "=1+1", "'=x", "-1", "id", "label", "0.png", "fewpick.csv", "..", "é" * 256),
]


def is_valid_class_name(name):
    try:
        return parse_class_name(name) == name
    except InvalidInputError:
        return False


class_names = st.sampled_from(AMBIGUOUS_NAMES) | st.text(min_size=1, max_size=5).filter(is_valid_class_name)
class_lists = st.lists(class_names, min_size=1, max_size=6, unique=True)


def create_rows(classes):
    """Return five regions per class: one verified, one imported, one bulk, and two guesses."""
    fields = [
        row_fields
        for name in classes
        for row_fields in (
            (name, 1.0, "person", 0.0, "", True),
            (name, 1.0, "person", 0.0, ""),
            (name, 1.0, "bulk", 0.0, name),
            (name, 0.9, "model", 0.0, name),
            (name, 1.0, "model", 0.0, name),
        )
    ]
    return [ResultRow(f"0.png#xywh={index},0,1,1", *row_fields) for index, row_fields in enumerate(fields)]


def get_expected_labels(rows):
    return {
        row.id: (row.label, COPIED if row.verified else BULK if row.source == "bulk" else IMPORTED)
        for row in rows
        if row.source != "model"
    }


def write_result_file(directory, rows, file_format):
    Image.new("RGB", (len(rows), 1)).save(image_path := directory / "0.png")
    path = directory / f"results.{'json' if file_format == 'coco' else file_format}"
    if file_format == "directories":
        write_class_directories(path, rows, ImageSource({"0.png": image_path}), copy=False)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            write_results(file, rows, file_format, {"0.png": image_path})
    return path


def read_written_labels(path, rows, **options):
    """Return each item's (label, method)."""
    image_paths = {"0.png": path.with_name("0.png")}
    merger = read_labels([path], LabelMerger({row.id for row in rows}, **options), image_paths)
    return {item_id: (label, merger.methods[item_id]) for item_id, label in merger.labels.items()}


def rewrite_table(path, edit_row):
    rows = [edit_row(row) for row in parse_csv(path.read_text("utf-8"))]
    with path.open("w", encoding="utf-8", newline="") as file:
        write_table(file, list(rows[0]), [list(row.values()) for row in rows])


def edit_results(path, changes):
    """Set the fields in `changes`, by item id. A label change in class directories moves the file."""
    if path.suffix == ".csv":
        rewrite_table(path, lambda row: row | changes.get(row["id"], {}))
    elif path.suffix == ".jsonl":
        objects = list(map(json.loads, path.read_text().splitlines()))
        path.write_text("\n".join(json.dumps(fields | changes.get(fields["id"], {})) for fields in objects))
    elif path.suffix == ".json":
        content = json.loads(path.read_text())
        for annotation in content["annotations"]:
            fields = dict(changes.get(f"0.png#xywh={annotation['bbox'][0]},0,1,1", {}))
            if "label" in fields:
                annotation["category_id"] = len(content["categories"]) + 1
                content["categories"].append({"id": annotation["category_id"], "name": fields.pop("label")})
            annotation["attributes"] |= fields
        path.write_text(json.dumps(content))
    else:

        def edit_row(row):
            fields = dict(changes.get(row["id"], {}))
            if "label" in fields:
                (class_directory := path / fields.pop("label")).mkdir(exist_ok=True)
                (path / row["sorted_as"]).move_into(class_directory)
            return row | fields

        rewrite_table(path / "fewpick.csv", edit_row)


@pytest.mark.parametrize("file_format", FORMATS)
@given(class_lists)
@example(AMBIGUOUS_NAMES)
def test_unedited_results_keep_every_class_name_and_method(file_format, classes):
    rows = create_rows(classes)
    with tempfile.TemporaryDirectory() as directory:
        assert read_written_labels(
            write_result_file(Path(directory), rows, file_format), rows
        ) == get_expected_labels(rows)


@given(class_lists, st.sampled_from([IMPORTED, BULK]), st.sampled_from([None, {"skipped"}]))
@example(AMBIGUOUS_NAMES, IMPORTED, None)
def test_labels_file_keeps_every_class_name_and_method(classes, method, skipped):
    labels = [Label(f"{index}.png", name, "", 0, method) for index, name in enumerate(classes)]
    with tempfile.TemporaryDirectory() as directory:
        with (path := Path(directory, "labels.csv")).open("w", encoding="utf-8", newline="") as file:
            write_labels(file, labels, skipped)
        merger = read_labels([path], LabelMerger({"skipped", *(label.id for label in labels)}))
    assert merger.labels == {label.id: label.label for label in labels}
    assert (set(merger.methods.values()), merger.skipped) == ({method}, skipped or set())


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([("007", PICKED), ("cat", IMPORTED)], "id,label\n0,007\n1,cat\n"),
        ([("7", PICKED), ("007", IMPORTED)], "id,label,original_label\n0,7,'7\n1,007,'007\n"),
        (
            [("a", PICKED), ("b", IMPORTED), ("c", BULK)],
            "id,label,source,verified\n0,a,person,yes\n1,b,person,no\n2,c,bulk,no\n",
        ),
    ],
)
def test_labels_file_has_extra_columns_only_when_needed(tmp_path, labels, expected):
    entries = [
        Label(str(n), name, "", 0, method, method == PICKED) for n, (name, method) in enumerate(labels)
    ]
    with (tmp_path / "labels.csv").open("w") as file:
        write_labels(file, entries)
    assert (tmp_path / "labels.csv").read_text() == expected


def test_original_label_is_ignored_once_the_label_is_edited(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,label,original_label\na,cat,nan\nb,7,'007\nc,NaN,dog\n")
    assert read_labels([path], LabelMerger()).labels == {"a": "cat", "b": "007"}


def test_classes_that_a_spreadsheet_converts_to_one_number_are_restored(tmp_path):
    path = write_result_file(tmp_path, rows := create_rows(["7", "007"]), "csv")
    rewrite_table(path, lambda row: row | {"label": "7"})
    assert read_written_labels(path, rows) == get_expected_labels(rows)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(
    ("index", "fields"),
    [
        *((index, {"label": "dog"}) for index in range(5)),
        *((index, {"source": "person"}) for index in (2, 3, 4)),
        *((index, {"verified": "yes"}) for index in (1, 2, 3)),
    ],
)
def test_editing_one_result_verifies_only_that_result(tmp_path, file_format, index, fields):
    path = write_result_file(tmp_path, rows := create_rows(["cat", "dog"]), file_format)
    edit_results(path, {rows[index].id: fields})
    assert read_written_labels(path, rows) == get_expected_labels(rows) | {
        rows[index].id: (
            fields.get("label", "cat"),
            COPIED if (index, *fields) == (1, "verified") else PICKED,
        )
    }


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("new_name", ["lion", "dog"], ids=["rename", "merge"])
@pytest.mark.parametrize("row_count", [5, 3], ids=["with guesses", "without guesses"])
def test_renaming_a_class_verifies_nothing(tmp_path, file_format, new_name, row_count):
    all_rows = create_rows(["cat", "dog"])
    path = write_result_file(tmp_path, all_rows, file_format)
    if row_count < 5:
        rows = [
            row._replace(label="dog", model_guess="dog") if row.source == "model" else row for row in all_rows
        ]
        (tmp_path / "labelled").mkdir()
        path = write_result_file(tmp_path / "labelled", rows, file_format)
    edit_results(path, {row.id: {"label": new_name} for row in all_rows[:row_count]})
    assert read_written_labels(path, all_rows) == get_expected_labels(create_rows([new_name, "dog"]))


@pytest.mark.parametrize(
    "columns",
    [
        ["verified"],
        ["source"],
        ["model_guess"],
        ["original_label"],
        ["verified", "original_label"],
        ["verified", "original_label", "source"],
        ["verified", "original_label", "model_guess"],
        ["verified", "original_label", "source", "confidence", "novelty"],
        ["verified", "original_label", "source", "confidence", "novelty", "model_guess"],
    ],
    ids="+".join,
)
def test_deleting_columns_verifies_nothing(tmp_path, columns):
    path = write_result_file(tmp_path, rows := create_rows(["cat", "dog"]), "csv")
    rewrite_table(path, lambda row: {column: cell for column, cell in row.items() if column not in columns})
    labels = read_written_labels(path, rows)
    assert labels.keys() >= {row.id for row in rows if row.source == "person"}
    assert {i for i, (_, method) in labels.items() if method in (PICKED, COPIED)} <= {
        row.id for row in rows if row.verified
    }


@pytest.mark.parametrize("file_format", FORMATS)
def test_unverified_results_do_not_answer_draws(tmp_path, file_format, caplog):
    path = write_result_file(tmp_path, rows := create_rows(["cat"]), file_format)
    assert read_written_labels(path, rows, find_drawn=set) == get_expected_labels(rows)
    assert "2 of its labels" in caplog.text


def test_sorted_classes_keep_their_names_without_the_index_file(tmp_path):
    classes = ["no_label", "train", "7.0", "a", "A"]
    path = write_result_file(tmp_path, rows := create_rows(classes), "directories")
    (path / "fewpick.csv").unlink()
    assert sorted(read_written_labels(path, rows).values()) == sorted(
        (name, IMPORTED) for name in classes * 3
    )


def test_results_by_image_contain_no_label(tmp_path):
    with (path := tmp_path / "by-image.csv").open("w") as file:
        write_image_results(file, create_rows(["cat"])[:1])
    assert parse_csv(path.read_text())[0]["label"] == "cat"
    assert read_labels([path], LabelMerger()).labels == {}
