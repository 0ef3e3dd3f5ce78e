"""Tests of pools on a server: retries, pages, restarts and other backbones."""

import contextlib
import itertools
import resource
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import Client
from sdk.core.errors import (
    FewpickError,
    PreconditionError,
    UnavailableError,
)
from serving.rpc.launch import launch_server
from tests.support.helpers import create_test_image, generate_blobs, select_first_labels, wait_until

VECTORS, TRUTH = generate_blobs()


@contextlib.contextmanager
def connect_to_new_server(data, *options):
    with launch_server("--data", data, *options) as server, Client(server.address) as client:
        yield server, client


@pytest.fixture
def labelled_pool(pool):
    pool.add(VECTORS)
    pool.set_labels(select_first_labels(TRUTH))
    return pool


def test_a_late_retry_undoes_neither_a_correction_nor_a_new_pool(labelled_pool, server):
    with grpc.insecure_channel(server.address) as channel:
        stub = FewpickStub(channel)
        stub.SetLabels(
            first := pb.SetLabelsRequest(pool=labelled_pool.name, labels={"0-5": "wrong"}, request_id="1")
        )
        labelled_pool.set_labels({"0-5": "right"})
        stub.SetLabels(first)
        assert labelled_pool.labels()["0-5"] == "right"
        stub.DeletePool(
            deletion := pb.DeletePoolRequest(pool=labelled_pool.name, force=True, request_id=uuid.uuid4().hex)
        )
        labelled_pool.add(VECTORS)
        stub.DeletePool(deletion)
        assert len(labelled_pool) == 100


def test_labels_are_paginated(labelled_pool, server):
    with grpc.insecure_channel(server.address) as channel:
        first = FewpickStub(channel).ListLabels(pb.ListLabelsRequest(pool=labelled_pool.name, page_size=3))
        last = FewpickStub(channel).ListLabels(
            pb.ListLabelsRequest(pool=labelled_pool.name, page_token=first.next_page_token)
        )
    assert ([label.id for label in [*first.labels, *last.labels]], last.next_page_token) == (
        list(select_first_labels(TRUTH)),
        "",
    )


def test_pool_migrates_to_another_backbone_with_its_labels(tmp_path):
    images, labels = {str(n): create_test_image("ring", n) for n in range(4)}, {"0": "ring"}
    with connect_to_new_server(tmp_path / "data") as (_, client):
        client.pool("p").add(images)
        client.pool("p").set_labels(labels)
    with connect_to_new_server(tmp_path / "data", "--backbone", "large") as (_, client):
        pool = client.pool("p")
        with pytest.raises(PreconditionError, match="add its images again"):
            pool.add({"new": create_test_image("cross", 0)})
        pool.add({"0": images["0"]})
        with pytest.raises(PreconditionError, match="the labels are kept"):
            pool.select_next()
        assert pool.labels() == labels
        assert pool.add(images).added == 3
        assert (pool.describe().space, pool.labels(), len(pool.classify())) == (client.space, labels, 3)
        assert client.space.startswith("dinov2-base")


@pytest.mark.parametrize("delay", [0.05, 0.3])
def test_acknowledged_writes_survive_kill_9(tmp_path, delay):
    acknowledged, rng = {}, np.random.default_rng(0)
    with connect_to_new_server(tmp_path) as (server, client), contextlib.suppress(FewpickError):
        pool = client.pool("p")
        for n in range(100_000):
            pool.add_embeddings([f"{n}-{k}" for k in range(50)], rng.standard_normal((50, 384)))
            pool.set_labels({f"{n}-0": str(n % 7)})
            acknowledged[f"{n}-0"] = str(n % 7)
            if n == 0:
                threading.Timer(delay, server.process.kill).start()
    with connect_to_new_server(tmp_path) as (_, client):
        assert acknowledged.items() <= client.pool("p").labels().items()
        assert len(client.pool("p")) in (50 * len(acknowledged), 50 * len(acknowledged) + 50)
        assert len(client.pool("p").select_next(3)) == 3


def test_every_streamed_call_ends_when_its_server_is_killed(tmp_path):
    def add_items_until_error(name):
        with Client(server.address, progress=False) as client:
            for n in itertools.count():
                client.pool(name).add_embeddings([f"{n}-{k}" for k in range(50)], np.ones((50, 384)))

    with connect_to_new_server(tmp_path) as (server, _), ThreadPoolExecutor(24) as threads:
        outcomes = [threads.submit(add_items_until_error, str(number)) for number in range(24)]
        wait_until(lambda: server.log_path.read_text().count("AddImages") > 24)
        server.process.kill()
        assert {type(outcome.exception(60)) for outcome in outcomes} == {UnavailableError}


def test_idle_pools_hold_no_files_open(client, server):
    for number in range(130):
        (pool := client.pool(f"idle {number}")).add({"a": [1.0]})
        pool.select_next()
    assert (
        sum(file.path.endswith(".sqlite") for file in psutil.Process(server.process.pid).open_files()) <= 64
    )


def test_full_disk_raises_a_storage_error_without_corruption(tmp_path):
    more = [f"more{n}" for n in range(4000)], np.random.default_rng(0).standard_normal((4000, 32))
    with connect_to_new_server(tmp_path) as (server, client):
        (pool := client.pool("p")).add(VECTORS)
        pool.set_labels(select_first_labels(TRUTH))
        pool.add(VECTORS)  # which moves the log into the file
        process, largest = (
            psutil.Process(server.process.pid),
            max(p.stat().st_size for p in tmp_path.iterdir()),
        )
        process.rlimit(resource.RLIMIT_FSIZE, (largest, resource.RLIM_INFINITY))
        with pytest.raises(PreconditionError, match="disk full"):
            pool.add_embeddings(*more)
        assert (len(pool), pool.labels()) == (100, select_first_labels(TRUTH))
        assert [log.stat().st_size for log in tmp_path.glob("*-wal")] == [0]
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert pool.add_embeddings(*more).added == 4000
