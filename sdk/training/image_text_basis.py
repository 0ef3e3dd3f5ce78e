"""The orthonormal basis that reduces CLIP's 512 dimensions to the width of DINOv2-small's views.

The shipped basis is part of the default embedding space, so a new one needs a new `recipe_version`.
"""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from sdk.models.image_text import TOKENIZER_FILE_NAME, ImageTower, TextTower, download_checkpoint

_BASIS_PATH = Path(__file__).with_name("shipped") / "image_text_bases.safetensors"
_WORD_COUNT, _MIN_WORD_LENGTH = 3000, 4


def load_basis(name: str) -> Tensor | None:
    """Return the shipped basis of the encoder `name`, or None if it has its backbone's width already."""
    basis = load_file(_BASIS_PATH).get(name)
    return None if basis is None else basis.float()


@torch.no_grad()
def compute_clip_basis(width: int = 384) -> Tensor:
    """Return the principal directions (512, `width`) of the image projection and of sample phrases.

    It needs no image. On the training domains, zero-shot accuracy stays within a point of the full width's.
    """
    phrases = TextTower("clip").encode_texts(
        [f"a photo of a {word}." for word in sample_words("clip", _WORD_COUNT)]
    )
    net = ImageTower("clip").net
    projection = net.get_tensor("visual_projection.weight") * net.get_tensor("post_layernorm.weight")
    factors = projection, (phrases - phrases.mean(0)).T, phrases.mean(0)[:, None]
    moments = sum((factor @ factor.T / factor.square().sum() for factor in factors), torch.tensor(0.0))
    basis: Tensor = torch.linalg.eigh(moments.double()).eigenvectors[:, -width:].float()
    return basis


def sample_words(name: str, count: int) -> list[str]:
    """Return a fixed sample of the whole words in the vocabulary of the encoder `name`."""
    words = sorted(
        word
        for token in json.loads(download_checkpoint(name, TOKENIZER_FILE_NAME).read_bytes())["model"]["vocab"]
        if (word := token.removesuffix("</w>")) != token and word.isalpha() and len(word) >= _MIN_WORD_LENGTH
    )
    return list(map(str, np.random.default_rng(0).choice(words, count, replace=False)))
