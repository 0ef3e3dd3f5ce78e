"""Generators of small, seeded inputs, and helpers that run the commands."""

import csv
import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageDraw

from sdk.core.arrays import normalize_vectors
from sdk.data.tasks import LabelledEmbeddings
from sdk.utils import commands
from tests.support.forking import run_forked_command

REPOSITORY_ROOT = Path(__file__).parents[2]
SHAPES = ("ring", "cross", "stripes")


def generate_blobs(classes=4, each=25, width=32, spread=0.5, seed=0):
    """Return clustered vectors by id, and each id's class."""
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((classes, width))
    truth = {f"{c}-{n}": f"class{c}" for c in range(classes) for n in range(each)}
    rows = np.repeat(centres, each, axis=0) + spread * rng.standard_normal((len(truth), width))
    return dict(zip(truth, rows.astype(np.float32), strict=True)), truth


def generate_labelled_embeddings(classes, each, spread, seed=0):
    vectors = np.stack(list(generate_blobs(classes, each, spread=spread, seed=seed)[0].values()))
    return LabelledEmbeddings(normalize_vectors(vectors)[:, None], np.arange(classes).repeat(each))


def select_first_labels(truth, count=1):
    return {i: label for i, label in truth.items() if int(i.rpartition("-")[2]) < count}


def create_test_image(shape, seed, size=96):
    rng = np.random.default_rng([SHAPES.index(shape), seed])
    image = Image.new("RGB", (size, size), tuple(rng.integers(170, 255, 3).tolist()))
    canvas, color = ImageDraw.Draw(image), tuple(rng.integers(0, 110, 3).tolist())
    x, y, radius = *rng.uniform(0.38, 0.62, 2) * size, rng.uniform(0.2, 0.36) * size
    if shape == "ring":
        canvas.circle((x, y), radius, outline=color, width=size // 14)
    elif shape == "cross":
        for sign in (1, -1):
            canvas.line((x - radius, y - sign * radius, x + radius, y + sign * radius), color, size // 12)
    else:
        for top in range(0, size, int(radius / 2)):
            canvas.line((0, top, size, top + y - x), color, size // 24)
    return image


def encode_image(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def encode_tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def write_shapes(directory, each=8):
    """Write a directory for each shape, and return each id's class."""
    truth = {f"{shape}/{shape}-{n}.png": shape for shape in SHAPES for n in range(each)}
    for name, shape in truth.items():
        (directory / shape).mkdir(parents=True, exist_ok=True)
        create_test_image(shape, int(Path(name).stem.rpartition("-")[2])).save(directory / name)
    return truth


def write_camera_trap(directory):
    """Write two sites' bursts of three JPEG frames with EXIF times, and return each id's class.

    Each site has a burst of each shape on 1 May, and of rings on 2 May.
    """
    truth = {}
    for site_index, site in enumerate(("north", "south")):
        (directory / site).mkdir(parents=True)
        for burst, shape in enumerate((*SHAPES, "ring")):
            for frame in range(3):
                (exif := Image.Exif()).update({ExifTags.Base.Make: "Trap", ExifTags.Base.Model: "T1"})
                time_text = f"2026:05:0{1 + burst // 3} 0{burst}:00:0{2 * frame}"
                exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time_text
                truth[image_id := f"{site}/{shape}-{burst}{frame}.jpg"] = shape
                image = create_test_image(shape, 4 * site_index + burst).rotate(5 * frame, fillcolor="white")
                image.save(directory / image_id, exif=exif)
    return truth


def write_scenes(directory, each=4):
    """Write drawings that have a ring, a cross, both or neither, and return each id's tags."""
    directory.mkdir()
    truth = {}
    for tags in ([], ["ring"], ["cross"], ["cross", "ring"]):
        for seed in range(each):
            image = Image.new("RGB", (192, 96), (255 - 9 * seed, 255, 200 + 5 * seed))
            for tag in tags:
                image.paste(create_test_image(tag, seed), (96 * (tag == "cross"), 0))
            truth[image_id := f"{'-'.join(tags) or 'empty'}-{seed}.png"] = tags
            image.save(directory / image_id)
    return truth


def write_patterns(directory, classes, each, size=16):
    """Write class directories, each with noisy copies of one random pattern."""
    rng = np.random.default_rng(0)
    for label in range(classes):
        pattern = rng.integers(0, 255, (4, 4, 3)).repeat(size // 4, 0).repeat(size // 4, 1)
        (directory / f"class{label:02}").mkdir(parents=True)
        for n in range(each):
            pixels = (pattern + rng.normal(0, 60, pattern.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(directory / f"class{label:02}" / f"{n}.png")


def run_python(*arguments, check=True, env=None, **options):
    command, env = [sys.executable, *map(str, arguments)], os.environ | (env or {})
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def run_module(name, *arguments):
    """Run `python -m name` in this process, which has imported torch already, and return its stdout."""
    with patch.object(sys, "argv", [name, *map(str, arguments)]), redirect_stdout(io.StringIO()) as output:
        commands.run_command(import_module(name).main)
    return output.getvalue()


def run_fewpick(*arguments, check=True, env=None, cwd=None):
    result = run_forked_command(list(map(str, arguments)), os.environ | (env or {}), cwd or Path.cwd())
    assert not check or result.returncode == 0, result.stderr
    return result


def capture_error(*arguments, **options):
    """Run a command that must fail without a traceback, and return its stderr."""
    result = run_fewpick(*arguments, check=False, **options)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def write_labels(path, labels):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "label"), *labels.items()])
    return path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def generate_tagged_vectors(count=200, tag_count=5, width=48, noise=0.4, seed=0):
    """Return vectors by id, each the sum of its tags' directions plus noise, and each id's sorted tags."""
    rng = np.random.default_rng(seed)
    is_present = rng.random((count, tag_count)) < 0.35
    rows = is_present @ rng.standard_normal((tag_count, width)) + rng.standard_normal(width)
    rows += noise * rng.standard_normal(rows.shape)
    truth = {f"item{n}": [f"tag{t}" for t in np.flatnonzero(row)] for n, row in enumerate(is_present)}
    return dict(zip(truth, rows.astype(np.float32), strict=True)), truth
