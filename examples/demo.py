"""Select, label and classify through a real server, and compare with random selection.

With no directory, it uses scikit-learn's handwritten digits. The true classes simulate the annotator.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from sdk.client import Client
from sdk.client.items import ItemContent
from sdk.core.errors import InvalidInputError
from sdk.imaging.discovery import find_images_by_class
from sdk.utils import commands
from sdk.utils.command_line import parse_arguments_and_call
from serving.rpc.launch import launch_server

ROUND_COUNT, BATCH_SIZE, RANDOM_RUN_COUNT, MAX_IMAGE_COUNT = 8, 5, 5, 1000


def main(image_directory: Path | None = None, /) -> None:
    """Print the accuracy after each round of labels, for fewpick's picks and for random picks.

    Args:
        image_directory: A directory with one subdirectory of images for each class. Optional.
    """
    images, true_labels = load_images(image_directory)

    with launch_server() as server, Client(server.address) as client:
        print(f"Embedding {len(images)} images on the {client.model().device}...")
        pools = [client.pool(f"run-{run_index}") for run_index in range(1 + RANDOM_RUN_COUNT)]
        for pool in pools:
            pool.add(images)
        print(f"\nAccuracy on the images still unlabelled\n{'Labels':>6}  {'fewpick':>7}  {'Random':>7}")
        for label_count in range(BATCH_SIZE, min(ROUND_COUNT * BATCH_SIZE + 1, len(pools[0])), BATCH_SIZE):
            accuracies = []
            for run_index, pool in enumerate(pools):
                picks = pool.select_next(
                    BATCH_SIZE, strategy="random" if run_index else "default", seed=run_index
                )
                pool.set_labels({pick.id: true_labels[pick.id] for pick in picks})
                is_correct = [
                    prediction.label == true_labels[prediction.id] for prediction in pool.classify()
                ]
                accuracies.append(np.mean(is_correct))
            print(f"{label_count:>6}  {accuracies[0]:>7.1%}  {np.mean(accuracies[1:]):>7.1%}")


def load_images(image_directory: Path | None) -> tuple[dict[str, ItemContent], dict[str, str]]:
    """Return up to `MAX_IMAGE_COUNT` images and their true labels, both by id."""
    examples: list[tuple[str, ItemContent, str]]
    if image_directory:
        paths_by_label = find_images_by_class(image_directory)
        examples = [(str(path), path, label) for label, paths in paths_by_label.items() for path in paths]
    else:
        digits = load_digits()
        pixels = np.pad(digits.images * 255 / 16, ((0, 0), (1, 1), (1, 1))).astype(np.uint8)
        examples = [(str(index), pixels[index], str(digit)) for index, digit in enumerate(digits.target)]
    if len(examples) <= BATCH_SIZE:
        raise InvalidInputError(
            f"{image_directory} has {len(examples)} images in class directories, and needs over {BATCH_SIZE}"
        )
    sample = [
        examples[index] for index in np.random.default_rng(0).permutation(len(examples))[:MAX_IMAGE_COUNT]
    ]
    return {image_id: image for image_id, image, _ in sample}, {
        image_id: label for image_id, _, label in sample
    }


if __name__ == "__main__":
    commands.run_command(lambda: parse_arguments_and_call(main, "examples.demo"))
