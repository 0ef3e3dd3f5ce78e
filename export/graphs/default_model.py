"""The graphs of the default model, split where the service caches state: per pool, label set and batch.

`sdk.models.adaptive` defines the letters of the tensor shapes.
"""

import torch
from torch import Tensor
from torch.nn import functional

from export.graphs.graph_module import GraphFunction, GraphModule, TensorsByName, name_prediction_outputs
from export.graphs.tensor_names import flatten_tuples, read_tuple
from sdk.models.adaptive import subspace
from sdk.models.adaptive.classifiers import DiscriminantFit, LabelStatistics, RidgeFit
from sdk.models.adaptive.ensemble import EnsembleContext, EnsembleHead, EnsembleInputs, EnsembleState
from sdk.models.adaptive.geometry import AnchoredPoints, PoolGeometry, standardize_embeddings
from sdk.models.adaptive.head import KernelRegression, SoftLabelRefinement
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.policy import CandidateGraph, GraphPolicy, StaticEncoding, build_candidate_graph
from sdk.models.adaptive.retrieval import (
    RetrievalFit,
    RetrievalHead,
    compute_retrieval_features,
    fit_retrieval,
)
from sdk.models.layers import normalize_last_axis, prepend_zero_row

_SCORE_SCALE = 4  # divides the policy's scores, so that the best ones have distinct sigmoids in float32
# Confidence assumes the few out-of-distribution images of a typical job. A caller who reads the novelty is
# looking for such images, so this offset moves its prior to 0.2. In validation, 2.5% of the images of
# labelled classes then have a novelty above 0.5.
_NOVELTY_LOGIT_OFFSET = 1.25


def build_default_graphs(model: AdaptiveModel) -> dict[str, GraphModule]:
    """Return the graphs of `model` by name, in dependency order."""
    functions = _build_few_shot_functions(model)
    if model.ensemble:
        del functions["predict"]  # the ensemble's replaces it, later in the order
        functions |= _build_ensemble_functions(model, model.ensemble)
    functions |= _build_policy_functions(model, model.policy)
    if model.finder:
        functions |= _build_retrieval_functions(model.finder)
    return {f"default.{name}": GraphModule(model, function) for name, function in functions.items()}


def _build_few_shot_functions(model: AdaptiveModel) -> dict[str, GraphFunction]:
    geometry, head = model.geometry, model.head

    def encode_pool(inputs: TensorsByName) -> TensorsByName:
        pool, landmarks = geometry.encode_pool(inputs["landmarks"])
        directions = {"directions": subspace.compute_principal_directions(pool)} if model.ensemble else {}
        return flatten_tuples(pool, landmarks) | directions

    def fit_head(inputs: TensorsByName) -> TensorsByName:
        pool = read_tuple(PoolGeometry, inputs)
        labels = functional.pad(inputs["labels"].clamp(max=1), (1, 0, 1, 0))
        landmarks = read_tuple(AnchoredPoints, inputs)
        fit = head.fit(
            pool, landmarks, geometry.encode_images(pool, prepend_zero_row(inputs["support"])), labels
        )
        error_logits = head.compute_error_logits(fit)
        return flatten_tuples(fit.regression, fit.refinement) | {
            "doubt": error_logits.sigmoid(),
            "odds_wrong": error_logits,
            "left_out": fit.leave_one_out_means[1:, 1:],
        }

    def predict_classes(inputs: TensorsByName) -> TensorsByName:
        logits = _compute_few_shot_logits(model, inputs, _encode_images(model, inputs, "queries"))
        probabilities, novelty = logits[:, 1:].softmax(1), logits.softmax(1)[:, 0]
        return name_prediction_outputs(probabilities, probabilities.amax(1) * (1 - novelty), novelty)

    return {"prepare": encode_pool, "fit": fit_head, "predict": predict_classes}


def _build_ensemble_functions(model: AdaptiveModel, ensemble: EnsembleHead) -> dict[str, GraphFunction]:
    def compute_features(inputs: TensorsByName, points: Tensor) -> Tensor:
        """Project the standardised `points` (V, q, D) on the subspace, giving (q, k)."""
        return subspace.combine_views(points @ inputs["directions"], inputs["regression_cosine_weights"])

    def build_ensemble_inputs(inputs: TensorsByName, images: AnchoredPoints) -> EnsembleInputs:
        features = compute_features(inputs, images.points)
        return EnsembleInputs(features, _compute_few_shot_logits(model, inputs, images), images.proximity)

    def read_state(inputs: TensorsByName) -> EnsembleState:
        return EnsembleState(
            read_tuple(LabelStatistics, inputs),
            read_tuple(RidgeFit, inputs),
            read_tuple(DiscriminantFit, inputs),
            read_tuple(EnsembleContext, inputs),
        )

    def project_support(inputs: TensorsByName) -> TensorsByName:
        return {"features": compute_features(inputs, _standardize_input(inputs, "support"))}

    def fit_ensemble(inputs: TensorsByName) -> TensorsByName:
        landmarks = build_ensemble_inputs(inputs, read_tuple(AnchoredPoints, inputs))
        regression = read_tuple(KernelRegression, inputs)
        support_count = torch.ones_like(regression.weighted_labels[1:, 0]).sum()
        features, targets = inputs["features"], inputs["targets"]
        state, _, evidence = ensemble.fit(
            landmarks, inputs["landmark_weights"], features, targets, regression.job_features, support_count
        )
        logits = ensemble.combine_evidence(state, evidence)
        probabilities, novelty = logits.pool_prior.softmax(1), logits.pool_novelty.sigmoid()
        outputs = name_prediction_outputs(probabilities, probabilities.amax(1) * (1 - novelty), novelty)
        return flatten_tuples(*state) | {f"landmark_{name}": tensor for name, tensor in outputs.items()}

    def predict_classes(inputs: TensorsByName) -> TensorsByName:
        state = read_state(inputs)
        logits = ensemble.predict(
            state, build_ensemble_inputs(inputs, _encode_images(model, inputs, "queries"))
        )
        probabilities = torch.where(inputs["balanced"] > 0, logits.uniform_prior, logits.pool_prior).softmax(
            1
        )
        novelty, pool_novelty = logits.novelty.sigmoid(), logits.pool_novelty.sigmoid()
        pool_probability = logits.pool_prior.softmax(1).gather(1, probabilities.argmax(1, keepdim=True))[:, 0]
        pool_confidence = pool_probability * (1 - pool_novelty)
        confidence = probabilities.amax(1) * (1 - novelty)
        reported_novelty = (logits.novelty + _NOVELTY_LOGIT_OFFSET).sigmoid()
        return {
            **name_prediction_outputs(probabilities, confidence, reported_novelty),
            "confidence_in_pool": pool_confidence,
            "novelty_in_pool": pool_novelty,
            "novelty_as_trained": novelty,
        }

    def review_labels(inputs: TensorsByName) -> TensorsByName:
        error_logits, class_logits = ensemble.review_labels(
            read_state(inputs), inputs["features"], inputs["labels"], inputs["left_out"], inputs["odds_wrong"]
        )
        return {"label_doubt": error_logits.sigmoid(), "label_votes": class_logits}

    return {
        "project": project_support,
        "ensemble": fit_ensemble,
        "predict": predict_classes,
        "review": review_labels,
    }


def _build_policy_functions(model: AdaptiveModel, policy: GraphPolicy) -> dict[str, GraphFunction]:
    def encode_candidates(inputs: TensorsByName) -> TensorsByName:
        graph = build_candidate_graph(
            read_tuple(PoolGeometry, inputs),
            read_tuple(KernelRegression, inputs),
            _encode_images(model, inputs, "candidates"),
            inputs["beliefs"].clone(),
            inputs["copies"],
            inputs["job"],
        )
        return flatten_tuples(graph, policy.encode_graph(graph))

    def score_candidates(inputs: TensorsByName) -> TensorsByName:
        scores = policy(
            read_tuple(CandidateGraph, inputs), read_tuple(StaticEncoding, inputs), inputs["chosen"]
        )
        return {"scores": (scores / _SCORE_SCALE).sigmoid()}

    return {"begin": encode_candidates, "score": score_candidates}


def _build_retrieval_functions(head: RetrievalHead) -> dict[str, GraphFunction]:
    def fit_target_class(inputs: TensorsByName) -> TensorsByName:
        pool = read_tuple(PoolGeometry, inputs)
        fit = fit_retrieval(pool, _standardize_input(inputs, "support"), inputs["is_example"].clone())
        projections = (fit.directions[..., 1:2].mT @ inputs["directions"])[:, 0]
        # "probe" (k,) is the joint regression in the subspace, for images of which only a sketch is stored.
        return flatten_tuples(fit) | {
            "probe": subspace.compute_label_free_weights(pool).rsqrt() @ projections
        }

    def predict_matches(inputs: TensorsByName) -> TensorsByName:
        fit = read_tuple(RetrievalFit, inputs)
        return {
            "chances": head(compute_retrieval_features(fit, _standardize_input(inputs, "queries"))).sigmoid()
        }

    def compute_sketches(inputs: TensorsByName) -> TensorsByName:
        weights = subspace.compute_label_free_weights(read_tuple(PoolGeometry, inputs))
        projections = _standardize_input(inputs, "queries") @ inputs["directions"]
        return {"sketches": subspace.combine_views(projections, weights)}

    return {"seek": fit_target_class, "match": predict_matches, "sketch": compute_sketches}


def _standardize_input(inputs: TensorsByName, name: str) -> Tensor:
    """Standardise and L2-normalise the embeddings `inputs[name]` (q, V, D), giving (V, q, D)."""
    return normalize_last_axis(standardize_embeddings(read_tuple(PoolGeometry, inputs), inputs[name]))


def _encode_images(model: AdaptiveModel, inputs: TensorsByName, name: str) -> AnchoredPoints:
    return model.geometry.encode_images(read_tuple(PoolGeometry, inputs), normalize_last_axis(inputs[name]))


def _compute_few_shot_logits(model: AdaptiveModel, inputs: TensorsByName, images: AnchoredPoints) -> Tensor:
    regression, refinement = read_tuple(KernelRegression, inputs), read_tuple(SoftLabelRefinement, inputs)
    return model.head.predict(regression, refinement, images)
