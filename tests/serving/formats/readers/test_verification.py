"""Tests of the method and the source that each kind of label file gives its labels."""

import hashlib
from pathlib import Path

import pytest

from sdk.client import PoolItem
from sdk.core.errors import InvalidInputError
from sdk.core.labels import AUDITED, BULK, COPIED, IMPORTED, PICKED
from sdk.imaging.regions import Box, compute_region_digest
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels

RESULT_HEADER = "id,label,confidence,source,novelty,model_guess"


def read_texts(tmp_path, *texts, drawn=""):
    """Read `texts` as the files 0.csv, 1.csv and so on. The letters of `drawn` are the drawn ids."""
    paths = [tmp_path / f"{index}.csv" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return read_labels(paths, LabelMerger(set("abcde"), find_drawn=lambda ids: set(ids) & set(drawn)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\na,cat\n", IMPORTED),
        ("id,label,skip\na,cat,\n", IMPORTED),
        ("id,label,source\na,cat,flickr\n", IMPORTED),
        ("id,label,verified\na,cat,yes\n", IMPORTED),
        ("id,label,source\na,cat,Person\n", PICKED),
        ("id,label,source\na,cat,bulk\n", BULK),
        ("id,label,source\na,cat,person\nb,cat,model\n", IMPORTED),
        ("id,label,source,verified\na,cat,person,no\n", IMPORTED),
        ("id;label;source;verified\na;cat;person;WAHR\n", COPIED),
        ("id,rank,score,label,skip\na,1,0.5,cat,\n", PICKED),
        ("id,rank,score,label,skip\nb,1,0.5,,\na,,,cat,\n", IMPORTED),
        ("id,label,confidence,source,novelty\na,cat,1,person,0\n", IMPORTED),
        (f"{RESULT_HEADER}\na,cat,1,person,0,\n", IMPORTED),
        (f"{RESULT_HEADER}\na,cat,0.8,person,0,cat\n", PICKED),
        (f"{RESULT_HEADER}\na,cat,0.2,model,0,\n", PICKED),
        (f"{RESULT_HEADER},verified,original_label\na,cat,0.2,person,0,,no,\n", PICKED),
        (f"{RESULT_HEADER},verified,original_label\na,cat,1,person,0,,no,\n", IMPORTED),
    ],
)
def test_method_follows_from_the_columns(tmp_path, text, expected):
    assert read_texts(tmp_path, text).methods == {"a": expected}


def test_invalid_verified_cell_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="row 2: verified is 'maybe'"):
        read_texts(tmp_path, "id,label,source,verified\na,cat,person,maybe\n")


def test_highest_priority_method_is_kept_with_its_source(tmp_path):
    merger = read_texts(
        tmp_path,
        "id,label,skip\na,cat,\nb,cat,\nc,cat,\n",
        "id,label,source,verified,skip\na,cat,person,yes,\nb,cat,bulk,,\nd,,,,yes\n",
        "id,label,source\na,cat,bulk\nc,cat,\n",
    )
    assert merger.methods == {"a": COPIED, "b": BULK, "c": IMPORTED}
    names = {item_id: Path(source).name for item_id, source in merger.sources.items()}
    assert names == {"a": "1.csv", "b": "1.csv", "c": "0.csv", "d": "1.csv"}


@pytest.mark.parametrize(
    ("text", "expected_answers", "warning_count"),
    [
        ("id,label,skip\na,cat,\nb,cat,\nc,cat,\n", "ab", 0),
        ("id,label\na,cat\nb,cat\nc,\n", "ab", 0),
        ("id,label,notes\na,cat,blurred\n", "a", 0),
        ("id,label\nc,cat\n", "", 0),
        ("id,label\na,cat\nb,cat\nc,cat\n", "", 1),
        ("id,label,skip\na,cat,\nb,cat,\nc,cat,\nd,cat,\ne,cat,\n", "", 1),
        ("id,label,source\na,cat,bulk\n", "", 1),
        ("id,label,skip,source,verified\na,cat,,person,no\n", "", 1),
    ],
)
def test_only_a_draws_file_answers_draws(tmp_path, caplog, text, expected_answers, warning_count):
    methods = read_texts(tmp_path, text, drawn="ab").methods
    assert {item_id for item_id, method in methods.items() if method in (PICKED, COPIED)} == set(
        expected_answers
    )
    assert caplog.text.count("do not count as answers") == warning_count


def test_only_an_answer_to_a_draw_overrides_another_label(tmp_path):
    inherited = "id,label\na,cat\nb,cat\n"
    assert read_texts(tmp_path, inherited, "id,label\na,dog\n", drawn="a").labels == {"a": "dog", "b": "cat"}
    with pytest.raises(InvalidInputError, match="'a' has two labels"):
        read_texts(tmp_path, inherited, "id,label,source\na,dog,person\n")
    with pytest.raises(InvalidInputError, match="'a' has two labels"):
        read_texts(tmp_path, "id,label\na,cat\n", "id,label\na,dog\n", drawn="a")


@pytest.mark.parametrize("box", [None, Box(0, 0, 1, 1)], ids=["images", "regions"])
def test_job_file_keeps_methods_and_rejections_of_unchanged_items(tmp_path, caplog, box):
    suffix = f"#xywh={box}" if box else ""

    def create_item(name, label, method, *, rejected=(), skipped=False):
        digest = compute_region_digest(hashlib.sha256(name.encode()).digest(), box)
        fields = name + suffix, label, method, method == AUDITED, [*rejected], skipped, False, digest, False
        return PoolItem(*fields, labels=[label] * bool(label), is_complete=bool(label))

    items = [
        create_item("a", "nan", AUDITED),
        create_item("b", "7.0", BULK),
        create_item("c", "cat", IMPORTED),
        create_item("d", "", "", rejected=["cat"], skipped=True),
        create_item("e", "cat", AUDITED, rejected=["dog"]),
        create_item("absent", "cat", AUDITED),
    ]
    image_paths = {name: tmp_path / name for name in "abcde"}
    for name, path in image_paths.items():
        path.write_text("replaced" if name == "e" else name)
    (job_path := tmp_path / "old.fewpick").touch()
    merger = LabelMerger({name + suffix for name in image_paths}, read_job={job_path: items}.__getitem__)
    read_labels([job_path], merger, image_paths)
    assert {i[0]: (label, merger.methods[i]) for i, label in merger.labels.items()} == {
        "a": ("nan", COPIED),
        "b": ("7.0", BULK),
        "c": ("cat", IMPORTED),
    }
    assert (merger.rejections, merger.skipped) == ({"d" + suffix: ["cat"]}, {"d" + suffix})
    assert merger.sources == {name + suffix: str(job_path) for name in "abcd"}
    assert "left out 1 of its images that have different content" in caplog.text
    assert "left out 1 of its images that are not in the directory" in caplog.text
