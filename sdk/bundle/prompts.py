"""The phrases by which a class is described to a text encoder, in training and in serving."""

import re
from collections.abc import Callable, Sequence

from sdk.core.arrays import Floats, normalize_vectors

# On the training domains, more templates are no more accurate.
_TEMPLATES = "a photo of a {}.", "an image of {}"
_LEADING_ARTICLE = re.compile(r"^(?:an?|the) ")
_WORD_BOUNDARY = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])")


def embed_class_texts(texts: Sequence[str], embed_texts: Callable[[list[str]], Floats]) -> Floats:
    """Return a unit vector for each of `texts`, which are class names or descriptions."""
    phrases = [_LEADING_ARTICLE.sub("", _WORD_BOUNDARY.sub(" ", text).strip(" .")) for text in texts]
    prompts = [template.format(phrase) for phrase in phrases for template in _TEMPLATES]
    return normalize_vectors(embed_texts(prompts).reshape(len(texts), len(_TEMPLATES), -1).sum(1))
