"""An engine that resolves a snapshot's scope and groups, and passes the rest to another engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sdk.api import requests, responses
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats, Indices
from sdk.core.errors import InvalidInputError
from sdk.imaging.levels import Levels
from serving.engine.groups import GroupCollapser
from serving.engine.member_predictions import expand_predictions
from serving.engine.protocol import EngineProtocol, QueryBatch, QueryReader
from serving.engine.snapshot import PoolSnapshot

# A filter may change at every call, so its landmarks come from a sample. The candidates of later rounds
# are still drawn from all of it.
_MAX_SCOPE_SCAN_COUNT = 4096


class ScopedEngine:
    """Implements `EngineProtocol`. It is thread-safe.

    `engine` sees each group as one row. For picks, it sees only the scope and the annotated rows, so its
    landmarks cover a class that exists only inside the scope. A prediction does not depend on the scope.
    """

    def __init__(self, engine: EngineProtocol) -> None:
        self.space = engine.space
        self._engine, self._collapser = engine, GroupCollapser()

    def describe(self) -> responses.Model:
        return self._engine.describe()

    def embed(
        self, items: Sequence[requests.Item], levels: Levels, space: EmbeddingSpace
    ) -> list[Floats | InvalidInputError]:
        return self._engine.embed(items, levels, space)

    def select(
        self, snapshot: PoolSnapshot, request: requests.SelectNextRequest
    ) -> responses.SelectNextResponse:
        snapshot, request = self._collapse_groups(snapshot), replace(request, ids=(), where=())
        if snapshot.scope is None:
            return self._engine.select(snapshot, request)
        if not snapshot.scope.any():
            return responses.SelectNextResponse([], [])
        # Partial answers and, for `find`, rejections teach the model from outside the scope too.
        partial_rows = np.array(
            [*(snapshot.tags or ()), *(snapshot.rejections if request.find else ())], np.int64
        )
        excluded = partial_rows[(snapshot.is_unlabelled & ~snapshot.scope)[partial_rows]]
        is_kept = snapshot.scope | ~snapshot.is_unlabelled
        is_kept[excluded] = True
        rows = np.flatnonzero(is_kept)
        vectors = snapshot.vectors.select_rows(rows)
        vectors = replace(
            vectors, fingerprint=b"scope" + vectors.fingerprint, max_scan_count=_MAX_SCOPE_SCAN_COUNT
        )
        snapshot = replace(snapshot, outside_rows=np.union1d(snapshot.outside_rows, excluded))
        selection = self._engine.select(snapshot.select_rows(rows, vectors), request)
        excluded_ids = set(snapshot.get_ids(excluded) if selection.scores else ())
        return replace(
            selection, scores=[entry for entry in selection.scores if entry.id not in excluded_ids]
        )

    def classify(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest, read_queries: QueryReader
    ) -> Iterator[responses.ClassifyResponse]:
        if snapshot.scope is None and snapshot.groups is None:
            return self._engine.classify(snapshot, request, read_queries)
        unscoped, request = replace(snapshot, scope=None), replace(request, where=())
        if request.queries or request.summary_only:
            return self._engine.classify(self._collapse_groups(unscoped), request, read_queries)
        if request.ids:
            rows = snapshot.get_rows(request.ids)
        else:
            rows = np.setdiff1d(
                np.flatnonzero(snapshot.is_unlabelled), snapshot.outside_rows, assume_unique=True
            )
        rows = rows[snapshot.is_in_scope[rows]]
        if snapshot.groups is None:
            return self._classify_rows(unscoped, request, rows)
        grouped = self._collapser.collapse_groups(unscoped)
        groups = np.unique(grouped.member_groups[rows])
        replies = list(self._classify_rows(grouped.snapshot, request, groups))
        if not request.ids and snapshot.scope is None:  # the estimate of the whole pool, as picks have
            summary_request = replace(request, summary_only=True, prototypes=False)
            (summary,) = self._engine.classify(grouped.snapshot, summary_request, lambda _batch_size: ())
            replies[0] = replace(replies[0], estimated_accuracy=summary.estimated_accuracy)
        return expand_predictions(snapshot, grouped, rows, groups, replies)

    def search(self, snapshot: PoolSnapshot, request: requests.SearchRequest) -> list[responses.Pick]:
        return self._engine.search(replace(snapshot, groups=None), request)

    def review(self, snapshot: PoolSnapshot) -> list[responses.LabelReview]:
        return self._engine.review(self._collapse_groups(snapshot))

    def export(self, snapshot: PoolSnapshot, request: requests.ExportClassifierRequest) -> bytes:
        return self._engine.export(self._collapse_groups(snapshot), request)

    def _collapse_groups(self, snapshot: PoolSnapshot) -> PoolSnapshot:
        return snapshot if snapshot.groups is None else self._collapser.collapse_groups(snapshot).snapshot

    def _classify_rows(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest, rows: Indices
    ) -> Iterator[responses.ClassifyResponse]:
        ids = snapshot.get_ids(rows)

        def read_queries(batch_size: int) -> Iterator[QueryBatch]:
            for index, (_, embeddings) in enumerate(snapshot.vectors.iter_batches(rows, batch_size)):
                yield ids[index * batch_size : (index + 1) * batch_size], embeddings

        replies = self._engine.classify(
            snapshot, replace(request, ids=ids, summary_only=not ids), read_queries
        )
        # Reading every row before this returns lets the caller retry if one was removed.
        return iter([reply if ids else replace(reply, estimated_accuracy=None) for reply in replies])
