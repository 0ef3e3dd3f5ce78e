"""Tests of boxes and tiles as items, from other tools' files and through the API."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sdk.client import Region
from sdk.client.items import iter_item_batches
from sdk.core.errors import InvalidInputError
from sdk.imaging.regions import Box, compute_tiles
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.jobs.directory_listing import DirectoryListing
from tests.support.helpers import (
    SHAPES,
    capture_error,
    create_test_image,
    encode_image,
    parse_csv,
    run_fewpick,
    write_labels,
)

EXPECTED_LABELS = {"a.jpg#xywh=10,20,40,30": "cat", "a.jpg#xywh=100,0,100,50": "dog"}
VOC_OBJECT = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
VOC_OBJECT += "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"


def create_coco_text(*boxes, size=(200, 100), name="a.jpg"):
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": name, "width": size[0], "height": size[1]}],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
            "annotations": [{"image_id": 7, "category_id": n, "bbox": box} for n, box in enumerate(boxes, 1)],
        }
    )


def read_box_labels(tmp_path, files, source):
    """Write `files`, and return the labels in `source` for one image whose upright size is 200 x 100."""
    (exif := Image.Exif())[0x0112] = 6
    (tmp_path / "images").mkdir()
    Image.new("RGB", (100, 200)).save(tmp_path / "images/a.jpg", exif=exif)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    listing = DirectoryListing.from_directory(tmp_path / "images", tmp_path / source)
    merger = read_labels(
        [tmp_path / source],
        LabelMerger(listing.item_paths, listing.directory),
        listing.image_paths,
        tmp_path / source,
    )
    assert listing.item_paths.keys() == merger.labels.keys()
    return merger.labels


FILES_BY_FORMAT = {
    "COCO": {"b.json": create_coco_text([10.2, 19.9, 39.9, 30], [100, -5, 120, 55])},
    "COCO on a smaller copy": {"b.json": create_coco_text([5, 10, 20, 15], [50, 0, 50, 25], size=(100, 50))},
    "COCO on the unrotated pixels": {
        "b.json": create_coco_text([20, 150, 30, 40], [0, 0, 50, 100], size=(100, 200))
    },
    "VOC": {
        "b/a.xml": "<annotation><filename>old.jpg</filename>"
        f"{VOC_OBJECT.format('cat', 11, 21, 50, 50)}{VOC_OBJECT.format('dog', 101, 0, 200, 50)}</annotation>"
    },
    "YOLO": {"b/a.txt": "0 .15 .35 .2 .3\n\n1 .75 .25 .5 .5\n", "b/classes.txt": "cat\ndog\n"},
    "YOLO outlines": {
        "b/a.txt": "0 .05 .2 .25 .2 .1 .5\n1 .5 0 1 0 1 .5 .5 .5",
        "data.yaml": "names:\n  0: cat\n  1: dog\n",
    },
    "corners": {
        "b.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
        "a.jpg,200,100,cat,10,20,50,50\na.jpg,200,100,dog,100,0,200,50\n"
    },
    "sizes": {"b.csv": "Image;X;Y;W;H;Kind\na;10;20;40;30,0;cat\na;100;0;100;50;dog\na;;;;;\n"},
}


@pytest.mark.parametrize("files", FILES_BY_FORMAT.values(), ids=list(FILES_BY_FORMAT))
def test_every_format_gives_the_same_boxes_and_labels(tmp_path, files):
    assert read_box_labels(tmp_path, files, next(iter(files)).partition("/")[0]) == EXPECTED_LABELS


def test_box_outside_its_image_is_logged_and_left_out(tmp_path, caplog):
    assert (
        len(
            read_box_labels(
                tmp_path, {"b.json": create_coco_text([10, 20, 40, 30], [300, 0, 9, 9])}, "b.json"
            )
        )
        == 1
    )
    assert "the box 300,0,9,9 is outside its image of 200 x 100" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.json", create_coco_text([1, 1, 5, 5], name="z.jpg"), "not in the directory"),
        ("b.json", '{"images": [], "annotations": [{"bbox": [1], "image_id": 3}]}', "it lacks 3"),
        ("b.csv", "id,label\na.jpg,cat\n", "needs the columns"),
        ("b.xml", "<annotation>", "not valid XML"),
    ],
)
def test_invalid_box_file_error_names_the_cause(tmp_path, name, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_box_labels(tmp_path, {name: text}, name)


@given(st.tuples(st.integers(1, 300), st.integers(1, 300)), st.integers(16, 120))
def test_every_small_object_is_contained_in_some_tile(size, side):
    boxes = compute_tiles(size, side)
    assert all(box == box.clip_to_size(size) for box in boxes)
    for axis, length in enumerate(size):
        spans, object_size = {box.corners[axis::2] for box in boxes}, min(side // 4 - 1, length)
        assert all(
            any(a <= x and x + object_size <= b for a, b in spans) for x in range(length - object_size + 1)
        )


def test_region_embeds_as_its_crop_and_its_image_is_sent_once(client, pool):
    upright, boxes = create_test_image("cross", 3), [(0, 0, 50, 40), (30, 35, 60, 60)]
    (exif := Image.Exif())[0x0112] = 6
    data = encode_image(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    items = {"first": Region(data, boxes[0]), "whole": upright, "second": Region(data, boxes[1])}
    crops = [upright.crop(Box(*boxes[0]).corners), upright, upright.crop(Box(*boxes[1]).corners)]
    assert np.array_equal(client.embed(items), client.embed(crops))
    assert [item.image for batch in iter_item_batches(items.items(), 64, {}) for item in batch].count(
        data
    ) == 1
    result = pool.add(items | {"off": Region(data, (96, 0, 5, 5)), "flat": Region(data, (0, 0, 5, 0))})
    assert (result.added, result.failures.keys()) == (3, {"off", "flat"})
    assert "outside its image" in result.failures["off"]
    assert pool.add(items).unchanged == 3


@pytest.fixture
def montages(tmp_path):
    """Return a directory of four images with three shapes each, their box file, and each box's class."""
    truth = {}
    (tmp_path / "montages").mkdir()
    for number in range(4):
        montage = Image.new("RGB", (288, 96))
        for index, shape in enumerate(np.roll(SHAPES, number).tolist()):
            montage.paste(create_test_image(shape, number), (96 * index, 0))
            truth[f"{number}.png#xywh={96 * index},0,96,96"] = shape
        montage.save(tmp_path / f"montages/{number}.png")
    rows = [f"{item.replace('#xywh=', ',')},wrong" for item in truth]
    (tmp_path / "boxes.csv").write_text("\n".join(["image,x,y,width,height,class", *rows]))
    return tmp_path / "montages", tmp_path / "boxes.csv", truth


def test_boxes_are_classified_and_guesses_are_not_read_back_as_labels(montages, tmp_path):
    image_directory, boxes, truth = montages
    initial_labels = {item: shape for item, shape in truth.items() if item.startswith("0")}
    labels, results = write_labels(tmp_path / "labels.csv", initial_labels), tmp_path / "results.json"
    assert "give the same --boxes" in capture_error("classify", image_directory, "--labels", labels)
    outputs = "--out", results, "--sort-into", tmp_path / "sorted", "--job", tmp_path / "job.fewpick"
    run_fewpick("classify", image_directory, "--boxes", boxes, "--labels", labels, *outputs)
    assert len(list((tmp_path / "sorted/ring").glob("*.png"))) == 4
    for source in (results, tmp_path / "sorted"):
        reread_rows = parse_csv(
            run_fewpick("classify", image_directory, "--boxes", results, "--labels", source).stdout
        )
        assert {row["id"]: row["label"] for row in reread_rows} == truth
        assert {row["id"] for row in reread_rows if row["source"] == "person"} == initial_labels.keys()
    picks = parse_csv(
        run_fewpick("select", image_directory, "--job", tmp_path / "job.fewpick", "-n", 20).stdout
    )
    assert {row["id"] for row in picks} == truth.keys() - initial_labels.keys()


def test_tiles_give_results_by_tile_and_by_image(tmp_path):
    (tmp_path / "parts").mkdir()
    for number in range(6):
        part = create_test_image("stripes", 0, 180).crop((number, number, 168 + number, 168 + number))
        if number % 2:
            part.paste(create_test_image("ring", number, 68), (0, 0))
        part.save(tmp_path / f"parts/{number}.png")
    initial_labels = {
        f"{n}.png#xywh={box}": "plain" for n in (0, 1) for box in ("0,0,96,96", "72,72,96,96", "72,0,96,96")
    }
    labels = write_labels(tmp_path / "labels.csv", initial_labels | {"1.png#xywh=0,0,96,96": "ring"})
    run_fewpick(
        "classify", tmp_path / "parts", "--tiles", 96, "--labels", labels, "--out", tmp_path / "r.csv"
    )
    assert len(parse_csv((tmp_path / "r.csv").read_text())) == 24
    by_image = parse_csv((tmp_path / "r-by-image.csv").read_text())
    assert [(row["label"], row["source"]) for row in by_image] == [("plain", "model"), ("ring", "model")] * 3
