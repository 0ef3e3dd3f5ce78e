"""Tests of pools whose frames come from a few fixed cameras."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.utils import Extractor
from PIL import Image, ImageDraw

from sdk.core.arrays import normalize_vectors

CAMERA_COUNT, FRAME_COUNT = 4, 40


def generate_frames(client):
    """Return embeddings by the id `camera-frame`. Every fifth has a subject, which varies between frames."""
    rng, shape = np.random.default_rng(0), (client.model().views, 384)

    def sample_direction():
        return normalize_vectors(rng.standard_normal(shape, np.float32))

    subject, frames = sample_direction(), {}
    for camera in range(CAMERA_COUNT):
        background = sample_direction()
        for index in range(FRAME_COUNT):
            change = 0.08 * sample_direction() + (index % 5 == 2) * (0.1 * subject + 0.1 * sample_direction())
            frames[f"{camera}-{index}"] = (background + change).ravel()
    return frames


def get_content(frame_id):
    return "animal" if int(frame_id.partition("-")[2]) % 5 == 2 else "empty"


def test_a_subject_that_is_labelled_at_one_camera_is_found_at_the_others(client):
    ids = [f"{camera}-{index}" for camera in range(CAMERA_COUNT) for index in (0, 1)] + ["0-2", "0-7", "0-12"]
    predictions = client.classify(
        generate_frames(client), {i: get_content(i) for i in ids}, space=client.space
    )
    assert [p.id for p in predictions if p.label != get_content(p.id)] == []


def test_a_scene_with_a_class_of_its_own_stays_apart(client):
    classes = {"0": "road", "1": "road", "2": "field", "3": "barn"}
    labels = {f"{camera}-0": label for camera, label in classes.items()} | {"0-2": "animal"}
    predictions = client.classify(generate_frames(client), labels, space=client.space)
    assert [p.id for p in predictions if p.label != classes[p.id[0]] and get_content(p.id) == "empty"] == []


def test_a_scene_with_no_label_is_picked_first(client):
    labels = {i: get_content(i) for i in ("0-0", "0-2", "1-0", "2-0")}
    picks = client.select_next(generate_frames(client), labels, count=2, space=client.space)
    assert "3" in [pick.id[0] for pick in picks]


def test_queries_and_the_exported_classifier_are_shifted_like_the_pool(client, pool):
    rng, frames = np.random.default_rng(0), {}
    for camera, cell_count in enumerate((40, 4)):
        cells = rng.integers(0, 255, (cell_count, cell_count, 3), np.uint8)
        background = Image.fromarray(cells).resize((224, 224))
        for index in range(14):
            frame = background.point(lambda value, offset=index // 3: value + offset)
            frame.putpixel((index, 0), (0, 0, 0))
            if index % 5 == 2:
                ImageDraw.Draw(frame).circle(tuple(rng.integers(40, 180, 2)), 10, "white")
            frames[f"{camera}-{index}"] = np.asarray(frame)
    pool.add(frames)
    pool.set_labels({i: get_content(i) for i in ("0-6", "1-6", "0-2", "0-7")})
    ids = ["1-2", "1-7", "1-8", "0-8"]
    in_pool, as_queries = pool.classify(ids=ids), pool.classify({f"new {i}": frames[i] for i in ids})
    assert [p.confidence for p in as_queries] == pytest.approx([p.confidence for p in in_pool], abs=1e-3)
    assert [p.label for p in in_pool] == list(map(get_content, ids))

    # The server's embeddings replace the exported backbone's, whose rounding differs.
    model = onnx.load_from_string(pool.export_classifier())
    model = Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(["frames"], ["confidence"])
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    (confidences,) = session.run(None, {"frames": client.embed([frames[i] for i in ids]).reshape(4, -1, 384)})
    assert confidences == pytest.approx([p.confidence for p in in_pool], abs=1e-3)
