"""Embedding of phrases in a bundle's image-text view."""

from collections import defaultdict
from collections.abc import Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np

from sdk.bundle.manifest import Bundle
from sdk.bundle.tokenization import TokenizeFunction, load_tokenizer
from sdk.core.arrays import Floats, iter_chunks
from sdk.utils.cpus import count_available_cpus
from serving.cache.disk_cache import DiskCache, compute_cache_key
from serving.cache.memory_cache import MemoryCache
from serving.inference.sessions import Session

_BATCH_SIZE = 32


class _TextModel(NamedTuple):
    tokenize: TokenizeFunction
    token_table: Floats  # mapped from disk, since it is most of the weights and a phrase reads a few rows
    session: Session


class TextEmbedder:
    """Runs the text tower of `encoder` on the CPU. It is thread-safe, and loads the tower on a cache miss.

    A server passes no `disk_cache`, so that it stores no caller's phrases.
    """

    def __init__(self, encoder: Bundle, disk_cache: DiskCache | None) -> None:
        self._encoder, self._disk_cache = encoder, disk_cache
        self._cache = MemoryCache[Floats](lambda vector: vector.nbytes + 512)
        self._load_lock = Lock()
        self._model: _TextModel | None = None

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Return unit vectors of shape (texts, width). The tokens past the encoder's limit are ignored."""
        vectors = {text: vector for text in texts if (vector := self._cache.find(text)) is not None}
        algorithm = f"text embedding {self._encoder.space.name}"
        keys = {text: compute_cache_key(algorithm, text.encode()) for text in texts if text not in vectors}
        stored = self._disk_cache.get(list(keys.values())) if self._disk_cache and keys else {}
        vectors |= {text: np.frombuffer(stored[key], "<f4") for text, key in keys.items() if key in stored}
        if missing := [text for text in keys if text not in vectors]:
            vectors |= self._run_model(missing)
            if self._disk_cache:
                self._disk_cache.put({keys[text]: vectors[text].tobytes() for text in missing})
        for text in keys:
            self._cache.put(text, vectors[text])
        return np.stack([vectors[text] for text in texts])

    def _run_model(self, texts: list[str]) -> dict[str, Floats]:
        """Batch the `texts` by token count, so that no padding changes a result."""
        with self._load_lock:
            model = self._model = self._model or _load_model(self._encoder)
        ids_by_length, vectors = defaultdict[int, list[tuple[str, list[int]]]](list), dict[str, Floats]()
        for text in texts:
            token_ids = model.tokenize(text)
            ids_by_length[len(token_ids)].append((text, token_ids))
        for batch in (b for entries in ids_by_length.values() for b in iter_chunks(entries, _BATCH_SIZE)):
            tokens = model.token_table[np.array([token_ids for _, token_ids in batch])]
            embeddings = model.session.run({"tokens": tokens})["embeddings"]
            vectors |= {text: row.copy() for (text, _), row in zip(batch, embeddings, strict=True)}
        return vectors


def _load_model(encoder: Bundle) -> _TextModel:
    # onnx and the hub client are slow to import.
    from serving.inference.weights import download_byte_range, download_file, load_graph

    spec = encoder.manifest.text_encoder
    assert spec
    hub = spec.hub_weights
    tokenizer_path = download_file(hub.repository, hub.revision, "tokenizer.json", spec.tokenizer_sha256)
    graph = load_graph(encoder.get_path("text.onnx"), hub)
    values = np.memmap(download_byte_range(hub), "<f4", "r", spec.token_table_offset)
    width = graph.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    return _TextModel(
        load_tokenizer(tokenizer_path, spec.max_tokens),
        values[: len(values) // width * width].reshape(
            -1, width
        ),  # no token id reaches the rows past its end
        Session(graph.SerializeToString(), thread_count=count_available_cpus()),
    )
