"""Predictions and label reviews of a multi-label snapshot."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from sdk.api import requests
from sdk.api.responses import ClassifyResponse, LabelReview
from sdk.api.tag_answers import parse_tag_answer
from sdk.core.arrays import Floats
from sdk.core.labels import TAG_THRESHOLD, join_tags
from serving.engine.protocol import QueryBatch, QueryReader
from serving.engine.tags.model import BATCH_SIZE, FittedTags
from serving.engine.tags.support import encode_answers

_ERROR_RATE = 0.02  # the prior probability that a person's decision about one tag is wrong


def classify_tags(
    model: FittedTags, request: requests.ClassifyRequest, read_queries: QueryReader
) -> Iterator[ClassifyResponse]:
    """Return a reply for each batch, or one without ids. A partial answer overrides the model."""
    answers, pool_accuracy = _get_partial_answers(model, request), model.estimate_accuracy()

    def create_reply(ids: list[str], probabilities: Floats) -> ClassifyResponse:
        zeros = np.zeros(len(ids), np.float32)
        reply = ClassifyResponse(
            ids, [], zeros, zeros, probabilities, model.tags, pool_accuracy, [], multi_label=True
        )
        return apply_answers(reply, {index: answers[i] for index, i in enumerate(ids) if i in answers})

    def predict_batch(batch: QueryBatch) -> ClassifyResponse:
        return create_reply(batch[0], model.predict(batch[1]))

    def iter_replies() -> Iterator[ClassifyResponse]:
        replies: Iterable[ClassifyResponse] = map(predict_batch, read_queries(BATCH_SIZE))
        if len(model.support.rows) and (request.queries or request.ids) and (replies := list(replies)):
            accuracy = float(
                np.concatenate([reply.compute_expected_accuracies() for reply in replies]).mean()
            )
            replies = [replace(reply, estimated_accuracy=accuracy) for reply in replies]
        remaining = iter(replies)
        yield next(remaining, None) or create_reply([], np.empty((0, len(model.tags)), np.float32))
        yield from remaining

    return iter_replies()


def apply_answers(reply: ClassifyResponse, answers: Mapping[int, requests.TagAnswer]) -> ClassifyResponse:
    """Return `reply` with the decisions of `answers`, by index, and the labels that then follow."""
    probabilities, indices = reply.probabilities.copy(), list(answers)
    is_present, is_known = encode_answers(list(answers.values()), reply.classes)
    probabilities[indices] = np.where(is_known, is_present, probabilities[indices])
    reply = replace(reply, probabilities=probabilities)
    confidence = np.maximum(probabilities, 1 - probabilities).prod(1)
    return replace(reply, labels=list(map(join_tags, reply.get_label_lists())), confidence=confidence)


def review_tags(model: FittedTags) -> list[LabelReview]:
    """Return each answered row's most doubtful decision, in descending order of doubt."""
    support, probabilities = model.support, model.predict_left_out()
    agreement = np.where(support.is_present, probabilities, 1 - probabilities)
    error = _ERROR_RATE * (1 - agreement)
    doubts = np.where(support.is_known, error / (error + (1 - _ERROR_RATE) * agreement), -1)
    reviews = []
    for index, item_id in enumerate(model.snapshot.get_ids(support.rows)):
        column, suggested = int(doubts[index].argmax()), support.is_present[index].copy()
        suggested[column] = probabilities[index, column] >= TAG_THRESHOLD
        label, suggestion = (
            join_tags(compress(model.tags, row)) for row in (support.is_present[index], suggested)
        )
        reviews.append(
            LabelReview(item_id, label, float(doubts[index, column]), suggestion, tag=model.tags[column])
        )
    return sorted(reviews, key=lambda review: -review.doubt)


def _get_partial_answers(
    model: FittedTags, request: requests.ClassifyRequest
) -> dict[str, requests.TagAnswer]:
    """Return the answers of `request.queries`, whose ids are not the pool's, or else the snapshot's."""
    if request.queries or request.summary_only:
        return {query.id: parse_tag_answer(query.id, query.tags) for query in request.queries if query.tags}
    answers = {row: answer for row, answer in (model.snapshot.tags or {}).items() if not answer.is_complete}
    return dict(zip(model.snapshot.get_ids(np.fromiter(answers, np.int64)), answers.values(), strict=True))
