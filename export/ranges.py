"""The command `python -m export.ranges`, which calibrates the shipped backbones for int8 inference."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image

from export.bundling import generate_blank_images
from sdk.bundle.manifest import Bundle
from sdk.bundle.spaces import BACKBONES, IMAGE_TEXT_WEIGHTS
from sdk.data.domains import generate_hard_domains
from sdk.data.image_sets import ImageSet
from sdk.imaging.decoding import open_rgb, resize_image
from sdk.imaging.discovery import find_images_by_class
from sdk.utils import commands
from sdk.utils.command_line import parse_arguments_and_call
from serving.inference.optimization.dynamic_int8 import OUTLIER_LAYERS
from serving.inference.optimization.graph_cache import get_ranges_path
from serving.inference.optimization.graph_editor import find_linear_layers
from serving.inference.sessions import Session
from serving.inference.weights import load_backbone
from serving.local import open_bundle, open_encoder

_CLASSES_PER_DATASET = 10  # with one image each
_IMAGES_PER_SYNTHETIC_DOMAIN = 5
# These layers get no range. In dinov2, out-of-distribution images exceed any fixed range in layer 43.
_UNBOUNDED_LAYERS = OUTLIER_LAYERS | {"dinov2": [43]}


def calibrate_backbones(data_directory: Path, /) -> None:
    """Measure the input range of each linear layer of the shipped backbones, for their int8 quantisation.

    Args:
        data_directory: A directory that contains mini-imagenet/, omniglot/ and practice/.
    """
    images = list(iter_calibration_images(data_directory))
    for name in BACKBONES:
        write_ranges(open_bundle(None, name), images)
    for name in IMAGE_TEXT_WEIGHTS:
        write_ranges(open_encoder(name), images)


def iter_calibration_images(data_directory: Path) -> Iterator[Image.Image]:
    """Yield a few images of each data set in `data_directory` and each synthetic domain, and blank ones."""
    photos = ImageSet(find_images_by_class(data_directory / "mini-imagenet/train"))
    drawings = ImageSet(find_images_by_class(data_directory / "omniglot/images_background"))
    practice_sets = [
        ImageSet(find_images_by_class(path)) for path in sorted(data_directory.glob("practice/*/"))
    ]
    for images in (photos, drawings, *practice_sets):
        for paths in islice(images.classes.values(), _CLASSES_PER_DATASET):
            yield open_rgb(paths[0].read_bytes(), None)
    for domain in generate_hard_domains(photos, drawings, seed=0).values():
        yield from next(domain)[:_IMAGES_PER_SYNTHETIC_DOMAIN]
    yield from generate_blank_images()[::5]


def write_ranges(bundle: Bundle, images: list[Image.Image]) -> None:
    """Write the minimum, maximum and mean (3, channels) of each linear layer's input over `images`."""
    model = load_backbone(bundle)
    input_names = [layer.input[0] for layer in find_linear_layers(model)]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, dict.fromkeys(input_names)))
    session, statistics_by_image = Session(model.SerializeToString()), []
    for image in images:
        tensors = session.run({"pixels": resize_image(image, bundle.manifest.backbone.image_size)[None]})
        activations = (tensors[name].reshape(-1, tensors[name].shape[-1]) for name in input_names)
        statistics_by_image.append([(rows.min(0), rows.max(0), rows.mean(0)) for rows in activations])
    ranges = [
        np.array([layer[:, 0].min(0), layer[:, 1].max(0), layer[:, 2].mean(0)], np.float16)
        for layer in map(np.array, zip(*statistics_by_image, strict=True))
    ]
    for index in _UNBOUNDED_LAYERS.get(bundle.manifest.backbone.architecture, ()):
        ranges[index] = ranges[index][:, :0]
    np.savez_compressed(get_ranges_path(bundle), *ranges)


def main() -> None:
    parse_arguments_and_call(calibrate_backbones, "export.ranges")


if __name__ == "__main__":
    commands.run_command(main)
