"""Selection of an audit's next draws."""

import heapq

import numpy as np

from sdk.core.arrays import Indices, Mask
from serving.audit.coverage import AuditCoverage
from serving.storage.audit_tables import DrawColumns


def choose_draws(
    coverage: AuditCoverage, count: int, groups: Indices | None, *, is_prefetched: bool
) -> tuple[Indices, DrawColumns]:
    """Return up to `count` rows that need an answer, and the new draws to record.

    First come earlier draws that nobody has answered, skipped or still holds, and then new ones. Skipped
    draws come once there is no other.

    `groups` holds each item's group code, or 0. One row stands for all the open draws of its group, since its
    answer reaches them all. Items are still drawn uniformly, so groups of any sizes leave the bounds valid.
    """
    item_rows, drawn_items = coverage.state.items.rows, coverage.entry_items[coverage.drawn_entries]
    units = item_rows if groups is None else np.where(groups > 0, -groups, item_rows)  # that take one answer
    is_reserved = np.isin(item_rows, coverage.state.reserved_rows)
    is_free = coverage.is_answerable_draw & coverage.get_drawn_values(~np.isin(units, units[is_reserved]))

    def get_first_rows(is_selected_draw: Mask) -> dict[int, int]:
        rows_by_unit = dict[int, int]()
        for item in drawn_items[is_selected_draw].tolist():
            rows_by_unit.setdefault(int(units[item]), int(item_rows[item]))
        return rows_by_unit

    rows = get_first_rows(is_free & ~coverage.is_skipped_draw)
    entries = _advance_strata(coverage, units, rows, count, set(get_first_rows(coverage.is_answerable_draw)))
    for unit, row in get_first_rows(is_free & coverage.is_skipped_draw).items():
        rows.setdefault(unit, row)
    strata = coverage.entry_strata[entries]
    draws = DrawColumns(
        strata,
        entries - coverage.stratum_starts[strata],
        coverage.entry_rows[entries],
        (~coverage.is_current_entry[entries]).astype(np.int64),
        np.full(len(entries), int(is_prefetched)),
        np.zeros(len(entries), np.int64),
    )
    return np.array(list(rows.values())[:count], np.int64), draws


def _advance_strata(
    coverage: AuditCoverage, units: Indices, rows: dict[int, int], count: int, open_units: set[int]
) -> Indices:
    """Draw until `rows`, which is by unit, holds `count` that need an answer. Return the entries.

    Each draw is from the stratum with the smallest fraction drawn. An entry that has an answer already, or
    cannot be given one, is still drawn.
    """
    sizes = coverage.stratum_sizes.tolist()
    drawn_counts = np.bincount(coverage.record.draws.strata, minlength=len(sizes)).tolist()
    queue = [(drawn_counts[s] / size, s) for s, size in enumerate(sizes) if drawn_counts[s] < size]
    heapq.heapify(queue)
    is_askable, entries = coverage.state.is_present & ~coverage.is_verified, []
    while queue and len(rows) < count:
        _, stratum = heapq.heappop(queue)
        entries.append(entry := int(coverage.stratum_starts[stratum]) + drawn_counts[stratum])
        drawn_counts[stratum] += 1
        if drawn_counts[stratum] < sizes[stratum]:
            heapq.heappush(queue, (drawn_counts[stratum] / sizes[stratum], stratum))
        item = coverage.entry_items[entry]
        if coverage.is_current_entry[entry] and is_askable[item] and units[item] not in open_units:
            rows.setdefault(int(units[item]), int(coverage.entry_rows[entry]))
    return np.array(entries, np.int64)
