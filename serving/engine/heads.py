"""Fitting of a bundle's heads to a support set, and leave-one-out review of its labels."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, flatten_views, iter_chunks, normalize_vectors
from sdk.selection import sampling
from sdk.selection.landmarks import LandmarkSet
from serving.cache.memory_cache import MemoryCache
from serving.engine import class_names, coverage
from serving.engine.fitted_head import FittedHead, RowPredictions
from serving.engine.snapshot import SCAN_BATCH_SIZE, PoolSnapshot
from serving.engine.support import MAX_MERGED_NODES, SupportSet
from serving.inference.sessions import NamedTensors, Session


class HeadFitter:
    """Runs the fit graphs, and caches their outputs by pool and by support set. Thread-safe."""

    def __init__(self, graphs: Mapping[str, Session]) -> None:
        self._graphs = graphs
        self._has_ensemble = "default.ensemble" in graphs  # a bundle or run of format 1 has none
        self._states = MemoryCache[NamedTensors](lambda s: sum(a.nbytes + 256 for a in s.values()))

    def fit_paper_head(self, name: str, snapshot: PoolSnapshot, support: SupportSet) -> FittedHead:
        """Fit the head `name`, one of the paper's, which read no unlabelled image."""
        state = support.merged_tensors | self._graphs[f"{name}.fit"].run(support.merged_tensors)
        graph = self._graphs[f"{name}.predict"]
        return FittedHead(snapshot, support.classes, state, graph, _match_nothing, flatten_views)

    def get_pool_state(self, snapshot: PoolSnapshot, landmarks: LandmarkSet) -> NamedTensors:
        """Return the default model's tensors that depend on the pool but not on its labels."""
        inputs = {"landmarks": landmarks.embeddings}
        return self._states.get_or_compute(
            snapshot.vectors.fingerprint, lambda: self._graphs["default.prepare"].run(inputs)
        )

    def fit_default_head(
        self, snapshot: PoolSnapshot, support: SupportSet, landmarks: LandmarkSet
    ) -> FittedHead:
        """Fit the default head, with the pool's class frequencies as its prior."""
        pool_state = self.get_pool_state(snapshot, landmarks)
        uses_ensemble = self._has_ensemble and bool(support.classes)

        def compute_state() -> NamedTensors:
            fitted = (
                self._fit_ensemble(pool_state, support, landmarks)
                if uses_ensemble
                else self._graphs["default.fit"].run({**pool_state, **support.merged_tensors})
            )
            return {**fitted, "is_blank_label": landmarks.match_blanks(support.embeddings)}

        key = snapshot.vectors.fingerprint, support.fingerprint
        state = {**pool_state, **self._states.get_or_compute(key, compute_state)}
        # Once a blank image has a label, blank images are a class like any other.
        match_blanks = _match_nothing if state["is_blank_label"].any() else landmarks.match_blanks
        create_head = partial(
            FittedHead, snapshot, support.classes, state, self._graphs["default.predict"], match_blanks
        )
        if not uses_ensemble:
            return create_head(flatten_views).with_prior(balanced=False)
        rows = snapshot.vectors.distinct_rows[landmarks.indices]
        sample = coverage.CoverageSample(
            rows[state["coverage_indices"]],
            state["coverage_weights"],
            state["coverage_is_uncovered"],
            state["coverage_features"],
        )
        cached = [_get_landmark_predictions(snapshot, rows, state)]
        return create_head(partial(self._extract_features, state), sample, cached).with_prior(balanced=False)

    def fit_name_prior(
        self,
        head: FittedHead,
        support: SupportSet,
        landmarks: LandmarkSet,
        embed_classes: Callable[[list[str]], Floats],
    ) -> FittedHead:
        """Return the default `head` with the prior of its snapshot's class names."""
        snapshot = head.snapshot
        classes = class_names.list_classes(support, snapshot.declared_classes)
        texts = [snapshot.declared_classes.get(name) or name for name in classes]

        def compute_state() -> NamedTensors:
            inputs = class_names.build_fit_inputs(
                support, head.state, landmarks.embeddings, embed_classes(texts)
            )
            return self._graphs["names.fit"].run({**head.state, **inputs})

        state = self._states.get_or_compute(
            (snapshot.vectors.fingerprint, support.fingerprint, *texts), compute_state
        )
        pool_state = self.get_pool_state(snapshot, landmarks)
        return head.with_name_prior(
            class_names.FittedNamePrior(classes, {**pool_state, **state}, self._graphs["names.predict"])
        )

    def review_labels(self, head: FittedHead, support: SupportSet) -> tuple[Floats, Indices]:
        """Return each label's probability of being wrong, and the class that the other labels predict.

        `head` is the default head, fitted to `support`.
        """
        doubts, suggestions = np.empty(len(support.rows), np.float32), np.empty_like(support.targets)
        for fold in support.split_folds(sampling.MAX_SHOTS if self._has_ensemble else MAX_MERGED_NODES):
            tensors = support.get_tensors(fold)
            # The fit's cost is proportional to the class count. A class with no label in the fold has a
            # leave-one-out score of 0 and affects no other, so it is omitted. The experts score every class.
            present = np.unique(support.targets[fold])
            inputs = {**head.state, **tensors, "labels": tensors["labels"][:, present]}
            fitted = self._graphs["default.fit"].run(inputs)
            doubt, scores = fitted["doubt"], np.zeros_like(tensors["labels"])
            scores[:, present] = fitted["left_out"]
            if self._has_ensemble:
                features = head.extract_features(tensors["support"])
                inputs = {**head.state, **tensors, **fitted, "left_out": scores, "features": features}
                reviewed = self._graphs["default.review"].run(inputs)
                doubt, scores = reviewed["label_doubt"], reviewed["label_votes"]
            doubts[fold], suggestions[fold] = doubt, scores.argmax(1)
        return doubts, suggestions

    def _fit_ensemble(
        self, pool_state: NamedTensors, support: SupportSet, landmarks: LandmarkSet
    ) -> NamedTensors:
        """Fit the few-shot head and the experts, and test which landmarks the labels cover."""
        shots = support.get_tensors(sampling.select_shots(support.targets))
        state = self._graphs["default.fit"].run({**pool_state, **shots})
        inputs = {**pool_state, **state, "targets": support.targets, "landmark_weights": landmarks.weights}
        features = self._extract_features(inputs, support.embeddings)
        state |= self._graphs["default.ensemble"].run({**inputs, "features": features})
        sample = np.flatnonzero(landmarks.weights)[: coverage.SAMPLE_SIZE]
        sample_features = self._extract_features(inputs, landmarks.embeddings[sample])
        unlabelled, is_uncovered = coverage.find_uncovered_images(sample_features, features)
        return state | {
            "coverage_indices": sample[unlabelled],
            "coverage_weights": (landmarks.weights * state["landmark_confidence"])[sample[unlabelled]],
            "coverage_is_uncovered": is_uncovered,
            "coverage_features": normalize_vectors(sample_features[unlabelled]),
        }

    def _extract_features(self, state: NamedTensors, embeddings: Floats) -> Floats:
        """Project `embeddings` (n, views, width) onto the pool's subspace, giving (n, k)."""
        batches = iter_chunks(embeddings, SCAN_BATCH_SIZE)
        graph = self._graphs["default.project"]
        return np.concatenate([graph.run({**state, "support": batch})["features"] for batch in batches])


def _get_landmark_predictions(snapshot: PoolSnapshot, rows: Indices, state: NamedTensors) -> RowPredictions:
    """Return the ensemble's outputs for the landmarks at `rows`, except those that have a rejection."""
    is_valid = ~np.isin(rows, snapshot.rejected_rows)
    return RowPredictions(
        rows[is_valid],
        state["landmark_probabilities"][is_valid],
        state["landmark_confidence"][is_valid],
        state["landmark_novelty"][is_valid],
        np.zeros(is_valid.sum(), bool),
    )


def _match_nothing(embeddings: Floats) -> Mask:
    return np.zeros(len(embeddings), bool)
