"""The graphs of the tag model, which follow `default.prepare`."""

from torch import Tensor

from export.graphs.graph_module import GraphModule, TensorsByName
from export.graphs.tensor_names import flatten_tuples, read_tuple
from sdk.models.adaptive import tags
from sdk.models.adaptive.geometry import AnchoredPoints, GeometryEncoder, PoolGeometry
from sdk.models.layers import normalize_last_axis, prepend_zero_row

_SUPPORT_PREFIX = "tag_support_"


def build_tag_graphs(geometry: GeometryEncoder) -> dict[str, GraphModule]:
    """Return the graphs by name, in dependency order."""

    def encode_images(inputs: TensorsByName, embeddings: Tensor) -> tags.TaggedImages:
        embeddings = normalize_last_axis(embeddings)
        coordinates = geometry.encode_images(read_tuple(PoolGeometry, inputs), embeddings)
        return tags.TaggedImages(coordinates, embeddings[:, -1])

    def fit_tags(inputs: TensorsByName) -> TensorsByName:
        landmarks = tags.TaggedImages(read_tuple(AnchoredPoints, inputs), inputs["landmarks"][:, -1])
        support = encode_images(inputs, prepend_zero_row(inputs["support"]))
        values, is_known = prepend_zero_row(inputs["tag_values"]), prepend_zero_row(inputs["tag_is_known"])
        fit = tags.fit_tags(
            read_tuple(PoolGeometry, inputs), landmarks, support, values, is_known, inputs["tag_name_vectors"]
        )
        return {
            **flatten_tuples(fit.logits),
            **flatten_tuples(support.coordinates, prefix=_SUPPORT_PREFIX),
            "tag_known_shares": is_known.mean(1),
            "tag_kernel_weights": fit.kernel_weights,
            "tag_left_out": fit.left_out_logits[1:].sigmoid(),
            "tag_landmark_probabilities": fit.logits.evaluate(landmarks).sigmoid(),
        }

    def predict_tags(inputs: TensorsByName) -> TensorsByName:
        logits = read_tuple(tags.TagFunction, inputs).evaluate(encode_images(inputs, inputs["queries"]))
        return {"tag_probabilities": logits.sigmoid()}

    def encode_candidates(inputs: TensorsByName) -> TensorsByName:
        covariance = tags.compute_covariance(
            read_tuple(PoolGeometry, inputs),
            inputs["tag_kernel_weights"],
            read_tuple(AnchoredPoints, inputs, _SUPPORT_PREFIX),
            inputs["tag_known_shares"],
            encode_images(inputs, inputs["candidates"]).coordinates,
        )
        return {
            "tag_covariance": covariance,
            "tag_importance": tags.compute_importance(inputs["tag_beliefs"], inputs["copies"]),
            "tag_noise": inputs["tag_kernel_weights"][-1:].clone(),
        }

    def score_candidates(inputs: TensorsByName) -> TensorsByName:
        arguments = (inputs[name] for name in ("tag_covariance", "tag_importance", "tag_noise", "chosen"))
        return {"tag_scores": tags.score_candidates(*arguments)}

    functions = {
        "fit": fit_tags,
        "predict": predict_tags,
        "begin": encode_candidates,
        "score": score_candidates,
    }
    return {f"tags.{name}": GraphModule(geometry, function) for name, function in functions.items()}
