"""Fine-tuning of DINOv2 on one job, with its labels and the head's soft labels for its unlabelled images."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from sdk.core.arrays import Floats, Indices, Mask, Pixels
from sdk.models.dinov2 import Dinov2
from sdk.training.augmentation import crop_images
from sdk.training.pretrain import convert_pixels
from sdk.training.settings import AdaptationSettings
from sdk.training.trainer import Trainer, TrainingStage

_LOGIT_SCALE = 16.0  # of the cosine classifier
_CLASSIFIER_LEARNING_RATE = 1e-3
_LAYER_DECAY = 0.85  # of the learning rate per block towards the input, where features are more general
_MIN_CROP_AREA = 0.7


class AdaptationExamples(NamedTuple):
    """The n training images of an adaptation, with their targets over C classes."""

    pixels: Pixels  # (n, size, size, 3)
    class_tokens: Floats  # (n, D): before fine-tuning
    soft_labels: Floats  # (n, C): one-hot for a labelled image
    is_labelled: Mask  # (n,)
    symmetries: Mask  # (C, 2): whether each class is invariant to a flip, and to a 90-degree rotation


def fine_tune_backbone(
    backbone: Dinov2, examples: AdaptationExamples, settings: AdaptationSettings, trainer: Trainer
) -> None:
    """Fine-tune the transformer blocks of `backbone` on `examples`, in place.

    A job's remaining errors are found by their low confidence, so classes must not collapse to points. The
    targets are therefore soft labels, and a second loss penalises each class token's drift.
    """
    context, device = trainer.context, trainer.context.device
    blocks = backbone.to(device).net.blocks
    class_tokens = torch.tensor(examples.class_tokens, device=device)
    soft_labels = torch.tensor(examples.soft_labels, device=device)
    centre, classes = class_tokens.mean(0), examples.soft_labels.argmax(1)
    initial_features = functional.normalize(class_tokens - centre)
    classifier = nn.Linear(backbone.width, soft_labels.shape[1], bias=False, device=device)
    classifier.weight.data = functional.normalize(soft_labels.T @ initial_features)

    def compute_loss(_step: int, rng: Generator) -> Tensor:
        strata = (examples.is_labelled, settings.labelled), (~examples.is_labelled, settings.confident)
        rows = np.concatenate([_sample_rows(classes, mask, count, rng) for mask, count in strata])
        pixels = np.stack(
            [_apply_symmetry(examples.pixels[row], examples.symmetries[classes[row]], rng) for row in rows]
        )
        images = convert_pixels(pixels, device)
        with context.use_mixed_precision():
            crops = crop_images(images, pixels.shape[1], _MIN_CROP_AREA)
            tokens = backbone.encode_patch_subset(crops, settings.patches)
        features = functional.normalize(functional.normalize(tokens.float()) - centre)
        logits = _LOGIT_SCALE * features @ functional.normalize(classifier.weight).T
        drift = 1 - (features * initial_features[rows]).sum(1).mean()
        return functional.cross_entropy(logits, soft_labels[rows]) + settings.anchor * drift

    groups = [{"params": classifier.parameters(), "lr": _CLASSIFIER_LEARNING_RATE}]
    backbone.requires_grad_(False)
    for depth, block in enumerate(reversed(blocks.requires_grad_(True))):
        block.attn.fused_attn = device.type == "cuda"  # the fused backward pass is far slower on a CPU
        groups.append({"params": block.parameters(), "lr": settings.learning_rate * _LAYER_DECAY**depth})
    optimiser = torch.optim.AdamW(groups, weight_decay=0, fused=True)
    initial_weights = [weight.detach().clone() for weight in blocks.parameters()]
    model = nn.ModuleDict({"blocks": blocks, "classifier": classifier})
    # There is no validation: the held-out labels evaluate the result, so they must not select a checkpoint.
    trainer.fit(
        TrainingStage("adaptation", model, optimiser, settings.steps, compute_loss, None, max_gradient_norm=1)
    )
    for weight, initial_weight in zip(blocks.parameters(), initial_weights, strict=True):
        weight.data.lerp_(initial_weight, 1 - settings.kept_change)


def _sample_rows(classes: Indices, mask: Mask, count: int, rng: Generator) -> Indices:
    """Sample `count` rows within `mask`, choosing a class in proportion to the square root of its size."""
    if not len(rows := np.flatnonzero(mask)):
        return rows
    weights = np.bincount(classes[rows])[classes[rows]] ** -0.5
    return rng.choice(rows, count, p=weights / weights.sum())


def _apply_symmetry(pixels: Pixels, symmetries: Mask, rng: Generator) -> Pixels:
    """Randomly flip and rotate `pixels` (size, size, 3), as far as `symmetries` (2,) allows."""
    flip, rotation_count = rng.integers([2, 4]) * symmetries
    return np.rot90(pixels[:, ::-1] if flip else pixels, rotation_count)
