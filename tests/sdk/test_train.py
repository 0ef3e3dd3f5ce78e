"""Tests of the argument parsing of `python -m sdk.train`."""

from pathlib import Path

import pytest

from sdk.training import pipeline
from sdk.training.settings import PRESETS
from tests.support.helpers import run_module, run_python


@pytest.mark.parametrize(
    ("options", "preset", "changes"),
    [
        ("", "folder", {}),
        ("--preset omniglot --seed 3", "omniglot", {"seed": 3}),
        ("--preset omniglot --policies", "omniglot", {"policies": []}),
        (
            "--policies flgcn flgcn-10way --seed 1",
            "folder",
            {"policies": ["flgcn", "flgcn-10way"], "seed": 1},
        ),
        (
            "--set seed=2 licence=a=b,c --set adaptive.from_shipped=false",
            "folder",
            {"seed": 2, "licence": "a=b,c", "adaptive.from_shipped": False},
        ),
        (
            "--set backbone.epochs=3 --backbone resnet18 --mode scratch",
            "folder",
            {
                "backbone.name": "resnet18",
                "backbone.epochs": 3,
                "backbone.pretrained": False,
                "backbone.size": 84,
            },
        ),
    ],
)
def test_options_override_preset(options, preset, changes, monkeypatch):
    def raise_with_arguments(*arguments):
        raise StopIteration(arguments)

    monkeypatch.setattr(pipeline, "train", raise_with_arguments)
    with pytest.raises(StopIteration) as raised:
        run_module("sdk.train", "images", "--out", "run", *options.split())
    assert raised.value.value == (Path("images"), Path("run"), PRESETS[preset].override(changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--labels labels.csv --mode scratch", "--labels accepts only"),
        ("--out run --set adaptation.steps=2", "requires --labels"),
        ("", "--out is required"),
        ("--out run --preset unknown", "mini-imagenet"),
    ],
)
def test_invalid_options_exit_with_error_message(options, message, tmp_path):
    result = run_python("-m", "sdk.train", "images", *options.split(), check=False, cwd=tmp_path)
    assert result.returncode != 0
    assert result.stderr.startswith("error: ")
    assert message in result.stderr


def test_help_does_not_import_torch():
    result = run_python("-X", "importtime", "-m", "sdk.train", "--help")
    assert "--policies" in result.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
