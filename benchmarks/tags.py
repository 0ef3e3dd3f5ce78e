"""Measure the mean average precision of tags against the number of whole answers, for fewpick and the peers.

Each run takes nine tenths of a set, and buys 20 answers at a time. The peers fit one balanced logistic
regression for each tag, on DINOv2's class token or on CLIP.
"""

import warnings
from collections.abc import Iterator
from itertools import compress

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks import peers
from benchmarks.common import DataDirectory, NameList, PositiveCount, print_table, run_benchmark
from benchmarks.protocol import compute_label_saving
from benchmarks.tag_sets import TagSet
from sdk.client import Client
from sdk.core.arrays import Floats, Indices, Mask
from serving.local import LocalClient

_ANSWER_COUNTS = 20, 40, 80, 160, 320
_BATCH_SIZE = 20
_PEER_STRATEGIES = "Random", "MaxHerding", "MaxHerding, then uncertainty"
_CALIBRATION_BINS = 10

Round = tuple[Indices, Floats]  # the answered rows, and every row's scores (rows, tags)


def iter_fewpick_rounds(client: Client, vectors: Floats, truth: Mask, tags: list[str]) -> Iterator[Round]:
    pool, answered = client.pool("tags", multi_label=True), list[int]()
    pool.add_embeddings([str(row) for row in range(len(vectors))], vectors, space=client.space)
    while len(answered) < _ANSWER_COUNTS[-2]:
        rows = [int(pick.id) for pick in pool.select_next(_BATCH_SIZE)]
        pool.set_labels({str(row): compress(tags, truth[row]) for row in rows})
        if len(answered := answered + rows) in _ANSWER_COUNTS:
            scores = np.zeros(truth.shape, np.float32)
            for prediction in pool.classify():
                probabilities = prediction.probabilities
                scores[int(prediction.id)] = [probabilities.get(tag, 0) for tag in tags]
            yield np.array(answered), scores
    pool.delete(force=True)


def iter_peer_rounds(strategy: str, vectors: Floats, truth: Mask, seed: int) -> Iterator[Round]:
    selector = peers.create_selector(strategy.partition(",")[0], vectors, 1, seed)
    answered, scores = np.empty(0, np.int64), np.zeros(truth.shape, np.float32)
    uses_uncertainty = strategy.endswith("uncertainty")
    while len(answered) < _ANSWER_COUNTS[-1]:
        if uses_uncertainty and len(answered):
            uncertainties = (1 / (1 + np.exp(np.abs(scores)))).sum(1)
            uncertainties[answered] = -1
            rows = np.argsort(-uncertainties)[:_BATCH_SIZE]
        else:
            rows = selector.select_batch(answered, np.zeros_like(answered), _BATCH_SIZE)
        answered = np.concatenate([answered, rows])
        if uses_uncertainty or len(answered) in _ANSWER_COUNTS:
            scores = np.full(truth.shape, -20, np.float32)  # for a tag with no example
            for column in np.flatnonzero(truth[answered].any(0)):
                scores[:, column] = peers.compute_target_scores(
                    vectors[answered], truth[answered, column], vectors
                )
        if len(answered) in _ANSWER_COUNTS:
            yield answered, scores


def measure_round(truth: Mask, answered: Indices, scores: Floats) -> tuple[float, float]:
    """Return the mean average precision on the unanswered rows, and the calibration error."""
    truth, scores = np.delete(truth, answered, 0), np.delete(scores, answered, 0)
    bins = (scores * _CALIBRATION_BINS).astype(int).clip(0, _CALIBRATION_BINS - 1).ravel()
    calibration_error = np.abs(np.bincount(bins, (scores - truth).ravel())).sum() / truth.size
    return average_precision_score(truth[:, truth.any(0)], scores[:, truth.any(0)]), calibration_error


def measure_set(client: Client, tag_set: TagSet, run_count: int) -> None:
    vectors, model = tag_set.load_vectors(client), client.model()
    # The first view is DINOv2's class token.
    peer_vectors = {
        "DINOv2": vectors[:, : model.embedding_width // model.views],
        "CLIP": tag_set.load_clip_vectors(),
    }
    numbered_tags = [f"type {index}" for index in range(len(tag_set.tags))]
    results = dict[str, list[list[tuple[float, float]]]]()
    for seed in range(run_count):
        rows = np.random.default_rng(seed).permutation(len(vectors))[: len(vectors) * 9 // 10]
        truth = tag_set.truth[rows]
        runs = {
            name: iter_fewpick_rounds(client, vectors[rows], truth, tags)
            for name, tags in (("fewpick", tag_set.tags), ("fewpick, with meaningless names", numbered_tags))
        } | {
            f"{strategy} on {encoder}": iter_peer_rounds(strategy, encoded[rows], truth, seed)
            for encoder, encoded in peer_vectors.items()
            for strategy in _PEER_STRATEGIES
        }
        for name, rounds in runs.items():
            results.setdefault(name, []).append([measure_round(truth, *entry) for entry in rounds])
    means = {name: np.mean(values, 0).T for name, values in results.items()}
    own = {name: values for name, values in means.items() if name.startswith("fewpick")}
    best_peer = np.max([values[0] for name, values in means.items() if name not in own], 0)
    table = [[name, *(f"{100 * value:.1f}" for value in values[0])] for name, values in means.items()]
    for name, (precisions, calibration_errors) in own.items():
        savings = (
            compute_label_saving(_ANSWER_COUNTS, best_peer, precision, count)
            for precision, count in zip(precisions, _ANSWER_COUNTS, strict=False)
        )
        table.append(
            [f"Saving of {name}", *(f"{'>' * is_bound}{saving:.2f}" for saving, is_bound in savings)]
        )
        table.append([f"Calibration error of {name}", *(f"{error:.3f}" for error in calibration_errors)])
    header = ["Answers", *_ANSWER_COUNTS]
    print_table(tag_set.name, header, [row + [""] * (len(header) - len(row)) for row in table])


def main(
    *, data_directory: DataDirectory, mosaics: NameList = ("field/cifar100",), runs: PositiveCount = 3
) -> None:
    """Print a table for the land-use tags, and one for each set of mosaics.

    Args:
        mosaics: The single-label sets to compose mosaics of.
        runs: The number of subsamples of each set.
    """
    land_use = TagSet.from_table(data_directory / "tags/land-use.csv", data_directory / "practice/land-use")
    warnings.simplefilter("ignore", FutureWarning)
    with LocalClient() as client:
        for tag_set in (land_use, *(TagSet.from_mosaics(data_directory / name) for name in mosaics)):
            measure_set(client, tag_set, runs)


if __name__ == "__main__":
    run_benchmark(main)
