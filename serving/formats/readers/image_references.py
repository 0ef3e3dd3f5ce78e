"""Matching of all the image names in one source together.

Splits and camera stations reuse file names, so a name can match an image that it does not mean. The
directories around the name, and the source's other names, show which images are meant.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from sdk.core.errors import InvalidInputError
from sdk.imaging.regions import parse_item_id

_SPLIT_NAME = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(\d*)(?![a-z])")
_UPLOAD_PATH = re.compile(r"/data/upload/")  # Label Studio's, whose directories are project numbers
_SPLIT_DEPTH = 3  # the number of directories above a file in which a split's name is significant

type _Origin = tuple[str, ...]
type MatchFunction = Callable[[str, Path | None], list[str]]  # from a name and its base directory to ids


class ImageReference(NamedTuple):
    """The way in which a file names an image."""

    names: tuple[str, ...]  # the possible names, the most probable first
    origin: _Origin = ()  # the directories and split of the file, and the directories in the name
    base_directory: Path | None = None  # of relative names

    @classmethod
    def from_name(cls, name: str, file: Path | None = None, split: str = "") -> ImageReference:
        """Return the reference to `name` in the annotation file `file`, which may be of one `split`."""
        directories = () if _UPLOAD_PATH.search(name) else re.split(r"[/\\]", name)[:-1]
        origin = tuple(_normalize_directory(part) for part in directories if part.strip(". "))
        if file is None:
            return cls((name,), origin)
        return cls((name,), _get_file_origin(file.absolute(), split) + origin, file.parent)

    @classmethod
    def from_sidecar(cls, file: Path, declared_name: str = "") -> ImageReference:
        """Return the reference to the image that has the stem of `file`, beside it or in a parallel tree."""
        parts = (*file.absolute().parent.parts, file.stem)
        swapped = ["images" if part == "labels" else part for part in parts[-4:]]
        names = ("/".join(path[-depth:]) for depth in (4, 3, 2, 1) for path in (swapped, parts))
        origin = tuple(map(_normalize_directory, parts[:-1]))
        return cls(tuple(dict.fromkeys(filter(None, (*names, declared_name)))), origin, file.parent)


def match_references(
    references: Iterable[ImageReference], match_ids: MatchFunction, image_directory: Path | None
) -> dict[ImageReference, list[str] | None]:
    """Return the ids that each reference may mean, or None if it means an image of another directory."""
    root = image_directory.resolve() if image_directory else None

    @cache
    def get_words(directory: str) -> frozenset[str]:
        return frozenset(map(_normalize_directory, (*(root.parts if root else ()), *directory.split("/"))))

    def count_shared_words(origin: _Origin, item_id: str) -> int:
        return len(get_words(item_id.rpartition("/")[0]).intersection(origin))

    matches: dict[ImageReference, list[str] | None] = {}
    claims = defaultdict[str, dict[_Origin, dict[ImageReference, str]]](lambda: defaultdict(dict))
    for reference in dict.fromkeys(references):
        ids = next(filter(None, (match_ids(name, reference.base_directory) for name in reference.names)), [])
        if len(ids) > 1:
            counts = [count_shared_words(reference.origin, item_id) for item_id in ids]
            max_count = max(counts)
            ids = [item_id for item_id, count in zip(ids, counts, strict=True) if count == max_count]
        matches[reference] = ids
        if len(ids) == 1 and root and _is_of_other_split(reference.origin, root, ids[0]):
            matches[reference] = None
        elif len(ids) == 1:
            claims[ids[0].rpartition("/")[0]][reference.origin][reference] = ids[0]

    for directory, origins in claims.items():
        scores = {origin: len(get_words(directory).intersection(origin)) for origin in origins}
        max_score = max(scores.values())
        best_origins = [origin for origin, score in scores.items() if score == max_score]
        best_ids = {item_id for origin in best_origins for item_id in origins[origin].values()}
        for origin in origins.keys() - best_origins:
            shares_images = not best_ids.isdisjoint(origins[origin].values())
            if _are_siblings(origin, best_origins[0]) or (
                shares_images and not _are_nested(origin, best_origins[0])
            ):
                matches |= dict.fromkeys(origins[origin])
        _check_distinct_images({origin: origins[origin].values() for origin in best_origins})
    return matches


def _check_distinct_images(ids_by_origin: dict[_Origin, Iterable[str]]) -> None:
    origins_by_id = defaultdict[str, list[_Origin]](list)
    for origin, ids in ids_by_origin.items():
        for item_id in set(ids):
            origins_by_id[item_id].append(origin)
    for item_id, origins in origins_by_id.items():
        for first, second in combinations(origins, 2):
            if not _are_nested(first, second):
                names = ["/".join(w for w in a if w not in b) for a, b in ((first, second), (second, first))]
                raise InvalidInputError(
                    f"{item_id!r} could be the image of that name in {names[0]!r} or in {names[1]!r}; "
                    "give only the annotations of one of them, or the directory that holds both"
                )


def _are_nested(first: _Origin, second: _Origin) -> bool:
    return {*first} <= {*second} or {*second} <= {*first}


def _are_siblings(first: _Origin, second: _Origin) -> bool:
    return len(first) == len(second) and sum(a != b for a, b in zip(first, second, strict=True)) == 1


def _is_of_other_split(origin: _Origin, root: Path, item_id: str) -> bool:
    """Return whether `origin` names another split than the image's, which has a file of the same name."""
    if not (splits := set(filter(_SPLIT_NAME.fullmatch, origin[-_SPLIT_DEPTH:]))):
        return False
    path = root / parse_item_id(item_id)[0]
    directories = {_normalize_directory(parent.name): parent for parent in path.parents[:_SPLIT_DEPTH]}
    return splits.isdisjoint(directories) and any(
        (sibling / path.relative_to(directory)).exists()
        for name, directory in directories.items()
        if _SPLIT_NAME.fullmatch(name)
        for sibling in directory.parent.iterdir()
        if _normalize_directory(sibling.name) in splits
    )


@lru_cache(maxsize=16)  # every name in a file has the same
def _get_file_origin(file: Path, split: str) -> _Origin:
    stem_split = _SPLIT_NAME.search(file.stem.casefold())
    parts = *file.parent.parts, split or (stem_split[0] if stem_split else "")
    return tuple(_normalize_directory(part) for part in parts if part)


def _normalize_directory(name: str) -> str:
    """Return `name` in lower case, with one spelling for each split."""
    split = _SPLIT_NAME.fullmatch(name := name.strip().casefold())
    return split[1] + split[2] if split else name
