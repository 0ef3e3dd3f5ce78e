"""Deduplication of image bytes in a request, so that an image with many regions is sent once."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from sdk.api.requests import Item
from sdk.core.errors import InvalidInputError
from sdk.imaging.regions import compute_region_digest


def deduplicate_images(items: Sequence[Item]) -> list[Item]:
    """Return `items` with `same_image` in place of each image that the previous item already has."""
    return [
        replace(item, image=None, same_image=True)
        if index and item.image and item.image is items[index - 1].image
        else item
        for index, item in enumerate(items)
    ]


def resolve_shared_images(items: Sequence[Item]) -> Sequence[Item]:
    """Return `items` with each `same_image` replaced by the image bytes, and each image's digest set."""
    if not any(item.image is not None or item.same_image or item.box for item in items):
        return items
    result, image, digest = [], None, b""
    for item in items:
        if not item.same_image:
            image, digest = item.image, hashlib.sha256(item.image or b"").digest()
        if (item.same_image or item.box) and (image is None or item.embedding is not None):
            raise InvalidInputError(
                f"item {item.id[:100]!r}: a region needs an image, its own or the previous item's"
            )
        if image is not None:
            item = replace(
                item, image=image, same_image=False, digest=compute_region_digest(digest, item.box)
            )
        result.append(item)
    return result
