"""Lazily created sessions for a bundle's heads and policies."""

from collections.abc import Iterator, Mapping
from functools import cache, partial

from sdk.bundle.manifest import Bundle
from sdk.core.errors import BundleError
from sdk.utils.cpus import count_available_cpus
from serving.cache.disk_cache import compute_cache_key
from serving.inference.optimization.graph_cache import get_or_build_graph
from serving.inference.sessions import ONNXRUNTIME_VERSION, Session, optimize_graph

_MAX_THREAD_COUNT = 8  # these graphs' matrices are too small to use more threads


class BundleSessions(Mapping[str, Session]):
    """A mapping from the name of each graph in a bundle, except the backbone, to its session.

    The files are read at construction. A session is created on first access, since a command uses few
    of them. `dict(mapping)` creates them all.
    """

    def __init__(self, bundle: Bundle) -> None:
        if (runtime := bundle.manifest.runtime) != "onnx":
            raise BundleError(f"{bundle.directory} is a {runtime} bundle; the server runs ONNX")
        thread_count = min(count_available_cpus(), _MAX_THREAD_COUNT)
        self._factories = {
            name: cache(partial(_create_session, bundle.get_path(f"{name}.onnx").read_bytes(), thread_count))
            for name in bundle.manifest.signatures.keys() - {"backbone"}
        }

    def __getitem__(self, name: str) -> Session:
        return self._factories[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._factories  # Mapping.__contains__ would create the session

    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)

    def __len__(self) -> int:
        return len(self._factories)


def _create_session(graph: bytes, thread_count: int) -> Session:
    key = compute_cache_key(f"optimised by {ONNXRUNTIME_VERSION}", graph)
    try:
        optimized_graph = get_or_build_graph(key, partial(optimize_graph, graph))
    except Exception:  # optimize_graph writes a temporary file, and pools must stay readable on a full disk
        return Session(graph, thread_count=thread_count)
    return Session(optimized_graph, thread_count=thread_count, is_optimized=True)
