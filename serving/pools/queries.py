"""Execution of engine queries on inline items or on a stored pool."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sdk.api import requests, responses
from sdk.core import limits
from sdk.core.arrays import iter_chunks
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.core.labels import check_classes, parse_class_descriptions
from sdk.imaging.levels import Levels
from serving.engine.protocol import EngineProtocol, QueryBatch, check_text_view
from serving.engine.snapshot import PoolSnapshot
from serving.pools import PoolView
from serving.pools.inline import InlineViewFactory
from serving.pools.request_items import (
    check_count,
    embed_items,
    resolve_levels,
    resolve_space,
    truncate_embeddings,
)
from serving.pools.slices import list_slices
from serving.pools.stored import PoolReader, retry_on_change


class QueryRunner:
    """Runs engine queries on pool views. It is thread-safe, and holds no lock while the engine runs."""

    def __init__(self, engine: EngineProtocol, reader: PoolReader) -> None:
        self._engine, self._reader = engine, reader
        self._inline_views = InlineViewFactory(engine)

    def select_items(self, request: requests.SelectNextRequest) -> tuple[responses.SelectNextResponse, int]:
        """Return the picks, and the number of labels that they were chosen from."""

        def select_from_view(view: PoolView) -> tuple[responses.SelectNextResponse, int]:
            snapshot = self._declare_classes(view.build_snapshot(request.skip, request.pending), request)
            snapshot = _apply_filter(snapshot, view, request)
            if request.count > limits.PICKS < np.count_nonzero(snapshot.is_selectable & snapshot.is_in_scope):
                raise InvalidInputError(f"count is {request.count:,}; the limit is {limits.PICKS:,}")
            resolved_request = replace(request, find=view.resolve_class_name(request.find))
            return self._engine.select(snapshot, resolved_request), len(snapshot.labels)

        return self._run_query(request, select_from_view)

    def classify_items(self, request: requests.ClassifyRequest) -> Iterator[responses.ClassifyResponse]:
        def classify_view(view: PoolView) -> Iterator[responses.ClassifyResponse]:
            snapshot = self._declare_classes(view.build_snapshot(), request)
            if request.where:
                snapshot = replace(snapshot, scope=view.match_rows((), request.where))
            return self._engine.classify(snapshot, request, partial(self._iter_queries, request, view))

        return self._run_query(request, classify_view, request.queries)

    def search_items(self, request: requests.SearchRequest) -> list[responses.Pick]:
        def search_view(view: PoolView) -> list[responses.Pick]:
            snapshot, resolved_request = _apply_filter(view.build_snapshot(), view, request), request
            if min(request.count, len(snapshot.vectors)) > limits.REQUEST_ITEMS:
                raise InvalidInputError(f"count is {request.count:,}; the limit is {limits.REQUEST_ITEMS:,}")
            if request.queries:
                ((_, embeddings),) = self._embed_queries(request, view, 1)
                resolved_request = replace(
                    request, queries=[requests.Item("query", embedding=embeddings.tobytes())]
                )
            return self._engine.search(snapshot, resolved_request)

        return self._run_query(request, search_view, request.queries)

    def review_labels(self, request: requests.ReviewLabelsRequest) -> list[responses.LabelReview]:
        def review_view(view: PoolView) -> list[responses.LabelReview]:
            reviews = self._engine.review(view.build_snapshot())
            opinions = view.read_opinions(review.id for review in reviews)
            return [
                replace(review, annotator=annotator, dissent=dissent)
                for review in reviews
                for annotator, dissent in [opinions.get(review.id, ("", {}))]
            ]

        return self._run_query(request, review_view)

    def export_classifier(self, request: requests.ExportClassifierRequest) -> bytes:
        return self._run_query(
            request,
            lambda view: self._engine.export(self._declare_classes(view.build_snapshot(), request), request),
        )

    def list_slices(self, request: requests.ListSlicesRequest) -> list[responses.Slice]:
        return retry_on_change(
            lambda: list_slices(self._engine, self._reader.create_view(request.pool), request)
        )

    def _declare_classes(self, snapshot: PoolSnapshot, request: requests.JobRequest) -> PoolSnapshot:
        """Return `snapshot` with the classes of `request`, if it has any."""
        if not (classes := parse_class_descriptions(request.classes)):
            return snapshot
        check_text_view(snapshot.vectors.space, self._engine.space)
        labelled = snapshot.list_labelled_classes()
        check_classes(sorted({*labelled, *classes}), labelled, case_sensitive=request.case_sensitive)
        return replace(snapshot, declared_classes=classes)

    def _run_query[T](
        self,
        request: requests.JobRequest,
        query: Callable[[PoolView], T],
        queries: Sequence[requests.Item] = (),
    ) -> T:
        def query_pool() -> T:
            (view := self._reader.create_view(request.pool)).check_space(self._engine.space)
            return query(view)

        if bool(request.pool) == bool(request.items):
            raise InvalidInputError("give either some items or a pool's name")
        return (
            retry_on_change(query_pool)
            if request.pool
            else query(self._inline_views.create_view(request, queries))
        )

    def _iter_queries(
        self, request: requests.ClassifyRequest, view: PoolView, batch_size: int
    ) -> Iterator[QueryBatch]:
        if request.summary_only:
            return
        if request.queries:
            yield from self._embed_queries(request, view, batch_size)
        elif request.ids:
            yield from (
                (ids, view.read_embeddings(ids)) for ids in iter_chunks(list(request.ids), batch_size)
            )
        else:
            yield from view.iter_unlabelled_batches(batch_size)

    def _embed_queries(
        self, request: requests.ClassifyRequest | requests.SearchRequest, view: PoolView, batch_size: int
    ) -> Iterator[QueryBatch]:
        items, space = request.queries, resolve_space(request.queries, request.space, self._engine.space)
        if space != view.space == space.drop_text_view():
            items, space = truncate_embeddings(items, space), view.space
        if space != view.space:
            raise InvalidInputError(
                f"query {request.queries[0].id!r} is in the space {space.name}, not {view.space.name}"
            )
        if request.pool and view.levels and request.levels not in (Levels(), view.levels):
            raise PreconditionError(f"the pool has {view.levels}, and the queries have {request.levels}")
        levels = resolve_levels(request.queries, view.levels)
        queries = embed_items(items, space, levels, self._engine).raise_on_failure()
        return zip(
            iter_chunks(queries.ids, batch_size), iter_chunks(queries.embeddings, batch_size), strict=True
        )


def _apply_filter(snapshot: PoolSnapshot, view: PoolView, request: requests.FilteredRequest) -> PoolSnapshot:
    check_count("ids", len(request.ids))
    if not (request.ids or request.where):
        return snapshot
    return replace(snapshot, scope=view.match_rows(request.ids, request.where))
