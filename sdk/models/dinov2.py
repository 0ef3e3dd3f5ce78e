"""The DINOv2 backbone, with views taken from several transformer blocks."""

from typing import Any

import timm
import torch
from torch import Tensor
from torch.nn import functional

from sdk.models.backbones import Backbone


class Dinov2(Backbone):
    """DINOv2 with five views: the final class token, and four pooled outputs of earlier blocks.

    The earlier blocks retain information that the final class token discards.
    """

    VIEW_COUNT = 5

    def __init__(self, hub_id: str, image_size: int, pretrained: bool) -> None:
        """Build the twelve-block model that `hub_id`, of the form "timm/NAME@revision", identifies."""
        name = hub_id.partition("@")[0].removeprefix("timm/")
        net: Any = timm.create_model(
            name,
            pretrained,
            pretrained_cfg_overlay={"hf_hub_id": hub_id},
            img_size=image_size,
            weight_init="skip" if pretrained else "",  # random initialisation is slower than loading
        )
        super().__init__(view_count=self.VIEW_COUNT, width=net.embed_dim)
        self.net = net

    def encode_views(self, images: Tensor) -> list[Tensor]:
        net, tokens, block_outputs = self.net, self._embed_tokens(images), {}
        for depth, block in enumerate(net.blocks[:-1], start=1):
            tokens = block_outputs[depth] = block(tokens)
        class_token, attention = _run_block_for_class_token(net.blocks[-1], tokens)
        patches = _normalize_tokens(block_outputs[10])[:, 1:]
        return [
            net.norm(class_token),
            (attention @ patches)[:, 0],  # patches pooled by the class token's attention
            _normalize_tokens(block_outputs[8][:, 0]),
            # The standard deviation over patches encodes shape and texture.
            ((patches - patches.mean(1, keepdim=True)).square().mean(1) + 1e-6).sqrt(),
            (attention @ _normalize_tokens(block_outputs[4])[:, 1:])[:, 0],  # colour and fine texture
        ]

    def encode_patch_subset(self, images: Tensor, patch_fraction: float) -> Tensor:
        """Return the class tokens (n, width) of `images` (n, 3, size, size) in 0..255.

        Each token is computed from a random `patch_fraction` of its image's patches.
        """
        tokens = self._embed_tokens((images - self.mean) / self.std)
        permutation = torch.rand_like(tokens[:, 1:, :1]).argsort(1)
        patch_count = round(patch_fraction * permutation.shape[1])
        token_indices = functional.pad(1 + permutation[:, :patch_count], (0, 0, 1, 0))
        tokens = self.net.blocks[:-1](tokens.take_along_dim(token_indices, 1))
        class_token: Tensor = self.net.norm(_run_block_for_class_token(self.net.blocks[-1], tokens)[0])
        return class_token

    def _embed_tokens(self, images: Tensor) -> Tensor:
        patches = self.net.patch_embed(images)
        class_token = self.net.cls_token.expand(images.shape[0], -1, -1)
        tokens: Tensor = torch.cat([class_token, patches], 1) + self.net.pos_embed
        return tokens


def _run_block_for_class_token(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Run `block` on `tokens` (n, 1 + patches, width), computing the output of the class token only.

    Return that token (n, width) and its attention over the patches (n, 1, patches).
    """
    attn = block.attn
    projections = attn.qkv(block.norm1(tokens)).unflatten(2, (3, attn.num_heads, -1))
    query, key, value = projections.permute(2, 0, 3, 1, 4).unbind()
    logits = attn.scale * query[:, :, :1] @ key.mT
    token = tokens[:, 0] + block.ls1(attn.proj((logits.softmax(3) @ value).flatten(1)))
    return token + block.ls2(block.mlp(block.norm2(token))), logits[..., 1:].softmax(3).mean(1)


def _normalize_tokens(tokens: Tensor) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:])
