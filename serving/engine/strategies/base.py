"""The interface through which the engine and the batch selector call a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask
from sdk.selection.landmarks import LandmarkSet
from serving.engine.fitted_head import FittedHead
from serving.engine.snapshot import PoolSnapshot
from serving.engine.support import SupportSet

# Takes the indices of the nodes chosen so far, and returns every node's score, from 0 to 1.
NodeScorer = Callable[[Indices], Floats]

MAX_FILTER_REFERENCES = 2048  # images of one kind that a filter compares candidates with; bounds its cost


@dataclass(frozen=True)
class SelectionContext:
    """A strategy's input for one request."""

    snapshot: PoolSnapshot
    landmarks: LandmarkSet
    support: SupportSet
    seed: int
    get_head: Callable[[str], FittedHead]  # takes a head's name, and returns that head fitted to `support`

    def create_rng(self) -> np.random.Generator:
        """Return a generator that is seeded by `seed` and the label count."""
        return np.random.default_rng([self.seed, len(self.support.rows)])

    def get_multiplicities(self, rows: Indices) -> Floats:
        """Return how many items each of `rows` stands for: near-duplicates, times its relative group size."""
        weights = dict(zip(self.landmark_rows.tolist(), self.landmarks.weights.tolist(), strict=True))
        sizes = self.snapshot.get_group_sizes(rows)
        multiplicities: Floats = (
            np.array([weights.get(r) or 1 for r in rows.tolist()], np.float32) * sizes / sizes.mean()
        )
        return multiplicities

    @cached_property
    def landmark_rows(self) -> Indices:
        return self.snapshot.vectors.distinct_rows[self.landmarks.indices]

    @cached_property
    def pending_rows(self) -> Indices:
        """The unlabelled pending rows, in key order."""
        rows = np.unique(self.snapshot.pending_rows)
        return self.snapshot.vectors.sort_by_key(rows[self.snapshot.is_unlabelled[rows]])

    @cached_property
    def pending_embeddings(self) -> Floats:
        return self.snapshot.vectors.get_embeddings(self.pending_rows[:MAX_FILTER_REFERENCES])

    @cached_property
    def skipped_embeddings(self) -> Floats:
        vectors = self.snapshot.vectors
        return vectors.get_embeddings(vectors.sort_by_key(self.snapshot.skipped_rows)[:MAX_FILTER_REFERENCES])


class CandidateRows(NamedTuple):
    """The selectable rows that a strategy proposes."""

    scored: Indices
    fallback: Indices  # in descending priority, for a batch that exhausts `scored`


# Returns a mask of the embeddings to pick only when no other image remains.
CandidateFilter = Callable[[SelectionContext, Floats], Mask]


class SelectionStrategy(ABC):
    """Supplies the candidates, the scorer and the filters for `BatchSelector`."""

    filters: Sequence[CandidateFilter]

    @abstractmethod
    def select_candidates(self, context: SelectionContext, count: int) -> CandidateRows:
        """Return the candidates for a batch of `count` picks."""

    @abstractmethod
    def create_scorer(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> NodeScorer:
        """Return a scorer for `rows`: the pending images, then the candidates that passed the filters."""

    def get_selectable_mask(self, context: SelectionContext) -> Mask:
        """Return a mask of the rows that a batch may contain."""
        return context.snapshot.is_selectable

    def get_forced_rows(self, _context: SelectionContext) -> Indices:
        """Return at most one selectable row that ends the batch although a filter matches it."""
        return np.empty(0, np.int64)

    def estimate_accuracy(self, _context: SelectionContext) -> float | None:
        """Return the default head's estimated accuracy, or None if the strategy does not fit that head."""
        return None

    def get_unfound_count(self) -> float | None:
        """Return the expected count of unlabelled images of the target class, or None if there is no target.

        The value is valid after `select_candidates`.
        """
        return None
