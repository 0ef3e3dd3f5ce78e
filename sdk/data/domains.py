"""Synthetic image domains for meta-training, generated from photos and drawings.

A strong backbone separates everyday objects so well that they give a policy little training signal. Users'
pools are harder: small or blurred images, fine-grained classes, textures, and classes that do not align with
the backbone's clusters. Each `_generate_*` function produces one such domain.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from sdk.data.image_sets import ImageSet
from sdk.imaging.decoding import decode_image, read_image_file
from sdk.selection.sampling import sample_element

IMAGE_SIZE = 224
OBJECT_DOMAINS = "objects", "thumbnails", "smudges"  # whose classes are those of their photos

PathsByClass = Sequence[Sequence[Path]]
ImageDomain = Iterator[list[Image.Image]]  # yields the images of one class at a time

_IMAGES_PER_CLASS = 80
_IMAGES_PER_LARGE_CLASS = 150  # in the domains from which jobs of thousands of images are sampled


def generate_hard_domains(photos: ImageSet, drawings: ImageSet, seed: int) -> dict[str, ImageDomain]:
    """Return every synthetic domain by name, as lazy iterators sized by the sources' class counts.

    The names are part of the file names in a run's embedding cache.
    """
    rng = np.random.default_rng(seed)
    objects = [photos.classes[name] for name in list_source_classes(photos, seed)]
    characters = list(drawings.classes.values())
    small_count = 8 + len(objects) // 4
    large_count = max(len(objects) // 2, small_count)
    generators: dict[str, tuple[Callable[[PathsByClass, Generator], ImageDomain], PathsByClass]] = {
        "objects": (_sample_classes, objects[:large_count]),
        "thumbnails": (_generate_thumbnails, objects),
        "smudges": (_generate_low_resolution_grey, objects[:large_count]),
        "characters": (_generate_characters, characters[:: max(1, len(characters) // (6 * small_count))]),
        "tumbled": (
            _generate_rotated_outlines,
            characters[1 :: max(1, len(characters) // (2 * small_count))],
        ),
        "textures": (_generate_textures, objects[:small_count]),
        "surfaces": (_generate_surfaces, objects[:small_count]),
        "specimens": (_generate_specimens, objects[-small_count:]),
        "styles": (_generate_styles, objects[: small_count // 2]),
    }
    domain_rngs = rng.spawn(len(generators))
    return {
        name: generate(classes, domain_rng)
        for (name, (generate, classes)), domain_rng in zip(generators.items(), domain_rngs, strict=True)
    }


def list_source_classes(photos: ImageSet, seed: int) -> list[str]:
    """Return the classes of `photos` in the order in which the domains in `OBJECT_DOMAINS` use them."""
    names = list(photos.classes)
    return [names[index] for index in np.random.default_rng(seed).permutation(len(names))]


def load_domain(images: ImageSet) -> ImageDomain:
    """Yield every image of each class in `images`, resized to `IMAGE_SIZE` and otherwise unmodified."""
    for paths in images.classes.values():
        yield [_load_image(path) for path in paths]


def _sample_classes(classes: PathsByClass, rng: Generator) -> ImageDomain:
    for paths in classes:
        yield _sample_images(paths, _IMAGES_PER_CLASS, rng)


def _generate_thumbnails(classes: PathsByClass, rng: Generator) -> ImageDomain:
    for paths in classes:
        images = _sample_images(paths, 100, rng)
        yield [_resize_image(_resize_image(image, 30), IMAGE_SIZE) for image in images]


def _generate_low_resolution_grey(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield greyscale photos reduced to 22 pixels, many of which remain ambiguous at any label count."""
    for paths in classes:
        images = _sample_images(paths, _IMAGES_PER_LARGE_CLASS, rng)
        reduced = (_resize_image(image.convert("L"), 22) for image in images)
        yield [_resize_image(image, IMAGE_SIZE).convert("RGB") for image in reduced]


def _generate_characters(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield many small classes of handwritten characters, rotated by up to 15 degrees."""
    for images in _sample_classes(classes, rng):
        yield [image.rotate(rng.uniform(-15, 15), fillcolor="white") for image in images]


def _generate_rotated_outlines(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield drawings at any angle, as in microscopy, so that a class embeds as a ring and not a cluster."""
    for images in _sample_classes(classes, rng):
        yield [image.rotate(rng.uniform(0, 360), fillcolor="white") for image in images * 3]


def _generate_textures(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield classes that each consist of mirrored tilings of crops from two photos."""
    for paths in classes:
        sources = _sample_images(paths, 2, rng)
        yield [_render_tiling(sample_element(sources, rng), rng) for _ in range(_IMAGES_PER_CLASS)]


def _generate_surfaces(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield classes that each have one type of mark on a grey, noisy, unevenly lit surface."""
    for _ in classes:
        means = rng.uniform([1, 0.3, 0, -60, 0, 2], [5.5, 4.2, 1.6, 60, 2, 12])
        yield [_render_surface(means, _sample_image(classes, rng), rng) for _ in range(_IMAGES_PER_CLASS)]


def _generate_specimens(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield small stained discs among distractors. A disc's size, stain and content depend on its class."""
    for paths in classes:
        radius, stain = rng.uniform(35, 60), rng.uniform(40, 130, 3)
        yield [
            _render_specimen(image, radius * rng.uniform(0.85, 1.15), rng.normal(stain, 14), rng)
            for image in _sample_images(paths, _IMAGES_PER_LARGE_CLASS, rng)
        ]


def _generate_styles(classes: PathsByClass, rng: Generator) -> ImageDomain:
    """Yield classes defined by colour, blur and noise settings.

    The subject of a photo, which dominates its embedding, is independent of the class.
    """
    enhancers = ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness
    for _ in classes:
        log_factors = rng.normal(0, 0.6, 3)
        blur_radius = rng.uniform(-2, 4)
        noise_scale = rng.uniform(-15, 25)
        images = [_sample_image(classes, rng) for _ in range(_IMAGES_PER_CLASS)]
        for enhancer, factor in zip(enhancers, np.exp(log_factors), strict=True):
            images = [enhancer(image).enhance(factor) for image in images]
        yield [_degrade_image(image, blur_radius, noise_scale, rng) for image in images]


def _render_tiling(source: Image.Image, rng: Generator) -> Image.Image:
    side = int(rng.integers(50, 130))
    top, left = rng.integers(IMAGE_SIZE - side, size=2).tolist()
    tile = _resize_image(source.crop((left, top, left + side, top + side)), int(rng.integers(40, 110)))
    tiles = np.pad(np.asarray(tile), ((140, 140), (140, 140), (0, 0)), "symmetric")
    rotated = Image.fromarray(tiles).rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
    margin = (rotated.width - IMAGE_SIZE) // 2
    tiling = rotated.crop((margin, margin, margin + IMAGE_SIZE, margin + IMAGE_SIZE))
    return ImageEnhance.Color(tiling).enhance(rng.uniform(0, 1.5))


def _render_surface(parameter_means: np.ndarray, lighting_source: Image.Image, rng: Generator) -> Image.Image:
    parameters = rng.normal(parameter_means, [0.5, 0.3, 0.2, 10, 0.3, 2])
    log_count, log_length, log_width, contrast, blur_radius, noise_scale = parameters
    brightness = rng.uniform(70, 190)
    lighting = np.asarray(lighting_source.convert("L").filter(ImageFilter.BoxBlur(12)), np.float32)
    image = Image.fromarray((brightness + 0.25 * (lighting - 128)).astype(np.uint8))
    canvas, angle = ImageDraw.Draw(image), rng.uniform(0, np.pi)
    for x, y in rng.uniform(0, IMAGE_SIZE, (1 + int(np.exp(log_count)), 2)):
        offset = np.exp(log_length + 1j * rng.normal(angle, 0.3))
        grey = int(np.clip(brightness + contrast + 20 * np.sign(contrast), 0, 255))
        canvas.line((x, y, x + offset.real, y + offset.imag), grey, 1 + int(np.exp(log_width)))
    return _degrade_image(image, blur_radius, noise_scale, rng).convert("RGB")


def _render_specimen(content: Image.Image, radius: float, stain: np.ndarray, rng: Generator) -> Image.Image:
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), tuple(rng.integers(205, 240, 3).tolist()))
    canvas = ImageDraw.Draw(image)
    distractor_colour = tuple(rng.integers(140, 200, 3).tolist())
    for centre in rng.uniform(0, IMAGE_SIZE, (rng.integers(2, 22), 2)):
        canvas.circle(tuple(centre), rng.uniform(12, 26), distractor_colour)
    side = int(2 * radius)
    stain_colour = tuple(np.clip(stain, 0, 255).astype(int).tolist())
    disc = ImageOps.colorize(_resize_image(content, side).convert("L"), stain_colour, (230, 220, 230))
    mask = Image.new("L", disc.size)
    ImageDraw.Draw(mask).ellipse((0, 0, side, side), 255)
    corner = (IMAGE_SIZE - side) // 2 + rng.integers(-15, 15, 2)
    image.paste(disc.rotate(rng.uniform(-30, 30)), tuple(corner.tolist()), mask)
    return _degrade_image(image, 1, 2, rng)


def _degrade_image(image: Image.Image, blur_radius: float, noise_scale: float, rng: Generator) -> Image.Image:
    """Apply Gaussian blur and Gaussian noise. A negative `blur_radius` or `noise_scale` counts as 0."""
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(max(0, float(blur_radius)))))
    noise = max(0, noise_scale) * rng.standard_normal(pixels.shape, np.float32)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _sample_images(paths: Sequence[Path], count: int, rng: Generator) -> list[Image.Image]:
    return [_load_image(paths[index]) for index in rng.permutation(len(paths))[:count]]


def _sample_image(classes: PathsByClass, rng: Generator) -> Image.Image:
    return _sample_images(sample_element(classes, rng), 1, rng)[0]


def _load_image(path: Path) -> Image.Image:
    return Image.fromarray(decode_image(read_image_file(path), IMAGE_SIZE))


def _resize_image(image: Image.Image, side: int) -> Image.Image:
    return image.resize((side, side), Image.Resampling.BICUBIC)
