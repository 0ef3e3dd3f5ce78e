import pytest

from serving.inference.backends.backend import create_probe_image
from serving.inference.optimization.dynamic_int8 import apply_dynamic_quantization, detect_max_int8_weight
from serving.inference.optimization.fusion import fuse_dinov2_blocks
from serving.inference.optimization.graph_cache import get_ranges_path
from serving.inference.optimization.static_int8 import apply_static_quantization
from serving.inference.sessions import Session
from serving.inference.weights import load_backbone
from serving.local import open_bundle

MAX_INT8_COSINE = 0.9999  # a higher cosine with fp32 means that the graph was not quantised


def create_embed_function(model, is_optimized=False):
    session = Session(model.SerializeToString(), is_optimized=is_optimized)
    return lambda pixels: session.run({"pixels": pixels})["embeddings"]


@pytest.mark.parametrize("max_weight", [127, 63], ids=["vnni", "without-vnni"])
def test_dynamic_int8_is_close_to_fp32(compute_min_cosine, max_weight):
    if max_weight > detect_max_int8_weight():
        pytest.skip("this processor has no VNNI")
    model = apply_dynamic_quantization(load_backbone(open_bundle(None)), max_weight, range(4))
    assert 0.985 < compute_min_cosine(create_embed_function(model)) < MAX_INT8_COSINE


def test_static_int8_is_close_to_fp32(compute_min_cosine):
    model = apply_static_quantization(load_backbone(bundle := open_bundle(None)), get_ranges_path(bundle), 4)
    embed = create_embed_function(model, is_optimized=True)  # unfused, so that no processor overflows
    assert 0.985 < compute_min_cosine(embed) < MAX_INT8_COSINE


def test_fusion_keeps_the_output_and_reduces_the_node_count():
    bundle = open_bundle(None, "large")
    original, fused = load_backbone(bundle), fuse_dinov2_blocks(load_backbone(bundle))
    expected, actual = (create_embed_function(m)(create_probe_image(bundle)) for m in (original, fused))
    assert actual == pytest.approx(expected, abs=1e-4)
    assert len(fused.graph.node) < 0.6 * len(original.graph.node)
