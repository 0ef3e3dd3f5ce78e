"""Tests of the labels and metadata of whole images in other tools' files."""

import numpy as np
import openpyxl
import pytest
from PIL import Image

from sdk.core.errors import InvalidInputError

EXPECTED_LABELS = {"a.jpg": "cat", "b.jpg": "sea lion"}
ROBOFLOW_HASH = "0123456789abcdef" * 2
SOURCES = {
    "list.txt": {"list.txt": "a.jpg cat\n\n./b.jpg   sea lion\n"},
    "header.txt": {"header.txt": "path label\na.jpg cat\nb.jpg sea lion\n"},
    "stems.txt": {"stems.txt": "# split 1\na cat\nb sea lion\n"},
    "labelme": {
        f"labelme/{name[0]}.json": {"imagePath": name, "shapes": [], "flags": {"dog": False, label: True}}
        for name, label in EXPECTED_LABELS.items()
    },
    "via.json": {
        "via.json": {
            name + "9": {
                "filename": name,
                "regions": {},
                "file_attributes": {"class": {label: True}, "by": "x"},
            }
            for name, label in EXPECTED_LABELS.items()
        }
    },
    "fiftyone": {
        "fiftyone/labels.json": {"classes": ["sea lion", "cat"], "labels": {"a": 1.0, "b": "0", "c": None}}
    },
    "roboflow": {
        f"roboflow/{split}/_classes.csv": f"filename, cat, sea lion\n"
        f"{stem}_jpg.rf.{ROBOFLOW_HASH}.jpg, {cells}\n"
        for split, stem, cells in (("train", "a", "1, 0"), ("valid", "b", "0, 1"))
    },
    "taxonomy.csv": {
        "taxonomy.csv": 'id,kind\na.jpg,"[{""taxonomy"": [[""pet"", ""cat""]]}]"\nb.jpg,sea lion\n'
    },
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_labels(dataset, name):
    for path, content in SOURCES[name].items():
        dataset.write_file(path, content)
    assert dataset.read_labels(name).labels == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,label\na.jpg,"{""bbox"": [1, 2, 3, 4]}"\n', "is structured data, not a class"),
        ("id,label\na.jpg,\"[{'x': 1, 'y'\"\n", "is structured data, not a class"),
        ("a.jpg masks/a.png\nb.jpg masks/b.png\n", "'masks/a.png' is an image, such as a mask"),
        ("image,mask\na.jpg,a_m.png\n", "no column holds labels"),
        ("ImageId,EncodedPixels\na.jpg,1 3 10 5\n", "no column holds labels"),
        ("a.jpg 0 1 0\nb.jpg 1 0 0\n", "row 1: '0 1 0' is not a class"),
    ],
)
@pytest.mark.parametrize("multi_label", [False, True])
def test_data_in_a_cell_is_no_class(dataset, text, message, multi_label):
    with pytest.raises(InvalidInputError, match=message):
        dataset.read_labels(dataset.write_file("t.txt", text), multi_label=multi_label)


def test_hidden_sheet_is_named_and_skipped(dataset, caplog):
    workbook = openpyxl.Workbook()
    for sheet, name in ((workbook.create_sheet("draft", 0), "a.jpg"), (workbook["Sheet"], "b.jpg")):
        sheet.append(["id", "label"])
        sheet.append([name, "cat"])
    workbook.active = 1
    workbook["draft"].sheet_state = "veryHidden"
    workbook.save(dataset.root / "t.xlsx")
    assert dataset.read_labels("t.xlsx").labels == {"b.jpg": "cat"}
    assert "skipped the sheet 'draft', which is hidden" in caplog.text


@pytest.mark.parametrize("mask_name", ["ground_truth/dent/1_mask.png", "masks/1.png", "test/dent/1_gt.png"])
def test_masks_are_not_labelled_but_a_class_may_be_called_mask(dataset, mask_name, caplog):
    rng, mask = np.random.default_rng(0), np.zeros((40, 40), np.uint8)
    mask[10:20, 10:20] = 255
    for name in ("train/good/1.png", "test/dent/1.png", "test/mask/1.png", mask_name):
        (path := dataset.root / "parts" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask if name == mask_name else rng.integers(0, 255, (40, 40), np.uint8)).save(path)
    labels = dataset.read_labels("parts", images="parts").labels
    assert labels == {"train/good/1.png": "good", "test/dent/1.png": "dent", "test/mask/1.png": "mask"}
    assert f"{mask_name!r} is a segmentation mask" in caplog.text


def test_other_files_do_not_stop_class_directories(dataset, caplog):
    dataset.write_images("set/cat/1.jpg", "set/dog/2.jpg")
    dataset.write_file("set/image_class_labels.txt", "1 1\n2 2\n")
    assert dataset.read_labels("set", images="set").labels == {"cat/1.jpg": "cat", "dog/2.jpg": "dog"}
    assert "reading only the class directories" in caplog.text


def test_timelapse_joins_the_directory_and_gives_metadata(dataset, caplog):
    dataset.write_images("survey/north/1.jpg", "survey/south/1.jpg")
    header = "RootFolder,File,RelativePath,DateTime,DeleteFlag,Species\n"
    rows = "survey,1.jpg,north,2026-05-01 06:30:00,false,deer\nsurvey,1.jpg,south,2026-05-02 07:00:00,true,"
    merger = dataset.read_labels(dataset.write_file("t.csv", header + rows + "fox"), images="survey")
    assert merger.labels == {"north/1.jpg": "deer", "south/1.jpg": "fox"}
    assert merger.metadata["south/1.jpg"] == {
        "RelativePath": "south",
        "time": "2026-05-02T07:00:00",
        "DeleteFlag": True,
    }
    assert dataset.read_labels("t.csv", images="survey/south").labels == {"1.jpg": "fox"}
    assert dataset.read_labels(dataset.write_file("t.csv", header + rows), images="survey/south").labels == {}
    assert "left out 'north/1.jpg', which is not in the directory" in caplog.text


def test_directory_column_keeps_another_directorys_labels_out(dataset):
    dataset.write_images("survey/north/1.jpg", "survey/south/1.jpg")
    name = dataset.write_file("t.csv", "folder,file,species\nnorth,1.jpg,deer\n")
    assert dataset.read_labels(name, images="survey").labels == {"north/1.jpg": "deer"}
    with pytest.raises(InvalidInputError, match="not in the directory"):
        dataset.read_labels(name, images="survey/south")


def test_coco_camera_traps_labels_images_with_or_without_boxes(dataset):
    images = [
        {
            "id": stem,
            "file_name": f"{stem}.jpg",
            "location": 7,
            "seq_id": "s1",
            "datetime": "2026:05:01 06:30:00",
        }
        for stem in "abc"
    ]
    annotations = [
        {"image_id": "a", "category_id": 0},
        {"image_id": "b", "category_id": 1, "bbox": [0, 0, 9, 9]},
    ]
    categories = [{"id": 0, "name": "empty"}, {"id": 1, "name": "fox"}]
    name = dataset.write_file(
        "s.json", {"images": images, "annotations": annotations, "categories": categories}
    )
    merger = dataset.read_labels(name)
    assert merger.labels == {"a.jpg": "empty", "b.jpg": "fox"}
    expected = {"location": 7, "seq_id": "s1", "time": "2026-05-01T06:30:00"}
    assert (
        merger.metadata["c.jpg"] == dataset.read_box_labels(name).metadata["b.jpg#xywh=0,0,9,9"] == expected
    )
    assert dataset.read_labels(metadata=[name]).metadata == merger.metadata


@pytest.mark.parametrize("source", ["package", "package/datapackage.json", "package/observations.csv"])
def test_camtrap_dp_labels_events_and_single_files(dataset, source, caplog):
    dataset.write_images("images/d.jpg")
    tables = {
        "deployments": "deploymentID,locationName,latitude\nd1,Pond,51.5\n",
        "media": "mediaID,deploymentID,timestamp,filePath,fileName\n"
        + "".join(
            f"m{n},d1,2026-05-01T06:30:0{n}+02:00,https://x.example/{n},{s}.jpg\n"
            for n, s in enumerate("abcd")
        ),
        "observations": "deploymentID,mediaID,eventID,eventStart,eventEnd,observationType,scientificName,"
        "classificationMethod,classificationProbability,bboxX,bboxY,bboxWidth,bboxHeight\n"
        "d1,,e1,2026-05-01T04:30:00Z,2026-05-01T04:30:02Z,animal,Sus scrofa,human,0.9,,,,\n"
        "d1,m2,e1,,,blank,NA,human,,,,,\n"
        "d1,m3,e2,,,animal,Meles meles,machine,0.7,0,0,0.5,0.5\n"
        "d1,m3,e2,,,unclassified,,,,,,,\n",
    }
    for name, text in tables.items():
        dataset.write_file(f"package/{name}.csv", text)
    dataset.write_file(
        "package/datapackage.json", {"resources": [{"name": n, "path": f"{n}.csv"} for n in tables]}
    )
    merger = dataset.read_labels(source)
    assert merger.labels == {"a.jpg": "Sus scrofa", "b.jpg": "Sus scrofa", "c.jpg": "blank"}
    assert merger.metadata["b.jpg"] == {
        "deploymentID": "d1",
        "time": "2026-05-01T06:30:01+02:00",
        "locationName": "Pond",
        "latitude": 51.5,
        "eventID": "e1",
    }
    assert "left out 1 observations that are unclassified" in caplog.text
    assert dataset.read_box_labels(source).metadata["d.jpg#xywh=0,0,100,50"]["hint"] == "Meles meles"
