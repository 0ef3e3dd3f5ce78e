"""Tokenisation of phrases for a text encoder, in training and in serving."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

TokenizeFunction = Callable[[str], list[int]]


def load_tokenizer(path: Path, max_tokens: int) -> TokenizeFunction:
    """Return the function of the file `path`, which cuts a phrase to `max_tokens`, its end token included."""
    from tokenizers import Tokenizer  # slow to import

    tokenizer: Any = Tokenizer.from_file(str(path))
    # Release 1 encodes after `compile`. An environment that also has transformers must use release 0.23.
    encoder = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def tokenize_text(text: str) -> list[int]:
        *token_ids, end_id = encoder.encode(text.lower()).ids
        return [*token_ids[: max_tokens - 1], end_id]

    return tokenize_text
