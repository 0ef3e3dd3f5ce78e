"""The command `python -m export.onnx`, and the ONNX export format."""

import logging
import warnings
from pathlib import Path

import onnx
import torch
import torch.fx.config
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from safetensors.numpy import load_file

from export.bundling import ExportFormat, write_bundle
from export.graphs.graph_module import GraphFunction, GraphModule, TensorsByName
from sdk.bundle.manifest import HubWeights, compute_file_hash
from sdk.training.run import TrainingRun
from sdk.utils import commands
from sdk.utils.command_line import OutputDirectory, parse_arguments_and_call
from serving.inference import sessions

_OPSET_VERSION = 23


def export(
    run_directory: Path,
    /,
    output_directory: OutputDirectory,
    *,
    hub_weights: bool = False,
    image_size: int | None = None,
) -> None:
    """Export a training run as an ONNX bundle, which `fewpick serve --model` runs.

    Args:
        run_directory: A directory that `python -m sdk.train` wrote.
        output_directory: The directory of the bundle.
        hub_weights: Omit DINOv2's weights. The server downloads them from the model hub on first use.
        image_size: Run DINOv2 at this input size, in pixels. A smaller size is faster.
    """
    run = TrainingRun.open(run_directory)
    export_run(
        run.replace_image_size(image_size) if image_size else run, output_directory, hub_weights=hub_weights
    )


def export_run(run: TrainingRun, output_directory: Path, *, hub_weights: bool = False) -> None:
    """Write `run` as an ONNX bundle. With `hub_weights`, omit the weights that the model hub provides."""
    strip_weights = _strip_hub_weights if hub_weights else None
    write_bundle(run, output_directory, ExportFormat("onnx", ".onnx", write_graph, load_graph, strip_weights))


def load_graph(path: Path, input_names: list[str], _output_names: list[str]) -> GraphFunction:
    """Return a function that runs the ONNX file at `path` on the tensors in `input_names`."""
    session = sessions.Session(path.read_bytes())

    def run_graph(tensors: TensorsByName) -> TensorsByName:
        outputs = session.run({name: tensors[name].numpy() for name in input_names})
        return {name: torch.from_numpy(array) for name, array in outputs.items()}

    return run_graph


def write_graph(
    graph: GraphModule, tensors: TensorsByName, alternate_tensors: TensorsByName, path: Path
) -> list[str]:
    """Export `graph` to `path`, and return the names of the inputs that remain after optimisation."""
    inputs = tuple(tensors[name].clone() for name in graph.input_names)
    dynamic_shapes = tuple(
        {
            axis: torch.export.Dim.AUTO
            for axis, size in enumerate(tensors[name].shape)
            if size != alternate_tensors[name].shape[axis]
        }
        for name in graph.input_names
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.fx.config.do_not_emit_stack_traces = True  # they take a tenth of the export time
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            inputs,
            input_names=graph.input_names,
            output_names=graph.output_names,
            dynamic_shapes=(dynamic_shapes,),
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    consumed_names = {name for node in model.graph.node for name in node.input}
    used_inputs = [tensor for tensor in model.graph.input if tensor.name in consumed_names]
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(used_inputs)
    for message in (
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        message.ClearField("metadata_props")  # they contain absolute paths of source files
    onnx.save(model, path)
    return [tensor.name for tensor in used_inputs]


def _strip_hub_weights(path: Path, hub_id: str) -> HubWeights:
    """Clear each initialiser in `path` that the weights of `hub_id` contain, as it is or transposed."""
    repository, revision = hub_id.split("@")
    weights_path = Path(hf_hub_download(repository, "model.safetensors", revision=revision))
    published = load_file(weights_path)
    keys_by_content = {tensor.T.tobytes(): f"{key}.T" for key, tensor in published.items()}
    keys_by_content |= {tensor.tobytes(): key for key, tensor in published.items()}
    model, keys_by_initialiser = onnx.load(path), {}
    for tensor in model.graph.initializer:
        if key := keys_by_content.get(numpy_helper.to_array(tensor).tobytes()):
            keys_by_initialiser[tensor.name] = key
            tensor.ClearField("raw_data")
    onnx.save(model, path)
    return HubWeights(
        repository, revision, weights_path.name, compute_file_hash(weights_path), keys_by_initialiser
    )


def main() -> None:
    parse_arguments_and_call(export, "export.onnx")


if __name__ == "__main__":
    commands.run_command(main)
