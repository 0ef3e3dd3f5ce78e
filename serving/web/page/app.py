"""The page's ASGI application, with its routes for static files, images, downloads and JSON requests."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from sdk.client import Client
from sdk.core import errors
from serving.jobs.workspace import Workspace
from serving.web.page.annotation_cache import AnnotationCache
from serving.web.page.browse import BrowseHandler
from serving.web.page.exports import ExportHandlers
from serving.web.page.filters import FilterHandlers
from serving.web.page.handlers import PageHandlers
from serving.web.page.images import ImageHandler
from serving.web.page.leases import LeaseManager
from serving.web.page.messages import FilterRequest
from serving.web.page.prediction_cache import PredictionCache

type MessageHandler = Callable[[Any], object]

_STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
_MAX_MESSAGE_BYTES = 16 * 2**20
# Any other error is a 503, which the page retries: the disk may be full, or a server may be restarting.
_STATUS_CODES = {errors.InvalidInputError: 400, errors.NotFoundError: 404, errors.ConflictError: 409}


@contextmanager
def open_app(workspace: Workspace, secret: str, where: Sequence[str] = ()) -> Iterator[Starlette]:
    """Yield the application, mounted at `/{secret}`, and run its background thread until the block ends.

    `where` has the filter's conditions with which each tab starts.
    """
    with PredictionCache(Client(workspace.api, progress=False).pool(workspace.pool_name)) as predictions:
        yield Starlette(
            routes=[Mount(f"/{secret}", routes=_create_routes(workspace, predictions, list(where)))],
            exception_handlers=dict.fromkeys([errors.FewpickError, OSError], _create_error_response),
        )


def _create_routes(
    workspace: Workspace, predictions: PredictionCache, where: list[str]
) -> list[Route | Mount]:
    leases = LeaseManager(workspace.api, workspace.pool_name)
    annotations = AnnotationCache(Client(workspace.api, progress=False).pool(workspace.pool_name))
    page = PageHandlers(workspace, predictions, annotations, leases, where)
    exports, filters = ExportHandlers(workspace), FilterHandlers(workspace)
    filters.check_filter(FilterRequest(where))
    # The scripts pass these paths to `postJson`.
    handlers: dict[str, MessageHandler] = {
        "state": page.get_state,
        "steps": page.apply_step,
        "picks": page.select_picks,
        "grid": page.select_grid,
        "cards": BrowseHandler(workspace, predictions, annotations).list_cards,
        "details": page.get_details,
        "filter/check": filters.check_filter,
        "filter/operands": filters.list_operands,
        "slices": filters.get_slices,
        "progress": page.get_progress,
        "leases/renew": leases.renew_leases,
        "leases/release": leases.release_leases,
        "audit/start": page.start_audit,
        "audit/status": page.get_audit_status,
        "audit/bounds": page.get_audit_bounds,
        "audit/draws": page.draw_audit_items,
        "sort": exports.sort_images,
    }

    def serve_download(request: Request) -> Response:
        data = exports.create_download(request.path_params["file_name"])
        return Response(
            data, media_type="application/octet-stream", headers={"Content-Disposition": "attachment"}
        )

    return [
        Route("/", lambda _request: FileResponse(_STATIC_DIRECTORY / "index.html")),
        Route("/picture/{size}", ImageHandler(workspace).serve_image),
        Route("/download/{file_name}", serve_download),
        *(
            Route(f"/api/{path}", _create_endpoint(handler), methods=["POST"])
            for path, handler in handlers.items()
        ),
        Mount("/static", StaticFiles(directory=_STATIC_DIRECTORY)),
    ]


def _create_endpoint(handler: MessageHandler) -> Callable[[Request], Awaitable[Response]]:
    """Return an endpoint that decodes the JSON body as the type of `handler`'s parameter."""
    message_type, _ = get_type_hints(handler).values()

    def handle_body(body: bytes) -> bytes:
        try:
            message = msgspec.json.decode(body, type=message_type)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise errors.InvalidInputError(f"the request body is invalid: {error}") from None
        return msgspec.json.encode(handler(message))

    async def handle_request(request: Request) -> Response:
        if int(request.headers.get("content-length", _MAX_MESSAGE_BYTES)) >= _MAX_MESSAGE_BYTES:
            raise errors.InvalidInputError(
                f"the request needs a Content-Length of under {_MAX_MESSAGE_BYTES:,} bytes"
            )
        body = await run_in_threadpool(handle_body, await request.body())
        return Response(body, media_type="application/json")

    return handle_request


def _create_error_response(_request: Request, error: Exception) -> Response:
    codes = (code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type))
    return PlainTextResponse(str(error), next(codes, 503))
