"""Tests of the types of input that the client accepts, and its errors for invalid ones."""

import asyncio
import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sdk.client import AsyncClient
from sdk.core.errors import InvalidInputError, NotFoundError, PreconditionError
from tests.support.helpers import create_test_image, encode_image, generate_blobs, select_first_labels


def test_all_image_types_give_the_same_embedding(client, tmp_path):
    (image := create_test_image("ring", 0)).save(path := tmp_path / "ring.png")
    vectors = client.embed([path, str(path), path.read_bytes(), image, np.asarray(image), Image.open(path)])
    assert vectors.dtype == np.float32
    assert vectors.shape == (6, client.model().embedding_width)
    assert (vectors == vectors[0]).all()


def test_embedding_is_independent_of_its_batch(client):
    single = client.embed([encode_image(create_test_image("cross", 0), "BMP")])
    batch = client.embed(
        [
            np.zeros((9, 9), np.uint8),
            encode_image(create_test_image("cross", 0), "TIFF"),
            create_test_image("ring", 50),
        ]
    )
    assert (single[0] == batch[1]).all()


def test_embeddings_with_their_space_are_equivalent_to_images(client, shapes):
    directory, truth = shapes
    images = {i: directory / i for i in truth}
    vectors = dict(zip(images, client.embed(images), strict=True))
    assert client.select_next(vectors, count=4, space=client.space) == client.select_next(images, count=4)
    labels = {i: label for i, label in truth.items() if "-0" in i}
    queries = {"new": create_test_image("cross", 99)}
    assert client.classify(vectors, labels, queries, space=client.space)[0].label == "cross"
    with pytest.raises(InvalidInputError, match="mix only if"):
        client.classify(vectors, labels, queries)
    with pytest.raises(PreconditionError, match="this server's space"):
        client.select_next(vectors, space="another")


def test_image_over_the_default_grpc_message_limit_is_accepted(client):
    photo = np.random.default_rng(0).integers(256, size=(1500, 1500, 3), dtype=np.uint8)
    assert np.isfinite(client.embed([photo])).all()


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ({"a": "no/such/file.png"}, {}, "'a': cannot read the file"),
        ({"a": b"text"}, {}, "'a': not an image"),
        ({"a": np.zeros((4, 4, 3))}, {}, "'a': an image array is uint8"),
        ({"a": [1.0]}, {"b": "x"}, "'b' has a label, but is not among"),
        ({"a": [1.0]}, {"a": 7}, "must be a str"),
        ({1: [1.0]}, {}, "must be a str"),
        ({"a": [1.0]}, ["a"], "`labels` must be a mapping"),
        ({}, {}, "give either some items"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(client, images, labels, message):
    with pytest.raises(InvalidInputError, match=message):
        client.select_next(images, labels)


def test_concurrent_async_calls_match_blocking_calls(client, server):
    vectors, truth = generate_blobs()

    async def classify_images_concurrently():
        async with AsyncClient(server.address) as async_client:
            return await asyncio.gather(
                *(async_client.classify(vectors, select_first_labels(truth, n)) for n in (1, 2))
            )

    assert asyncio.run(classify_images_concurrently()) == [
        client.classify(vectors, select_first_labels(truth, n)) for n in (1, 2)
    ]


def test_directories_in_a_list_give_ids_by_path(client, shapes, monkeypatch):
    monkeypatch.chdir(shapes[0])
    ids = [image_id for image_id, _ in client.embed_each([Path("cross"), "ring", "ring/ring-0.png"], {})]
    assert ids == sorted(image_id for image_id, label in shapes[1].items() if label != "stripes")


def test_non_utf8_path_gets_an_escaped_id(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_test_image("ring", 0).save(path := Path(os.fsdecode(b"caf\xe9.png")))
    assert [pick.id for pick in client.select_next([path])] == ["caf\\xe9.png"]


@pytest.mark.parametrize(
    ("images", "actual_type"),
    [
        (None, "NoneType"),
        (b"\x89PNG", "bytes"),
        (create_test_image("ring", 0), "Image"),
        ([create_test_image("ring", 0)], "list of Image"),
        (np.eye(2), "ndarray of ndarray"),
    ],
)
def test_images_without_ids_raise_invalid_input(client, pool, images, actual_type):
    for method in (pool.add, client.select_next):
        with pytest.raises(InvalidInputError, match=f"`images` must be a mapping .*, not {actual_type}$"):
            method(images)


def test_missing_path_and_empty_directory_raise(pool, tmp_path):
    with pytest.raises(NotFoundError, match="does not exist"):
        pool.add(tmp_path / "missing")
    with pytest.raises(InvalidInputError, match="has no images"):
        pool.add(tmp_path)


def test_file_objects_are_read_from_their_start(client, pool, tmp_path):
    create_test_image("ring", 0).save(path := tmp_path / "ring.png")
    create_test_image("ring", 0).save(buffer := io.BytesIO(), "PNG")
    with path.open("rb") as binary, path.open() as text:
        assert (client.embed([binary, buffer]) == client.embed([path])).all()
        result = pool.add({"binary": binary, "text": text})
    assert (result.added, list(result.failures)) == (1, ["text"])
    assert "text mode" in result.failures["text"]


def test_a_stream_of_pairs_is_stored_as_it_is_read(client, pool, tmp_path):
    buffer, sizes = np.ones(4, np.float32), []

    def iter_vectors():
        for index in range(5000):
            buffer[0] = index  # the producer reuses its array
            sizes.extend([len(pool)] if index % 2500 == 0 else [])
            yield str(index), buffer

    assert pool.add(iter_vectors(), metadata={"4999": {"is_last": True}}).added == 5000
    assert sizes == [0, 2048]
    assert pool.search([0.0, 1.0, 1.0, 1.0], 1)[0].id == "0"
    assert [item.id for item in pool.list_items(where={"is_last": True})] == ["4999"]

    def iter_files():
        for seed in range(2):
            create_test_image("ring", seed).save(path := tmp_path / "frame.png")
            with path.open("rb") as file:
                yield str(seed), file

    expected = client.embed([create_test_image("ring", seed) for seed in range(2)])
    assert (np.stack([vector for _, vector in client.embed_each(iter_files(), {})]) == expected).all()
    assert len(client.select_next(iter_files(), count=5)) == 2
