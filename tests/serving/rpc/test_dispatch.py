"""Tests of call limits and cancellation, in a server that runs one call at a time."""

import asyncio
import json
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import AsyncClient, Client
from serving.rpc.launch import launch_server
from tests.support.helpers import create_test_image, encode_image, wait_until


@pytest.fixture(scope="module")
def metrics_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def limited_server(metrics_port):
    with launch_server("--max-calls", 1, "--metrics", metrics_port) as server:
        yield server


@pytest.fixture
def channel(limited_server):
    with grpc.insecure_channel(limited_server.address) as channel:
        yield channel


def wait_for_metric(port, text):
    def read_metrics():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            return response.read().decode()

    wait_until(lambda: text in read_metrics())


def create_slow_request():
    images = (encode_image(create_test_image("ring", n, size=32), "BMP") for n in range(3000))
    return pb.EmbedRequest(items=[pb.Item(id=str(n), image=image) for n, image in enumerate(images)])


@contextmanager
def saturate_server(channel, metrics_port):
    """Occupy the server's one call slot and its thread during the block."""
    wait_for_metric(metrics_port, "fewpick_calls_in_flight 0.0")
    call = FewpickStub(channel).Embed.future(create_slow_request())
    try:
        wait_for_metric(metrics_port, "fewpick_calls_in_flight 1.0")
        yield
        assert not call.done()
    finally:
        call.cancel()


def assert_computation_stops(server, metrics_port):
    process = psutil.Process(server.process.pid)
    initial_seconds = process.cpu_times().user
    wait_until(lambda: process.cpu_percent(0.3) < 5)
    assert process.cpu_times().user - initial_seconds < 10  # 3,000 images take over a minute of CPU time
    wait_for_metric(metrics_port, "fewpick_calls_in_flight 0.0")


def test_a_saturated_server_answers_health_checks_and_rejects_calls_until_a_retry_succeeds(
    limited_server, channel, metrics_port
):
    with Client(limited_server.address) as client, ThreadPoolExecutor() as executor:
        expected = client.pools()
        with saturate_server(channel, metrics_port):
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
            assert health.status == health_pb2.HealthCheckResponse.SERVING
            rejected_call = FewpickStub(channel).GetModel.future(pb.GetModelRequest())
            assert rejected_call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            retried_call = executor.submit(client.pools)
            wait_for_metric(metrics_port, 'method="ListPools",status="RESOURCE_EXHAUSTED"')
        assert retried_call.result() == expected


def test_a_saturated_server_saves_a_label(limited_server, channel, metrics_port):
    with Client(limited_server.address) as client:
        client.pool("parts").add({"a": [1.0, 0.0], "b": [0.0, 1.0]})
    with saturate_server(channel, metrics_port):
        request = pb.SetLabelsRequest(pool="parts", labels={"a": "crack"})
        assert FewpickStub(channel).SetLabels(request, timeout=30).labelled == 1


def test_an_expired_call_stops_computing(limited_server, channel, metrics_port):
    wait_for_metric(metrics_port, "fewpick_calls_in_flight 0.0")
    request = create_slow_request()
    log_offset = len(limited_server.log_path.read_text())
    assert FewpickStub(channel).Embed.future(request, timeout=2).code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert_computation_stops(limited_server, metrics_port)
    last_call = json.loads(limited_server.log_path.read_text()[log_offset:].splitlines()[-1])
    assert last_call["request_bytes"] == request.ByteSize()  # the deadline passed after the work began


def test_cancelling_an_async_client_call_stops_computing(limited_server, metrics_port):
    async def start_and_cancel_call():
        async with AsyncClient(limited_server.address) as client:
            await client.model()
            task = asyncio.create_task(client.embed([create_test_image("cross", n, 32) for n in range(3000)]))
            initial_seconds = process.cpu_times().user
            await asyncio.to_thread(wait_until, lambda: process.cpu_times().user > initial_seconds + 0.5)
            assert task.cancel()

    process = psutil.Process(limited_server.process.pid)
    asyncio.run(start_and_cancel_call())
    assert_computation_stops(limited_server, metrics_port)
