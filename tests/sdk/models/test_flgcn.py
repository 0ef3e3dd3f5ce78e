"""Tests of the paper's heads and policies."""

import pytest
import torch
from torch.nn import functional

from sdk.models.flgcn import IntraInterLayer, PaperPolicy
from sdk.models.heads import HEADS, compute_prototypes


def test_prototype_equals_class_mean():
    support, labels = torch.tensor([[1.0, 0], [3, 2], [9, 9]]), torch.tensor([[1.0, 0], [1, 0], [0, 0]])
    assert compute_prototypes(support, labels).tolist() == [[2, 1], [0, 0]]


def test_masked_layer_equals_equations_9_to_12_on_separate_graphs():
    torch.manual_seed(0)
    layer, nodes = IntraInterLayer(6, 4), torch.randn(7, 6)
    labelled, unlabelled = nodes[:3], nodes[3:]
    labelled_weight, unlabelled_weight, inter_weight = layer.weights.weight.chunk(3)

    def update_node(node, same_graph, intra_weight, other_graph):
        intra_edges = functional.cosine_similarity(node[None], same_graph)
        inter_edges = functional.cosine_similarity(node[None], other_graph)
        intra = (intra_edges @ same_graph @ intra_weight.T / intra_edges.abs().sum()).relu()
        return layer.fuse(torch.cat([intra, (inter_edges @ other_graph @ inter_weight.T).relu()]))

    expected = [update_node(node, labelled, labelled_weight, unlabelled) for node in labelled]
    expected += [update_node(node, unlabelled, unlabelled_weight, labelled) for node in unlabelled]
    torch.testing.assert_close(layer(nodes, (torch.arange(7) < 3)[:, None]), torch.stack(expected))


@pytest.mark.parametrize(("layer", "is_equivariant"), [("flgcn", True), ("fcgcn", True), ("bilstm", False)])
def test_only_graph_layers_are_permutation_equivariant(layer, is_equivariant):
    torch.manual_seed(0)
    policy = PaperPolicy(layer, 2, inputs=8, width=16, ways=3, cold=True, head=HEADS["prototype"])
    labels = torch.eye(9, 3)[None]
    inputs = functional.normalize(torch.randn(1, 9, 8), dim=2), labels, labels.sum(2) > 0
    reversed_scores = policy(*(tensor.flip(1) for tensor in inputs)).flip(1)
    assert torch.allclose(policy(*inputs), reversed_scores, atol=1e-5) == is_equivariant
