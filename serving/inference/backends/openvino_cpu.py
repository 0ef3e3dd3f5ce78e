"""The OpenVINO CPU backend for the shipped backbones. Its int8 and bf16 kernels are the fastest on x86."""

import sys
import threading
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sdk.bundle.manifest import Bundle
from sdk.core.arrays import Floats, Pixels
from sdk.utils.cpus import count_available_cpus
from serving.inference.backends.backend import Backend, EmbedFunction, create_probe_image
from serving.inference.optimization.graph_cache import compute_backbone_key, get_ranges_path, open_graph_cache

if TYPE_CHECKING:
    import onnx

# Importing this module sends telemetry. OpenVINO works without it if the import fails.
_CONVERTER_MODULE = "openvino.tools.ovc"
_MAX_INT8_WEIGHT = 127


def create_openvino_backend(bundle: Bundle) -> Backend | None:
    """Load the backbone in static int8, to run one image per core.

    The compiled model is cached with its output for the test image, and is reused only if it reproduces
    that output. Returns None if the backbone has no calibration file, OpenVINO is not installed, or the
    processor's int8 products overflow.
    """
    if not (get_ranges_path(bundle).is_file() and find_spec("openvino")):
        return None
    openvino, cpu_count, test_image = import_openvino(), count_available_cpus(), create_probe_image(bundle)
    core = openvino.Core()
    config = {"NUM_STREAMS": cpu_count, "INFERENCE_NUM_THREADS": cpu_count, "ENABLE_CPU_PINNING": False}
    build_model = partial(_build_quantized_model, bundle)

    cache = open_graph_cache()
    capabilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    variant = f"static int8 on {openvino.__version__}, {capabilities}, {config}"
    model_key = compute_backbone_key(bundle, variant)
    output_key = model_key + b"test output"
    entries = cache.get([model_key, output_key])
    with suppress(KeyError, RuntimeError):
        embed = _create_embed_function(core.import_model(entries[model_key], "CPU", config))
        if embed(test_image).tobytes() == entries[output_key]:
            return Backend(embed, "cpu", "int8", cpu_count, build_model)

    from serving.inference.optimization.dynamic_int8 import detect_max_int8_weight  # onnx is slow to import

    if detect_max_int8_weight() != _MAX_INT8_WEIGHT:
        return None
    model = core.read_model(build_model().SerializeToString())
    model.reshape(list(test_image.shape))
    embed = _create_embed_function(compiled_model := core.compile_model(model, "CPU", config))
    cache.put({model_key: compiled_model.export_model().getvalue(), output_key: embed(test_image).tobytes()})
    return Backend(embed, "cpu", "int8", cpu_count, build_model)


def _build_quantized_model(bundle: Bundle) -> onnx.ModelProto:
    from serving.inference.optimization.static_int8 import apply_static_quantization
    from serving.inference.weights import load_backbone

    tuning = bundle.manifest.backbone.tuning
    return apply_static_quantization(
        load_backbone(bundle), get_ranges_path(bundle), tuning.fp32_layers if tuning else 0
    )


def _create_embed_function(compiled_model: Any) -> EmbedFunction:
    """Return a thread-safe function that runs `compiled_model` with one inference request per thread."""
    thread_state = threading.local()

    def embed_pixels(pixels: Pixels) -> Floats:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled_model.create_infer_request()
        embeddings: Floats = thread_state.request.infer(pixels)[0]
        return embeddings

    return embed_pixels


def import_openvino() -> Any:
    """Import and return the `openvino` module without its model converter, which sends telemetry."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_CONVERTER_MODULE, None)
    try:
        import openvino
    finally:
        if modules[_CONVERTER_MODULE] is None:
            del modules[_CONVERTER_MODULE]
    return openvino
