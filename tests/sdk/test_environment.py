"""Tests of the environment variables that importing `sdk` sets for ONNX Runtime and the hub client."""

import pytest

from tests.support.helpers import run_python

TELEMETRY_ENABLED = {"HF_HUB_DISABLE_TELEMETRY": "0", "ORT_DISABLE_TELEMETRY": "0"}


@pytest.mark.parametrize("module", ["fewpick", "sdk.train", "export.onnx"])
def test_entry_point_disables_telemetry(module):
    script = f"""if True:
        import os, {module}
        from huggingface_hub import constants
        print(constants.HF_HUB_DISABLE_TELEMETRY, os.environ["ORT_DISABLE_TELEMETRY"])"""
    assert run_python("-c", script, env=TELEMETRY_ENABLED).stdout.split() == ["True", "1"]


def test_hub_timeout_is_clamped_to_the_maximum_that_a_selector_accepts():
    script = """if True:
        import selectors, socket, sdk
        from huggingface_hub import constants
        selector, sockets = selectors.DefaultSelector(), socket.socketpair()
        selector.register(sockets[0], selectors.EVENT_WRITE)
        selector.select(constants.HF_HUB_ETAG_TIMEOUT)
        print(constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT)"""
    env = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "300"}
    assert run_python("-c", script, env=env).stdout.split() == ["2147483", "300"]
