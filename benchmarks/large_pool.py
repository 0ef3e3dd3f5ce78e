"""Measure the label saving on a large pool: mini-ImageNet's 12,000 test images, of which 400 are queries."""

from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from benchmarks.common import DataDirectory, NameList, load_or_compute, print_table, run_benchmark
from benchmarks.field import (
    SAVING_LABEL_COUNTS,
    FieldSet,
    format_mean_accuracies,
    format_savings,
    measure_fewpick_curves,
    measure_peer_curves,
    select_best_peer,
)
from benchmarks.protocol import FIELD_SCENARIO
from sdk.client import Client
from sdk.data.loaders import load_mini_imagenet
from serving.rpc.launch import launch_server

_SCENARIO = replace(
    FIELD_SCENARIO,
    name="large pool",
    label_counts=(10, 20, 30, 40, 60, 80, 120, 160),
    task_count=2,
    class_count=20,
    max_class_size=580,
    batch_size=10,
)
_DEFAULT_PEERS = ("Random", "TypiClust", "MaxHerding, then margin")


def main(
    *,
    data_directory: DataDirectory,
    peer_names: Annotated[NameList, Parameter(name="--peers")] = _DEFAULT_PEERS,
) -> None:
    """Print the accuracies and the label saving.

    Args:
        peer_names: The peers' selection strategies.
    """
    field_set = FieldSet("mini-imagenet", load_mini_imagenet(data_directory / "mini-imagenet").test)
    with launch_server() as server, Client(server.address) as client:
        fewpick_curves = measure_fewpick_curves(client, [field_set], _SCENARIO)
        # The peer's embedding is fewpick's first view: the same model's class token, on the same square
        # images. Writing that view to the peer's cache avoids embedding the images a second time.
        load_or_compute(f"{field_set.cache_key}-timm", lambda: field_set.load_vectors(client)[:, :384])
    peer_curves = select_best_peer(measure_peer_curves([field_set], _SCENARIO, tuple(peer_names)))
    rows = [
        ["fewpick", *format_mean_accuracies(fewpick_curves)],
        ["Best peer", *format_mean_accuracies(peer_curves)],
    ]
    print_table("Accuracy", ["Labels", *_SCENARIO.label_counts], rows)
    savings = format_savings(fewpick_curves, peer_curves, _SCENARIO.label_counts)
    print_table("Label saving", [*SAVING_LABEL_COUNTS, "Mean"], [savings])


if __name__ == "__main__":
    run_benchmark(main)
