"""The request handler that serves a job's items as JPEG images."""

import io

import anyio
from PIL import ImageDraw
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from sdk.core.errors import ConflictError, NotFoundError
from sdk.imaging.regions import parse_item_id
from sdk.utils.cpus import count_available_cpus
from serving.cache.memory_cache import MemoryCache
from serving.jobs.workspace import Workspace
from serving.sources.image_source import ImageSource

_MAX_SIDES = {"small": 256, "large": 1600, "full": 8192}  # in pixels, by the size in the URL
_OUTLINE_COLOR = "#ffd60a"


class ImageHandler:
    """Serves only the job's items, and only while each file has the content that the pool holds."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._cache = workspace, MemoryCache[bytes](len)
        # Each size has its own limiter, so a grid of thumbnails delays neither a save nor the next image.
        self._limiters = {size: anyio.CapacityLimiter(count_available_cpus()) for size in _MAX_SIDES}

    async def serve_image(self, request: Request) -> Response:
        item_id, size = request.query_params.get("id", ""), request.path_params["size"]
        workspace = self._workspace
        if size not in _MAX_SIDES:
            raise NotFoundError(f"the size must be one of {', '.join(_MAX_SIDES)}")
        if item_id not in workspace.listing.item_paths and item_id not in workspace.image_source.image_paths:
            raise NotFoundError(f"the job has no image {item_id[:200]!r}")
        async with self._limiters[size]:
            if await request.is_disconnected():  # the thumbnail has been scrolled out of view
                return Response(status_code=204)
            return await run_in_threadpool(self._create_response, request, item_id, _MAX_SIDES[size])

    def _create_response(self, request: Request, item_id: str, max_side: int) -> Response:
        """Return the image with its content digest as the ETag, which the browser must revalidate."""
        digest = self._workspace.verify_image_digest(item_id)
        headers = {"Cache-Control": "private, no-cache", "ETag": f'"{digest}"'}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        with_context = "context" in request.query_params

        def encode_image() -> bytes:
            encode = _encode_region_context if with_context else ImageSource.encode_jpeg
            data = encode(self._workspace.image_source, item_id, max_side)
            if self._workspace.verify_image_digest(item_id) != digest:
                raise ConflictError(f"the file of {item_id!r} changed while it was read")
            return data

        data = self._cache.get_or_compute((item_id, digest, max_side, with_context), encode_image)
        return Response(data, media_type="image/jpeg", headers=headers)


def _encode_region_context(image_source: ImageSource, item_id: str, max_side: int) -> bytes:
    """Return, as a JPEG, the full image that contains the region `item_id`, with the region outlined."""
    image_id, box = parse_item_id(item_id)
    full_image, buffer = image_source.load_full_image(image_id), io.BytesIO()
    scale = max_side / max(full_image.size)
    image = full_image.resize(
        (max(1, round(full_image.width * scale)), max(1, round(full_image.height * scale))), reducing_gap=2
    )
    if box:
        left, top, right, bottom = (edge * scale for edge in box.corners)
        for color, margin, width in (("black", 7, 9), (_OUTLINE_COLOR, 5, 5)):
            corners = left - margin, top - margin, right + margin, bottom + margin
            ImageDraw.Draw(image).rectangle(corners, outline=color, width=width)
    image.info.clear()
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
