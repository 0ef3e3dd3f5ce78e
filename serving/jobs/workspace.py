"""The labelling page's data sources: a pool, and the directory that contains its images."""

import shlex
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from threading import Event, Lock, Thread

from sdk.api import Api, requests
from sdk.client import Client
from sdk.client.metadata import Where
from sdk.core.errors import ConflictError, FewpickError, NotFoundError, PreconditionError
from sdk.utils.buckets import BucketPath
from serving.cache.disk_cache import DiskCache
from serving.jobs.directory_listing import DirectoryListing, find_media_files
from serving.jobs.embedding_worker import EmbeddingWorker
from serving.jobs.embeddings import measure_levels, read_digests
from serving.jobs.label_import import enable_multi_label, import_labels, list_annotated_ids
from serving.jobs.opening import JobOptions, open_job
from serving.jobs.pool_directory import check_pool_directory, list_items_for_pool
from serving.jobs.synchronizer import SourceSynchronizer
from serving.jobs.uploading import add_source_items, store_pool_metadata
from serving.pools.listing import read_all_items
from serving.sources.files import compute_file_stamp, get_stored_file
from serving.sources.image_source import ImageSource

_MIN_RESCAN_SECONDS = 15
_RESCAN_IDLE_RATIO = 50  # so that rescanning a large directory takes at most 2% of a core


@dataclass
class Workspace:
    """A server's pool and a fixed listing of its image directory. It is thread-safe."""

    api: Api
    pool_name: str
    annotator: str
    listing: DirectoryListing
    image_source: ImageSource
    worker: EmbeddingWorker
    adapt_command: str = ""  # the command that adapts the backbone, if the job supports adaptation

    @property
    def directory(self) -> Path:
        return self.listing.directory.resolve()

    def require_all_embedded(self) -> None:
        if not self.worker.is_complete:
            raise PreconditionError(
                self.worker.error or "this needs every image, and some are still being read"
            )

    def refresh(self) -> None:
        """Synchronize the job with added, replaced and missing files. For a shared pool, do nothing."""

    def prepare_filter(self, keys: Collection[str]) -> None:
        """Ensure that the items that are not embedded yet have their values of `keys`."""

    def add_text_view(self) -> None:
        """Begin to embed a job's images again, if it lacks the served image-text view."""

    def verify_image_digest(self, item_id: str) -> str:
        """Return the hex digest of the file of `item_id`, or raise if the pool has another digest."""
        if isinstance(file := get_stored_file(self.image_source.get_path(item_id)), BucketPath):
            try:
                file.reload_status()
            except FileNotFoundError:
                raise NotFoundError(f"the object of {item_id!r} is missing") from None
        digest = read_digests([item_id], self.image_source, DiskCache.open_user_cache()).get(item_id)
        if not digest:
            raise NotFoundError(f"the file of {item_id!r} is missing, or cannot be read")
        items = self.api.list_items(requests.ListItemsRequest(self.pool_name, ids=[item_id])).items
        if any(item.digest not in (b"", digest) for item in items):
            raise ConflictError(f"{item_id!r} differs from the image that the job has under that id")
        return digest.hex()


@dataclass(kw_only=True)
class JobWorkspace(Workspace):
    """A workspace whose pool is a job file, which is synchronized with its directory."""

    synchronizer: SourceSynchronizer
    _file_stamps: dict[str, bytes] | None = None
    _known_ids: dict[str, None] = field(default_factory=dict)  # which keeps the boxes of a missing image
    _prepared_keys: set[str] = field(default_factory=set)
    _refresh_lock: Lock = field(default_factory=Lock)

    def refresh(self) -> None:
        if not self.worker.is_complete:
            return
        with self._refresh_lock:
            files = find_media_files(self.listing.directory)
            stamps = {file_id: compute_file_stamp(path) for file_id, path in files.items()}
            if stamps == self._file_stamps:
                return
            synchronizer = self.synchronizer
            self._known_ids |= dict.fromkeys(self.listing.item_paths)
            synchronizer.listing = DirectoryListing.from_known_ids(
                self.listing.directory, list(self._known_ids), self.listing.tile_side, self.listing.frame_rate
            )
            synchronizer.reconcile_items(self.image_source.levels)
            self.listing, self.image_source = synchronizer.listing, synchronizer.image_source
            synchronizer.store_metadata(Client(self.api).pool(self.pool_name).describe().group_key)
            synchronizer.register_new_items()
            deque(synchronizer.embed_items(self.listing.item_paths, progress=False), maxlen=0)
            synchronizer.mark_complete()
            self._file_stamps = stamps

    def prepare_filter(self, keys: Collection[str]) -> None:
        if not self.worker.is_complete and not self._prepared_keys.issuperset(keys):
            self.synchronizer.store_metadata(Client(self.api).pool(self.pool_name).describe().group_key, keys)
            self._prepared_keys.update(keys)

    def add_text_view(self) -> None:
        with self._refresh_lock:
            synchronizer = self.synchronizer
            if synchronizer.space != synchronizer.service.space:
                self.worker.stop()
                synchronizer.reconcile_items(self.image_source.levels)  # while the old embeddings exist
                synchronizer.space = synchronizer.service.space
                synchronizer.reconcile_items(self.image_source.levels)
                self.worker = _start_embedding(synchronizer)

    def rescan_until(self, stop_requested: Event) -> None:
        delay: float = _MIN_RESCAN_SECONDS
        while not stop_requested.wait(delay):
            start_time = time.monotonic()
            with suppress(FewpickError, OSError):  # the next download reports it
                self.refresh()
            delay = max(_MIN_RESCAN_SECONDS, _RESCAN_IDLE_RATIO * (time.monotonic() - start_time))


@contextmanager
def open_job_workspace(
    options: JobOptions, annotator: str, where: Where | None = None
) -> Iterator[Workspace]:
    """Open `options.directory` with its job file, which no other page may have open.

    The items that match `where` are embedded first.
    """
    with open_job(options, filter_keys=where or ()) as job:
        synchronizer = job.synchronizer
        assert synchronizer
        job.release_page_reservations()  # an open tab renews its own leases immediately
        command = ["python", "-m", "sdk.train", str(options.directory), "--labels", str(options.job_path)]
        record, is_remote = job.read_record(), options.server or isinstance(options.directory, BucketPath)
        can_adapt = not (record.bundle_path or record.multi_label or is_remote)
        stop_requested = Event()
        workspace = JobWorkspace(
            job.service,
            job.pool.name,
            annotator,
            synchronizer.listing,
            synchronizer.image_source,
            _start_embedding(
                synchronizer, {item.id for item in job.pool.list_items(where=where)} if where else ()
            ),
            shlex.join(command) * can_adapt,
            synchronizer=synchronizer,
        )
        Thread(target=workspace.rescan_until, args=[stop_requested], name="rescan", daemon=True).start()
        try:
            yield workspace
        finally:
            stop_requested.set()
            workspace.worker.stop()
            with suppress(FewpickError):  # the reservations expire anyway
                job.release_page_reservations()


@contextmanager
def open_pool_workspace(api: Api, pool_name: str, options: JobOptions, annotator: str) -> Iterator[Workspace]:
    """Open `options.directory` with the pool `pool_name`, and add its images unless the pool has as many."""
    assert options.directory
    pool = (client := Client(api, progress=False)).pool(pool_name)
    listing = list_items_for_pool(
        pool, options.directory, options.boxes_path, options.tile_side, options.frame_rate
    )
    levels = pool.describe().levels if (size := len(pool)) and not options.levels else None
    image_source = ImageSource(
        listing.image_paths, levels or measure_levels(listing.image_paths, options.levels)
    )
    if size:
        check_pool_directory(api, pool_name, options.directory, image_source)
    merger = options.read_label_files(pool, listing)

    def add_images(ids: list[str]) -> list[str]:
        if size < len(listing.item_paths):
            add_source_items(client, pool, image_source, ids, metadata=merger.metadata)
        return ids

    annotated_ids = list_annotated_ids(merger) - merger.examples.keys()
    group_key = pool.describe().group_key if size and options.group_key is None else options.group_key
    # An answer reaches only the members that the pool has, so a grouped pool gets every item first.
    add_images(list(listing.item_paths) if group_key else [*annotated_ids, next(iter(listing.item_paths))])
    if options.multi_label:
        enable_multi_label(api, pool_name)
    store_pool_metadata(pool, merger.metadata if size >= len(listing.item_paths) else {}, group_key)
    add_source_items(client, pool, ImageSource(merger.examples), merger.examples)
    if options.classes:
        pool.set_classes(options.classes, annotator=annotator, case_sensitive=options.case_sensitive)
    import_labels(api, pool_name, merger, annotator, once=True)
    (worker := EmbeddingWorker(listing.item_paths, (), add_images)).start()
    try:
        yield Workspace(api, pool_name, annotator, listing, image_source, worker)
    finally:
        worker.stop()


def _start_embedding(synchronizer: SourceSynchronizer, first_ids: Collection[str] = ()) -> EmbeddingWorker:
    items = read_all_items(synchronizer.store, synchronizer.pool_name).values()
    annotated_ids = [item.id for item in items if item.annotated and synchronizer.has_file(item.id)]
    embed_batch = partial(synchronizer.embed_items, progress=False)
    worker = EmbeddingWorker(
        synchronizer.listing.item_paths, annotated_ids, embed_batch, synchronizer.mark_complete, first_ids
    )
    worker.start()
    return worker
