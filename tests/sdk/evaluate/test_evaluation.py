import json

import numpy as np
import pytest

from sdk.client import Client
from sdk.core.errors import InvalidInputError
from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.data.loaders import LOADERS
from sdk.evaluate.strategies import ServedEpisodes, get_strategy
from serving.rpc.launch import launch_server
from tests.support.helpers import run_module

STRATEGY_NAMES = ["flgcn", "default", "random", "random+ci", "entropy", "min-max-cos", "k-center", "expert"]


@pytest.fixture(scope="module")
def trained_server(trained_directory):
    with launch_server("--model", trained_directory / "bundle") as server:
        yield server


@pytest.fixture(scope="module")
def embedded_test_set(trained_server, trained_directory):
    images = LOADERS["folder"](trained_directory / "images").test
    with Client(trained_server.address) as client:
        yield client, client.embed(images.paths), images.labels


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", STRATEGY_NAMES)
def test_strategy_is_deterministic_and_picks_distinct_unlabelled_images(name, is_warm, embedded_test_set):
    (client, vectors, labels), setting = embedded_test_set, EpisodeSetting(5, is_warm)
    episodes = EpisodeSampler(labels, setting).sample_episodes(2, np.random.default_rng(0))
    served_episodes = ServedEpisodes(client, vectors, 1, episodes, setting, "prototype")
    first_picks, second_picks = (list(get_strategy(name)(served_episodes)) for _ in range(2))
    assert first_picks == second_picks
    assert [len(set(picks)) for picks in first_picks] == [setting.budget] * 2
    assert min(map(min, first_picks)) >= setting.initial_label_count


def test_flgcn_picks_batches_and_rejects_extra_classes_and_other_spaces(embedded_test_set):
    client, vectors, _ = embedded_test_set
    items = {str(row): vector for row, vector in enumerate(vectors)}
    picks = client.select_next(items, {}, 8, strategy="flgcn", space=client.space)
    assert len({pick.id for pick in picks}) == 8
    with pytest.raises(InvalidInputError, match="5 classes, and there are 6"):
        client.select_next(
            items, {str(row): str(row) for row in range(6)}, strategy="flgcn", space=client.space
        )
    with pytest.raises(InvalidInputError, match="only embeddings of the space"):
        client.select_next(items, strategy="flgcn")


def test_command_writes_markdown_json_and_plot(trained_server, trained_directory, tmp_path, log):
    options = ["--server", trained_server.address, "--episodes", 10, "--curves", 2, "--out", tmp_path]
    output = run_module("sdk.evaluate.__main__", trained_directory / "images", *options)
    results = json.loads((tmp_path / "folder-5-way-cold.json").read_text())
    results_by_strategy = {result["strategy"]: result for result in results}
    assert results_by_strategy.keys() == set(STRATEGY_NAMES) - {"entropy"}
    assert results_by_strategy["random+ci"]["classes_found"] == 5
    assert results_by_strategy["expert"]["accuracy"][0] > results_by_strategy["random"]["accuracy"][0]
    assert output.strip() == (tmp_path / "folder-5-way-cold.md").read_text().strip()
    assert (tmp_path / "folder-5-way-cold.png").exists()
    assert "5-way cold, flgcn: 5 of 10" in log()


def test_list_options_take_several_values(trained_server, trained_directory):
    options = f"--server {trained_server.address} --start cold warm --ways 2 3 --strategies random k-center"
    output = run_module(
        "sdk.evaluate.__main__", trained_directory / "images", *options.split(), "--episodes", 2
    )
    settings = [line.split(", ")[1] for line in output.splitlines() if line.startswith("###")]
    assert settings == ["2-way cold", "3-way cold", "2-way warm", "3-way warm"]
    assert output.count("| k-center |") == 4


@pytest.mark.parametrize("options", ["--episodes 0", "--ways 5 1", "--start hot", "--dataset mnist"])
def test_invalid_option_is_named_in_the_error(options, tmp_path, capsys):
    with pytest.raises(SystemExit) as system_exit:
        run_module("sdk.evaluate.__main__", tmp_path, *options.split())
    assert options.split()[0] in f"{system_exit.value.code}{capsys.readouterr().err}"
