"""The backend that runs a backbone and an image-text encoder on the same pixels."""

from typing import TYPE_CHECKING

import numpy as np

from serving.inference.backends.backend import Backend

if TYPE_CHECKING:
    import onnx


def join_backends(backbone: Backend, encoder: Backend) -> Backend:
    """Return a backend whose views are those of `backbone`, followed by that of `encoder`."""
    return Backend(
        lambda pixels: np.concatenate([backbone.embed(pixels), encoder.embed(pixels)], axis=1),
        backbone.device,
        backbone.precision,
        backbone.concurrency,
        lambda: _join_models(backbone.build_portable_model(), encoder.build_portable_model()),
        min(backbone.max_batch_size, encoder.max_batch_size),
    )


def _join_models(*models: onnx.ModelProto) -> onnx.ModelProto:
    """Return one graph that passes its `pixels` to each of `models`, and concatenates their views."""
    from onnx import TensorProto, compose, helper  # onnx is slow to import

    graphs = [compose.add_prefix(model, f"{i}/", rename_inputs=False).graph for i, model in enumerate(models)]
    shapes = [graph.output[0].type.tensor_type.shape.dim for graph in graphs]
    output_shape = "n", sum(shape[1].dim_value for shape in shapes), shapes[0][2].dim_value
    concatenation = helper.make_node(
        "Concat", [graph.output[0].name for graph in graphs], ["embeddings"], axis=1
    )
    joined = helper.make_graph(
        [*(node for graph in graphs for node in graph.node), concatenation],
        "joined",
        graphs[0].input,
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, output_shape)],
        [tensor for graph in graphs for tensor in graph.initializer],
    )
    return helper.make_model(joined, opset_imports=models[0].opset_import, ir_version=models[0].ir_version)
