"""The shipped CLIP graphs against the transformers library, and the download of their weights."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch
from transformers import AutoProcessor, CLIPModel

from sdk.bundle.manifest import HubWeights
from sdk.bundle.spaces import IMAGE_TEXT_WEIGHTS
from sdk.core.arrays import normalize_vectors
from sdk.core.errors import BundleError
from sdk.training.image_text_basis import load_basis
from serving.inference.backends.cuda import create_cuda_backend
from serving.inference.text_embedder import TextEmbedder
from serving.inference.weights import download_byte_range
from serving.local import open_encoder
from tests.support.helpers import create_test_image


@torch.no_grad()
def test_both_towers_match_the_reference_implementation(client):
    repository, revision = IMAGE_TEXT_WEIGHTS["clip"].split("@")
    image, texts = create_test_image("ring", 0, size=224), ["a lion at night", "Öl", "word " * 200]
    inputs = AutoProcessor.from_pretrained(repository, revision=revision)(
        text=texts, images=image, padding=True, truncation=True, return_tensors="pt"
    )
    outputs = CLIPModel.from_pretrained(repository, revision=revision)(**inputs)
    (expected_image,), expected_texts = (
        normalize_vectors((vectors @ load_basis("clip")).numpy())
        for vectors in (outputs.image_embeds, outputs.text_embeds)
    )
    encoder = open_encoder("clip")
    assert TextEmbedder(encoder, None).embed_texts(texts) == pytest.approx(expected_texts, abs=1e-4)
    assert client.embed([image])[0, -384:] @ expected_image > 0.98
    backend = create_cuda_backend(encoder, exact=False, cuda=False)
    assert backend.precision == "fp16"
    assert backend.embed(np.asarray(image)[None])[0, 0] @ expected_image > 0.999


def test_only_a_verified_byte_range_is_downloaded_and_only_once(monkeypatch, tmp_path):
    content, requested_ranges = bytes(range(200)), []

    class RangeHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_ranges.append(self.headers["Range"])
            start, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.end_headers()
            self.wfile.write(content[start : last + 1])

    with HTTPServer(("127.0.0.1", 0), RangeHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            "serving.inference.weights.hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{hub.server_port}"
        )
        monkeypatch.setattr("serving.inference.weights.cached_assets_path", lambda _: tmp_path)
        weights = HubWeights(
            "owner/model", "main", "file", hashlib.sha256(content[10:50]).hexdigest(), {}, (10, 50)
        )
        assert [download_byte_range(weights).read_bytes() for _ in range(2)] == [content[10:50]] * 2
        with pytest.raises(BundleError, match="try again"):
            download_byte_range(HubWeights("owner/model", "main", "file", "0" * 64, {}, (0, 9)))
        hub.shutdown()
    assert (requested_ranges, (tmp_path / ("0" * 64)).exists()) == (["bytes=10-49", "bytes=0-8"], False)
