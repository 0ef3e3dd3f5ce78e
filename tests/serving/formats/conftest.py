import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from sdk.imaging.discovery import find_images
from serving.formats.readers.boxes import read_boxes
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.readers.metadata import read_metadata


@dataclass
class Dataset:
    """A directory of images of 200 x 100 pixels and annotation files, which it reads as a job does."""

    root: Path

    def write_images(self, *names):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (200, 100)).save(self.root / name)

    def write_file(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return name

    def read_labels(self, *names, images="images", boxes=None, metadata=(), **options):
        directory, boxes_path = self.root / images, boxes and self.root / boxes
        item_ids = paths = find_images(directory)
        if boxes_path:
            box_merger = LabelMerger(paths, directory, requires_labels=False)
            item_ids = dict.fromkeys(box.id for box in read_boxes(boxes_path, paths, box_merger))
        merger = LabelMerger(item_ids, directory, **options)
        read_labels([self.root / name for name in names], merger, paths, boxes_path)
        read_metadata([self.root / name for name in metadata], merger)
        return merger

    def read_box_labels(self, name, **options):
        return self.read_labels(name, boxes=name, **options)


@pytest.fixture
def dataset(tmp_path):
    """Return a data set whose directory `images` has `a.jpg`, `b.jpg` and `c.jpg`."""
    (dataset := Dataset(tmp_path)).write_images("images/a.jpg", "images/b.jpg", "images/c.jpg")
    return dataset
