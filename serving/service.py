"""The implementation of `Api`, which gRPC, `LocalClient` and the command line all call."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from sdk.api import requests, responses
from sdk.api.shared_images import resolve_shared_images
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import flatten_views
from sdk.core.errors import InvalidInputError
from sdk.core.labels import normalize_label, parse_phrase
from sdk.core.metadata import MetadataValue
from serving.annotations.log import AnnotationLog, require_items
from serving.annotations.tag_log import TagLog, enable_multi_label
from serving.audit.auditor import Auditor
from serving.engine.protocol import EngineProtocol, check_text_view
from serving.engine.scoped_engine import ScopedEngine
from serving.pools import ingestion, listing
from serving.pools.metadata import write_group_key, write_metadata
from serving.pools.queries import QueryRunner
from serving.pools.request_items import (
    check_count,
    check_ids,
    check_text,
    embed_items,
    resolve_levels,
    resolve_space,
)
from serving.pools.reservations import reserve_items, select_and_reserve
from serving.pools.stored import PoolReader
from serving.storage.store import PoolStore
from serving.storage.tables import Tables


class Service:
    """Implements `sdk.api.Api`. Thread-safe."""

    def __init__(self, engine: EngineProtocol, store: PoolStore) -> None:
        engine = ScopedEngine(engine)
        self._engine, self._store, self._reader = engine, store, PoolReader(store)
        self._queries = QueryRunner(engine, self._reader)
        self._auditor = Auditor(engine, self._reader)
        # Each pool's latest estimate. Its next label stores it, so that a query writes nothing.
        self._unsaved_estimates: dict[str, responses.AccuracyEstimate] = {}

    @property
    def space(self) -> EmbeddingSpace:
        return self._engine.space

    def close(self) -> None:
        self._store.close()

    # Queries, on inline items or on a pool

    def select_next(self, request: requests.SelectNextRequest) -> responses.SelectNextResponse:
        def select() -> responses.SelectNextResponse:
            selection, label_count = self._queries.select_items(request)
            if (
                request.pool
                and selection.estimated_accuracy is not None
                and not (request.ids or request.where)
            ):
                self._unsaved_estimates[request.pool] = responses.AccuracyEstimate(
                    label_count, selection.estimated_accuracy
                )
            return selection

        _check_reservation(request.count, request.reserve_seconds, request.holder)
        _check_request_id(request.request_id)
        check_count("ids to skip or wait for", len(request.skip) + len(request.pending))
        if request.reserve_seconds and not request.pool:
            raise InvalidInputError("reserve_seconds needs a pool; with inline items, pass `pending`")
        return select_and_reserve(self._store, request, select) if request.reserve_seconds else select()

    def classify(self, request: requests.ClassifyRequest) -> responses.ClassifyResponse:
        parts, count = [], 0
        for part in self.stream_classify(request):
            parts.append(part)
            if (count := count + len(part.ids)) > limits.REQUEST_ITEMS:
                raise InvalidInputError(f"over {limits.REQUEST_ITEMS:,} predictions need StreamClassify")
        return responses.ClassifyResponse.concatenate(parts)

    def stream_classify(self, request: requests.ClassifyRequest) -> Iterator[responses.ClassifyResponse]:
        check_ids(request.queries)
        check_count("ids", len(request.ids))
        if request.queries and (request.ids or request.where):
            raise InvalidInputError(f"give queries or {'ids' if request.ids else 'where'}, not both")
        yield from self._queries.classify_items(
            replace(request, queries=resolve_shared_images(request.queries))
        )

    def search(self, request: requests.SearchRequest) -> responses.SearchResponse:
        request = replace(
            request, text=parse_phrase(request.text), queries=resolve_shared_images(request.queries)
        )
        if bool(request.text) + len(request.queries) != 1:
            raise InvalidInputError("give either a phrase or one image to search for")
        if request.count < 1:
            raise InvalidInputError("count must be at least 1")
        return responses.SearchResponse(self._queries.search_items(request))

    def review_labels(self, request: requests.ReviewLabelsRequest) -> responses.ReviewLabelsResponse:
        return responses.ReviewLabelsResponse(self._queries.review_labels(request))

    def export_classifier(
        self, request: requests.ExportClassifierRequest
    ) -> responses.ExportClassifierResponse:
        return responses.ExportClassifierResponse(self._queries.export_classifier(request))

    # The model

    def embed(self, request: requests.EmbedRequest) -> responses.EmbedResponse:
        check_ids(request.items)
        items = resolve_shared_images(request.items)
        if other := next((item for item in items if item.image is None), None):
            raise InvalidInputError(f"item {other.id!r}: Embed takes images")
        space = resolve_space(items, request.space, self.space)
        result = embed_items(items, space, levels := resolve_levels(items, request.levels), self._engine)
        embeddings = flatten_views(
            (result if request.skip_unreadable else result.raise_on_failure()).embeddings
        )
        rows, readable_ids = [row.tobytes() for row in embeddings], set(result.ids)
        digests = [item.digest for item in items if item.id in readable_ids]
        return responses.EmbedResponse(rows, space.name, result.failures, digests, levels)

    def get_model(self, _request: requests.GetModelRequest) -> responses.Model:
        return self._engine.describe()

    # Annotations

    def set_labels(self, request: requests.SetLabelsRequest) -> responses.PoolDescription:
        check_count("labels", len(request.labels) + len(request.tags))
        check_text("the source", request.source, limits.ID_LENGTH)
        check_text("the source digest", request.source_digest, limits.ID_LENGTH)

        def write_labels(tables: Tables) -> list[str]:
            if estimate := self._unsaved_estimates.pop(request.pool, None):
                tables.pool.add_estimate(estimate)
            return _open_log(tables, request, multi_label=request.multi_label).set_labels(request)

        return self._run_idempotent_write(request, write_labels)

    def reject_labels(self, request: requests.RejectLabelsRequest) -> responses.PoolDescription:
        check_count("labels", len(request.labels))
        return self._run_idempotent_write(
            request,
            lambda tables: _open_log(tables, request, multi_label=request.multi_label).reject_labels(request),
        )

    def set_classes(self, request: requests.SetClassesRequest) -> responses.PoolDescription:
        def write_classes(tables: Tables) -> None:
            if request.classes:
                check_text_view(tables.pool.read_record().space, self.space)
            _open_log(tables, request, multi_label=request.multi_label).set_classes(request)

        return self._run_idempotent_write(request, write_classes, create_in=self.space)

    def rename_label(self, request: requests.RenameLabelRequest) -> responses.PoolDescription:
        return self._run_idempotent_write(
            request, lambda tables: _open_log(tables, request).rename_class(request)
        )

    def remove_class(self, request: requests.RemoveClassRequest) -> responses.PoolDescription:
        return self._run_idempotent_write(
            request, lambda tables: _open_log(tables, request).remove_class(request)
        )

    def skip_images(self, request: requests.SkipImagesRequest) -> responses.PoolDescription:
        check_count("ids", len(request.ids))
        check_text("the source", request.source, limits.ID_LENGTH)
        return self._run_idempotent_write(
            request, lambda tables: _open_log(tables, request).skip_items(request)
        )

    def undo(self, request: requests.UndoRequest) -> responses.RevokedStep:
        _check_request_id(request.request_id)
        with self._store.write(request.pool) as tables:
            if not tables.pool.claim_request(request.request_id):
                stored = tables.pool.find_reply(request.request_id, responses.RevokedStep)
                return stored or responses.RevokedStep("", [])
            tables.pool.save_reply(
                request.request_id, revoked := _open_log(tables, request).revoke_latest_step()
            )
            return revoked

    # Pools

    def add_images(self, request: requests.AddImagesRequest) -> responses.AddImagesResponse:
        _check_request_id(request.request_id)
        return ingestion.add_images(self._store, self._engine, request)

    def set_metadata(self, request: requests.SetMetadataRequest) -> responses.PoolDescription:
        check_count("items", len(request.items))
        metadata = defaultdict[str, dict[str, MetadataValue]](dict)
        for item in request.items:
            metadata[item.id].update(item.values)
        return self._run_idempotent_write(request, lambda tables: write_metadata(tables, metadata))

    def configure_pool(self, request: requests.ConfigurePoolRequest) -> responses.PoolDescription:
        def write_settings(tables: Tables) -> None:
            if request.multi_label:
                enable_multi_label(tables)
            if request.group_key is not None:
                write_group_key(tables, request.group_key)

        return self._run_idempotent_write(request, write_settings, create_in=self.space)

    def reserve_images(self, request: requests.ReserveImagesRequest) -> responses.PoolDescription:
        check_count("ids", len(request.ids))
        _check_reservation(1, request.seconds, request.holder)
        return self._run_idempotent_write(request, lambda tables: reserve_items(tables, request))

    def remove_images(self, request: requests.RemoveImagesRequest) -> responses.PoolDescription:
        def remove_items(tables: Tables) -> None:
            items = list(require_items(tables, request.ids).values())
            ingestion.remove_items(tables, items, force=request.force)
            ingestion.finish_migration(tables, self.space)

        check_count("ids", len(request.ids))
        return self._run_idempotent_write(request, remove_items)

    def list_labels(self, request: requests.ListLabelsRequest) -> responses.LabelPage:
        return listing.list_labels(self._store, request)

    def list_items(self, request: requests.ListItemsRequest) -> responses.ItemPage:
        check_count("ids", len(request.ids))
        return listing.list_items(self._reader, request)

    def list_slices(self, request: requests.ListSlicesRequest) -> responses.ListSlicesResponse:
        return responses.ListSlicesResponse(self._queries.list_slices(request))

    def get_pool(self, request: requests.GetPoolRequest) -> responses.PoolDescription:
        with self._store.read(request.pool) as tables:
            return listing.describe_pool(tables, in_detail=True)

    def list_pools(self, _request: requests.ListPoolsRequest) -> responses.ListPoolsResponse:
        return responses.ListPoolsResponse(
            sorted(self._store.map_pools(listing.describe_pool), key=lambda pool: pool.name)
        )

    def delete_pool(self, request: requests.DeletePoolRequest) -> responses.DeletePoolResponse:
        self._store.delete_pool(request.pool, request.request_id, force=request.force)
        self._unsaved_estimates.pop(request.pool, None)
        return responses.DeletePoolResponse()

    # Audits

    def open_audit(self, request: requests.OpenAuditRequest) -> responses.OpenAuditResponse:
        _check_request_id(request.request_id)
        return responses.OpenAuditResponse(self._auditor.open_audit(request))

    def draw_audit(self, request: requests.DrawAuditRequest) -> responses.DrawAuditResponse:
        _check_reservation(request.count, request.reserve_seconds, request.holder)
        _check_request_id(request.request_id)
        check_count("draws", request.count)
        return responses.DrawAuditResponse(self._auditor.draw_items(request))

    def get_audit(self, request: requests.GetAuditRequest) -> responses.AuditStatus:
        return self._auditor.read_status(request)

    def list_audit_results(self, request: requests.ListAuditResultsRequest) -> responses.LabelPage:
        return self._auditor.list_results(request)

    def _run_idempotent_write(
        self,
        request: requests.WriteRequest,
        write: Callable[[Tables], list[str] | None],
        create_in: EmbeddingSpace | None = None,
    ) -> responses.PoolDescription:
        """Run `write` in a transaction, unless the request is a retry. It returns its conflicting ids."""
        _check_request_id(request.request_id)
        with self._store.write(request.pool, create_in=create_in) as tables:
            if not tables.pool.claim_request(request.request_id):
                conflicts = tables.pool.find_reply(request.request_id, list[str])
            elif conflicts := write(tables):
                tables.pool.save_reply(request.request_id, conflicts)
            labelled_ids = request.labels if isinstance(request, requests.SetLabelsRequest) else ()
            disagreements = listing.list_disagreements(tables, labelled_ids) if labelled_ids else []
            return replace(
                listing.describe_pool(tables), conflicts=conflicts or [], disagreements=disagreements
            )


def _open_log(
    tables: Tables, request: requests.AnnotationRequest, *, multi_label: bool = False
) -> AnnotationLog:
    """Return the log of the pool's kind, after making the pool `multi_label` if that is set."""
    if multi_label:
        enable_multi_label(tables)
    log_type = TagLog if tables.pool.read_record().multi_label else AnnotationLog
    annotator = normalize_label(check_text("the annotator", request.annotator, limits.LABEL_LENGTH))
    return log_type(tables, annotator, check_text("client_id", request.client_id, limits.LABEL_LENGTH))


def _check_request_id(request_id: str) -> None:
    check_text("request_id", request_id, limits.ID_LENGTH)


def _check_reservation(count: int, reserve_seconds: float, holder: str) -> None:
    check_text("holder", holder, limits.LABEL_LENGTH)
    if count < 1:
        raise InvalidInputError("count must be at least 1")
    if not 0 <= reserve_seconds < math.inf:
        raise InvalidInputError("reserve_seconds must be a finite number of at least 0")
