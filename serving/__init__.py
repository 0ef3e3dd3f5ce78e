"""The gRPC service and the command line. Nothing here imports torch."""

import os

import sdk  # noqa: F401 (disables telemetry before ONNX Runtime or the hub client is imported)

# NumPy's idle threads would otherwise spin on the cores that ONNX Runtime needs next.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
