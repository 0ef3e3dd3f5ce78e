"""Recognition of the segmentation masks that data sets keep among their images."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import open_rgb, read_image_file

_MASK_WORD = (
    r"(ground[-_ ]?truths?|gt\w{0,6}|masks?|seg(mentation\w*|s)?|annotations?|label(s|ids)?|trimaps?|anno)"
)
_MASK_DIRECTORY = re.compile(rf"(.*[-_ ])?{_MASK_WORD}([-_ ].*)?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(rf"[-_. ]{_MASK_WORD}([-_]\d+)?$", re.IGNORECASE)
_SAMPLED_FILE_COUNT = 3
_MIN_FLAT_FRACTION = 0.9  # of the pixels that equal their neighbour. A photograph's noise makes it far lower
_MAX_COLOUR_COUNT = 256


def find_masks(paths: Mapping[str, Path]) -> set[str]:
    """Return those of the relative `paths` that are masks.

    A mask is named as one, shares its stem with an image, and consists of flat areas. So `mask` can still be
    a class of faces.
    """
    groups, image_stems = defaultdict[PurePosixPath, dict[str, str]](dict), set[str]()
    for relative_path in paths:
        path = PurePosixPath(relative_path)
        stem = _MASK_SUFFIX.sub("", path.stem)
        if stem != path.stem or any(map(_MASK_DIRECTORY.fullmatch, path.parent.parts)):
            groups[path.parent / str(stem != path.stem)][relative_path] = stem
        else:
            image_stems.add(stem)
    masks = set[str]()
    for stems in groups.values():
        has_images = 2 * sum(stem in image_stems for stem in stems.values()) >= len(stems)
        if has_images and all(_has_flat_areas(paths[name]) for name in list(stems)[:_SAMPLED_FILE_COUNT]):
            masks.update(stems)
    return masks


def _has_flat_areas(path: Path) -> bool:
    with suppress(InvalidInputError):
        image = open_rgb(read_image_file(path), None)
        pixels = np.asarray(image.convert("L")).astype(np.int16)
        flat_fraction = (np.abs(np.diff(pixels, append=pixels[:, -1:])) <= 1).mean()
        return bool(flat_fraction >= _MIN_FLAT_FRACTION and image.getcolors(_MAX_COLOUR_COUNT))
    return False
