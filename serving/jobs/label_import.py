"""Import of label files into a pool."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from sdk.api import Api, requests
from sdk.api.responses import PoolDescription, PoolItem
from sdk.client import Client, Pool
from sdk.client.session import create_request_id
from sdk.core import limits
from sdk.core.arrays import iter_chunks
from sdk.core.errors import NotFoundError
from sdk.utils.buckets import BucketPath
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.schema import HINT
from serving.jobs.directory_listing import DirectoryListing
from serving.pools.listing import list_items
from serving.pools.stored import PoolReader
from serving.sources.files import measure_image
from serving.storage.job_file import JobFile, create_scratch_directory
from serving.storage.store import PoolStore

log = logging.getLogger("fewpick")

_MAX_LOGGED_DISAGREEMENTS = 20


def create_merger(
    pool: Pool,
    listing: DirectoryListing | None,
    label_column: str | None,
    *,
    case_sensitive: bool,
    multi_label: bool = False,
) -> LabelMerger:
    """Return an empty merger for label files about `pool`, whose items are those of `listing` if given."""
    try:
        description = pool.describe()
    except NotFoundError:
        description = None
    return LabelMerger(
        listing.item_paths if listing else None,
        listing.directory if listing else None,
        classes=description.classes if description else (),
        case_sensitive=case_sensitive,
        multi_label=multi_label or bool(description and description.multi_label),
        label_column=label_column,
        find_drawn=partial(_find_drawn_ids, pool)
        if description and description.audits
        else lambda _ids: set(),
        read_job=read_job_items,
        measure_image=measure_image,
        metadata=dict(listing.box_file.metadata) if listing and listing.box_file else {},
    )


def import_labels(api: Api, pool_name: str, merger: LabelMerger, annotator: str = "", *, once: bool) -> None:
    """Write the `merger`'s labels and skips, as one step for each file, and then its rejections.

    With `once`, a file that has been imported before undoes no later correction.
    """
    labelled_by_source, skipped_by_source = (
        defaultdict[str, list[str]](list),
        defaultdict[str, list[str]](list),
    )
    for item_id in (*merger.labels, *merger.tags):
        labelled_by_source[merger.sources[item_id]].append(item_id)
    for item_id in sorted(merger.skipped):
        skipped_by_source[merger.sources[item_id]].append(item_id)

    for source, source_ids in labelled_by_source.items():
        for ids in iter_chunks(source_ids, limits.REQUEST_ITEMS):
            request = requests.SetLabelsRequest(
                pool=pool_name,
                labels={item_id: merger.labels[item_id] for item_id in ids if item_id in merger.labels},
                tags={i: merger.tags[i] for i in ids if i in merger.tags},
                methods={item_id: merger.methods[item_id] for item_id in ids},
                annotator=annotator,
                source=source,
                source_digest=merger.source_digests[source],
                override=not once,
                case_sensitive=True,  # the merger has checked the names
                request_id=create_request_id(),
            )
            _log_reply(Path(source).name, api.set_labels(request))
    for source, source_ids in skipped_by_source.items():
        for ids in iter_chunks(source_ids, limits.REQUEST_ITEMS):
            api.skip_images(
                requests.SkipImagesRequest(
                    pool=pool_name,
                    ids=ids,
                    annotator=annotator,
                    source=source * once,
                    request_id=create_request_id(),
                )
            )
    _import_rejections(Client(api).pool(pool_name), merger, annotator)


def can_classify(description: PoolDescription) -> bool:
    """Return whether the pool has a class, or hints that stand in for predictions until it does."""
    return bool(description.classes) or HINT in description.metadata_keys


def list_annotated_ids(merger: LabelMerger) -> set[str]:
    return {*merger.labels, *merger.tags, *merger.skipped, *merger.rejections}


def enable_multi_label(api: Api, pool_name: str) -> None:
    if not Client(api).pool(pool_name).describe().multi_label:
        api.configure_pool(
            requests.ConfigurePoolRequest(pool=pool_name, multi_label=True, request_id=create_request_id())
        )


def read_job_items(path: Path) -> list[PoolItem]:
    """Return the annotated items of the job file at `path`, which is left unchanged."""
    if isinstance(path, BucketPath):
        with create_scratch_directory() as directory:
            (local_path := Path(directory, path.name)).write_bytes(path.read_bytes())
            return read_job_items(local_path)
    with closing(PoolStore(JobFile(path, read_only=True))) as store:
        reader, request = PoolReader(store), requests.ListItemsRequest("job", changed_after=0)
        items = list((page := list_items(reader, request)).items)
        while page.next_page_token:
            items += (page := list_items(reader, replace(request, page_token=page.next_page_token))).items
        return items


def _find_drawn_ids(pool: Pool, ids: Collection[str]) -> set[str]:
    return {item.id for item in pool.list_items(ids=ids) if item.drawn}


def _import_rejections(pool: Pool, merger: LabelMerger, annotator: str) -> None:
    """Write the rejections in `merger`, except those of labelled items, so that no label is removed."""
    ids_by_class = defaultdict[str, list[str]](list)
    for item in pool.list_items(ids=merger.rejections):
        for name in () if item.label else set(merger.rejections[item.id]).difference(item.rejected):
            ids_by_class[name].append(item.id)
    for name, ids in sorted(ids_by_class.items()):
        pool.reject_labels(dict.fromkeys(ids, name), annotator=annotator, case_sensitive=True)


def _log_reply(source: str, reply: PoolDescription) -> None:
    if stale_ids := reply.conflicts:
        log.warning(
            "%s: left out %d labels that have since been corrected, or are of a replaced image, such as %r",
            source,
            len(stale_ids),
            stale_ids[0],
        )
    disagreements = [disagreement for disagreement in reply.disagreements if disagreement.id not in stale_ids]
    for disagreement in disagreements[:_MAX_LOGGED_DISAGREEMENTS]:
        log.warning("annotators disagree: %s", disagreement)
    if unlogged := disagreements[_MAX_LOGGED_DISAGREEMENTS:]:
        log.warning("annotators disagree on %d more images, which the review lists", len(unlogged))
