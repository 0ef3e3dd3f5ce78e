"""The names under which the default model's named tuples pass between graphs.

The names are part of the bundle format, and are independent of the Python class and field names.
"""

from typing import Any, NamedTuple

from torch import Tensor

from export.graphs.graph_module import TensorsByName
from sdk.models.adaptive.class_names import NameScores, NameTrust
from sdk.models.adaptive.classifiers import DiscriminantFit, LabelStatistics, RidgeFit
from sdk.models.adaptive.ensemble import EnsembleContext
from sdk.models.adaptive.geometry import AnchoredPoints, PoolGeometry
from sdk.models.adaptive.head import KernelRegression, SoftLabelRefinement
from sdk.models.adaptive.policy import CandidateGraph, StaticEncoding
from sdk.models.adaptive.retrieval import RetrievalFit
from sdk.models.adaptive.tags import TagFunction

# Tuple type -> field name -> tensor name.
_TENSOR_NAMES: dict[type, dict[str, str]] = {
    PoolGeometry: {
        "centre": "poolgeometry_centre",
        "scale": "poolgeometry_scale",
        "mean_squared_norm": "poolgeometry_spread",
        "points": "poolgeometry_points",
        "similarity": "poolgeometry_similarity",
        "view_weights": "poolgeometry_view_weights",
        "diffusion": "poolgeometry_diffusion",
        "context": "poolgeometry_context",
    },
    AnchoredPoints: {
        "points": "placed_points",
        "anchors": "placed_anchors",
        "anchor_weights": "placed_anchor_weights",
        "proximity": "placed_traits",
    },
    KernelRegression: {
        "cosine_weights": "regression_cosine_weights",
        "graph_weight": "regression_graph_weight",
        "support_points": "regression_support_points",
        "support_diffusion": "regression_support_diffusion",
        "precision": "regression_precision",
        "weighted_labels": "regression_members",
        "class_features": "regression_class_traits",
        "job_features": "regression_status",
    },
    SoftLabelRefinement: {
        "directions": "refinement_directions",
        "propagated_labels": "refinement_spread_labels",
        "class_sizes": "refinement_class_shares",
    },
    LabelStatistics: {
        "points": "labelled_points",
        "padding": "labelled_padding",
        "classes": "labelled_classes",
        "counts": "labelled_counts",
        "sums": "labelled_sums",
        "scatter": "labelled_scatter",
    },
    RidgeFit: {
        "inverse": "ridge_inverse",
        "weights": "ridge_weights",
    },
    DiscriminantFit: {
        "precision": "discriminant_precision",
        "directions": "discriminant_directions",
        "offsets": "discriminant_offsets",
        "label_fraction": "discriminant_label_share",
        "mean_distance": "discriminant_typical",
    },
    EnsembleContext: {
        "class_features": "fitted_class_traits",
        "job_features": "fitted_status",
        "mean_log_distance": "fitted_nearness",
    },
    NameScores: {
        "directions": "name_directions",
        "offsets": "name_offsets",
        "pool_features": "name_pool_features",
    },
    NameTrust: {
        "class_features": "name_class_features",
        "job_features": "name_job_features",
        "label_counts": "name_label_counts",
        "supported_confidence": "name_supported_confidence",
    },
    TagFunction: {
        "directions": "tag_directions",
        "landmark_values": "tag_landmark_values",
        "name_directions": "tag_name_directions",
        "offsets": "tag_offsets",
    },
    CandidateGraph: {
        "covariance": "candidategraph_covariance",
        "affinity": "candidategraph_affinity",
        "support_affinity": "candidategraph_to_labelled",
        "importance": "candidategraph_importance",
        "probabilities": "candidategraph_beliefs",
        "features": "candidategraph_features",
        "support_features": "candidategraph_labelled",
        "progress": "candidategraph_lateness",
    },
    StaticEncoding: {
        "nodes": "encoding_nodes",
        "support_messages": "encoding_from_labelled",
        "coverage": "encoding_covered",
    },
    RetrievalFit: {
        "directions": "search_directions",
        "score_means": "search_centres",
        "score_deviations": "search_spreads",
        "support": "search_support",
        "is_example": "search_is_example",
        "view_features": "search_view_traits",
        "job_features": "search_status",
    },
}


def flatten_tuples(*tuples: Any, prefix: str = "") -> dict[str, Tensor]:
    """Return the fields of the named `tuples` under their tensor names, which begin with `prefix`."""
    return {
        prefix + _TENSOR_NAMES[type(fields)][field]: tensor
        for fields in tuples
        for field, tensor in fields._asdict().items()
    }


def read_tuple[TupleT: NamedTuple](
    tuple_type: type[TupleT], tensors: TensorsByName, prefix: str = ""
) -> TupleT:
    """Build a `tuple_type` from its fields' entries in `tensors`. This inverts `flatten_tuples`."""
    return tuple_type._make(
        tensors[prefix + _TENSOR_NAMES[tuple_type][field]] for field in tuple_type._fields
    )
