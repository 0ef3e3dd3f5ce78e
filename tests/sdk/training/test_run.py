"""Tests of the run directory's format."""

import json

import pytest
from safetensors.torch import load_file

from sdk.core.errors import BundleError
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from tests.support.helpers import REPOSITORY_ROOT

CHECKPOINTS = REPOSITORY_ROOT / "benchmarks/checkpoints"


def test_newer_run_format_is_rejected(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(BundleError, match="upgrade fewpick"):
        TrainingRun.open(tmp_path)


def test_rewritten_record_keeps_every_stored_key(tmp_path):
    TrainingRun(tmp_path, TrainingRun.open(SHIPPED_RUN_DIRECTORY).record).write_record()
    stored, rewritten = (
        json.loads((path / "run.json").read_text()) for path in (SHIPPED_RUN_DIRECTORY, tmp_path)
    )
    assert rewritten.keys() == stored.keys()
    for section in ("backbone", "adaptive", "policy"):
        assert rewritten["settings"][section].items() >= stored["settings"][section].items()


@pytest.mark.parametrize("name", ["omniglot", "mini-imagenet"])
def test_committed_weights_are_saved_with_identical_keys_and_values(name, tmp_path):
    run = TrainingRun.open(CHECKPOINTS / name)
    backbone, copy = run.load_backbone(), TrainingRun(tmp_path, run.record)
    models = {
        "backbone": backbone,
        "default": run.load_adaptive_model(backbone.view_count),
        "flgcn": run.load_policy("flgcn", backbone.width),
    }
    for model_name, model in models.items():
        copy.save_weights(model_name, model)
        stored, saved = (load_file(path / f"{model_name}.safetensors") for path in (run.folder, tmp_path))
        assert saved.keys() == stored.keys()
        assert all(saved[key].equal(stored[key]) for key in stored)
