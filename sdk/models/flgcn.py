"""FL-GCN as published (Yan, Zhang and He), and the ablation networks of its Table 4.

All nodes are in one (..., n, D) tensor. A mask splits them into the labelled and unlabelled graphs,
so shapes are constant during a rollout and an empty labelled graph needs no special case.
"""

import torch
from torch import Tensor, nn

from sdk.models.heads import PlainHead
from sdk.models.layers import build_mlp, normalize_last_axis, normalize_weights


def compute_node_features(embeddings: Tensor, labels: Tensor, head: PlainHead, cold_start: bool) -> Tensor:
    """Concatenate [z; p; o] (Eq. 8) from `embeddings` (..., n, D) and one-hot `labels` (..., n, C).

    p is the class probabilities of `head`. With `cold_start`, p is their minimum, mean and maximum over
    the classes that have a label. The result is (..., n, D + 2 C), or (..., n, D + 3 + C).
    """
    probabilities = head(embeddings, embeddings, labels).softmax(-1)
    if cold_start:
        has_label = labels.sum(-2, keepdim=True).sign()
        minimum = (probabilities + 1 - has_label).amin(-1) * has_label.amax(-1)
        mean = (probabilities * normalize_weights(has_label)).sum(-1)
        maximum = (probabilities * has_label).amax(-1)
        probabilities = torch.stack([minimum, mean, maximum], dim=-1)
    return torch.cat([embeddings, probabilities, labels], dim=-1)


def compute_affinities(nodes: Tensor) -> Tensor:
    """Return the paper's pairwise function phi, the cosine similarity (..., n, n) of `nodes` (..., n, D)."""
    directions = normalize_last_axis(nodes)
    return directions @ directions.mT


def aggregate_intra_graph_messages(edges: Tensor, messages: Tensor) -> Tensor:
    """Aggregate `messages` (..., n, width) along `edges` (..., n, n) within a graph (Eq. 9).

    The paper does not define the normaliser Z. Here it is the sum of the absolute affinities.
    """
    return (edges @ messages / (edges.abs().sum(-1, keepdim=True) + 1e-6)).relu()


def aggregate_inter_graph_messages(edges: Tensor, messages: Tensor) -> Tensor:
    """Aggregate `messages` (..., n, width) along `edges` (..., n, n) between the graphs (Eq. 10 and 11)."""
    return (edges @ messages).relu()


class IntraInterLayer(nn.Module):
    """A layer that passes messages within and between the two graphs, and fuses them (Eq. 12)."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.weights = nn.Linear(input_width, 3 * width, bias=False)  # W^l, W^u and W^a
        self.fuse = nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU())

    def forward(self, nodes: Tensor, is_labelled: Tensor) -> Tensor:
        """Map `nodes` (..., n, input_width) to (..., n, width), given the mask `is_labelled` (..., n, 1)."""
        labelled_messages, unlabelled_messages, inter_messages = self.weights(nodes).chunk(3, dim=-1)
        edges, is_same_graph = compute_affinities(nodes), is_labelled == is_labelled.mT
        intra_messages = torch.where(is_labelled, labelled_messages, unlabelled_messages)
        intra = aggregate_intra_graph_messages(edges * is_same_graph, intra_messages)
        inter = aggregate_inter_graph_messages(edges * ~is_same_graph, inter_messages)
        fused: Tensor = self.fuse(torch.cat([intra, inter], dim=-1))
        return fused


class FullyConnectedLayer(nn.Module):
    """The FCGCN ablation's layer, which passes messages in a single graph over all nodes."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.weights = nn.Linear(input_width, width, bias=False)

    def forward(self, nodes: Tensor, _is_labelled: Tensor) -> Tensor:
        return aggregate_intra_graph_messages(compute_affinities(nodes), self.weights(nodes))


class BiLstmLayer(nn.Module):
    """The BiLSTM ablation's layer, which processes the nodes as a sequence in both directions."""

    def __init__(self, input_width: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_width, width // 2, batch_first=True, bidirectional=True)

    def forward(self, nodes: Tensor, _is_labelled: Tensor) -> Tensor:
        outputs: Tensor = self.lstm(nodes)[0]
        return outputs


LAYER_TYPES = {"flgcn": IntraInterLayer, "fcgcn": FullyConnectedLayer, "bilstm": BiLstmLayer}


class PaperPolicy(nn.Module):
    """The paper's selection policy, for embeddings of width `inputs` and at most `ways` classes.

    It has `depth` layers of type `layer`, with messages of size `width`. `cold` selects the node features
    of a cold start.
    """

    def __init__(
        self, layer: str, depth: int, *, inputs: int, width: int, ways: int, cold: bool, head: PlainHead
    ) -> None:
        super().__init__()
        self.ways, self.cold_start, self.head = ways, cold, head
        input_widths = [inputs + (3 if cold else ways) + ways] + [width] * (depth - 1)
        self.layers = nn.ModuleList(LAYER_TYPES[layer](input_width, width) for input_width in input_widths)
        self.score = build_mlp(depth * width, 32, 1)
        for module in self.layers.modules():
            if isinstance(module, nn.Linear):  # the default variance is too small for unit-length inputs
                nn.init.normal_(module.weight, std=(8 / module.out_features) ** 0.5)

    def forward(self, embeddings: Tensor, labels: Tensor, is_labelled: Tensor) -> Tensor:
        """Return the scores (B, n) of B episodes' images (Eq. 13).

        `embeddings` is (B, n, D), `labels` is one-hot (B, n, ways), and `is_labelled` is a mask (B, n).
        """
        nodes, outputs = compute_node_features(embeddings, labels, self.head, self.cold_start), []
        for layer in self.layers:
            nodes = layer(nodes, is_labelled[..., None])
            outputs.append(nodes)
        scores: Tensor = self.score(torch.cat(outputs, dim=-1))[..., 0]
        return scores
