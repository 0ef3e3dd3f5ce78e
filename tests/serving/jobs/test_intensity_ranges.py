"""Tests that a job has one range for its high-bit-depth images, and rejects embeddings with another."""

import numpy as np
import pytest

from sdk.client import Client, Levels
from sdk.core.errors import ConflictError, InvalidInputError, PreconditionError
from serving.local import LocalClient
from serving.rpc.launch import launch_server
from tests.support.helpers import (
    capture_error,
    create_test_image,
    encode_tiff,
    parse_csv,
    run_fewpick,
    write_labels,
)

TRUE_LABELS = {f"{n}.tif": ("dim", "bright")[n % 2] for n in range(8)}
FRAMES = {
    name: encode_tiff(np.asarray(create_test_image("ring", n // 2).convert("L"), np.uint16) * (4, 16)[n % 2])
    for n, name in enumerate(TRUE_LABELS)
}
KNOWN_LABELS = dict(list(TRUE_LABELS.items())[:4])


def test_brightness_separates_classes_for_inline_items_and_for_a_single_query(client):
    predictions = client.classify(FRAMES, KNOWN_LABELS)
    assert [p.label for p in predictions] == ["dim", "bright"] * 2
    assert client.classify(FRAMES, KNOWN_LABELS, {"4.tif": FRAMES["4.tif"]})[0].novelty == pytest.approx(
        predictions[0].novelty, abs=1e-4
    )


def test_a_pool_keeps_its_range_until_every_image_is_added_with_another(client, pool):
    pool.add({"photo": create_test_image("cross", 0)})
    pool.add(FRAMES)
    pool.set_labels(KNOWN_LABELS)
    assert pool.describe().levels == Levels(0, 4095)
    assert pool.classify({"query": FRAMES["4.tif"]})[0].label == "dim"
    single_embedding = client.embed([FRAMES["4.tif"]])
    with pytest.raises(PreconditionError, match="the pool has the range 0 to 4095, not the range 0 to 1023"):
        pool.add_embeddings(["new"], single_embedding, space=client.space)
    with pytest.raises(PreconditionError, match="the queries have the range 0 to 1023"):
        pool.classify({"new": single_embedding[0]}, space=client.space)
    with pytest.raises(InvalidInputError, match="pass `embed` one `levels`"):
        client.select_next({"a": single_embedding[0], "b": client.embed(FRAMES)[0]}, space=client.space)
    pool.add(FRAMES, levels=Levels(0, 9000))
    assert pool.describe().levels.high == 4095
    pool.add({"photo": create_test_image("cross", 0)}, levels=Levels(0, 9000))
    assert (pool.describe().levels.high, pool.labels()) == (9000, KNOWN_LABELS)


def test_the_range_is_stored_in_the_job_the_cache_key_and_the_parquet_file(server, pool, tmp_path):
    (image_directory := tmp_path / "frames").mkdir()
    for name, data in FRAMES.items():
        (image_directory / name).write_bytes(data)
    command = "classify", image_directory, "--labels", write_labels(tmp_path / "l.csv", KNOWN_LABELS)
    measured_output = run_fewpick(*command).stdout
    assert {row["id"]: row["label"] for row in parse_csv(measured_output)} == TRUE_LABELS
    explicit_output = run_fewpick(*command, "--range", -500, 9000, "--job", tmp_path / "j.fewpick").stdout
    assert measured_output != explicit_output == run_fewpick(*command, "--job", tmp_path / "j.fewpick").stdout
    run_fewpick("embed", image_directory, "--range", 0, 5000, "--out", tmp_path / "e.parquet")
    run_fewpick("pool", "add", pool.name, tmp_path / "e.parquet", "--server", server.address)
    assert pool.describe().levels == Levels(0, 5000)


def test_a_range_for_8_bit_images_is_rejected(shapes):
    assert "--range and --channels" in capture_error("select", shapes[0], "--range", 0, 100)


def test_a_pool_identifies_an_image_by_its_digest_in_any_precision():
    images = [create_test_image("ring", n) for n in range(3)]
    with (
        launch_server("--fp32") as server,
        Client(server.address) as fp32_client,
        LocalClient() as default_client,
    ):
        assert fp32_client.model().precision != default_client.model().precision
        pool, ids = fp32_client.pool("p"), ["a", "b", "c"]
        pool.add(dict(zip(ids, images, strict=True)))
        vectors = default_client.embed(images)
        assert pool.add_embeddings(ids, vectors, space=default_client.space).unchanged == 3
        with pytest.raises(ConflictError):
            pool.add({"a": vectors[1]}, space=default_client.space)
