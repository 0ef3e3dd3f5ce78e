"""Tests of the regions that each tool's shapes give, on images of 200 x 100 pixels."""

import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.client import PoolItem
from sdk.core.errors import InvalidInputError
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.readers.tools.geometry import bound_points, bound_rotated_box

REGION_ID = "a.jpg#xywh=60,20,40,60"
TRIANGLE = [[60, 20], [100, 50], [70, 80]]
SIZE = {"original_width": 200, "original_height": 100}


def create_cvat(shape):
    return f'<annotations><image id="0" name="a.jpg" width="200" height="100">{shape}</image></annotations>'


def create_coco(**fields):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 4, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 4, **fields}],
    }


def create_voc(shape):
    return f"<annotation><object><name>cat</name>{shape}</object></annotation>"


def create_corners(*values):
    return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*values)


def create_studio(*values):
    results = [{"id": "r", "value": value, **SIZE} for value in values]
    return [
        {"id": 1, "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"}, "annotations": [{"result": results}]}
    ]


def create_labelme(shape_type, points):
    shape = {"label": "cat", "shape_type": shape_type, "points": points}
    return {
        "imagePath": "..\\images\\a.jpg",
        "imageWidth": 200,
        "imageHeight": 100,
        "flags": {},
        "shapes": [shape],
    }


def create_via(**shape):
    region = {"shape_attributes": shape, "region_attributes": {"animal": "cat"}}
    return {"a.jpg77": {"filename": "a.jpg", "size": 77, "regions": [region], "file_attributes": {}}}


def format_csv(*rows):
    csv.writer(file := io.StringIO()).writerows(rows)
    return file.getvalue()


STUDIO_BOX = {"x": 30, "y": 20, "width": 20, "height": 60, "rectanglelabels": ["cat"], **SIZE}
STUDIO_ROW = {"annotation_id": 1, "annotator": 1, "id": 5, "image": "/data/upload/1/0a1b2c3d-a.jpg"}
RELATIVE_BOX = {"label": "cat", "bounding_box": [0.3, 0.2, 0.2, 0.6]}
ROTATED_CVAT = create_cvat('<box label="cat" xtl="50" ytl="30" xbr="110" ybr="70" rotation="270"/>')
FILES = {
    "cvat_rotated.xml": ROTATED_CVAT,
    "cvat_polygon.xml": create_cvat('<polygon label="cat" points="60,20;100,50;70,80"/>'),
    "cvat_ellipse.xml": create_cvat('<ellipse label="cat" cx="80" cy="50" rx="30" ry="20" rotation="90"/>'),
    "cvat_mask.xml": create_cvat(
        '<mask label="cat" rle="0, 2400" left="60" top="20" width="40" height="60"/>'
    ),
    "cvat_skeleton.xml": create_cvat(
        '<skeleton label="cat"><points points="60,20"/><points points="100,80"/>'
        '<points points="1,1" outside="1"/></skeleton>'
    ),
    "cvat_track.xml": '<annotations><image id="3" name="a.jpg"/><track id="0" label="cat">'
    '<box frame="3" outside="0" xtl="60" ytl="20" xbr="100" ybr="80"/>'
    '<box frame="4" outside="1" xtl="0" ytl="0" xbr="9" ybr="9"/></track></annotations>',
    "coco_rotated.json": create_coco(bbox=[50, 30, 60, 40], attributes={"occluded": False, "rotation": 90.0}),
    "coco_polygon.json": create_coco(bbox=[], segmentation=[[60, 20, 100, 50, 70, 80]]),
    "coco_fractions.json": create_coco(bbox=[0.3, 0.2, 0.2, 0.6]),
    "voc/a.xml": create_voc(create_corners(61, 21, 100, 80)),
    "voc_rotated/a.xml": create_voc(
        f"<robndbox><cx>80</cx><cy>50</cy><w>60</w><h>40</h><angle>{math.pi / 2}</angle></robndbox>"
    ),
    "studio.json": create_studio(STUDIO_BOX),
    "studio_rotated.json": create_studio(STUDIO_BOX | {"x": 50, "width": 30, "height": 40, "rotation": 90}),
    "studio_separate_labels.json": create_studio(
        {"x": 30, "y": 20, "width": 20, "height": 60}, {"x": 30, "y": 20, "labels": ["cat"]}
    ),
    "studio_ellipse.json": create_studio(
        {"x": 40, "y": 50, "radiusX": 10, "radiusY": 30, "ellipselabels": ["cat"]}
    ),
    "studio_polygon.json": create_studio(
        {"points": [[x / 2, y] for x, y in TRIANGLE], "polygonlabels": ["cat"]}
    ),
    "studio_min.json": [STUDIO_ROW | {"label": [STUDIO_BOX]}],
    "studio.csv": format_csv([*STUDIO_ROW, "box"], [*STUDIO_ROW.values(), json.dumps([STUDIO_BOX])]),
    "labelme/a.json": create_labelme("rectangle", [[100, 20], [60, 80]]),
    "labelme_renamed/x.json": create_labelme("polygon", TRIANGLE),
    "via.json": create_via(name="rect", x=60, y=20, width=40, height=60),
    "via_project.json": {
        "_via_img_metadata": create_via(name="ellipse", cx=80, cy=50, rx=30, ry=20, theta=1.571)
    },
    "via.csv": format_csv(
        ["filename", "file_size", "file_attributes", "region_shape_attributes", "region_attributes"],
        [
            "a.jpg",
            7,
            "{}",
            '{"name":"polygon","all_points_x":[60,100,70],"all_points_y":[20,50,80]}',
            '{"k":"cat"}',
        ],
        ["b.jpg", 7, "{}", "{}", "{}"],
    ),
    "via_3.json": {
        "file": {"1": {"fname": "a.jpg"}},
        "view": {"2": {"fid_list": ["1"]}},
        "attribute": {"5": {"aname": "animal", "options": {"0": "cat"}}},
        "metadata": {"2_x": {"vid": "2", "xy": [2, 60, 20, 40, 60], "av": {"5": "0"}}},
    },
    "fiftyone/labels.json": {
        "classes": ["dog", "cat"],
        "labels": {"a": [RELATIVE_BOX | {"label": 1}], "b": None},
    },
    "fiftyone/samples.json": {
        "samples": [
            {"filepath": "/home/x/data/a.jpg", "gt": {"_cls": "Detections", "detections": [RELATIVE_BOX]}}
        ]
    },
    "createml.json": [
        {
            "image": "a.jpg",
            "annotations": [{"label": "cat", "coordinates": {"x": 80, "y": 50, "width": 40, "height": 60}}],
        }
    ],
    "declared_size.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,400,200,cat,120,40,200,160\n",
    "box_size.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,60,cat,60,20,100,80\n",
    "centres.csv": "image,class,x_center,y_center,w,h\na.jpg,cat,0.4,0.5,0.2,0.6\n",
    "quadrilateral.csv": "image,x1,y1,x2,y2,x3,y3,x4,y4,class\na.jpg,80,20,100,50,80,80,60,50,cat\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_shape_gives_its_bounding_box(dataset, name):
    dataset.write_file(name, FILES[name])
    assert dataset.read_box_labels(name.partition("/")[0]).labels == {REGION_ID: "cat"}


@pytest.mark.parametrize(
    "name", ["cvat_polygon.xml", "studio.json", "studio_min.json", "studio.csv", "via.csv", "labelme/a.json"]
)
def test_shapes_without_the_boxes_option_are_refused(dataset, name):
    dataset.write_file(name, FILES[name])
    with pytest.raises(InvalidInputError, match="give it to --boxes too"):
        dataset.read_labels(name.partition("/")[0])


def test_circle_is_its_centre_and_a_point_on_it(dataset):
    name = dataset.write_file("a.json", create_labelme("circle", [[50, 50], [56, 58]]))
    assert dataset.read_box_labels(name).labels == {"a.jpg#xywh=40,40,20,20": "cat"}


def test_point_is_counted(dataset, caplog):
    name = dataset.write_file("p.xml", ROTATED_CVAT.replace("<box", '<points label="eye" points="5,5"/><box'))
    assert dataset.read_box_labels(name).labels == {REGION_ID: "cat"}
    assert caplog.text.count("left out a shape that has no bounding box, such as a point (1 in all)") == 1


def test_rotation_in_a_table_is_refused(dataset):
    with pytest.raises(InvalidInputError, match="row 2: a table does not state a rotation's unit"):
        dataset.read_box_labels(dataset.write_file("t.csv", "id,x,y,w,h,angle\na.jpg,1,1,9,9,0.5\n"))


@pytest.mark.parametrize(
    ("line", "settings", "is_prediction"),
    [
        ("0 .4 .5 .2 .6 .35 .3 2 .45 .7 1 0 0 0", None, False),
        ("0 .4 .5 .2 .6 .35 .3 .45 .7", "kpt_shape: [2, 2]", False),
        ("0 .4 .5 .2 .6 .35 .3 .9 .45 .7 .8 .75", "kpt_shape: [2, 3]", True),
        ("0 .4 .5 .2 .6 17", "", False),
        ("0 .4 .5 .2 .6 .91", "", True),
        ("0 .4 .5 .2 .6 .91 1", "", True),
        ("0 .3 .2 .5 .5 .35 .8", "", False),
        ("0 .3 .2 .5 .5 .35 .8 .91", "", True),
        ("0 .3 .2 .5 .5 .35 .8 .91 12", "", True),
        ("0 .4 .2 .5 .5 .4 .8 .3 .5", None, False),
    ],
)
def test_yolo_line_is_a_box_pose_track_or_polygon(dataset, line, settings, is_prediction):
    dataset.write_file("labels/a.txt", line)
    dataset.write_file(
        *(("labels/classes.txt", "cat") if settings is None else ("data.yaml", f"names: [cat]\n{settings}"))
    )
    merger = dataset.read_box_labels("data.yaml" if settings else "labels")
    assert list(merger.item_ids) == [REGION_ID]
    assert merger.labels == ({} if is_prediction else {REGION_ID: "cat"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .4 .5 .2 .6 .35 .3 .45 .7", "could be a polygon, or a box with keypoints"),
        ("0 80 50 40 60", "80 is not a fraction"),
        ("0 .4 .5 .2 .6 1.57", "not a confidence and a track id"),
        ("0 .4 .5", "not a class and at least four numbers"),
    ],
)
def test_ambiguous_yolo_line_is_refused(dataset, line, message):
    dataset.write_file("labels/a.txt", line)
    with pytest.raises(InvalidInputError, match=f"a.txt, line 1.* {message}"):
        dataset.read_box_labels("labels")


@pytest.mark.parametrize(
    ("name", "content", "former_id"),
    [
        ("cvat.xml", ROTATED_CVAT, "a.jpg#xywh=50,30,60,40"),
        ("a.xml", FILES["voc/a.xml"], "a.jpg#xywh=61,21,39,59"),
        ("t.csv", FILES["declared_size.csv"], "a.jpg#xywh=120,40,80,60"),
        ("a.txt", "cat .4 .5 .2 .6 .4 .5 2", "a.jpg#xywh=40,50,40,10"),
    ],
)
def test_former_id_of_a_moved_box_still_finds_it(dataset, name, content, former_id):
    dataset.write_file(name, content)
    old_labels = dataset.write_file("old.csv", f'id,label\n"{former_id}",dog\n')
    assert dataset.read_labels(old_labels, boxes=name).labels == {REGION_ID: "dog"}
    item = PoolItem(former_id, "dog", "picked", True, [], False, False, b"", False, {}, ["dog"], True)
    old_job = dataset.write_file("old.fewpick", "")
    assert dataset.read_labels(old_job, boxes=name, read_job=lambda _: [item]).labels == {REGION_ID: "dog"}
    if name.endswith(".xml"):
        stored_job = LabelMerger([former_id], dataset.root / "images")
        read_labels([dataset.root / name], stored_job, {"a.jpg": dataset.root / "images/a.jpg"})
        assert stored_job.labels == {former_id: "cat"}


@given(st.tuples(*[st.integers(1, 99)] * 4), st.integers(-360, 360), st.booleans())
def test_rotated_box_is_bounded_by_its_rotated_corners(box, degrees, about_corner):
    x, y, width, height = box
    pivot = complex(x, y) + (0 if about_corner else complex(width, height) / 2)
    rotor = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    corners = [pivot + (complex(x + dx, y + dy) - pivot) * rotor for dx in (0, width) for dy in (0, height)]
    expected = bound_points((corner.real, corner.imag) for corner in corners)
    assert bound_rotated_box(box, degrees, about_corner=about_corner) == pytest.approx(expected, abs=1e-6)
