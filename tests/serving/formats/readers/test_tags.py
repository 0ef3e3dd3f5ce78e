"""Tests of reading several labels for each item."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdk.api.requests import TagAnswer
from sdk.core.errors import InvalidInputError
from sdk.core.labels import IMPORTED, PICKED, normalize_label
from serving.formats.tags import format_tags, split_tags


def create_whole_answer(*tags):
    return TagAnswer(tags, (), True)


def create_task(name, *votes):
    results = ([{"from_name": "tags", "type": "choices", "value": {"choices": v}}] * bool(v) for v in votes)
    annotations = [{"completed_by": n, "result": result} for n, result in enumerate(results)]
    return {"id": 1, "data": {"image": f"/data/upload/1/0a1b2c3d-{name}"}, "annotations": annotations}


EXPECTED_TAGS = {"a.jpg": create_whole_answer("ferret", "lion"), "b.jpg": create_whole_answer("lion")}
SOURCES = {
    "semicolons.csv": "id,label\na.jpg,lion; ferret\nb.jpg,lion;\nc.jpg,\n",
    "bars.csv": "Image;Tags\na;lion|ferret\nb;lion\n",
    "commas.csv": 'id,labels\na.jpg,"lion, ferret"\nb.jpg,lion\nc.jpg,#N/A\n',
    "lists.csv": "id,label\na.jpg,\"['lion', 'ferret']\"\nb.jpg,\"('lion',)\"\n",
    "long.csv": "id,label\na.jpg,lion\nb.jpg,lion\na.jpg,ferret\n",
    "multi_hot.csv": "filename, lion, ferret\na.jpg, 1, 1\nb.jpg, 1, 0\nc.jpg,,\n",
    "ticks.csv": "file,lion,ferret,site\na.jpg,x,x,north\nb.jpg,x,,south\nc.jpg,,,south\n",
    "exponents.csv": "file,lion,ferret\na.jpg,1.0e+00,1.0e+00\nb.jpg,1.0e+00,0.0e+00\n",
    "signs.csv": "file,lion,ferret\na.jpg,1,1\nb.jpg,1,-1\n",
    "map.json": {"a.jpg": ["lion", "ferret"], "b.jpg": "lion"},
    "studio.json": [create_task("a.jpg", ["lion", "ferret"]), create_task("b.jpg", ["lion"])],
    "studio_min.json": [
        {"annotation_id": 1, "annotator": 1, "image": "a.jpg", "kind": {"choices": ["lion", "ferret"]}},
        {"annotation_id": 2, "annotator": 1, "image": "b.jpg", "kind": "lion"},
    ],
    "cvat.xml": '<annotations><image name="a.jpg"><tag label="lion"/><tag label="ferret"/></image>'
    '<image name="b.jpg"><tag label="lion"/></image><image name="c.jpg"/></annotations>',
    "coco.json": {
        "images": [{"id": n, "file_name": f"{name}.jpg"} for n, name in enumerate("abc")],
        "categories": [{"id": 0, "name": "lion"}, {"id": 1, "name": "ferret"}],
        "annotations": [
            {"image_id": image, "category_id": category, "bbox": [n, 0, 9, 9]}
            for n, (image, category) in enumerate([(0, 0), (0, 0), (0, 1), (1, 0)])
        ],
    },
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_tags(dataset, name):
    merger = dataset.read_labels(dataset.write_file(name, SOURCES[name]), multi_label=True)
    assert (merger.tags, merger.labels) == (EXPECTED_TAGS, {})
    assert merger.methods == dict.fromkeys(EXPECTED_TAGS, IMPORTED)


@pytest.mark.parametrize("name", sorted(SOURCES.keys() - {"commas.csv", "bars.csv"}))
def test_single_label_job_names_the_option(dataset, name):
    with pytest.raises(InvalidInputError, match=r"--multi-label"):
        dataset.read_labels(dataset.write_file(name, SOURCES[name]))


def test_image_in_several_class_directories_has_each_tag(dataset):
    (dataset.root / "images/b.jpg").write_bytes(b"other content")
    (dataset.root / "images/c.jpg").unlink()
    for tag, name in (("lion", "a.jpg"), ("ferret", "a.jpg"), ("lion", "b.jpg")):
        (dataset.root / "sorted" / tag).mkdir(parents=True, exist_ok=True)
        shutil.copy(dataset.root / "images" / name, dataset.root / "sorted" / tag)
    assert dataset.read_labels("sorted", multi_label=True).tags == EXPECTED_TAGS


def test_empty_box_file_means_no_tag(dataset):
    dataset.write_file("labels/classes.txt", "lion\nferret\n")
    for stem, text in {"a": "0 .5 .5 .2 .2\n1 .2 .2 .1 .1\n", "b": "0 .5 .5 .2 .2", "c": ""}.items():
        dataset.write_file(f"labels/{stem}.txt", text)
    assert dataset.read_labels("labels", multi_label=True).tags == EXPECTED_TAGS | {
        "c.jpg": create_whole_answer()
    }


def test_empty_cell_is_counted_and_none_is_an_answer(dataset, caplog):
    name = dataset.write_file("t.csv", "id,label\na.jpg,None\nb.jpg,\nc.jpg,[]\n")
    assert dataset.read_labels(name, multi_label=True).tags == dict.fromkeys(
        ("a.jpg", "c.jpg"), create_whole_answer()
    )
    assert "row 3: the cell is empty" in caplog.text


def test_unknown_cells_give_a_partial_answer(dataset):
    name = dataset.write_file("t.csv", "id,cars,trees,water\na.jpg,1,0,\nb.jpg,?,-1,0\nc.jpg,0,0,0\n")
    assert dataset.read_labels(name, multi_label=True).tags == {
        "a.jpg": TagAnswer(("cars",), ("trees",), False),
        "b.jpg": TagAnswer((), ("water",), False),
        "c.jpg": create_whole_answer(),
    }


def test_multi_hot_table_says_nothing_of_the_jobs_other_tags(dataset):
    name = dataset.write_file("t.csv", "id,cars,trees\na.jpg,1,0\n")
    tags = dataset.read_labels(name, multi_label=True, classes=["water"]).tags
    assert tags == {"a.jpg": TagAnswer(("cars",), ("trees",), False)}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["haze farm", "haze", "farm"], ("farm", "haze")),
        (["sea lion", "sea otter", "lion"], ("sea lion",)),
        (['"oak, old"', "elm;ash", "elm"], ("oak, old",)),
    ],
)
def test_spaces_and_commas_separate_only_where_the_column_shows_it(dataset, cells, expected):
    text = "id,tags\n" + "".join(f"{stem},{cell}\n" for stem, cell in zip("abc", cells, strict=True))
    assert (
        dataset.read_labels(dataset.write_file("t.csv", text), multi_label=True).tags["a.jpg"].present
        == expected
    )


def test_files_about_different_tags_combine_and_contradictions_are_refused(dataset):
    animals = dataset.write_file("animals.csv", "id,label\na.jpg,lion\nb.jpg,ferret\n")
    plants = dataset.write_file("plants.csv", "id,label\na.jpg,oak\n")
    assert dataset.read_labels(animals, plants, multi_label=True).tags["a.jpg"] == create_whole_answer(
        "lion", "oak"
    )
    dataset.write_file(plants, "id,label\na.jpg,lion;ferret\n")
    with pytest.raises(
        InvalidInputError, match=r"row 2: 'a.jpg' lacks the tag 'ferret', but has it in .*plants"
    ):
        dataset.read_labels(animals, plants, multi_label=True)


def test_answer_to_a_draw_replaces_imported_tags(dataset):
    old = dataset.write_file("old.csv", "id,label\na.jpg,lion;ferret\nb.jpg,lion\n")
    draws = dataset.write_file("draws.csv", "id,label,skip\na.jpg,lion,\n")
    merger = dataset.read_labels(old, draws, multi_label=True, find_drawn=lambda ids: {"a.jpg"} & {*ids})
    assert (merger.tags["a.jpg"], merger.methods["a.jpg"]) == (create_whole_answer("lion"), PICKED)


def test_annotators_vote_on_each_tag(dataset):
    tasks = [
        create_task("a.jpg", ["lion", "oak"], ["lion"], ["ferret"]),
        create_task("b.jpg", ["lion", "oak"], ["lion"]),
        create_task("c.jpg", []),
    ]
    assert dataset.read_labels(dataset.write_file("t.json", tasks), multi_label=True).tags == {
        "a.jpg": create_whole_answer("lion"),
        "b.jpg": TagAnswer(("lion",), (), False),
        "c.jpg": create_whole_answer(),
    }


@given(st.sets(st.text("a;,|[]'\" é", min_size=1, max_size=4).map(normalize_label).filter(bool), max_size=3))
def test_formatted_tags_are_split_back(tags):
    assert split_tags(format_tags(tags)) == sorted(tags)
