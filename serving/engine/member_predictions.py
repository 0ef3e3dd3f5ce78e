"""Expansion of groups' predictions to their members."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sdk.api.responses import ClassifyResponse
from sdk.core.arrays import Indices, iter_chunks
from serving.engine.groups import GroupedSnapshot
from serving.engine.snapshot import SCAN_BATCH_SIZE, PoolSnapshot
from serving.engine.tags.replies import apply_answers


def expand_predictions(
    snapshot: PoolSnapshot,
    grouped: GroupedSnapshot,
    rows: Indices,
    groups: Indices,
    replies: Sequence[ClassifyResponse],
) -> Iterator[ClassifyResponse]:
    """Return the predictions for the `rows` of `snapshot`, given the `replies` for their sorted `groups`."""
    if not len(rows):
        return iter(replies)
    ids, merged = snapshot.get_ids(rows), ClassifyResponse.concatenate(replies)
    if snapshot.tags is not None:
        merged = _add_tags(merged, snapshot.list_labelled_classes())

    def expand_batch(positions: Indices) -> ClassifyResponse:
        batch = rows[positions]
        member_groups = grouped.member_groups[batch]
        indices = np.searchsorted(groups, member_groups)
        reply = replace(
            merged,
            ids=[ids[position] for position in positions.tolist()],
            labels=[merged.labels[index] for index in indices.tolist()],
            confidence=merged.confidence[indices],
            novelty=merged.novelty[indices],
            probabilities=merged.probabilities[indices],
            prototypes=[] if positions[0] else merged.prototypes,
        )
        unlabelled = np.flatnonzero(snapshot.is_unlabelled[batch])
        members = list(
            zip(
                unlabelled.tolist(),
                batch[unlabelled].tolist(),
                member_groups[unlabelled].tolist(),
                strict=True,
            )
        )
        if snapshot.tags is None:
            for index, row, group in members:
                if label := grouped.snapshot.labels.get(group):
                    _inherit_label(reply, index, label, snapshot.rejections.get(row, frozenset()))
            return reply
        group_tags = grouped.snapshot.tags or {}
        reply = apply_answers(reply, {i: group_tags[group] for i, _, group in members if group in group_tags})
        return apply_answers(reply, {i: snapshot.tags[row] for i, row, _ in members if row in snapshot.tags})

    return map(expand_batch, iter_chunks(np.arange(len(rows)), SCAN_BATCH_SIZE))


def _add_tags(reply: ClassifyResponse, tags: set[str]) -> ClassifyResponse:
    """Return `reply` with a column of zeros for each of `tags` that is in no group's answer."""
    columns = {tag: column for column, tag in enumerate(sorted(tags.union(reply.classes)))}
    probabilities = np.zeros((len(reply.ids), len(columns)), np.float32)
    probabilities[:, [columns[tag] for tag in reply.classes]] = reply.probabilities
    return replace(reply, classes=list(columns), probabilities=probabilities)


def _inherit_label(reply: ClassifyResponse, index: int, label: str, rejected: frozenset[str]) -> None:
    """Predict the group's `label` for an unlabelled member, or the best other class if it is `rejected`."""
    probabilities = reply.probabilities[index]
    if label in rejected:
        probabilities[:] = probabilities.clip(1e-30) * [name not in rejected for name in reply.classes]
        probabilities /= probabilities.sum() or 1
    else:
        probabilities[:] = [name == label for name in reply.classes]
        reply.novelty[index] = 0
    reply.labels[index] = reply.classes[probabilities.argmax()] if probabilities.any() else ""
    reply.confidence[index] = probabilities.max() * (1 - reply.novelty[index])
