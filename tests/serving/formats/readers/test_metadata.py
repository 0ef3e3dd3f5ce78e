"""Tests of reading metadata tables."""

from datetime import datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.core.errors import InvalidInputError
from serving.formats.metadata_values import parse_column_values
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.metadata import read_metadata

EXPECTED_METADATA = {
    "a.jpg": {"Site": "007", "depth": -2.5, "count": 3, "baited": True, "time": "2026-05-31T18:30:00"},
    "b.jpg": {"Site": "12", "depth": 10, "baited": False, "time": "2026-06-01T06:05:00"},
}
SOURCES = {
    "plain.csv": "id,Site,depth,count,baited,time\n"
    "a.jpg,007,-2.5,3,true,2026-05-31 18:30:00\nb.jpg,12,10,,false,2026-06-01T06:05\n",
    "german.csv": "Survey\n\nSite;Datei;depth;count;baited;time\n"
    "007;a;-2,5;3;WAHR;31.05.2026 18:30\n12;b;10;#NV;FALSCH;01.06.2026 06:05\n",
    "american.csv": "file,Site,depth,count,baited,time\n"
    "images/a.jpg,007,-2.5,3,Yes,5/31/2026 6:30 PM\nb.jpg,12,10,NA,No,6/1/2026 6:05 AM\n",
    "months.tsv": "id\tSite\tdepth\tcount\tbaited\ttime\n"
    "a\t007\t\N{MINUS SIGN}2.5\t3\ttrue\t31-May-2026 18:30\nb\t12\t10\t\tfalse\tJune 1, 2026 6:05\n",
    "map.json": EXPECTED_METADATA,
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_spelling_gives_the_same_typed_values(dataset, name):
    metadata = dataset.read_labels(metadata=[dataset.write_file(name, SOURCES[name])]).metadata
    assert metadata == EXPECTED_METADATA
    assert list(map(type, metadata["a.jpg"].values())) == [str, float, int, bool, str]


def test_workbook_keeps_its_types(dataset):
    sheet = (workbook := openpyxl.Workbook()).active
    sheet.append(["id", *EXPECTED_METADATA["a.jpg"]])
    sheet.append(["a.jpg", "007", -2.5, 3, True, datetime(2026, 5, 31, 18, 30)])
    sheet.append(["b.jpg", 12, 10, None, False, datetime(2026, 6, 1, 6, 5)])
    workbook.save(dataset.root / "m.xlsx")
    assert dataset.read_labels(metadata=["m.xlsx"]).metadata == EXPECTED_METADATA


@pytest.mark.parametrize("cell", ["01/02/2026", "1,234"])
def test_ambiguous_column_stays_text_with_a_warning(cell, caplog):
    assert parse_column_values([cell], "column 'x'") == {cell: cell}
    assert f"column 'x': {cell!r} could be" in caplog.text


@pytest.mark.parametrize(("depth", "count"), [("2,5", "1.300"), ("2.5", "1,300"), ("2,5", "1 300")])
def test_one_column_shows_the_tables_decimal_mark(dataset, depth, count):
    name = dataset.write_file("m.csv", f"id;depth;count\na.jpg;{depth};{count}\n")
    assert dataset.read_labels(metadata=[name]).metadata == {"a.jpg": {"depth": 2.5, "count": 1300}}


def test_stray_text_among_numbers_is_reported(caplog):
    assert parse_column_values(["1", "2", "about 3"], "column 'x'")["1"] == "1"
    assert "column 'x': 'about 3' is not a number" in caplog.text


def test_rows_of_other_images_are_counted(dataset, caplog):
    name = dataset.write_file("m.csv", "id,label,site\nz.jpg,x,1\na.jpg,y,2\ny.jpg,x,3\n")
    assert dataset.read_labels(metadata=[name]).metadata == {"a.jpg": {"label": "y", "site": 2}}
    assert "row 2: left out 'z.jpg', which is not in the directory (2 in all)" in caplog.text


def test_row_reaches_the_regions_and_frames_of_its_file(dataset):
    merger = LabelMerger(["a.jpg#xywh=0,0,5,5", "a.jpg#xywh=5,0,5,5", "v.mp4#t=1#xywh=0,0,5,5"])
    dataset.write_file("m.csv", 'id,site,size\nA.JPG,north,\nv.mp4,south,\n"a.jpg#xywh=5,0,5,5",,4\n')
    read_metadata([dataset.root / "m.csv"], merger)
    assert list(merger.metadata.values()) == [
        {"site": "north"},
        {"site": "north", "size": 4},
        {"site": "south"},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,site\na.jpg,x\na.jpg,y\n", "row 3: 'site' of 'a.jpg' is 'y', but 'x'"),
        ("id,site,Site\na.jpg,x,y\n", "two columns called"),
        ("a.jpg,x\nb.jpg,y\n", "needs a header"),
        ("id,site\nz.jpg,x\n", "row 2: the id 'z.jpg' matches no image"),
    ],
)
def test_invalid_table_error_names_the_cause(dataset, text, message):
    with pytest.raises(InvalidInputError, match=message):
        dataset.read_labels(metadata=[dataset.write_file("m.csv", text)])


@given(st.lists(st.integers(-(10**14), 10**14) | st.floats(-1e14, 1e14, allow_subnormal=False), min_size=1))
def test_numbers_round_trip(numbers):
    assert parse_column_values(list(map(repr, numbers)), "") == {repr(number): number for number in numbers}
