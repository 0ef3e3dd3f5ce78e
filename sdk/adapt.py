"""A run that adapts the backbone to a job: the selection of its training data, and its evaluation."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sdk.client import Client, Prediction, Predictions
from sdk.core.arrays import Floats, Mask, Pixels
from sdk.core.errors import InvalidInputError
from sdk.imaging.range_estimation import sample_by_hash
from sdk.models.dinov2 import Dinov2
from sdk.training.adaptation.fine_tuning import AdaptationExamples, fine_tune_backbone
from sdk.training.adaptation.gain_estimation import estimate_accuracy_gain
from sdk.training.backbone_factory import create_backbone
from sdk.training.distributed import DistributedContext
from sdk.training.pretrain import embed
from sdk.training.run import TrainingRun
from sdk.training.settings import TrainingSettings
from sdk.training.trainer import Trainer
from sdk.utils.cpus import count_available_cpus
from sdk.utils.statistics import MeanEstimate

_TRAINING_LABELS_PER_HELD_OUT = 4
_MIN_TRAINING_LABELS_PER_CLASS = 2
_MAX_LABELS, _MAX_SOFT_LABELS = 2500, 2000  # about as many as the training steps sample
_MIN_CONFIDENCE = 0.5  # of a prediction that becomes a soft label
_EVALUATION_SAMPLE_SIZE = 1000  # unlabelled images on which the two backbones are compared
_SYMMETRY_SAMPLE_SIZE = 400  # images that are flipped and rotated to detect the classes' symmetries
_MIN_CONFIDENCE_RATIO = 0.9  # of their mean confidence after a transform to that before it


@dataclass(frozen=True)
class JobImages:
    """The images of a job, or a uniform sample of them plus all labelled ones."""

    client: Client  # runs the backbone from which adaptation starts
    vectors: Mapping[str, Floats]  # by id, in that client's embedding space
    load_pixels: Callable[[str], Pixels]  # decodes an id at that backbone's image size
    labels: Mapping[str, str]

    def decode_images(self, ids: Iterable[str]) -> Pixels:
        """Return the pixels (n, size, size, 3) of `ids`."""
        with ThreadPoolExecutor(count_available_cpus()) as executor:
            return np.stack(list(executor.map(self.load_pixels, ids)))

    def classify(
        self,
        vectors: Mapping[str, Floats],
        labels: Mapping[str, str],
        queries: Mapping[str, Pixels] | None = None,
    ) -> Predictions:
        """Fit the head on `vectors` and `labels`, and predict `queries`, or else the unlabelled vectors."""
        return self.client.classify(vectors, labels, queries, space=self.client.space, case_sensitive=True)


def adapt_backbone(
    job: JobImages, output_directory: Path, settings: TrainingSettings
) -> tuple[TrainingRun, MeanEstimate]:
    """Adapt the backbone to `job`, or resume the run in `output_directory`.

    Return the run, and its estimated gain in accuracy on the unlabelled images.
    """
    assert settings.adaptation
    training_labels, held_out_labels = split_labels(sample_by_hash(job.labels, _MAX_LABELS))
    if (class_count := len(set(training_labels.values()))) < 2 or not held_out_labels:
        raise InvalidInputError(
            "adaptation requires at least 2 classes and enough labels to hold some out; "
            f"the job has {len(job.labels)} labels in {class_count} classes"
        )
    if len(job.vectors) == len(job.labels):
        raise InvalidInputError(
            f"adaptation requires unlabelled images, but all {len(job.labels)} are labelled"
        )
    fingerprint = hashlib.sha256(repr((sorted(job.labels.items()), sorted(job.vectors))).encode())
    run = TrainingRun.create_or_resume(output_directory, settings, fingerprint.hexdigest()[:16])
    context = DistributedContext.from_environment()
    if context.world_size > 1:
        raise InvalidInputError(f"adaptation runs in 1 process, not {context.world_size}; omit torchrun")
    run.write_record()
    if not run.has_weights("backbone"):
        backbone = create_backbone(settings.backbone)
        assert isinstance(backbone, Dinov2)
        examples = _build_examples(job, training_labels, backbone.width)
        trainer = Trainer(output_directory, settings.seed, context)
        fine_tune_backbone(backbone, examples, settings.adaptation, trainer)
        run.save_weights("backbone", backbone)

    def embed_adapted(pixels: Pixels) -> Floats:
        return embed(run.load_backbone(), pixels, context).flatten(1).numpy()

    gain = _evaluate_adaptation(job, training_labels, held_out_labels, embed_adapted)
    run.record.metrics.update(
        {"held_out/labels": len(held_out_labels), "gain": gain.mean, "gain_margin": gain.margin}
    )
    run.write_record()
    return run, gain


def split_labels(labels: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Split `labels` into training labels, which cover every class, and at most 20% held-out labels."""
    training, held_out, training_counts = dict[str, str](), dict[str, str](), Counter[str]()
    for image_id, label in labels.items():
        is_due = len(training) >= _TRAINING_LABELS_PER_HELD_OUT * (len(held_out) + 1)
        if is_due and training_counts[label] >= _MIN_TRAINING_LABELS_PER_CLASS:
            held_out[image_id] = label
        else:
            training[image_id] = label
            training_counts[label] += 1
    return training, held_out


def detect_symmetries(job: JobImages, labels: Mapping[str, str], predictions: Predictions) -> Mask:
    """Return a mask (C, 2) of whether each class is invariant to a flip, and to a 90-degree rotation.

    A transform must preserve the mean confidence of `predictions`, and must keep the class's images in that
    class. For example, a flip turns the letter b into d.
    """
    sample = sample_by_hash({prediction.id: prediction for prediction in predictions}, _SYMMETRY_SAMPLE_SIZE)
    pixels, originals, columns = job.decode_images(sample), list(sample.values()), []
    min_confidence = _MIN_CONFIDENCE_RATIO * sum(prediction.confidence for prediction in originals)
    for transformed_pixels in (pixels[:, :, ::-1], np.rot90(pixels, axes=(1, 2))):
        transformed = job.classify(job.vectors, labels, dict(zip(sample, transformed_pixels, strict=True)))
        agreement = dict.fromkeys(predictions.classes, 0.0)
        for before, after in zip(originals, transformed, strict=True):
            sign = 1 if after.label == before.label else -1
            agreement[before.label] += before.confidence * after.confidence * sign
        keeps_confidence = sum(prediction.confidence for prediction in transformed) >= min_confidence
        columns.append([keeps_confidence and agreement[name] >= 0 for name in predictions.classes])
    return np.array(columns).T


def _build_examples(job: JobImages, labels: Mapping[str, str], view_width: int) -> AdaptationExamples:
    predictions = job.classify(job.vectors, labels)
    classes = np.array(predictions.classes)
    confident = sample_by_hash(
        {p.id: p for p in predictions if p.confidence >= _MIN_CONFIDENCE}, _MAX_SOFT_LABELS
    )
    ids, one_hot_labels = [*labels, *confident], np.array(list(labels.values()))[:, None] == classes
    soft_labels = _stack_probabilities(confident.values()).reshape(-1, len(classes))
    return AdaptationExamples(
        pixels=job.decode_images(ids),
        class_tokens=np.stack([job.vectors[image_id][:view_width] for image_id in ids]),
        soft_labels=np.concatenate([one_hot_labels, soft_labels]),
        is_labelled=np.arange(len(ids)) < len(labels),
        symmetries=detect_symmetries(job, labels, predictions),
    )


def _evaluate_adaptation(
    job: JobImages,
    training_labels: Mapping[str, str],
    held_out_labels: Mapping[str, str],
    embed_adapted: Callable[[Pixels], Floats],
) -> MeanEstimate:
    """Estimate the accuracy gain of `embed_adapted` over `job.vectors`, on a sample of unlabelled images."""
    unlabelled = sample_by_hash(
        {i: None for i in job.vectors if i not in job.labels}, _EVALUATION_SAMPLE_SIZE
    )
    ids = [*held_out_labels, *unlabelled, *training_labels]
    predictions = [
        job.classify(dict(zip(ids, vectors, strict=True)), training_labels)
        for vectors in ([job.vectors[image_id] for image_id in ids], embed_adapted(job.decode_images(ids)))
    ]
    probabilities = np.stack(list(map(_stack_probabilities, predictions)))
    held_out_probabilities, pool_probabilities = np.split(probabilities, [len(held_out_labels)], 1)
    targets = np.array([predictions[0].classes.index(label) for label in held_out_labels.values()])
    return estimate_accuracy_gain(held_out_probabilities, targets, pool_probabilities)


def _stack_probabilities(predictions: Iterable[Prediction]) -> Floats:
    return np.array([list(prediction.probabilities.values()) for prediction in predictions], np.float32)
