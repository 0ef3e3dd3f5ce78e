"""Tests of the data set loaders."""

import numpy as np
import pytest

from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.data.loaders import LOADERS
from tests.support.helpers import create_test_image, write_patterns


def count_classes(splits):
    return [len(images.classes) for images in splits]


@pytest.mark.parametrize("name", ["omniglot", "mini-imagenet", "tiered-imagenet"])
def test_missing_dataset_error_contains_download_url(name, tmp_path):
    with pytest.raises(NotFoundError, match=r"https://github\.com/"):
        LOADERS[name](tmp_path)


def test_omniglot_is_split_by_alphabet_with_one_class_per_rotation(tmp_path):
    for name in [
        "background/Latin/character01",
        "background/Hebrew/character01",
        "evaluation/Gurmukhi/character41",
        "evaluation/Gurmukhi/character42",
    ]:
        (tmp_path / f"images_{name}").mkdir(parents=True)
        create_test_image("stripes", 0).save(tmp_path / f"images_{name}/1.png")
    splits = LOADERS["omniglot"](tmp_path)
    assert count_classes(splits) == [2, 1, 1]
    assert splits.test.labels.tolist() == [0, 1, 2, 3]
    pixels = splits.test.load_pixels(28, tmp_path / "cache.npy")
    assert (pixels[1] != pixels[0]).any()
    assert (pixels[1] == np.rot90(pixels[0])).all()


def test_mini_imagenet_loads_csv_layout(tmp_path):
    (tmp_path / "images").mkdir()
    for split, label in [("train", "n01"), ("val", "n02"), ("test", "n03")]:
        (tmp_path / f"{split}.csv").write_text(
            f"filename,label\n{label}1.jpg,{label}\n{label}2.jpg,{label}\n"
        )
    assert LOADERS["mini-imagenet"](tmp_path).val.classes == {
        "n02": [tmp_path / "images/n021.jpg", tmp_path / "images/n022.jpg"]
    }


def test_class_directories_are_split_into_disjoint_classes(tmp_path):
    write_patterns(tmp_path, 10, 1)
    splits = LOADERS["folder"](tmp_path)
    assert count_classes(splits) == [6, 2, 2]
    assert len({name for images in splits for name in images.classes}) == 10


def test_overlapping_split_directories_are_rejected(tmp_path):
    for split in ("train", "val", "test"):
        write_patterns(tmp_path / split, 2, 1)
    with pytest.raises(InvalidInputError, match="class00"):
        LOADERS["folder"](tmp_path)


def test_real_datasets_match_published_splits(data):
    omniglot = LOADERS["omniglot"](data / "omniglot")
    assert count_classes(omniglot) == [1028, 172, 423]
    published_lines = (data / "omniglot/splits/test.txt").read_text().split()
    assert set(omniglot.test.classes) == {line.rpartition("/")[0] for line in published_lines}
    assert count_classes(LOADERS["mini-imagenet"](data / "mini-imagenet")) == [64, 16, 20]
