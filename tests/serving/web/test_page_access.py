"""Tests of access control and request validation of the labelling page's server."""

import ssl

import httpx
import pytest
import trustme

from tests.serving.web.browsing import run_label_command
from tests.support.helpers import capture_error, create_test_image

pytestmark = pytest.mark.xdist_group("page")


def test_server_requires_the_link_and_serves_only_the_jobs_current_images(image_directory, tmp_path):
    create_test_image("ring", 0).save(tmp_path / "private.png")
    with (
        run_label_command(image_directory) as (_, url),
        httpx.Client(base_url=url, trust_env=False) as client,
    ):
        image_url = "picture/small?id=ring/ring-0.png"
        response = client.get(image_url)
        assert response.headers["content-type"] == "image/jpeg"
        for other_id in ("../private.png", tmp_path / "private.png", "ring/ring-0.png%23xywh=0,0,9,9"):
            assert client.get(f"picture/small?id={other_id}").status_code == 404
        assert client.post("api/state", json={}).status_code == 200
        assert client.post("api/steps", json={"id": 3}).status_code == 400
        for headers in (
            {"Host": "example.com"},
            {"Origin": "http://localhost:1"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert client.post("api/state", json={}, headers=headers).status_code == 403
        for wrong_url in (url[:-2] + "/", url.rsplit("/", 2)[0]):
            assert client.get(wrong_url).status_code == 403

        revalidation = {"If-None-Match": response.headers["etag"]}
        assert client.get(image_url, headers=revalidation).status_code == 304
        create_test_image("cross", 0).save(image_directory / "ring/ring-0.png")
        response_after_change = client.get(image_url, headers=revalidation)
        assert response_after_change.status_code in (200, 409)  # 409 until a rescan has embedded the file
        assert response_after_change.content != response.content


def test_public_address_requires_a_token_or_client_certificates(image_directory, tmp_path):
    public_command = "label", image_directory, "--host", "0.0.0.0"
    assert "set FEWPICK_TOKEN" in capture_error(*public_command)
    assert "--page-cert" in capture_error(*public_command, env={"FEWPICK_TOKEN": "s3cret"})
    authority_path, server_path = tmp_path / "ca.pem", tmp_path / "server.pem"
    (authority := trustme.CA()).cert_pem.write_to_path(authority_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server_path)
    options = "--page-cert", server_path, "--page-key", server_path, "--page-client-ca", authority_path
    with run_label_command(image_directory, *options) as (_, url):
        context = ssl.create_default_context(cafile=authority_path)
        with pytest.raises(httpx.TransportError):
            httpx.get(url, verify=context, trust_env=False)
        authority.issue_cert("annotator").configure_cert(context)
        assert httpx.get(url, verify=context, trust_env=False).is_success
