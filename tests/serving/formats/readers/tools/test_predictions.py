"""Tests that another model's output becomes a hint, and never a label."""

import io
import json
import os
import time

import pytest

from sdk.imaging.discovery import find_images
from serving.formats.schema import ResultRow
from serving.formats.writers.results import write_results


def create_choices(label):
    return [{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}]


def create_coco(*annotations):
    return {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in "ab"],
        "categories": [{"id": name, "name": name} for name in ("cat", "dog")],
        "annotations": [
            {"image_id": image, "category_id": label, **fields}
            for image, label, fields in zip("ab", ("cat", "dog"), annotations, strict=True)
        ],
    }


def create_cvat(tag, source):
    element = (
        '<image name="{}.jpg"><' + tag + ' label="{}" source="{}" xtl="0" ytl="0" xbr="9" ybr="9"/></image>'
    )
    images = element.format("a", "cat", "semi-auto") + element.format("b", "dog", source)
    return f"<annotations>{images}</annotations>"


BOX = {"bbox": [0, 0, 9, 9]}
IMAGE_FILES = {
    "status.csv": "file,class,review_status\na.jpg,cat,checked\nb.jpg,dog,Predicted\n",
    "source.csv": "file,label,source\na.jpg,cat,manual\nb.jpg,dog,auto\n",
    "score.csv": "file,class,confidence\na.jpg,cat,\nb.jpg,dog,87%\n",
    "vouched.csv": "file,class,score,source\na.jpg,cat,0.9,person\nb.jpg,dog,0.5,\n",
    "columns.csv": "file,species,prediction,score\na.jpg,cat,dog,0.9\nb.jpg,,dog,0.5\n",
    "ecotaxa.tsv": "img_file_name\tobject_id\tobject_annotation_status\tobject_annotation_category\n"
    "[t]\t[t]\t[t]\t[t]\na.jpg\tt1\tvalidated\tcat\nb.jpg\tt2\tpredicted\tdog\n",
    "coco.json": create_coco({}, {"score": 0.5}),
    "cvat.xml": create_cvat("tag", "auto"),
    "studio.json": [
        {"data": {"image": "a.jpg"}, "annotations": [{"result": create_choices("cat")}], "predictions": [7]},
        {"data": {"image": "b.jpg"}, "annotations": [], "predictions": [{"result": create_choices("dog")}]},
    ],
    "fiftyone.json": {"classes": None, "labels": {"a": "cat", "b": {"label": "dog", "confidence": 0.5}}},
    "samples.json": {
        "samples": [
            {"filepath": "a.jpg", "kind": {"_cls": "Classification", "label": "cat"}},
            {"filepath": "b.jpg", "guess": {"_cls": "Classification", "label": "dog", "confidence": 0.5}},
        ]
    },
}
BOX_FILES = {
    "coco.json": create_coco(BOX, BOX | {"score": 0.5}),
    "coco_attribute.json": create_coco(BOX, BOX | {"attributes": {"score": 0.5}}),
    "cvat.xml": create_cvat("box", "auto"),
    "cvat_import.xml": create_cvat("box", "file"),
    "table.csv": "id,score,class,x,y,w,h\na.jpg,,cat,0,0,9,9\nb.jpg,0.5,dog,0,0,9,9\n",
}


def get_hints(merger):
    return {item_id: values["hint"] for item_id, values in merger.metadata.items() if "hint" in values}


@pytest.mark.parametrize("name", IMAGE_FILES)
def test_prediction_for_an_image_is_a_counted_hint(dataset, name, caplog):
    merger = dataset.read_labels(dataset.write_file(name, IMAGE_FILES[name]))
    assert (merger.labels, get_hints(merger)) == ({"a.jpg": "cat"}, {"b.jpg": "dog"})
    assert "'dog' for 'b.jpg' is a model's prediction" in caplog.text
    assert dataset.read_labels(name, multi_label=True).tags.keys() == {"a.jpg"}


@pytest.mark.parametrize("name", BOX_FILES)
def test_prediction_for_a_box_is_a_hint(dataset, name):
    merger = dataset.read_box_labels(dataset.write_file(name, BOX_FILES[name]))
    assert (merger.labels, get_hints(merger)) == (
        {"a.jpg#xywh=0,0,9,9": "cat"},
        {"b.jpg#xywh=0,0,9,9": "dog"},
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ones.json", create_coco({"score": 1.0}, {"score": 1})),
        ("certainty.csv", "id,label,confidence\na.jpg,cat,1\nb.jpg,dog,4\n"),
        ("search.csv", "id,score,label\na.jpg,0.3,cat\nb.jpg,0.2,dog\n"),
        ("truth.csv", "id,true_class,confidence\na.jpg,cat,0.3\nb.jpg,dog,0.2\n"),
    ],
)
def test_score_that_is_not_a_models_confidence_in_the_label_keeps_it(dataset, name, content):
    assert dataset.read_labels(dataset.write_file(name, content)).labels == {"a.jpg": "cat", "b.jpg": "dog"}


def test_megadetector_gives_only_hints_and_reports_failures(dataset, caplog):
    detection = {"category": "1", "conf": 0.9, "bbox": [0, 0, 0.5, 0.5]}
    images = [
        {
            "file": "E:\\cards\\a.jpg",
            "detections": [detection | {"classifications": [["0", 0.1], ["1", 0.8]]}],
        },
        {"file": "E:\\cards\\b.jpg", "detections": [detection, detection | {"conf": 0.01}]},
        {"file": "E:\\cards\\c.jpg", "failure": "Failure image access"},
    ]
    categories = {
        "detection_categories": {"1": "animal"},
        "classification_categories": {"0": "elk", "1": "fox"},
    }
    merger = dataset.read_box_labels(dataset.write_file("md.json", {"images": images, **categories}))
    assert not merger.labels
    assert not merger.is_empty
    assert merger.metadata == {
        "a.jpg#xywh=0,0,100,50": {"hint": "fox", "hint_score": 0.8},
        "b.jpg#xywh=0,0,100,50": {"hint": "animal", "hint_score": 0.9},
    }
    assert "left out 1 detections with a confidence under 0.2" in caplog.text
    assert caplog.text.count("c.jpg': 'Failure image access'") == 1


def test_own_guesses_are_recognised_after_a_tool_drops_their_attributes(dataset):
    truth = dataset.write_file("truth.json", create_coco(BOX, BOX))
    os.utime(dataset.root / truth, (1e9, 1e9))
    ids = [f"{stem}.jpg#xywh=0,0,9,9" for stem in "abc"]
    rows = [
        ResultRow(ids[0], "cat", 1, "person", 0, ""),
        *(ResultRow(i, "dog", 0.9, "model", 0, "dog") for i in ids[1:]),
    ]
    write_results(file := io.StringIO(), rows, "coco", find_images(dataset.root / "images"))
    content = json.loads(file.getvalue())
    for annotation in content["annotations"]:
        del annotation["score"]
        annotation["attributes"] = {"occluded": False}
    content["annotations"][2]["category_id"] = 1
    os.utime(dataset.root / dataset.write_file("export.json", content), (time.time() + 60,) * 2)
    merger = dataset.read_box_labels("export.json")
    assert (merger.labels, get_hints(merger)) == ({ids[0]: "cat", ids[2]: "cat"}, {ids[1]: "dog"})
    assert dataset.read_box_labels(truth).labels == {ids[0]: "cat", ids[1]: "dog"}
