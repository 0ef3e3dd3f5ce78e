"""Operator fusion for DINOv2, since a GPU spends most of its time on the operators between the MatMuls."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from serving.inference.optimization.graph_editor import GraphEditor

_CONTRIB_DOMAIN = "com.microsoft"
_ATTENTION_HEAD_WIDTH = 64


def fuse_dinov2_blocks(model: onnx.ModelProto) -> onnx.ModelProto:
    """Rewrite each transformer block of `model`, in place, with ONNX Runtime's equivalent fused operators."""
    editor = GraphEditor(model.graph)
    for attention in [node for node in model.graph.node if node.op_type == "Attention"]:
        merged_heads = editor.get_consumer(editor.get_consumer(attention))
        _fuse_attention(editor, attention, merged_heads)
        mlp_input_layer = editor.get_consumer(_fuse_skip_norm(editor, editor.get_consumer(merged_heads)))
        bias = editor.get_consumer(mlp_input_layer)
        _replace_node(activation := editor.get_consumer(bias), "BiasGelu", bias.input)
        _fuse_skip_norm(editor, editor.get_consumer(activation))
    _remove_unused_nodes(model.graph)
    model.opset_import.append(helper.make_opsetid(_CONTRIB_DOMAIN, 1))
    return model


def _fuse_attention(editor: GraphEditor, attention: onnx.NodeProto, merged_heads: onnx.NodeProto) -> None:
    """Replace the nodes from the QKV projection up to `merged_heads` with one Attention node."""
    bias = attention
    while bias.op_type != "Add":
        bias = editor.producers[bias.input[0]]
    head_count = len(editor.get_initializer(bias.input[1])) // (3 * _ATTENTION_HEAD_WIDTH)
    inputs = [*editor.producers[bias.input[0]].input, bias.input[1]]
    _replace_node(merged_heads, "Attention", inputs, num_heads=head_count)


def _fuse_skip_norm(editor: GraphEditor, layer: onnx.NodeProto) -> onnx.NodeProto:
    """Fuse the bias, layer scale, skip connection and layer norm after `layer`, and return the fused node."""
    bias = editor.get_consumer(layer)
    scale = editor.get_consumer(bias)
    skip = editor.get_consumer(scale)
    norm = editor.get_consumer(skip)
    for name in (layer.input[1], bias.input[1]):
        editor.set_initializer(name, editor.get_initializer(name) * editor.get_initializer(scale.input[1]))
    epsilon = helper.get_node_attr_value(norm, "epsilon")
    inputs = [layer.output[0], skip.input[0], *norm.input[1:], bias.input[1]]
    _replace_node(skip, "SkipLayerNormalization", inputs, epsilon=epsilon)
    skip.output[:] = [norm.output[0], "", "", skip.output[0]]
    del norm.output[:]
    return skip


def _replace_node(node: onnx.NodeProto, op_type: str, inputs: Sequence[str], **attributes: Any) -> None:
    """Overwrite `node` with the contrib operator `op_type`, and keep its name and outputs."""
    node.CopyFrom(
        helper.make_node(op_type, inputs, node.output, node.name, domain=_CONTRIB_DOMAIN, **attributes)
    )


def _remove_unused_nodes(graph: onnx.GraphProto) -> None:
    """Delete the nodes that no output of `graph` depends on."""
    used_tensors = {output.name for output in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if used_tensors.isdisjoint(filter(None, node.output)):
            del graph.node[index]
        else:
            used_tensors.update(node.input)
