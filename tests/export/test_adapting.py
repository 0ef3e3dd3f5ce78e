"""An end-to-end test of adapting the backbone to a job, and of migrating the job to the result."""

import json

import torch

from export.adapting import select_training_labels
from sdk.api.responses import PoolItem
from sdk.training.backbone_factory import create_backbone
from sdk.training.run import TrainingRun
from tests.support.helpers import parse_csv, run_fewpick, run_module, write_labels, write_shapes


def test_adaptation_excludes_audit_answers_and_migration_preserves_history(tmp_path):
    directory, job_path = tmp_path / "shapes", tmp_path / "shapes.fewpick"
    true_labels = write_shapes(directory, 7)
    labels = {i: label for i, label in true_labels.items() if label != "stripes" and i[-5] < "5"}
    job_options = "--labels", write_labels(tmp_path / "initial.csv", labels), "--backbone", "fast"
    draws = parse_csv(run_fewpick("audit", directory, "--job", job_path, *job_options, "-n", 8).stdout)
    answers = write_labels(tmp_path / "answers.csv", {row["id"]: true_labels[row["id"]] for row in draws})
    history = run_fewpick("labels", directory, "--job", job_path, "--labels", answers, "--history").stdout

    settings = "--set", "adaptation.steps=2", "adaptation.labelled=2", "adaptation.confident=2"
    report = run_module("sdk.train", directory, "--labels", job_path, *settings)
    # The default directory's name ends with the number of labels that the run used.
    label_count = len(labels.keys() - {row["id"] for row in draws})
    (run_directory,) = tmp_path.glob("shapes-adapted-*")
    assert run_directory.name == f"shapes-adapted-{label_count}"
    assert f"Estimated from {label_count // 5} held-out labels" in report
    assert "over the shipped `fast` backbone" in report
    metrics = (run := TrainingRun.open(run_directory)).record.metrics
    assert ("Next: python -m export.adapted" in report) == (metrics["gain"] > metrics["gain_margin"])
    published_weight, adapted_weight = (
        backbone.net.blocks[-1].mlp.fc1.weight.half()
        for backbone in (create_backbone(run.settings.backbone), run.load_backbone())
    )
    assert not torch.equal(published_weight, adapted_weight)

    run_module("export.adapted", run_directory)
    space = json.loads((run_directory / "bundle/manifest.json").read_text())["space"]
    assert json.loads(run_fewpick("describe", directory, "--job", job_path).stdout)["space"] == space
    assert run_fewpick("labels", job_path, "--history").stdout == history


def test_a_group_gives_one_training_label_unless_the_audit_drew_it():
    rows = [("a", "cat", 1), ("b", "dog", 1), ("c", "dog", 1), ("drawn", "cat", 2), ("e", "cat", 2)]
    items = [
        PoolItem(i, label, "", True, [], False, i == "drawn", b"", False, {"burst": n})
        for i, label, n in rows
    ]
    assert select_training_labels(items, "burst") == {"b": "dog"}
    assert select_training_labels(items, "").keys() == set("abce")
