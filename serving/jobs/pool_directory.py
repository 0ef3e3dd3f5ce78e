"""Matching of a directory with a server's pool, which stores only the digests of its images."""

from collections.abc import Iterable
from pathlib import Path

from sdk.api import Api, requests
from sdk.api.responses import PoolItem
from sdk.client import Pool
from sdk.core.errors import PreconditionError
from sdk.imaging.range_estimation import sample_by_hash
from serving.cache.disk_cache import DiskCache
from serving.jobs.directory_listing import DirectoryListing, list_pool_images
from serving.jobs.embeddings import read_digests
from serving.sources.image_source import ImageSource

_CHECKED_ITEMS = 256


def list_items_for_pool(
    pool: Pool, directory: Path, boxes_path: Path | None, tile_side: int, frame_rate: float | None
) -> DirectoryListing:
    """List the items to add to `pool`. One that has items gains no frames without `frame_rate`."""
    if frame_rate is None and len(pool):
        return DirectoryListing.from_images(
            directory, list_pool_images(directory, pool), boxes_path, tile_side
        )
    return DirectoryListing.from_directory(directory, boxes_path, tile_side, frame_rate)


def check_pool_directory(api: Api, pool_name: str, directory: Path, image_source: ImageSource) -> None:
    """Raise if `directory` lacks most of the pool's images, or has different content under their ids."""
    # A label file's examples from outside the directory have absolute paths as their ids.
    first_page = api.list_items(requests.ListItemsRequest(pool_name)).items
    items = {
        item.id: item for item in first_page if item.id in image_source or not Path(item.id).is_absolute()
    }
    absent_ids = [item_id for item_id in items if item_id not in image_source]
    if 2 * len(absent_ids) > len(items):
        raise PreconditionError(
            f"{directory} lacks most of the images of the pool {pool_name!r}, such as {absent_ids[0]!r}; "
            "give the pool's own directory, or add this one to it with `fewpick pool add`"
        )
    sample = sample_by_hash({i: item for i, item in items.items() if i in image_source}, _CHECKED_ITEMS)
    if mismatched_ids := find_mismatched_ids(sample.values(), image_source):
        raise PreconditionError(
            f"{directory} has other images than the pool {pool_name!r} under the same names, such as "
            f"{mismatched_ids[0]!r}; give the pool's own directory, or use `fewpick pool add --replace`"
        )


def find_mismatched_ids(items: Iterable[PoolItem], image_source: ImageSource) -> list[str]:
    """Return the ids of the `items` whose files have another digest than the pool has."""
    expected = {item.id: item.digest for item in items if item.digest}
    return [
        i
        for i, digest in read_digests(expected, image_source, DiskCache.open_user_cache()).items()
        if digest != expected[i]
    ]
