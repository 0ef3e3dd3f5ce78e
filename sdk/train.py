"""The command `python -m sdk.train`."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from sdk.core.errors import InvalidInputError
from sdk.training.adaptation.gain_estimation import format_recommendation
from sdk.training.settings import PRESETS, PresetName, TrainingSettings
from sdk.utils import commands
from sdk.utils.allocator import disable_heap_trimming
from sdk.utils.command_line import parse_arguments_and_call
from sdk.utils.statistics import MeanEstimate

BackboneMode = Literal["frozen", "finetune", "scratch"]

_MODE_OVERRIDES: dict[BackboneMode, dict[str, object]] = {
    "frozen": {"backbone.pretrained": True, "backbone.epochs": 0},
    "finetune": {
        "backbone.pretrained": True,
        "backbone.epochs": 5,
        "backbone.batch": 32,
        "backbone.learning_rate": 3e-4,
        "backbone.weight_decay": 1e-4,
        "backbone.cosine_scale": 16,
    },
    "scratch": {
        "backbone.pretrained": False,
        "backbone.epochs": 20,
        "backbone.name": "resnet10",
        "backbone.size": 84,
    },
}


def run_training(
    data_directory: Path,
    /,
    *,
    labels_path: Annotated[Path | None, Parameter(name="--labels")] = None,
    output_directory: Annotated[Path | None, Parameter(name="--out")] = None,
    preset: PresetName = "folder",
    mode: BackboneMode | None = None,
    backbone: str | None = None,
    policies: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    seed: int | None = None,
    assignments: Annotated[list[str] | None, Parameter(name="--set", consume_multiple=True)] = None,
) -> None:
    """Train a backbone, a selection policy and a head. Run the same command again to resume.

    Args:
        data_directory: A directory of class directories, a preset's data set, or a job's images.
        labels_path: Adapt the backbone to this job file or label file.
        output_directory: The directory of the run. With --labels, the default is next to the images.
        preset: The data set and the default settings.
        mode: How to train the backbone. The default is that of the preset, which for `folder` is frozen.
        backbone: dinov2, dinov2-base, convnet64, resnet10, resnet18 or timm/NAME.
        policies: The paper's policies to train, such as flgcn flgcn-warm.
        seed: The random seed.
        assignments: Any settings as KEY=VALUE, such as backbone.epochs=3.
    """
    options: dict[str, object] = {"backbone.name": backbone, "policies": policies, "seed": seed}
    settings = PRESETS[preset].override(
        (_MODE_OVERRIDES[mode] if mode else {})
        | {key: value for key, value in options.items() if value is not None}
        | dict(assignment.partition("=")[::2] for assignment in assignments or [])
    )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # so that a redirected log shows progress at once
    disable_heap_trimming()

    # Training modules are imported after validation, so that --help and usage errors do not load torch.
    if labels_path:
        if msgspec.structs.replace(settings, adaptation=None, seed=0) != TrainingSettings():
            raise InvalidInputError("--labels accepts only --out, --seed and --set adaptation.KEY=VALUE")
        from export.adapting import run_adaptation

        print(run_adaptation(data_directory, labels_path, output_directory, settings))
        return
    if settings.adaptation:
        raise InvalidInputError("--set adaptation.KEY=VALUE requires --labels")
    if not output_directory:
        raise InvalidInputError("--out is required without --labels")
    from sdk.training.pipeline import train

    metrics = train(data_directory, output_directory, settings).record.metrics
    if os.environ.get("RANK", "0") == "0":  # under torchrun, only rank 0 reports
        print(_format_report(metrics, output_directory))


def _format_report(metrics: dict[str, float], run_directory: Path) -> str:
    gain = MeanEstimate(metrics["test/over_shipped"], metrics["test/over_shipped_margin"])
    return (
        f"On unseen classes: {metrics['test/policy']:.1%} accuracy with the policy's picks and "
        f"{metrics['test/random']:.1%} with random ones, a gain of "
        f"{100 * metrics['test/gain']:.1f} ± {100 * metrics['test/gain_margin']:.1f} points.\n"
        f"The shipped model gets {metrics['test/shipped']:.1%}, so this one gains "
        f"{100 * gain.mean:+.1f} ± {100 * gain.margin:.1f}.\n"
        + format_recommendation(gain, ["python", "-m", "export.onnx", str(run_directory), "--out", "BUNDLE"])
    )


def main() -> None:
    parse_arguments_and_call(run_training, "sdk.train")


if __name__ == "__main__":
    commands.run_command(main)
