"""Estimation of the accuracy difference between two models, from labels that were actively selected.

Selected images are those on which the first model was uncertain, so accuracy on them is biased in favour of
any other model. Selection does not bias the class distribution conditional on both models' outputs. The
labels are therefore used only to fit one exponent per model in a product of the two. That product then
estimates the true class of every image on which the models disagree.
"""

import shlex
from itertools import product

import numpy as np
from numpy.typing import NDArray

from sdk.core.arrays import Floats, Indices
from sdk.utils.statistics import MeanEstimate

_EXPONENT_GRID = np.linspace(0, 1.5, 21)  # the support of a uniform prior on each model's exponent
_PROBABILITY_FLOOR = 1e-4  # limits the influence of a single wrong label


def estimate_accuracy_gain(
    held_out_probabilities: Floats, held_out_labels: Indices, pool_probabilities: Floats
) -> MeanEstimate:
    """Estimate the second model's accuracy on the pool minus the first model's.

    Both probability arrays are (2, images, classes). `held_out_labels` (images,) holds class indices.
    """
    first_classes, second_classes = pool_probabilities.argmax(2)
    differing_rows, pool_size = np.flatnonzero(first_classes != second_classes), len(first_classes)
    first_classes, second_classes = first_classes[differing_rows], second_classes[differing_rows]
    label_rows, rows = np.arange(len(held_out_labels)), np.arange(len(differing_rows))
    log_likelihoods, gains = [], []
    for exponents in product(_EXPONENT_GRID, repeat=2):
        combined = _combine_probabilities(held_out_probabilities, exponents)
        log_likelihoods.append(np.log(combined[label_rows, held_out_labels]).sum())
        combined = _combine_probabilities(pool_probabilities[:, differing_rows], exponents)
        gains.append((combined[rows, second_classes] - combined[rows, first_classes]).sum() / pool_size)
    posterior = np.exp(np.array(log_likelihoods) - max(log_likelihoods))
    mean = np.average(gains, weights=posterior)
    # The first term is the uncertainty of the exponents, and the second is the sampling variance of the pool.
    variance = np.average((gains - mean) ** 2, weights=posterior) + len(differing_rows) / pool_size**2
    return MeanEstimate.from_standard_error(mean, np.sqrt(variance))


def is_significant_gain(gain: MeanEstimate) -> bool:
    """Return whether the whole interval of `gain` is above 0.

    A positive mean is not sufficient: a run with no real gain has one half of the time.
    """
    return gain.mean > gain.margin


def format_recommendation(gain: MeanEstimate, command: list[str]) -> str:
    """Return the last line of a run's report, which recommends `command` only if `gain` is significant."""
    prefix = "Next" if is_significant_gain(gain) else "The gain is not significant. To use the model anyway"
    return f"{prefix}: {shlex.join(command)}"


def _combine_probabilities(probabilities: Floats, exponents: tuple[float, ...]) -> NDArray[np.float64]:
    """Return the normalised product (n, classes) of `probabilities` (2, n, classes) ** `exponents`."""
    log_probabilities = np.log(probabilities + _PROBABILITY_FLOOR)
    combined: NDArray[np.float64] = np.exp(np.tensordot(exponents, log_probabilities, 1))
    combined /= combined.sum(1, keepdims=True)
    return combined
