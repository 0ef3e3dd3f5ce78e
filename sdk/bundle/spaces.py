"""Backbone specifications, and the embedding spaces that keep incompatible embeddings separate."""

import hashlib
from dataclasses import dataclass

import msgspec

# Architecture -> "repository@revision" of its pretrained weights on the model hub.
PRETRAINED_WEIGHTS = {
    "dinov2": "timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
    "dinov2-base": "timm/vit_base_patch14_dinov2.lvd142m@4685c99dabffe5affac90bd99dbffd25801ae58d",
}
# Name of an image-text encoder -> the same.
IMAGE_TEXT_WEIGHTS = {
    "clip": "laion/CLIP-ViT-B-32-laion2B-s34B-b79K@1a25a446712ba5ee05982a381eed697ef9b435cf",
    "siglip2": "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
# Name of a backbone in the package -> its architecture and input size in pixels.
BACKBONES = {"dinov2": ("dinov2", 224), "fast": ("dinov2", 168), "large": ("dinov2-base", 224)}
# Name of a pair -> its backbone and its image-text encoder.
JOINED_BACKBONES = {"default": ("dinov2", "clip"), "best": ("large", "siglip2")}

# The version of the image decoder. Increment it with any change to the pixels decoded from an 8-bit sRGB
# image. The pixels of high-bit-depth and multichannel images depend on their job's `Levels` instead.
DECODER_VERSION = 1

_JOIN_SEPARATOR = "+"


@dataclass(frozen=True)
class EmbeddingSpace:
    """The name and shape of an embedding space. Embeddings are comparable only within one space."""

    name: str
    views: int
    width: int

    @classmethod
    def from_custom_width(cls, width: int) -> EmbeddingSpace:
        """Return the space of user-supplied vectors with `width` elements."""
        return cls(f"own/{width}", 1, width)

    @property
    def is_custom(self) -> bool:
        return self.name.startswith("own/")

    @property
    def has_text_view(self) -> bool:
        """Whether the last view is an image-text encoder's."""
        return _JOIN_SEPARATOR in self.name

    def add_text_view(self, encoder_space: EmbeddingSpace) -> EmbeddingSpace:
        return EmbeddingSpace(self.name + _JOIN_SEPARATOR + encoder_space.name, self.views + 1, self.width)

    def drop_text_view(self) -> EmbeddingSpace:
        """Return the space of the other views, which is this one if it has no image-text view."""
        name = self.name.partition(_JOIN_SEPARATOR)[0]
        return EmbeddingSpace(name, self.views - self.has_text_view, self.width)

    def find_subspace(self, name: str) -> EmbeddingSpace | None:
        """Return this space or the one without its image-text view, whichever is called `name`."""
        return next((space for space in (self, self.drop_text_view()) if space.name == name), None)


class BackboneTuning(msgspec.Struct, frozen=True):
    """Parameters that were calibrated for one backbone. They do not affect its embedding space."""

    fp32_layers: int  # the number of leading linear layers that int8 quantisation skips
    junk_cosine: float  # minimum cosine similarity to a row of `junk.npy` for a blank or noise image


# In int8, DINOv2's first block (four layers) turns flat backgrounds into texture, and a drawing's class
# token falls to a cosine of 0.8 with the true one.
DINOV2_TUNING = BackboneTuning(fp32_layers=4, junk_cosine=0.85)
# Adaptation may move the embedding of a blank image towards a class, so the threshold is higher.
ADAPTED_TUNING = BackboneTuning(fp32_layers=4, junk_cosine=0.98)
# The first block, of six layers here, matters as in DINOv2. An image-text encoder has no `junk.npy`.
IMAGE_TEXT_TUNING = BackboneTuning(fp32_layers=6, junk_cosine=1)


class BackboneSpec(msgspec.Struct, frozen=True):
    """The parameters that determine a backbone's embeddings. The field names are manifest keys."""

    architecture: str
    weights: str  # "repository@revision" on the model hub, or the SHA-256 of a run's file
    image_size: int
    views: int
    width: int
    decoder: int  # the version of the image decoder
    recipe: int  # the version of the pixel normalisation and the view extraction
    tuning: BackboneTuning | None = None

    def compute_space_name(self) -> str:
        """Return a space name that changes whenever the embeddings change.

        `weights`, `decoder` and `recipe` are hashed only if they differ from their initial values, so
        that an unchanged backbone keeps the name that existing pools store.
        """
        has_stock_weights = self.weights == PRETRAINED_WEIGHTS["dinov2"]
        parts = ["stock" if has_stock_weights else self.weights, str(self.views), str(self.width)]
        versions = {"decoder": self.decoder, "recipe": self.recipe}
        parts += [f"{step}={version}" for step, version in versions.items() if version != 1]
        digest = hashlib.sha256(" ".join(parts).encode()).hexdigest()
        return f"{self.architecture}-{self.image_size}px-{digest[:12]}"
