"""The outputs of a head's predict graph, and their Bayesian update on rejections."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Floats, Mask
from serving.inference.sessions import NamedTensors

# A float32 sigmoid saturates at 0 and 1, and a softmax underflows to 0. No evidence could change those.
_MIN_NOVELTY, _MIN_PROBABILITY = 1e-6, 1e-30


@dataclass(frozen=True)
class HeadOutputs:
    """A head's predictions for some queries. Every array but `probabilities` has the shape (queries,)."""

    probabilities: Floats  # (queries, classes), given that the image is of a labelled class
    confidence: Floats  # for an image from any source
    novelty: Floats  # for an image from any source, under a prior of 0.2
    in_pool_confidence: Floats  # for an image of the pool, which the picks have explored
    in_pool_novelty: Floats
    calibrated_novelty: Floats  # under the training prior, which `confidence` also assumes

    @classmethod
    def from_tensors(cls, tensors: NamedTensors) -> HeadOutputs:
        """Read the graph's outputs by their names in a bundle. Only an ensemble has the last three."""
        return cls(
            probabilities=tensors["probabilities"],
            confidence=tensors["confidence"],
            novelty=tensors["novelty"],
            in_pool_confidence=tensors.get("confidence_in_pool", tensors["confidence"]),
            in_pool_novelty=tensors.get("novelty_in_pool", tensors["novelty"]),
            calibrated_novelty=tensors.get("novelty_as_trained", tensors["novelty"]),
        )


def add_novelty(tensors: NamedTensors, novelty: Floats) -> NamedTensors:
    """Return an ensemble's outputs, given an independent probability `novelty` of a class with no label.

    The in-pool outputs are unchanged, since the pool's estimate allows for uncovered regions as a whole.
    """
    known = 1 - novelty
    updated = {name: 1 - (1 - tensors[name]) * known for name in ("novelty", "novelty_as_trained")}
    return {**tensors, **updated, "confidence": tensors["confidence"] * known}


def apply_rejections(outputs: HeadOutputs, unbalanced: HeadOutputs, is_rejected: Mask) -> HeadOutputs:
    """Condition each query on not being of its classes in `is_rejected` (queries, classes).

    `unbalanced` holds the outputs under the pool's class frequencies, from which the in-pool values come.
    A query with no rejection keeps its values exactly. If all its classes are rejected, its probabilities
    and confidences are 0 and its novelties are 1.
    """
    probabilities, likelihood = _mask_probabilities(outputs.probabilities, is_rejected)
    pool_probabilities, pool_likelihood = _mask_probabilities(unbalanced.probabilities, is_rejected)
    best = np.arange(len(probabilities)), probabilities.argmax(1)
    # A confidence is a class probability times the probability that the image is of a labelled class.
    unknown = _update_novelty(1 - outputs.confidence / outputs.probabilities.max(1), likelihood)
    pool_unknown = _update_novelty(
        1 - unbalanced.in_pool_confidence / unbalanced.probabilities.max(1), pool_likelihood
    )
    has_rejection = is_rejected.any(1)

    def merge_rows(updated: NDArray[np.float64], original: Floats) -> Floats:
        merged = original.copy()
        merged[has_rejection] = updated[has_rejection]
        return merged

    return HeadOutputs(
        merge_rows(probabilities, outputs.probabilities),
        merge_rows(probabilities[best] * (1 - unknown), outputs.confidence),
        merge_rows(_update_novelty(outputs.novelty, likelihood), outputs.novelty),
        merge_rows(pool_probabilities[best] * (1 - pool_unknown), outputs.in_pool_confidence),
        merge_rows(_update_novelty(outputs.in_pool_novelty, pool_likelihood), outputs.in_pool_novelty),
        merge_rows(_update_novelty(outputs.calibrated_novelty, likelihood), outputs.calibrated_novelty),
    )


def _mask_probabilities(
    probabilities: Floats, is_rejected: Mask
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return `probabilities` renormalised over the unrejected classes, and those classes' original sum."""
    remaining = np.where(is_rejected, 0, probabilities.astype(np.float64).clip(_MIN_PROBABILITY))
    total = remaining.sum(1)
    return remaining / total.clip(_MIN_PROBABILITY)[:, None], total


def _update_novelty(novelty: Floats, likelihood: NDArray[np.float64]) -> NDArray[np.float64]:
    """Apply Bayes' rule. The rejections have probability 1 for a novel image, and `likelihood` otherwise."""
    prior = novelty.astype(np.float64).clip(_MIN_NOVELTY, 1 - _MIN_NOVELTY)
    posterior: NDArray[np.float64] = prior / (prior + (1 - prior) * likelihood)
    return posterior
