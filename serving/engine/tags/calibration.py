"""Correction of each tag's probabilities for a change in its frequency."""

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask

_MAX_SHIFT, _BISECTION_STEPS = 12, 16
_SHIFT_PRECISION = 1.0  # of a Gaussian prior, which keeps a tag with few decisions near its fitted logits


def shift_logits(probabilities: Floats, shifts: Floats) -> Floats:
    """Return `probabilities` (n, tags) with `shifts` (tags,) added to their logits."""
    scaled = probabilities * np.exp(shifts)
    shifted: Floats = scaled / (scaled + (1 - probabilities))
    return shifted


def fit_logit_shifts(probabilities: Floats, is_present: Mask, weights: Indices) -> Floats:
    """Return the most probable shift (tags,) of each tag's logits, given weighted decisions (n, tags)."""
    shifts, step = np.zeros(probabilities.shape[1], np.float32), _MAX_SHIFT / 2
    for _ in range(_BISECTION_STEPS):
        gradients = (weights * (is_present - shift_logits(probabilities, shifts))).sum(0)
        shifts += step * np.sign(gradients - _SHIFT_PRECISION * shifts)
        step /= 2
    return shifts
