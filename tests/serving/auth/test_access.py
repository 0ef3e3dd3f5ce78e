"""Tests of token and TLS authentication, and validation of their settings."""

import json
import os
from unittest.mock import Mock

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import Client, Tls
from sdk.core.errors import InvalidInputError, UnauthenticatedError, UnavailableError
from serving.auth.access import AccessConfig
from serving.rpc.launch import launch_server
from tests.support.helpers import capture_error, wait_until


@pytest.fixture
def pem_directory(tmp_path):
    """Return a directory with `ca`, `server` and `client` PEM files, and two invalid ones."""
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca")
    for name in ("server", "client"):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    (tmp_path / "empty").touch()
    (tmp_path / "malformed").write_text("-----BEGIN CERTIFICATE-----\nno\n-----END CERTIFICATE-----\n")
    return tmp_path


def test_calls_need_the_token_and_the_log_holds_no_request_content():
    with (
        launch_server(env=os.environ | {"FEWPICK_TOKEN": "s3cret"}) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        for token in ("", "s3cre"):
            with pytest.raises(UnauthenticatedError):
                Client(server.address, token=token).pool("p").add({"a": [1.0]})
        request = pb.EmbedRequest(items=[pb.Item(id="private-id", image=b"private-bytes")])
        call = FewpickStub(channel).Embed.future(request, metadata=[("authorization", "Bearer s3cret")])
        assert "private-id" in call.details()
        assert Client(server.address, token="s3cret").pools() == []
        wait_until(lambda: "ListPools" in server.log_path.read_text())
        log = server.log_path.read_text()
    statuses = [json.loads(line)["status"] for line in log.splitlines() if line.startswith("{")]
    assert sorted(statuses) == ["INVALID_ARGUMENT", "OK", "UNAUTHENTICATED", "UNAUTHENTICATED"]
    assert "s3cre" not in log
    assert "private" not in log


@pytest.mark.parametrize("is_mutual", [False, True])
def test_tls_rejects_plaintext_clients_and_mutual_tls_rejects_anonymous_clients(pem_directory, is_mutual):
    ca, server_pem, client_pem = (pem_directory / name for name in ("ca", "server", "client"))
    options = ["--tls-cert", server_pem, "--tls-key", server_pem, *["--tls-client-ca", ca] * is_mutual]
    with launch_server(*options) as server:
        tls = Tls(ca, client_pem, client_pem) if is_mutual else Tls(ca)
        assert Client(server.address, tls=tls).pools() == []
        plaintext = grpc.insecure_channel(server.address)
        anonymous = grpc.secure_channel(server.address, grpc.ssl_channel_credentials(ca.read_bytes()))
        codes = [
            FewpickStub(channel).GetModel.future(pb.GetModelRequest()).code().name
            for channel in (plaintext, anonymous)
        ]
    assert codes == ["UNAVAILABLE", "UNAVAILABLE" if is_mutual else "OK"]


def test_the_client_trusts_the_system_certificate_authorities(pem_directory, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.fspath(pem_directory / "ca"))
    monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
    with launch_server(
        "--tls-cert", pem_directory / "server", "--tls-key", pem_directory / "server"
    ) as server:
        assert Client(server.address, tls=Tls()).pools() == []


@pytest.mark.parametrize(
    ("option", "file_name"),
    [("--tls-client-ca", name) for name in ("empty", "malformed", "missing")] + [("--tls-key", "empty")],
)
def test_an_invalid_credential_file_stops_the_server(pem_directory, option, file_name):
    server_pem = pem_directory / "server"
    options = {"--tls-cert": server_pem, "--tls-key": server_pem, option: pem_directory / file_name}
    with (
        pytest.raises(UnavailableError, match=f"error: .*{file_name}"),
        launch_server(*sum(options.items(), ())),
    ):
        pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tls-cert client", "given together"),
        ("--tls-key client", "given together"),
        ("--tls-ca empty", "is empty"),
    ],
)
def test_invalid_client_credential_options_are_rejected(server, pem_directory, options, message):
    assert message in capture_error(
        "pool", "list", "--server", server.address, *options.split(), cwd=pem_directory
    )


@pytest.mark.parametrize(("token", "message"), [("", "reachable from other machines"), ("t", "in the clear")])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "labels.example"])
def test_a_non_loopback_host_needs_authentication_and_encryption(host, token, message):
    with pytest.raises(InvalidInputError, match=message):
        AccessConfig(host, token)


def test_the_client_refuses_to_send_a_token_unencrypted_to_a_non_loopback_host(monkeypatch):
    monkeypatch.setattr(grpc, "insecure_channel", open_channel := Mock())
    with pytest.raises(InvalidInputError, match="token"):
        Client("labels.example:50051", token="t")
    open_channel.assert_not_called()
