"""Tests of matching decorated names, other machines' paths, and names that several directories share."""

import pytest

from sdk.core.errors import InvalidInputError

ROBOFLOW_SUFFIX = "_jpg.rf." + "0123456789abcdef" * 2
LINES = {"train": "0 .25 .25 .1 .1", "val": "0 .75 .75 .1 .1"}
TRAIN_BOX, VAL_BOX = "#xywh=40,20,20,10", "#xywh=140,70,20,10"


def create_coco(name, x):
    return {"images": [{"id": 1, "file_name": name}], "annotations": [{"image_id": 1, "bbox": [x, 0, 9, 9]}]}


@pytest.mark.parametrize(
    "name",
    [
        "D:\\backup 2026\\site\\part (3).jpg",
        "\\\\server\\share\\site\\part (3).jpg",
        "/mnt/elsewhere/site/PART (3).JPG",
        f"part-3-{ROBOFLOW_SUFFIX}.jpg",
        "0a1b2c3d__part_3.jpg",
        "/data/upload/2/part_3_Xy7Kp2Q.jpg",
    ],
)
def test_foreign_or_decorated_name_finds_its_image(dataset, name):
    dataset.write_images("images/site/part (3).jpg")
    assert dataset.read_labels(dataset.write_file("t.csv", f"id,label\n{name},cat\n")).labels == {
        "site/part (3).jpg": "cat"
    }


def test_original_name_finds_a_decorated_image(dataset):
    dataset.write_images(f"images/d{ROBOFLOW_SUFFIX}.jpg")
    assert list(dataset.read_labels(dataset.write_file("t.csv", "id,label\nd.jpg,cat\n")).labels) == [
        f"d{ROBOFLOW_SUFFIX}.jpg"
    ]


def test_foreign_paths_of_another_directory_are_left_out(dataset, caplog):
    dataset.write_images("south/1.jpg")
    name = dataset.write_file("t.csv", "id,label\nD:/s/north/1.jpg,deer\nD:/s/south/1.jpg,\n")
    assert dataset.read_labels(name, images="south").labels == {}
    assert "left out 'D:/s/north/1.jpg'" in caplog.text
    dataset.write_images("renamed/1.jpg")
    dataset.write_file(name, "id,label\nD:/s/east/1.jpg,deer\nD:/s/west/1.jpg,\n")
    with pytest.raises(
        InvalidInputError, match=r"'1.jpg' could be the image of that name in 'east' or in 'west'"
    ):
        dataset.read_labels(name, images="renamed")


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_splits_that_share_stems_stay_apart(dataset, layout):
    for split, line in LINES.items():
        directories = (f"set/{layout.format(kind=kind, split=split)}" for kind in ("images", "labels"))
        image_directory, label_directory = directories
        dataset.write_images(f"{image_directory}/1.jpg", f"{image_directory}/2.jpg")
        dataset.write_file(f"{label_directory}/{1 if split == 'train' else 2}.txt", line)
    train, val = (layout.format(kind="images", split=split) for split in LINES)
    assert list(dataset.read_box_labels("set", images=f"set/{train}").labels) == ["1.jpg" + TRAIN_BOX]
    assert list(dataset.read_box_labels("set", images="set").labels) == [
        f"{train}/1.jpg{TRAIN_BOX}",
        f"{val}/2.jpg{VAL_BOX}",
    ]
    with pytest.raises(InvalidInputError, match="not in the directory"):
        dataset.read_box_labels(f"set/{val.replace('images', 'labels')}", images=f"set/{train}")


def test_cameras_that_share_stems_stay_apart(dataset):
    for camera, line in zip(("east", "west"), LINES.values(), strict=True):
        dataset.write_images(f"frames/{camera}/1.jpg")
        dataset.write_file(f"boxes/{camera}/1.txt", line)
    assert list(dataset.read_box_labels("boxes", images="frames/west").labels) == ["1.jpg" + VAL_BOX]


def test_coco_files_name_their_splits(dataset):
    for x, split in enumerate(("train2017", "val2017")):
        dataset.write_images(f"set/{split}/1.jpg")
        dataset.write_file(f"annotations/instances_{split}.json", create_coco("1.jpg", x))
    both = dataset.read_box_labels("annotations", images="set").item_ids
    assert list(both) == ["train2017/1.jpg#xywh=0,0,9,9", "val2017/1.jpg#xywh=1,0,9,9"]
    assert list(dataset.read_box_labels("annotations", images="set/val2017").item_ids) == [
        "1.jpg#xywh=1,0,9,9"
    ]


def test_boxes_of_augmented_copies_are_left_out(dataset, caplog):
    for stem in (f"a{ROBOFLOW_SUFFIX}", f"b{ROBOFLOW_SUFFIX}", f"b{ROBOFLOW_SUFFIX[:-1]}0"):
        dataset.write_file(f"labels/{stem}.txt", LINES["train"])
    assert list(dataset.read_box_labels("labels").labels) == ["a.jpg" + TRAIN_BOX]
    assert "left out the boxes of 'b.jpg', which are on several augmented copies" in caplog.text
