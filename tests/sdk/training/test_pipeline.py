"""Tests of complete training runs on small synthetic data sets."""

import shutil
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import load_file

from sdk.core.errors import InvalidInputError
from sdk.training import pipeline
from sdk.training.backbone_factory import create_backbone
from sdk.training.corpus import Corpus
from sdk.training.distributed import DistributedContext
from sdk.training.pipeline import train
from sdk.training.run import TrainingRun
from sdk.training.settings import PRESETS
from sdk.training.trainer import Trainer
from tests.support.helpers import run_python, write_patterns

MINIMAL_SETTINGS = {
    "backbone.name": "convnet64",
    "backbone.pretrained": False,
    "backbone.size": 16,
    "backbone.epochs": 1,
    "adaptive.head_steps": 0,
    "adaptive.ensemble_steps": 0,
    "adaptive.policy_steps": 0,
    "adaptive.validation_tasks": 2,
    "policy.validation_episodes": 8,
}
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"


@pytest.fixture
def single_thread():
    """Make training deterministic. Several threads sum gradients in a nondeterministic order."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.usefixtures("single_thread")
def test_run_interrupted_in_every_stage_equals_uninterrupted_run(tmp_path, monkeypatch):
    write_patterns(tmp_path / "images", 25, 20)
    step_counts = dict.fromkeys(
        ["adaptive.head_steps", "adaptive.ensemble_steps", "adaptive.policy_steps", "policy.iterations"], 2
    )
    changes = {"policies": ["flgcn"], "adaptive.jobs": 1, "adaptive.validation_tasks": 1}
    settings = PRESETS["folder"].override(MINIMAL_SETTINGS | step_counts | changes)
    monkeypatch.setattr(pipeline, "compare_with_random", Mock(side_effect=StopIteration))
    run_step, interrupted_stages = Trainer._run_step, set()

    def interrupt_second_step(trainer, stage, step):
        if step == 1 and stage.name not in interrupted_stages and trainer.directory.name == "resumed":
            interrupted_stages.add(stage.name)
            raise KeyboardInterrupt
        return run_step(trainer, stage, step)

    monkeypatch.setattr(Trainer, "_run_step", interrupt_second_step)
    for name in ["uninterrupted"] + ["resumed"] * 7:
        with pytest.raises((KeyboardInterrupt, StopIteration)):
            train(tmp_path / "images", tmp_path / name, settings)
    assert len(interrupted_stages) == 6
    for model in ("backbone", "flgcn", "default"):
        weights = (
            load_file(tmp_path / name / f"{model}.safetensors") for name in ("resumed", "uninterrupted")
        )
        torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_run_directory_contains_weights_metrics_and_tensorboard_logs(trained_directory):
    run = TrainingRun.open(trained_directory / "run")
    metrics = run.record.metrics
    assert {path.stem for path in run.folder.glob("*.safetensors")} == {"backbone", "default", "flgcn"}
    assert metrics["backbone/validation"] > 0.8
    assert metrics["test/policy"] > metrics["test/random"]
    assert metrics["test/shipped"] + metrics["test/over_shipped"] == pytest.approx(metrics["test/policy"])
    assert list((run.folder / "tensorboard").iterdir())


def test_resuming_with_different_settings_is_rejected(trained_directory):
    with pytest.raises(InvalidInputError, match="different settings"):
        train(
            trained_directory / "images",
            trained_directory / "run",
            TrainingRun.open(trained_directory / "run").settings.override({"seed": 1}),
        )


def test_policies_can_be_added_to_finished_run(trained_directory, tmp_path):
    shutil.copytree(trained_directory / "run", tmp_path / "run")
    added_policies = ["fcgcn", "bilstm", "flgcn-1layer-mse-3way-warm"]
    settings = TrainingRun.open(tmp_path / "run").settings.override({"policies": added_policies})
    assert train(trained_directory / "images", tmp_path / "run", settings).policies == [
        "flgcn",
        *added_policies,
    ]


@pytest.mark.parametrize(
    ("class_count", "images_per_class", "changes", "message"),
    [
        (5, 4, {}, "has 5 class directories"),
        (6, 3, {}, "has 3 images"),
        (6, 4, {"policies": ["flgcn"]}, "need 5 classes of 20 images"),
        (6, 4, {"backbone.name": "timm/unknown"}, "unknown backbone 'timm/unknown'"),
        (6, 4, {"policy.iteration": 1}, "unknown field `iteration`"),
    ],
)
def test_invalid_input_is_rejected_before_training(class_count, images_per_class, changes, message, tmp_path):
    write_patterns(tmp_path / "images", class_count, images_per_class)
    with pytest.raises(InvalidInputError, match=message):
        train(tmp_path / "images", tmp_path / "run", PRESETS["folder"].override(MINIMAL_SETTINGS | changes))
    assert not (tmp_path / "run/run.json").exists()


def test_unreadable_file_is_reported_and_training_succeeds_after_its_removal(tmp_path):
    write_patterns(tmp_path / "images", 6, 4)
    (invalid_path := tmp_path / "images/class03/invalid.png").write_text("text")
    settings = PRESETS["folder"].override(MINIMAL_SETTINGS)
    with pytest.raises(InvalidInputError, match=r"class03/invalid\.png: not an image"):
        train(tmp_path / "images", tmp_path / "run", settings)
    invalid_path.unlink()
    assert train(tmp_path / "images", tmp_path / "run", settings).has_weights("default")


@pytest.mark.parametrize("epochs", [0, 1], ids=["frozen", "fine-tuned"])
def test_pretrained_backbone_is_changed_and_stored_only_if_fine_tuned(epochs, tmp_path):
    write_patterns(tmp_path / "images", 6, 4)
    changes = {
        "backbone.name": "dinov2",
        "backbone.pretrained": True,
        "backbone.size": 28,
        "backbone.epochs": epochs,
        "backbone.learning_rate": 1e-4,
    }
    run = train(tmp_path / "images", tmp_path / "run", PRESETS["folder"].override(MINIMAL_SETTINGS | changes))
    published_weight, run_weight = (
        backbone.net.blocks[5].mlp.fc1.weight
        for backbone in (create_backbone(run.settings.backbone), run.load_backbone())
    )
    assert torch.equal(published_weight.half(), run_weight.half()) == (not epochs)
    assert run.has_weights("backbone") == bool(epochs)


def test_tiered_imagenet_preset_trains_on_class_list_layout(tmp_path):
    write_patterns(tmp_path / "data", 30, 21)
    (tmp_path / "data/splits").mkdir()
    for index, split in enumerate(["train", "val", "test"]):
        rows = (f"class{label:02},n0{index}\n" for label in range(10 * index, 10 * index + 10))
        (tmp_path / f"data/splits/{split}.csv").write_text("".join(rows))
    changes = MINIMAL_SETTINGS | {
        "backbone.name": "resnet18",
        "backbone.early_size": 0,
        "policy.iterations": 1,
        "policies": ["flgcn"],
    }
    run = train(tmp_path / "data", tmp_path / "run", PRESETS["tiered-imagenet"].override(changes))
    assert run.policies == ["flgcn"]
    assert run.load_backbone().width == 512


def test_hard_domains_are_embedded_at_backbone_image_size(tmp_path):
    for split, alphabet in {"train": "Latin", "val": "Hebrew", "test": "Keble"}.items():
        write_patterns(alphabet_directory := tmp_path / "omniglot/images_background" / alphabet, 2, 4)
        for directory in alphabet_directory.iterdir():
            shutil.copytree(directory, tmp_path / "mini-imagenet" / split / f"{split}-{directory.name}")
    settings = PRESETS["default"].override(MINIMAL_SETTINGS)
    corpus, backbone = Corpus(tmp_path, settings, tmp_path / "cache"), create_backbone(settings.backbone)
    domains = corpus.embed_split("val", backbone, DistributedContext(torch.device("cpu")))
    assert [domain.embeddings.shape[1:] for domain in domains] == [(1, backbone.width)] * 9


def test_two_torchrun_processes_average_gradients_and_report_once(tmp_path):
    (tmp_path / "worker.py").write_text(
        """if True:
        import torch
        from pathlib import Path
        from sdk import train
        from sdk.training.distributed import DistributedContext
        from sdk.training.trainer import Trainer, TrainingStage
        context, model = DistributedContext.from_environment(), torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(model.bias)
        compute_loss = lambda *_: model.bias.sum() * (1 + 2 * context.rank)
        optimiser = torch.optim.SGD([model.bias], 1)
        stage = TrainingStage("bias", model, optimiser, 1, compute_loss, None, one_cycle=False)
        Trainer(Path(), 0, context).fit(stage)
        train.main()"""
    )
    write_patterns(tmp_path / "images", 6, 8)
    changes = [f"{key}={value}" for key, value in (MINIMAL_SETTINGS | {"adaptive.head_steps": 2}).items()]
    result = run_python(*TORCHRUN, "worker.py", "images", "--out", "run", "--set", *changes, cwd=tmp_path)
    assert load_file(tmp_path / "checkpoints/bias.safetensors")["last/bias"] == -2
    assert result.stdout.count("On unseen classes") == 1
    assert load_file(tmp_path / "run/checkpoints/few-shot-head.safetensors")["progress/step"] == 2
