"""Static int8 quantisation from calibrated input ranges, in standard ONNX operators.

Static ranges need no pass over the activations at run time.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from serving.inference.optimization.graph_editor import GraphEditor, find_linear_layers
from serving.inference.optimization.smoothing import (
    InputRange,
    compute_smoothing,
    read_ranges,
    smooth_norm_outputs,
)


# NNCF and onnxruntime.quantization calibrate on images, which takes 50 to 100 times as long as applying the
# shipped ranges, and their embeddings are further from fp32.
def apply_static_quantization(
    model: onnx.ModelProto, ranges_path: Path, fp32_layer_count: int
) -> onnx.ModelProto:
    """Quantise the linear layers of `model` after the first `fp32_layer_count`, in place.

    A layer that has no range in `ranges_path` stays in fp32.
    """
    ranges = read_ranges(ranges_path, fp32_layer_count)
    smoothed_ranges = smooth_norm_outputs(model, ranges)
    editor, layers = GraphEditor(model.graph), find_linear_layers(model)
    for index, input_range in (ranges | smoothed_ranges).items():
        _quantize_layer(editor, layers[index], input_range, is_smoothed=index in smoothed_ranges)
    return model


def _quantize_layer(
    editor: GraphEditor, layer: onnx.NodeProto, input_range: InputRange, *, is_smoothed: bool
) -> None:
    (source, name), bias = layer.input, editor.get_consumer(layer).input[1]
    (low, high, mean), weights, nodes = input_range, editor.get_initializer(name), []
    if not is_smoothed:
        divisors = compute_smoothing(low, high, weights)
        low, high, mean, weights = (
            low / divisors,
            high / divisors,
            mean / divisors,
            weights * divisors[:, None],
        )
        factors = editor.set_initializer(f"{name}.smoothing", 1 / divisors)
        nodes.append(helper.make_node("Mul", [source, factors], [source := f"{name}.input"]))

    weight_scales = np.abs(weights).max(0) / 127 + np.float32(1e-12)
    quantized_weights = np.rint(weights / weight_scales)
    mean_error = mean @ (weights - quantized_weights * weight_scales)
    editor.set_initializer(bias, editor.get_initializer(bias) + mean_error)
    editor.set_initializer(name, quantized_weights.astype(np.int8))

    input_min, input_max = low.min(initial=0), high.max()
    input_scale = np.array((input_max - input_min) / 255, np.float32)
    input_parameters = [
        editor.set_initializer(f"{name}.step", input_scale),
        editor.set_initializer(f"{name}.zero", np.rint(-input_min / input_scale).astype(np.uint8)),
    ]
    weight_scales_name = editor.set_initializer(f"{name}.steps", weight_scales)
    layer.input[:] = f"{name}.rounded", f"{name}.real"
    nodes += [
        helper.make_node("QuantizeLinear", [source, *input_parameters], [f"{name}.levels"]),
        helper.make_node("DequantizeLinear", [f"{name}.levels", *input_parameters], layer.input[:1]),
        helper.make_node("DequantizeLinear", [name, weight_scales_name], layer.input[1:], axis=1),
    ]
    layer_index = next(n for n, node in enumerate(editor.graph.node) if node.output[0] == layer.output[0])
    for node in reversed(nodes):
        editor.graph.node.insert(layer_index, node)
