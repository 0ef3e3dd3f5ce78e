"""Matching of the image names in label files to image ids.

Other tools drop extensions, add directories and rename uploads.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from sdk.core import limits
from sdk.imaging.discovery import IMAGE_SUFFIXES, normalize_unicode

_URL_PREFIX = re.compile(r"/data/(upload|local-files)/|[a-z][a-z0-9]+://")  # of Label Studio, or of a bucket
_ABSOLUTE_PATH = re.compile(r"([a-z]:|~)?/", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # of Label Studio
_UPLOAD_SUFFIX = re.compile(r"_(?=[a-z\d]*[A-Z])[a-zA-Z\d]{7}$")  # Django's, for a name that is taken
ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]{16,40}", re.IGNORECASE)

type _KeyFunction = Callable[[str], str | None]


def has_image_suffix(name: str) -> bool:
    return name.strip().lower().endswith(IMAGE_SUFFIXES)


def _normalize_stem(name: str) -> str:
    """Return `name` in lower case, without its extension, and without leading zeros if it is a number."""
    stem = (name.rpartition(".")[0] if has_image_suffix(name) else name).casefold()
    return stem.removesuffix(".0").lstrip("0") or "0" if re.fullmatch(r"\d+(\.0)?", stem) else stem


def _get_file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _get_file_stem(name: str) -> str:
    return _normalize_stem(_get_file_name(name))


def _normalize_upload_name(name: str) -> str:
    """Return the file name in `name` as Django, and so Label Studio, stores it after an upload."""
    return re.sub(r"[^-\w.]", "", _get_file_name(name).strip().replace(" ", "_"))


def _make_absolute(path: str) -> str:
    return normalize_unicode(os.path.abspath(path).replace(os.sep, "/"))


def _get_parent_and_stem(name: str) -> str:
    return _normalize_stem("/".join(name.split("/")[-2:]))


def _simplify_stem(name: str) -> str:
    """Return the stem of `name` with its punctuation unified, since tools replace it in different ways."""
    return re.sub(r"[\W_]+", "-", _get_file_stem(name)).strip("-")


def _get_undecorated_stem(name: str) -> str | None:
    """Return the simplified stem of `name` without what a tool added to it, or None if nothing was added."""
    stem = _get_file_name(name.rpartition(".")[0] if has_image_suffix(name) else name)
    original = _UPLOAD_PREFIX.sub("", ROBOFLOW_SUFFIX.sub("", stem))
    return None if original == stem else _simplify_stem(original)


@dataclass(frozen=True)
class ImageIdMatcher:
    image_ids: Collection[str]
    image_directory: Path | None = None
    _indices: dict[_KeyFunction, dict[str | None, list[str]]] = field(default_factory=dict)

    def match_ids(self, raw_id: str, source_directory: Path | None = None) -> list[str]:
        """Return the ids that `raw_id` matches under the strictest rule that matches any.

        A relative path may also start from `source_directory`.
        """
        if raw_id in self.image_ids:
            return [raw_id]
        if not raw_id.strip() or len(raw_id) > 4 * limits.ID_LENGTH or "\0" in raw_id:
            return []
        return next(filter(None, self._iter_candidate_ids(normalize_unicode(raw_id), source_directory)), [])

    def suggest_ids(self, raw_id: str) -> list[str]:
        """Return the ids with the same file stem as `raw_id`, which is too weak a match to accept."""
        return self._look_up_ids(_get_file_stem, _get_file_stem(raw_id.strip().replace("\\", "/")))

    def _iter_candidate_ids(self, raw_id: str, source_directory: Path | None) -> Iterator[list[str]]:
        is_url = bool(_URL_PREFIX.match(raw_id.strip()))
        text = normalize_unicode(unquote(raw_id.replace("?d=", "").partition("?")[0])) if is_url else raw_id
        path = posixpath.normpath(text.strip().replace("\\", "/"))
        variants = [raw_id, raw_id.strip(), *self._iter_relative_paths(path, source_directory), path]
        parts, directory_name = (
            path.split("/"),
            self._root and self._root.name.casefold(),
        )
        variants += [
            "/".join(parts[index + 1 :])
            for index, part in enumerate(parts)
            if is_url or part.casefold() == directory_name
        ]
        yield from ([variant] for variant in variants if variant in self.image_ids)
        yield from (self._look_up_ids(str.casefold, variant.casefold()) for variant in variants)
        yield from (
            self._look_up_ids(_normalize_stem, _normalize_stem(variant))
            for variant in variants
            if not has_image_suffix(variant)
        )
        if is_url or len(parts) == 1:
            for name in (parts[-1], _UPLOAD_PREFIX.sub("", parts[-1])):
                yield self._look_up_ids(_normalize_upload_name, name) or self._look_up_ids(
                    _get_file_name, name
                )
            yield (
                []
                if has_image_suffix(path)
                else self._look_up_ids(_get_file_stem, _normalize_stem(parts[-1]))
            )
        yield self._match_path_ending(path)
        if _ABSOLUTE_PATH.match(path) and not is_url and not os.path.exists(path):
            yield self._match_foreign_path(parts)
        if (original := _get_undecorated_stem(path)) is not None:
            yield self._look_up_ids(_simplify_stem, original)
        elif len(parts) == 1:
            yield self._look_up_ids(_get_undecorated_stem, _simplify_stem(path))
        if path.startswith("/data/upload/") and (
            suffix := _UPLOAD_SUFFIX.search(stem := path.rpartition(".")[0])
        ):
            yield self._look_up_ids(_simplify_stem, _simplify_stem(stem.removesuffix(suffix[0])))

    def _match_path_ending(self, path: str) -> list[str]:
        """Return the ids that end with the relative `path`, which starts in a subdirectory."""
        normalize = str.casefold if has_image_suffix(path) else _normalize_stem
        candidates = (
            self._look_up_ids(_get_parent_and_stem, _get_parent_and_stem(path)) if "/" in path else []
        )
        return [i for i in candidates if normalize(i).endswith("/" + normalize(path))]

    def _match_foreign_path(self, parts: list[str]) -> list[str]:
        """Return the ids that end `parts`, a path on a machine where their directory had another name."""
        normalize = str.casefold if has_image_suffix(parts[-1]) else _normalize_stem
        for index in range(1, len(parts)):
            if ids := self._look_up_ids(normalize, normalize("/".join(parts[index:]))):
                sibling = self._root and parts[index - 1] and self._root.parent / parts[index - 1]
                return [] if sibling and (sibling / ids[0]).exists() else ids
        return []

    @cached_property
    def _root(self) -> Path | None:
        return self.image_directory and self.image_directory.resolve()

    def _iter_relative_paths(self, path: str, source_directory: Path | None) -> Iterator[str]:
        for prefix in self._root_prefixes:
            for base_directory in (source_directory or Path(), Path()):
                if (
                    absolute_path := _make_absolute(posixpath.join(base_directory.as_posix(), path))
                ).startswith(prefix):
                    yield absolute_path.removeprefix(prefix)

    @cached_property
    def _root_prefixes(self) -> list[str]:
        roots = filter(None, (self.image_directory, self._root))
        return [_make_absolute(root.as_posix()).rstrip("/") + "/" for root in roots]

    def _look_up_ids(self, key: _KeyFunction, value: str) -> list[str]:
        if key not in self._indices:
            self._indices[key] = defaultdict(list)
            for image_id in self.image_ids:
                self._indices[key][key(image_id)].append(image_id)
        return self._indices[key].get(value, [])
