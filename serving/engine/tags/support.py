"""The answers of a multi-label snapshot as matrices, and the bounded subset that the model is fitted to."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sdk.api.requests import TagAnswer
from sdk.core.arrays import Indices, Mask
from serving.engine.snapshot import PoolSnapshot

MAX_SUPPORT_SIZE = 1536  # the fit inverts a square matrix of this size, in under a second


def encode_answers(answers: Sequence[TagAnswer], tags: Sequence[str]) -> tuple[Mask, Mask]:
    """Return two masks (answers, tags): whether each tag is present, and whether that is known."""
    columns = {tag: column for column, tag in enumerate(tags)}
    is_present, is_known = np.zeros((2, len(answers), len(tags)), bool)
    for index, answer in enumerate(answers):
        is_present[index, [columns[tag] for tag in answer.present if tag in columns]] = True
        is_known[
            index, slice(None) if answer.is_complete else [columns[t] for t in answer.absent if t in columns]
        ] = True
    return is_present, is_known | is_present


@dataclass(frozen=True)
class TagSupport:
    """Answered rows in key order, with their decisions about `tags`."""

    rows: Indices
    tags: list[str]
    is_present: Mask  # (rows, tags)
    is_known: Mask

    @classmethod
    def from_snapshot(cls, snapshot: PoolSnapshot, tags: list[str]) -> TagSupport:
        answers = snapshot.tags or {}
        rows = snapshot.vectors.sort_by_key(np.fromiter(answers, np.int64, len(answers)))
        support = cls(rows, tags, *encode_answers([answers[row] for row in rows.tolist()], tags))
        return support.select_rows(np.flatnonzero(support.is_known.any(1)))

    def select_rows(self, indices: Indices) -> TagSupport:
        return TagSupport(self.rows[indices], self.tags, self.is_present[indices], self.is_known[indices])

    def select_fitted_indices(self) -> Indices:
        """Return up to `MAX_SUPPORT_SIZE` indices, with the fullest answers first.

        They are shared evenly among the positives and the negatives of each tag.
        """
        ranks = np.full(len(self.rows), len(self.rows))
        if len(self.rows) > MAX_SUPPORT_SIZE:
            for is_member in (*self.is_present.T, *(self.is_known & ~self.is_present).T):
                ranks[is_member] = np.minimum(ranks[is_member], np.arange(is_member.sum()))
        indices = np.sort(np.argsort(ranks, kind="stable")[:MAX_SUPPORT_SIZE])
        return indices[np.argsort(-self.is_known[indices].sum(1), kind="stable")]

    def compute_fingerprint(self, snapshot: PoolSnapshot) -> bytes:
        arrays = snapshot.vectors.keys[self.rows], self.is_present, self.is_known
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
