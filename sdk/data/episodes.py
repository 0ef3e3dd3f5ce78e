"""Sampling of the paper's episodes, as row indices into a labelled set."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sdk.core.arrays import Indices
from sdk.core.errors import InvalidInputError

POOL_SHOTS = 10
QUERY_SHOTS = 10
WARM_SHOTS = 5


@dataclass(frozen=True)
class EpisodeSetting:
    """The class count (`ways`) and start condition of an episode.

    A cold start begins with no labels and acquires `ways`. A warm start begins with one label per class,
    and ends with `WARM_SHOTS` times as many.
    """

    ways: int = 5
    warm: bool = False

    @property
    def initial_label_count(self) -> int:
        """The number of pool images that are labelled at the start."""
        return self.ways * self.warm

    @property
    def budget(self) -> int:
        """The number of labels that a policy acquires."""
        return (WARM_SHOTS - 1) * self.ways if self.warm else self.ways

    @property
    def images_per_class(self) -> int:
        return POOL_SHOTS + QUERY_SHOTS + self.warm

    def __str__(self) -> str:
        return f"{self.ways}-way {'warm' if self.warm else 'cold'}"


@dataclass(frozen=True)
class EpisodeIndices:
    """The row indices of B episodes. In a warm start, the first `ways` pool images begin labelled."""

    pool: Indices  # (B, n): rows of the labelled set
    pool_classes: Indices  # (B, n): 0 to ways - 1
    queries: Indices  # (B, q)
    query_classes: Indices  # (B, q)

    def __getitem__(self, index: slice) -> EpisodeIndices:
        return EpisodeIndices(
            self.pool[index], self.pool_classes[index], self.queries[index], self.query_classes[index]
        )


class EpisodeSampler:
    """Samples episodes from the classes in `labels` that have at least `setting.images_per_class` images."""

    def __init__(self, labels: Indices, setting: EpisodeSetting) -> None:
        sizes = np.bincount(labels)
        is_usable = sizes >= setting.images_per_class
        if is_usable.sum() < setting.ways:
            raise InvalidInputError(
                f"{setting} episodes need {setting.ways} classes of {setting.images_per_class} "
                f"images or more; {is_usable.sum()} of the {len(sizes)} classes have that many"
            )
        self._setting, self._rows_by_class = setting, np.argsort(labels, kind="stable")
        self._class_sizes, self._class_offsets = sizes[is_usable], (sizes.cumsum() - sizes)[is_usable]

    def sample_episodes(self, count: int, rng: Generator) -> EpisodeIndices:
        """Sample `count` episodes. Within an episode, classes and images are sampled without replacement."""
        ways, initial_count = self._setting.ways, self._setting.initial_label_count
        classes = rng.random((count, len(self._class_sizes))).argsort(1)[:, :ways]
        sort_keys = rng.random((count, ways, self._class_sizes.max()))
        sort_keys += np.arange(sort_keys.shape[2]) >= self._class_sizes[classes][..., None]
        members = sort_keys.argsort(2)[..., : self._setting.images_per_class]
        rows = self._rows_by_class[self._class_offsets[classes][..., None] + members].mT.reshape(count, -1)

        # `rows` is in shot-major order, so an index modulo `ways` is its class.
        pool_size = initial_count + POOL_SHOTS * ways
        order = np.tile(np.arange(pool_size), (count, 1))
        order[:, initial_count:] = rng.permuted(order[:, initial_count:], axis=1)
        query_classes = np.tile(np.arange(ways), (count, QUERY_SHOTS))
        return EpisodeIndices(
            np.take_along_axis(rows, order, 1), order % ways, rows[:, pool_size:], query_classes
        )
