"""The peers that use an image-text encoder, which is run by the transformers library at its full width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import softmax
from sklearn.neighbors import kneighbors_graph

from sdk.bundle.spaces import IMAGE_TEXT_WEIGHTS
from sdk.core.arrays import Floats, Indices, iter_chunks, normalize_vectors
from sdk.utils.progress import track_progress

_BATCH_SIZE = 64
_LOGIT_SCALE = 100
_LABEL_WEIGHTS = 0.03, 0.1, 0.3, 1


@cache
def _load_model(encoder_name: str) -> tuple[Any, Any]:
    # Imported here, so that the selection peers can be timed without torch in the process.
    import torch
    from transformers import AutoModel, AutoProcessor

    repository, revision = IMAGE_TEXT_WEIGHTS[encoder_name].split("@")
    model = AutoModel.from_pretrained(repository, revision=revision).eval().requires_grad_(False)
    processor = AutoProcessor.from_pretrained(repository, revision=revision)
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), processor


def embed_images(encoder_name: str, paths: Sequence[Path]) -> Floats:
    """Return a unit vector for each image, with the encoder's own preprocessing."""
    (model, processor), batches = _load_model(encoder_name), []
    for batch in track_progress(list(iter_chunks(list(paths), _BATCH_SIZE)), encoder_name):
        inputs = processor(images=[Image.open(path).convert("RGB") for path in batch], return_tensors="pt")
        batches.append(model.get_image_features(**inputs.to(model.device)).pooler_output.cpu().numpy())
    return normalize_vectors(np.concatenate(batches))


def embed_class_names(names: Sequence[str]) -> Floats:
    """Return CLIP's unit vector for each of `names`, in the usual prompt."""
    model, processor = _load_model("clip")
    prompts = [f"a photo of a {name.replace('_', ' ').replace('-', ' ')}." for name in names]
    inputs = processor(text=prompts, padding=True, return_tensors="pt").to(model.device)
    return normalize_vectors(model.get_text_features(**inputs).pooler_output.cpu().numpy())


@dataclass(frozen=True)
class ZeroShotTask:
    """Images, of which the first `pool_size` are the pool, and the embeddings of their classes' names.

    Each method takes labelled rows and their labels, and returns class scores for every image.
    """

    vectors: Floats
    pool_size: int
    names: Floats

    def list_methods(self) -> list[Callable[[Indices, Indices], np.ndarray]]:
        """Return ZLaP, TransCLIP, and then CLIP with each of several weights of the labels."""
        clip_methods = (partial(self.score_by_clip, label_weight=weight) for weight in _LABEL_WEIGHTS)
        return [self.score_by_zlap, self.score_by_transclip, *clip_methods]

    def score_by_clip(self, rows: Indices, labels: Indices, label_weight: float) -> np.ndarray:
        """Add the cosine to each class's labelled mean to that of its name. Both are centred on the pool."""
        centred = self.vectors - self.vectors[: self.pool_size].mean(0)
        prototypes = np.zeros_like(self.names)
        for label in np.unique(labels):
            prototypes[label] = normalize_vectors(centred[rows[labels == label]].mean(0))
        scores: np.ndarray = centred @ self.names.T + label_weight * normalize_vectors(centred) @ prototypes.T
        return scores

    def score_by_zlap(self, rows: Indices, labels: Indices) -> np.ndarray:
        """ZLaP (Stojnić et al., 2024), with k = 5, gamma = 5 and alpha = 0.3. Labels are further seeds."""
        class_count, cosines = len(self.names), self.vectors @ self.names.T
        is_near = cosines >= np.sort(cosines)[:, -min(5, class_count), None]
        edges = np.zeros((class_count + len(self.vectors),) * 2)
        edges[class_count:] = np.hstack([(cosines.clip(0) * is_near) ** 5, self._build_affinities(5)])
        edges += edges.T
        scale = edges.sum(1).clip(1e-12) ** -0.5
        seeds = np.eye(len(edges), class_count)
        seeds[class_count + rows, labels] = 1 / np.bincount(labels, minlength=class_count)[labels]
        return np.linalg.solve(np.eye(len(edges)) - 0.3 * scale[:, None] * edges * scale, seeds)[class_count:]

    def score_by_transclip(self, rows: Indices, labels: Indices) -> np.ndarray:
        """TransCLIP (Zanella et al., 2024): a Gaussian mixture, held to the names and to three neighbours."""
        vectors, affinities = self.vectors.astype(np.float64), self._build_affinities(3)
        prior = softmax(_LOGIT_SCALE * vectors @ self.names.T, axis=1)
        prior[rows] = np.eye(len(self.names))[labels]
        is_confident = prior >= np.sort(prior, axis=0)[-8]
        means, assignments = normalize_vectors((prior * is_confident).T @ vectors), prior
        variances, log_prior = np.full(vectors.shape[1], 1 / vectors.shape[1]), np.log(prior + 1e-30)
        for _ in range(10):
            likelihoods = vectors / variances @ means.T - (means**2 / variances).sum(1) / 2
            for _ in range(5):
                neighbours = (affinities + affinities.T) @ assignments / 6
                assignments = softmax(
                    (0.5 if len(rows) else 1) * log_prior + likelihoods / 50 + neighbours, axis=1
                )
                assignments[rows] = prior[rows]
            means = normalize_vectors(assignments.T @ vectors + 1e-12)
            squares = (vectors**2).sum(0) - 2 * (assignments @ means * vectors).sum(0)
            variances = (squares + assignments.sum(0) @ means**2) / len(vectors)
        return np.asarray(assignments)

    def _build_affinities(self, neighbour_count: int) -> np.ndarray:
        affinities: np.ndarray = kneighbors_graph(self.vectors, neighbour_count).toarray() * (
            self.vectors @ self.vectors.T
        )
        return affinities
