"""Tests of the parsing of label tables in any CSV dialect."""

import contextlib
import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sdk.core.errors import InvalidInputError
from sdk.core.labels import normalize_label
from serving.formats.directory_names import decode_directory_name, encode_directory_names
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.readers.table_labels import read_table_labels
from serving.formats.readers.tables import parse_csv_records
from serving.formats.writers.tables import write_table

IMAGE_DIRECTORY = Path("/data/photos")
IMAGE_PATHS = {name: IMAGE_DIRECTORY / name for name in ["a/1.jpg", "caf\u00e9.jpg", "b, c.png", "d.png"]}
EXPECTED_LABELS = {"a/1.jpg": "007", "caf\u00e9.jpg": "NA"}


def read_texts(tmp_path, *texts, suffix=".csv", **options):
    files = [tmp_path / f"labels{n}{suffix}" for n in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_labels(files, LabelMerger(IMAGE_PATHS, IMAGE_DIRECTORY, **options), IMAGE_PATHS)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\na/1.jpg,007\ncafé.jpg,NA\n",
        "id;label\na/1.jpg;007\ncafé.jpg;NA",
        "\ufeffID\tLabel\r\na/1.jpg\t007\r\ncafé.jpg\tNA\r\n",
        "a/1.jpg;007\rcafé.jpg;NA\r",
        "My labels\n\na/1.jpg,007\ncafé.jpg,NA\n",
        "Labels, week 3;;\n;;\nid;label;\n;;\na/1.jpg;007;\n\ncafé.jpg;NA;\n",
        "sep=;\nnote;Label;Id\nx, y;007;a/1.jpg\n;NA;café.jpg\n",
        ' id , label \n a/1.jpg , "007"\n café.jpg , NA \n',
        "filename,class\na\\1.jpg,007\n./cafe\u0301.jpg,NA\n",
        "id,label\n/data/photos/a/1.jpg,007\n/data/photos/café.jpg,NA\n",
        'id,label\na/1.jpg,007\n"b, c.png",\nd.png\nid,label\ncafé.jpg,NA\na/1.jpg,007\n',
        "id,label,source\na/1.jpg,007,person\ncafé.jpg,NA,\nd.png,guess, Model\n",
    ],
)
def test_csv_dialects_give_the_same_labels(tmp_path, text):
    assert read_texts(tmp_path, text).labels == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,label\n\nother/d.png,x\n",
            r"row 3: the id 'other/d.png' matches no image; did you mean 'd.png'",
        ),
        ("id,label\nd.png,x\n./d.png,y\n", r"row 3: 'd.png' has two labels, 'y' and 'x' \(.*row 2\)"),
        ("id,label\nd.png,Cat\na/1.jpg,cat\n", r"row 3: the label 'cat' differs only in case from 'Cat'"),
        ("id,label\nd.png,black, white\n", "row 2: the row has more than 2 columns"),
        ('id,label\nd.png,"x\na/1.jpg,y\n', "row 2: .* quote"),
        ("id,label\nd.png;x\n", "row 2: 'd.png;x' is not an id and a label"),
        ("id,label\n,x\n", "row 2: the id '' matches no image"),
        ("id,label,label\nd.png,x,y\n", "two label columns"),
        ("d.png,x\nid,label\n", "row 1: this label is above the header"),
        ("d.png,1,0.93\n", "add a header"),
        ("id,skip\nd.png,perhaps\n", "row 2: skip is 'perhaps'"),
        ("id\nd.png\n", "no row with an image's id and a label"),
        ("id,label\nd.png,x\0\n", "row 2: .* control character"),
        ("just some notes\n", "found no `id,label` header"),
        ("id,label\ncafé.jpg,x\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_ambiguous_table_error_names_the_row_and_the_cause(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_texts(tmp_path, text)


def test_label_column_is_not_the_id_column_when_class_names_match_images():
    merger = LabelMerger(["0; ", "1"])
    assert read_table('id,label\n"0; ",1\n', merger) == {"0; ": "1"}


def test_labels_and_skips_of_several_files_are_merged(tmp_path):
    merger = read_texts(tmp_path, "id,label,skip\na/1.jpg,007,no\nd.png,,TRUE\n", "", "café.jpg,NA\n")
    assert (merger.labels, merger.skipped) == (EXPECTED_LABELS, {"d.png"})


def test_a_label_studio_export_is_read_by_majority(tmp_path):
    def create_task(data, *votes):
        results = ([{"type": "choices", "value": {"choices": [vote]}}] if vote else [] for vote in votes)
        return {
            "data": data,
            "annotations": [
                {"completed_by": n, "result": r, "was_cancelled": not r} for n, r in enumerate(results)
            ],
        }

    tasks = [
        create_task({"fewpick_id": "a/1.jpg"}, "007", "008", "007"),
        create_task({"image": "/data/upload/3/0a1b2c3d-caf%C3%A9.jpg"}, None, "NA"),
        create_task({"image": "/data/local-files/?d=photos/d.png"}, "x", "y"),
        create_task({"image": "unanswered.png"}),
    ]
    merger = read_texts(tmp_path, json.dumps(tasks), suffix=".json")
    assert (merger.labels, merger.skipped) == (EXPECTED_LABELS, {"d.png"})


def read_table(text, merger):
    read_table_labels(parse_csv_records(text, "file", merger), "file", merger)
    merger.merge_entries()
    return merger.labels


cell_texts = st.text("=+-@'\" \t\r\n,;\\/.aé%0", min_size=1, max_size=6)


@settings(max_examples=300)
@given(cell_texts, cell_texts.map(normalize_label).filter(bool))
def test_written_cells_are_not_formulas_and_round_trip(image_id, label):
    write_table(file := io.StringIO(newline=""), ["id", "label"], [(image_id, label)])
    for row in csv.reader(io.StringIO(file.getvalue(), newline="")):
        assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in row)
    assert read_table(file.getvalue(), LabelMerger([image_id], case_sensitive=True)) == {image_id: label}


@given(cell_texts | st.sampled_from(["..", ".", "/etc", "__MACOSX", "fewpick.csv"]))
def test_class_directory_name_is_safe_and_decodes_to_its_label(label):
    name = encode_directory_names([label])[label]
    assert (IMAGE_DIRECTORY / name).parent == IMAGE_DIRECTORY
    assert not name.startswith((".", "__MACOSX", "fewpick.csv"))
    assert decode_directory_name(name) == label


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*',;\t"\n\r\0 ', "id", "label", "skip", "d.png", "x"]), max_size=25).map(
        "".join
    )
)
def test_arbitrary_text_is_parsed_or_raises_invalid_input(text):
    with contextlib.suppress(InvalidInputError):
        assert read_table(text, LabelMerger(IMAGE_PATHS, IMAGE_DIRECTORY)).keys() <= IMAGE_PATHS.keys()


json_keys = st.sampled_from(["data", "annotations", "result", "id", "label", "fewpick_id", "type"])
json_values = st.recursive(
    st.sampled_from([None, 1, "d.png", "choices"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(json_keys, inner),
)


@given(json_values, st.sampled_from([".json", ".jsonl"]))
def test_arbitrary_json_is_parsed_or_raises_invalid_input(tmp_path_factory, value, suffix):
    with contextlib.suppress(InvalidInputError):
        assert (
            read_texts(tmp_path_factory.mktemp("json"), json.dumps(value), suffix=suffix).labels.keys()
            <= IMAGE_PATHS.keys()
        )


@pytest.mark.parametrize("label", ["con", "NUL.txt", "com1", "@eaDir"])
def test_reserved_class_name_gets_an_encoded_directory(label):
    name = encode_directory_names([label])[label]
    assert (name[0], decode_directory_name(name)) == ("%", label)
