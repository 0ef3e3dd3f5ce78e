"""The fewpick SDK: the client, training and evaluation.

Importing it sets environment variables that ONNX Runtime and the Hugging Face hub client read once, at
their own import.
"""

import os

# httpcore2 passes the connect timeout to `epoll`, which raises OverflowError above 2**31 - 1 milliseconds.
_MAX_HUB_TIMEOUT_SECONDS = (2**31 - 1) // 1000


def _configure_environment() -> None:
    """Disable telemetry, which both libraries enable by default, and clamp the hub client's timeouts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    for variable in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if (seconds := os.environ.get(variable, "")).isdecimal():
            os.environ[variable] = str(min(int(seconds), _MAX_HUB_TIMEOUT_SECONDS))


_configure_environment()
