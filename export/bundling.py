"""The steps that both export formats share: trace every graph, check it, and write the bundle atomically."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import torch
from PIL import Image

from export import parity
from export.graphs import build_graphs
from export.graphs.graph_module import GraphFunction, GraphModule, TensorsByName
from sdk.bundle.manifest import (
    DEFAULT_MODEL_NAME,
    MANIFEST_FILENAME,
    MANIFEST_FORMAT_VERSION,
    HubWeights,
    Manifest,
    compute_file_hash,
)
from sdk.bundle.records import write_record
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import resize_image
from sdk.models.heads import HEADS
from sdk.training.run import TrainingRun
from sdk.training.settings import PolicyVariant
from sdk.utils.files import write_atomically
from sdk.utils.progress import track_progress


@dataclass(frozen=True)
class ExportFormat:
    """The operations that write and load graph files for one runtime."""

    runtime: str
    suffix: str
    # Traces a graph on the first tensors, writes it to the path, and returns the file's input names.
    # An axis is dynamic if its size differs in the second tensors.
    write_graph: Callable[[GraphModule, TensorsByName, TensorsByName, Path], list[str]]
    # Loads a graph file, given its input and output names.
    load_graph: Callable[[Path, list[str], list[str]], GraphFunction]
    # Removes from the checked backbone file the weights that the given hub revision provides.
    strip_hub_weights: Callable[[Path, str], HubWeights] | None = None


@torch.no_grad()
def write_bundle(run: TrainingRun, output_directory: Path, export_format: ExportFormat) -> None:
    """Export `run` to `output_directory`. A bundle that is there is replaced only if every check passes."""
    is_occupied = output_directory.exists() and any(output_directory.iterdir())
    if is_occupied and not (output_directory / MANIFEST_FILENAME).exists():
        raise InvalidInputError(
            f"{output_directory} is neither empty nor a bundle; choose another output directory"
        )
    if export_format.strip_hub_weights and not run.uses_published_backbone:
        raise InvalidInputError("--hub-weights requires a frozen dinov2 backbone")
    backbone, settings = run.load_backbone(), run.settings
    graphs, spec = build_graphs(run, backbone), run.build_backbone_spec(backbone)
    create_inputs = partial(parity.generate_inputs, backbone=backbone, image_size=settings.backbone.size)

    with write_atomically(output_directory) as staging_directory:
        staging_directory.mkdir()
        traced_tensors, signatures, exported = create_inputs(parity.TRACED_SIZES), {}, {}
        other_space_tensors = create_inputs(parity.ALTERNATE_SIZES)
        same_space_tensors = create_inputs(parity.ALTERNATE_SIZES._replace(custom_width=0))
        for name, graph in track_progress(graphs.items(), "export"):
            traced_tensors |= graph.infer_signature(traced_tensors)
            if graph.accepts_any_space:
                other_space_tensors |= graph.function(other_space_tensors)
            alternate_tensors = other_space_tensors if graph.accepts_any_space else same_space_tensors
            path = staging_directory / (name + export_format.suffix)
            input_names = export_format.write_graph(graph, traced_tensors, alternate_tensors, path)
            signatures[name] = input_names, graph.output_names
            exported[name] = export_format.load_graph(path, input_names, graph.output_names)
        parity.check_parity(graphs, exported, create_inputs)

        hub_weights = None
        if export_format.strip_hub_weights:
            backbone_path = staging_directory / f"backbone{export_format.suffix}"
            hub_weights = export_format.strip_hub_weights(backbone_path, spec.weights)
        if spec.tuning:
            pixels = np.stack(
                [resize_image(image, settings.backbone.size) for image in generate_blank_images()]
            )
            np.save(staging_directory / "junk.npy", backbone(torch.from_numpy(pixels))[:, 0].numpy())
        manifest = Manifest(
            format=MANIFEST_FORMAT_VERSION,
            runtime=export_format.runtime,
            name=f"{settings.backbone.name}/{settings.dataset}",
            licence=settings.licence,
            provenance={"torch": str(torch.__version__), **msgspec.to_builtins(run.record)},
            space=spec.compute_space_name(),
            backbone=spec,
            heads=[DEFAULT_MODEL_NAME, *HEADS] if run.has_heads else [],
            policies={name: PolicyVariant.parse(name).setting.ways for name in run.policies},
            files={path.name: compute_file_hash(path) for path in sorted(staging_directory.iterdir())},
            signatures=signatures,
            hub_weights=hub_weights,
            image_text=settings.backbone.image_text,
        )
        write_record(staging_directory / MANIFEST_FILENAME, manifest)
    print(f"Wrote {output_directory}; each of its graphs matches torch.")


def generate_blank_images() -> list[Image.Image]:
    """Return images of one colour or of uniform noise, whose embeddings identify images with no content."""
    rng = np.random.default_rng(0)
    colours = [*product((0, 255), repeat=3), *product((40, 128, 215), repeat=3)]
    images = [Image.new("RGB", (8, 8), colour) for colour in colours]
    for side, channels in product((32, 48, 64, 96, 128, 160, 224, 320, 640), [(3,), ()]):
        noise = rng.integers(256, size=(side, side, *channels), dtype=np.uint8)
        images.append(Image.fromarray(noise).convert("RGB"))
    return images
