"""Measure a round of ten picks and their answers with tags and with a filter, each beside a plain round.

The rounds of the large pool alternate, so every filtered one finds new labels outside its filter and selects
its landmarks again. That is its slowest case.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.common import PositiveCount, measure_interleaved_durations, print_table, run_benchmark
from benchmarks.synthetic import generate_clusters
from sdk.client import Pool
from sdk.core.arrays import Indices
from serving.local import LocalClient

_CLASS_COUNT, _TAG_COUNT, _SITE_COUNT = 20, 100, 50
_INITIAL_LABEL_COUNT, _TAG_POOL_SIZE = 100, 5000


def fill_pool(pool: Pool, classes: Indices, width: int, space: str | None) -> None:
    ids = iter(range(len(classes)))
    for vectors in generate_clusters(classes, width, 2):
        metadata = {str(index): {"site": index % _SITE_COUNT} for _, index in zip(vectors, ids, strict=False)}
        pool.add_embeddings(list(metadata), vectors, space=space, metadata=metadata)


def create_round(
    pool: Pool, get_answer: Callable[[int], str | Iterable[str]], get_filter: Callable[[], Any] = dict
) -> Callable[[], None]:
    def run_round() -> None:
        pool.set_labels(
            {pick.id: get_answer(int(pick.id)) for pick in pool.select_next(10, where=get_filter())}
        )

    pool.set_labels({str(index): get_answer(index) for index in range(_INITIAL_LABEL_COUNT)})
    run_round()
    return run_round


def main(*, size: PositiveCount = 1_000_000, width: PositiveCount = 384, rounds: PositiveCount = 7) -> None:
    """Print the median seconds of each kind of round.

    Args:
        size: The number of items in the filtered pool.
        width: The number of values in each of its embeddings.
        rounds: The number of timed rounds of each kind.
    """
    rng, sites = np.random.default_rng(0), count()
    classes, has_tag = (
        rng.integers(_CLASS_COUNT, size=max(size, _TAG_POOL_SIZE)),
        rng.random((_CLASS_COUNT, _TAG_COUNT)) < 0.2,
    )

    def get_label(index: int) -> str:
        return str(classes[index])

    with TemporaryDirectory() as directory, LocalClient(data=directory, progress=False) as client:
        single, tags, large = (
            client.pool("single"),
            client.pool("tags", multi_label=True),
            client.pool("large"),
        )
        for pool in (single, tags):
            fill_pool(pool, classes[:_TAG_POOL_SIZE], client.model().embedding_width, client.space)
        fill_pool(large, classes[:size], width, None)
        create_large_round = partial(create_round, large, get_label)
        comparisons = {
            f"{_TAG_POOL_SIZE:,} default embeddings": {
                f"{_CLASS_COUNT} classes": create_round(single, get_label),
                f"{_TAG_COUNT} tags": create_round(
                    tags, lambda i: map(str, np.flatnonzero(has_tag[classes[i]]))
                ),
            },
            f"{size:,} embeddings of {width} values": {
                "No filter": create_large_round(),
                "A filter that keeps 2%": create_large_round(lambda: {"site": 0}),
                "A filter that keeps 50%": create_large_round(lambda: {"site": {"lt": _SITE_COUNT // 2}}),
                "A new filter in each round": create_large_round(lambda: {"site": next(sites) % _SITE_COUNT}),
            },
        }
        for title, functions in comparisons.items():
            seconds = measure_interleaved_durations(functions, rounds)
            plain = next(iter(seconds.values()))
            table = [[name, f"{value:.2f}", f"{value / plain:.2f}"] for name, value in seconds.items()]
            print_table(title, ["Round", "Seconds", "Ratio"], table)


if __name__ == "__main__":
    run_benchmark(main)
