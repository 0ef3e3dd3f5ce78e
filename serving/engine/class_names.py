"""The name prior's graphs, fitted to one snapshot and applied to a head's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sdk.bundle.manifest import NOVELTY_OUTPUTS
from sdk.core.arrays import Floats
from sdk.selection import sampling
from serving.engine.support import SupportSet
from serving.inference.sessions import NamedTensors, Session


@dataclass(frozen=True)
class FittedNamePrior:
    """`classes` begins with the labelled classes, in the head's order."""

    classes: list[str]
    state: NamedTensors
    graph: Session

    def update_outputs(self, queries: Floats, head_outputs: NamedTensors | None) -> NamedTensors:
        """Return predictions over every class, from the `head_outputs`, which are None with no labels."""
        ones = np.ones(len(queries), np.float32)
        head = head_outputs or {"probabilities": 0 * ones[:, None], **dict.fromkeys(NOVELTY_OUTPUTS, ones)}
        inputs = {f"head_{name}": head[name] for name in NOVELTY_OUTPUTS}
        inputs["head_probabilities"] = _pad_columns(head["probabilities"], len(self.classes))
        outputs = self.graph.run({**self.state, **inputs, "queries": queries})
        return {name.removeprefix("named_"): tensor for name, tensor in outputs.items()}


def list_classes(support: SupportSet, declared_classes: Mapping[str, str]) -> list[str]:
    """Return the labelled classes, and then the other declared ones in sorted order."""
    return [*support.classes, *sorted(declared_classes.keys() - set(support.classes))]


def build_fit_inputs(
    support: SupportSet, head_state: NamedTensors, landmarks: Floats, class_vectors: Floats
) -> NamedTensors:
    """Return the inputs of the graph `names.fit`, apart from the pool's state."""
    class_count, shots = len(class_vectors), support.get_tensors(sampling.select_shots(support.targets))
    probabilities = head_state.get("landmark_probabilities", np.zeros((len(landmarks), 0), np.float32))
    return {
        "landmarks": landmarks,
        "class_vectors": class_vectors,
        "support": shots["support"],
        "class_labels": _pad_columns(shots["labels"], class_count),
        "label_counts": np.bincount(support.targets, minlength=class_count).astype(np.float32),
        "landmark_head_probabilities": _pad_columns(probabilities, class_count),
        "landmark_head_novelty": head_state.get("landmark_novelty", np.ones(len(landmarks), np.float32)),
    }


def _pad_columns(matrix: Floats, column_count: int) -> Floats:
    return np.pad(matrix, ((0, 0), (0, column_count - matrix.shape[1])))
