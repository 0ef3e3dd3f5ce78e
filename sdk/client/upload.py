"""Upload of a caller's items to a pool, in batches."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from sdk.api.requests import AddImagesRequest
from sdk.client.items import ContentById, iter_item_batches
from sdk.client.metadata import MetadataById, parse_metadata
from sdk.client.results import AddResult
from sdk.client.session import ClientSession, create_request_id
from sdk.core.errors import InvalidInputError

log = logging.getLogger("fewpick")


class Upload(NamedTuple):
    """Images that share a request's options."""

    images: ContentById
    max_batch_size: int
    template: AddImagesRequest


def upload_items(
    session: ClientSession, uploads: Iterable[Upload], metadata: MetadataById | None
) -> AddResult:
    """Send each of `uploads` in batches, with its items' `metadata`, and log the unreadable images."""
    values_by_id, added, unchanged, failures = parse_metadata(metadata), 0, 0, dict[str, str]()
    with session.create_progress_bar("add", 0) as progress_bar:
        for images, max_batch_size, template in uploads:
            progress_bar.total = (progress_bar.total or 0) + len(images)
            for batch in iter_item_batches(images.items(), max_batch_size, failures):
                for item in batch if values_by_id else ():
                    item.metadata = values_by_id.pop(item.id, {})
                response = session.api.add_images(
                    replace(template, items=batch, request_id=create_request_id())
                )
                added, unchanged = added + response.added, unchanged + response.unchanged
                failures.update((failure.id, failure.cause) for failure in response.failures)
                progress_bar.update(len(batch))
    if unknown_ids := values_by_id.keys() - failures.keys():
        raise InvalidInputError(
            f"the images are added, but {min(unknown_ids)!r} has metadata and is not among them"
        )
    for image_id, cause in failures.items():
        log.warning("left out %s: %s", image_id, cause)
    return AddResult(added, unchanged, failures)
