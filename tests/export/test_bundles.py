"""Tests of bundle export and of the checks on a bundle."""

import json
import shutil
from functools import partial

import pytest
import torch
from torch.jit._serialization import load

from export import onnx, parity
from export.bundling import ExportFormat, write_bundle
from export.graphs import build_graphs
from sdk.bundle.manifest import Bundle
from sdk.core.errors import BundleError, InvalidInputError
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from serving.inference.weights import load_backbone
from serving.local import DEFAULT_BUNDLE, LocalClient
from tests.support.helpers import REPOSITORY_ROOT, SHAPES, create_test_image, run_module


def test_default_bundle_matches_shipped_run(tmp_path):
    """Fail if a model, a graph name or a tensor name changes and the bundle is not exported again."""
    run, bundle = TrainingRun.open(SHIPPED_RUN_DIRECTORY), Bundle.open(DEFAULT_BUNDLE)
    backbone, signatures = run.load_backbone(), bundle.manifest.signatures
    paths = {name: bundle.get_path(f"{name}.onnx") for name in signatures} | {
        "backbone": tmp_path / "full.onnx"
    }
    paths["backbone"].write_bytes(load_backbone(bundle).SerializeToString())
    exported = {name: onnx.load_graph(paths[name], *signature) for name, signature in signatures.items()}
    graphs = build_graphs(run, backbone)
    assert list(graphs) == list(exported)
    create_inputs = partial(parity.generate_inputs, backbone=backbone, image_size=224)
    tensors = create_inputs(parity.TRACED_SIZES)
    for name, graph in graphs.items():
        tensors |= graph.infer_signature(tensors)
        input_names, output_names = signatures[name]
        assert set(graph.input_names) >= set(input_names)
        assert graph.output_names == output_names
    parity.check_parity(graphs, exported, create_inputs)


def test_bundle_contains_no_source_paths(trained_directory):
    contents = {path.name: path.read_bytes() for path in (trained_directory / "bundle").iterdir()}
    assert "default.fit.onnx" in contents
    assert [name for name, content in contents.items() if str(REPOSITORY_ROOT).encode() in content] == []


def test_torchscript_bundle_runs_in_torch_and_is_rejected_by_server(trained_directory, tmp_path, log):
    run_module("export.torchscript", trained_directory / "run", "--out", tmp_path / "bundle")
    assert "export: 1 of " in log()
    (embeddings,) = load(tmp_path / "bundle/backbone.pt")(torch.zeros(7, 16, 16, 3, dtype=torch.uint8))
    assert embeddings.shape == (7, 1, 64)
    with pytest.raises(BundleError, match="ONNX"):
        LocalClient(model=tmp_path / "bundle")


def test_parity_failure_with_zero_labels_preserves_existing_bundle(trained_directory, tmp_path):
    graphs_by_path = {}

    def write_graph(graph, _tensors, _alternate_tensors, path):
        path.touch()
        graphs_by_path[path] = graph
        return graph.input_names

    def load_graph(path, _input_names, _output_names):
        def run_graph(tensors):
            error = path.stem == "default.begin" and not len(tensors["support"])
            return {name: tensor + error for name, tensor in graphs_by_path[path].function(tensors).items()}

        return run_graph

    output_directory = shutil.copytree(trained_directory / "bundle", tmp_path / "bundle")
    export_format = ExportFormat("onnx", ".onnx", write_graph, load_graph)
    with pytest.raises(BundleError, match=r"output scores .* labels=0"):
        write_bundle(TrainingRun.open(trained_directory / "run"), output_directory, export_format)
    assert Bundle.open(output_directory).manifest == Bundle.open(trained_directory / "bundle").manifest


def test_export_does_not_overwrite_non_bundle_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InvalidInputError, match="neither empty nor a bundle"):
        onnx.export(SHIPPED_RUN_DIRECTORY, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("filename", "content", "message"),
    [
        ("default.fit.onnx", "x", r"default\.fit\.onnx is damaged"),
        ("junk.npy", None, r"junk\.npy is missing"),
        ("manifest.json", "{", r"manifest\.json is damaged"),
        ("manifest.json", json.dumps({"format": 99}), "upgrade fewpick"),
    ],
)
def test_corrupt_or_newer_bundle_is_rejected(filename, content, message, tmp_path):
    directory = shutil.copytree(DEFAULT_BUNDLE, tmp_path / "bundle")
    (directory / filename).write_text(content) if content else (directory / filename).unlink()
    with pytest.raises(BundleError, match=message):
        Bundle.open(directory)


def test_exported_timm_backbone_runs_with_shipped_policy(tmp_path):
    run_module("export.backbone", "timm/resnet18.a1_in1k", "--image-size", 96, "--out", tmp_path / "bundle")
    images = {f"{shape}-{seed}": create_test_image(shape, seed) for shape in SHAPES for seed in range(4)}
    with LocalClient(model=tmp_path / "bundle") as client:
        assert client.model().embedding_width == 512
        assert client.model().image_size == 96
        assert len({pick.id.partition("-")[0] for pick in client.select_next(images, count=3)}) == 3
