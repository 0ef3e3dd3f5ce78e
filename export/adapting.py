"""The implementation of `python -m sdk.train --labels`, which reads a job and adapts the backbone to it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mode

import msgspec

from sdk.adapt import JobImages, adapt_backbone
from sdk.api.responses import PoolItem
from sdk.bundle.spaces import BACKBONES, JOINED_BACKBONES
from sdk.core.errors import PreconditionError
from sdk.core.metadata import MetadataValue
from sdk.imaging.discovery import JOB_SUFFIX
from sdk.imaging.range_estimation import sample_by_hash
from sdk.training.adaptation.gain_estimation import format_recommendation
from sdk.training.settings import AdaptationSettings, BackboneSettings, TrainingSettings
from serving.jobs.embeddings import iter_embeddings, read_digests
from serving.jobs.opening import JobOptions, open_job
from serving.jobs.output_paths import check_outside_images
from serving.local import LocalClient

_MAX_SAMPLE_SIZE = 6000  # images that are embedded, and from which the soft labels are selected


def run_adaptation(
    image_directory: Path, labels_path: Path, output_directory: Path | None, settings: TrainingSettings
) -> str:
    """Adapt the shipped backbone that the job uses, and return the report to print.

    `labels_path` is a job or label file. `output_directory` defaults to a sibling of `image_directory`.
    """
    image_directory = image_directory.resolve()
    check_outside_images(output_directory, image_directory)
    adaptation = msgspec.structs.replace(
        settings.adaptation or AdaptationSettings(),
        folder=str(image_directory),
        labels=str(labels_path.resolve()),
    )
    with open_job(build_job_options(adaptation), needs_labels=True) as job:
        synchronizer, items = job.synchronizer, job.pool.list_items(changed_after=0)
        record = job.read_record()
        if record.multi_label:
            raise PreconditionError("adaptation needs one label an item, and this job is multi-label")
    assert synchronizer
    stored_name = record.backbone or "default"
    backbone_name, _ = JOINED_BACKBONES.get(stored_name, (stored_name, ""))  # only DINOv2 is adapted
    image_source, cache = synchronizer.image_source, synchronizer.cache
    labels = select_training_labels([item for item in items if item.id in image_source], record.group_key)
    architecture, image_size = BACKBONES[backbone_name]
    settings = msgspec.structs.replace(
        settings, backbone=BackboneSettings(architecture, image_size), adaptation=adaptation
    )
    with LocalClient(backbone=backbone_name) as client:
        digests = read_digests(
            labels | sample_by_hash(synchronizer.listing.item_paths, _MAX_SAMPLE_SIZE), image_source, cache
        )
        vectors = dict(iter_embeddings(client, digests, image_source, cache))
        labels = {i: label for i, label in labels.items() if i in vectors}
        images = JobImages(client, vectors, partial(image_source.load_pixels, size=image_size), labels)
        default_directory = image_directory.with_name(f"{image_directory.name}-adapted-{len(labels)}")
        run, gain = adapt_backbone(images, output_directory or default_directory, settings)
    return (
        f"Estimated from {run.record.metrics['held_out/labels']:.0f} held-out labels, the result gains "
        f"{100 * gain.mean:+.1f} ± {100 * gain.margin:.1f} points of accuracy on the unlabelled images, "
        f"over the shipped `{backbone_name}` backbone.\n"
        + format_recommendation(gain, ["python", "-m", "export.adapted", str(run.folder)])
    )


def select_training_labels(items: Sequence[PoolItem], group_key: str) -> dict[str, str]:
    """Return one label for each group of `items`, so that no group is split between training and testing.

    A group with an audit's draw has none, since training on it would invalidate the audit.
    """
    groups = defaultdict[tuple[bool, MetadataValue], list[PoolItem]](list)
    for item in items:
        groups[group_key in item.metadata, item.metadata.get(group_key, item.id)].append(item)
    labels = {}
    for members in groups.values():
        if (labelled := [item for item in members if item.label]) and not any(item.drawn for item in members):
            label = mode(item.label for item in labelled)
            labels[next(item.id for item in labelled if item.label == label)] = label
    return labels


def build_job_options(settings: AdaptationSettings) -> JobOptions:
    """Return the options that open the images in `settings.folder` with the labels in `settings.labels`."""
    image_directory, labels_path = Path(settings.folder), Path(settings.labels)
    if labels_path.suffix == JOB_SUFFIX and labels_path.exists():
        return JobOptions(image_directory, job_path=labels_path)
    return JobOptions(image_directory, label_paths=[labels_path])
