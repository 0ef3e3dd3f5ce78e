"""Dynamic int8 quantisation, which needs no calibration and runs on any CPU."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from serving.inference.optimization.graph_editor import GraphEditor, find_linear_layers
from serving.inference.sessions import Session

# By architecture, the indices of the linear layers whose inputs have outliers so large that a per-tensor
# scale rounds all other values to zero.
OUTLIER_LAYERS = {"dinov2-base": [35, 39, 43]}


# onnxruntime.quantization is no more accurate or faster at run time, and takes over ten times as long and
# nearly twice the memory to build the graph, which the first start waits for.
def apply_dynamic_quantization(
    model: onnx.ModelProto, max_weight: int, fp32_layers: Collection[int]
) -> onnx.ModelProto:
    """Quantise the linear layers of `model` in place, except those whose index is in `fp32_layers`.

    Weights are rounded per channel to integers within ±`max_weight`. Activations are scaled per tensor at
    run time, so the graph must get one image per run: otherwise an embedding would depend on its batch.
    """
    editor = GraphEditor(model.graph)
    for node in [layer for index, layer in enumerate(find_linear_layers(model)) if index not in fp32_layers]:
        name, bias = node.input[1], editor.get_consumer(node)
        weights = editor.get_initializer(name)
        scale = np.abs(weights).max(0) / max_weight + np.float32(1e-12)
        editor.set_initializer(name, np.rint(weights / scale).astype(np.int8))
        node.op_type, node.domain = "DynamicQuantizeMatMul", "com.microsoft"
        node.input.extend([editor.set_initializer(f"{name}.scale", scale), "", bias.input[1]])
        node.output[0] = bias.output[0]
        model.graph.node.remove(bias)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def build_portable_int8_model(
    model: onnx.ModelProto, max_weight: int, fp32_layers: Collection[int]
) -> onnx.ModelProto:
    """Return the arithmetic of `apply_dynamic_quantization` in standard operators, for any batch size.

    The weights are unsigned, so that no processor overflows, and a Scan node runs one image at a time.
    """
    graph = apply_dynamic_quantization(model, max_weight, fp32_layers).graph
    editor, nodes = GraphEditor(graph), []
    for node in graph.node:
        nodes += _expand_quantized_matmul(editor, node) if node.op_type == "DynamicQuantizeMatMul" else [node]
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [f"one.{name}" if name in ("pixels", "embeddings") else name for name in names]
    body = helper.make_graph(
        [
            helper.make_node("Unsqueeze", ["image", "first"], ["one.pixels"]),
            *nodes,
            helper.make_node("Squeeze", ["one.embeddings", "first"], ["views"]),
        ],
        "one image",
        [_drop_batch_axis(graph.input[0], "image")],
        [_drop_batch_axis(graph.output[0], "views")],
        [
            *graph.initializer,
            numpy_helper.from_array(np.array(128, np.uint8), "weight_zero"),
            numpy_helper.from_array(np.array([0]), "first"),
        ],
    )
    scan = helper.make_node("Scan", ["pixels"], ["embeddings"], body=body, num_scan_inputs=1)
    standard_opsets = [opset for opset in model.opset_import if not opset.domain]
    outer_graph = helper.make_graph([scan], graph.name, graph.input, graph.output)
    return helper.make_model(outer_graph, opset_imports=standard_opsets, ir_version=model.ir_version)


def _expand_quantized_matmul(editor: GraphEditor, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Shift the weights of a DynamicQuantizeMatMul `node` to uint8, and return equivalent standard nodes."""
    (x, weights, weight_scale, _, bias), (y,) = node.input, node.output
    editor.set_initializer(weights, (editor.get_initializer(weights).astype(np.int16) + 128).astype(np.uint8))
    x_quantized, x_scale, x_zero_point, int_product, product, scale, scaled = (f"{y}.{n}" for n in range(7))
    return [
        helper.make_node("DynamicQuantizeLinear", [x], [x_quantized, x_scale, x_zero_point]),
        helper.make_node("MatMulInteger", [x_quantized, weights, x_zero_point, "weight_zero"], [int_product]),
        helper.make_node("Cast", [int_product], [product], to=TensorProto.FLOAT),
        helper.make_node("Mul", [x_scale, weight_scale], [scale]),
        helper.make_node("Mul", [product, scale], [scaled]),
        helper.make_node("Add", [scaled, bias], [y]),
    ]


def _drop_batch_axis(value_info: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    tensor_type = value_info.type.tensor_type
    return helper.make_tensor_value_info(
        name, tensor_type.elem_type, [axis.dim_value for axis in tensor_type.shape.dim[1:]]
    )


def detect_max_int8_weight() -> int:
    """Return 127, or 63 on a processor without VNNI, whose int8 products overflow 16 bits."""
    weights = numpy_helper.from_array(np.full((64, 64), 127, np.int8), "weights")
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "weights"], ["y"])],
        "overflow",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [8, 64])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, [8, 64])],
        [weights],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    products = Session(model.SerializeToString()).run({"x": np.full((8, 64), 255, np.uint8)})["y"]
    return 127 if (products == 255 * 127 * 64).all() else 63
