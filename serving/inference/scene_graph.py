"""The graph that applies `SceneShifts`, for the engine and for an exported classifier."""

import onnx
from onnx import TensorProto, helper, numpy_helper

from sdk.selection.fixed_scenes import SceneShifts

_OPSET_VERSION, _IR_VERSION = 18, 10


def build_shift_model(shifts: SceneShifts) -> onnx.ModelProto:
    """Return a graph from the embeddings `frames` (n, views, width) to the shifted ones, `queries`."""
    nodes = [
        helper.make_node("Flatten", ["frames"], ["scene_inputs"]),
        helper.make_node("Gemm", ["scene_inputs", "scene_weights", "scene_biases"], ["scene_scores"]),
        helper.make_node("ArgMax", ["scene_scores"], ["scenes"], axis=1, keepdims=0),
        helper.make_node("Gather", ["scene_offsets", "scenes"], ["frame_offsets"]),
        helper.make_node("Add", ["frames", "frame_offsets"], ["shifted_frames"]),
        helper.make_node("LpNormalization", ["shifted_frames"], ["queries"]),
    ]
    constants = [numpy_helper.from_array(array, f"scene_{name}") for name, array in shifts._asdict().items()]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *shifts.offsets.shape[1:]])]
        for name in ("frames", "queries")
    )
    graph = helper.make_graph(nodes, "scenes", inputs, outputs, constants)
    opset = helper.make_opsetid("", _OPSET_VERSION)
    return helper.make_model(graph, opset_imports=[opset], ir_version=_IR_VERSION)
