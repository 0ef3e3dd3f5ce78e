"""The command `python -m export.image_text`, which exports an image-text encoder without its weights."""

import hashlib
import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from safetensors.numpy import load_file
from torch import nn

from export.graphs.graph_module import GraphModule, TensorsByName
from export.onnx import load_graph, write_graph
from sdk.bundle import spaces
from sdk.bundle.manifest import (
    MANIFEST_FILENAME,
    MANIFEST_FORMAT_VERSION,
    HubWeights,
    Manifest,
    TextEncoderSpec,
    compute_file_hash,
)
from sdk.bundle.records import write_record
from sdk.core.errors import BundleError, InvalidInputError
from sdk.models.image_text import (
    TOKEN_TABLE_NAME,
    TOKENIZER_FILE_NAME,
    ImageTower,
    TextTower,
    download_checkpoint,
)
from sdk.training.image_text_basis import load_basis
from sdk.utils import commands
from sdk.utils.command_line import OutputDirectory, parse_arguments_and_call
from sdk.utils.files import write_atomically

_IMAGE_SIZE = 224
_LICENCES = {"clip": "MIT", "siglip2": "Apache-2.0"}
_MIN_PARITY_COSINE = 0.9999


@torch.no_grad()
def export_encoder(name: str, /, output_directory: OutputDirectory) -> None:
    """Write the graphs of an image-text encoder. The server downloads their weights on first use.

    Args:
        name: clip or siglip2.
        output_directory: The directory of the encoder, which is serving/encoders/NAME for a shipped one.
    """
    if name not in spaces.IMAGE_TEXT_WEIGHTS:
        raise InvalidInputError(f"no encoder {name!r}; use {', '.join(spaces.IMAGE_TEXT_WEIGHTS)}")
    image_tower, text_tower = ImageTower(name, load_basis(name)), TextTower(name, load_basis(name))
    checkpoint = _Checkpoint(name)
    token_table = torch.from_numpy(checkpoint.tensors[TOKEN_TABLE_NAME])
    pixels = torch.randint(256, (3, _IMAGE_SIZE, _IMAGE_SIZE, 3)).byte()
    tokens = token_table[torch.randint(len(token_table), (3, 9))]
    spec = spaces.BackboneSpec(
        architecture=name,
        weights=spaces.IMAGE_TEXT_WEIGHTS[name],
        image_size=_IMAGE_SIZE,
        views=1,
        width=image_tower.width,
        decoder=spaces.DECODER_VERSION,
        recipe=image_tower.recipe_version,
        tuning=spaces.IMAGE_TEXT_TUNING,
    )
    with write_atomically(output_directory) as directory:
        directory.mkdir()
        _export_tower(image_tower, {"pixels": pixels}, {"pixels": pixels[:1]}, directory / "backbone.onnx")
        _export_tower(text_tower, {"tokens": tokens}, {"tokens": tokens[:2, :5]}, directory / "text.onnx")
        image_weights = checkpoint.strip_weights(directory / "backbone.onnx", "vis")
        text_weights = checkpoint.strip_weights(directory / "text.onnx", "text")
        text_spec = TextEncoderSpec(
            text_weights,
            checkpoint.get_range(TOKEN_TABLE_NAME)[0] - checkpoint.get_range("text")[0],
            compute_file_hash(download_checkpoint(name, TOKENIZER_FILE_NAME)),
            text_tower.max_tokens,
        )
        manifest = Manifest(
            format=MANIFEST_FORMAT_VERSION,
            runtime="onnx",
            name=name,
            licence=_LICENCES[name],
            provenance={"torch": str(torch.__version__)},
            space=spec.compute_space_name(),
            backbone=spec,
            heads=[],
            policies={},
            files={path.name: compute_file_hash(path) for path in sorted(directory.iterdir())},
            signatures={"backbone": (["pixels"], ["embeddings"]), "text": (["tokens"], ["embeddings"])},
            hub_weights=image_weights,
            text_encoder=text_spec,
        )
        write_record(directory / MANIFEST_FILENAME, manifest)
    print(f"Wrote {output_directory}; each of its graphs matches torch.")


def _export_tower(
    tower: nn.Module, inputs: TensorsByName, alternate_inputs: TensorsByName, path: Path
) -> None:
    (input_name,) = inputs
    graph = GraphModule(tower, lambda tensors: {"embeddings": tower(tensors[input_name])}).eval()
    graph.infer_signature(inputs)
    run_graph = load_graph(path, write_graph(graph, inputs, alternate_inputs, path), graph.output_names)
    cosines = (run_graph(alternate_inputs)["embeddings"] * tower(alternate_inputs[input_name])).sum(-1)
    if cosines.min() < _MIN_PARITY_COSINE:
        raise BundleError(f"the graph {path.stem} differs from torch")


class _Checkpoint:
    """The published safetensors file of the encoder `name`, in which each tower is one range of bytes."""

    def __init__(self, name: str) -> None:
        self._repository, self._revision = spaces.IMAGE_TEXT_WEIGHTS[name].split("@")
        self._path = download_checkpoint(name)
        self._data = np.memmap(self._path, mode="r")
        data_start = 8 + int.from_bytes(self._data[:8].tobytes(), "little")
        self._ranges = {
            key: [data_start + offset for offset in entry["data_offsets"]]
            for key, entry in json.loads(self._data[8:data_start].tobytes()).items()
            if entry.get("dtype") == "F32"
        }
        self.tensors = load_file(self._path)

    def get_range(self, prefix: str) -> tuple[int, int]:
        """Return the start and end, in bytes, of the tensors whose names begin with `prefix`."""
        offsets = [offset for key, pair in self._ranges.items() if key.startswith(prefix) for offset in pair]
        return min(offsets), max(offsets)

    def strip_weights(self, graph_path: Path, prefix: str) -> HubWeights:
        """Clear each initializer of the graph that is a tensor under `prefix`, as it is or transposed."""
        start, end = self.get_range(prefix)
        locations = {
            hashlib.sha256(array.tobytes()).digest(): f"{self._ranges[key][0] - start}{suffix}"
            for key in self._ranges
            if key.startswith(prefix) and key != TOKEN_TABLE_NAME
            for array, suffix in ((self.tensors[key].T, ".T"), (self.tensors[key], ""))
        }
        model, stripped = onnx.load(graph_path), {}
        for tensor in model.graph.initializer:
            if location := locations.get(hashlib.sha256(numpy_helper.to_array(tensor).tobytes()).digest()):
                stripped[tensor.name] = location
                tensor.ClearField("raw_data")
        onnx.save(model, graph_path)
        digest = hashlib.sha256(self._data[start:end]).hexdigest()
        return HubWeights(self._repository, self._revision, self._path.name, digest, stripped, (start, end))


def main() -> None:
    parse_arguments_and_call(export_encoder, "export.image_text")


if __name__ == "__main__":
    commands.run_command(main)
