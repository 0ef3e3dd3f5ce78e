"""Random image augmentations, each applied to a whole batch in one call.

Each function maps `images` (n, 3, height, width) in 0..255 to (n, 3, size, size).
"""

import math

import torch
from torch import Tensor
from torch.nn import functional


def crop_images(
    images: Tensor, size: int, min_area: float, *, max_log_aspect: float = 0, flip: bool = False
) -> Tensor:
    """Take a random crop of each image that covers at least the fraction `min_area`, and resize it.

    The log of a crop's aspect ratio is within ±`max_log_aspect`. With `flip`, half of the crops are mirrored.
    """
    area = _sample_uniform_values(images, min_area, 1)
    aspect = _sample_uniform_values(images, -max_log_aspect, max_log_aspect).exp()
    extent = torch.stack([area * aspect, area / aspect], dim=1).sqrt().clamp(max=1)
    shift = (1 - extent) * (2 * torch.rand_like(extent) - 1)
    if flip:
        extent[:, 0] *= _sample_uniform_values(images, -1, 1).sign()
    return _warp_images(images, torch.diag_embed(extent), shift, size)


def augment_photos(images: Tensor, size: int) -> Tensor:
    """Apply random crops, horizontal flips and colour jitter to `images`."""
    images = crop_images(images, size, min_area=0.3, max_log_aspect=0.29, flip=True)
    brightness, contrast, saturation = (
        _sample_uniform_values(images, 0.6, 1.4).view(-1, 1, 1, 1) for _ in range(3)
    )
    images = torch.lerp(images.mean(1, keepdim=True), images, saturation)
    images = torch.lerp(images.mean((1, 2, 3), keepdim=True), images, contrast)
    return (images * brightness).clamp(0, 255)


def augment_drawings(images: Tensor, size: int) -> Tensor:
    """Apply small rotations, shears and shifts to `images`. A flip would change a character's class."""
    angle = _sample_uniform_values(images, -math.pi / 18, math.pi / 18)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).view(-1, 2, 2)
    linear = rotation + 0.24 * (torch.rand_like(rotation) - 0.5)
    return _warp_images(images, linear, 0.2 * (torch.rand_like(rotation[:, 0]) - 0.5), size)


# The keys are the values of the `backbone.augmentation` setting.
AUGMENTATIONS = {"photo": augment_photos, "drawing": augment_drawings}


def _sample_uniform_values(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images)).uniform_(low, high)


def _warp_images(images: Tensor, linear: Tensor, shift: Tensor, size: int) -> Tensor:
    """Resample `images` under the affine transforms `linear` (n, 2, 2) and `shift` (n, 2)."""
    transform = torch.cat([linear, shift[..., None]], dim=2)
    grid = functional.affine_grid(transform, [len(images), 3, size, size], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
