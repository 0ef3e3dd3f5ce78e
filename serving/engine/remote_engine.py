"""An engine that forwards each request about a local job to a server.

A snapshot that fits one call is sent as inline items. A larger one is uploaded to a temporary pool, since
landmarks, picks and predictions depend on every row. Either way the server computes the local result.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import replace
from itertools import batched, chain, zip_longest
from typing import Any

import numpy as np

from sdk.api import Api, requests, responses
from sdk.api.shared_images import deduplicate_images
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.core.errors import InvalidInputError, NotFoundError, PreconditionError
from sdk.core.metadata import CONTENT_KEY, GROUP_SIZE_KEY, Metadata, MetadataValue
from sdk.imaging.levels import Levels
from serving.engine.protocol import QueryReader
from serving.engine.snapshot import SCAN_BATCH_SIZE, PoolSnapshot

_MAX_INLINE_BYTES = 256 * 2**20  # 29,000 default embeddings, for which a server needs about 1 GB
_UPLOAD_KEY = "uploaded"  # a metadata key of a temporary pool


class RemoteEngine:
    """Implements the engine's interface with calls to `server`."""

    def __init__(self, server: Api, max_inline_bytes: int = _MAX_INLINE_BYTES) -> None:
        self._server = server
        model = self.describe()
        self.space = EmbeddingSpace(model.space, model.views, model.embedding_width // model.views)
        self._max_inline_items = min(limits.REQUEST_ITEMS, max_inline_bytes // (4 * model.embedding_width))
        self._upload_batch_size = min(SCAN_BATCH_SIZE, self._max_inline_items)

    def describe(self) -> responses.Model:
        return self._server.get_model(requests.GetModelRequest())

    def embed(
        self, items: Sequence[requests.Item], levels: Levels, space: EmbeddingSpace
    ) -> list[Floats | InvalidInputError]:
        if not items:
            return []
        reply = self._server.embed(
            requests.EmbedRequest(
                deduplicate_images(items), skip_unreadable=True, levels=levels, space=space.name
            )
        )
        errors = {failure.id: InvalidInputError(failure.cause) for failure in reply.failures}
        vectors = (np.frombuffer(data, "<f4").reshape(space.views, -1) for data in reply.embeddings)
        return [errors.get(item.id) or next(vectors) for item in items]

    def select(
        self, snapshot: PoolSnapshot, request: requests.SelectNextRequest
    ) -> responses.SelectNextResponse:
        outside_rows = snapshot.outside_rows[snapshot.is_unlabelled[snapshot.outside_rows]]
        skip = snapshot.get_ids(np.concatenate([snapshot.skipped_rows, outside_rows]))
        pending = snapshot.get_ids(snapshot.pending_rows)
        request = replace(request, skip=skip, pending=pending, reserve_seconds=0, request_id="", holder="")
        with self._attach_snapshot(request, snapshot) as remote_request:
            if snapshot.vectors.max_scan_count:  # a filter that matches every item has that limit too
                remote_request = (
                    replace(remote_request, where=[requests.Condition(_UPLOAD_KEY, any_of=[True])])
                    if remote_request.pool
                    else replace(remote_request, ids=[item.id for item in remote_request.items])
                )
            return self._server.select_next(remote_request)

    def classify(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest, _read_queries: QueryReader
    ) -> Iterator[responses.ClassifyResponse]:
        def iter_replies() -> Iterator[responses.ClassifyResponse]:
            with self._attach_snapshot(request, snapshot) as remote_request:
                for ids in list(iter_chunks(list(request.ids), limits.REQUEST_ITEMS)) or [[]]:
                    yield from self._server.stream_classify(replace(remote_request, ids=ids))

        # The snapshot is read before this returns, so that the caller can retry if a row was removed.
        stream = iter_replies()
        return chain([next(stream)], stream)

    def search(self, snapshot: PoolSnapshot, request: requests.SearchRequest) -> list[responses.Pick]:
        rows = np.setdiff1d(np.flatnonzero(snapshot.is_in_scope), snapshot.outside_rows)
        if not len(rows):
            return []
        eligible = snapshot.select_rows(rows, snapshot.vectors.select_rows(rows))
        with self._attach_snapshot(replace(request, ids=(), where=()), eligible) as remote_request:
            return self._server.search(remote_request).matches

    def review(self, snapshot: PoolSnapshot) -> list[responses.LabelReview]:
        with self._attach_snapshot(requests.ReviewLabelsRequest(), snapshot) as remote_request:
            return self._server.review_labels(remote_request).reviews

    def export(self, snapshot: PoolSnapshot, request: requests.ExportClassifierRequest) -> bytes:
        with self._attach_snapshot(request, snapshot) as remote_request:
            return self._server.export_classifier(remote_request).onnx

    @contextmanager
    def _attach_snapshot[RequestT: requests.JobRequest](
        self, request: RequestT, snapshot: PoolSnapshot
    ) -> Iterator[RequestT]:
        """Yield a copy of `request` with inline items, or with a pool that exists until the block ends."""
        # The job has already validated its class names.
        request = replace(request, pool="", items=(), space=snapshot.vectors.space.name, case_sensitive=True)
        request = replace(
            request,
            classes=snapshot.declared_classes if snapshot.vectors.space.has_text_view else {},
            multi_label=snapshot.tags is not None,
        )
        if len(snapshot.vectors) <= self._max_inline_items:
            yield replace(request, items=_create_inline_items(snapshot))
            return
        pool = f"temporary-{uuid.uuid4().hex}"
        try:
            self._upload_snapshot(pool, snapshot, request.levels)
            yield replace(request, pool=pool)
        finally:
            with suppress(NotFoundError):
                # An empty context has no cancellation, so a cancelled request deletes its pool too.
                Context().run(self._server.delete_pool, requests.DeletePoolRequest(pool=pool, force=True))

    def _upload_snapshot(self, pool: str, snapshot: PoolSnapshot, levels: Levels) -> None:
        """Create `pool` with the snapshot's embeddings, labels and rejections."""
        self._upload_embeddings(pool, snapshot, np.flatnonzero(~snapshot.is_new), levels)
        self._upload_answers(pool, snapshot, ~snapshot.is_new)
        # A row is new in the pool if it is added after the last label.
        self._upload_embeddings(pool, snapshot, np.flatnonzero(snapshot.is_new), levels)
        self._upload_answers(pool, snapshot, snapshot.is_new)  # which are partial
        for rejections in _split_rejections(snapshot):
            self._server.reject_labels(
                requests.RejectLabelsRequest(pool=pool, labels=rejections, case_sensitive=True)
            )

    def _upload_answers(self, pool: str, snapshot: PoolSnapshot, is_included: Mask) -> None:
        request = requests.SetLabelsRequest(
            pool=pool, case_sensitive=True, multi_label=snapshot.tags is not None
        )
        answers: Mapping[int, Any] = snapshot.labels if snapshot.tags is None else snapshot.tags
        for rows in iter_chunks([row for row in answers if is_included[row]], limits.REQUEST_ITEMS):
            batch = dict(zip(snapshot.get_ids(np.array(rows)), map(answers.__getitem__, rows), strict=True))
            self._server.set_labels(
                replace(request, tags=batch) if request.multi_label else replace(request, labels=batch)
            )

    def _upload_embeddings(self, pool: str, snapshot: PoolSnapshot, rows: Indices, levels: Levels) -> None:
        space = snapshot.vectors.space.name
        for batch, embeddings in snapshot.vectors.iter_batches(rows, self._upload_batch_size):
            items = _create_items(snapshot.get_ids(batch), embeddings)
            for item, row in zip(items, batch.tolist(), strict=True):
                item.metadata = _create_metadata(snapshot, row)
            self._server.add_images(
                requests.AddImagesRequest(
                    pool=pool, items=items, space=space, levels=levels, multi_label=snapshot.tags is not None
                )
            )
            self._check_pool_exists(pool)

    def _check_pool_exists(self, pool: str) -> None:
        """Raise if the address is balanced over replicas, where each would hold only a part of `pool`."""
        try:
            self._server.get_pool(requests.GetPoolRequest(pool))
        except NotFoundError:
            raise PreconditionError(
                f"a job of over {self._max_inline_items:,} images is uploaded to a temporary pool, "
                "which needs the address of one server and not of several replicas"
            ) from None


def _split_rejections(snapshot: PoolSnapshot) -> Iterator[dict[str, str]]:
    """Yield the rejections as mappings from id to class, since one request holds one class for each id."""
    for rows in batched(snapshot.rejected_rows.tolist(), limits.REQUEST_ITEMS, strict=False):
        ids = snapshot.get_ids(np.array(rows))
        for names in zip_longest(*(sorted(snapshot.rejections[row]) for row in rows)):
            yield {item_id: name for item_id, name in zip(ids, names, strict=True) if name}


def _create_metadata(snapshot: PoolSnapshot, row: int) -> Metadata:
    """Return what a temporary pool needs to know of `row`, besides its embedding and annotations."""
    metadata: dict[str, MetadataValue] = {_UPLOAD_KEY: True} if snapshot.vectors.max_scan_count else {}
    if snapshot.group_sizes is not None:
        metadata[GROUP_SIZE_KEY] = int(snapshot.group_sizes[row])
        metadata[CONTENT_KEY] = int(snapshot.vectors.keys[row])
    return metadata


def _create_inline_items(snapshot: PoolSnapshot) -> list[requests.Item]:
    rows = np.arange(len(snapshot.vectors))
    items = _create_items(snapshot.get_ids(rows), snapshot.vectors.get_embeddings(rows))
    sizes = snapshot.get_group_sizes(rows).astype(int).tolist()
    for row, (item, is_new) in enumerate(zip(items, snapshot.is_new.tolist(), strict=True)):
        item.is_new, item.group_size = is_new, sizes[row]
        if snapshot.group_sizes is not None:  # a group's key is not the hash of its pooled embedding
            item.content_key = int(snapshot.vectors.keys[row])
        if snapshot.tags is None:
            item.label, item.rejected = snapshot.labels.get(row, ""), sorted(snapshot.rejections.get(row, ()))
        else:
            item.tags = snapshot.tags.get(row)
    return items


def _create_items(ids: list[str], embeddings: Floats) -> list[requests.Item]:
    return [
        requests.Item(item_id, embedding=embedding.data.cast("B"))
        for item_id, embedding in zip(ids, embeddings, strict=True)
    ]
