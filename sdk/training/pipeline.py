"""A complete training run: the backbone, the paper's policies, the default model, and their evaluation."""

from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.torch import load_file

from sdk.data.tasks import LabelledEmbeddings
from sdk.models.adaptive.class_names import NamePrior
from sdk.models.adaptive.model import AdaptiveModel
from sdk.models.backbones import Backbone
from sdk.models.dinov2 import Dinov2
from sdk.models.weight_keys import get_stored_weights
from sdk.training.adaptive import train_adaptive
from sdk.training.backbone_factory import create_backbone, join_image_text_view
from sdk.training.class_names import embed_names, train_name_prior
from sdk.training.corpus import Corpus
from sdk.training.distributed import DistributedContext
from sdk.training.flgcn import train_policy
from sdk.training.meta.simulation import ScoringStrategy, create_policy_strategy
from sdk.training.meta.validation import measure_task_accuracy, sample_validation_tasks
from sdk.training.pretrain import pretrain
from sdk.training.run import SHIPPED_RUN_DIRECTORY, TrainingRun
from sdk.training.settings import AdaptiveSettings, BackboneSettings, PolicyVariant, TrainingSettings
from sdk.training.trainer import Trainer
from sdk.utils.statistics import MeanEstimate


def train(data_directory: Path, output_directory: Path, settings: TrainingSettings) -> TrainingRun:
    """Train on the images in `data_directory`, and write or resume the run in `output_directory`."""
    context = DistributedContext.from_environment()
    torch.set_flush_denormal(True)  # high powers of the adjacency matrix underflow, which is slow on a CPU
    with context.run_main_process_first():
        corpus = Corpus(data_directory, settings, output_directory / "cache")
        run = TrainingRun.create_or_resume(output_directory, settings, corpus.fingerprint)
        torch.manual_seed(settings.seed)
        backbone = create_backbone(settings.backbone)
        corpus.decode_splits()
        if context.is_main_process:
            run.write_record()
    trainer = Trainer(output_directory, settings.seed, context)

    def save_result(name: str, model: torch.nn.Module, score: float) -> None:
        run.record.metrics[f"{name}/validation"] = score
        if context.is_main_process:
            run.write_record()
            run.save_weights(name, model)
        context.synchronize_processes()

    if not run.uses_published_backbone:
        if not run.has_weights("backbone"):
            splits = corpus.load_pixels("train"), corpus.load_pixels("val")
            save_result("backbone", backbone, pretrain(backbone, *splits, settings.backbone, trainer))
        backbone = run.load_backbone()
    if settings.backbone.image_text:
        backbone = join_image_text_view(backbone, settings.backbone)
    with context.run_main_process_first():
        train_domains = corpus.embed_split("train", backbone, context)
        val_domains = corpus.embed_split("val", backbone, context)

    for name in run.settings.policies:
        if not run.has_weights(name):
            torch.manual_seed(settings.seed)
            policy, variant = run.create_policy(name, backbone.width), PolicyVariant.parse(name)
            score = train_policy(policy, variant, train_domains[0], val_domains[0], settings.policy, trainer)
            save_result(name, policy, score)
    if not run.has_weights("default"):
        model = _create_initial_model(settings, backbone)
        score = train_adaptive(model, train_domains, val_domains, settings.adaptive, trainer)
        save_result("default", model, score)
    if settings.backbone.image_text and not run.has_weights("names"):
        prior = (
            TrainingRun.open(SHIPPED_RUN_DIRECTORY).load_name_prior()
            if settings.adaptive.from_shipped
            else NamePrior()
        )
        class_names = corpus.list_class_names("train"), corpus.list_class_names("val")
        named_train, named_val, unrelated = embed_names(class_names, (train_domains, val_domains), settings)
        model = run.load_adaptive_model(backbone.view_count).to(context.device)
        score = train_name_prior(
            prior, model, (named_train, named_val), unrelated, settings.adaptive, trainer
        )
        save_result("names", prior, score)

    if context.is_main_process:
        test_domains = corpus.embed_split("test", backbone, context)
        model = run.load_adaptive_model(backbone.view_count)
        run.record.metrics.update(compare_with_random(model, test_domains, settings.adaptive))
        # On the paper's data sets the backbone is prescribed, so only the head and policy are compared.
        shipped_domains = test_domains
        if settings.dataset == "folder" and settings.backbone != BackboneSettings():
            shipped_settings = msgspec.structs.replace(settings, backbone=BackboneSettings())
            shipped_corpus = Corpus(data_directory, shipped_settings, output_directory / "cache/shipped")
            shipped_domains = shipped_corpus.embed_split("test", create_backbone(BackboneSettings()), context)
        run.record.metrics.update(
            compare_with_shipped(model, test_domains, shipped_domains, settings.adaptive)
        )
        run.write_record()
    return run


def compare_with_random(
    model: AdaptiveModel, domains: list[LabelledEmbeddings], settings: AdaptiveSettings
) -> dict[str, float]:
    """Return the accuracy metrics of the policy's picks and of random picks, on paired tasks of `domains`."""
    torch.manual_seed(0)
    strategies: list[ScoringStrategy] = [
        create_policy_strategy(model.policy),
        lambda graph: lambda _selected: torch.rand_like(graph.probabilities[:, 0]),
    ]
    tasks = sample_validation_tasks(domains, settings)
    policy_accuracies, random_accuracies = np.array(
        [[measure_task_accuracy(model, task, strategy) for task in tasks] for strategy in strategies]
    )
    gain = MeanEstimate.from_samples(policy_accuracies - random_accuracies)
    return {
        "test/policy": float(policy_accuracies.mean()),
        "test/random": float(random_accuracies.mean()),
        "test/gain": gain.mean,
        "test/gain_margin": gain.margin,
    }


def compare_with_shipped(
    model: AdaptiveModel,
    domains: list[LabelledEmbeddings],
    shipped_domains: list[LabelledEmbeddings],
    settings: AdaptiveSettings,
) -> dict[str, float]:
    """Return the accuracy metrics of `model` on `domains` against the shipped model on `shipped_domains`.

    Both lists hold the same images, each embedded by its model's backbone, so the tasks are paired.
    """

    def measure_accuracies(candidate: AdaptiveModel, embeddings: list[LabelledEmbeddings]) -> np.ndarray:
        tasks = sample_validation_tasks(embeddings, settings)
        return np.array(
            [
                measure_task_accuracy(candidate, task, create_policy_strategy(candidate.policy))
                for task in tasks
            ]
        )

    shipped_accuracies = measure_accuracies(
        TrainingRun.open(SHIPPED_RUN_DIRECTORY).load_adaptive_model(Dinov2.VIEW_COUNT + 1), shipped_domains
    )
    gain = MeanEstimate.from_samples(measure_accuracies(model, domains) - shipped_accuracies)
    return {
        "test/shipped": float(shipped_accuracies.mean()),
        "test/over_shipped": gain.mean,
        "test/over_shipped_margin": gain.margin,
    }


def _create_initial_model(settings: TrainingSettings, backbone: Backbone) -> AdaptiveModel:
    torch.manual_seed(settings.seed)
    model = AdaptiveModel(backbone.view_count)
    if settings.adaptive.from_shipped:
        weights = get_stored_weights(model)
        for key, shipped in load_file(SHIPPED_RUN_DIRECTORY / "default.safetensors").items():
            # For a backbone with fewer views, per-view parameters are truncated to the first ones.
            weights[key].copy_(shipped[..., : weights[key].shape[-1]] if shipped.dim() else shipped)
    return model
