"""The images of a training run, which are validated before training and decoded and embedded once."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from timm.data.imagenet_info import ImageNetInfo

from sdk.core.errors import InvalidInputError
from sdk.data.domains import (
    OBJECT_DOMAINS,
    ImageDomain,
    generate_hard_domains,
    list_source_classes,
    load_domain,
)
from sdk.data.episodes import EpisodeSampler, EpisodeSetting
from sdk.data.image_sets import SPLIT_NAMES, ImageSet
from sdk.data.loaders import LOADERS, load_mini_imagenet, load_omniglot
from sdk.data.tasks import LabelledEmbeddings
from sdk.imaging.decoding import resize_image
from sdk.imaging.discovery import find_images_by_class
from sdk.models.backbones import Backbone
from sdk.training.distributed import DistributedContext
from sdk.training.pretrain import LabelledPixels, embed
from sdk.training.settings import PolicyVariant, TrainingSettings
from sdk.utils.files import write_atomically
from sdk.utils.progress import track_progress

_MIN_IMAGES_PER_CLASS = 4  # two for a pool and two for its queries


class Corpus:
    """The data set in the directory `root`. Its pixels and embeddings are cached in the directory `cache`."""

    def __init__(self, root: Path, settings: TrainingSettings, cache: Path) -> None:
        self._settings, self._cache_directory = settings, cache
        self._drawing_splits: dict[str, ImageSet] = {}
        self._practice_sets: dict[str, ImageSet] = {}
        if settings.dataset == "hard-domains":
            for directory in sorted(root.glob("practice/*/")):
                self._practice_sets[directory.name] = ImageSet(find_images_by_class(directory))
            splits = load_mini_imagenet(root / "mini-imagenet")
            self._drawing_splits = dict(zip(SPLIT_NAMES, load_omniglot(root / "omniglot"), strict=True))
        else:
            splits = LOADERS[settings.dataset](root)
        self._splits = dict(zip(SPLIT_NAMES, splits, strict=True))
        self._validate_splits()
        paths = [path for images in (*splits, *self._practice_sets.values()) for path in images.paths]
        listing = [(str(path.relative_to(root)), path.stat().st_size) for path in paths]
        self.fingerprint = hashlib.sha256(repr(listing).encode()).hexdigest()[:16]

    def decode_splits(self) -> None:
        """Decode and cache every split, so that unreadable files are reported before training starts."""
        if not self._drawing_splits:
            for split in SPLIT_NAMES:
                self.load_pixels(split)

    def load_pixels(self, split: str) -> LabelledPixels:
        """Return the pixels and class indices of `split`, which is "train", "val" or "test"."""
        images, size = self._splits[split], self._settings.backbone.size
        cache_path = self._cache_directory / f"{split}-{size}-{self.fingerprint}.npy"
        return images.load_pixels(size, cache_path), images.labels

    def embed_split(
        self, split: str, backbone: Backbone, context: DistributedContext
    ) -> list[LabelledEmbeddings]:
        """Return the embeddings of `split` as one domain, or those of the hard domains generated from it."""
        size = self._settings.backbone.size

        def embed_images() -> LabelledEmbeddings:
            pixels, labels = self.load_pixels(split)
            return LabelledEmbeddings(embed(backbone, pixels, context).numpy(), labels)

        def embed_domain(name: str, domain: ImageDomain) -> LabelledEmbeddings:
            class_embeddings = [
                embed(backbone, np.stack([resize_image(image, size) for image in images]), context)
                for images in track_progress(domain, f"embed {name} ({split})", unit=" classes")
            ]
            labels = np.repeat(np.arange(len(class_embeddings)), list(map(len, class_embeddings)))
            return LabelledEmbeddings(torch.cat(class_embeddings).numpy(), labels)

        if not self._drawing_splits:
            return [self._get_or_compute_embeddings(split, embed_images)]
        domains = generate_hard_domains(self._splits[split], self._drawing_splits[split], self._settings.seed)
        if split == "train":
            domains = {name: load_domain(images) for name, images in self._practice_sets.items()} | domains
        return [
            self._get_or_compute_embeddings(f"{split}-{name}", partial(embed_domain, name, domain))
            for name, domain in domains.items()
        ]

    def list_class_names(self, split: str) -> list[list[str] | None]:
        """Return the class names of each domain of `embed_split`, or None where they describe nothing."""
        if not self._drawing_splits:
            return [list(self._splits[split].classes)]
        practice_sets = self._practice_sets.values() if split == "train" else ()
        synsets = list_source_classes(self._splits[split], self._settings.seed)
        describe_synset = ImageNetInfo().label_name_to_description
        domains = generate_hard_domains(self._splits[split], self._drawing_splits[split], self._settings.seed)
        return [list(images.classes) for images in practice_sets] + [
            [describe_synset(synset).partition(",")[0] for synset in synsets]
            if name in OBJECT_DOMAINS
            else None
            for name in domains
        ]

    def _get_or_compute_embeddings(
        self, name: str, compute: Callable[[], LabelledEmbeddings]
    ) -> LabelledEmbeddings:
        path = self._cache_directory / f"{name}-embeddings.npz"
        if not path.exists():
            result = compute()
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, embeddings=result.embeddings, labels=result.labels)
        with np.load(path) as stored:
            return LabelledEmbeddings(stored["embeddings"], stored["labels"])

    def _validate_splits(self) -> None:
        episode_settings = [PolicyVariant.parse(name).setting for name in self._settings.policies]
        if self._settings.adaptive.tasks == "episodes":
            episode_settings.append(EpisodeSetting(ways=10))
        for split, images in self._splits.items():
            if len(images.classes) < 2:
                raise InvalidInputError(
                    f"the {split} split has {len(images.classes)} classes; at least 2 are required"
                )
            for name, paths in images.classes.items():
                if len(paths) < _MIN_IMAGES_PER_CLASS:
                    raise InvalidInputError(
                        f"class {name!r} has {len(paths)} images; the minimum is {_MIN_IMAGES_PER_CLASS}"
                    )
                if missing := [path for path in paths if not path.exists()]:
                    raise InvalidInputError(f"{missing[0]} is missing")
            for setting in episode_settings:
                try:
                    EpisodeSampler(images.labels, setting)
                except InvalidInputError as error:
                    raise InvalidInputError(f"in the {split} split, {error}") from None
