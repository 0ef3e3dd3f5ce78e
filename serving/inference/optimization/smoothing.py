"""Per-channel rescaling of linear layers' inputs, from calibrated ranges (SmoothQuant; Xiao et al., 2023).

It moves part of the rounding error of a layer's outlier channels to its weights.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from sdk.core.arrays import Floats
from serving.inference.optimization.graph_editor import GraphEditor, find_linear_layers


class InputRange(NamedTuple):
    """The statistics (channels,) of a linear layer's input."""

    low: Floats
    high: Floats
    mean: Floats


def read_ranges(path: Path, first_index: int) -> dict[int, InputRange]:
    """Return the range of each layer from `first_index` on, except the unbounded ones, which are empty."""
    with np.load(path) as archive:
        arrays = [array.astype(np.float32) for array in archive.values()]
    return {
        index: InputRange(*array) for index, array in enumerate(arrays) if array.size and index >= first_index
    }


def compute_smoothing(low: Floats, high: Floats, weights: Floats) -> Floats:
    """Return the divisor of each input channel, which balances its magnitude with that of its `weights`."""
    divisors: Floats = np.sqrt(np.maximum(high, -low).clip(1e-4) / np.linalg.norm(weights, axis=1).clip(1e-5))
    return divisors


def smooth_norm_outputs(model: onnx.ModelProto, ranges: Mapping[int, InputRange]) -> dict[int, InputRange]:
    """Centre and smooth each layer norm that only layers in `ranges` read, in place and at no run-time cost.

    Return those layers' new ranges, by index.
    """
    editor, layers = GraphEditor(model.graph), find_linear_layers(model)
    indices_by_source, smoothed = defaultdict[str, list[int]](list), {}
    for index in ranges:
        indices_by_source[layers[index].input[0]].append(index)
    for source, indices in indices_by_source.items():
        norm = editor.producers[source]
        if norm.op_type != "LayerNormalization" or editor.count_consumers(norm) != len(indices):
            continue
        low, high, _ = input_range = ranges[indices[0]]
        center, all_weights = (low + high) / 2, [editor.get_initializer(layers[i].input[1]) for i in indices]
        divisors = compute_smoothing(low - center, high - center, np.hstack(all_weights))
        _, norm_scale, norm_bias = norm.input
        editor.set_initializer(norm_scale, editor.get_initializer(norm_scale) / divisors)
        editor.set_initializer(norm_bias, (editor.get_initializer(norm_bias) - center) / divisors)
        for index, weights in zip(indices, all_weights, strict=True):
            bias = editor.get_consumer(layers[index]).input[1]
            editor.set_initializer(bias, editor.get_initializer(bias) + center @ weights)
            editor.set_initializer(layers[index].input[1], weights * divisors[:, None])
            smoothed[index] = InputRange(*((values - center) / divisors for values in input_range))
    return smoothed
