"""Selection of the backend for a requested device."""

import logging

from sdk.bundle.manifest import Bundle
from sdk.core.errors import DeviceError
from serving.inference.backends.backend import Backend
from serving.inference.backends.cuda_driver import NoGpuError, require_cuda
from serving.inference.backends.openvino_cpu import create_openvino_backend

logger = logging.getLogger("fewpick")


def create_backend(bundle: Bundle, device: str, *, exact: bool) -> Backend:
    """Load the backbone with the first backend that is usable: CUDA, OpenVINO, then ONNX Runtime on the CPU.

    Args:
        bundle: The bundle that holds the backbone.
        device: "auto", "cpu" or "cuda". Only "auto" falls back from CUDA to the CPU.
        exact: Whether to compute in fp32 instead of int8 or fp16.
    """
    # Two backends are imported lazily, since onnx and the hub client are slow to import.
    if device != "cpu":
        try:
            require_cuda()
            from serving.inference.backends.cuda import create_cuda_backend

            return create_cuda_backend(bundle, exact=exact)
        except DeviceError as error:
            if device == "cuda":
                raise DeviceError(f"cannot use CUDA: {error}") from error
            level = logging.INFO if isinstance(error, NoGpuError) else logging.WARNING
            logger.log(level, "using the CPU, since %s", error)
    if not exact and (backend := create_openvino_backend(bundle)):
        return backend
    from serving.inference.backends.onnxruntime_cpu import create_onnxruntime_backend

    return create_onnxruntime_backend(bundle, exact=exact)
