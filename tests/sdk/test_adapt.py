"""Tests of the selection of an adaptation's training data."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sdk.adapt import JobImages, detect_symmetries, split_labels
from tests.support.helpers import create_test_image


@given(st.lists(st.sampled_from("abcdef"), max_size=80))
def test_split_holds_out_at_most_a_fifth_and_trains_on_every_class(classes):
    labels = {str(index): label for index, label in enumerate(classes)}
    training, held_out = split_labels(labels)
    assert training | held_out == labels
    assert len(labels) // 5 - 3 <= len(held_out) == len(labels) - len(training) <= len(labels) / 5
    assert set(training.values()) == set(classes)


def draw_arrow(angle, seed):
    image, shift = Image.new("RGB", (224, 224), "white"), np.random.default_rng(seed).integers(-15, 15, 2)
    vertices = np.array([(30, 95), (120, 95), (120, 50), (195, 112), (120, 174), (120, 129), (30, 129)])
    ImageDraw.Draw(image).polygon((vertices + shift).ravel().tolist(), "black")
    return image.rotate(angle)


def test_symmetries_exclude_transforms_that_change_the_class(client):
    images = {f"{angle}/{seed}": draw_arrow(angle, seed) for angle in (0, 90, 180, 270) for seed in range(4)}
    images |= {f"ring/{seed}": create_test_image("ring", seed, 224) for seed in range(4)}
    labels = {image_id: image_id.partition("/")[0] for image_id in images if image_id[-1] < "2"}
    vectors = dict(zip(images, client.embed(images), strict=True))
    job = JobImages(client, vectors, lambda image_id: np.asarray(images[image_id]), labels)
    predictions = job.classify(vectors, labels)
    symmetries = dict(
        zip(predictions.classes, detect_symmetries(job, labels, predictions).tolist(), strict=True)
    )
    assert [symmetries[name] for name in ("0", "90", "ring")] == [[False, False], [True, False], [True, True]]
