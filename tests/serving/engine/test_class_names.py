"""Predictions, picks and exports from declared class names, through a server."""

import asyncio

import numpy as np
import onnxruntime
import pytest

from fewpick import AsyncClient, InvalidInputError, PreconditionError
from sdk.imaging.decoding import decode_image
from tests.support.helpers import SHAPES, generate_blobs, parse_csv, run_fewpick, select_first_labels

DESCRIPTIONS = {"ring": "a circle", "cross": "the letter X", "stripes": "parallel lines"}


@pytest.fixture(scope="module")
def vectors(client, shapes):
    directory, truth = shapes
    return dict(zip(truth, client.embed([directory / item_id for item_id in truth]), strict=True))


@pytest.fixture
def shape_pool(client, pool, vectors):
    pool.add(vectors, space=client.space)
    return pool


def measure_accuracy(predictions, name_by_shape=None):
    names = name_by_shape or dict(zip(SHAPES, SHAPES, strict=True))
    return np.mean([prediction.label == names[prediction.id.partition("/")[0]] for prediction in predictions])


def test_names_predict_every_image_with_no_more_than_chance_confidence(client, shape_pool, vectors):
    shape_pool.set_classes(DESCRIPTIONS)
    predictions = shape_pool.classify()
    assert (len(predictions), measure_accuracy(predictions), predictions.estimated_accuracy) == (24, 1, None)
    assert max(prediction.confidence for prediction in predictions) <= 1 / 3 + 1e-6
    assert client.classify(vectors, classes=DESCRIPTIONS, space=client.space) == predictions
    assert shape_pool.describe().classes == dict.fromkeys(sorted(SHAPES), 0)


def test_a_class_needs_no_example_once_others_have_labels(shape_pool):
    shape_pool.set_classes(DESCRIPTIONS)
    shape_pool.set_labels({"ring/ring-0.png": "ring", "cross/cross-0.png": "cross"})
    predictions = shape_pool.classify(prototypes=True)
    assert (measure_accuracy(predictions), set(predictions.prototypes)) == (1, {"ring", "cross"})
    assert max(prediction.confidence for prediction in predictions if prediction.label == "stripes") < 0.7
    assert len({pick.id for pick in shape_pool.select_next(22)}) == 22
    shape_pool.reject_labels({"stripes/stripes-1.png": "stripes"})
    assert shape_pool.classify(ids=["stripes/stripes-1.png"])[0].label != "stripes"


@pytest.mark.parametrize("names", [("ig", "type 3", "7"), ("parallel lines", "a circle", "the letter X")])
def test_labels_overrule_meaningless_and_misleading_names(client, shapes, vectors, names):
    name_by_shape = dict(zip(SHAPES, names, strict=True))
    first_labels = select_first_labels({i.removesuffix(".png"): shape for i, shape in shapes[1].items()}, 2)
    labels = {f"{item_id}.png": name_by_shape[shape] for item_id, shape in first_labels.items()}
    predictions = client.classify(vectors, labels, classes=names, space=client.space)
    assert measure_accuracy(predictions, name_by_shape) == 1


def test_declared_classes_follow_renames_removals_and_undos(shape_pool):
    shape_pool.set_classes(DESCRIPTIONS)
    shape_pool.set_classes(DESCRIPTIONS)  # which is no step
    shape_pool.rename_label("ring", "loop")
    shape_pool.remove_class("cross")
    assert shape_pool.describe().declared_classes == {"loop": "a circle", "stripes": "parallel lines"}
    assert {p.label for p in shape_pool.classify() if p.id.startswith("ring")} == {"loop"}
    shape_pool.set_classes(["stripes"])
    assert shape_pool.describe().declared_classes == {"stripes": ""}
    descriptions = [shape_pool.undo().description for _ in range(4)]
    assert descriptions[::3] == ["the list of 1 class", "the list of 3 classes"]
    assert (shape_pool.describe().classes, shape_pool.undo()) == ({}, None)


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("cat,dog", "not the text"),
        (["cat", "Cat"], "differs only in case"),
        (["cat", " "], "is blank"),
        ({"cat": "x" * 1025}, "the limit is 1,024"),
        (list(map(str, range(2001))), "the limit is 2,000"),
    ],
)
def test_invalid_classes_are_refused(client, shape_pool, vectors, classes, message):
    with pytest.raises(InvalidInputError, match=message):
        shape_pool.set_classes(classes)
    with pytest.raises(InvalidInputError, match=message):
        client.select_next(vectors, classes=classes, space=client.space)
    assert shape_pool.describe().classes == {}


def test_own_vectors_take_no_names(client, pool):
    pool.add(own_vectors := generate_blobs()[0])
    for call in (lambda: pool.set_classes(["a"]), lambda: client.classify(own_vectors, classes=["a"])):
        with pytest.raises(PreconditionError, match="your own vectors have none"):
            call()


def test_classes_can_be_declared_before_any_image(server, shapes):
    async def classify_directory():
        async with AsyncClient(server.address) as client:
            await (pool := client.pool("declared first")).set_classes(DESCRIPTIONS)
            await pool.add(shapes[0])
            return await pool.classify()

    assert measure_accuracy(asyncio.run(classify_directory())) == 1


@pytest.mark.parametrize("labels", [{}, {"ring/ring-0.png": "ring"}])
def test_the_exported_classifier_knows_the_names(shape_pool, shapes, labels):
    shape_pool.set_classes(DESCRIPTIONS)
    shape_pool.set_labels(labels)
    predictions = shape_pool.classify(ids=[f"{shape}/{shape}-3.png" for shape in SHAPES])
    pixels = np.stack([decode_image((shapes[0] / p.id).read_bytes(), 224) for p in predictions])
    session = onnxruntime.InferenceSession(shape_pool.export_classifier(), providers=["CPUExecutionProvider"])
    names, confidences = session.run(["label", "confidence"], {"pixels": pixels})
    assert list(names) == list(SHAPES)
    assert confidences == pytest.approx([p.confidence for p in predictions], abs=0.05)


def test_a_job_keeps_the_classes_of_its_command(server, shapes, tmp_path):
    (path := tmp_path / "classes.txt").write_text("\n".join(map(": ".join, DESCRIPTIONS.items())))
    output = run_fewpick("classify", shapes[0], "--classes", path, "--job", tmp_path / "job.fewpick").stdout
    assert {row["id"]: row["label"] for row in parse_csv(output)} == shapes[1]
    assert run_fewpick("classify", tmp_path / "job.fewpick").stdout == output
    assert run_fewpick("classify", shapes[0], "--classes", path, "--server", server.address).stdout == output
