"""A stored pool's progress for each value of a metadata key."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import numpy as np

from sdk.api import requests, responses
from sdk.core.arrays import Indices
from serving.engine.protocol import EngineProtocol
from serving.pools.stored import StoredView
from serving.storage.item_tables import ItemFlag

# Each slice's estimate is from a sample, and many slices share one budget.
_MAX_SAMPLE_SIZE, _MIN_SAMPLE_SIZE, _TOTAL_SAMPLE_SIZE = 512, 32, 16_384


def list_slices(
    engine: EngineProtocol, view: StoredView, request: requests.ListSlicesRequest
) -> list[responses.Slice]:
    items, slices = view.state.items, view.metadata.list_slices(view.name, view.state, request.key)
    accuracies: Sequence[float | None] = [None] * len(slices)
    if request.estimate and items.is_labelled.any():
        size = int(np.clip(_TOTAL_SAMPLE_SIZE // max(1, len(slices)), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        is_predicted = items.has_flag(ItemFlag.EMBEDDED) & ~items.is_labelled
        unlabelled = (indices[is_predicted[indices]] for _, indices in slices)
        accuracies = _estimate_accuracies(
            engine, view, [i[np.argsort(items.keys[i])[:size]] for i in unlabelled]
        )
    return [
        responses.Slice(value, len(indices), int(items.is_labelled[indices].sum()), accuracy)
        for (value, indices), accuracy in zip(slices, accuracies, strict=True)
    ]


def _estimate_accuracies(
    engine: EngineProtocol, view: StoredView, samples: Sequence[Indices]
) -> list[float | None]:
    """Return the expected accuracy on each of `samples`, which hold indices of the view's items."""
    view.check_space(engine.space)
    indices, by_id = np.concatenate([np.empty(0, np.int64), *samples]), dict[str, float]()
    if ids := view.read_ids(view.state.items.rows[indices]):
        request = requests.ClassifyRequest(pool=view.name, ids=ids)
        for part in engine.classify(view.build_snapshot(), request, partial(view.iter_batches, indices)):
            by_id.update(zip(part.ids, part.compute_expected_accuracies().tolist(), strict=True))
    remaining_ids = iter(ids)
    values = ([by_id[i] for i in islice(remaining_ids, len(sample)) if i in by_id] for sample in samples)
    return [float(np.mean(accuracies)) if accuracies else None for accuracies in values]
