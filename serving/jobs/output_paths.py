"""Validation that an output path is outside the image directory."""

from pathlib import Path

from sdk.core.errors import InvalidInputError


def check_outside_images(target: Path | None, image_directory: Path | None) -> None:
    if target and image_directory and target.resolve().is_relative_to(image_directory.resolve()):
        raise InvalidInputError(f"{target} is inside the image directory, where fewpick never writes")
