"""Time whole commands, and time meta-training against an unbatched implementation of Algorithm 1."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import measure_interleaved_durations, print_table, run_benchmark
from benchmarks.synthetic import generate_clusters
from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.models.flgcn import PaperPolicy
from sdk.models.heads import compute_prototype_logits
from sdk.training.flgcn import compute_rollout_loss
from sdk.training.meta.expert import EpisodeBatch
from sdk.training.meta.losses import compute_margin_ranking_loss
from serving.rpc.launch import launch_server

_EPISODE_COUNT = 16
# The work that no command on a directory can avoid: the imports, the listing and the engine's start.
_MINIMAL_SCRIPT = """
import pathlib, sys
from sdk.core.folders import find_images
from serving.local import LocalClient
find_images(pathlib.Path(sys.argv[1]))
LocalClient()
"""


def compute_unbatched_loss(policy: PaperPolicy, episode: EpisodeBatch) -> torch.Tensor:
    """Return one episode's loss, building one classifier per candidate and scoring the pool once per step."""
    indices, losses = torch.arange(episode.pool.shape[1]), []
    is_labelled = (indices < 0)[None]
    for _ in range(episode.setting.budget):
        accuracies = torch.stack(
            [episode.compute_accuracy(is_labelled | (indices == index)) for index in indices], dim=1
        )
        scores = policy(episode.pool, episode.mask_labels(is_labelled), is_labelled)
        losses.append(compute_margin_ranking_loss(scores, accuracies, ~is_labelled))
        is_labelled = is_labelled | (indices == scores.masked_fill(is_labelled, -torch.inf).argmax())
    return torch.stack(losses).mean()


def report_training_speed() -> None:
    labels, setting = np.arange(2000) % 20, EpisodeSetting()
    episodes = EpisodeSampler(labels, setting).sample_episodes(_EPISODE_COUNT, np.random.default_rng(0))
    embeddings = torch.tensor(next(generate_clusters(labels, 512, 3)))
    gather_batch = partial(
        EpisodeBatch.from_indices, embeddings, setting=setting, head=compute_prototype_logits
    )
    policy = PaperPolicy("flgcn", 2, inputs=512, width=64, ways=5, cold=True, head=compute_prototype_logits)

    def run_batched_step() -> None:
        compute_rollout_loss(policy, gather_batch(episodes), "ranking", list(range(5))).backward()

    def run_unbatched_step() -> None:
        batches = (gather_batch(episodes[index : index + 1]) for index in range(_EPISODE_COUNT))
        torch.stack([compute_unbatched_loss(policy, batch) for batch in batches]).mean().backward()

    durations = measure_interleaved_durations(
        {"batched": run_batched_step, "unbatched": run_unbatched_step}, round_count=5
    )
    batched_rate, unbatched_rate = (1 / seconds for seconds in durations.values())
    speedup = batched_rate / unbatched_rate
    print(f"Training steps a second: {batched_rate:.1f} against {unbatched_rate:.1f} ({speedup:.1f})")


def run_process(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def start_and_kill_server() -> None:
    with launch_server() as server:
        server.process.kill()


def main(image_directory: Path, /) -> None:
    """Print the training speed, and then each command's median duration.

    Args:
        image_directory: A directory of about 10,000 images.
    """
    report_training_speed()
    run_fewpick = partial(run_process, Path(sys.executable).with_name("fewpick"))
    run_fewpick("select", image_directory)
    with tempfile.TemporaryDirectory() as output_directory:
        report_path = Path(output_directory, "report.html")
        commands: dict[str, Callable[[], object]] = {
            "`fewpick --help`": partial(run_fewpick, "--help"),
            "Starting a server, until SERVING": start_and_kill_server,
            "Listing the folder and starting the engine": partial(
                run_process, sys.executable, "-c", _MINIMAL_SCRIPT, image_directory
            ),
            "A second `fewpick select`": partial(run_fewpick, "select", image_directory),
            "`fewpick report`": partial(run_fewpick, "report", image_directory, "--out", report_path),
        }
        durations = measure_interleaved_durations(commands, round_count=3)
    print_table("Seconds", ["", ""], ([name, f"{seconds:.2f}"] for name, seconds in durations.items()))


if __name__ == "__main__":
    run_benchmark(main)
