"""Decoding of image batches, with an error message for each image that cannot be decoded."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import BoundedSemaphore, Lock
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from sdk.core.arrays import Pixels
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import decode_image, open_rgb, resize_image
from sdk.imaging.levels import Levels
from sdk.imaging.regions import Box


class DecodedBatch(NamedTuple):
    """The pixels of the images that were decoded, in input order, and the others' errors by input index."""

    pixels: Pixels
    errors: dict[int, str]

    @classmethod
    def from_readers(cls, readers: Iterable[Callable[[], Pixels]]) -> DecodedBatch:
        """Call each of `readers`, and record the message of each `InvalidInputError`."""
        images, errors = [], {}
        for index, read_pixels in enumerate(readers):
            try:
                images.append(read_pixels())
            except InvalidInputError as error:
                errors[index] = str(error)
        return cls(np.array(images, np.uint8), errors)


def decode_files(files: Sequence[bytes], size: int, levels: Levels) -> DecodedBatch:
    """Decode each of `files` to shape (size, size, 3), with the intensity range `levels`."""
    return DecodedBatch.from_readers(partial(decode_image, data, size, levels) for data in files)


@dataclass
class RegionReader:
    """Crops regions from the image file `data`, which it decodes once, while it holds `decode_semaphore`."""

    data: bytes
    levels: Levels
    decode_semaphore: BoundedSemaphore
    _image: Image | str | None = None  # a string is the decoder's error message
    _lock: Lock = field(default_factory=Lock)

    def read_region(self, box: Box, size: int) -> Pixels:
        """Return the region `box`, resized to shape (size, size, 3). This method is thread-safe."""
        with self._lock:
            if self._image is None:
                try:
                    with self.decode_semaphore:
                        self._image = open_rgb(self.data, None, self.levels)
                except InvalidInputError as error:
                    self._image = str(error)
        if isinstance(self._image, str):
            raise InvalidInputError(self._image)
        return resize_image(self._image.crop(box.clip_to_size(self._image.size).corners), size)
