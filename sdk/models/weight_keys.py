"""Translation between `nn.Module` attribute names and the keys in stored safetensors files.

The keys are a file format: users' runs and checkpoints contain them. To rename a module, parameter or
buffer, add its new name to `_STORED_NAMES`.
"""

from collections.abc import Mapping

from torch import Tensor, nn

# Attribute name -> component of a stored key. An attribute that is not listed is stored under its own name.
_STORED_NAMES = {
    "class_projection": "from_class",
    "classifier_weights": "trust",
    "combiners": "weighers",
    "early_stages": "early",
    "error_logit_network": "doubt",
    "evidence_projection": "from_evidence",
    "evidence_weights": "vote",
    "fourth_stage": "late",
    "gating_network": "overall",
    "image_projection": "from_image",
    "job_projection": "from_job",
    "joint_projection": "from_overall",
    "label_noise_network": "doubter",
    "label_projection": "from_label",
    "log_one_sided_weight": "one_sided",
    "match_logit_network": "odds",
    "pair_projection": "from_cues",
    "third_stage": "middle",
    "view_projection": "from_view",
    "view_weight_exponent": "follow_graph",
}


def get_stored_weights(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `model` under its stored keys. The tensors share the model's memory."""
    return {_to_stored_key(key): tensor for key, tensor in model.state_dict().items()}


def load_stored_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load `weights`, which have stored keys, into `model`. Raise `RuntimeError` if keys or shapes differ."""
    attribute_keys = {_to_stored_key(key): key for key in model.state_dict()}
    model.load_state_dict({attribute_keys.get(key, key): tensor for key, tensor in weights.items()})


def _to_stored_key(attribute_key: str) -> str:
    return ".".join(_STORED_NAMES.get(name, name) for name in attribute_key.split("."))
