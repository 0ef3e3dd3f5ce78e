"""Export of a fitted classifier as one ONNX model that runs without fewpick."""

import json
from collections.abc import Callable

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from sdk.bundle.manifest import NOVELTY_OUTPUTS, Bundle
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.labels import TAG_THRESHOLD
from sdk.selection.fixed_scenes import SceneShifts
from serving.inference.scene_graph import build_shift_model
from serving.inference.sessions import NamedTensors


def build_standalone_model(
    bundle: Bundle,
    space: EmbeddingSpace,
    head: str,
    classes: list[str],
    state: NamedTensors,
    name_state: NamedTensors | None,
    shifts: SceneShifts | None,
    build_backbone: Callable[[], onnx.ModelProto],
) -> bytes:
    """Return the serialised predict graph of `head`, with the fitted `state` as initializers.

    `name_state` is that of the name prior, if the job has declared classes. The outputs are `label`,
    `probabilities` (columns in sorted order of `classes`), `confidence` and `novelty`. If `space` holds the
    caller's own embeddings, they are the input. Otherwise the input is pixels, and the graph from
    `build_backbone` comes first. It should have the running backend's precision, so that a threshold tuned
    on the server also holds for the exported model.
    """
    if name_state:
        model = _build_named_predictor(bundle, state, name_state)
    else:
        model = _load_fitted_graph(bundle, f"{head}.predict", state)
    graph = model.graph

    sorted_classes = sorted(classes)
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = ["unsorted" if name == "probabilities" else name for name in tensors]
    constants = {
        "class_order": np.array([classes.index(name) for name in sorted_classes]),
        "class_names": np.array(sorted_classes, object),
    }
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    graph.node.extend(
        [
            helper.make_node("Gather", ["unsorted", "class_order"], ["probabilities"], axis=1),
            helper.make_node("ArgMax", ["probabilities"], ["best_class"], axis=1, keepdims=0),
            helper.make_node("Gather", ["class_names", "best_class"], ["label"]),
        ]
    )
    del graph.output[:]
    graph.output.extend(
        [
            helper.make_tensor_value_info("label", TensorProto.STRING, ["n"]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["n", len(sorted_classes)]),
            helper.make_tensor_value_info("confidence", TensorProto.FLOAT, ["n"]),
            helper.make_tensor_value_info("novelty", TensorProto.FLOAT, ["n"]),
        ]
    )
    return _serialize_with_input(model, bundle, space, sorted_classes, build_backbone, shifts)


def build_tag_model(
    bundle: Bundle,
    space: EmbeddingSpace,
    tags: list[str],
    state: NamedTensors,
    build_backbone: Callable[[], onnx.ModelProto],
) -> bytes:
    """Return the serialised tag model, whose input is as in `build_standalone_model`.

    The outputs are `probabilities` and `present`, each with one column for each of the sorted `tags`.
    """
    model = _load_fitted_graph(bundle, "tags.predict", state)
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.array(TAG_THRESHOLD, np.float32), "tag_threshold"))
    graph.node.append(_create_alias("tag_probabilities", "probabilities"))
    graph.node.append(helper.make_node("GreaterOrEqual", ["probabilities", "tag_threshold"], ["present"]))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["n", len(tags)]))
    graph.output.append(helper.make_tensor_value_info("present", TensorProto.BOOL, ["n", len(tags)]))
    return _serialize_with_input(model, bundle, space, tags, build_backbone)


def _serialize_with_input(
    model: onnx.ModelProto,
    bundle: Bundle,
    space: EmbeddingSpace,
    classes: list[str],
    build_backbone: Callable[[], onnx.ModelProto],
    shifts: SceneShifts | None = None,
) -> bytes:
    """Feed the `queries` of `model` from pixels or from the caller's own embeddings, and add its metadata."""
    graph, manifest = model.graph, bundle.manifest
    graph.initializer.append(numpy_helper.from_array(np.array([-1, space.views, space.width]), "query_shape"))
    if shifts:
        shift_graph = build_shift_model(shifts).graph
        graph.initializer.extend(shift_graph.initializer)
        for index, node in enumerate(shift_graph.node):
            graph.node.insert(index, node)
    reshaped_name = "frames" if shifts else "queries"
    graph.node.insert(0, helper.make_node("Reshape", ["embeddings", "query_shape"], [reshaped_name]))
    del graph.input[:]
    graph.input.append(helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["n", space.width]))
    metadata = {"classes": json.dumps(classes), "space": space.name, "licence": manifest.licence}
    if not space.is_custom:
        backbone = compose.add_prefix(build_backbone(), "backbone/", rename_inputs=False)
        graph.input[0].type.CopyFrom(backbone.graph.output[0].type)
        model = compose.merge_models(backbone, model, [("backbone/embeddings", "embeddings")])
        size = manifest.backbone.image_size
        metadata["input"] = f"pixels: uint8 (n, {size}, {size}, 3), the whole RGB image resized bicubically"
    helper.set_model_props(model, metadata)
    serialized: bytes = model.SerializeToString()
    return serialized


def _load_fitted_graph(bundle: Bundle, name: str, state: NamedTensors) -> onnx.ModelProto:
    """Return the graph `name`, with those of its inputs that `state` has as initializers."""
    model = onnx.load_from_string(bundle.get_path(f"{name}.onnx").read_bytes())
    fitted = [tensor for tensor in model.graph.input if tensor.name in state]
    model.graph.initializer.extend(numpy_helper.from_array(state[t.name], t.name) for t in fitted)
    for tensor in fitted:
        model.graph.input.remove(tensor)
    return model


def _build_named_predictor(bundle: Bundle, state: NamedTensors, name_state: NamedTensors) -> onnx.ModelProto:
    """Return a graph from `queries` to a head's outputs: the default head, followed by the name prior."""
    model = compose.add_prefix(_load_fitted_graph(bundle, "names.predict", name_state), "names/")
    graph, label_counts = model.graph, name_state["name_label_counts"]
    if labelled_count := int(np.count_nonzero(label_counts)):
        head = compose.add_prefix(_load_fitted_graph(bundle, "default.predict", state), "head/")
        nodes, constants = (
            [_create_alias("queries", "head/queries"), *head.graph.node],
            list(head.graph.initializer),
        )
    else:  # every image is certainly of no labelled class
        nodes = [
            helper.make_node("Shape", ["queries"], ["query_count"], end=1),
            helper.make_node("Expand", ["one", "query_count"], ["ones"]),
            helper.make_node("Einsum", ["ones", "zero"], ["head/probabilities"], equation="q,c->qc"),
            *(_create_alias("ones", f"head/{name}") for name in NOVELTY_OUTPUTS),
        ]
        constants = [
            numpy_helper.from_array(np.array([n], np.float32), name) for n, name in enumerate(("zero", "one"))
        ]
    padding = np.array([0, 0, 0, len(label_counts) - max(1, labelled_count)])
    nodes += [
        helper.make_node("Pad", ["head/probabilities", "class_padding"], ["names/head_probabilities"]),
        *(_create_alias(f"head/{name}", f"names/head_{name}") for name in NOVELTY_OUTPUTS),
        _create_alias("queries", "names/queries"),
        *graph.node,
        *(_create_alias(f"names/named_{name}", name) for name in ("probabilities", "confidence", "novelty")),
    ]
    constants += [*graph.initializer, numpy_helper.from_array(padding, "class_padding")]
    predictor = helper.make_graph(nodes, "named", [], [], constants)
    return helper.make_model(predictor, opset_imports=model.opset_import, ir_version=model.ir_version)


def _create_alias(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Identity", [source], [target])
