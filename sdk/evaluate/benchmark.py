"""The paper's evaluation protocol, which runs every strategy on the same seeded episodes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sdk.data.episodes import EpisodeSetting
from sdk.evaluate.published import get_published_accuracy
from sdk.evaluate.strategies import ServedEpisodes, get_strategy
from sdk.evaluate.tables import format_markdown_table
from sdk.training.settings import PolicyVariant
from sdk.utils.progress import track_progress
from sdk.utils.statistics import MeanEstimate

_BASELINE_NAMES = ("random", "random+ci", "entropy", "min-max-cos", "k-center")


@dataclass(frozen=True)
class StrategyResult:
    """The result of one strategy with one head. The field names are the keys of the JSON output."""

    setting: str
    strategy: str
    head: str
    accuracy: MeanEstimate  # in percent
    over_random: MeanEstimate | None  # the paired gain in points over random selection with the paper's head
    classes_found: float  # the mean number of classes that have a label at the end of an episode
    paper: float | None  # the accuracy that the paper reports
    curve: list[float]  # the mean accuracy after each label; empty unless curves were requested


def list_strategy_names(setting: EpisodeSetting, server_strategy_names: Sequence[str]) -> list[str]:
    """Return the baselines, the server's policies that were trained for `setting`, and the expert."""
    baseline_names = [name for name in _BASELINE_NAMES if setting.warm or name != "entropy"]
    policy_names = [
        name
        for name in server_strategy_names
        if name not in (*_BASELINE_NAMES, "default") and PolicyVariant.parse(name).setting == setting
    ]
    return [*baseline_names, *policy_names, "default", "expert"]


def evaluate_strategies(
    episodes: ServedEpisodes, names: Sequence[str], dataset: str, curve_episode_count: int = 0
) -> Iterator[StrategyResult]:
    """Yield each strategy's result with the paper's head; `random` and `default` also get the default head.

    Each curve is the mean over the first `curve_episode_count` episodes.
    """
    setting_name, random_accuracies = str(episodes.setting), None
    for name in names:
        heads = [episodes.paper_head, "default"] if name in ("random", "default") else [episodes.paper_head]
        episode_accuracies, found_class_counts, curves = [], [], []
        picks_by_episode = track_progress(
            get_strategy(name)(episodes), f"{setting_name}, {name}", len(episodes), leave=False
        )
        for index, picks in enumerate(picks_by_episode):
            episode_accuracies.append([100 * episodes.measure_accuracy(index, picks, head) for head in heads])
            found_class_counts.append(len(set(episodes.get_labels(index, picks).values())))
            if index < curve_episode_count:
                prefixes = [picks[:count] for count in range(1, len(picks) + 1)]
                curves.append(
                    [
                        [100 * episodes.measure_accuracy(index, prefix, head) for prefix in prefixes]
                        for head in heads
                    ]
                )
        base_name = re.sub(r"-\d+way|-warm", "", name)
        for column, (head, accuracies) in enumerate(zip(heads, np.array(episode_accuracies).T, strict=True)):
            published_accuracy = get_published_accuracy(dataset, base_name, setting_name)
            yield StrategyResult(
                setting=setting_name,
                strategy=base_name,
                head=head,
                accuracy=MeanEstimate.from_samples(accuracies),
                over_random=None
                if random_accuracies is None
                else MeanEstimate.from_samples(accuracies - random_accuracies),
                classes_found=float(np.mean(found_class_counts)),
                paper=published_accuracy if head == episodes.paper_head else None,
                curve=np.mean(curves, 0)[column].tolist() if curves else [],
            )
            if name == "random" and random_accuracies is None:
                random_accuracies = accuracies


def format_results(results: Sequence[StrategyResult]) -> str:
    header = ["Strategy", "Head", "Accuracy", "Paper", "Over Random", "Classes found"]
    return format_markdown_table(
        header,
        (
            [
                result.strategy,
                result.head,
                f"{result.accuracy:.2f}",
                f"{result.paper:.2f}" if result.paper else "",
                f"{result.over_random:+.2f}" if result.over_random else "",
                f"{result.classes_found:.2f}",
            ]
            for result in results
        ),
    )
