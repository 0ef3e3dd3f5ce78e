from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import pytest

from serving.inference.backends import onnxruntime_cpu, openvino_cpu
from serving.inference.backends.backend import create_probe_image
from serving.inference.backends.factory import create_backend
from serving.inference.backends.onnxruntime_cpu import create_onnxruntime_backend
from serving.inference.optimization import dynamic_int8
from serving.local import open_bundle
from tests.support.helpers import create_test_image, run_python

MAX_INT8_COSINE = 0.9999  # a higher cosine with fp32 means that the graph was not quantised

requires_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")


def test_the_default_backend_is_quantized_and_close_to_fp32(compute_min_cosine):
    backend = create_backend(open_bundle(None), "cpu", exact=False)
    assert 0.985 < compute_min_cosine(backend.embed) < MAX_INT8_COSINE


@requires_openvino
def test_loading_the_backend_does_not_import_openvino_telemetry():
    script = "import sys; from serving.local import LocalClient; LocalClient(device='cpu').model()"
    modules = run_python("-c", f"{script}; print(*sys.modules)").stdout.split()
    assert "openvino" in modules
    assert "openvino_telemetry" not in modules


@pytest.mark.parametrize("name", ["fast", "large"])
def test_the_other_backbones_are_quantized_and_close_to_fp32_in_onnx_runtime(name):
    bundle = open_bundle(None, name)
    image = np.asarray(create_test_image("ring", 0, size=bundle.manifest.backbone.image_size))[None]
    int8, fp32 = (create_onnxruntime_backend(bundle, exact=exact).embed(image) for exact in (False, True))
    assert 0.97 < (int8 * fp32).sum(2).min() < MAX_INT8_COSINE


@requires_openvino
def test_a_cached_openvino_model_is_reused_only_if_it_reproduces_its_test_output(tmp_path, monkeypatch):
    def embed_with_new_backend():
        return openvino_cpu.create_openvino_backend(open_bundle(None, "fast")).embed(image)

    image = np.asarray(create_test_image("ring", 0, size=168))[None]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        dynamic_int8, "detect_max_int8_weight", lambda: 127
    )  # so that it runs without VNNI too
    build_model = Mock(wraps=openvino_cpu._build_quantized_model)
    monkeypatch.setattr(openvino_cpu, "_build_quantized_model", build_model)
    assert (embed_with_new_backend() == embed_with_new_backend()).all()
    assert build_model.call_count == 1
    monkeypatch.setattr(openvino_cpu, "create_probe_image", lambda _: image)  # changes the test output
    embed_with_new_backend()
    assert build_model.call_count == 2


def test_a_quantized_graph_is_cached_per_bundle_and_weight_limit(tmp_path, monkeypatch):
    def embed_with_new_backend(name, max_weight):
        monkeypatch.setattr(onnxruntime_cpu, "detect_max_int8_weight", lambda: max_weight)
        bundle = open_bundle(None, name)
        return create_onnxruntime_backend(bundle, exact=False).embed(create_probe_image(bundle)).tobytes()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    quantize = Mock(wraps=onnxruntime_cpu.apply_dynamic_quantization)
    monkeypatch.setattr(onnxruntime_cpu, "apply_dynamic_quantization", quantize)
    first_output = embed_with_new_backend("fast", 63)
    assert embed_with_new_backend("fast", 63) == first_output != embed_with_new_backend("fast", 31)
    embed_with_new_backend("default", 63)
    assert quantize.call_count == 3
