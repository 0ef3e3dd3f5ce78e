"""The graphs of the name prior, which follow the default model's."""

from torch import Tensor, nn

from export.graphs.graph_module import GraphModule, TensorsByName
from export.graphs.tensor_names import flatten_tuples, read_tuple
from sdk.bundle.manifest import NOVELTY_OUTPUTS
from sdk.models.adaptive.class_names import (
    NamedImages,
    NamePrior,
    NamePriorFit,
    NameScores,
    NameTrust,
    compute_confidence,
)
from sdk.models.adaptive.geometry import AnchoredPoints, GeometryEncoder, PoolGeometry
from sdk.models.adaptive.head import SoftLabelRefinement
from sdk.models.layers import normalize_last_axis, prepend_zero_row

_REFINEMENT_PREFIXES = "zero_shot_", "combined_"


def build_name_graphs(geometry: GeometryEncoder, prior: NamePrior) -> dict[str, GraphModule]:
    """Return the graphs of `prior` by name, in dependency order."""

    def encode_images(
        inputs: TensorsByName, embeddings: Tensor, probabilities: Tensor, novelty: Tensor
    ) -> NamedImages:
        embeddings = normalize_last_axis(embeddings)
        coordinates = geometry.encode_images(read_tuple(PoolGeometry, inputs), embeddings)
        return NamedImages(coordinates, embeddings[:, -1], probabilities, novelty)

    def fit_prior(inputs: TensorsByName) -> TensorsByName:
        landmarks = NamedImages(
            read_tuple(AnchoredPoints, inputs),
            inputs["landmarks"][:, -1],
            inputs["landmark_head_probabilities"],
            inputs["landmark_head_novelty"],
        )
        labels = prepend_zero_row(inputs["class_labels"])
        support = encode_images(inputs, prepend_zero_row(inputs["support"]), labels, labels[:, 0])
        fit, _ = prior.fit(
            read_tuple(PoolGeometry, inputs),
            inputs["class_vectors"],
            landmarks,
            support,
            labels,
            inputs["label_counts"].clone(),
        )
        zero_shot, combined = (
            flatten_tuples(refinement, prefix=prefix)
            for refinement, prefix in zip(
                (fit.zero_shot_refinement, fit.combined_refinement), _REFINEMENT_PREFIXES, strict=True
            )
        )
        return flatten_tuples(fit.scores, fit.trust) | zero_shot | combined

    def predict_classes(inputs: TensorsByName) -> TensorsByName:
        zero_shot, combined = (
            read_tuple(SoftLabelRefinement, inputs, prefix) for prefix in _REFINEMENT_PREFIXES
        )
        fit = NamePriorFit(read_tuple(NameScores, inputs), zero_shot, read_tuple(NameTrust, inputs), combined)
        images = encode_images(
            inputs, inputs["queries"], inputs["head_probabilities"], inputs["head_novelty_in_pool"]
        )
        probabilities = prior.predict(fit, images).softmax(1)
        confidence, labelled_share = compute_confidence(fit.trust, probabilities)
        # An image that is like no labelled class is not novel if it belongs to an unlabelled one.
        outputs = {name: inputs[f"head_{name}"] * labelled_share for name in NOVELTY_OUTPUTS}
        outputs |= {
            "probabilities": probabilities,
            "confidence": confidence * (1 - outputs["novelty_as_trained"]),
            "confidence_in_pool": confidence * (1 - outputs["novelty_in_pool"]),
        }
        return {f"named_{name}": tensor for name, tensor in outputs.items()}

    modules = nn.ModuleList([geometry, prior])
    return {
        "names.fit": GraphModule(modules, fit_prior),
        "names.predict": GraphModule(modules, predict_classes),
    }
