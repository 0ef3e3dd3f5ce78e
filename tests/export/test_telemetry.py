"""Tests that the export commands load the hub client and ONNX Runtime with telemetry disabled."""

import pytest

from tests.support.helpers import run_python

# Prints the variable's value at the first import of either library, and exits.
SCRIPT = """
import os, sys

VARIABLES = {"huggingface_hub": "HF_HUB_DISABLE_TELEMETRY", "onnxruntime": "ORT_DISABLE_TELEMETRY"}
for variable in VARIABLES.values():
    os.environ.pop(variable, None)

class ImportObserver:
    def find_spec(self, name, *_):
        if name in VARIABLES:
            print([os.environ.get(variable) for variable in VARIABLES.values()], flush=True)
            os._exit(0)

sys.meta_path.insert(0, ImportObserver())
__import__(sys.argv[1])
"""


@pytest.mark.parametrize("module", ["export.onnx", "export.backbone"])
def test_telemetry_is_disabled_before_first_import(module):
    assert run_python("-c", SCRIPT, module).stdout.strip() == "['1', '1']"
