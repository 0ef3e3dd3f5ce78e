"""Loaders for data sets in the directory layouts in which they are distributed."""

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.data.image_sets import SPLIT_NAMES, DatasetSplits, ImageSet
from sdk.imaging.discovery import find_images_by_class

_MIN_CLASS_COUNT = 6  # two for each split

# The split of Vinyals et al., with 1,028 training, 172 validation and 423 test characters.
_OMNIGLOT_VAL = {"Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)"}
_OMNIGLOT_TEST = {
    *("Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Old_Church_Slavonic_(Cyrillic)"),
    *("Oriya", "Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
    *(f"Gurmukhi/character{number}" for number in range(42, 46)),
}


def load_omniglot(root: Path) -> DatasetSplits:
    """Load `images_background/` and `images_evaluation/` in `root`. Each 90-degree rotation is a class."""
    alphabets = sorted(root.glob("images_*/*/"))
    if not alphabets:
        raise NotFoundError(
            f"no Omniglot in {root}: unzip images_background.zip and images_evaluation.zip there, "
            "from https://github.com/brendenlake/omniglot/tree/master/python"
        )
    splits: dict[str, dict[str, list[Path]]] = {split: {} for split in SPLIT_NAMES}
    for alphabet in alphabets:
        for character, paths in find_images_by_class(alphabet).items():
            name = f"{alphabet.name}/{character}"
            keys = {alphabet.name, name}
            split = "test" if keys & _OMNIGLOT_TEST else "val" if keys & _OMNIGLOT_VAL else "train"
            splits[split][name] = paths
    return DatasetSplits(*(ImageSet(splits[split], rotation_count=4) for split in SPLIT_NAMES))


def load_mini_imagenet(root: Path) -> DatasetSplits:
    """Load `train/`, `val/` and `test/` in `root`, or `images/` with three `filename,label` CSV files."""
    if _has_split_directories(root):
        return _load_split_directories(root)
    if not (root / "images").is_dir() or not (tables := _read_split_tables(root)):
        raise NotFoundError(
            f"no mini-ImageNet in {root}: expected train/, val/ and test/ with class directories, or images/ "
            "with train.csv, val.csv and test.csv. "
            "https://github.com/yaoyao-liu/mini-imagenet-tools generates them from ImageNet"
        )
    image_sets = []
    for rows in tables:
        classes: dict[str, list[Path]] = {}
        for filename, label, *_ in rows[1:]:
            classes.setdefault(label, []).append(root / "images" / filename)
        image_sets.append(ImageSet(classes))
    return DatasetSplits(*image_sets)


def load_tiered_imagenet(root: Path) -> DatasetSplits:
    """Load `train/`, `val/` and `test/` in `root`, or ImageNet's class directories with three class lists."""
    if _has_split_directories(root):
        return _load_split_directories(root)
    tables = _read_split_tables(root)
    classes = find_images_by_class(root) if tables else {}
    if not tables or any(row[0] not in classes for rows in tables for row in rows):
        raise NotFoundError(
            f"no complete tiered-ImageNet in {root}: expected train/, val/ and test/ with class directories, "
            "or ImageNet's class directories with splits/train.csv, val.csv and test.csv. "
            "https://github.com/yaoyao-liu/tiered-imagenet-tools generates them from ImageNet"
        )
    return DatasetSplits(*(ImageSet({row[0]: classes[row[0]] for row in rows}) for rows in tables))


def load_class_directories(root: Path) -> DatasetSplits:
    """Load the class directories in `root`, split 60 / 20 / 20 by class with a fixed seed.

    If `root` contains `train/`, `val/` and `test/`, those are the splits.
    """
    if _has_split_directories(root):
        return _load_split_directories(root)
    classes = find_images_by_class(root)
    if len(classes) < _MIN_CLASS_COUNT:
        raise InvalidInputError(
            f"{root} has {len(classes)} class directories with images; at least {_MIN_CLASS_COUNT} are "
            "required, 2 each for training, validation and testing"
        )
    names = np.random.default_rng(0).permutation(list(classes)).tolist()
    held_out_count = max(2, len(names) // 5)
    splits = names[2 * held_out_count :], names[:held_out_count], names[held_out_count : 2 * held_out_count]
    return DatasetSplits(*(ImageSet({name: classes[name] for name in sorted(split)}) for split in splits))


# The keys are values of the `dataset` setting.
LOADERS: dict[str, Callable[[Path], DatasetSplits]] = {
    "folder": load_class_directories,
    "omniglot": load_omniglot,
    "mini-imagenet": load_mini_imagenet,
    "tiered-imagenet": load_tiered_imagenet,
}


def _has_split_directories(root: Path) -> bool:
    return all((root / split).is_dir() for split in SPLIT_NAMES)


def _load_split_directories(root: Path) -> DatasetSplits:
    train, val, test = (find_images_by_class(root / split) for split in SPLIT_NAMES)
    if shared := sorted(train.keys() & val | train.keys() & test | val.keys() & test):
        raise InvalidInputError(
            f"train/, val/ and test/ in {root} must contain disjoint classes, but {shared[0]!r} is in "
            f"two of them; pass {root / 'train'} to split its classes automatically"
        )
    return DatasetSplits(ImageSet(train), ImageSet(val), ImageSet(test))


def _read_split_tables(root: Path) -> list[list[list[str]]]:
    """Return the rows of the three CSV files in `root` or `root/splits`, or [] if one is missing."""
    for directory in (root, root / "splits"):
        paths = [directory / f"{split}.csv" for split in SPLIT_NAMES]
        if all(path.exists() for path in paths):
            texts = (path.read_text("utf-8-sig") for path in paths)
            return [list(filter(None, csv.reader(text.splitlines()))) for text in texts]
    return []
