"""Pools, jobs and Parquet files in DINOv2's space, under the default backbone with its image-text view."""

import json

import pytest

from fewpick import LocalClient, PreconditionError
from tests.support.helpers import capture_error, create_test_image, parse_csv, run_fewpick

DINOV2_SPACE = "dinov2-224px-a5b1685d7f3a"
LABELS = {f"{shape}/{shape}-0.png": shape for shape in ("ring", "cross", "stripes")}


def test_a_pool_works_unchanged_and_gains_the_view_when_its_images_are_added_again(shapes, tmp_path):
    query = {"query": create_test_image("ring", 40)}
    with LocalClient(data=tmp_path, backbone="dinov2") as client:
        (pool := client.pool("old")).add(shapes[0])
        pool.set_labels(LABELS)
        expected = pool.select_next(5), pool.classify(), pool.classify(query)
    with LocalClient(data=tmp_path) as client:
        pool = client.pool("old")
        assert (pool.select_next(5), pool.classify(), pool.classify(query)) == expected
        assert pool.search(query["query"])[0].id.startswith("ring")
        assert pool.add(query).added == 1
        assert pool.add(
            {"vector": client.embed([create_test_image("cross", 40)])[0]}, space=client.space
        ).added
        pool.remove(["vector"])
        for call in (lambda: pool.set_classes(["ring"]), lambda: pool.search("a circle")):
            with pytest.raises(PreconditionError, match="Add them all again"):
                call()
        assert (pool.add(shapes[0]).unchanged, pool.describe().space) == (24, DINOV2_SPACE)
        assert len(pool.classify()) == 22
        assert (pool.add(query).unchanged, pool.describe().space) == (1, client.space)
        assert (pool.search("a circle")[0].id[:4] in ("ring", "quer"), pool.labels()) == (True, LABELS)


def test_a_parquet_file_fills_a_pool_of_the_default_server(pool, server, shapes, tmp_path):
    run_fewpick("embed", shapes[0], "--backbone", "dinov2", "--out", path := tmp_path / "old.parquet")
    run_fewpick("pool", "add", pool.name, path, "--server", server.address)
    pool.set_labels(LABELS)
    assert pool.describe().space == DINOV2_SPACE
    assert pool.classify({"query": create_test_image("cross", 40)})[0].label == "cross"


@pytest.mark.parametrize(
    "command", [("search", "a circle"), ("select", "--classes", "ring"), ("select", "--find", "O")]
)
def test_a_job_keeps_its_space_until_it_gets_names_or_a_phrase(format_2, command):
    source = format_2 / "shapes", "--job", (job := format_2 / "shapes.fewpick")
    labels = run_fewpick("labels", job).stdout
    run_fewpick("select", *source, "--find", "ring")
    assert json.loads(run_fewpick("describe", job).stdout)["space"] == DINOV2_SPACE
    assert "image-text view" in capture_error(command[0], job, *command[1:])
    assert parse_csv(run_fewpick(command[0], *source, *command[1:]).stdout)
    assert json.loads(run_fewpick("describe", job).stdout)["space"].startswith(f"{DINOV2_SPACE}+clip")
    assert run_fewpick("labels", job).stdout == labels


def test_a_backbone_without_the_view_refuses_names(shapes):
    assert "--backbone default or best" in capture_error(
        "select", shapes[0], "--backbone", "fast", "--classes", "a,b"
    )
