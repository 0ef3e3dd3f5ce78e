"""A model bundle: a directory of graphs, and the manifest with their signatures and hashes.

Graphs pass tensors to each other by name. `backbone` turns `pixels` into `embeddings`. A head is
`NAME.fit` and then `NAME.predict`; a policy is `NAME.score`. docs/architecture.md lists those
that the default model adds. A bundle with no heads contains only a backbone.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from sdk.bundle.records import read_record
from sdk.bundle.spaces import DECODER_VERSION, DINOV2_TUNING, BackboneSpec, EmbeddingSpace
from sdk.core.errors import BundleError

MANIFEST_FORMAT_VERSION = 2
MANIFEST_FILENAME = "manifest.json"
DEFAULT_MODEL_NAME = "default"  # the name of the default head and policy, and the prefix of their graphs
# `names.predict` reads these outputs of `default.predict`, and its `probabilities`, with the prefix "head_".
# Its own outputs have the prefix "named_".
NOVELTY_OUTPUTS = "novelty", "novelty_in_pool", "novelty_as_trained"


class HubWeights(msgspec.Struct, frozen=True):
    """The location on the model hub of the weights that the backbone's graph omits."""

    repository: str
    revision: str
    file: str
    sha256: str
    # Initializer name -> tensor name in `file`, or byte offset in `byte_range`, with ".T" if transposed.
    tensors: dict[str, str]
    byte_range: tuple[int, int] | None = None  # the only part of `file` to download, which `sha256` is of


class TextEncoderSpec(msgspec.Struct, frozen=True):
    """What `text.onnx` needs in order to embed a phrase."""

    hub_weights: HubWeights
    token_table_offset: int  # in `hub_weights.byte_range`
    tokenizer_sha256: str
    max_tokens: int


class Manifest(msgspec.Struct, frozen=True):
    """The contents of `manifest.json`. The field names are its keys."""

    format: int
    runtime: str  # "onnx" or "torchscript"
    name: str
    licence: str
    provenance: dict[str, object]
    space: str  # the space name that `backbone` had at export time
    backbone: BackboneSpec
    heads: list[str]
    policies: dict[str, int]  # name of a policy from the paper -> maximum class count
    files: dict[str, str]  # file name -> SHA-256
    signatures: dict[str, tuple[list[str], list[str]]]  # graph name -> input names, output names
    hub_weights: HubWeights | None = None
    text_encoder: TextEncoderSpec | None = None  # set if the backbone is half of an image-text encoder
    image_text: str = ""  # the shipped image-text encoder whose view follows the backbone's


@dataclass(frozen=True)
class Bundle:
    """A bundle directory whose files match its manifest."""

    directory: Path
    manifest: Manifest
    base: Bundle | None = None  # supplies the files that `manifest` does not list
    encoder: Bundle | None = None  # the image-text encoder

    @classmethod
    def open(cls, directory: Path) -> Bundle:
        """Read the manifest in `directory` and verify every file's hash before any file is used."""
        bundle = cls(directory, read_record(directory / MANIFEST_FILENAME, Manifest, [_migrate_to_format_2]))
        if (decoder := bundle.manifest.backbone.decoder) != DECODER_VERSION:
            raise BundleError(f"{directory} needs version {decoder} of the image decoder; upgrade fewpick")
        for name, expected_hash in bundle.manifest.files.items():
            verify_file_hash(directory / name, expected_hash, "export or copy the bundle again")
        return bundle

    @property
    def space(self) -> EmbeddingSpace:
        spec = self.manifest.backbone
        space = EmbeddingSpace(self.manifest.space, spec.views, spec.width)
        return space.add_text_view(self.encoder.space) if self.encoder else space

    def replace_heads(self, base: Bundle) -> Bundle:
        """Return this backbone with the heads and default policy of `base`, which accept any embedding."""
        paper_graphs = {f"{name}.score" for name in base.manifest.policies}
        signatures = {
            name: signature
            for name, signature in base.manifest.signatures.items()
            if name not in paper_graphs
        }
        files = {
            name: digest
            for name, digest in self.manifest.files.items()
            if name.startswith(("backbone.", "junk."))
        }
        changes = {"heads": base.manifest.heads, "policies": {}, "signatures": signatures, "files": files}
        return Bundle(self.directory, msgspec.structs.replace(self.manifest, **changes), base)

    def get_path(self, name: str) -> Path:
        """Return the path of the file `name` in this bundle, or else in `base`."""
        if name not in self.manifest.files and self.base:
            return self.base.get_path(name)
        if name not in self.manifest.files:
            raise BundleError(f"the bundle in {self.directory} has no {name}")
        return self.directory / name


def _migrate_to_format_2(fields: dict[str, Any]) -> None:
    """Add a backbone specification to `fields`. Format 1 identifies the weights only by the space name."""
    fields["backbone"] = {name: fields.pop(name) for name in ("image_size", "views", "width")} | {
        "architecture": fields["name"].rpartition("/")[0],
        "weights": fields["space"],
        "decoder": 1,
        "recipe": 1,
        "tuning": msgspec.to_builtins(DINOV2_TUNING) if fields.pop("pretrained") else None,
    }


def compute_file_hash(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify_file_hash(path: Path, expected_hash: str, remedy: str) -> None:
    """Raise `BundleError`, ending with `remedy`, unless the file at `path` has `expected_hash`."""
    if not path.is_file():
        raise BundleError(f"{path} is missing; {remedy}")
    if compute_file_hash(path) != expected_hash:
        raise BundleError(f"{path} is damaged (its SHA-256 is not the manifest's); {remedy}")
