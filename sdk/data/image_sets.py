"""Labelled image sets, and their split into training, validation and test classes."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Indices, Pixels
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import decode_image, read_image_file
from sdk.imaging.range_estimation import estimate_levels, sample_raw_images
from sdk.utils.cpus import count_available_cpus
from sdk.utils.files import write_atomically
from sdk.utils.progress import track_progress

SPLIT_NAMES = "train", "val", "test"  # also the names of a data set's directories and CSV files

_MAX_REPORTED_ERRORS = 20


@dataclass(frozen=True)
class ImageSet:
    """Image paths by class name. With `rotation_count=4`, each 90-degree rotation is a separate class.

    Rows are in rotation-major order: every file unrotated, then every file rotated once, and so on.
    """

    classes: Mapping[str, Sequence[Path]]
    rotation_count: int = 1

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.classes.values() for path in paths]

    @property
    def labels(self) -> Indices:
        """The class index of each row, with shape (rows,)."""
        sizes = [len(paths) for paths in self.classes.values()] * self.rotation_count
        return np.repeat(np.arange(len(sizes)), sizes)

    def load_pixels(self, size: int, cache_path: Path) -> Pixels:
        """Return all rows decoded as (rows, size, size, 3).

        The array may exceed RAM, so it is memory-mapped from `cache_path`, which is written if it is missing.
        """
        if not cache_path.exists():
            with write_atomically(cache_path) as temporary_path:
                shape = (len(self.labels), size, size, 3)
                self._decode_images(np.lib.format.open_memmap(temporary_path, "w+", np.uint8, shape))
        pixels: Pixels = np.load(cache_path, mmap_mode="r")
        return pixels

    def _decode_images(self, output: Pixels) -> None:
        paths = self.paths
        intensity_ranges = estimate_levels(
            sample_raw_images({f"{path.parent.name}/{path.name}": path for path in paths})
        )

        def decode_row(row: int) -> str:
            """Write the rotations of `paths[row]` to `output`. Return an error message, or "" on success."""
            try:
                image = decode_image(read_image_file(paths[row]), output.shape[1], intensity_ranges)
            except InvalidInputError as error:
                return f"{paths[row]}: {error}"
            output[row :: len(paths)] = [np.rot90(image, count) for count in range(self.rotation_count)]
            return ""

        with ThreadPoolExecutor(count_available_cpus()) as executor:
            results = executor.map(decode_row, range(len(paths)))
            errors = list(filter(None, track_progress(results, "decode", len(paths))))
        if errors:
            details = "\n".join(errors[:_MAX_REPORTED_ERRORS])
            raise InvalidInputError(f"{len(errors)} of {len(paths)} images are unreadable:\n{details}")


class DatasetSplits(NamedTuple):
    """The training, validation and test sets of a data set. Their classes are disjoint."""

    train: ImageSet
    val: ImageSet
    test: ImageSet
