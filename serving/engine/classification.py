"""Classification of a request's queries, in batches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from sdk.api import requests, responses
from sdk.core.arrays import Floats
from sdk.core.labels import parse_class_name
from serving.engine.accuracy import ARRIVAL_SAMPLE_SIZE, estimate_pool_accuracy, estimate_query_accuracy
from serving.engine.fitted_head import FittedHead
from serving.engine.head_outputs import HeadOutputs
from serving.engine.protocol import QueryBatch, QueryReader
from serving.engine.snapshot import PoolSnapshot


def classify_queries(
    head: FittedHead, request: requests.ClassifyRequest, read_queries: QueryReader, prototypes: list[bytes]
) -> Iterator[responses.ClassifyResponse]:
    """Return one reply for each batch, with `prototypes` in the first, or one without ids for no batch."""
    rejections, new_ids = _get_rejections_by_id(head.snapshot, request), _get_new_ids(head.snapshot, request)
    pool_accuracy = estimate_pool_accuracy(head)
    sampled_ids, new_sample = set(new_ids[:: 1 + len(new_ids) // ARRIVAL_SAMPLE_SIZE]), list[Floats]()

    def predict_batch(batch: QueryBatch) -> tuple[list[str], HeadOutputs]:
        ids, embeddings = batch
        new_sample.extend(embeddings[[item_id in sampled_ids for item_id in ids]])
        return ids, head.predict(embeddings, [rejections.get(item_id, ()) for item_id in ids])

    def iter_replies() -> Iterator[responses.ClassifyResponse]:
        batches: Iterable[tuple[list[str], HeadOutputs]] = map(predict_batch, read_queries(head.batch_size))
        accuracy = pool_accuracy
        if head.snapshot.labels and (request.queries or request.ids) and (batches := list(batches)):
            new_id_set = set(new_ids)
            is_new = np.array([item_id in new_id_set for ids, _ in batches for item_id in ids])
            accuracy = estimate_query_accuracy(head, [outputs for _, outputs in batches], is_new, new_sample)
        yield from _format_replies(head.classes, batches, accuracy, prototypes)

    return iter_replies()


def _format_replies(
    classes: list[str],
    batches: Iterable[tuple[list[str], HeadOutputs]],
    accuracy: float | None,
    prototypes: list[bytes],
) -> Iterator[responses.ClassifyResponse]:
    """Yield `batches` as replies, with the probability columns sorted by class name."""
    columns = sorted(range(len(classes)), key=classes.__getitem__)
    empty = np.empty(0, np.float32)
    summary = responses.ClassifyResponse(
        [], [], empty, empty, empty.reshape(0, len(classes)), sorted(classes), accuracy, prototypes
    )
    reply = None
    for ids, outputs in batches:
        # The probabilities of a query are all 0 only if every class is rejected.
        best = np.where(outputs.probabilities.any(1), outputs.probabilities.argmax(1), -1)
        reply = replace(
            summary,
            ids=ids,
            labels=[classes[index] if index >= 0 else "" for index in best.tolist()],
            confidence=outputs.confidence,
            novelty=outputs.novelty,
            probabilities=outputs.probabilities[:, columns],
            prototypes=[] if reply else prototypes,
        )
        yield reply
    if reply is None:
        yield summary


def _get_rejections_by_id(
    snapshot: PoolSnapshot, request: requests.ClassifyRequest
) -> Mapping[str, frozenset[str]]:
    """Return the rejections of `request.queries`, whose ids are not the pool's, or else the snapshot's."""
    if request.summary_only:
        return {}
    if request.queries:
        return {query.id: frozenset(map(parse_class_name, query.rejected)) for query in request.queries}
    rows = snapshot.rejected_rows
    return dict(zip(snapshot.get_ids(rows), (snapshot.rejections[row] for row in rows.tolist()), strict=True))


def _get_new_ids(snapshot: PoolSnapshot, request: requests.ClassifyRequest) -> list[str]:
    """Return the ids in `request.queries` or `request.ids` that arrived after the last label."""
    if not request.ids:
        return [query.id for query in request.queries if query.is_new]
    new_ids = set(snapshot.get_ids(np.flatnonzero(snapshot.is_new)))
    return [item_id for item_id in request.ids if item_id in new_ids]
