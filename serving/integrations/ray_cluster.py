"""Embedding of images on a Ray cluster, with the decoder and runtime that the server uses."""

import logging
import os
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # read when Ray loads

import numpy as np
import ray

from sdk.client.vectors import EmbeddingArray, get_digest
from sdk.core.errors import PreconditionError
from sdk.imaging.levels import Levels
from sdk.imaging.regions import parse_item_id
from serving.cache.disk_cache import DiskCache
from serving.jobs.embeddings import iter_embeddings, log_failures, read_digests
from serving.local import LocalClient
from serving.sources.image_source import ImageSource

_IMAGES_PER_TASK = 64


class RayEmbeddingActor:
    """Embeds batches with a model that it loads once. Each node reads the images, or the bucket, itself."""

    def __init__(self, model: Path | None, backbone: str | None, device: str, levels: Levels) -> None:
        self._client = LocalClient(model=model, backbone=backbone, device=device, progress=False)
        self._levels, self._cache = levels, DiskCache.open_user_cache()

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        ids, failures = batch["id"].tolist(), dict[str, str]()
        paths = {parse_item_id(i)[0]: pickle.loads(path) for i, path in zip(ids, batch["path"], strict=True)}
        image_source = ImageSource(paths, self._levels)
        digests = read_digests(ids, image_source, self._cache, defer_downloads=True, failures=failures)
        vectors = dict(iter_embeddings(self._client, digests, image_source, self._cache, failures=failures))
        return {
            "id": ids,
            "embedding": [vectors[i].tobytes() if i in vectors else b"" for i in ids],
            "digest": [get_digest(vectors.get(i)).hex() for i in ids],
            "cause": [failures.get(i, "") for i in ids],
        }


def embed_images_on_ray(
    image_paths: Mapping[str, Path],
    levels: Levels,
    address: str,
    model: Path | None,
    backbone: str | None,
    device: str,
) -> Iterator[tuple[str, EmbeddingArray]]:
    """Yield each readable item's embedding, from the Ray cluster at `address`.

    There is one actor per GPU or, with no GPU, per node. Ray restarts an actor that fails.
    """
    try:
        ray.init(
            address, include_dashboard=False if address == "local" else None, logging_level=logging.WARNING
        )
    except ConnectionError:
        raise PreconditionError(f"no Ray cluster at {address!r}; start one, or use --ray local") from None
    gpu_count = int(ray.cluster_resources().get("GPU", 0)) if device != "cpu" else 0
    node_count = sum(bool(node["Alive"] and node["Resources"].get("CPU")) for node in ray.nodes())
    rows = [{"id": image_id, "path": pickle.dumps(path.absolute())} for image_id, path in image_paths.items()]
    embedded = ray.data.from_items(rows, override_num_blocks=-(-len(rows) // _IMAGES_PER_TASK)).map_batches(
        RayEmbeddingActor,
        fn_constructor_args=(model and model.absolute(), backbone, device, levels),
        batch_size=_IMAGES_PER_TASK,
        compute=ray.data.ActorPoolStrategy(size=gpu_count or node_count),
        num_gpus=min(gpu_count, 1),
        scheduling_strategy="SPREAD",
    )
    for row in embedded.iter_rows():
        if row["cause"]:
            log_failures({row["id"]: row["cause"]})
        else:
            yield (
                row["id"],
                EmbeddingArray.from_vectors(
                    np.frombuffer(row["embedding"], "<f4"), bytes.fromhex(row["digest"]), levels
                ),
            )
