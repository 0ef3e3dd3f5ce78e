import shutil
from pathlib import Path
from unittest.mock import Mock, patch

import serving.inference
from serving.inference import bundle_sessions
from serving.inference.bundle_sessions import BundleSessions
from serving.inference.optimization import graph_cache
from serving.inference.optimization.graph_cache import compute_backbone_key
from serving.local import open_bundle
from tests.support.helpers import generate_labelled_embeddings


def test_the_backbone_key_depends_on_the_bundle_and_the_variant():
    inputs = [("default", "a"), ("default", "b"), ("fast", "a"), ("large", "a")]
    keys = [compute_backbone_key(open_bundle(None, name), variant) for name, variant in inputs * 2]
    assert len(set(keys)) == len(inputs)


def test_the_backbone_key_depends_on_every_source_file_of_the_package(tmp_path, monkeypatch):
    bundle = open_bundle(None)
    keys = {compute_backbone_key(bundle, "int8")}
    package_copy = shutil.copytree(Path(serving.inference.__file__).parent, tmp_path / "inference")
    monkeypatch.setattr(graph_cache, "_SOURCE_DIRECTORY", package_copy)
    assert compute_backbone_key(bundle, "int8") in keys
    for path in package_copy.rglob("*.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        key = compute_backbone_key(bundle, "int8")
        assert key not in keys, path
        keys.add(key)


def test_a_graph_is_optimized_once_and_gives_the_same_output_if_optimization_fails(tmp_path, monkeypatch):
    def run_new_session():
        session = BundleSessions(open_bundle(None))["default.prepare"]
        return {name: array.tobytes() for name, array in session.run({"landmarks": landmarks}).items()}

    landmarks = generate_labelled_embeddings(3, 10, 0.5).embeddings
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(
        bundle_sessions, "optimize_graph", optimize_graph := Mock(wraps=bundle_sessions.optimize_graph)
    )
    assert "default.ensemble" in BundleSessions(open_bundle(None))
    optimize_graph.assert_not_called()
    with patch("tempfile.tempdir", str(tmp_path / "missing")):
        unoptimized_output = run_new_session()
    optimize_graph.reset_mock()
    assert run_new_session() == run_new_session() == unoptimized_output
    optimize_graph.assert_called_once()
