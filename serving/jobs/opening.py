"""Creation of a `Job` from an image directory, a job file, or both."""

import logging
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from sdk.api import Api
from sdk.bundle.spaces import EmbeddingSpace
from sdk.client import Client, Pool
from sdk.client.metadata import Where
from sdk.core import limits
from sdk.core.errors import FewpickError, InvalidInputError, NotFoundError, PreconditionError
from sdk.imaging.levels import Levels
from sdk.imaging.range_estimation import sample_by_hash
from serving.engine.protocol import EngineProtocol
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.label_sources import read_labels
from serving.formats.readers.metadata import read_metadata
from serving.jobs.directory_listing import DirectoryListing, are_boxes
from serving.jobs.label_import import (
    can_classify,
    create_merger,
    enable_multi_label,
    import_labels,
    list_annotated_ids,
)
from serving.jobs.synchronizer import SourceSynchronizer
from serving.jobs.uploading import store_pool_metadata
from serving.pools.listing import read_all_items
from serving.service import Service
from serving.sources.image_source import ImageSource
from serving.storage.job_file import JobFile, create_scratch_directory
from serving.storage.pool_tables import PoolRecord
from serving.storage.store import PoolStore

log = logging.getLogger("fewpick")

# Unless it is given label files, "read" stores only new embeddings and settings, and "inspect" no setting.
type JobAccess = Literal["write", "read", "inspect"]

_MAX_ITEMS_IN_MEMORY = 50_000  # 400 MB; a larger directory's job is a temporary file
# The selection sample's size. Early picks need only the pool's distribution, and later ones its outliers.
# On the training sets, a base of 512 was 0.1 ± 0.5 points more accurate at 10 to 40 labels.
_BASE_SAMPLE_SIZE, _SAMPLE_PER_PICK, _SAMPLE_PER_LABEL = 416, 8, 24
_MIN_SAMPLED_MEMBERS = 12  # of each sampled group, which covers a camera trap's burst
_MAX_SAMPLE_FRACTION = 0.6  # a larger sample saves too little


@dataclass(frozen=True)
class JobOptions:
    """The inputs of `open_job`, which requires `directory`, `job_path` or both.

    Without `job_path`, nothing is persisted.
    """

    directory: Path | None
    job_path: Path | None = None
    label_paths: list[Path] = field(default_factory=list)
    label_column: str | None = None
    case_sensitive: bool = False
    boxes_path: Path | None = None
    tile_side: int = 0
    levels: Levels = field(default_factory=Levels)
    model: Path | None = None  # with `backbone`, by default the job's own
    backbone: str | None = None
    device: str = "auto"
    server: Api | None = None  # runs the model in place of this process
    classes: Mapping[str, str] = field(default_factory=dict)  # the description of each class to declare
    frame_rate: float | None = None  # by default, the job's own
    multi_label: bool = False
    metadata_paths: list[Path] = field(default_factory=list)
    group_key: str | None = None  # by default, the job's own; "" ends the grouping

    def read_label_files(self, pool: Pool, listing: DirectoryListing | None) -> LabelMerger:
        """Return the labels and the metadata of the files that the options name."""
        merger = create_merger(
            pool, listing, self.label_column, case_sensitive=self.case_sensitive, multi_label=self.multi_label
        )
        merger.classes = {*merger.classes, *self.classes}
        read_labels(self.label_paths, merger, listing.image_paths if listing else None, self.boxes_path)
        read_metadata(self.metadata_paths, merger)
        return merger


@dataclass(frozen=True)
class Job:
    service: Service
    store: PoolStore
    pool: Pool
    synchronizer: SourceSynchronizer | None  # None for a job file by itself

    @property
    def image_source(self) -> ImageSource:
        return self.synchronizer.image_source if self.synchronizer else ImageSource({})

    def read_record(self) -> PoolRecord:
        with self.store.read(self.pool.name) as tables:
            return tables.pool.read_record()

    def embed_all(self) -> None:
        """Embed every item or, with no image directory, check that the job file is complete."""
        if self.synchronizer:
            self._embed_items(self.synchronizer, None)
        elif not self.read_record().is_complete:
            raise PreconditionError("the job file holds only part of its directory; pass that, with --job")

    def embed_sample(self, pick_count: int, where: Where | None = None) -> None:
        """Embed enough of the items that match `where` for `pick_count` picks, chosen by their ids."""
        if self.synchronizer:
            self._embed_items(self.synchronizer, pick_count, where)

    def embed_labelled(self) -> None:
        """Embed the labelled items, so that a later change to a file's metadata keeps its label."""
        if synchronizer := self.synchronizer:
            items = read_all_items(self.store, self.pool.name).values()
            ids = [item.id for item in items if item.class_id and item.key is None]
            deque(synchronizer.embed_items(filter(synchronizer.has_file, ids)), maxlen=0)

    def release_page_reservations(self) -> None:
        with self.store.write(self.pool.name) as tables:
            tables.reservations.release_named_holders()

    def _embed_items(
        self, synchronizer: SourceSynchronizer, pick_count: int | None, where: Where | None = None
    ) -> None:
        listed, known = synchronizer.listing.item_paths, read_all_items(self.store, self.pool.name)
        label_count = sum(bool(item.class_id or item.skipped) and not item.origin for item in known.values())
        size = (
            len(listed) if pick_count is None else compute_sample_size(len(listed), label_count, pick_count)
        )
        sample = listed if size == len(listed) else self._sample_items(listed, size, where)
        has_audit = bool(self.pool.find_audit())
        used_ids = (i for i, item in known.items() if has_audit or item.annotated or item.key is not None)
        ids = dict.fromkeys([*sample, *filter(synchronizer.has_file, used_ids)])
        deque(synchronizer.embed_items(ids), maxlen=0)
        if (count := sum(item_id in listed for item_id in ids)) == len(listed):
            synchronizer.mark_complete()
        else:
            log.warning(
                "Picking from %s of the %s images, a sample that grows with the labels",
                f"{count:,}",
                f"{len(listed):,}",
            )
        with self.store.read(self.pool.name) as tables:
            if count and not tables.items.has_vectors():
                raise InvalidInputError(f"none of the {count:,} images can be read")

    def _sample_items(self, listed: Collection[str], size: int, where: Where | None) -> list[str]:
        """Return about `size` of the `listed` ids that match `where`. A small group is taken whole."""
        group_key = self.read_record().group_key
        if not (where or group_key):
            return list(sample_by_hash(dict.fromkeys(listed), size))
        groups = defaultdict[str, dict[str, None]](dict)
        for item in self.pool.list_items(where=where):
            if item.id in listed:
                groups[str(item.metadata.get(group_key, item.id))][item.id] = None
        max_member_count = max(_MIN_SAMPLED_MEMBERS, size // max(1, len(groups)))
        sample = list[str]()
        for members in sample_by_hash(groups, size).values():
            sample += sample_by_hash(members, max_member_count) if len(sample) < size else ()
        return sample


@contextmanager
def open_job(
    options: JobOptions,
    *,
    needs_labels: bool = False,
    is_sampled: bool = False,
    access: JobAccess = "write",
    phrase: str = "",
    filter_keys: Collection[str] = (),
) -> Iterator[Job]:
    """Open the job and import its labels. Nothing is embedded, so invalid input is reported immediately.

    `is_sampled` says that only some of the items will be embedded. `phrase` is a class or a text that the
    caller will search for, which needs the image-text view unless it is a labelled class.
    `filter_keys` are the metadata keys by which the caller will filter.
    """
    path = options.directory or options.job_path
    assert path
    name = path.resolve().name[: limits.LABEL_LENGTH] or "job"
    has_settings = options != JobOptions(
        options.directory, options.job_path, device=options.device, server=options.server
    )
    read_only = not options.label_paths and (access == "inspect" or (access == "read" and not has_settings))
    with ExitStack() as stack:
        job_file = JobFile(options.job_path, read_only=read_only) if options.job_path else None
        store = stack.enter_context(closing(PoolStore(job_file)))
        record, listing = _read_job_settings(options, store, name)
        if job_file and record and read_only and has_settings:
            job_file.switch_to_copy()
        options = _apply_stored_model(options, record)
        if listing and len(listing.item_paths) > _MAX_ITEMS_IN_MEMORY and not (job_file or is_sampled):
            scratch_path = Path(stack.enter_context(create_scratch_directory()), "job")
            store = stack.enter_context(closing(PoolStore(JobFile(scratch_path))))
        service = Service(_create_engine(options), store)
        pool = Client(service).pool(name)
        merger = options.read_label_files(pool, listing)
        if (
            needs_labels
            and merger.is_empty
            and not (record and can_classify(pool.describe()))
            and not merger.classes
        ):
            paths = ", ".join(map(str, options.label_paths))
            raise PreconditionError(
                f"no labels in {paths}; the model's guesses don't count" if paths else "give --labels"
            )
        tags = (tag for answer in merger.tags.values() for tag in answer.present)
        is_example_search = phrase in {*merger.classes, *merger.labels.values(), *tags} and access == "write"
        needs_text = options.classes or (phrase and not is_example_search)
        space = service.space if needs_text else _choose_space(service.space, options, record)
        synchronizer = SourceSynchronizer(service, store, name, listing, space) if listing else None
        if synchronizer:
            changes_space = record and (
                record.space != space or options.levels not in (Levels(), record.levels)
            )
            if changes_space and (has_settings or needs_text) and access != "inspect":
                _reconcile_in_stored_space(options, read_only=read_only)
            synchronizer.declared_metadata = merger.metadata
            protected_file = job_file if read_only and record else None
            synchronizer.reconcile_items(
                options.levels, list_annotated_ids(merger), merger.examples, protected_file=protected_file
            )
            _store_model(options, store, name)
            _store_frame_rate(synchronizer.listing.frame_rate, store, name)
        if options.multi_label:
            enable_multi_label(service, name)
        group_key = (record.group_key if record else "") if options.group_key is None else options.group_key
        if not synchronizer:
            store_pool_metadata(pool, merger.metadata, options.group_key)
        elif group_key:  # before the labels, which then reach the other members
            synchronizer.store_metadata(group_key, filter_keys)
        if options.classes:
            pool.set_classes(options.classes, case_sensitive=options.case_sensitive)
        import_labels(service, name, merger, once=True)
        if synchronizer:
            if not group_key:
                synchronizer.store_metadata(group_key, filter_keys)
            synchronizer.register_new_items()  # after the labels, which were given before these arrived
        yield Job(service, store, pool, synchronizer)


def compute_sample_size(item_count: int, label_count: int, pick_count: int) -> int:
    size = _BASE_SAMPLE_SIZE + _SAMPLE_PER_PICK * pick_count + _SAMPLE_PER_LABEL * label_count
    return item_count if size > _MAX_SAMPLE_FRACTION * item_count else size


def _choose_space(served: EmbeddingSpace, options: JobOptions, record: PoolRecord | None) -> EmbeddingSpace:
    """A default job that has no image-text view keeps its space, so that no image is embedded again."""
    is_default = record and {options.backbone, record.backbone} <= {None, "default"}
    return (record and is_default and served.find_subspace(record.space.name)) or served


def _reconcile_in_stored_space(options: JobOptions, *, read_only: bool) -> None:
    """Compare changed files with the stored embeddings, which a new backbone or range is about to replace."""
    stored_options = JobOptions(
        options.directory, options.job_path, device=options.device, server=options.server
    )
    with (
        suppress(FewpickError),
        open_job(stored_options, access="read" if read_only else "write"),
    ):  # its model may be missing
        pass


def _read_job_settings(
    options: JobOptions, store: PoolStore, name: str
) -> tuple[PoolRecord | None, DirectoryListing | None]:
    """Return the job's stored settings. Its region type persists until `options` sets another."""
    record, unlisted_ids = None, set[str]()
    if store.has_pool(name):
        with store.read(name) as tables:
            record, unlisted_ids = tables.pool.read_record(), tables.items.list_unlisted_ids()
    if not options.directory:
        return record, None
    frame_rate = record.frame_rate if record and options.frame_rate is None else options.frame_rate
    if not record or options.boxes_path or options.tile_side:
        return record, DirectoryListing.from_directory(
            options.directory, options.boxes_path, options.tile_side, frame_rate
        )
    items = sorted(read_all_items(store, name).values(), key=lambda item: item.outside)
    ids = [item.id for item in items if item.id not in unlisted_ids]
    if are_boxes(ids, record.tile_size) and not record.is_complete:
        raise InvalidInputError("the job holds only some of its boxes so far; give --boxes again")
    return record, DirectoryListing.from_known_ids(options.directory, ids, record.tile_size, frame_rate or 0)


def _apply_stored_model(options: JobOptions, record: PoolRecord | None) -> JobOptions:
    if not record or not options.job_path or options.model or options.backbone or options.server:
        return options
    model = options.job_path.resolve().parent / record.bundle_path if record.bundle_path else None
    if model and not model.is_dir():
        raise NotFoundError(f"the job's model, {model}, is missing; pass --model, or --backbone default")
    return replace(options, model=model, backbone=record.backbone)


def _store_model(options: JobOptions, store: PoolStore, name: str) -> None:
    """Store the model in `options`. A relative bundle path lets it move together with the job file."""
    if not options.job_path or options.server:
        return
    bundle_path = None
    if options.model:
        bundle, job_directory = options.model.resolve(), options.job_path.resolve().parent
        bundle_path = str(
            bundle.relative_to(job_directory) if bundle.is_relative_to(job_directory) else bundle
        )
    with store.read(name) as tables:
        record = tables.pool.read_record()
    if (record.bundle_path, record.backbone) != (bundle_path, options.backbone):
        with store.write(name, is_reproducible=True) as tables:
            tables.pool.set_model(bundle_path, options.backbone)


def _store_frame_rate(frame_rate: float, store: PoolStore, name: str) -> None:
    with store.read(name) as tables:
        if tables.pool.read_record().frame_rate == frame_rate:
            return
    with store.write(name, is_reproducible=True) as tables:
        tables.pool.set_frame_rate(frame_rate)


def _create_engine(options: JobOptions) -> EngineProtocol:
    if options.server:
        from serving.engine.remote_engine import RemoteEngine

        return RemoteEngine(options.server)
    from serving.local import create_local_engine  # loads ONNX Runtime, which a remote call does not need

    return create_local_engine(options.model, options.backbone, options.device)
