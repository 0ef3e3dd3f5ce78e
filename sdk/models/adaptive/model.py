"""The container of the default model's components, which are trained and stored together."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from sdk.models.adaptive.ensemble import EnsembleHead
from sdk.models.adaptive.geometry import GeometryEncoder
from sdk.models.adaptive.head import FewShotHead
from sdk.models.adaptive.policy import GraphPolicy
from sdk.models.adaptive.retrieval import RetrievalHead


class AdaptiveModel(nn.Module):
    """The default model, which accepts embeddings with `view_count` views or with a single view."""

    def __init__(self, view_count: int, *, format_1: bool = False) -> None:
        """Build the components. With `format_1`, omit the ensemble and the retrieval head.

        The few-shot head of such a model makes the final prediction.
        """
        super().__init__()
        self.geometry = GeometryEncoder(view_count)
        self.head = FewShotHead(view_count)
        self.policy = GraphPolicy()
        self.ensemble = None if format_1 else EnsembleHead()
        self.finder = None if format_1 else RetrievalHead(view_count)

    def migrate_format_1_weights(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Convert stored `weights` of format 1 to format 2 weights that compute the same function.

        The policy features that format 1 lacks get a weight of zero.
        """
        migrated = {key.replace(".judges.", ".classifiers."): tensor for key, tensor in weights.items()}
        input_layers = {
            "policy.encode_static.weight": self.policy.encode_static,
            "policy.encode_dynamic.weight": self.policy.encode_dynamic,
        }
        for key, layer in input_layers.items():
            migrated[key] = functional.pad(migrated[key], (0, layer.in_features - migrated[key].shape[1]))
        # Format 1 does not store the calibration, which is constant across its runs.
        return migrated | {
            "head.calibration.weight": torch.tensor([[1.7]]),
            "head.calibration.bias": torch.tensor([4.5]),
            "policy.blend_weight": torch.tensor(0.0),
        }
