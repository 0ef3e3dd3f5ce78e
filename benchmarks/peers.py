"""The baselines that fewpick is compared with: timm's DINOv2-small, scikit-activeml and scikit-learn."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skactiveml import pool
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph

from sdk.core.arrays import Floats, Indices, Mask, normalize_vectors
from sdk.utils.progress import track_progress
from serving.inference.backends.openvino_cpu import import_openvino

STRATEGY_NAMES = (
    "Random",
    "CoreSet",
    "TypiClust",
    "ProbCover",
    "DropQuery",
    "MaxHerding",
    "MaxHerding, then margin",
    "UHerding",
)


def create_timm_model() -> tuple[Any, Callable[[Image.Image], Any]]:
    """Return DINOv2-small at 224 px, and timm's preprocessing transform for it."""
    # Imported here, so that the selection peers can be timed without torch in the process.
    import timm
    from timm.data.config import resolve_model_data_config
    from timm.data.transforms_factory import create_transform

    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    config = resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    return model.eval().requires_grad_(False), create_transform(**config)


def embed_images(paths: Sequence[Path]) -> Floats:
    """Return unit-length class tokens of shape (images, 384). OpenVINO uses bf16 where the CPU has it."""
    import torch

    model, transform = create_timm_model()
    program = torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), verbose=False)
    assert program
    core = import_openvino().Core()
    compiled_model = core.compile_model(core.read_model(program.model_proto.SerializeToString()), "CPU")
    inputs = (
        transform(Image.open(path).convert("RGB"))[None].numpy() for path in track_progress(paths, "timm")
    )
    return normalize_vectors(np.concatenate([compiled_model(pixels)[0] for pixels in inputs]))


class UHerdingSelector:
    """UHerding (Bae et al., 2025): greedy coverage under a Gaussian kernel, weighted by 1 - margin."""

    def __init__(self, vectors: Floats) -> None:
        self._vectors, self._kernel = vectors, np.exp(2 * (vectors @ vectors.T - 1))

    def select_batch(self, labelled_rows: Indices, labels: Indices, count: int) -> Indices:
        weights = 1 - predict_with_margins(self._vectors[labelled_rows], labels, self._vectors)[1]
        coverage, picks = self._kernel[labelled_rows].max(0, initial=0), list[int]()
        for _ in range(count):
            gains = (self._kernel - coverage).clip(0) @ weights.astype(np.float32)
            gains[[*labelled_rows, *picks]] = -1
            picks.append(int(gains.argmax()))
            coverage = np.maximum(coverage, self._kernel[picks[-1]])
        return np.array(picks)


class ActiveMlSelector:
    """One scikit-activeml strategy on one pool. Unlike fewpick, it is given the number of classes."""

    def __init__(self, name: str, vectors: Floats, class_count: int, seed: int) -> None:
        self._name, self._vectors = name, vectors
        self._classifier = SklearnClassifier(
            _create_logistic_regression(), classes=np.arange(class_count), random_state=seed
        )
        factories: dict[str, Callable[..., Any]] = {
            "Random": pool.RandomSampling,
            "CoreSet": pool.CoreSet,
            "TypiClust": pool.TypiClust,
            "ProbCover": lambda **options: pool.ProbCover(n_classes=class_count, **options),
            "DropQuery": pool.DropQuery,
            # Its default bandwidth performs poorly on unit vectors.
            "MaxHerding": lambda **options: pool.MaxHerding(metric_dict={"gamma": 1}, **options),
        }
        self._strategy = factories[name.partition(",")[0]](random_state=seed)
        self._margin_strategy = pool.UncertaintySampling(method="margin_sampling", random_state=seed)

    def select_batch(self, labelled_rows: Indices, labels: Indices, count: int) -> Indices:
        pool_labels = np.full(len(self._vectors), np.nan)
        pool_labels[labelled_rows] = labels
        uses_margin = self._name.endswith("margin") and len(labelled_rows) >= 20
        strategy = self._margin_strategy if uses_margin else self._strategy
        options = {"clf": self._classifier} if uses_margin or self._name == "DropQuery" else {}
        return np.asarray(strategy.query(self._vectors, pool_labels, batch_size=count, **options))


def create_selector(
    name: str, vectors: Floats, class_count: int, seed: int
) -> ActiveMlSelector | UHerdingSelector:
    return (
        UHerdingSelector(vectors)
        if name == "UHerding"
        else ActiveMlSelector(name, vectors, class_count, seed)
    )


def predict_with_inductive_heads(support: Floats, labels: Indices, queries: Floats) -> list[Indices]:
    """Return the classes of `queries` by cosine prototypes, and by balanced logistic regression."""
    classes = np.unique(labels)
    prototypes = normalize_vectors(np.stack([support[labels == label].mean(0) for label in classes]))
    nearest_classes = classes[(queries @ prototypes.T).argmax(1)]
    if len(classes) == 1:
        return [nearest_classes, nearest_classes]
    return [nearest_classes, _create_logistic_regression().fit(support, labels).predict(queries)]


def build_label_spreading(pool_vectors: Floats, queries: Floats) -> Callable[[Indices, Indices], Indices]:
    """Return a function from labelled rows and their labels to the classes of `queries`.

    The labels spread over a 10-nearest-neighbour graph that contains the pool and the queries.
    """
    vectors = np.concatenate([pool_vectors, queries])
    directed_edges = kneighbors_graph(vectors, min(10, len(vectors) - 1)).toarray()
    edges = np.maximum(directed_edges, directed_edges.T)
    scale = edges.sum(1) ** -0.5
    propagation = np.linalg.inv(np.eye(len(vectors)) - 0.9 * scale[:, None] * edges * scale)[
        len(pool_vectors) :
    ]

    def predict_classes(labelled_rows: Indices, labels: Indices) -> Indices:
        one_hot = labels[:, None] == (classes := np.unique(labels))
        predictions: Indices = classes[(propagation[:, labelled_rows] @ (one_hot / one_hot.sum(0))).argmax(1)]
        return predictions

    return predict_classes


def predict_with_margins(support: Floats, labels: Indices, queries: Floats) -> tuple[Indices, Floats]:
    """Return each query's class by logistic regression, and the difference of its top two probabilities.

    The margins are 0 if `labels` has fewer than two classes.
    """
    if len(classes := np.unique(labels)) < 2:
        return np.full(len(queries), labels.max(initial=0)), np.zeros(len(queries), np.float32)
    probabilities = _create_logistic_regression().fit(support, labels).predict_proba(queries)
    second_highest, highest = np.sort(probabilities)[:, -2:].T
    return classes[probabilities.argmax(1)], highest - second_highest


def compute_target_scores(support: Floats, is_target: Mask, queries: Floats) -> Floats:
    """Return logistic regression's scores, or the similarity to the mean if `support` has no negative."""
    if is_target.all():
        return queries @ normalize_vectors(support.mean(0))
    scores: Floats = _create_logistic_regression().fit(support, is_target).decision_function(queries)
    return scores


def _create_logistic_regression() -> Any:
    return LogisticRegression(C=100, class_weight="balanced", max_iter=1000)
