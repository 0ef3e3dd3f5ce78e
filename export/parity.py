"""The check that every exported graph matches torch, at tensor sizes that differ from the traced ones."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from export.graphs.graph_module import GraphFunction, GraphModule
from sdk.bundle.manifest import NOVELTY_OUTPUTS
from sdk.core.errors import BundleError
from sdk.models.backbones import Backbone
from sdk.models.heads import HEADS

_COMPARED_OUTPUTS = {
    "embeddings",
    "prototypes",
    "probabilities",
    "confidence",
    "novelty",
    "doubt",
    "left_out",
    "label_doubt",
    "chances",
    "sketches",
    "confidence_in_pool",
    "landmark_confidence",
    "scores",
    "named_probabilities",
    "named_confidence",
    "tag_probabilities",
    "tag_left_out",
    "tag_scores",
}
_SUFFIXES_REQUIRING_LABELS = ("default.predict", ".project", ".ensemble", ".review", ".seek", ".match")
_ABSOLUTE_TOLERANCE = 2e-3


class InputSizes(NamedTuple):
    """The length of each dynamic axis in a set of graph inputs."""

    images: int
    landmarks: int
    labels: int
    classes: int
    candidates: int
    selected: int
    custom_width: int = 0  # if above 0, the width of single-view embeddings that replace the backbone's


TRACED_SIZES = InputSizes(images=3, landmarks=37, labels=17, classes=7, candidates=23, selected=9)
# Differs from `TRACED_SIZES` in every field, which identifies the dynamic axes.
ALTERNATE_SIZES = InputSizes(
    images=1, landmarks=60, labels=20, classes=13, candidates=40, selected=2, custom_width=19
)
_CHECKED_SIZES = (
    InputSizes(images=1, landmarks=50, labels=0, classes=0, candidates=50, selected=0),
    InputSizes(images=2, landmarks=2, labels=1, classes=1, candidates=1, selected=0),
    InputSizes(images=1, landmarks=1, labels=1, classes=1, candidates=2, selected=1),
    InputSizes(images=5, landmarks=150, labels=40, classes=2, candidates=101, selected=17),
    InputSizes(images=1, landmarks=300, labels=280, classes=5, candidates=9, selected=1),
    ALTERNATE_SIZES,
)


def generate_inputs(sizes: InputSizes, backbone: Backbone, image_size: int) -> dict[str, Tensor]:
    """Return seeded inputs of `sizes` for every graph. The embeddings are clustered, like real ones."""
    generator = torch.Generator().manual_seed(sum(sizes))
    shape = (1, sizes.custom_width) if sizes.custom_width else (backbone.view_count, backbone.width)
    centres = torch.randn(max(sizes.classes, 3), *shape, generator=generator)

    def sample_embeddings(count: int) -> Tensor:
        noise = torch.randn(count, *shape, generator=generator)
        return functional.normalize(centres[torch.arange(count) % len(centres)] + noise, dim=2)

    pixels = torch.randint(256, (sizes.images, image_size, image_size, 3), generator=generator)
    classes = torch.arange(sizes.labels) % max(sizes.classes, 1)
    query_count, name_count = sizes.candidates + sizes.images - 1, sizes.classes + sizes.images
    class_labels = (classes[:, None] == torch.arange(name_count)).float()

    def sample_probabilities(count: int) -> Tensor:
        return torch.randn(count, name_count, generator=generator).softmax(1) * class_labels.sum(0).sign()

    return {
        "pixels": pixels.byte(),
        "landmarks": sample_embeddings(sizes.landmarks),
        "support": sample_embeddings(sizes.labels),
        "labels": (classes[:, None] == torch.arange(sizes.classes)).float(),
        "targets": classes,
        "is_example": (classes == 0).float(),
        "landmark_weights": torch.ones(sizes.landmarks),
        "balanced": torch.tensor([sizes.selected % 2.0]),
        "beliefs": torch.randn(sizes.candidates, sizes.classes + 1, generator=generator).mul(3).softmax(1),
        "copies": 1 + (torch.arange(sizes.candidates) % 5 == 0).float(),
        "job": torch.tensor([sizes.labels, sizes.landmarks, 0.7]),
        "queries": sample_embeddings(query_count),
        "candidates": sample_embeddings(sizes.candidates),
        "chosen": torch.arange(sizes.selected),
        "class_vectors": sample_embeddings(name_count)[:, -1].clone(),
        "class_labels": class_labels,
        "label_counts": class_labels.sum(0),
        "landmark_head_probabilities": sample_probabilities(sizes.landmarks),
        "landmark_head_novelty": torch.rand(sizes.landmarks, generator=generator),
        "head_probabilities": sample_probabilities(query_count),
        **{f"head_{name}": torch.rand(query_count, generator=generator) for name in NOVELTY_OUTPUTS},
        "tag_values": class_labels.clone(),
        "tag_is_known": class_labels.maximum((torch.arange(sizes.labels)[:, None] % 4 > 0).float()),
        "tag_name_vectors": sample_embeddings(name_count)[:, -1].clone(),
        "tag_beliefs": torch.rand(sizes.candidates, name_count, generator=generator),
    }


def check_parity(
    graphs: Mapping[str, GraphModule],
    exported: Mapping[str, GraphFunction],
    create_inputs: Callable[[InputSizes], dict[str, Tensor]],
) -> None:
    """Raise `BundleError` unless the `exported` graphs, chained in order, give the outputs of `graphs`.

    Intermediate state is not compared: the solver amplifies rounding errors in it, which later cancel.
    """
    for sizes in _CHECKED_SIZES:
        expected, actual = create_inputs(sizes), create_inputs(sizes)
        for name, graph in graphs.items():
            requires_labels = name.endswith(_SUFFIXES_REQUIRING_LABELS) or name.partition(".")[0] in HEADS
            if (requires_labels and not sizes.labels) or (sizes.custom_width and not graph.accepts_any_space):
                continue
            expected |= graph.function(expected)
            actual |= (outputs := exported[name](actual))
            for output_name in _COMPARED_OUTPUTS.intersection(outputs):
                if not _is_close(actual[output_name], expected[output_name]):
                    raise BundleError(f"output {output_name} of graph {name} differs from torch at {sizes}")


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return actual.shape == expected.shape and torch.allclose(actual, expected, 0, _ABSOLUTE_TOLERANCE)
