"""Conversion of the backbone to half precision, for a GPU."""

import onnx


def convert_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert `model`'s weights and activations to fp16, and keep its input and output types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16  # slow to import

    fp16_model: onnx.ModelProto = convert_float_to_float16(model, keep_io_types=True)
    return fp16_model
