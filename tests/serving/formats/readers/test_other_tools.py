"""Tests of reading the label files that other tools and spreadsheets write."""

import json
import shutil

import openpyxl
import pytest

from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import find_images
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels

IMAGE_IDS = ["001.jpg", "002.jpg", "more/part (3).png", "vue d’été.jpg"]  # noqa: RUF001
EXPECTED_LABELS = {"001.jpg": "cat", "002.jpg": "dog"}


@pytest.fixture
def read_source(tmp_path):
    for name in IMAGE_IDS:
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    image_paths = find_images(tmp_path / "photos")

    def read_source(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return read_labels(
            [tmp_path / name], LabelMerger(image_paths, tmp_path / "photos", **options), image_paths
        )

    return read_source


def create_choices_result(question, *choices):
    return {"from_name": question, "type": "choices", "value": {"choices": choices}}


def create_task(name, *answers):
    annotations = [{"completed_by": n, "result": result} for n, result in enumerate(answers)]
    return {"id": 1, "data": {"image": f"/data/upload/3/0a1b2c3d-{name}"}, "annotations": annotations}


@pytest.mark.parametrize(
    "text",
    [
        "image_id,label\n001,cat\n002,dog\n",
        "Bild;Tierart\n001.JPG;cat\n002.jpg;dog\n",
        "id,breed\n1,cat\n2,dog\n",
        "id,filename,label\n2,001.jpg,cat\n1,002.jpg,dog\n",
        ",scan,width,kind\n0,photos/001.jpg,20,cat\n1,C:\\work\\Photos\\002.jpg,30,dog\n",
        "cat,001.jpg\ndog,002.jpg\n",
        "filename, Unlabeled, cat, dog\n001.jpg, 0, 1, 0\n002.jpg, 0, 0, 1\npart (3).png, 1, 0, 0\n",
        "image;cat;dog\n001;WAHR;FALSCH\n002;0.0;1.0\n",
        "id,labels\n001.jpg,['cat']\n002.jpg,dog\npart (3).png,[]\n",
        "id,label\n001.jpg,cat\n002.jpg,dog\npart (3),#N/A\nmore/part (3).png,NaN\n",
        "url,class\nhttps://example.com/a/001.jpg?key=1,cat\ns3://bucket/002.jpg,dog\n",
    ],
)
def test_id_and_label_columns_are_detected(read_source, text):
    assert read_source("labels.csv", text).labels == EXPECTED_LABELS


def test_metadata_files_workbooks_and_cvat_are_read(read_source, tmp_path):
    rows = [{"file_name": name, "label": label} for name, label in EXPECTED_LABELS.items()]
    (workbook := openpyxl.Workbook()).active.append(["Notes"])
    sheet = workbook.create_sheet("labels")
    for row in (["Week 3"], [], ["Picture", "Class"], [1, "cat"], ["002.jpg", "dog"], ["part (3)", "#N/A"]):
        sheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    tags = "".join(
        f'<image name="{name}"><tag label="{label}"/></image>' for name, label in EXPECTED_LABELS.items()
    )
    assert read_source("photos/metadata.jsonl", "\n".join(map(json.dumps, rows))).labels == EXPECTED_LABELS
    assert (
        read_source("list.json", rows).labels
        == read_source("map.json", EXPECTED_LABELS).labels
        == EXPECTED_LABELS
    )
    assert read_source("labels.xlsx").labels == EXPECTED_LABELS
    assert (
        read_source("cvat.xml", f'<annotations>{tags}<image name="x.jpg"/></annotations>').labels
        == EXPECTED_LABELS
    )
    assert read_source("photos/more/metadata.csv", "file_name,label\n../001.jpg,cat\n").labels == {
        "001.jpg": "cat"
    }


def test_flat_label_studio_exports_use_the_majority_and_match_upload_names(read_source):
    votes = [
        ("part_3.png", "cat"),
        ("part_3.png", "dog"),
        ("part_3.png", "cat"),
        ("vue_d%C3%A9t%C3%A9.jpg", "dog"),
    ]
    votes += [("001.jpg", "cat"), ("001.jpg", "dog")]
    rows = [
        {
            "annotation_id": n,
            "annotator": n,
            "kind": label,
            "id": 2,
            "image": create_task(name)["data"]["image"],
        }
        for n, (name, label) in enumerate(votes)
    ]
    text = "\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)])
    for merger in (read_source("min.json", rows), read_source("export.csv", text)):
        assert (merger.labels, merger.skipped) == ({IMAGE_IDS[2]: "cat", IMAGE_IDS[3]: "dog"}, {"001.jpg"})


def test_label_column_selects_among_several_questions(read_source):
    tasks = [
        create_task(
            "001.jpg", [create_choices_result("kind", "cat"), create_choices_result("quality", "sharp")]
        )
    ]
    with pytest.raises(InvalidInputError, match=r"'kind', 'quality'.*--label-column"):
        read_source("full.json", tasks)
    assert read_source("full.json", label_column="Kind").labels == {"001.jpg": "cat"}
    assert read_source("two.csv", "id,kind,quality\n001,cat,sharp\n", label_column="kind").labels == {
        "001.jpg": "cat"
    }
    with pytest.raises(InvalidInputError, match="no labels file has a column or a question 'colour'"):
        read_source("one.csv", "id,kind\n001,cat\n", label_column="colour")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,kind,colour\n001,cat,red\n", "any of 'kind', 'colour'; choose with --label-column"),
        ("a.csv", "id,cat,dog\n001,1,0\n002,1,1\n", "row 3: .*one class per item"),
        ("a.csv", "id,label\n001,cat\n002,dog\npart (3),cat|dog\n", "row 4: .*one class per item"),
        (
            "a.json",
            [create_task("001.jpg", [create_choices_result("kind", "cat", "dog")])],
            "one class per item",
        ),
        ("a.json", [{"image": "001.jpg", "kind": {"choices": ["cat", "dog"]}}], "one class per item"),
        (
            "a.xml",
            '<annotations><image name="1"><tag label="a"/><tag label="b"/></image></annotations>',
            "one class",
        ),
        ("a.csv", "0001x.jpg,cat\n002.jpg,dog\n", "row 1: the id '0001x.jpg' matches no image"),
        ("a.csv", "id,label\ntrain/001.jpg,cat\n", "matches no image"),
        ("a.json", {"images": [], "annotations": []}, "give it to --boxes too"),
        ("a.xlsx", "not a workbook", "is not a workbook"),
    ],
)
def test_invalid_label_file_error_names_the_cause(read_source, name, content, message):
    with pytest.raises(InvalidInputError, match=message):
        read_source(name, content)


@pytest.mark.parametrize(
    ("raw_labels", "classes", "expected"),
    [
        (["1", "1.0", "2"], [], ["1", "1", "2"]),
        (["1.0", "2.0", "2.0"], [], ["1", "2", "2"]),
        (["7", "007", "7.0"], [], ["007"] * 3),
        (["7", "8", "TRUE"], ["007", "true"], ["007", "8", "true"]),
        (["1.0", "1.1", "1.10"], [], ["1.0", "1.1", "1.10"]),
        (["None", "NA", "#1"], [], ["None", "NA", "#1"]),
    ],
)
def test_spellings_of_one_number_are_one_class(read_source, raw_labels, classes, expected):
    text = "id,label\n" + "\n".join(map(",".join, zip(IMAGE_IDS, raw_labels, strict=False)))
    assert list(read_source("a.csv", text, classes=classes).labels.values()) == expected


def test_localized_booleans_are_parsed(read_source):
    assert read_source("a.csv", "id;label;skip\n001;;WAHR\n002;dog;FALSCH\n").skipped == {"001.jpg"}


@pytest.mark.parametrize(
    ("directories", "labels"),
    [
        (["cat", "dog", "no_label"], EXPECTED_LABELS),
        (["cat", "dog", "_unlabeled"], EXPECTED_LABELS),
        (["train/cat", "valid/dog", "test"], EXPECTED_LABELS),
        (["export/Train/cat", "export/val/dog"], EXPECTED_LABELS),
        (["cat/indoors", "dog/outdoors"], EXPECTED_LABELS),
        (["train", "bus"], {"001.jpg": "train", "002.jpg": "bus"}),
        (["valid", "invalid"], {"001.jpg": "valid", "002.jpg": "invalid"}),
    ],
)
def test_split_and_unlabelled_directories_are_not_classes(read_source, tmp_path, directories, labels):
    for directory, name in zip(directories, IMAGE_IDS, strict=False):
        (class_directory := tmp_path / "classes" / directory).mkdir(parents=True)
        shutil.copy(tmp_path / "photos" / name, class_directory)
    assert read_source("classes").labels == labels


def test_splits_without_class_directories_are_refused(read_source, tmp_path):
    for split in ("train", "valid"):
        shutil.copytree(tmp_path / "photos/more", tmp_path / "classes" / split / "images")
    with pytest.raises(InvalidInputError, match="no class directories"):
        read_source("classes")
