"""A pool's labels and predictions as rows, with their provenance and metadata."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain

from sdk.client import Audit, Label, Pool, PoolItem, Prediction
from sdk.client.metadata import Where
from sdk.core.errors import PreconditionError
from sdk.core.labels import BULK, GUESSED
from serving.formats.schema import (
    BULK_SOURCE,
    HINT,
    HINT_SCORE,
    MODEL_SOURCE,
    PERSON_SOURCE,
    ResultRow,
    TagResult,
)
from serving.formats.tags import NO_TAGS, format_tags, split_tags

_ROWS_PER_LISTING = 10_000
_DECIMAL_COUNT = 4


def iter_result_rows(
    pool: Pool,
    *,
    head: str = "default",
    balanced: bool = False,
    threshold: float = 0,
    audited: bool = False,
    where: Where | None = None,
) -> Iterator[ResultRow]:
    """Return a row for each item that matches `where`: first the labels, then the predictions as they arrive.

    The labels are those of the open audit if `audited` is set, or if that audit has draws and `head` and
    `balanced` are the defaults. A guess with a confidence below `threshold` gets an empty label. In a pool
    with no class, the hints are the guesses. An invalid request raises its error before any row is returned.
    """
    description = pool.describe()
    audit = _select_audit(pool, is_required=audited, is_default_model=head == "default" and not balanced)
    tags = list(description.classes) if description.multi_label else None
    if HINT in description.metadata_keys and not description.classes:
        rows = _create_hint_rows(pool.list_items(where=where), threshold, multi_label=description.multi_label)
    else:
        rows = _iter_rows(pool, audit, tags, where, threshold, head=head, balanced=balanced)
    return _add_metadata(rows, pool, description.metadata_keys) if description.metadata_keys else rows


def create_label_row(label: Label | PoolItem, tags: Collection[str] | None = None) -> ResultRow:
    """Return the row of a whole answer. In a multi-label pool, `tags` are those that get a probability."""
    cell, result = label.label, None
    if tags is not None:
        cell, result = (
            format_tags(label.labels),
            TagResult(label.labels, {t: int(t in label.labels) for t in tags}),
        )
    if label.method == BULK and not label.verified:
        return ResultRow(label.id, cell, 1.0, BULK_SOURCE, 0.0, cell or NO_TAGS, tags=result)
    return ResultRow(label.id, cell, 1.0, PERSON_SOURCE, 0.0, "", label.verified, tags=result)


def _iter_rows(
    pool: Pool,
    audit: Audit | None,
    tags: Sequence[str] | None,
    where: Where | None,
    threshold: float,
    *,
    head: str,
    balanced: bool,
) -> Iterator[ResultRow]:
    audit_results = {result.id: result for result in audit.each_result()} if audit else {}
    annotated = {item.id: item for item in pool.list_items(where=where, changed_after=0)}
    outside_ids = {item.id for item in annotated.values() if item.outside}
    labelled = [item for item in annotated.values() if item.is_complete and not item.outside]
    # An unverified label that was given after the freeze does not replace the audited result.
    superseded_ids = {
        item.id
        for item in labelled
        if not item.verified and audit_results.get(item.id, item).label != item.label
    }
    parts = pool.classify_in_parts(head=head, balanced=balanced, where=where)
    predictions = chain(
        pool.classify(ids=sorted(superseded_ids), head=head, balanced=balanced) if superseded_ids else (),
        next(parts),
        chain.from_iterable(parts),
    )

    def create_row(prediction: Prediction) -> ResultRow:
        result = audit_results.get(prediction.id)
        if result and result.method != GUESSED:
            return create_label_row(result, tags)
        if tags is None:
            return _create_guess_row(prediction, (result or prediction).label, threshold)
        labels, probabilities = (result or prediction).labels, prediction.probabilities
        confidence = prediction.confidence
        if {*labels} != {*prediction.labels}:
            confidence = math.prod(p if tag in labels else 1 - p for tag, p in probabilities.items())
        rounded = {tag: round(probabilities.get(tag, 0), _DECIMAL_COUNT) for tag in tags}
        return _create_tag_guess_row(
            prediction.id, TagResult(labels, rounded), confidence, threshold, annotated.get(prediction.id)
        )

    return chain(
        (create_label_row(item, tags) for item in labelled if item.id not in superseded_ids),
        (create_row(prediction) for prediction in predictions if prediction.id not in outside_ids),
    )


def _select_audit(pool: Pool, *, is_required: bool, is_default_model: bool) -> Audit | None:
    """Return the audit whose frozen results replace the current predictions, or None."""
    audit = pool.find_audit()
    if is_required and not audit:
        raise PreconditionError("the job has no audit, so it has no audited results")
    is_used = audit and (is_required or (is_default_model and audit.status(by_class=False).drawn))
    return audit if is_used else None


def _create_guess_row(prediction: Prediction, label: str, threshold: float) -> ResultRow:
    """Return the row of the guess `label`, with the confidence that `prediction` has in that class."""
    confidence = prediction.confidence
    if label != prediction.label:
        probabilities = prediction.probabilities
        top_probability = probabilities.get(prediction.label)
        confidence *= probabilities.get(label, 0) / top_probability if top_probability else 0
    guess, novelty = label if confidence >= threshold else "", round(prediction.novelty, _DECIMAL_COUNT)
    return ResultRow(prediction.id, guess, round(confidence, _DECIMAL_COUNT), MODEL_SOURCE, novelty, guess)


def _create_tag_guess_row(
    item_id: str, result: TagResult, confidence: float, threshold: float, item: PoolItem | None = None
) -> ResultRow:
    """Return the row of the guessed tags in `result`, with the partial answer that `item` may have."""
    if item and not item.is_complete:
        result = result._replace(present=item.labels, absent=item.rejected)
    cell = format_tags(result.labels or ())
    row = ResultRow(
        item_id, cell, round(confidence, _DECIMAL_COUNT), MODEL_SOURCE, 0.0, cell or NO_TAGS, tags=result
    )
    return (
        row
        if confidence >= threshold
        else row._replace(label="", model_guess="", tags=result._replace(labels=None))
    )


def _create_hint_rows(
    items: Sequence[PoolItem], threshold: float, *, multi_label: bool
) -> Iterator[ResultRow]:
    """Yield each item's hint as its guess. The confidence is the other model's, or 0 if it gave none."""
    hints = {item.id: str(item.metadata.get(HINT, "")) for item in items}
    tags = sorted({tag for hint in hints.values() for tag in split_tags(hint)}) if multi_label else []
    for item in (item for item in items if not item.outside):
        score, hint = item.metadata.get(HINT_SCORE), hints[item.id]
        confidence = float(score) if isinstance(score, int | float) else 0.0
        if multi_label:
            labels = split_tags(hint)
            result = TagResult(labels, {tag: confidence * (tag in labels) for tag in tags})
            yield _create_tag_guess_row(item.id, result, confidence, threshold if hint else math.inf)
        else:
            guess = hint if confidence >= threshold else ""
            yield ResultRow(item.id, guess, confidence, MODEL_SOURCE, 0.0, guess)


def _add_metadata(rows: Iterable[ResultRow], pool: Pool, keys: Sequence[str]) -> Iterator[ResultRow]:
    missing: Mapping[str, None] = dict.fromkeys(keys)
    for batch in batched(rows, _ROWS_PER_LISTING, strict=False):
        metadata = {item.id: item.metadata for item in pool.list_items(ids=[row.id for row in batch])}
        yield from (row._replace(metadata={**missing, **metadata.get(row.id, {})}) for row in batch)
