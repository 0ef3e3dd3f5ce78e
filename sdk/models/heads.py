"""The paper's example-based heads.

Each takes L2-normalised `queries` (..., q, D), a `support` set (..., s, D) and its one-hot `labels`
(..., s, C), in which a row of zeros marks an unlabelled image. A class's logit depends on no other class.
"""

from collections.abc import Callable

from torch import Tensor

from sdk.models.layers import normalize_last_axis

PlainHead = Callable[[Tensor, Tensor, Tensor], Tensor]

LOGIT_SCALE = 10.0


def compute_prototypes(support: Tensor, labels: Tensor) -> Tensor:
    """Return the class means (..., C, D) of `support` (Eq. 6). A class with no label gets a zero vector."""
    return labels.mT @ support / labels.sum(-2)[..., None].clamp(min=1)


def compute_prototype_logits(queries: Tensor, support: Tensor, labels: Tensor) -> Tensor:
    """Return the scaled cosines (..., q, C) of `queries` to the prototypes (Eq. 7 before its softmax)."""
    return LOGIT_SCALE * queries @ normalize_last_axis(compute_prototypes(support, labels)).mT


def compute_matching_logits(queries: Tensor, support: Tensor, labels: Tensor) -> Tensor:
    """Return the log of a matching network's attention (..., q, C) on each class (Vinyals et al.)."""
    attention = (LOGIT_SCALE * queries @ support.mT).exp() @ labels
    return (attention + (labels.sum(-2, keepdim=True) == 0)).log()


# The keys are values of the `policy.head` setting, and prefixes of graph file names.
HEADS: dict[str, PlainHead] = {"prototype": compute_prototype_logits, "matching": compute_matching_logits}
