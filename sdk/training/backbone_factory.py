"""Construction of a backbone from its settings."""

from collections.abc import Callable

import timm

from sdk.bundle import spaces
from sdk.core.errors import InvalidInputError
from sdk.models.backbones import Backbone, ConvNet64, ResNetBackbone, TimmBackbone
from sdk.models.dinov2 import Dinov2
from sdk.models.image_text import ImageTower, JoinedBackbone
from sdk.training.image_text_basis import load_basis
from sdk.training.settings import BackboneSettings

_DINOV2_PATCH_SIZE = 14


def create_backbone(settings: BackboneSettings) -> Backbone:
    """Build the backbone `settings.name`, with its published weights if `settings.pretrained` is set."""
    name, size, is_photo = settings.name, settings.size, settings.augmentation == "photo"
    factories: dict[str, Callable[[], Backbone]] = {
        "convnet64": lambda: ConvNet64(size),
        "resnet10": lambda: ResNetBackbone(blocks_per_stage=1, test_time_augmentation=is_photo),
        "resnet18": lambda: ResNetBackbone(blocks_per_stage=2, test_time_augmentation=is_photo),
    }
    if name in spaces.PRETRAINED_WEIGHTS:
        if size % _DINOV2_PATCH_SIZE:
            raise InvalidInputError(
                f"{name} requires an image size that is a multiple of {_DINOV2_PATCH_SIZE}, not {size}"
            )
        return Dinov2(spaces.PRETRAINED_WEIGHTS[name], size, settings.pretrained)
    if name.startswith("timm/") and timm.is_model(name.removeprefix("timm/")):
        return TimmBackbone(name.removeprefix("timm/"), size, settings.pretrained)
    if name not in factories:
        known_names = ", ".join([*spaces.PRETRAINED_WEIGHTS, *factories])
        raise InvalidInputError(f"unknown backbone {name!r}; use {known_names} or timm/NAME")
    if settings.pretrained:
        raise InvalidInputError(f"{name} has no pretrained weights; train it from scratch, or use timm/NAME")
    return factories[name]()


def join_image_text_view(backbone: Backbone, settings: BackboneSettings) -> Backbone:
    """Return `backbone` followed by the view of the encoder `settings.image_text`."""
    tower = ImageTower(settings.image_text, load_basis(settings.image_text))
    if (backbone.width, settings.size) != (tower.width, BackboneSettings().size):
        raise InvalidInputError(
            f"image_text={settings.image_text} requires dinov2 at {BackboneSettings().size} px"
        )
    return JoinedBackbone(backbone, tower).eval()
