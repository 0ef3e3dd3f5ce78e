"""Conversion of an `images` or `queries` argument to a mapping by id."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

from PIL import Image

from sdk.client.items import ContentById, FilePath, ItemContent, detach_content
from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.imaging.discovery import find_images
from sdk.imaging.regions import Region

ImagesArgument = ContentById | FilePath | Iterable[FilePath] | Iterable[tuple[str, ItemContent]]

# Of a stream of pairs, one chunk is in memory at a time.
_MAX_CHUNK_SIZE, _MAX_CHUNK_BYTES = 2048, 64 * 2**20


def iter_image_chunks(images: ImagesArgument) -> Iterator[ContentById]:
    """Yield `images` as mappings by id: bounded chunks of a stream of (id, image) pairs, or else one."""
    images, is_paired = _detect_pairs(images)
    if is_paired:
        yield from _iter_pair_chunks(images, "images")
    else:
        yield resolve_images(images)


def resolve_images(images: ImagesArgument, parameter: str = "images") -> ContentById:
    """Return `images` as a mapping by id. `parameter` is the argument's name, for error messages.

    A directory gives the images under it, with their relative paths as ids, as on the command line. A file,
    or each file in an iterable, has its path as its id. So has each image under a directory in an iterable,
    because relative paths from two directories could collide.
    """
    if isinstance(images, Mapping):
        return images
    if isinstance(images, str | os.PathLike):
        return _resolve_path(images, parameter)
    if not isinstance(images, Iterable) or isinstance(images, bytes | bytearray | memoryview):
        raise _create_type_error(parameter, type(images).__name__)
    entries, is_paired = _detect_pairs(images)
    if is_paired:
        (contents,) = _iter_pair_chunks(entries, parameter, is_bounded=False)
        return contents
    paths: dict[str, FilePath] = {}
    for path in entries:
        if not isinstance(path, str | os.PathLike):
            raise _create_type_error(parameter, f"{type(images).__name__} of {type(path).__name__}")
        files = find_images(Path(path)).values() if os.path.isdir(path) else [path]
        paths.update((_format_path_id(file), file) for file in files)
    return paths


def _detect_pairs(images: Any) -> tuple[Any, bool]:
    """Return an equivalent of `images`, which may be an iterator, and whether it begins with a tuple."""
    if not isinstance(images, Iterable) or isinstance(images, Mapping | str | bytes):
        return images, False
    if not isinstance(images, Iterator):
        return images, isinstance(next(iter(images), None), tuple)
    first = list(islice(images, 1))
    return chain(first, images), bool(first) and isinstance(first[0], tuple)


def _iter_pair_chunks(
    pairs: Iterable[Any], parameter: str, *, is_bounded: bool = True
) -> Iterator[ContentById]:
    chunk, byte_count = dict[str, ItemContent](), 0
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str)):
            raise InvalidInputError(
                f"each entry of `{parameter}` must be an (id, image) pair, not {pair!r:.80}"
            )
        if pair[0] in chunk:
            raise InvalidInputError(f"the id {pair[0]!r} is given more than once")
        content = chunk[pair[0]] = detach_content(pair[1])
        byte_count += _estimate_bytes(content)
        if is_bounded and (len(chunk) >= _MAX_CHUNK_SIZE or byte_count >= _MAX_CHUNK_BYTES):
            yield chunk
            chunk, byte_count = {}, 0
    if chunk:
        yield chunk


def _estimate_bytes(content: object) -> int:
    """Return the memory that `content` holds. Regions that share an image each count it."""
    match content:
        case Region():
            return _estimate_bytes(content.image)
        case bytes():
            return len(content)
        case Image.Image():
            return 4 * content.width * content.height
    return int(getattr(content, "nbytes", 0))


def _resolve_path(path: FilePath, parameter: str) -> ContentById:
    if not os.path.exists(path):
        raise NotFoundError(f"`{parameter}` is the path {os.fspath(path)!r}, which does not exist")
    if not os.path.isdir(path):
        return {_format_path_id(path): path}
    if not (paths := find_images(Path(path))):
        raise InvalidInputError(f"`{parameter}` is the directory {os.fspath(path)!r}, which has no images")
    return paths


def _format_path_id(path: FilePath) -> str:
    """Return a str `path` unchanged, or any other in POSIX form. Bytes that are not UTF-8 are escaped."""
    text = path if isinstance(path, str) else Path(path).as_posix()
    return os.fsencode(text).decode(errors="backslashreplace")


def _create_type_error(parameter: str, actual_type: str) -> InvalidInputError:
    return InvalidInputError(
        f"`{parameter}` must be a mapping of ids to images, a directory, a file, "
        f"or a list of paths or pairs, not {actual_type}"
    )
