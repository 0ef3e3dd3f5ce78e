"""Export of a training run as a model bundle."""

# Importing `sdk` disables the telemetry of the hub client and ONNX Runtime, so it must precede both.
import sdk  # noqa: F401
