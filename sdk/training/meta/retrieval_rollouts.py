"""Training samples for the retrieval head, recorded from simulated searches for one class, and their loss."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from sdk.data.jobs import synthesize_domain
from sdk.data.tasks import LabelledEmbeddings, sample_degradation
from sdk.models.adaptive.geometry import GeometryEncoder, standardize_embeddings
from sdk.models.adaptive.retrieval import (
    RetrievalFeatures,
    RetrievalHead,
    compute_retrieval_features,
    fit_retrieval,
)
from sdk.models.layers import normalize_last_axis
from sdk.selection.sampling import MAX_LANDMARKS, sample_element

_TOP_COUNT, _TAIL_COUNT = 250, 150  # a sample stores the top-ranked images, and a subsample of the others
_ROUND_COUNT = 10
_SYNTHETIC_PROBABILITY = 0.2  # per search; real domains have few classes that are completely separable


class RetrievalSample(NamedTuple):
    """The retrieval head's inputs and targets for q images in one round of a search."""

    features: RetrievalFeatures
    is_target: Tensor  # (q,)
    multiplicities: Tensor  # (q,): the number of pool images that each image represents


def sample_search_pool(
    domains: Sequence[LabelledEmbeddings], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a pool's embeddings (n, V, D) and the mask (n,) of its target class. Row 0 is a target.

    The target class is the union of one or two source classes.
    """
    domain = sample_element(domains, rng)
    domain = synthesize_domain(domain, rng) if rng.random() < _SYNTHETIC_PROBABILITY else domain
    classes = rng.permutation(domain.labels.max() + 1)
    is_target = np.isin(domain.labels, classes[: rng.choice([1, 1, 1, 2]) if len(classes) > 2 else 1])
    negative_rows = rng.permutation(np.flatnonzero(~is_target))
    negative_rows = negative_rows[: int(rng.choice([3500, int(rng.integers(100, 3500))]))]
    target_fraction = np.exp(
        rng.choice([rng.uniform(np.log(0.003), np.log(0.03)), rng.uniform(np.log(0.001), np.log(0.3))])
    )
    target_rows = rng.permutation(np.flatnonzero(is_target))[: 2 + int(target_fraction * len(negative_rows))]
    rows = np.concatenate(
        [target_rows[:1], rng.permutation(np.concatenate([target_rows[1:], negative_rows]))]
    )
    return sample_degradation(domain.embeddings.shape[1:], rng)(domain.embeddings[rows]), is_target[rows]


@torch.no_grad()
def roll_out_search(
    geometry: GeometryEncoder, domains: Sequence[LabelledEmbeddings], rng: Generator
) -> Iterator[RetrievalSample]:
    """Simulate one search in `domains`, ranked by the joint regression, and yield one sample per round."""
    device = geometry.view_prior.device
    embeddings, is_target = (
        torch.as_tensor(array, device=device) for array in sample_search_pool(domains, rng)
    )
    pool, _ = geometry.encode_pool(embeddings[:MAX_LANDMARKS])
    points, is_target = normalize_last_axis(standardize_embeddings(pool, embeddings)), is_target.float()
    initial_count = int(rng.choice([1, 1, 1 + int(rng.integers(len(is_target) // 8 + 1))]))
    is_unlabelled = torch.arange(len(is_target), device=device) >= initial_count
    for round_index in range(_ROUND_COUNT):
        fit = fit_retrieval(pool, points[:, ~is_unlabelled], is_target[~is_unlabelled])
        features = compute_retrieval_features(fit, points[:, is_unlabelled])
        ranking = features.joint[:, 0].argsort(descending=True)
        top, tail = ranking[:_TOP_COUNT], ranking[_TOP_COUNT:]
        tail_sample = tail[rng.permutation(len(tail))[:_TAIL_COUNT]]
        rows = torch.cat([top, tail_sample])
        tail_weight = len(tail) / max(1, len(tail_sample))
        yield RetrievalSample(
            RetrievalFeatures(features.per_view[:, rows], features.joint[rows]),
            is_target[is_unlabelled][rows],
            functional.pad(torch.ones_like(top).float(), (0, len(tail_sample)), value=tail_weight),
        )
        # A user does not know when every target is found, and may continue for several rounds.
        if is_target[~is_unlabelled].sum() == is_target.sum() and rng.random() < 0.5:
            return
        batch_size = rng.integers(3, 12 + 6 * round_index)
        is_unlabelled[is_unlabelled.nonzero()[:, 0][ranking[:batch_size]]] = False
        if not is_unlabelled.any():
            return


def compute_retrieval_loss(head: RetrievalHead, sample: RetrievalSample) -> Tensor:
    """Return the scalar cross-entropy over the pool, scaled so that common classes do not dominate."""
    logits: Tensor = head(sample.features)
    losses = functional.binary_cross_entropy_with_logits(logits, sample.is_target, reduction="none")
    expected_target_count = sample.multiplicities @ logits.detach().sigmoid()
    return sample.multiplicities @ losses / (expected_target_count + 5).sqrt()
