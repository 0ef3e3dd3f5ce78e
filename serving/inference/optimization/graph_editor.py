"""Helpers for editing an ONNX graph in place."""

import numpy as np
import onnx
from onnx import numpy_helper

from sdk.core.arrays import Floats


def find_linear_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the MatMul nodes whose weights and following bias are initializers, in graph order."""
    initializers = {tensor.name for tensor in model.graph.initializer}
    biased = {
        node.input[0] for node in model.graph.node if node.op_type == "Add" and node.input[1] in initializers
    }
    return [
        node
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in initializers and node.output[0] in biased
    ]


class GraphEditor:
    """Reads and writes a graph's initializers, and indexes each tensor's producer and consumers.

    The index describes the graph at construction, and edits do not update it.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.producers = {name: node for node in graph.node for name in node.output}
        self._consumers: dict[str, list[onnx.NodeProto]] = {}
        for node in graph.node:
            for name in node.input:
                self._consumers.setdefault(name, []).append(node)
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}

    def get_consumer(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Return the first node that reads `node`'s first output."""
        return self._consumers[node.output[0]][0]

    def count_consumers(self, node: onnx.NodeProto) -> int:
        return len(self._consumers[node.output[0]])

    def get_initializer(self, name: str) -> Floats:
        return numpy_helper.to_array(self._initializers[name])

    def set_initializer(self, name: str, values: np.ndarray) -> str:
        """Replace or add the initializer `name`, and return `name`."""
        tensor = self._initializers.get(name) or self.graph.initializer.add()
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(values), name))
        return name
