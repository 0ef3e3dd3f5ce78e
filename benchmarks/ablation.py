"""Measure what each trained part of the default model contributes, by leaving it out.

This runs in torch, since the service has only the complete model. The other parts are not trained again.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.common import DataDirectory, NameList, PositiveCount, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.finding import BATCH_SIZE, count_wasted_labels
from benchmarks.policy import format_saving, load_whole_sets, measure_curve, sample_pools
from benchmarks.protocol import (
    generate_rare_class_pools,
    interpolate_labels_to_targets,
    list_whole_job_label_counts,
)
from sdk.core.arrays import Floats, Indices, Mask
from sdk.data.tasks import LabelledEmbeddings
from sdk.models.adaptive.ensemble import EnsembleContext, EnsembleEvidence, EnsembleLogits
from sdk.models.adaptive.geometry import PROXIMITY_WIDTH, standardize_embeddings
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.retrieval import RetrievalFeatures, compute_retrieval_features, fit_retrieval
from sdk.models.layers import normalize_last_axis
from sdk.selection.sampling import MAX_LANDMARKS
from sdk.training.meta.simulation import create_policy_strategy
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from sdk.utils.statistics import MeanEstimate

_SETS = "field/blood", "field/scenes", "field/solar", "field/textures"
_FIRST_ROUND_COUNT = 4  # 10 to 40 labels


class FixedCombiner(nn.Module):
    """Sums the classifiers' log-probabilities with fixed weights, and keeps the few-shot head's novelty."""

    def __init__(self, classifier_weights: Tensor) -> None:
        super().__init__()
        self._weights = classifier_weights

    def forward(self, evidence: EnsembleEvidence, context: EnsembleContext) -> EnsembleLogits:
        logits = evidence.log_probabilities @ self._weights
        novelty = 3 * evidence.image_features[:, PROXIMITY_WIDTH]
        return EnsembleLogits(logits + context.class_features[:, -1], logits, novelty, novelty)


def create_ablated_models(model: AdaptiveModel) -> dict[str, AdaptiveModel]:
    few_shot, ungated, single_round = (deepcopy(model) for _ in range(3))
    few_shot.ensemble = None
    assert ungated.ensemble
    ungated.ensemble.combiners = nn.ModuleList(
        FixedCombiner(combiner.get_parameter("classifier_weights")) for combiner in ungated.ensemble.combiners
    )
    del single_round.head.classifiers[1:-1]
    return {
        "The ensemble": few_shot,
        "The ensemble's gating networks": ungated,
        "Two of the three rounds of refinement": single_round,
    }


def measure_jobs(model: AdaptiveModel, pools: list[LabelledEmbeddings]) -> Floats:
    """Return the accuracy at 10 to 40 labels and the log label count to the targets, of shape (2, pools)."""
    metrics = []
    for pool in pools:
        curve = measure_curve(model, pool, create_policy_strategy(model.policy))
        label_counts = interpolate_labels_to_targets(list_whole_job_label_counts(len(pool.labels)), curve)
        metrics.append([100 * curve[:_FIRST_ROUND_COUNT].mean(), np.log(label_counts).mean()])
    return np.array(metrics, np.float32).T


@torch.no_grad()
def measure_search(model: AdaptiveModel, embeddings: Floats, is_target: Mask) -> list[Floats]:
    """Return the labels that a search wastes with the finder's network, and with its ridge score alone."""
    images = torch.from_numpy(embeddings)
    pool, _ = model.geometry.encode_pool(
        images[np.random.default_rng(0).permutation(len(images))[:MAX_LANDMARKS]]
    )
    points = normalize_last_axis(standardize_embeddings(pool, images))

    def select_batch(score: Callable[[RetrievalFeatures], Tensor], labelled_rows: Indices) -> Indices:
        fit = fit_retrieval(
            pool, points[:, labelled_rows], torch.from_numpy(is_target[labelled_rows]).float()
        )
        scores = score(compute_retrieval_features(fit, points)).numpy()
        scores[labelled_rows] = -np.inf
        return np.argsort(-scores)[:BATCH_SIZE]

    assert model.finder
    scorers: list[Callable[[RetrievalFeatures], Tensor]] = [model.finder, lambda f: f.joint[:, 0]]
    return [count_wasted_labels(is_target, partial(select_batch, score)) for score in scorers]


def main(*, data_directory: DataDirectory, sets: NameList = _SETS, runs: PositiveCount = 2) -> None:
    """Print the gain of the complete model over each ablated one.

    Args:
        sets: The image sets, relative to --data.
        runs: The number of pools sampled from each set.
    """
    whole_sets = load_whole_sets([FieldSet.from_directory(data_directory / name) for name in sets])
    model = TrainingRun.open(SHIPPED_RUN_DIRECTORY).load_adaptive_model(whole_sets[0].embeddings.shape[1])
    pools = sample_pools(whole_sets, runs)
    complete_metrics, rows = measure_jobs(model, pools), []
    for name, ablated in create_ablated_models(model).items():
        gain, log_ratio = map(MeanEstimate.from_samples, complete_metrics - measure_jobs(ablated, pools))
        rows.append([name, f"{gain:+.2f}", format_saving(log_ratio)])
    wasted_counts = np.log(
        [
            measure_search(model, whole_set.embeddings[pool_rows], is_target)
            for whole_set in whole_sets
            for pool_rows, is_target in generate_rare_class_pools(whole_set.labels, example_count=1)
        ]
    )
    rows.append(
        ["The finder's network", "", format_saving(MeanEstimate.from_samples(wasted_counts @ [1, -1]))]
    )
    title = f"{len(pools)} jobs and {len(wasted_counts)} searches, with paired 95% intervals"
    print_table(title, ["Part", "Points that it adds at 10 to 40 labels", "Its saving"], rows)


if __name__ == "__main__":
    run_benchmark(main)
