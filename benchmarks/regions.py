"""Compare --boxes with cropping every box to a file first, on `boxes/smears` with an empty cache."""

import csv
import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from benchmarks.common import DataDirectory, print_table, run_benchmark
from sdk.imaging.discovery import find_images
from serving.formats.readers.boxes import read_boxes
from serving.formats.readers.label_merger import LabelMerger
from serving.sources.image_source import ImageSource

_LABEL_COUNT = 20


def measure_accuracy(
    image_directory: Path, true_labels: dict[str, str], working_directory: Path, *options: object
) -> float:
    """Run one `select` and one `classify`, and return the accuracy.

    Every call makes its own picks. All calls whose `working_directory` has the same parent classify from
    the first call's labels, so that their accuracies are comparable.
    """

    def run_fewpick(*arguments: object) -> list[dict[str, str]]:
        command = [Path(sys.executable).with_name("fewpick"), *arguments, image_directory, *options]
        environment = os.environ | {
            "XDG_CACHE_HOME": str(working_directory / "cache"),
            "HF_HOME": str(HF_HOME),
        }
        output = subprocess.check_output(list(map(str, command)), text=True, env=environment)
        return list(csv.DictReader(io.StringIO(output)))

    picked_ids = [row["id"] for row in run_fewpick("select", "-n", _LABEL_COUNT)]
    if not (labels_path := working_directory.with_name("labels.csv")).exists():
        with labels_path.open("w", newline="") as file:
            csv.writer(file).writerows((item_id, true_labels[item_id]) for item_id in picked_ids)
    return statistics.fmean(
        row["label"] == true_labels[row["id"]] for row in run_fewpick("classify", "--labels", labels_path)
    )


def main(*, data_directory: DataDirectory) -> None:
    image_directory = data_directory / "boxes/smears/JPEGImages"
    annotation_directory, files = image_directory.with_name("Annotations"), find_images(image_directory)
    boxes = read_boxes(annotation_directory, files, LabelMerger(files, image_directory))
    true_labels = {box.id: box.label for box in boxes}
    with tempfile.TemporaryDirectory() as working_directory:
        start_time = time.perf_counter()
        region_accuracy = measure_accuracy(
            image_directory, true_labels, Path(working_directory, "regions"), "--boxes", annotation_directory
        )
        crop_start_time, images = time.perf_counter(), ImageSource(files)
        (crop_directory := Path(working_directory, "crops")).mkdir()
        for item_id in true_labels:
            images.open_item(item_id).save(crop_directory / f"{item_id}.png")
        crop_labels = {f"{item_id}.png": label for item_id, label in true_labels.items()}
        crop_accuracy = measure_accuracy(crop_directory, crop_labels, Path(working_directory, "files"))
        rows = (
            ["--boxes", f"{region_accuracy:.1%}", f"{crop_start_time - start_time:.1f}"],
            ["Cropped first", f"{crop_accuracy:.1%}", f"{time.perf_counter() - crop_start_time:.1f}"],
        )
    print_table(f"{len(true_labels):,} boxes", ["", "Accuracy", "Seconds"], rows)


if __name__ == "__main__":
    run_benchmark(main)
