"""The settings of a training run, and their presets.

Field names are public: they are the keys of `--set` and of `run.json`. To rename a field, keep its key with
`msgspec.field(name=...)`.
"""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from sdk.core.errors import InvalidInputError
from sdk.data.episodes import EpisodeSetting

NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(ge=1)]


class _SettingsSection(Struct, frozen=True, forbid_unknown_fields=True):
    """The base class of all settings, which rejects unknown keys."""


class BackboneSettings(_SettingsSection, frozen=True):
    """The backbone's architecture and training hyperparameters. With `epochs=0`, it is frozen."""

    name: str = "dinov2"  # or dinov2-base, convnet64, resnet10, resnet18, or timm/<any timm model>
    size: Annotated[int, Meta(ge=16)] = 224  # the input's width and height, in pixels
    pretrained: bool = True
    epochs: NonNegativeInt = 0
    batch: PositiveInt = 128  # images per step
    learning_rate: float = 0.15
    weight_decay: float = 1e-3
    augmentation: Literal["photo", "drawing"] = "photo"
    early_size: NonNegativeInt = 0  # if above 0, a smaller input size for the first 70% of the steps
    cosine_scale: float = 0  # if above 0, a cosine classifier with this scale replaces the linear one
    image_text: Literal["", "clip"] = ""  # an image-text encoder, whose view follows those of a frozen dinov2


class PolicySettings(_SettingsSection, frozen=True):
    """The hyperparameters of the paper's policies. The optimiser's defaults are those of the paper."""

    head: Literal["prototype", "matching"] = "prototype"
    width: PositiveInt = 64  # of the messages; the paper uses the embedding width
    iterations: PositiveInt = 2000
    warm_share: float = (
        0.3  # the fraction of `iterations` for a warm start, which is slow and converges early
    )
    batch: PositiveInt = 16  # episodes per step
    learning_rate: float = 3e-4
    weight_decay: float = 5e-5
    supervised_steps: PositiveInt = 5  # sampled from each rollout, for an unbiased estimate of Eq. 15
    validation_episodes: PositiveInt = 256


class AdaptiveSettings(_SettingsSection, frozen=True):
    """The hyperparameters of the default model's head, policy and retrieval head (finder)."""

    tasks: Literal["pools", "episodes"] = "pools"  # imbalanced, noisy pools, or the paper's episodes
    from_shipped: bool = True  # whether to initialise from the weights of the default bundle
    head_steps: NonNegativeInt = 200
    ensemble_steps: NonNegativeInt = 60  # in each of two rounds of simulated jobs
    policy_steps: NonNegativeInt = 100
    finder_steps: NonNegativeInt = 0  # requires pools of thousands of images, which few data sets have
    name_steps: NonNegativeInt = 0  # of the name prior, which requires `backbone.image_text`
    jobs: PositiveInt = 40  # simulated in each round
    batch: PositiveInt = 2  # tasks per step of the head; other stages use four times as many recorded samples
    learning_rate: float = 2e-3
    validation_tasks: PositiveInt = 35


class AdaptationSettings(_SettingsSection, frozen=True):
    """The hyperparameters and inputs for fine-tuning DINOv2 on one job."""

    steps: PositiveInt = 180  # keeps a run under ten minutes on two cores without bfloat16
    labelled: PositiveInt = 7  # labelled images per step
    confident: NonNegativeInt = 13  # confidently predicted unlabelled images per step
    patches: Annotated[float, Meta(gt=0, le=1)] = 0.5  # the fraction of an image's patches that a step uses
    anchor: float = 2  # the weight of the loss on a class token's drift from its initial value
    learning_rate: float = 6e-5  # of the last transformer block
    # Interpolates between the initial (0) and the trained (1) weights, as in Wortsman et al., 2022.
    kept_change: float = 0.6
    folder: str = ""  # the directory of the job's images
    labels: str = ""  # the path of the job file or label file


class TrainingSettings(_SettingsSection, frozen=True):
    """All inputs that determine a run's result, other than the images."""

    dataset: Literal["folder", "omniglot", "mini-imagenet", "tiered-imagenet", "hard-domains"] = "folder"
    seed: NonNegativeInt = 0
    licence: str = "Subject to the terms of the training data."
    backbone: BackboneSettings = BackboneSettings()
    adaptive: AdaptiveSettings = AdaptiveSettings()
    policy: PolicySettings = PolicySettings()
    policies: tuple[str, ...] = ()  # names of the paper's policies, such as "flgcn-10way-warm"
    adaptation: AdaptationSettings | None = None  # if set, the run contains only a backbone

    def override(self, changes: dict[str, object]) -> TrainingSettings:
        """Return a copy with `changes` applied. Its keys are dotted, as in `{"backbone.epochs": 3}`."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        for key, value in changes.items():
            section, _, name = key.rpartition(".")
            if section and fields.get(section) is None:
                fields[section] = {}
            target = fields[section] if section else fields
            if not isinstance(target, dict):
                raise InvalidInputError(f"invalid setting: `{section}` has no field `{name}`")
            target[name] = value
        try:
            return msgspec.convert(fields, TrainingSettings, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInputError(f"invalid setting: {error}") from None


@dataclass(frozen=True)
class PolicyVariant:
    """The architecture, loss and episode setting of one of the paper's policies."""

    name: str
    layer: str
    depth: int
    loss_name: str
    setting: EpisodeSetting

    @classmethod
    def parse(cls, name: str) -> PolicyVariant:
        """Parse a policy `name` such as "flgcn-1layer-mse-10way-warm"."""
        match = re.fullmatch(r"(flgcn|fcgcn|bilstm)(-1layer)?(-mse)?(?:-([2-9]|[1-9]\d+)way)?(-warm)?", name)
        if not match:
            raise InvalidInputError(
                f"unknown policy {name!r}: start with flgcn, fcgcn or bilstm, then add any of "
                "-1layer, -mse, -10way and -warm, in that order"
            )
        layer, single_layer, mse, ways, warm = match.groups()
        setting = EpisodeSetting(int(ways or 5), bool(warm))
        return cls(name, layer, 1 if single_layer else 2, "mse" if mse else "ranking", setting)


_IMAGENET_TERMS = "Trained on ImageNet images, which are for non-commercial research and education."
_EPISODE_TRAINING = AdaptiveSettings(
    "episodes", head_steps=500, policy_steps=300, batch=4, validation_tasks=150
)

PresetName = Literal["folder", "omniglot", "mini-imagenet", "tiered-imagenet", "default"]

PRESETS: dict[PresetName, TrainingSettings] = {
    "folder": TrainingSettings(),
    "omniglot": TrainingSettings(
        "omniglot",
        licence="Apache-2.0. Trained on Omniglot (Lake, Salakhutdinov and Tenenbaum; MIT licence).",
        backbone=BackboneSettings(
            "convnet64",
            size=28,
            pretrained=False,
            epochs=10,
            learning_rate=0.2,
            weight_decay=2e-4,
            augmentation="drawing",
            cosine_scale=16,
        ),
        adaptive=_EPISODE_TRAINING,
        # With the paper's learning rate, the validation accuracy is a point lower.
        policy=PolicySettings(head="matching", learning_rate=2e-3),
        policies=("flgcn",),
    ),
    "mini-imagenet": TrainingSettings(
        "mini-imagenet",
        licence=_IMAGENET_TERMS,
        backbone=BackboneSettings("resnet10", size=84, pretrained=False, epochs=20, early_size=64),
        adaptive=_EPISODE_TRAINING,
        policies=("flgcn",),
    ),
    "tiered-imagenet": TrainingSettings(
        "tiered-imagenet",
        licence=_IMAGENET_TERMS,
        backbone=BackboneSettings("resnet18", size=84, pretrained=False, epochs=20, early_size=64),
        adaptive=_EPISODE_TRAINING,
        policies=("flgcn", "flgcn-warm"),
    ),
    "default": TrainingSettings(
        "hard-domains",
        licence="Apache-2.0. Meta-trained on the public image sets in docs/model-card.md.",
        backbone=BackboneSettings(image_text="clip"),
        adaptive=AdaptiveSettings(
            head_steps=4000,
            ensemble_steps=1600,
            policy_steps=1400,
            finder_steps=3000,
            name_steps=3500,
            jobs=600,
            validation_tasks=90,
        ),
    ),
}
