"""The ONNX Runtime CPU backend. It runs one image per core, which is faster than one batch on all cores."""

from functools import partial

import onnx

from sdk.bundle.manifest import Bundle
from sdk.core.arrays import Floats, Pixels
from sdk.utils.cpus import count_available_cpus
from serving.inference.backends.backend import Backend, create_probe_image
from serving.inference.optimization.dynamic_int8 import (
    OUTLIER_LAYERS,
    apply_dynamic_quantization,
    build_portable_int8_model,
    detect_max_int8_weight,
)
from serving.inference.optimization.graph_cache import (
    compute_backbone_key,
    get_or_build_graph,
    get_ranges_path,
)
from serving.inference.optimization.smoothing import read_ranges, smooth_norm_outputs
from serving.inference.sessions import Session
from serving.inference.weights import load_backbone


def create_onnxruntime_backend(bundle: Bundle, *, exact: bool) -> Backend:
    """Load the backbone in dynamic int8, or in fp32 if `exact` is set or its manifest has no `tuning`."""
    spec = bundle.manifest.backbone
    if exact or not spec.tuning:
        build_portable = partial(load_backbone, bundle)
        graph, precision = build_portable().SerializeToString(), "fp32"
    else:
        max_weight = detect_max_int8_weight()
        fp32_layers = {*range(spec.tuning.fp32_layers), *OUTLIER_LAYERS.get(spec.architecture, ())}
        graph, precision = _get_quantized_graph(bundle, max_weight, fp32_layers), "int8"
        build_portable = partial(_build_portable_model, bundle, max_weight, fp32_layers)
    session = Session(graph)

    def embed_pixels(pixels: Pixels) -> Floats:
        return session.run({"pixels": pixels})["embeddings"]

    embed_pixels(create_probe_image(bundle))  # warm-up
    return Backend(embed_pixels, "cpu", precision, count_available_cpus(), build_portable)


def _get_quantized_graph(bundle: Bundle, max_weight: int, fp32_layers: set[int]) -> bytes:
    return get_or_build_graph(
        compute_backbone_key(bundle, f"dynamic int8 with weights up to {max_weight}"),
        lambda: apply_dynamic_quantization(
            load_backbone(bundle), max_weight, fp32_layers
        ).SerializeToString(),
    )


def _build_portable_model(bundle: Bundle, max_weight: int, fp32_layers: set[int]) -> onnx.ModelProto:
    return build_portable_int8_model(_load_smoothed_model(bundle), max_weight, fp32_layers)


def _load_smoothed_model(bundle: Bundle) -> onnx.ModelProto:
    """Return the fp32 backbone, with its layer norms smoothed if it has a calibration file."""
    model = load_backbone(bundle)
    if (path := get_ranges_path(bundle)).is_file():
        smooth_norm_outputs(model, read_ranges(path, 0))
    return model
