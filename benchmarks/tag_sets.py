"""Multi-label image sets: a published table of tags, and mosaics of single-label images."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import image_text_peers
from benchmarks.common import CACHE_DIRECTORY, load_or_compute
from sdk.client import Client
from sdk.core.arrays import Floats, Mask
from sdk.imaging.discovery import find_images_by_class

MOSAIC_COUNT = 600

_TILE_SIDE = 112
_MAX_CLASS_COUNT = 12


@dataclass(frozen=True)
class TagSet:
    name: str
    paths: Sequence[Path]
    tags: list[str]
    truth: Mask  # (images, tags)

    @classmethod
    def from_table(cls, table_path: Path, image_directory: Path) -> TagSet:
        """Read a multi-hot table whose first column has paths in `image_directory`."""
        with table_path.open(newline="") as file:
            header, *rows = csv.reader(file)
        truth = np.array([row[1:] for row in rows]) == "1"
        return cls(table_path.stem, [image_directory / row[0] for row in rows], header[1:], truth)

    @classmethod
    def from_mosaics(cls, directory: Path) -> TagSet:
        """Compose 2 x 2 mosaics from class directories. Each shows 1 to 3 classes, of Zipf frequencies."""
        paths_by_class, rng = find_images_by_class(directory), np.random.default_rng(0)
        tags = rng.permutation(sorted(paths_by_class))[:_MAX_CLASS_COUNT].tolist()
        frequencies = 1 / np.arange(2, len(tags) + 2)
        (output_directory := CACHE_DIRECTORY / "mosaics" / directory.name).mkdir(parents=True, exist_ok=True)
        mosaic_paths = [output_directory / f"{index}.bmp" for index in range(MOSAIC_COUNT)]
        truth = np.zeros((MOSAIC_COUNT, len(tags)), bool)
        for mosaic_path, row in zip(mosaic_paths, truth, strict=True):
            classes = rng.choice(
                len(tags), rng.integers(1, 4), replace=False, p=frequencies / frequencies.sum()
            )
            row[classes] = True
            mosaic = Image.new("RGB", (2 * _TILE_SIDE, 2 * _TILE_SIDE))
            for index, class_index in enumerate(rng.permutation(np.resize(classes, 4))):
                paths = paths_by_class[tags[class_index]]
                with Image.open(paths[rng.integers(len(paths))]) as image:
                    tile = image.convert("RGB").resize((_TILE_SIDE, _TILE_SIDE))
                mosaic.paste(tile, (index % 2 * _TILE_SIDE, index // 2 * _TILE_SIDE))
            mosaic.save(mosaic_path)
        return cls(f"{directory.name} mosaics", mosaic_paths, tags, truth)

    def load_vectors(self, client: Client) -> Floats:
        """Return the embeddings of `client`'s backbone, of shape (images, width)."""
        key = f"embeddings/tags-{self.name}-{len(self.paths)}-{client.space}"
        return load_or_compute(key, lambda: client.embed(self.paths))

    def load_clip_vectors(self) -> Floats:
        key = f"embeddings/tags-{self.name}-{len(self.paths)}-clip"
        return load_or_compute(key, lambda: image_text_peers.embed_images("clip", self.paths))
