"""The metadata of a job's items: values from files, values from the images themselves, and bursts."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import batched

from sdk.api.responses import PoolItem
from sdk.client import Pool
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import Metadata, MetadataValue
from sdk.imaging.video import FramePath, get_video_id
from serving.sources.capture import read_capture_values
from serving.sources.image_source import ImageSource

type MetadataById = Mapping[str, Metadata]

BURST_KEY, DIRECTORY_KEY = "burst", "directory"
CAPTURE_KEYS = "time", "camera"
PATH_KEYS = DIRECTORY_KEY, "video", "seconds"
AUTOMATIC_KEYS = frozenset({BURST_KEY, *CAPTURE_KEYS, *PATH_KEYS})

_MAX_BURST_GAP = timedelta(seconds=10)  # between consecutive images. A trigger's frames are 1 or 2 s apart
_ITEMS_PER_WRITE = 2048


@dataclass(frozen=True)
class MetadataWriter:
    """Stores metadata for the items that `pool` has. An automatic value never replaces a stored one."""

    pool: Pool
    write_values: Callable[[MetadataById], None]
    declared: MetadataById = field(default_factory=dict)  # from the user's files

    def store_values(
        self,
        ids: Iterable[str],
        image_source: ImageSource,
        *,
        reads_images: bool = True,
        outdated_keys: Collection[str] = (),
    ) -> None:
        """Store the declared and automatic values of `ids`. Those of `outdated_keys` are replaced."""
        for batch in batched(ids, _ITEMS_PER_WRITE, strict=False):
            items = [item for item in self.pool.list_items(ids=batch) if not item.outside]
            automatic = _read_automatic_values([item.id for item in items], image_source, reads_images)
            changes = {}
            for item in items:
                values = {
                    key: value
                    for key, value in automatic.get(item.id, {}).items()
                    if key in outdated_keys or key not in item.metadata
                }
                values |= self.declared.get(item.id, {})
                if any(item.metadata.get(key) != value for key, value in values.items()):
                    changes[item.id] = values
            if changes:
                self.write_values(changes)

    def group_items(self, key: str) -> None:
        """Group the pool by `key`, or by nothing if it is empty. Raise if no item has that key."""
        if key == BURST_KEY:
            bursts = list(_iter_new_bursts(item for item in self.pool.list_items() if not item.outside))
            for batch in batched(bursts, _ITEMS_PER_WRITE, strict=False):
                self.write_values({item_id: {BURST_KEY: burst} for item_id, burst in batch})
        if key == (description := self.pool.describe()).group_key:
            return
        if key and key not in (keys := description.metadata_keys):
            raise InvalidInputError(
                "--group-by burst needs capture times, and no image has one in its EXIF tags or in --metadata"
                if key == BURST_KEY
                else f"no item has the metadata key {key!r}; the keys are: {', '.join(keys) or 'none'}"
            )
        self.pool.set_group_key(key)

    def list_undescribed_ids(self) -> list[str]:
        """Return the ids of the items that have no automatic values."""
        has_any = DIRECTORY_KEY in self.pool.describe().metadata_keys
        return [item.id for item in self.pool.list_items(where={DIRECTORY_KEY: None} if has_any else None)]


def needs_capture_values(keys: Iterable[str]) -> bool:
    return not {*CAPTURE_KEYS, BURST_KEY}.isdisjoint(keys)


def sort_metadata_keys(keys: Iterable[str]) -> list[str]:
    """Return `keys` with the automatic ones last."""
    return sorted(keys, key=lambda key: (key in AUTOMATIC_KEYS, key == BURST_KEY, key))


def has_declared_keys(keys: Iterable[str]) -> bool:
    """Return whether any of `keys` has values that cannot be read from the images again."""
    return not AUTOMATIC_KEYS.issuperset(keys)


def _read_automatic_values(
    ids: Collection[str], image_source: ImageSource, reads_images: bool
) -> dict[str, dict[str, MetadataValue]]:
    image_ids = {i: image_source.split_id(i)[0] for i in ids if i in image_source}
    paths = {image_id: image_source.image_paths[image_id] for image_id in image_ids.values()}
    values = {image_id: _get_path_values(image_id, path) for image_id, path in paths.items()}
    for image_id, capture_values in read_capture_values(paths if reads_images else {}).items():
        values[image_id] |= capture_values
    return {item_id: values[image_id] for item_id, image_id in image_ids.items()}


def _get_path_values(image_id: str, path: object) -> dict[str, MetadataValue]:
    values: dict[str, MetadataValue] = {DIRECTORY_KEY: image_id.rpartition("/")[0] or "."}
    if isinstance(path, FramePath):
        values |= {"video": get_video_id(image_id), "seconds": path.seconds}
    return values


def _iter_new_bursts(items: Iterable[PoolItem]) -> Iterator[tuple[str, MetadataValue]]:
    """Yield the burst of each item that lacks one: that of a neighbour in time, or its first item's id."""
    runs = defaultdict[object, list[PoolItem]](list)
    timelines = defaultdict[object, list[tuple[datetime, str, PoolItem]]](list)
    for item in items:
        if video := item.metadata.get("video"):
            runs[video].append(item)
            continue
        with suppress(ValueError):
            time = datetime.fromisoformat(str(item.metadata.get("time"))).replace(tzinfo=None)
            timelines[item.metadata.get(DIRECTORY_KEY), item.metadata.get("camera")].append(
                (time, item.id, item)
            )
    for timeline in timelines.values():
        previous_time, first_id = None, ""
        for time, item_id, item in sorted(timeline):
            if previous_time is None or time - previous_time > _MAX_BURST_GAP:
                first_id = item_id
            runs[first_id].append(item)
            previous_time = time
    used_names = {item.metadata.get(BURST_KEY) for run in runs.values() for item in run}
    for name, run in runs.items():
        burst = next((item.metadata[BURST_KEY] for item in run if BURST_KEY in item.metadata), None)
        if burst is None:  # a file that had this id before it was moved may have named another burst
            burst = next(
                n for n in (str(name) + "+" * k for k in range(len(used_names) + 1)) if n not in used_names
            )
        yield from ((item.id, burst) for item in run if BURST_KEY not in item.metadata)
