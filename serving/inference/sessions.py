"""A wrapper of ONNX Runtime. No other module creates its sessions."""

from collections.abc import Mapping
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from sdk.core.errors import DeviceError
from sdk.utils.cancellation import raise_if_cancelled

NamedTensors = Mapping[str, NDArray[Any]]

ONNXRUNTIME_VERSION: str = onnxruntime.__version__

_CPU_PROVIDER, _CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC"}  # the default repeats its search for each batch size


class Session:
    """An inference session for one graph on one device. It is thread-safe."""

    def __init__(
        self, model: bytes, *, thread_count: int = 1, cuda: bool = False, is_optimized: bool = False
    ) -> None:
        """Load the serialised `model`. Set `is_optimized` for a result of `optimize_graph`."""
        options = _create_options(thread_count)
        if is_optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = [(_CUDA_PROVIDER, _CUDA_OPTIONS)] * cuda + [(_CPU_PROVIDER, {})]
        self._session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
        if cuda and _CUDA_PROVIDER not in self._session.get_providers():
            raise DeviceError(
                'CUDA 13 and cuDNN 9 could not be loaded; run pip install ".[cuda]" '
                "in fewpick's source directory"
            )
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]
        self._output_names = [tensor.name for tensor in self._session.get_outputs()]

    def run(self, tensors: NamedTensors) -> dict[str, NDArray[Any]]:
        """Run the graph and return its outputs by name. Unused entries of `tensors` are ignored."""
        raise_if_cancelled()
        outputs = self._session.run(self._output_names, {name: tensors[name] for name in self._input_names})
        return dict(zip(self._output_names, outputs, strict=True))


def optimize_graph(model: bytes) -> bytes:
    """Apply ONNX Runtime's graph optimisations to `model`, except the processor-specific layout changes."""
    options = _create_options(thread_count=1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    with TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(path := Path(directory, "optimized.onnx"))
        onnxruntime.InferenceSession(model, options, [_CPU_PROVIDER])
        return path.read_bytes()


def load_cuda_libraries() -> None:
    """Preload CUDA and cuDNN, or raise a `DeviceError` if ONNX Runtime has no CUDA provider."""
    if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise DeviceError(
            "ONNX Runtime's CPU build is installed, perhaps over its GPU build; run "
            "pip uninstall onnxruntime, and then pip install --force-reinstall onnxruntime-gpu"
        )
    with redirect_stdout(StringIO()):  # preload_dlls prints, and stdout may carry a CSV
        onnxruntime.preload_dlls()


def _create_options(thread_count: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4  # fatal only, since errors are raised as exceptions
    options.enable_mem_pattern = False  # shapes differ between runs
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return options
