"""Sample means with 95% confidence intervals."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class MeanEstimate(NamedTuple):
    """A mean and the half-width of its 95% confidence interval, by the normal approximation."""

    mean: float
    margin: float

    @classmethod
    def from_samples(cls, samples: ArrayLike) -> MeanEstimate:
        """Estimate the mean of all values in `samples`. With one value, `margin` is 0."""
        values = np.asarray(samples, np.float64).ravel()
        standard_error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0
        return cls.from_standard_error(values.mean(), standard_error)

    @classmethod
    def from_standard_error(cls, mean: float, standard_error: float) -> MeanEstimate:
        return cls(float(mean), float(1.96 * standard_error))

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ± {self.margin:{spec.lstrip('+')}}"
