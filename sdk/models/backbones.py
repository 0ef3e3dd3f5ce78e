"""Backbones, which map uint8 pixels to one or more feature vectors (views) per image."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock, ResNet

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Backbone(nn.Module):
    """Base class that normalises pixels, runs a network, and returns L2-normalised views.

    The first view is the paper's embedding z. Further views come from earlier layers, and only
    the default policy and head read them.
    """

    # Increment this in a subclass whose output changes for the same pixels and weights.
    recipe_version = 1

    mean: Tensor
    std: Tensor
    centre: Tensor

    def __init__(
        self,
        view_count: int,
        width: int,
        mean: Sequence[float] = _IMAGENET_MEAN,
        std: Sequence[float] = _IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.view_count, self.width = view_count, width
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1), persistent=False)
        self.register_buffer("centre", torch.zeros(view_count, width))  # mean of the training features

    def forward(self, pixels: Tensor) -> Tensor:
        """Embed uint8 `pixels` (n, size, size, 3) as unit vectors (n, view_count, width)."""
        features = self.extract_features(pixels.permute(0, 3, 1, 2).float())
        return functional.normalize(features.float() - self.centre, dim=-1)

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the uncentred features (n, view_count, width) of `images` (n, 3, size, size) in 0..255."""
        return torch.stack(self.encode_views((images - self.mean) / self.std), dim=1)

    def encode_views(self, images: Tensor) -> list[Tensor]:
        """Return one (n, width) tensor per view of the normalised `images` (n, 3, size, size)."""
        raise NotImplementedError


class ConvNet64(Backbone):
    """A network of four convolutional blocks with 64 channels each (Vinyals et al.)."""

    def __init__(self, image_size: int) -> None:
        super().__init__(view_count=1, width=64 * (image_size // 16) ** 2)
        layers: list[nn.Module] = []
        for channel_count in (3, 64, 64, 64):
            layers += [nn.Conv2d(channel_count, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)]
            layers += [nn.MaxPool2d(2), nn.ReLU()]
        # The last ReLU is omitted because signed features cover the unit sphere more uniformly.
        self.blocks = nn.Sequential(*layers[:-1])

    def encode_views(self, images: Tensor) -> list[Tensor]:
        return [self.blocks(images).flatten(1)]


class ResNetBackbone(Backbone):
    """ResNet-10 (`blocks_per_stage=1`) or ResNet-18 (2), whose views are the last two stages.

    Training on random crops shows objects at a larger scale than uncropped images do. With
    `test_time_augmentation`, evaluation therefore averages the features of two upscaled inputs: the whole
    image, and its mirrored centre crop.
    """

    def __init__(self, blocks_per_stage: int, *, test_time_augmentation: bool) -> None:
        super().__init__(view_count=2, width=512)
        self.test_time_augmentation = test_time_augmentation
        net = ResNet(BasicBlock, [blocks_per_stage] * 4)
        self.early_stages = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1, net.layer2)
        self.third_stage, self.fourth_stage = net.layer3, net.layer4

    def encode_views(self, images: Tensor) -> list[Tensor]:
        if self.training or not self.test_time_augmentation:
            return self._run_stages(images)
        size = int(images.shape[-1])
        crop = slice(size // 8, -(size // 8))
        full_views, crop_views = (
            self._run_stages(functional.interpolate(variant, size * 8 // 7, mode="bicubic"))
            for variant in (images, images[..., crop, crop].flip(3))
        )
        return [(a + b) / 2 for a, b in zip(full_views, crop_views, strict=True)]

    def _run_stages(self, images: Tensor) -> list[Tensor]:
        feature_map = self.third_stage(self.early_stages(images))
        pooled = torch.cat([feature_map.mean((2, 3)), feature_map.amax((2, 3)) / 4], dim=1)
        return [self.fourth_stage(feature_map).mean((2, 3)), pooled]


class TimmBackbone(Backbone):
    """A backbone whose single view is the pooled output of the timm model `name`."""

    def __init__(self, name: str, image_size: int, pretrained: bool) -> None:
        has_fixed_size = timm.get_pretrained_cfg_value(name, "fixed_input_size")
        options: dict[str, Any] = {"img_size": image_size} if has_fixed_size else {}
        net: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
        with torch.no_grad():
            width = net.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
        super().__init__(1, width, net.pretrained_cfg["mean"], net.pretrained_cfg["std"])
        self.net = net.train()

    def encode_views(self, images: Tensor) -> list[Tensor]:
        return [self.net(images)]
