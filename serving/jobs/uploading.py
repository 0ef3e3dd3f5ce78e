"""Addition of a source's items and their metadata to a server's pool."""

import logging
from collections.abc import Collection
from itertools import batched

from sdk.client import AddResult, Client, Pool
from serving.cache.disk_cache import DiskCache
from serving.jobs.embeddings import iter_embeddings, log_failures, measure_levels, read_digests
from serving.jobs.metadata import MetadataById, MetadataWriter
from serving.sources.image_source import ImageSource

log = logging.getLogger("fewpick")

_EMBEDDINGS_PER_CALL = 1024


def add_source_items(
    client: Client,
    pool: Pool,
    image_source: ImageSource,
    ids: Collection[str],
    *,
    replace: bool = False,
    force: bool = False,
    metadata: MetadataById | None = None,
) -> AddResult:
    """Add the items `ids` to `pool`, with their `metadata` and their automatic values.

    Objects and frames are embedded first, through the cache, so that adding them again reads none.
    """
    levels, cache = image_source.levels, DiskCache.open_user_cache()
    local_contents = {i: image_source.get_content(i) for i in ids if image_source.is_local_file(i)}
    results = [pool.add(local_contents, replace=replace, force=force, levels=levels)]
    failures = dict[str, str]()
    if other_ids := [item_id for item_id in ids if item_id not in local_contents]:
        if not levels.has_range:
            stored = pool.describe().levels if len(pool) else levels
            is_stored = stored.has_range and levels.channels in ((), stored.channels)
            levels = stored if is_stored else measure_levels(image_source.image_paths, levels)
        source = ImageSource(image_source.image_paths, levels)
        digests = read_digests(other_ids, source, cache, defer_downloads=True, failures=failures)
        embeddings = iter_embeddings(client, digests, source, cache, failures=failures)
        for batch in batched(embeddings, _EMBEDDINGS_PER_CALL, strict=False):
            results.append(pool.add(dict(batch), replace=replace, force=force, space=client.space))
        log_failures(failures)
    for result in results:
        failures |= result.failures
    added_ids = (item_id for item_id in ids if item_id not in failures)
    MetadataWriter(pool, pool.set_metadata, metadata or {}).store_values(added_ids, image_source)
    return AddResult(sum(r.added for r in results), sum(r.unchanged for r in results), failures)


def store_pool_metadata(pool: Pool, metadata: MetadataById, group_key: str | None) -> None:
    """Store `metadata` for the ids that `pool` has, and group its items by `group_key` unless it is None."""
    writer = MetadataWriter(pool, pool.set_metadata, metadata)
    if unknown_ids := metadata.keys() - {item.id for item in pool.list_items(ids=metadata)}:
        log.warning(
            "left out the metadata of %d ids that match no item, such as %r",
            len(unknown_ids),
            min(unknown_ids),
        )
    writer.store_values(metadata, ImageSource({}))
    if group_key is not None:
        writer.group_items(group_key)
