"""Discovery of the image files in a directory tree, and assignment of their ids."""

import os
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.utils.buckets import BucketPath

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
JOB_SUFFIX = ".fewpick"
_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def normalize_unicode(text: str) -> str:
    """Return `text` in Unicode form NFC, in which ids and labels are compared."""
    return unicodedata.normalize("NFC", text)


def get_sibling_path(directory: Path, suffix: str) -> Path:
    """Return the local path that is named as `directory`, plus `suffix`.

    It is beside a local directory. For a bucket, it is in the working directory.
    """
    directory = directory.resolve()
    return (Path.cwd() if isinstance(directory, BucketPath) else directory.parent) / (directory.name + suffix)


def get_default_job_path(directory: Path) -> Path:
    return get_sibling_path(directory, JOB_SUFFIX)


def find_images(
    directory: Path, ignored_counts: Counter[str] | None = None, suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> dict[str, Path]:
    """Return the path of every image under `directory`, sorted by id. An id is a relative POSIX path.

    A file with no suffix is included, and is identified by its content when it is decoded. Files with other
    `suffixes` are counted by suffix in `ignored_counts`.
    """
    if not directory.is_dir():
        raise NotFoundError(f"{directory} is not a directory")
    paths: dict[str, Path] = {}
    files = _iter_objects(directory) if isinstance(directory, BucketPath) else _iter_local_files(directory)
    for image_id, path in files:
        name = image_id.rpartition("/")[2]
        if name.lower().endswith(suffixes) or "." not in name:
            if image_id in paths:
                raise InvalidInputError(
                    f"two files are named {image_id!r}, in different Unicode forms; rename one"
                )
            paths[image_id] = path
        elif ignored_counts is not None:
            ignored_counts[name[name.rindex(".") :].lower()] += 1
    return dict(sorted(paths.items()))


def find_images_by_class(directory: Path) -> dict[str, list[Path]]:
    """Return the image paths under each subdirectory of `directory`, by the subdirectory's name."""
    classes: dict[str, list[Path]] = {}
    for image_id, path in find_images(directory).items():
        name, separator, _ = image_id.partition("/")
        if separator:
            classes.setdefault(name, []).append(path)
    return classes


def _iter_local_files(directory: Path) -> Iterator[tuple[str, Path]]:
    """Follow symbolic links. Each directory is read once, under its real path if that is in the tree."""
    visited: set[Path] = set()
    queue = deque([("", directory)])
    while queue:
        prefix, current = queue.popleft()
        if (real_path := current.resolve()) in visited:
            continue
        visited.add(real_path)
        for entry in sorted(os.scandir(current), key=lambda entry: entry.name):
            if _is_hidden(entry.name):
                continue
            file_id = prefix + normalize_unicode(os.fsencode(entry.name).decode(errors="backslashreplace"))
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                enqueue = queue.append if entry.is_symlink() else queue.appendleft
                enqueue((file_id + "/", current / entry.name))
            else:
                yield file_id, current / entry.name


def _iter_objects(directory: BucketPath) -> Iterator[tuple[str, Path]]:
    for key, path in directory.list_objects().items():
        is_marker = not path.read_status().size and not path.suffix  # such as `_SUCCESS`
        if not is_marker and not any(map(_is_hidden, key.split("/"))):
            yield normalize_unicode(key), path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES
