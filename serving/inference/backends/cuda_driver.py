"""Checks that the NVIDIA driver and the GPU can run ONNX Runtime's CUDA kernels."""

import ctypes
import os

from sdk.core.errors import DeviceError
from serving.inference.sessions import load_cuda_libraries

_MIN_DRIVER_VERSION = 13000  # CUDA 13 as cuDriverGetVersion encodes it; driver release 580 introduced it
_SUPPORTED_CAPABILITIES = (75, 80, 86, 87, 89, 90, 120, 121)  # ONNX Runtime's wheel has kernels for these
_CAPABILITY_ATTRIBUTES = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


class NoGpuError(DeviceError):
    """No NVIDIA driver is installed, which is expected on a machine without a GPU."""


def require_cuda() -> None:
    """Load the CUDA libraries, or raise a `DeviceError` that gives the cause and the fix."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        raise NoGpuError("no NVIDIA driver is installed") from None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if status := driver.cuInit(0):
        raise DeviceError(f"the NVIDIA driver found no usable GPU (error {status}); run nvidia-smi to check")
    driver.cuDriverGetVersion(ctypes.byref(version))
    for value, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    if version.value < _MIN_DRIVER_VERSION:
        raise DeviceError(
            f"the NVIDIA driver supports CUDA {version.value // 1000}, not 13; install release 580 or later"
        )
    if 10 * major.value + minor.value not in _SUPPORTED_CAPABILITIES:
        raise DeviceError(
            f"ONNX Runtime has no kernels for this GPU (compute capability {major.value}.{minor.value}); "
            "use one from the T4 to the H200, or an RTX 20 or later"
        )
    load_cuda_libraries()
