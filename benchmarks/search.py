"""Time searches by phrase and by embedding in large pools, beside a scan of vectors that are in memory."""

import statistics
from functools import partial

import numpy as np

from benchmarks.common import PositiveCount, measure_seconds, print_table, run_benchmark
from benchmarks.scale import add_clusters
from sdk.client import Client
from serving.rpc.launch import launch_server

_PHRASES = "a lion at night", "a bottle on its side", "rust", "two people on a bridge", "a cracked screen"
_COUNT = 20


def measure_pool(client: Client, size: int) -> list[str]:
    """Return one table row. Each phrase is new to the server, so its time includes the text encoder's."""
    pool, model = client.pool(str(size)), client.model()
    add_clusters(pool, np.arange(size) % 20, model.embedding_width, model.space)
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((len(_PHRASES), model.embedding_width), np.float32)
    matrix = rng.random((size, model.embedding_width // model.views), np.float32)

    def scan_matrix() -> None:
        np.argpartition(matrix @ matrix[0], -_COUNT)

    first_seconds = measure_seconds(partial(pool.search, "a first phrase", _COUNT))
    pool.search(queries[0], space=model.space)
    groups = (
        [partial(pool.search, f"{phrase} {size}", _COUNT) for phrase in _PHRASES],
        [partial(pool.search, query, _COUNT, space=model.space) for query in queries],
        [scan_matrix] * len(_PHRASES),
    )
    medians = [statistics.median(map(measure_seconds, calls)) for calls in groups]
    pool.delete()
    return [f"{size:,}", f"{first_seconds:.1f}", *(f"{1000 * seconds:.0f}" for seconds in medians)]


def main(*sizes: PositiveCount) -> None:
    """Print the times for each pool size.

    Args:
        sizes: The pool sizes; by default 100,000 and a million, which takes 9 GB.
    """
    with launch_server() as server, Client(server.address, progress=False) as client:
        rows = [measure_pool(client, size) for size in sizes or (100_000, 1_000_000)]
    print_table(
        "Search", ["Pool", "First search, s", "By phrase, ms", "By embedding, ms", "NumPy scan, ms"], rows
    )


if __name__ == "__main__":
    run_benchmark(main)
