"""Measure the answers that label 80, 90 and 95% of a camera trap's frames rightly, by frame and by burst."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.common import DataDirectory, PositiveCount, load_or_compute, print_table, run_benchmark
from sdk.client import Client
from sdk.core.arrays import Floats
from serving.local import LocalClient

_TARGETS = 0.8, 0.9, 0.95
_BATCH_SIZE = 10


class Frame(NamedTuple):
    id: str
    label: str
    burst: str
    vector: Floats


def count_answers(
    client: Client, frames: Sequence[Frame], *, is_grouped: bool, declares_names: bool = False
) -> list[float]:
    """Return the answer count at which the accuracy first reaches each target, by interpolation."""
    pool, truth = client.pool("bursts"), {frame.id: frame.label for frame in frames}
    metadata = {frame.id: {"burst": frame.burst} for frame in frames}
    pool.add({frame.id: frame.vector for frame in frames}, space=client.space, metadata=metadata)
    pool.set_group_key("burst" if is_grouped else None)
    pool.set_classes(set(truth.values()) if declares_names else [])
    accuracies = [0.0]
    while accuracies[-1] < _TARGETS[-1]:
        pool.set_labels({pick.id: truth[pick.id] for pick in pool.select_next(_BATCH_SIZE)})
        results = pool.labels() | {prediction.id: prediction.label for prediction in pool.classify()}
        accuracies.append(float(np.mean([results[item_id] == label for item_id, label in truth.items()])))
    pool.delete(force=True)
    ends = (next(n for n, accuracy in enumerate(accuracies) if accuracy >= target) for target in _TARGETS)
    return [
        _BATCH_SIZE * float(np.interp(target, accuracies[end - 1 : end + 1], [end - 1, end]))
        for target, end in zip(_TARGETS, ends, strict=True)
    ]


def average_bursts(frames: Sequence[Frame]) -> list[Frame]:
    """Give each frame the mean embedding of its burst, which leaves the service nothing to weight."""
    means = {
        burst: np.mean([frame.vector for frame in frames if frame.burst == burst], 0)
        for burst in {frame.burst for frame in frames}
    }
    return [frame._replace(vector=means[frame.burst]) for frame in frames]


def main(*, data_directory: DataDirectory, runs: PositiveCount = 4) -> None:
    """Print the answer counts on the whole set, and their means over runs that each omit a few bursts.

    Args:
        runs: The number of runs. The first is on the whole set, and the others omit 2% of the bursts.
    """
    directory = data_directory / "bursts/karoo"
    with (directory / "metadata.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    bursts, results = sorted({row["sequence"] for row in rows}), dict[str, list[list[float]]]()
    with LocalClient() as client:
        paths = [directory / "images" / row["id"] for row in rows]
        vectors = load_or_compute(f"embeddings/karoo-{client.space}", lambda: client.embed(paths))
        all_frames = [
            Frame(r["id"], r["label"], r["sequence"], v) for r, v in zip(rows, vectors, strict=True)
        ]
        for seed in range(runs):
            omitted = set(np.random.default_rng(seed).permutation(bursts)[: len(bursts) // 50 * bool(seed)])
            frames = [frame for frame in all_frames if frame.burst not in omitted]
            run = {
                "By frame": count_answers(client, frames, is_grouped=False),
                "By burst, frames averaged": count_answers(client, average_bursts(frames), is_grouped=True),
                "By burst": count_answers(client, frames, is_grouped=True),
                "By burst, with names": count_answers(client, frames, is_grouped=True, declares_names=True),
            }
            for name, counts in run.items():
                results.setdefault(name, []).append(counts)
    table = [
        [
            name,
            *(" / ".join(f"{count:.0f}" for count in counts) for counts in (values[0], np.mean(values, 0))),
        ]
        for name, values in results.items()
    ]
    print_table("Answers to 80 / 90 / 95%", ["", "Whole set", f"Mean of {runs} runs"], table)


if __name__ == "__main__":
    run_benchmark(main)
