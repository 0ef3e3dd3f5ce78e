"""Tests that edited results turn no guess into a label, and that no label is ignored or overwritten."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import find_images
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.schema import ResultRow
from serving.formats.writers.class_directories import write_class_directories
from serving.formats.writers.results import write_results
from serving.formats.writers.tables import write_result_table
from serving.sources.image_source import ImageSource
from tests.support.helpers import capture_error, parse_csv, run_fewpick, write_labels

CLASSES = {"a": "007", "b": "cat", "c": "dog"}
INITIAL_LABELS = {f"{letter}/0.png": label for letter, label in CLASSES.items()}
ROWS = [
    ResultRow(f"{letter}/{n}.png", label, 0.9, "model", 0, label)
    if n
    else ResultRow(f"{letter}/0.png", label, 1, "person", 0, "")
    for letter, label in CLASSES.items()
    for n in range(4)
] + [ResultRow("d/unsure.png", "", 0.2, "model", 0.5, "")]


@pytest.fixture
def image_paths(tmp_path):
    for row in ROWS:
        (path := tmp_path / "images" / row.id).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(row.id)
    return find_images(tmp_path / "images")


def read_sources(sources, image_paths=None, **options):
    return read_labels(sources, LabelMerger(image_paths, **options), image_paths)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_edited_results(path, edit, rows=ROWS):
    write_result_table(file := io.StringIO(), rows)
    return write_csv(path, [new for row in parse_csv(file.getvalue()) if (new := edit(row))])


def rename_classes(**by_letter):
    return lambda row: row | {"label": by_letter.get(row["id"][0], row["label"])}


def edit_row(image_id, **cells):
    return lambda row: row | cells if row["id"] == image_id else row


def drop_columns(*columns):
    return lambda row: {column: cell for column, cell in row.items() if column not in columns}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        pytest.param(dict, {}, id="unedited"),
        pytest.param(edit_row("b/1.png", label="dog"), {"b/1.png": "dog"}, id="corrected"),
        pytest.param(edit_row("b/1.png", source="Person"), {"b/1.png": "cat"}, id="accepted"),
        pytest.param(edit_row("b/1.png", label=" cat "), {}, id="spaces"),
        pytest.param(edit_row("b/1.png", label=""), {}, id="cleared"),
        pytest.param(edit_row("d/unsure.png", label="cat"), {"d/unsure.png": "cat"}, id="filled in"),
        pytest.param(rename_classes(a="7"), {}, id="saved by a spreadsheet"),
        pytest.param(edit_row("a/1.png", label="7,0"), {}, id="one cell converted"),
        pytest.param(rename_classes(b="lion"), {"b/0.png": "lion"}, id="renamed"),
        pytest.param(rename_classes(b="dog"), {"b/0.png": "dog"}, id="merged"),
        pytest.param(rename_classes(b="dog", c="cat"), {"b/0.png": "dog", "c/0.png": "cat"}, id="swapped"),
        pytest.param(
            lambda row: edit_row("b/1.png", label="dog")(rename_classes(b="lion")(row)),
            {"b/0.png": "lion", "b/1.png": "dog"},
            id="renamed and corrected",
        ),
        pytest.param(
            lambda row: rename_classes(b="dog")(row) if row["source"] == "model" else row,
            {f"b/{n}.png": "dog" for n in (1, 2, 3)},
            id="every guess of a class was wrong",
        ),
        pytest.param(
            lambda row: {
                k.replace("_", " ").title(): v for k, v in edit_row("b/1.png", label="dog")(row).items()
            },
            {"b/1.png": "dog"},
            id="header retyped",
        ),
        pytest.param(drop_columns("source"), {}, id="source deleted"),
        pytest.param(drop_columns("source", "confidence", "novelty"), {}, id="all but the guess deleted"),
        pytest.param(
            lambda row: drop_columns("model_guess")(edit_row("b/1.png", label="dog")(row)),
            {},
            id="an older file",
        ),
    ],
)
def test_only_edited_guesses_become_labels(tmp_path, image_paths, edit, expected):
    assert (
        read_sources([write_edited_results(tmp_path / "results.csv", edit)], image_paths).labels
        == INITIAL_LABELS | expected
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (drop_columns("source", "model_guess"), "lost their `source`"),
        (edit_row("b/1.png", source="me"), "source is 'me'"),
    ],
)
def test_results_without_a_valid_source_are_refused(tmp_path, image_paths, edit, message):
    with pytest.raises(InvalidInputError, match=message):
        read_sources([write_edited_results(tmp_path / "results.csv", edit)], image_paths)


def test_rename_in_results_applies_to_other_files(tmp_path, image_paths):
    files = [
        write_labels(tmp_path / "picks.csv", INITIAL_LABELS),
        write_edited_results(tmp_path / "results.csv", rename_classes(b="lion")),
    ]
    for order in (files, files[::-1]):
        assert read_sources(order, image_paths).labels == INITIAL_LABELS | {"b/0.png": "lion"}


@given(st.lists(st.text("01.,e-'=aT ", min_size=1, max_size=4).filter(str.strip), min_size=1, max_size=4))
def test_unedited_guesses_are_not_labels_for_any_class_names(tmp_path_factory, names):
    names = [" ".join(name.split()) for name in names]
    rows = [ResultRow(str(n), name, 0.5, "model", 0, name) for n, name in enumerate(names)]
    directory = tmp_path_factory.mktemp("results")
    with (directory / "r.jsonl").open("w", encoding="utf-8") as file:
        write_results(file, rows, "jsonl", {})
    assert (
        read_sources([write_edited_results(directory / "r.csv", dict, rows), directory / "r.jsonl"]).labels
        == {}
    )


def test_text_in_an_added_column_is_reported(tmp_path, image_paths, caplog):
    picks = [{"id": f"b/{n}.png", "rank": n, "score": 1, "label": "", "Mine": "cat"} for n in (1, 2)]
    with pytest.raises(InvalidInputError, match="the column 'mine' is not read"):
        read_sources([write_csv(tmp_path / "picks.csv", picks)], image_paths)
    picks[0]["label"] = "cat"
    assert read_sources([write_csv(tmp_path / "picks.csv", picks)], image_paths).labels == {"b/1.png": "cat"}
    assert "row 3: the column 'mine' is not read" in caplog.text


def move_files(pattern, target):
    return lambda directory: [
        path.rename(directory / target / path.name) for path in list(directory.glob(pattern))
    ]


def renumber_files(directory):
    for number, path in enumerate(list(directory.glob("*/*"))):
        path.rename(path.with_name(f"{number}.png"))


def delete_index(directory):
    (directory / "fewpick.csv").unlink()


def rename_cat_directory(directory):
    (directory / "cat").rename(directory / "lion")


def correct_label_in_index(directory):
    write_csv(
        directory / "fewpick.csv",
        list(map(edit_row("b/1.png", label="dog"), parse_csv((directory / "fewpick.csv").read_text()))),
    )


@pytest.mark.parametrize("copy", [False, True], ids=["links", "copies"])
@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([], {}),
        ([delete_index], {}),
        ([rename_cat_directory], {"b/0.png": "lion"}),
        ([rename_cat_directory, delete_index], {"b/0.png": "lion"}),
        ([rename_cat_directory, renumber_files], {"b/0.png": "lion"}),
        ([move_files("cat/*", "dog"), delete_index], {"b/0.png": "dog"}),
        ([move_files("cat/b_1*", "dog"), delete_index], {"b/1.png": "dog"}),
        (
            [move_files("cat/b_1*", "dog"), rename_cat_directory, renumber_files],
            {"b/0.png": "lion", "b/1.png": "dog"},
        ),
        ([correct_label_in_index], {"b/1.png": "dog"}),
    ],
)
def test_sorted_guesses_become_labels_only_when_corrected(tmp_path, image_paths, edits, expected, copy):
    write_class_directories(tmp_path / "sorted", ROWS, ImageSource(image_paths), copy=copy)
    for edit in edits:
        edit(tmp_path / "sorted")
    assert read_sources([tmp_path / "sorted"], image_paths).labels == INITIAL_LABELS | expected


def test_sorted_guesses_are_neither_examples_nor_pool_labels(tmp_path, image_paths):
    write_class_directories(tmp_path / "sorted", ROWS, ImageSource(image_paths), copy=True)
    assert read_sources([tmp_path / "sorted"]).labels == INITIAL_LABELS
    delete_index(tmp_path / "sorted")
    assert len(read_sources([tmp_path / "sorted"], {"other": tmp_path / "other"}).examples) == 3


def test_directories_without_guess_markers_use_their_index_file(tmp_path, image_paths):
    rows = [row._asdict() | {"sorted_as": f"{row.label}/{row.id.replace('/', '_')}"} for row in ROWS[:-1]]
    for row in rows:
        (link := tmp_path / "sorted" / row["sorted_as"]).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image_paths[row["id"]])
    write_csv(tmp_path / "sorted/fewpick.csv", list(map(drop_columns("model_guess"), rows)))
    rename_cat_directory(tmp_path / "sorted")
    assert read_sources([tmp_path / "sorted"], image_paths).labels == INITIAL_LABELS | {"b/0.png": "lion"}
    delete_index(tmp_path / "sorted")
    with pytest.raises(InvalidInputError, match=r"lost its fewpick\.csv"):
        read_sources([tmp_path / "sorted"], image_paths)


def test_directory_names_are_distinct_on_case_insensitive_file_systems(tmp_path, image_paths):
    rows = [ResultRow("a/0.png", "é", 1, "person", 0, ""), ResultRow("b/0.png", "É", 1, "person", 0, "")]
    write_class_directories(tmp_path / "sorted", rows, ImageSource(image_paths), copy=False)
    assert len({path.name.casefold() for path in (tmp_path / "sorted").glob("*/")}) == 2
    assert read_sources([tmp_path / "sorted"], image_paths, case_sensitive=True).labels == {
        "a/0.png": "é",
        "b/0.png": "É",
    }


def classify_and_get_labels(directory, *files):
    rows = parse_csv(
        run_fewpick("classify", directory, *(part for file in files for part in ("--labels", file))).stdout
    )
    return {row["id"]: row["label"] for row in rows if row["source"] == "person"}


def test_classify_reads_a_correction_and_refuses_to_overwrite_it(shapes, labels, tmp_path):
    command = ["classify", shapes[0], "--labels", labels, "--out", results := tmp_path / "results.csv"]
    run_fewpick(*command)
    run_fewpick(*command, env={"XDG_CACHE_HOME": str(tmp_path / "empty")})
    results.write_text(text := results.read_text().replace("ring-3.png,ring", "ring-3.png,cross"))
    assert classify_and_get_labels(shapes[0], results)["ring/ring-3.png"] == "cross"
    assert "not be overwritten" in capture_error(*command)
    assert results.read_text() == text


def test_classify_ignores_guesses_in_renamed_directories(shapes, labels, tmp_path):
    run_fewpick("classify", shapes[0], "--labels", labels, "--sort-into", out := tmp_path / "sorted")
    (out / "ring").rename(out / "circle")
    delete_index(out)
    assert sorted(classify_and_get_labels(shapes[0], out).values()) == ["circle", "cross", "stripes"]


@pytest.mark.parametrize(
    ("command", "name", "edit"),
    [
        ("select", "picks.csv", lambda text: text.replace("\n", ",ring\n").replace("skip,ring", "skip,mine")),
        ("report", "report.html", lambda text: text + "<p>A note</p>"),
    ],
)
def test_output_refuses_to_overwrite_an_edited_file(shapes, tmp_path, command, name, edit):
    run_fewpick(command, shapes[0], "--out", out := tmp_path / name)
    out.write_text(edit(out.read_text()))
    assert "not be overwritten" in capture_error(command, shapes[0], "--out", out)


def test_output_refuses_to_overwrite_the_only_copy_of_a_label(shapes, labels, tmp_path):
    command = ["classify", shapes[0], "--labels", labels, "--out", tmp_path / "results.csv"]
    run_fewpick(*command)
    write_labels(labels, {"ring/ring-0.png": "ring"})
    assert "holds labels that this command was not given" in capture_error(*command)
