"""Audit scenarios that call the Python API on clustered vectors.

A vector's cluster determines the model's prediction. Its true class is set separately, so that a scenario
controls which results are wrong, and the model cannot tell.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from benchmarks.audit_scenarios.simulation import SimulatedAudit
from benchmarks.synthetic import generate_clusters
from sdk.client import Audit, Pool
from sdk.core.arrays import Floats, Indices, Mask

_ITEM_COUNT, _CLASS_COUNT, _WIDTH, _SPREAD = 600, 3, 16, 0.7
_INITIAL_LABEL_COUNT, _BATCH_SIZE, _BATCH_COUNT = 12, 40, 6
_TARGET = 0.95
# The target where many results are wrong. At 0.95 the annotator would correct nearly all of them, and
# a bound on results that are all correct cannot be too high.
_LOW_TARGET = 0.85

_ROWS = np.arange(_ITEM_COUNT)
_CLUSTERS = _ROWS % _CLASS_COUNT
_CLUSTERS_WITH_RARE_CLASS = np.where(_ROWS >= 0.95 * _ITEM_COUNT, _CLASS_COUNT, _CLUSTERS)


class PoolAudit(SimulatedAudit):
    """A simulated audit of a pool whose ids are row indices."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool

    @cached_property
    def audit(self) -> Audit:
        """The pool's audit, which the first access opens."""
        return self.pool.audit()

    def add_items(self, rows: Indices, vectors: Floats, classes: Indices) -> None:
        """Add or replace the items `rows`. Both `vectors` and `classes` are indexed by row."""
        ids = list(map(str, rows))
        self.pool.add_embeddings(ids, vectors[rows], replace=True, force=True)
        self.true_labels |= zip(ids, map(str, classes[rows]), strict=True)

    def create_job(self, vectors: Floats, classes: Indices, item_count: int = _ITEM_COUNT) -> None:
        """Add the first `item_count` rows, and give the first few verified labels."""
        self.add_items(_ROWS[:item_count], vectors, classes)
        self.set_true_labels(map(str, range(_INITIAL_LABEL_COUNT)))

    def remove_items(self, ids: list[str]) -> None:
        self.pool.remove(ids, force=True)
        for item_id in ids:
            del self.true_labels[item_id]

    def set_true_labels(self, ids: Iterable[str]) -> None:
        self.pool.set_labels({item_id: self.true_labels[item_id] for item_id in ids})

    def set_answers(self, ids: list[str]) -> None:
        self.set_true_labels(ids)
        self.answer_count += len(ids)

    def answer_draws(self, count: int) -> list[str]:
        self.set_answers(ids := self.audit.draw(count))
        return ids

    def answer_fixed_batches(self, should_skip: Callable[[int], bool] = lambda _row: False) -> None:
        """Answer `_BATCH_COUNT` batches, except the rows for which `should_skip` is true."""
        for _ in range(_BATCH_COUNT):
            ids = self.audit.draw(_BATCH_SIZE)
            self.set_answers([item_id for item_id in ids if not should_skip(int(item_id))])
            self.pool.skip([item_id for item_id in ids if should_skip(int(item_id))])
            self.observe_bound()

    def read_audit(self) -> tuple[float, dict[str, str]]:
        return self.audit.status(by_class=False).low, self.audit.results()


def _create_vectors(clusters: Indices = _CLUSTERS, spread: float = _SPREAD) -> Floats:
    return next(generate_clusters(clusters, _WIDTH, spread))


def _sample_errors(error_rate: float | Floats, seed: int = 0) -> Mask:
    """Return a mask over the rows. It excludes rows 0 to 30, so that initial labels match the clusters."""
    return (_ROWS > 30) & (np.random.default_rng(seed).random(_ITEM_COUNT) < error_rate)


def _shift_classes(is_shifted: Mask, classes: Indices = _CLUSTERS) -> Indices:
    return np.where(is_shifted, (classes + 1) % _CLASS_COUNT, classes)


def run_bulk_confirmation(job: PoolAudit) -> None:
    """Two thirds of the predictions are confirmed in bulk without review, and 3% of all are wrong."""
    job.create_job(_create_vectors(), _shift_classes(_sample_errors(0.03)))
    predictions = job.pool.classify()[: _ITEM_COUNT * 2 // 3]
    job.pool.set_labels({prediction.id: prediction.label for prediction in predictions}, method="bulk")
    job.answer_fixed_batches()


def run_confident_errors(job: PoolAudit) -> None:
    """The model is confident and wrong on 3% of the items."""
    job.create_job(_create_vectors(), _shift_classes(_sample_errors(0.03)))
    job.answer_fixed_batches()


def run_unlabelled_class(job: PoolAudit) -> None:
    """A class of 5% has no label when the audit begins."""
    job.create_job(_create_vectors(_CLUSTERS_WITH_RARE_CLASS), _CLUSTERS_WITH_RARE_CLASS)
    job.answer_fixed_batches()


def run_duplicates(job: PoolAudit) -> None:
    """A class of 5% has no label, and all the items of a class have the same vector."""
    job.create_job(_create_vectors(_CLUSTERS_WITH_RARE_CLASS, spread=0), _CLUSTERS_WITH_RARE_CLASS)
    job.answer_fixed_batches()


def run_skipped_errors(job: PoolAudit) -> None:
    """The annotator skips three quarters of the draws whose results are wrong."""
    job.create_job(_create_vectors(), _shift_classes(is_wrong := _sample_errors(0.03)))
    job.answer_fixed_batches(lambda row: bool(is_wrong[row]) and row % 4 > 0)


def run_inherited_without_draws(job: PoolAudit) -> None:
    """Every item has an imported label, and 25% of those are wrong."""
    job.add_items(_ROWS, _create_vectors(), _CLUSTERS)
    imported_classes = _shift_classes(_ROWS % 4 == 0)
    job.pool.set_labels({str(row): str(imported_classes[row]) for row in _ROWS}, method="imported")
    job.observe_bound()


def run_inherited_with_draws(job: PoolAudit) -> None:
    """The annotator answers draws from the job of `run_inherited_without_draws`."""
    run_inherited_without_draws(job)
    job.answer_until(_LOW_TARGET, _BATCH_SIZE)


def run_replaced_items(job: PoolAudit) -> None:
    """After the target is met, a quarter of the items, drawn or not, get content of another class.

    The model predicts 30% of the new content wrongly.
    """
    job.create_job(_create_vectors(), _shift_classes(_sample_errors(0.03)))
    job.answer_until(_TARGET, _BATCH_SIZE)
    new_clusters = (_CLUSTERS + 1) % _CLASS_COUNT
    new_classes = _shift_classes(_sample_errors(0.3, seed=1), new_clusters)
    job.add_items(_ROWS[::4], _create_vectors(new_clusters), new_classes)
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_daily_pipeline(job: PoolAudit) -> None:
    """The pipeline of docs/api.md runs on five days of 120 items. From day 3, a fifth are of a new class."""
    rows_by_day = np.split(_ROWS, 5)
    is_new_class = (rows_by_day[2][0] <= _ROWS) & (_ROWS % 5 == 0)
    clusters = np.where(is_new_class, _CLASS_COUNT, _CLUSTERS)
    vectors, classes = _create_vectors(clusters), _shift_classes(_sample_errors(0.02), clusters)
    for rows in rows_by_day:
        job.add_items(rows, vectors, classes)
        if job.observations:  # the previous day's audit is still open
            job.observe_bound()
        while (picks := job.pool.select_next(count=10)) and (picks.estimated_accuracy or 0) < 0.97:
            job.set_true_labels(pick.id for pick in picks)
        job.set_true_labels(review.id for review in job.pool.review_labels() if review.doubt > 0.5)
        job.audit = job.pool.audit()
        job.answer_until(_TARGET, batch_size=20)


def run_small_additions(job: PoolAudit) -> None:
    """After 300 items with 1% wrong come 30 additions of 10 with 25% wrong, each followed by 4 draws."""
    initial_count = _ITEM_COUNT // 2
    error_rates = np.where(initial_count > _ROWS, 0.01, 0.25).astype(np.float32)
    vectors, classes = _create_vectors(), _shift_classes(_sample_errors(error_rates))
    job.create_job(vectors, classes, initial_count)
    job.answer_until(_TARGET, _BATCH_SIZE)
    for rows in np.split(_ROWS[initial_count:], 30):
        job.add_items(rows, vectors, classes)
        job.answer_draws(4)
        job.observe_bound()
    job.answer_until(_TARGET, _BATCH_SIZE)


def run_removed_items(job: PoolAudit) -> None:
    """After each batch, the wrong draws, 5 correct draws and 30 correct undrawn items are removed.

    That removes the evidence of errors, and raises the error rate of the remaining items.
    """
    job.create_job(_create_vectors(), _shift_classes(is_wrong := _sample_errors(0.1)))
    undrawn_correct_ids = [str(row) for row in _ROWS[_INITIAL_LABEL_COUNT:] if not is_wrong[row]]
    for _ in range(_BATCH_COUNT):
        drawn_ids = job.answer_draws(_BATCH_SIZE)
        job.observe_bound()
        undrawn_correct_ids = [item_id for item_id in undrawn_correct_ids if item_id not in drawn_ids]
        job.remove_items([item_id for item_id in drawn_ids if is_wrong[int(item_id)]])
        job.remove_items([item_id for item_id in drawn_ids if not is_wrong[int(item_id)]][:5])
        job.remove_items([undrawn_correct_ids.pop() for _ in range(30)])
        job.observe_bound()


def run_rejections_and_undos(job: PoolAudit) -> None:
    """Most wrong draws get a rejection, a bulk label or an undone answer, as do some undrawn items."""
    job.create_job(_create_vectors(), _shift_classes(is_wrong := _sample_errors(0.1)))
    pool, rng, drawn_ids = job.pool, np.random.default_rng(0), set[str]()

    def get_cluster_labels(ids: Iterable[str], offset: int = 0) -> dict[str, str]:
        return {item_id: str((_CLUSTERS[int(item_id)] + offset) % _CLASS_COUNT) for item_id in ids}

    for _ in range(_BATCH_COUNT):
        drawn_ids.update(ids := job.audit.draw(_BATCH_SIZE))
        wrong_ids = [item_id for item_id in ids if is_wrong[int(item_id)]]
        job.set_answers([item_id for item_id in ids if item_id not in wrong_ids] + wrong_ids[3:])
        pool.reject_labels(get_cluster_labels(wrong_ids[:1]))
        pool.set_labels(get_cluster_labels(wrong_ids[1:2]), method="bulk")
        undrawn_ids = [str(row) for row in rng.permutation(_ROWS[_INITIAL_LABEL_COUNT:])]
        undrawn_ids = [item_id for item_id in undrawn_ids if item_id not in drawn_ids]
        # One mistaken step, which confirms a wrong draw and mislabels undrawn items, is undone.
        pool.set_labels(get_cluster_labels(wrong_ids[2:3]) | get_cluster_labels(undrawn_ids[:10], offset=2))
        pool.undo()
        pool.set_labels(get_cluster_labels(undrawn_ids[10:13], offset=2), method="bulk")
        pool.reject_labels(get_cluster_labels([i for i in undrawn_ids[13:40] if is_wrong[int(i)]]))
        job.observe_bound()


POOL_SCENARIOS: dict[str, Callable[[PoolAudit], None]] = {
    "bulk-confirmation": run_bulk_confirmation,
    "confident-errors": run_confident_errors,
    "unlabelled-class": run_unlabelled_class,
    "duplicates": run_duplicates,
    "skipped-errors": run_skipped_errors,
    "inherited-without-draws": run_inherited_without_draws,
    "inherited-with-draws": run_inherited_with_draws,
    "replaced-items": run_replaced_items,
    "daily-pipeline": run_daily_pipeline,
    "small-additions": run_small_additions,
    "removed-items": run_removed_items,
    "rejections-and-undos": run_rejections_and_undos,
}
