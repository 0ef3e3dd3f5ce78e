"""The command `python -m export.torchscript`, and the TorchScript export format."""

import warnings
from pathlib import Path

# From torch 2.16, `torch.jit` does not export these two functions.
from torch.jit._serialization import load
from torch.jit._trace import trace

from export.bundling import ExportFormat, write_bundle
from export.graphs.graph_module import GraphFunction, GraphModule, TensorsByName
from sdk.training.run import TrainingRun
from sdk.utils import commands
from sdk.utils.command_line import OutputDirectory, parse_arguments_and_call


def export(run_directory: Path, /, output_directory: OutputDirectory) -> None:
    """Export a training run as a TorchScript bundle, for torch and libtorch programs.

    The manifest's `signatures` list each graph's inputs and outputs in order.

    Args:
        run_directory: A directory that `python -m sdk.train` wrote.
        output_directory: The directory of the bundle.
    """
    export_format = ExportFormat("torchscript", ".pt", _write_graph, _load_graph)
    # The warnings are about deprecation, and about tracing errors that the parity check would detect.
    with warnings.catch_warnings(action="ignore"):
        write_bundle(TrainingRun.open(run_directory), output_directory, export_format)


def _write_graph(
    graph: GraphModule, tensors: TensorsByName, _alternate_tensors: TensorsByName, path: Path
) -> list[str]:
    trace(graph, tuple(tensors[name] for name in graph.input_names), check_trace=False).save(path)
    return graph.input_names


def _load_graph(path: Path, input_names: list[str], output_names: list[str]) -> GraphFunction:
    module = load(path)

    def run_graph(tensors: TensorsByName) -> TensorsByName:
        return dict(zip(output_names, module(*(tensors[name] for name in input_names)), strict=True))

    return run_graph


def main() -> None:
    parse_arguments_and_call(export, "export.torchscript")


if __name__ == "__main__":
    commands.run_command(main)
