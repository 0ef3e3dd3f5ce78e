"""The command `python -m export.backbone`."""

import tempfile
from pathlib import Path

import timm

from export import onnx
from sdk.bundle import spaces
from sdk.core.errors import InvalidInputError
from sdk.training.backbone_factory import create_backbone
from sdk.training.run import RUN_FORMAT, RunRecord, TrainingRun
from sdk.training.settings import BackboneSettings, TrainingSettings
from sdk.utils import commands
from sdk.utils.command_line import OutputDirectory, parse_arguments_and_call

_MAX_DEFAULT_IMAGE_SIZE = 224


def export_backbone(
    name: str,
    /,
    output_directory: OutputDirectory,
    *,
    image_size: int | None = None,
    hub_weights: bool = False,
) -> None:
    """Export a pretrained backbone, without training, as a bundle that uses the shipped head and policy.

    Args:
        name: timm/NAME, dinov2 or dinov2-base.
        output_directory: The directory of the bundle.
        image_size: The input size, in pixels. The default is the model's own size, up to 224.
        hub_weights: Omit DINOv2's weights. The server downloads them from the model hub on first use.
    """
    if name in spaces.PRETRAINED_WEIGHTS:
        default_size, licence = _MAX_DEFAULT_IMAGE_SIZE, "Apache-2.0"
    elif name.startswith("timm/") and (config := timm.models.get_pretrained_cfg(name.removeprefix("timm/"))):
        default_size = min(config.input_size[-1], _MAX_DEFAULT_IMAGE_SIZE)
        licence = config.license or "See the model's page on the model hub."
    else:
        raise InvalidInputError(
            f"unknown pretrained backbone {name!r}; use timm/NAME, {', '.join(spaces.PRETRAINED_WEIGHTS)}"
        )
    settings = TrainingSettings(licence=licence, backbone=BackboneSettings(name, image_size or default_size))
    with tempfile.TemporaryDirectory() as run_directory:
        run = TrainingRun(Path(run_directory), RunRecord(RUN_FORMAT, settings, data_fingerprint=""))
        if not run.uses_published_backbone:
            run.save_weights("backbone", create_backbone(settings.backbone))
        onnx.export_run(run, output_directory, hub_weights=hub_weights)


def main() -> None:
    parse_arguments_and_call(export_backbone, "export.backbone")


if __name__ == "__main__":
    commands.run_command(main)
