"""The `embed` command, which writes the embeddings of a directory's images to a file."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sdk.core.errors import InvalidInputError
from serving.cli.options import ImageOptions, Location, ModelOptions, ServerOptions


def embed(
    folder: Location,
    /,
    *,
    out: Location = Path("embeddings.parquet"),
    ray: Annotated[list[str] | None, Parameter(consume_multiple=(0, 1))] = None,
    image_options: ImageOptions = ImageOptions(),
    model_options: ModelOptions = ModelOptions(),
    server_options: ServerOptions = ServerOptions(),
) -> None:
    """Write the embeddings to Parquet.

    Args:
        folder: The image directory or bucket URL, which is searched recursively.
        out: The output Parquet file.
        ray: Embed on this machine's Ray cluster, or on the one at an address. `local` starts one.
    """
    from sdk.client import Client
    from serving.cache.disk_cache import DiskCache
    from serving.cli.output import OutputFile
    from serving.formats.parquet import write_embeddings
    from serving.jobs.embeddings import iter_embeddings, measure_levels, read_digests, track_embeddings
    from serving.local import LocalClient
    from serving.sources.image_source import ImageSource

    if ray is not None and server_options.server:
        raise InvalidInputError("give --ray or --server, not both")
    output, server = OutputFile(out, folder), server_options.connect_if_given(model_options)
    client = (
        Client(server, progress=False)
        if server
        else LocalClient(
            model=model_options.model,
            backbone=model_options.backbone,
            device=model_options.device,
            progress=False,
        )
    )
    listing, cache = image_options.list_items(folder), DiskCache.open_user_cache()
    image_source = ImageSource(
        listing.image_paths, measure_levels(listing.image_paths, image_options.parse_levels())
    )
    if ray is None:
        digests = read_digests(listing.item_paths, image_source, cache, defer_downloads=True)
        vectors = track_embeddings(iter_embeddings(client, digests, image_source, cache), len(digests))
    else:
        from serving.integrations.ray_cluster import embed_images_on_ray

        vectors = embed_images_on_ray(
            listing.item_paths,
            image_source.levels,
            ray[0] if ray else "auto",
            model_options.model,
            model_options.backbone,
            model_options.device,
        )
    with output.open_path() as temporary_path:
        count = write_embeddings(temporary_path, vectors, client.space, image_source.levels)
    print(f"Wrote {count:,} embeddings to {out}", file=sys.stderr)
