"""A record of the guesses that fewpick has written as COCO.

An annotation tool may drop the attributes that mark a guess. The guess is then recognised by its image, box
and class, in any file that was saved after it was written.
"""

import time
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import platformdirs

from sdk.imaging.regions import parse_item_id
from serving.cache.disk_cache import DiskCache, compute_cache_key

type Guess = tuple[str, str]  # a region's id and its class

_RECORD_BYTES = 128 * 2**20  # the last million guesses or so


def record_guesses(guesses: Iterable[Guess], image_paths: Mapping[str, Path]) -> None:
    """Record the current time for each of `guesses` that is written for the first time."""
    records, keys = _open_records(), list(_compute_keys(guesses, image_paths))
    if new_keys := {*keys} - records.get(keys).keys():
        records.put(dict.fromkeys(new_keys, repr(time.time()).encode()))


def find_recorded_guesses(
    candidates: Iterable[Guess], image_paths: Mapping[str, Path], source: Path
) -> set[Guess]:
    """Return those of `candidates` that were written before `source`, which has them, was last saved."""
    if not (records := _open_records()).path.exists():
        return set()
    keys, saved_time = _compute_keys(candidates, image_paths), source.stat().st_mtime
    return {keys[key] for key, value in records.get(list(keys)).items() if float(value) <= saved_time}


def _open_records() -> DiskCache:
    return DiskCache(platformdirs.user_state_path("fewpick") / "guesses.sqlite", _RECORD_BYTES)


def _compute_keys(guesses: Iterable[Guess], image_paths: Mapping[str, Path]) -> dict[bytes, Guess]:
    resolve_path, keys = cache(lambda image_id: image_paths[image_id].resolve()), {}
    for item_id, label in guesses:
        image_id, box = parse_item_id(item_id)
        if image_id in image_paths:
            content = f"{resolve_path(image_id)}\0{box}\0{label}".encode(errors="replace")
            keys[compute_cache_key("guess", content)] = item_id, label
    return keys
