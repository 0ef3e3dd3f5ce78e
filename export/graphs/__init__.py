"""The graphs of a bundle, which pass tensors to each other by name.

Graph names and tensor names are part of the bundle format. A graph's name is the stem of its file name.
"""

from export.graphs.default_model import build_default_graphs
from export.graphs.graph_module import GraphModule
from export.graphs.name_prior import build_name_graphs
from export.graphs.paper_models import build_head_graphs, build_policy_graph
from export.graphs.tags import build_tag_graphs
from sdk.models.backbones import Backbone
from sdk.models.heads import HEADS
from sdk.training.run import TrainingRun


def build_graphs(run: TrainingRun, backbone: Backbone) -> dict[str, GraphModule]:
    """Return the graphs of `run` by name, in dependency order and in evaluation mode."""
    graphs = {
        "backbone": GraphModule(
            backbone, lambda inputs: {"embeddings": backbone(inputs["pixels"])}, accepts_any_space=False
        )
    }
    if run.has_heads:
        model = run.load_adaptive_model(backbone.view_count + bool(run.settings.backbone.image_text))
        graphs |= build_default_graphs(model)
        graphs |= build_tag_graphs(model.geometry)
        if run.has_weights("names"):
            graphs |= build_name_graphs(model.geometry, run.load_name_prior())
        for name, head in HEADS.items():
            graphs |= build_head_graphs(name, head)
        for name in run.policies:
            graphs[f"{name}.score"] = build_policy_graph(run.load_policy(name, backbone.width))
    return {name: graph.eval().requires_grad_(False) for name, graph in graphs.items()}
