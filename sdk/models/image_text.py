"""Image-text encoders, which map images and phrases into one space: CLIP and SigLIP 2.

Each tower reads the tensors of its published checkpoint under their own names.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from sdk.bundle.spaces import IMAGE_TEXT_WEIGHTS
from sdk.bundle.tokenization import load_tokenizer
from sdk.models.backbones import Backbone

_HEAD_WIDTH = 64
_CLIP_MEAN, _CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

TOKEN_TABLE_NAME = "text_model.embeddings.token_embedding.weight"
TOKENIZER_FILE_NAME = "tokenizer.json"


def download_checkpoint(name: str, file_name: str = "model.safetensors") -> Path:
    """Return the path of the published weights, or of another file, of the encoder `name`."""
    repository, revision = IMAGE_TEXT_WEIGHTS[name].split("@")
    return Path(hf_hub_download(repository, file_name, revision=revision))


class _Transformer(nn.Module):
    """The pre-norm transformer under `prefix` ("vision" or "text") in the encoder `name`."""

    def __init__(self, name: str, prefix: str) -> None:
        super().__init__()
        self.is_clip = name == "clip"
        with safe_open(download_checkpoint(name), "pt") as file:
            keys = [key for key in file.keys() if key.startswith(prefix[:3]) and key != TOKEN_TABLE_NAME]  # noqa: SIM118
            tensors = {key.removeprefix(f"{prefix}_model."): file.get_tensor(key) for key in keys}
        for key, tensor in tensors.items():
            self.register_buffer(key.replace(".", "_"), tensor, persistent=False)
        self._layer_count = sum(key.endswith("layer_norm1.bias") for key in tensors)

    def get_tensor(self, key: str) -> Tensor:
        return self.get_buffer(key.replace(".", "_"))

    def run_layers(self, tokens: Tensor, kept: slice, *, is_causal: bool = False) -> Tensor:
        """Return the output for the `kept` of `tokens` (n, length, width). The last layer omits the rest."""
        for index in range(self._layer_count):
            layer, is_last = f"encoder.layers.{index}", index == self._layer_count - 1
            normalized = self.apply_norm(f"{layer}.layer_norm1", tokens)
            rows = kept if is_last else slice(None)
            attended = _compute_attention(
                self.apply_linear(f"{layer}.self_attn.q_proj", normalized[:, rows]),
                self.apply_linear(f"{layer}.self_attn.k_proj", normalized),
                self.apply_linear(f"{layer}.self_attn.v_proj", normalized),
                is_causal=is_causal and not is_last,
            )
            tokens = tokens[:, rows] + self.apply_linear(f"{layer}.self_attn.out_proj", attended)
            tokens = tokens + self.apply_mlp(f"{layer}.mlp", self.apply_norm(f"{layer}.layer_norm2", tokens))
        return tokens

    def apply_linear(self, key: str, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self.get_tensor(f"{key}.weight"), self.get_tensor(f"{key}.bias"))

    def apply_norm(self, key: str, inputs: Tensor) -> Tensor:
        weight, bias = self.get_tensor(f"{key}.weight"), self.get_tensor(f"{key}.bias")
        return functional.layer_norm(inputs, weight.shape, weight, bias, 1e-5 if self.is_clip else 1e-6)

    def apply_mlp(self, key: str, inputs: Tensor) -> Tensor:
        hidden = self.apply_linear(f"{key}.fc1", inputs)
        return self.apply_linear(
            f"{key}.fc2", functional.gelu(hidden, approximate="none" if self.is_clip else "tanh")
        )


class ImageTower(Backbone):
    """The image half of the encoder `name`. `basis` (native width, width) reduces its output, if given."""

    basis: Tensor | None

    def __init__(self, name: str, basis: Tensor | None = None) -> None:
        net = _Transformer(name, "vision")
        native_width = len(
            net.get_tensor("visual_projection.weight" if net.is_clip else "head.layernorm.bias")
        )
        mean, std = (_CLIP_MEAN, _CLIP_STD) if net.is_clip else ((0.5,) * 3, (0.5,) * 3)
        super().__init__(1, native_width if basis is None else basis.shape[1], mean, std)
        self.net = net
        self.register_buffer("basis", basis, persistent=False)

    def encode_views(self, images: Tensor) -> list[Tensor]:
        net, kernel = self.net, self.net.get_tensor("embeddings.patch_embedding.weight")
        bias = None if net.is_clip else net.get_tensor("embeddings.patch_embedding.bias")
        patches = functional.conv2d(images, kernel, bias, stride=kernel.shape[-1]).flatten(2).mT
        features = self._encode_clip(patches) if net.is_clip else self._encode_siglip(patches)
        return [features if self.basis is None else features @ self.basis]

    def _encode_clip(self, patches: Tensor) -> Tensor:
        net = self.net
        class_token = net.get_tensor("embeddings.class_embedding").expand(patches.shape[0], 1, -1)
        tokens = torch.cat([class_token, patches], 1) + net.get_tensor("embeddings.position_embedding.weight")
        pooled = net.run_layers(net.apply_norm("pre_layrnorm", tokens), slice(1))[:, 0]  # sic
        return functional.linear(
            net.apply_norm("post_layernorm", pooled), net.get_tensor("visual_projection.weight")
        )

    def _encode_siglip(self, patches: Tensor) -> Tensor:
        """Pool the patches by the attention of one learned query."""
        net = self.net
        tokens = net.run_layers(patches + net.get_tensor("embeddings.position_embedding.weight"), slice(None))
        tokens = net.apply_norm("post_layernorm", tokens)
        inputs = net.get_tensor("head.probe").expand(patches.shape[0], 1, -1), tokens, tokens
        weights, biases = (
            net.get_tensor(f"head.attention.in_proj_{part}").chunk(3) for part in ("weight", "bias")
        )
        query, key, value = map(functional.linear, inputs, weights, biases, strict=True)
        pooled = net.apply_linear("head.attention.out_proj", _compute_attention(query, key, value)[:, 0])
        return pooled + net.apply_mlp("head.mlp", net.apply_norm("head.layernorm", pooled))


class TextTower(nn.Module):
    """The text half of the encoder `name`, without its token table. `basis` is as in `ImageTower`."""

    basis: Tensor | None

    def __init__(self, name: str, basis: Tensor | None = None) -> None:
        super().__init__()
        self.name, self.net = name, _Transformer(name, "text")
        self.max_tokens = len(self.net.get_tensor("embeddings.position_embedding.weight"))
        self.register_buffer("basis", basis, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return unit vectors (n, width) for the embedded `tokens` (n, length, token width)."""
        net = self.net
        tokens = tokens + net.get_tensor("embeddings.position_embedding.weight")[: tokens.shape[1]]
        pooled = net.apply_norm(
            "final_layer_norm", net.run_layers(tokens, slice(-1, None), is_causal=net.is_clip)[:, 0]
        )
        if net.is_clip:
            features = functional.linear(pooled, net.get_tensor("text_projection.weight"))
        else:
            features = net.apply_linear("head", pooled)
        return functional.normalize(features if self.basis is None else features @ self.basis, dim=1)

    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """Return unit vectors (texts, width). Texts of one token count run as one batch."""
        with safe_open(download_checkpoint(self.name), "pt") as file:
            table = file.get_tensor(TOKEN_TABLE_NAME)
        token_ids = list(
            map(load_tokenizer(download_checkpoint(self.name, TOKENIZER_FILE_NAME), self.max_tokens), texts)
        )
        vectors = dict[int, Tensor]()
        for length in set(map(len, token_ids)):
            indices = [index for index, ids in enumerate(token_ids) if len(ids) == length]
            batch = table[torch.tensor([token_ids[index] for index in indices])]
            vectors |= dict(zip(indices, self(batch), strict=True))
        return torch.stack([vectors[index] for index in range(len(texts))])


class JoinedBackbone(Backbone):
    """The views of `backbone`, followed by the view of `image_tower`."""

    def __init__(self, backbone: Backbone, image_tower: ImageTower) -> None:
        super().__init__(backbone.view_count + 1, backbone.width)
        self.parts = nn.ModuleList([backbone, image_tower])

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([part(pixels) for part in self.parts], 1)


def _compute_attention(query: Tensor, key: Tensor, value: Tensor, *, is_causal: bool = False) -> Tensor:
    """Return multi-head attention (n, queries, width) over `key` and `value` (n, length, width)."""
    query, key, value = (part.unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2) for part in (query, key, value))
    attended = functional.scaled_dot_product_attention(query, key, value, is_causal=is_causal)
    return attended.transpose(1, 2).flatten(2)
