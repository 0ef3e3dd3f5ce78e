"""Compare the learned selection policy with heuristic scores over whole jobs, using the same head.

This runs in torch, since the service has no heuristic strategy for the default head.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DataDirectory, PositiveCount, print_table, run_benchmark
from benchmarks.field import FieldSet, list_field_sets
from benchmarks.protocol import TARGET_ACCURACIES, interpolate_labels_to_targets, list_whole_job_label_counts
from sdk.core.arrays import Floats
from sdk.data.tasks import LabelledEmbeddings, LabellingTask
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.adaptive.policy import CandidateGraph
from sdk.training.meta.simulation import (
    JobSimulation,
    ScoringStrategy,
    create_margin_scorer,
    create_policy_strategy,
    create_variance_scorer,
)
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from sdk.utils.cpus import count_available_cpus
from sdk.utils.statistics import MeanEstimate
from serving.local import LocalClient

_MAX_POOL_SIZE = 1500  # a smaller set contributes 90% of its images
_MARGIN_WEIGHTS = (0.25, 0.5, 0.8)


def create_blended_strategy(margin_weight: float) -> ScoringStrategy:
    """Return a strategy that interpolates between the normalised variance-reduction and margin scores."""

    def create_scorer(graph: CandidateGraph) -> Callable[[Tensor], Tensor]:
        def score_candidates(chosen: Tensor) -> Tensor:
            variance, margin = create_variance_scorer(graph)(chosen), create_margin_scorer(graph)(chosen)
            return torch.lerp(variance / variance.max(), margin / margin.max(), margin_weight)

        return score_candidates

    return create_scorer


@torch.no_grad()
def measure_curve(model: AdaptiveModel, pool: LabelledEmbeddings, strategy: ScoringStrategy | None) -> Floats:
    """Return the whole pool's accuracy at each label count. `strategy=None` samples the smallest margins."""
    torch.set_flush_denormal(True)
    job, rng = (
        JobSimulation(model, LabellingTask(pool, pool[np.arange(1)], pool.labels, ())),
        np.random.default_rng(0),
    )
    label_counts = list_whole_job_label_counts(job.pool_size)
    state, accuracies = job.fit_and_predict(), np.ones(len(label_counts), np.float32)
    for step, label_count in enumerate(label_counts):
        batch_size = label_count - len(job.labelled_rows)
        if strategy:
            job.label_batch(state, strategy, batch_size, rng)
        else:
            top_two = (
                torch.nn.functional.pad(state.pool_prior_probabilities[state.unlabelled_rows, 1:], (0, 2))
                .topk(2)
                .values
            )
            job.label_rows(state.unlabelled_rows[top_two.diff()[:, 0].argsort(descending=True)[:batch_size]])
        state = job.fit_and_predict()
        correct_count = (
            job.match_correct_rows(state, state.pool_prior_probabilities)[state.unlabelled_rows].sum().item()
        )
        accuracies[step:] = (correct_count + label_count) / job.pool_size
        if accuracies[step] >= TARGET_ACCURACIES[-1]:
            break
    return accuracies


def load_whole_sets(field_sets: list[FieldSet]) -> list[LabelledEmbeddings]:
    """Return the default backbone's embeddings of each of `field_sets`."""
    with LocalClient() as client:
        return [
            LabelledEmbeddings(
                field_set.load_vectors(client).reshape(
                    len(field_set.images.labels), client.model().views, -1
                ),
                field_set.images.labels,
            )
            for field_set in field_sets
        ]


def sample_pools(whole_sets: list[LabelledEmbeddings], run_count: int) -> list[LabelledEmbeddings]:
    return [
        whole_set[np.random.default_rng(seed).permutation(size)[: min(_MAX_POOL_SIZE, size * 9 // 10)]]
        for whole_set, size in ((whole_set, len(whole_set.labels)) for whole_set in whole_sets)
        for seed in range(run_count)
    ]


def format_saving(log_ratio: MeanEstimate) -> str:
    """Format the saving and its interval, given the log of the inverse ratio of label counts."""
    saving, factor = np.exp(-log_ratio.mean), np.exp(log_ratio.margin)
    return f"{saving:.2f} ({saving / factor:.2f} to {saving * factor:.2f})"


def compare_strategies(model: AdaptiveModel, pools: list[LabelledEmbeddings]) -> None:
    (unblended_policy := deepcopy(model.policy)).blend_weight.zero_()
    strategies = {
        "Shipped policy": create_policy_strategy(model.policy),
        "Its network alone": create_policy_strategy(unblended_policy),
        "Variance reduction": create_variance_scorer,
        "Margins": None,
    }
    strategies |= {
        f"Blend, {weight:.0%} margins": create_blended_strategy(weight) for weight in _MARGIN_WEIGHTS
    }
    label_counts = [list_whole_job_label_counts(len(pool.labels)) for pool in pools]
    metrics_by_strategy = {}  # (2, pools): the mean accuracy, and the mean log label count to the targets
    with ThreadPoolExecutor(
        count_available_cpus(), initializer=partial(torch.set_num_threads, 1)
    ) as executor:
        for name, strategy in strategies.items():
            curves = list(executor.map(partial(measure_curve, model, strategy=strategy), pools))
            log_labels = np.log(
                list(map(interpolate_labels_to_targets, label_counts, curves, strict=True))
            ).mean(1)
            metrics_by_strategy[name] = np.array([[100 * curve.mean() for curve in curves], log_labels])
    rows = []
    for name, metrics in metrics_by_strategy.items():
        gain, log_ratio = map(MeanEstimate.from_samples, metrics_by_strategy["Shipped policy"] - metrics)
        paired_cells = [f"{gain:+.2f}", format_saving(log_ratio)] if gain.margin else ["", ""]
        rows.append([name, f"{metrics[0].mean():.2f}", *paired_cells])
    header = [
        "Strategy",
        "Mean accuracy over the job",
        "The policy's points over it",
        "Its saving to 95, 98 and 99%",
    ]
    print_table(f"{len(pools)} jobs, with paired 95% intervals", header, rows)


def main(*, data_directory: DataDirectory, runs: PositiveCount = 1) -> None:
    """Run every strategy on pools from the sets in `field` and `large`.

    Args:
        runs: The number of pools sampled from each set.
    """
    field_sets = list_field_sets(data_directory / "field") + list_field_sets(data_directory / "large")
    pools = sample_pools(load_whole_sets(field_sets), runs)
    model = TrainingRun.open(SHIPPED_RUN_DIRECTORY).load_adaptive_model(pools[0].embeddings.shape[1])
    compare_strategies(model, pools)


if __name__ == "__main__":
    run_benchmark(main)
