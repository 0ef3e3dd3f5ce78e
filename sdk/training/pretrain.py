"""Supervised training of a backbone on the training classes, and batched embedding with it."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sdk.core.arrays import Indices, Pixels, iter_chunks
from sdk.models.backbones import Backbone
from sdk.training.augmentation import AUGMENTATIONS
from sdk.training.distributed import DistributedContext
from sdk.training.settings import BackboneSettings
from sdk.training.trainer import Trainer, TrainingStage
from sdk.utils.progress import track_progress

LabelledPixels = tuple[Pixels, Indices]  # (n, size, size, 3) and (n,)

_EARLY_SIZE_FRACTION = 0.7  # of the steps, which use `early_size`
_CENTRE_SAMPLE_SIZE = 3000  # training images from which the mean feature is estimated
_VALIDATION_SAMPLE_SIZE = 6000


def pretrain(
    backbone: Backbone,
    train: LabelledPixels,
    val: LabelledPixels,
    settings: BackboneSettings,
    trainer: Trainer,
) -> float:
    """Train `backbone` by cross-entropy on all classes of `train`, and return the best score on `val`."""
    (pixels, labels), (val_pixels, val_labels), context = train, val, trainer.context
    classifier = nn.Linear(backbone.width, int(labels.max()) + 1)
    model = nn.ModuleDict({"backbone": backbone, "classifier": classifier})
    model.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch_size = min(settings.batch, len(labels)) // context.world_size
    step_count = settings.epochs * math.ceil(len(labels) / settings.batch)

    def compute_loss(step: int, rng: np.random.Generator) -> Tensor:
        rows = rng.choice(len(labels), batch_size, replace=False)
        uses_early_size = settings.early_size and step < _EARLY_SIZE_FRACTION * step_count
        size = settings.early_size if uses_early_size else settings.size
        images = AUGMENTATIONS[settings.augmentation](convert_pixels(pixels[rows], context.device), size)
        with context.use_mixed_precision():
            features = backbone.extract_features(images.contiguous(memory_format=torch.channels_last))[:, 0]
            if settings.cosine_scale:
                normalised = functional.normalize(features), functional.normalize(classifier.weight)
                logits = settings.cosine_scale * functional.linear(*normalised)
            else:
                logits = classifier(features)
        return functional.cross_entropy(logits.float(), torch.from_numpy(labels[rows]).to(logits.device))

    def compute_validation_score() -> float:
        rows = slice(None, None, math.ceil(len(labels) / _CENTRE_SAMPLE_SIZE))
        backbone.centre.copy_(_extract_features(backbone, pixels[rows], context).mean(0))
        rows = slice(None, None, math.ceil(len(val_labels) / _VALIDATION_SAMPLE_SIZE))
        return _measure_neighbour_accuracy(embed(backbone, val_pixels[rows], context)[:, 0], val_labels[rows])

    optimiser = torch.optim.SGD(
        model.parameters(),
        settings.learning_rate,
        momentum=0.9,
        nesterov=True,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    stage = TrainingStage("backbone", model, optimiser, step_count, compute_loss, compute_validation_score)
    return trainer.fit(stage)


@torch.no_grad()
def embed(backbone: Backbone, pixels: Pixels, context: DistributedContext) -> Tensor:
    """Embed `pixels` (n, size, size, 3) on `context.device`, and return (n, views, width) on the CPU."""
    backbone.to(context.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    batches = track_progress(_split_batches(pixels), "embed", leave=False, delay=2)
    with context.use_mixed_precision():
        return torch.cat([backbone(torch.tensor(batch, device=context.device)).cpu() for batch in batches])


def convert_pixels(pixels: Pixels, device: torch.device) -> Tensor:
    """Convert uint8 `pixels` (n, size, size, 3) to a float tensor (n, 3, size, size) on `device`."""
    return torch.tensor(pixels, device=device).permute(0, 3, 1, 2).float()


def _extract_features(backbone: Backbone, pixels: Pixels, context: DistributedContext) -> Tensor:
    batches = (convert_pixels(batch, context.device) for batch in _split_batches(pixels))
    with context.use_mixed_precision():
        return torch.cat([backbone.extract_features(batch).float() for batch in batches])


def _split_batches(pixels: Pixels) -> list[Pixels]:
    batch_size = max(8, 2**18 // pixels.shape[1] ** 2)
    return list(iter_chunks(pixels, batch_size))


def _measure_neighbour_accuracy(embeddings: Tensor, labels: Indices) -> float:
    """Return the fraction of the five nearest neighbours in `embeddings` (n, D) that have the same label."""
    similarity = (embeddings @ embeddings.T).fill_diagonal_(-2)
    neighbours = similarity.topk(min(5, len(labels) - 1)).indices.numpy()
    return float((labels[neighbours] == labels[:, None]).mean())
