"""Tests of the server's lifecycle: start-up, health, shutdown and failover."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import Client
from sdk.core.errors import UnavailableError
from serving.rpc.launch import launch_server
from tests.support.helpers import capture_error, generate_blobs, wait_until


def test_sigterm_ends_health_watches_and_drains_calls_in_flight():
    def add_item(item_id):
        item = pb.Item(id=item_id, embedding=np.ones(2, "<f4").tobytes())
        requests.put(pb.AddImagesRequest(pool="p", items=[item]))
        return next(responses).added

    requests = SimpleQueue()
    with launch_server() as server, grpc.insecure_channel(server.address) as channel:
        responses = FewpickStub(channel).AddImages(iter(requests.get, None))
        assert add_item("before") == 1
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        assert [reply.status for reply in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1)
        assert add_item("after") == 1
        requests.put(None)
        assert list(responses) == []
        assert server.process.wait(30) == 0


def test_calls_fail_over_when_a_replica_shuts_down(server):
    vectors, _ = generate_blobs()
    with launch_server() as replica, Client(f"ipv4:{server.address},{replica.address}") as client:
        expected = client.select_next(vectors, count=3)

        def select_picks_until_replica_exits(_):
            while replica.process.poll() is None:
                assert client.select_next(vectors, count=3) == expected
            return client.select_next(vectors, count=3)

        with ThreadPoolExecutor(4) as executor:
            selections = executor.map(select_picks_until_replica_exits, range(4))
            try:
                wait_until(lambda: replica.log_path.read_text().count("SelectNext") > 3)
            finally:
                replica.process.terminate()
            assert list(selections) == [expected] * 4


def test_a_call_to_an_unresponsive_server_fails_or_is_retried_on_a_replica(server):
    with launch_server() as suspended, ThreadPoolExecutor(9) as executor:
        direct_client = Client(suspended.address)
        balanced_client = Client(f"ipv4:{server.address},{suspended.address}")
        wait_until(
            lambda: balanced_client.pools() is not None and "ListPools" in suspended.log_path.read_text()
        )
        expected = direct_client.model().name
        suspended.process.send_signal(signal.SIGSTOP)
        try:
            direct_call = executor.submit(direct_client.model)
            balanced_calls = [executor.submit(balanced_client.model) for _ in range(8)]
            assert [call.result(60).name for call in balanced_calls] == [expected] * 8
            assert isinstance(direct_call.exception(60), UnavailableError)
        finally:
            suspended.process.kill()


def test_a_second_server_cannot_bind_the_same_port(server, tmp_path):
    port = server.address.rpartition(":")[2]
    assert "port is in use" in capture_error("serve", "--port", port, "--data", tmp_path)


def test_without_cuda_auto_logs_the_fallback_and_cuda_fails(client, server, tmp_path):
    if client.model().device == "cuda":
        pytest.skip("CUDA is available")
    assert "using the CPU, since" in server.log_path.read_text()
    assert "cannot use CUDA: " in capture_error("serve", "--port", 0, "--data", tmp_path, "--device", "cuda")
