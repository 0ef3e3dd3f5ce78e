"""A disk cache of quantised and optimised graphs, since building them dominates start-up time."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec
import platformdirs

import serving.inference
from sdk.bundle.manifest import Bundle
from serving.cache.disk_cache import DiskCache, compute_cache_key

_MAX_CACHE_BYTES = 512 * 2**20
_RANGES_DIRECTORY = Path(__file__).with_name("ranges")
_SOURCE_DIRECTORY = Path(serving.inference.__file__).parent


def get_ranges_path(bundle: Bundle) -> Path:
    """Return the path of the calibration file, which holds one (3, channels) array for each linear layer."""
    return _RANGES_DIRECTORY / f"{bundle.manifest.space}.npz"


def open_graph_cache() -> DiskCache:
    return DiskCache(platformdirs.user_cache_path("fewpick") / "graphs.sqlite", _MAX_CACHE_BYTES)


def get_or_build_graph(key: bytes, build_graph: Callable[[], bytes]) -> bytes:
    """Return the serialised graph that is cached under `key`. On a miss, build and store it."""
    cache = open_graph_cache()
    if not (graph := cache.get([key]).get(key)):
        cache.put({key: (graph := build_graph())})
    return graph


def compute_backbone_key(bundle: Bundle, variant: str) -> bytes:
    """Return the cache key of an artefact that is derived from `bundle`'s backbone.

    The key covers the graph file, its weights and ranges, the backbone's specification, and the source of
    `serving.inference` with its subpackages, which holds all the code that transforms the graph.
    `variant` must name every other input, such as the quantisation parameters and the runtime's version.
    """
    manifest = bundle.manifest
    inputs = {
        "graph": manifest.files["backbone.onnx"],
        "weights": manifest.hub_weights,
        "ranges": path.read_bytes() if (path := get_ranges_path(bundle)).is_file() else b"",
        "specification": manifest.backbone,
        "source": [
            hashlib.sha256(file.read_bytes()).digest() for file in sorted(_SOURCE_DIRECTORY.rglob("*.py"))
        ],
    }
    return compute_cache_key(variant, msgspec.json.encode(inputs))
