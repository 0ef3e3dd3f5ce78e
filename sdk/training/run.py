"""The directory of a training run: its settings, metrics and weights, and the models that load from them."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from sdk.bundle import spaces
from sdk.bundle.manifest import compute_file_hash
from sdk.bundle.records import read_record, write_record
from sdk.core.errors import BundleError, InvalidInputError
from sdk.models.adaptive.class_names import NamePrior
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.backbones import Backbone
from sdk.models.flgcn import PaperPolicy
from sdk.models.heads import HEADS
from sdk.models.weight_keys import get_stored_weights, load_stored_weights
from sdk.training.backbone_factory import create_backbone
from sdk.training.settings import PolicyVariant, TrainingSettings
from sdk.utils.files import write_atomically

RUN_FORMAT = 2
SHIPPED_RUN_DIRECTORY = Path(__file__).with_name(
    "shipped"
)  # the run from which the default bundle is exported

_RECORD_FILENAME = "run.json"
_MAX_FULL_PRECISION_ELEMENTS = 4096  # larger tensors are stored in half precision


class RunRecord(msgspec.Struct):
    """The contents of `run.json`."""

    format: int
    settings: TrainingSettings
    # A hash that identifies the images, so that a run is never resumed on different ones.
    data_fingerprint: str = msgspec.field(name="data")
    metrics: dict[str, float] = {}


@dataclass(frozen=True)
class TrainingRun:
    """A directory with `run.json`, and one safetensors file for each model that has finished training."""

    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, directory: Path) -> TrainingRun:
        """Read the run in `directory`. Raise `BundleError` if its record is missing, invalid or too new."""
        migrations = [lambda fields: fields.update(format=2)]
        return cls(directory, read_record(directory / _RECORD_FILENAME, RunRecord, migrations))

    @classmethod
    def create_or_resume(
        cls, directory: Path, settings: TrainingSettings, data_fingerprint: str
    ) -> TrainingRun:
        """Return a new run, or the one in `directory` with `settings.policies` added to its own.

        Raise `InvalidInputError` if an existing run differs in any other setting or in `data_fingerprint`.
        """
        if not (directory / _RECORD_FILENAME).exists():
            return cls(directory, RunRecord(RUN_FORMAT, settings, data_fingerprint))
        stored = cls.open(directory).record
        policies = tuple(dict.fromkeys(stored.settings.policies + settings.policies))
        settings = msgspec.structs.replace(settings, policies=policies)
        has_same_settings = settings == msgspec.structs.replace(stored.settings, policies=policies)
        if not has_same_settings or data_fingerprint != stored.data_fingerprint:
            difference = "images" if has_same_settings else "settings"
            raise InvalidInputError(
                f"{directory} contains a run with different {difference}; choose another output directory"
            )
        return cls(directory, RunRecord(RUN_FORMAT, settings, data_fingerprint, stored.metrics))

    @property
    def settings(self) -> TrainingSettings:
        return self.record.settings

    @property
    def uses_published_backbone(self) -> bool:
        """Whether the backbone is DINOv2 with its published weights, which the run does not store."""
        backbone = self.settings.backbone
        is_fine_tuned = backbone.epochs or self.settings.adaptation
        return backbone.name in spaces.PRETRAINED_WEIGHTS and backbone.pretrained and not is_fine_tuned

    @property
    def has_heads(self) -> bool:
        """Whether the run has its own head and policy. A run without them is served with the shipped ones."""
        return bool(self.record.data_fingerprint) and not self.settings.adaptation

    @property
    def policies(self) -> list[str]:
        """The names of the paper's policies whose weights the run contains."""
        return [name for name in self.settings.policies if self.has_weights(name)]

    def build_backbone_spec(self, backbone: Backbone) -> spaces.BackboneSpec:
        """Return the specification of `backbone`, which is equal for all runs that share its weights."""
        settings = self.settings.backbone
        tuning = spaces.ADAPTED_TUNING if self.settings.adaptation else None
        if self.uses_published_backbone:
            weights, tuning = spaces.PRETRAINED_WEIGHTS[settings.name], spaces.DINOV2_TUNING
        else:
            weights = compute_file_hash(self._get_weights_path("backbone"))
        return spaces.BackboneSpec(
            architecture=settings.name,
            weights=weights,
            image_size=settings.size,
            views=backbone.view_count,
            width=backbone.width,
            decoder=spaces.DECODER_VERSION,
            recipe=backbone.recipe_version,
            tuning=tuning,
        )

    def replace_image_size(self, image_size: int) -> TrainingRun:
        """Return a copy whose backbone takes `image_size`, which defines a different embedding space."""
        if not self.uses_published_backbone:
            raise InvalidInputError("the image size can be changed only for a frozen dinov2 backbone")
        settings = self.settings.override({"backbone.size": image_size})
        return TrainingRun(self.folder, msgspec.structs.replace(self.record, settings=settings))

    def has_weights(self, name: str) -> bool:
        return self._get_weights_path(name).exists()

    def write_record(self) -> None:
        write_record(self.folder / _RECORD_FILENAME, self.record)

    def save_weights(self, name: str, model: nn.Module) -> None:
        """Write the weights of `model` to `{name}.safetensors`, with large tensors in half precision."""
        tensors = {
            key: (tensor.half() if tensor.numel() > _MAX_FULL_PRECISION_ELEMENTS else tensor).contiguous()
            for key, tensor in get_stored_weights(model).items()
        }
        with write_atomically(self._get_weights_path(name)) as temporary_path:
            temporary_path.write_bytes(save(tensors))

    def load_backbone(self) -> Backbone:
        """Load the run's backbone in evaluation mode."""
        if self.uses_published_backbone:
            return create_backbone(self.settings.backbone).eval()
        settings = msgspec.structs.replace(self.settings.backbone, pretrained=False)
        return self._load_weights("backbone", create_backbone(settings))

    def load_adaptive_model(self, view_count: int) -> AdaptiveModel:
        """Load the default model for `view_count` views. Weights of format 1 load without an ensemble."""
        weights = self._read_weights("default")
        is_format_1 = not any(key.startswith("ensemble.") for key in weights)
        model = AdaptiveModel(view_count, format_1=is_format_1)
        if is_format_1:
            weights = model.migrate_format_1_weights(weights)
        return self._load_weights("default", model, weights)

    def load_name_prior(self) -> NamePrior:
        return self._load_weights("names", NamePrior())

    def load_policy(self, name: str, embedding_width: int) -> PaperPolicy:
        """Load the paper's policy `name`, such as "flgcn-warm", in evaluation mode."""
        return self._load_weights(name, self.create_policy(name, embedding_width))

    def create_policy(self, name: str, embedding_width: int) -> PaperPolicy:
        """Build the paper's policy `name` with randomly initialised weights."""
        variant, settings = PolicyVariant.parse(name), self.settings.policy
        return PaperPolicy(
            variant.layer,
            variant.depth,
            inputs=embedding_width,
            width=settings.width,
            ways=variant.setting.ways,
            cold=not variant.setting.warm,
            head=HEADS[settings.head],
        )

    def _get_weights_path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def _read_weights(self, name: str) -> dict[str, Tensor]:
        path = self._get_weights_path(name)
        try:
            return load_file(path)
        except (OSError, SafetensorError) as error:
            raise BundleError(f"cannot load {path}; check that training finished: {error}") from error

    def _load_weights[ModuleT: nn.Module](
        self, name: str, model: ModuleT, weights: dict[str, Tensor] | None = None
    ) -> ModuleT:
        try:
            load_stored_weights(model, weights or self._read_weights(name))
        except RuntimeError as error:
            path = self._get_weights_path(name)
            raise BundleError(f"{path} does not match the run's settings: {error}") from error
        return model.eval()
