"""Creation of a stratum, which is a shuffled snapshot of some items' current results."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from sdk.api import requests, responses
from sdk.core.arrays import Floats, Indices, iter_chunks
from serving.engine.protocol import EngineProtocol
from serving.pools.stored import ITEMS_PER_READ, StoredView
from serving.storage.audit_tables import Stratum

# Risks affect only the estimate and the forecast, never a bound.
_MIN_RISK = 1e-5  # with one class, every probability is 1
_UNVERIFIED_LABEL_RISK = 0.03  # a prior: about the label error rate of published data sets


def freeze_stratum(engine: EngineProtocol, view: StoredView, indices: Indices) -> Stratum:
    """Return the items at `indices` in a random order, each with its label or else its prediction."""
    items, classes = view.state.items, view.state.classes
    class_ids, ids_by_tags = np.where(items.is_labelled, items.class_ids, 0), dict[tuple[int, ...], int]()

    def get_tag_set_id(tags: Iterable[int]) -> int:
        return ids_by_tags.setdefault(tuple(sorted(tags)), len(ids_by_tags) + 1)

    def get_result_ids(reply: responses.ClassifyResponse) -> list[int]:
        ids = {name: classes.find_id(name) or 0 for name in ("", *reply.classes)}
        if reply.multi_label:
            return [get_tag_set_id(map(ids.__getitem__, tags)) for tags in reply.get_label_lists()]
        return [ids[label] for label in reply.labels]

    if view.state.record.multi_label:
        answered = indices[items.is_labelled[indices]]
        class_ids[answered] = [
            get_tag_set_id(items.tags.get(row, ())) for row in items.rows[answered].tolist()
        ]
    risks = np.full(len(class_ids), _UNVERIFIED_LABEL_RISK, np.float32)
    if len(unlabelled := indices[class_ids[indices] == 0]):
        predicted, predicted_ids, predicted_risks = _predict_items(engine, view, unlabelled, get_result_ids)
        class_ids[predicted], risks[predicted] = predicted_ids, predicted_risks
    # Seeded by the OS, so that no caller controls the order.
    order = np.random.default_rng().permutation(indices)
    tag_count = len(set[int]().union(*ids_by_tags, *items.tags.values()))
    return Stratum(
        items.revision, items.rows[order], class_ids[order], risks[order], list(ids_by_tags), tag_count
    )


def _predict_items(
    engine: EngineProtocol,
    view: StoredView,
    indices: Indices,
    get_result_ids: Callable[[responses.ClassifyResponse], list[int]],
) -> tuple[Indices, Indices, Floats]:
    """Return the indices that were predicted, their class ids, and their risks.

    The risks are scaled to the pool's estimated accuracy, which also allows for classes with no label.
    """
    view.check_space(engine.space)
    index_by_id = dict[str, int]()
    for batch in iter_chunks(indices, ITEMS_PER_READ):  # one large update would hold the GIL against saves
        index_by_id.update(zip(view.read_ids(view.state.items.rows[batch]), batch.tolist(), strict=True))
    request = requests.ClassifyRequest(pool=view.name)
    parts, accuracy = [], 1.0
    for part in engine.classify(view.build_snapshot(), request, partial(view.iter_batches, indices)):
        accuracies = (
            part.compute_expected_accuracies() if part.multi_label else part.probabilities.max(1, initial=0)
        )
        parts.append(
            (
                np.array([index_by_id.get(item_id, -1) for item_id in part.ids], np.int64),
                np.array(get_result_ids(part), np.int64),
                1 - accuracies + _MIN_RISK,
            )
        )
        accuracy = 1 if part.estimated_accuracy is None else part.estimated_accuracy
    predicted, predicted_ids, risks = map(np.concatenate, zip(*parts, strict=True))
    risks *= (1 - accuracy) * len(risks) / max(float(risks.sum()), _MIN_RISK)
    is_requested = predicted >= 0  # a remote engine predicts every unlabelled item
    return predicted[is_requested], predicted_ids[is_requested], risks[is_requested].clip(max=1)
