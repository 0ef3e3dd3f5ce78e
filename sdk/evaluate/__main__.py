"""Run the paper's episodes on a data set's test classes, through a running fewpick server."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter, validators

from sdk.client import Client
from sdk.core.errors import InvalidInputError
from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.data.loaders import LOADERS
from sdk.evaluate.benchmark import StrategyResult, evaluate_strategies, format_results, list_strategy_names
from sdk.evaluate.strategies import ServedEpisodes
from sdk.utils import commands
from sdk.utils.command_line import parse_arguments_and_call

_MULTIPLE_VALUES = Parameter(consume_multiple=True)  # as in `--ways 5 10`


def run_evaluation(
    data_directory: Path,
    /,
    *,
    dataset: str = "folder",
    server: str = "localhost:50051",
    ways: Annotated[Sequence[int], _MULTIPLE_VALUES, Parameter(validator=validators.Number(gte=2))] = (5,),
    start: Annotated[Sequence[Literal["cold", "warm"]], _MULTIPLE_VALUES] = ("cold",),
    strategies: Annotated[Sequence[str], _MULTIPLE_VALUES] = (),
    episode_count: Annotated[int, Parameter(name="--episodes", validator=validators.Number(gte=1))] = 2000,
    curve_episode_count: Annotated[int, Parameter(name="--curves")] = 0,
    seed: int = 0,
    output_directory: Annotated[Path | None, Parameter(name="--out")] = None,
) -> None:
    """Run the paper's episodes through a server, and print a table for each --start and --ways.

    Args:
        data_directory: The data set's directory.
        dataset: The data set's layout: folder, omniglot, mini-imagenet or tiered-imagenet.
        server: The server's address.
        ways: The numbers of classes in an episode.
        start: A cold start has no labels, and a warm start has one for each class.
        strategies: The strategies to run. The default is all that apply to each setting.
        episode_count: The number of episodes in each setting.
        curve_episode_count: Also measure after every label in this many episodes, and plot the curves.
        seed: The seed of the episodes.
        output_directory: A directory for the results as JSON, Markdown and plots.
    """
    if dataset not in LOADERS:
        raise InvalidInputError(f"--dataset must be one of {', '.join(LOADERS)}, not {dataset!r}")
    images = LOADERS[dataset](data_directory).test
    settings = [
        EpisodeSetting(way_count, start_name == "warm") for start_name, way_count in product(start, ways)
    ]
    samplers = [EpisodeSampler(images.labels, setting) for setting in settings]
    with Client(server) as client, tempfile.TemporaryDirectory() as temporary_directory:
        model = client.model()
        vectors = client.embed(images.load_pixels(model.image_size, Path(temporary_directory, "pixels.npy")))
        head = "matching" if dataset == "omniglot" else "prototype"
        for setting, sampler in zip(settings, samplers, strict=True):
            episodes = sampler.sample_episodes(episode_count, np.random.default_rng(seed))
            served_episodes = ServedEpisodes(client, vectors, model.views, episodes, setting, head)
            names = strategies or list_strategy_names(setting, model.strategies)
            results = list(evaluate_strategies(served_episodes, names, dataset, curve_episode_count))
            markdown = f"### {dataset}, {setting}, {episode_count:,} episodes\n\n{format_results(results)}\n"
            print(markdown, flush=True)
            if output_directory:
                _write_results(
                    output_directory / f"{dataset}-{setting}".replace(" ", "-"), markdown, results, setting
                )


def _write_results(
    path_stem: Path, markdown: str, results: list[StrategyResult], setting: EpisodeSetting
) -> None:
    path_stem.parent.mkdir(parents=True, exist_ok=True)
    path_stem.with_suffix(".md").write_text(markdown, "utf-8")
    path_stem.with_suffix(".json").write_text(json.dumps([asdict(result) for result in results]) + "\n")
    if results[0].curve:
        from sdk.evaluate.plots import plot_curves  # needs matplotlib

        curves = {f"{result.strategy}, {result.head} head": result.curve for result in results}
        label_counts = range(
            setting.initial_label_count + 1, setting.initial_label_count + setting.budget + 1
        )
        plot_curves(path_stem.with_suffix(".png"), path_stem.name, label_counts, curves)


def main() -> None:
    parse_arguments_and_call(run_evaluation, "sdk.evaluate")


if __name__ == "__main__":
    commands.run_command(main)
