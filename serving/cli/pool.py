"""The commands that apply only to a server's pools."""

import sys
from typing import Annotated

from cyclopts import Parameter

from serving.cli.job_commands import SUMMARY_FIELDS
from serving.cli.options import (
    Annotator,
    ImageOptions,
    LabelOptions,
    Location,
    Locations,
    MetadataOptions,
    ServerOptions,
    reject_unused_options,
)
from serving.cli.sources import PoolArguments, PoolClassArguments

Force = Annotated[bool, Parameter(help="Even if labels are lost.")]


def add(
    target: PoolArguments,
    source: Location,
    *,
    replace: bool = False,
    force: Force = False,
    multi_label: bool = False,
    metadata_options: MetadataOptions = MetadataOptions(),
    image_options: ImageOptions = ImageOptions(),
) -> None:
    """Add a directory of images, or a Parquet file of embeddings.

    Args:
        replace: Replace existing ids whose content differs.
        multi_label: Let the pool's items have several labels.
    """
    from sdk.client import Client
    from serving.formats.readers.metadata import read_metadata
    from serving.jobs.label_import import create_merger, enable_multi_label
    from serving.jobs.pool_directory import list_items_for_pool
    from serving.jobs.uploading import add_source_items, store_pool_metadata
    from serving.sources.image_source import ImageSource

    reject_unused_options({"--force": force and not replace}, "--replace")
    pool = (client := Client(api := target.server_options.connect())).pool(target.pool)
    options, listing = image_options, None
    if not source.is_file():
        listing = list_items_for_pool(pool, source, options.boxes, options.tiles or 0, options.fps)
    merger = create_merger(pool, listing, None, case_sensitive=False)
    read_metadata(metadata_options.metadata, merger)
    if not listing:
        reject_unused_options(image_options.list_values(), "an image directory")
        from serving.formats.parquet import read_embeddings

        results = [
            pool.add_embeddings(ids, vectors, space=space, replace=replace, force=force)
            for ids, vectors, space in read_embeddings(source)
        ]
    else:
        image_source = ImageSource(listing.image_paths, options.parse_levels())
        results = [
            add_source_items(client, pool, image_source, listing.item_paths, replace=replace, force=force)
        ]
    if multi_label:
        enable_multi_label(api, pool.name)
    if any(result.added or result.unchanged for result in results):
        group_key = (
            pool.describe().group_key if metadata_options.group_by is None else metadata_options.group_by
        )
        store_pool_metadata(pool, merger.metadata, group_key)
    added = sum(r.added for r in results)
    unchanged = sum(r.unchanged for r in results)
    failed = sum(len(r.failures) for r in results)
    print(f"{added} added, {unchanged} already there, {failed} unreadable", file=sys.stderr)


def label(
    target: PoolArguments,
    files: Locations,
    *,
    annotator: Annotator = "",
    label_options: LabelOptions = LabelOptions(),
) -> None:
    """Set or correct labels, and skip images, from files."""
    from sdk.client import Client
    from serving.formats.readers.label_sources import read_labels
    from serving.jobs.label_import import create_merger, enable_multi_label, import_labels
    from serving.jobs.uploading import store_pool_metadata

    pool = Client(api := target.server_options.connect()).pool(target.pool)
    pool.describe()  # so that a mistyped name is an error
    merger = create_merger(
        pool,
        None,
        label_options.label_column,
        case_sensitive=label_options.case_sensitive,
        multi_label=label_options.multi_label,
    )
    read_labels(files, merger)
    if label_options.multi_label:
        enable_multi_label(api, pool.name)
    store_pool_metadata(pool, merger.metadata, None)
    import_labels(api, pool.name, merger, annotator, once=False)
    print(f"{len(merger.labels) + len(merger.tags)} labelled, {len(merger.skipped)} skipped", file=sys.stderr)


def set_metadata(target: PoolArguments, *, options: MetadataOptions = MetadataOptions()) -> None:
    """Give a pool's items metadata, or group them."""
    from serving.formats.readers.metadata import read_metadata
    from serving.jobs.label_import import create_merger
    from serving.jobs.uploading import store_pool_metadata

    reject_unused_options({"set-metadata": options == MetadataOptions()}, "--metadata or --group-by")
    (pool := target.connect()).describe()  # so that a mistyped name is an error
    read_metadata(options.metadata, merger := create_merger(pool, None, None, case_sensitive=False))
    store_pool_metadata(pool, merger.metadata, options.group_by)


def set_classes(target: PoolClassArguments, classes: str, *, annotator: Annotator = "") -> None:
    """Declare a pool's classes, whose names give predictions before any label.

    Args:
        classes: The names, as a,b,c or in a file with one to a line.
    """
    from serving.formats.readers.class_lists import read_classes_argument

    descriptions, pool = read_classes_argument(classes), target.connect()
    pool.describe()  # so that a mistyped name is an error
    pool.set_classes(descriptions, annotator=annotator, case_sensitive=target.case_sensitive)


def remove(target: PoolArguments, ids: list[str], *, force: Force = False) -> None:
    """Remove the images with the given ids from a pool."""
    target.connect().remove(ids, force=force)


def delete(target: PoolArguments, *, force: Force = False) -> None:
    """Delete a pool."""
    target.connect().delete(force=force)


def list_pools(*, server_options: ServerOptions = ServerOptions()) -> None:
    """List the pools."""
    from sdk.client import Client
    from serving.formats.writers.tables import write_table

    pools = Client(server_options.connect()).pools()
    write_table(
        sys.stdout, SUMMARY_FIELDS, [[vars(pool)[count] for count in SUMMARY_FIELDS] for pool in pools]
    )
