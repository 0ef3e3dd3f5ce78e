"""Request building and image embedding that `Client` and `Pool` share."""

import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import repeat, takewhile
from typing import Any, NamedTuple

from tqdm import tqdm

from sdk.api import Api, requests
from sdk.api.requests import Item, JobRequest
from sdk.api.responses import EmbedResponse, Pick
from sdk.client.image_arguments import ImagesArgument, resolve_images
from sdk.client.items import (
    ContentById,
    ItemContent,
    encode_vector,
    is_vector,
    iter_item_batches,
    resolve_levels,
)
from sdk.client.results import Predictions
from sdk.client.validation import LabelById, validate_count, validate_ids, validate_labels, validate_text
from sdk.client.vectors import get_common_levels
from sdk.core import limits
from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import DEFAULT_LEVELS
from sdk.imaging.levels import Levels
from sdk.utils.cpus import count_available_cpus

IMAGES_PER_CALL = 64
# Concurrent calls overlap the service's inference with reading and sending the next batches. A batch may
# hold a single large photo, so their number grows with the CPU count.
_MAX_CONCURRENT_CALLS = min(1 + max(2, count_available_cpus()), 16)


class EmbeddingRow(NamedTuple):
    """One image's embedding as float32 bytes, with its content digest and the name of its space."""

    id: str
    data: bytes
    digest: bytes
    space: str


@dataclass(frozen=True)
class ClientSession:
    """The `Api` of one client, and the operations on it that take several calls."""

    api: Api
    show_progress: bool

    def create_progress_bar(self, description: str, total: int) -> tqdm[Any]:
        """Return a bar for `total` images, which appears after one second and only on a terminal."""
        disable = None if self.show_progress else True
        return tqdm(desc=description, total=total, unit=" images", delay=1, disable=disable)

    def iter_embeddings(
        self, images: ContentById, levels: Levels, failures: dict[str, str], space: str = ""
    ) -> Iterator[EmbeddingRow]:
        """Yield the embedding of each readable image, and record the other ids' causes in `failures`."""
        with (
            self.create_progress_bar("embed", len(images)) as progress_bar,
            ThreadPoolExecutor(_MAX_CONCURRENT_CALLS) as executor,
        ):
            pending = deque[tuple[list[str], Future[EmbedResponse]]]()

            def collect_oldest_batch() -> Iterator[EmbeddingRow]:
                ids, future = pending.popleft()
                response = future.result()
                failures.update((failure.id, failure.cause) for failure in response.failures)
                progress_bar.update(len(ids))
                readable_ids = (image_id for image_id in ids if image_id not in failures)
                return map(
                    EmbeddingRow, readable_ids, response.embeddings, response.digests, repeat(response.space)
                )

            for batch in iter_item_batches(images.items(), IMAGES_PER_CALL, failures):
                request = requests.EmbedRequest(batch, skip_unreadable=True, levels=levels, space=space)
                future = executor.submit(copy_context().run, self.api.embed, request)
                pending.append(([item.id for item in batch], future))
                if len(pending) == _MAX_CONCURRENT_CALLS:
                    yield from collect_oldest_batch()
            while pending:
                yield from collect_oldest_batch()

    def embed_images(self, images: ContentById, levels: Levels, space: str = "") -> dict[str, EmbeddingRow]:
        """Return every image's embedding by id. Raise `InvalidInputError` at the first unreadable image."""
        failures: dict[str, str] = {}
        rows = takewhile(lambda _: not failures, self.iter_embeddings(images, levels, failures, space))
        row_by_id = {row.id: row for row in rows}
        for image_id, cause in failures.items():
            raise InvalidInputError(f"item {image_id!r}: {cause}")
        return row_by_id

    def attach_items[RequestT: JobRequest](
        self, request: RequestT, images: ImagesArgument, labels: LabelById | None, space: str | None
    ) -> RequestT:
        """Return a copy of `request` whose inline items are the embedded `images` with their `labels`."""
        images, (label_by_id, answers) = (
            resolve_images(images),
            validate_labels({} if labels is None else labels),
        )
        if unknown_ids := [image_id for image_id in (*label_by_id, *answers) if image_id not in images]:
            raise InvalidInputError(f"{unknown_ids[0]!r} has a label, but is not among the images")
        items, spaces, levels = self._create_embedding_items(images, space, lambda: request.levels)
        for item in items:
            item.label, item.tags = label_by_id.get(item.id, ""), answers.get(item.id)
        return replace(request, items=items, space=_get_single_space(spaces), levels=levels)

    def classify_queries(
        self, request: requests.ClassifyRequest, queries: ImagesArgument | None, space: str | None
    ) -> Predictions:
        if queries is not None:
            request = self.attach_queries(request, queries, space)
            request = replace(request, summary_only=not request.queries)
        return Predictions(self.api.stream_classify(request))

    def search_images(
        self, request: requests.SearchRequest, query: str | ItemContent, space: str | None
    ) -> list[Pick]:
        """Send `request` with `query`, which is a phrase if it is a string."""
        if isinstance(query, str):
            return self.api.search(replace(request, text=validate_text("the phrase", query))).matches
        return self.api.search(self.attach_queries(request, {"query": query}, space)).matches

    def attach_queries[RequestT: (requests.ClassifyRequest, requests.SearchRequest)](
        self, request: RequestT, queries: ImagesArgument, space: str | None
    ) -> RequestT:
        """Return `request` with `queries`, which are embedded with the levels of the request's job."""

        def get_job_levels() -> Levels:
            return (
                self.api.get_pool(requests.GetPoolRequest(request.pool)).levels
                if request.pool
                else request.levels
            )

        items, spaces, levels = self._create_embedding_items(
            resolve_images(queries, "queries"), space, get_job_levels
        )
        spaces |= {request.space} if request.items else set()
        if request.levels.has_range and levels not in (DEFAULT_LEVELS, request.levels):
            raise InvalidInputError(f"the images have {request.levels}, and the queries have {levels}")
        return replace(request, queries=items, space=_get_single_space(spaces), levels=levels)

    def _create_embedding_items(
        self, images: ContentById, space: str | None, get_default_levels: Callable[[], Levels]
    ) -> tuple[list[Item], set[str], Levels]:
        """Return `images` as embedding items, which fit in one request, with their spaces and levels."""
        if len(images) > limits.REQUEST_ITEMS:
            raise InvalidInputError(
                f"{len(images):,} images in one call; the limit is {limits.REQUEST_ITEMS:,}. Use a pool"
            )
        unembedded = {i: content for i, content in images.items() if not is_vector(content)}
        levels, rows = get_common_levels(images.values()), dict[str, EmbeddingRow]()
        if unembedded:
            levels = resolve_levels(unembedded, levels or get_default_levels())
            rows = self.embed_images(unembedded, levels, space or "")
        spaces = {row.space for row in rows.values()} | ({space or ""} if len(rows) < len(images) else set())
        items = [
            Item(i, None, rows[i].data if i in rows else encode_vector(i, images[i]))
            for i in validate_ids(images)
        ]
        return items, spaces, levels


def create_request_id() -> str:
    """Return a unique id, with which the service applies a retried write only once."""
    return uuid.uuid4().hex


def create_select_request(
    count: int,
    strategy: str,
    find: str | None,
    seed: int,
    skip: Iterable[str],
    pending: Iterable[str],
    all_scores: bool,
) -> requests.SelectNextRequest:
    """Validate the arguments of `select_next`, and return its request without a pool or items."""
    return requests.SelectNextRequest(
        count=validate_count(count),
        strategy=validate_text("strategy", strategy),
        find="" if find is None else validate_text("find", find),
        seed=int(seed) % 2**64,
        skip=validate_ids(skip),
        pending=validate_ids(pending),
        all_scores=all_scores,
    )


def _get_single_space(spaces: set[str]) -> str:
    if len(spaces) > 1:
        raise InvalidInputError("images and embeddings mix only if `space=` names this model's space")
    return next(iter(spaces), "")
