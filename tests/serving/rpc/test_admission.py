"""Tests of admission control by memory, alone and in a server whose address space is limited."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from PIL import Image

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.core.errors import InvalidInputError, OverloadedError
from serving.cache.memory_budget import MemoryBudget
from serving.rpc.admission import AdmissionController
from serving.rpc.launch import launch_server
from tests.support.helpers import encode_image, wait_until

MIB = 2**20


@pytest.fixture
def budget():
    return MemoryBudget(available_bytes=10 * MIB)


@pytest.fixture
def controller(budget):
    """Return a controller with 3.5 MiB for received requests, and 3.5 MiB for processing them."""
    return AdmissionController(budget)


def reserve_and_release_memory(controller, size):
    with controller.hold_request(size // 4), controller.reserve_working_memory(size):
        return size


def test_a_call_above_the_total_limit_is_invalid(controller):
    assert reserve_and_release_memory(controller, 6 * MIB) == 6 * MIB
    with pytest.raises(InvalidInputError, match="send it in parts"):
        reserve_and_release_memory(controller, 8 * MIB)


def test_a_request_is_rejected_while_received_requests_fill_their_limit(controller):
    with controller.hold_request(3 * MIB), pytest.raises(OverloadedError):
        reserve_and_release_memory(controller, 3 * MIB)
    assert reserve_and_release_memory(controller, 3 * MIB) == 3 * MIB


def test_a_large_call_waits_until_working_memory_is_released(controller):
    with ThreadPoolExecutor() as executor, controller.reserve_working_memory(3 * MIB):
        future = executor.submit(reserve_and_release_memory, controller, 3 * MIB)
        with pytest.raises(TimeoutError):
            future.result(0.3)
    assert future.result() == 3 * MIB


def test_a_small_call_is_admitted_while_a_large_call_holds_all_memory(controller):
    with (
        ThreadPoolExecutor() as executor,
        controller.hold_request(4 * MIB),
        controller.reserve_working_memory(6 * MIB),
    ):
        assert executor.submit(reserve_and_release_memory, controller, 1000).result(30) == 1000


def test_admitted_calls_reduce_the_cache_capacity(budget, controller):
    with controller.hold_request(MIB), controller.reserve_working_memory(6 * MIB):
        assert budget.capacity_bytes == 1.5 * MIB
    assert budget.capacity_bytes == 5 * MIB


def test_large_invalid_requests_under_a_memory_limit_are_rejected_and_their_memory_is_freed():
    tiny_image = encode_image(Image.new("L", (1, 1)))
    embeddings = np.random.default_rng(0).random((4000, 4096), np.float32)
    empty_items = pb.SelectNextRequest(items=[pb.Item(id=str(n)) for n in range(200_000)])
    duplicate_id = pb.SelectNextRequest(
        items=[pb.Item(id=str(n), embedding=row.tobytes()) for n, row in enumerate(embeddings)]
        + [pb.Item(id="0")]
    )
    too_many_images = pb.EmbedRequest(items=[pb.Item(id=str(n), image=tiny_image) for n in range(200_000)])
    with launch_server(memory=4 * 2**30) as server, grpc.insecure_channel(server.address) as channel:
        stub, process = FewpickStub(channel), psutil.Process(server.process.pid)
        initial_rss = process.memory_info().rss
        calls = [stub.SelectNext.future(request) for request in [empty_items] * 6 + [duplicate_id] * 4]
        calls.append(stub.Embed.future(too_many_images))
        assert {call.code() for call in calls} == {grpc.StatusCode.INVALID_ARGUMENT}
        assert "send it in parts" in calls[-1].details()
        wait_until(lambda: process.memory_info().rss < initial_rss + 2 * embeddings.nbytes)
