"""The graphs of the paper's heads and policies."""

import torch
from torch import nn
from torch.nn import functional

from export.graphs.graph_module import GraphModule, TensorsByName, name_prediction_outputs
from sdk.models.flgcn import PaperPolicy
from sdk.models.heads import LOGIT_SCALE, PlainHead, compute_prototypes
from sdk.models.layers import normalize_last_axis, prepend_zero_row


def build_head_graphs(name: str, head: PlainHead) -> dict[str, GraphModule]:
    """Return the graphs `{name}.fit` and `{name}.predict` of `head`."""

    def fit_head(inputs: TensorsByName) -> TensorsByName:
        support = inputs["support"]
        prototypes = compute_prototypes(support.flatten(1), inputs["labels"])
        return {"prototypes": prototypes, "examples": support[:, 0].clone()}

    def predict_classes(inputs: TensorsByName) -> TensorsByName:
        queries = normalize_last_axis(inputs["queries"][:, 0])
        logits = head(queries, inputs["examples"], inputs["labels"])
        # An extra class that is orthogonal to the query keeps the confidence of a single class below 1.
        confidence = functional.pad(logits, (1, 0)).softmax(1)[:, 1:].amax(1)
        novelty = (1 - logits.amax(1) / LOGIT_SCALE).clamp(0, 1)
        return name_prediction_outputs(logits.softmax(1), confidence, novelty)

    return {
        f"{name}.fit": GraphModule(nn.Identity(), fit_head),
        f"{name}.predict": GraphModule(nn.Identity(), predict_classes),
    }


def build_policy_graph(policy: PaperPolicy) -> GraphModule:
    """Return the graph that maps m `candidates` and the s indices `chosen` to `scores` (m,) with `policy`."""

    def score_candidates(inputs: TensorsByName) -> TensorsByName:
        candidates, support, ways = inputs["candidates"][:, 0], inputs["support"][:, 0], policy.ways
        support_labels = functional.pad(inputs["labels"].clamp(max=1), (0, ways))[:, :ways]
        # A selected candidate joins the labelled graph with its predicted class. In a cold start, the first
        # selections are assigned the classes that have no label, which the policy is trained to find.
        index = torch.arange(1, candidates.shape[0] + 1)
        selection = (index[:, None] == prepend_zero_row(inputs["chosen"] + 1)).float()  # (m, s + 1)
        rank = selection @ selection.new_ones(selection.shape[1]).cumsum(0) - 2  # 0 for the first selection
        class_count = prepend_zero_row(support_labels).amax(0).sum()
        logits = policy.head(candidates, prepend_zero_row(support), prepend_zero_row(support_labels))
        predicted = logits.argmax(1)
        assigned = torch.where(class_count + rank < ways, class_count + rank, predicted)
        candidate_labels = (assigned[:, None] == torch.arange(ways)) * selection.sum(1, keepdim=True)
        labels = torch.cat([candidate_labels, support_labels])
        scores = policy(torch.cat([candidates, support])[None], labels[None], labels.sum(1)[None] > 0)
        return {"scores": (scores[0, : candidates.shape[0]] / 4).sigmoid()}

    return GraphModule(policy, score_candidates, accepts_any_space=False)
