"""The tag model's graphs, fitted to one snapshot."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sdk.api.requests import TagAnswer
from sdk.core.arrays import Floats, Indices, iter_chunks
from sdk.selection.landmarks import LandmarkSet
from serving.cache.memory_cache import MemoryCache
from serving.engine.snapshot import PoolSnapshot
from serving.engine.tags.calibration import fit_logit_shifts, shift_logits
from serving.engine.tags.support import TagSupport, encode_answers
from serving.inference.sessions import NamedTensors, Session

BATCH_SIZE = 1024

_CALIBRATION_SAMPLE_SIZE = 2048
_NO_ANSWER = TagAnswer()


@dataclass(frozen=True)
class FittedTags:
    """The predict graph with its fitted state. An instance serves one request, on one thread."""

    snapshot: PoolSnapshot
    landmark_rows: Indices
    support: TagSupport  # every answered row
    fitted_indices: Indices  # those of `support` that the state is fitted to
    state: NamedTensors
    graph: Session

    @property
    def tags(self) -> list[str]:
        return self.support.tags

    def predict(self, queries: Floats) -> Floats:
        """Return the probabilities (n, tags) of `queries` (n, views, width)."""
        if not self.tags:
            return np.empty((len(queries), 0), np.float32)
        batches = (
            self.graph.run({**self.state, "queries": batch}) for batch in iter_chunks(queries, BATCH_SIZE)
        )
        return np.concatenate(
            [np.empty((0, len(self.tags)), np.float32), *(b["tag_probabilities"] for b in batches)]
        )

    def predict_rows(self, rows: Indices) -> Floats:
        """Return the model's probabilities for the snapshot's `rows`, whatever their own answers."""
        probabilities = np.empty((len(rows), len(self.tags)), np.float32)
        landmark_indices = np.full(len(self.snapshot.vectors), -1)
        landmark_indices[self.landmark_rows] = np.arange(len(self.landmark_rows))
        is_landmark = landmark_indices[rows] >= 0
        cached = self.state["tag_landmark_probabilities"][:, : len(self.tags)]
        probabilities[is_landmark] = cached[landmark_indices[rows[is_landmark]]]
        for indices in iter_chunks(np.flatnonzero(~is_landmark), BATCH_SIZE):
            probabilities[indices] = self.predict(self.snapshot.vectors.get_embeddings(rows[indices]))
        return probabilities

    def predict_with_answers(self, rows: Indices) -> Floats:
        """Return `predict_rows`, with each known decision as a probability of 0 or 1."""
        answers = self.snapshot.tags or {}
        is_present, is_known = encode_answers([answers.get(r, _NO_ANSWER) for r in rows.tolist()], self.tags)
        return np.where(is_known, is_present, self.predict_rows(rows))

    @cached_property
    def uniform_sample(self) -> tuple[Indices, Floats]:
        """A uniform sample of the distinct rows that have no whole answer, and their probabilities."""
        rows = self.snapshot.sample_estimate_rows()
        return rows, self.predict_with_answers(rows)

    def estimate_accuracy(self) -> float | None:
        """Return the expected share of right decisions on the rows with no whole answer, if there are any."""
        if not (len(self.support.rows) and len(self.uniform_sample[0])):
            return None
        rows, probabilities = self.uniform_sample
        shares = np.maximum(probabilities, 1 - probabilities).mean(1)
        return float(np.average(shares, weights=self.snapshot.get_group_sizes(rows)))

    def predict_left_out(self) -> Floats:
        """Return the probabilities of the rows of `support`, each without its own answer."""
        probabilities = np.empty(self.support.is_known.shape, np.float32)
        probabilities[self.fitted_indices] = self.state["tag_left_out"][:, : len(self.tags)]
        others = np.setdiff1d(np.arange(len(probabilities)), self.fitted_indices)
        probabilities[others] = self.predict_rows(self.support.rows[others])
        return probabilities


class TagFitter:
    """Runs the graph `tags.fit`, and caches its outputs by pool and answers. It is thread-safe."""

    def __init__(self, graphs: Mapping[str, Session]) -> None:
        self._graphs = graphs
        self._states = MemoryCache[NamedTensors](lambda state: sum(a.nbytes + 256 for a in state.values()))

    def fit_tags(
        self,
        snapshot: PoolSnapshot,
        landmarks: LandmarkSet,
        pool_state: NamedTensors,
        embed_texts: Callable[[list[str]], Floats],
    ) -> FittedTags:
        """Fit to the answers of `snapshot`, and to the tags' names if its space can read them."""
        space = snapshot.vectors.space
        declared = snapshot.declared_classes if space.has_text_view else {}
        tags = sorted({*snapshot.list_labelled_classes(), *declared})
        texts = [declared.get(tag) or tag for tag in tags] if space.has_text_view else []
        support = TagSupport.from_snapshot(snapshot, tags)
        fitted = support.select_rows(fitted_indices := support.select_fitted_indices())

        def compute_state() -> NamedTensors:
            padding = (0, 0), (0, 0 if tags else 1)  # the graph needs a column
            name_vectors = (
                embed_texts(texts) if texts else np.zeros((len(tags) or 1, space.width), np.float32)
            )
            inputs = {
                "landmarks": landmarks.embeddings,
                "support": snapshot.vectors.get_embeddings(fitted.rows),
                "tag_values": np.pad(fitted.is_present, padding).astype(np.float32),
                "tag_is_known": np.pad(fitted.is_known, padding).astype(np.float32),
                "tag_name_vectors": name_vectors,
            }
            return self._graphs["tags.fit"].run({**pool_state, **inputs})

        key = snapshot.vectors.fingerprint, fitted.compute_fingerprint(snapshot), len(tags), *texts
        state = {**pool_state, **self._states.get_or_compute(key, compute_state)}
        landmark_rows = snapshot.vectors.distinct_rows[landmarks.indices]
        model = FittedTags(
            snapshot, landmark_rows, support, fitted_indices, state, self._graphs["tags.predict"]
        )
        if len(fitted.rows) == len(support.rows):
            return model
        key = *key, support.compute_fingerprint(snapshot)
        corrected = self._states.get_or_compute(key, lambda: _correct_intercepts(model))
        return replace(model, state={**state, **corrected})


def _correct_intercepts(model: FittedTags) -> NamedTensors:
    """Return the state's tensors that change once each tag is calibrated on all the answers.

    The fitted answers over-represent rare tags. They count for themselves here, and a uniform sample
    stands for the others.
    """
    support, fitted, state = model.support, model.fitted_indices, model.state
    others = np.setdiff1d(np.arange(len(support.rows)), fitted)
    stride = math.ceil(len(others) / _CALIBRATION_SAMPLE_SIZE)
    indices = np.concatenate([fitted, others[::stride]])
    weights = support.is_known[indices] * np.where(np.arange(len(indices)) < len(fitted), 1, stride)[:, None]
    probabilities = np.concatenate(
        [state["tag_left_out"], model.predict_rows(support.rows[others[::stride]])]
    )
    shifts = fit_logit_shifts(probabilities, support.is_present[indices], weights)
    return {
        "tag_offsets": state["tag_offsets"] + shifts,
        **{
            name: shift_logits(state[name], shifts) for name in ("tag_left_out", "tag_landmark_probabilities")
        },
    }
