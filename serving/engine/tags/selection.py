"""Picks for a multi-label snapshot."""

from dataclasses import dataclass, replace

import numpy as np

from sdk.core.arrays import Floats, Indices
from sdk.selection import sampling
from serving.engine.snapshot import PoolSnapshot
from serving.engine.strategies.base import CandidateRows, NodeScorer, SelectionContext, SelectionStrategy
from serving.engine.strategies.filters import DEFAULT_FILTERS
from serving.engine.tags.model import FittedTags
from serving.inference.sessions import Session


@dataclass(frozen=True)
class TagStrategy(SelectionStrategy):
    """Picks the rows whose whole answers most reduce the variance of the uncertain predictions."""

    model: FittedTags
    begin_graph: Session
    score_graph: Session
    filters = DEFAULT_FILTERS

    def select_candidates(self, context: SelectionContext, _count: int) -> CandidateRows:
        snapshot, rows = context.snapshot, context.landmark_rows
        probabilities = self.model.predict_with_answers(rows)
        if not context.landmarks.is_exhaustive:
            sample_rows, sample_probabilities = self.model.uniform_sample
            rows = np.concatenate([rows, sample_rows])
            probabilities = np.concatenate([probabilities, sample_probabilities])
        indices = np.unique(snapshot.vectors.keys[rows], return_index=True)[1]
        indices = indices[snapshot.is_selectable[rows[indices]]]
        uncertainties = 1 - (1 - 2 * np.minimum(probabilities, 1 - probabilities)[indices]).prod(1)
        order = sampling.choose_candidates(uncertainties, len(snapshot.labels), context.create_rng())
        ranked = rows[indices[order]]
        return CandidateRows(ranked[: sampling.MAX_CANDIDATES], ranked[sampling.MAX_CANDIDATES :])

    def create_scorer(self, context: SelectionContext, rows: Indices, embeddings: Floats) -> NodeScorer:
        probabilities = self.model.predict_with_answers(rows)
        inputs = {
            "candidates": embeddings,
            "tag_beliefs": probabilities if self.model.tags else np.full((len(rows), 1), 0.5, np.float32),
            "copies": context.get_multiplicities(rows),
        }
        state = self.begin_graph.run({**self.model.state, **inputs})
        return lambda chosen: self.score_graph.run({**state, "chosen": chosen})["tag_scores"]

    def estimate_accuracy(self, _context: SelectionContext) -> float | None:
        return self.model.estimate_accuracy()


def isolate_tag(snapshot: PoolSnapshot, tag: str) -> PoolSnapshot:
    """Return a single-label snapshot in which `tag` is a label where it is present, and else a rejection."""
    answers = snapshot.tags or {}
    labels = {row: tag for row, answer in answers.items() if tag in answer.present}
    absent_rows = (
        row for row, a in answers.items() if row not in labels and (a.is_complete or tag in a.absent)
    )
    return replace(
        snapshot, labels=labels, rejections=dict.fromkeys(absent_rows, frozenset([tag])), tags=None
    )
