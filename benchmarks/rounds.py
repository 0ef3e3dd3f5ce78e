"""Time a round, which selects and labels 10 items, against scikit-activeml on embeddings of width 384."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.common import measure_interleaved_durations, print_table, run_benchmark
from benchmarks.synthetic import generate_clusters, run_labelling_round
from sdk.core.arrays import Floats, Indices
from serving.local import LocalClient

_CLASS_COUNT = 20
_LOW_BUDGET_STRATEGIES = ("TypiClust", "MaxHerding", "DropQuery", "ProbCover")


def create_peer_round(strategy_name: str, vectors: Floats, labels: Indices) -> Callable[[], None]:
    """Return a function that selects and labels 10 more rows on each call."""
    selector = peers.ActiveMlSelector(strategy_name, vectors, _CLASS_COUNT, seed=0)
    rows = list[int]()
    return lambda: rows.extend(selector.select_batch(np.array(rows, np.int64), labels[rows], 10))


def main() -> None:
    rows = []
    with (
        LocalClient(progress=False) as client,
        warnings.catch_warnings(action="ignore"),
    ):
        for pool_size in (100, 1_000, 10_000):
            labels = np.arange(pool_size) % _CLASS_COUNT
            vectors = next(generate_clusters(labels, 384, spread=2))
            pool = client.pool(str(pool_size))
            pool.add_embeddings(list(map(str, range(pool_size))), vectors)
            functions: dict[str, Callable[[], object]] = {
                "fewpick": partial(run_labelling_round, pool, labels),
                **{name: create_peer_round(name, vectors, labels) for name in _LOW_BUDGET_STRATEGIES},
            }
            for phase, round_count in (("first call", 1), ("round", 5)):
                durations = measure_interleaved_durations(functions, round_count)
                fewpick_seconds, fastest_peer = (
                    durations.pop("fewpick"),
                    min(durations, key=durations.__getitem__),
                )
                rows.append(
                    [
                        f"{pool_size:,}, {phase}",
                        f"{1000 * fewpick_seconds:.0f}",
                        f"{1000 * durations[fastest_peer]:.0f} ({fastest_peer})",
                        f"{durations[fastest_peer] / fewpick_seconds:.1f}",
                    ]
                )
    print_table(
        "Milliseconds", ["Pool", "fewpick, through LocalClient", "Fastest low-budget peer", "Ratio"], rows
    )


if __name__ == "__main__":
    run_benchmark(main)
