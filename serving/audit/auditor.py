"""The operations on a stored pool's audit.

Each reads the pool at one revision and computes outside any transaction. A write then checks, inside its
transaction, that no other call has changed the audit.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from sdk.api import requests, responses
from sdk.core.arrays import iter_chunks
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.core.labels import GUESSED, join_tags
from serving.audit.coverage import AuditCoverage, AuditRecord
from serving.audit.freezing import freeze_stratum
from serving.audit.sampling import choose_draws
from serving.audit.status import compute_status
from serving.audit.tag_coverage import TagCoverage
from serving.cache.memory_cache import MemoryCache
from serving.engine.protocol import EngineProtocol
from serving.pools.listing import PAGE_SIZE, parse_page_token
from serving.pools.stored import ITEMS_PER_READ, ConcurrentChangeError, PoolReader, retry_on_change
from serving.storage.audit_tables import Stratum
from serving.storage.item_tables import ItemFlag
from serving.storage.tables import Tables


class Auditor:
    """Opens audits, draws their items, and reports their status and results. It is thread-safe."""

    def __init__(self, engine: EngineProtocol, reader: PoolReader) -> None:
        self._engine, self._reader, self._store = engine, reader, reader.store
        self._strata = MemoryCache[Stratum](
            lambda stratum: 2 * stratum.rows.nbytes + 256 * len(stratum.tag_sets) + 1024
        )
        self._results = MemoryCache[tuple[np.ndarray, ...]](lambda c: sum(a.nbytes for a in c) + 1024)

    def open_audit(self, request: requests.OpenAuditRequest) -> int:
        """Start an audit if there is none or `request.restart` is set, or extend it. Return its number."""

        def attempt_opening() -> int:
            coverage = self._load_coverage(request.pool)
            with self._store.read(request.pool) as tables:
                if stored_number := tables.pool.find_reply(request.request_id, int):
                    return stored_number
            if coverage.record.open_audit and not request.restart:
                self._extend_audit(request.pool, coverage)
                return coverage.record.open_audit.number
            return self._begin_audit(request, coverage)

        with self._store.get_lock(request.pool, "audit"):
            return retry_on_change(attempt_opening)

    def draw_items(self, request: requests.DrawAuditRequest) -> list[str]:
        def attempt_draw() -> list[str]:
            with self._store.read(request.pool) as tables:
                if (stored_ids := tables.pool.find_reply(request.request_id, list[str])) is not None:
                    return stored_ids
            coverage = self._load_open_audit(request.pool, request.audit)
            if self._extend_audit(request.pool, coverage):
                coverage = self._load_open_audit(request.pool, request.audit)
            key = coverage.state.record.group_key
            groups = self._reader.metadata.read_codes(request.pool, coverage.state, key) if key else None
            rows, draws = choose_draws(coverage, request.count, groups, is_prefetched=bool(request.holder))
            with self._begin_write_if_unchanged(request.pool, coverage) as tables:
                ids = [item.id for item in tables.items.find_by_rows(rows)]
                if len(ids) < len(rows):
                    raise ConcurrentChangeError
                tables.audits.add_draws(draws)
                tables.reservations.reserve_rows(rows, request.holder, request.reserve_seconds)
                tables.pool.save_reply(request.request_id, ids)
            return ids

        with self._store.get_lock(request.pool, "audit"):
            return retry_on_change(attempt_draw)

    def read_status(self, request: requests.GetAuditRequest) -> responses.AuditStatus:
        if request.target is not None and not 0 < request.target <= 1:
            raise InvalidInputError(
                f"the target is a share above 0 and at most 1, such as 0.98, not {request.target}"
            )
        coverage = self._load_open_audit(request.pool, request.audit)
        slices = (
            self._reader.metadata.list_slices(request.pool, coverage.state, request.by) if request.by else ()
        )
        return compute_status(coverage, request.target, by_class=not request.overall_only, slices=slices)

    def list_results(self, request: requests.ListAuditResultsRequest) -> responses.LabelPage:
        coverage = self._load_open_audit(request.pool, request.audit)
        state, labels = coverage.state, list[responses.Label]()

        def select_results() -> tuple[np.ndarray, ...]:
            indices = np.flatnonzero(coverage.result_classes)
            return state.items.rows[indices], coverage.result_classes[indices], coverage.is_verified[indices]

        rows, class_ids, is_verified = self._results.get_or_compute(
            (state.record.uid, state.record.revision), select_results
        )
        is_multi_label = bool(state.record.multi_label)
        start = int(np.searchsorted(rows, parse_page_token(request.page_token), "right"))
        for part in iter_chunks(np.arange(start, min(start + PAGE_SIZE, len(rows))), ITEMS_PER_READ):
            with self._store.read(request.pool) as tables:
                ids = {item.row: item.id for item in tables.items.find_by_rows(rows[part])}
            labels += [
                responses.Label(
                    ids[row],
                    join_tags(names := coverage.list_labels(class_id)),
                    "",
                    0,
                    "" if verified else GUESSED,
                    verified,
                    names if is_multi_label else [],
                )
                for row, class_id, verified in zip(
                    *(a[part].tolist() for a in (rows, class_ids, is_verified)), strict=True
                )
                if row in ids
            ]
        return responses.LabelPage(
            labels, str(rows[start + PAGE_SIZE - 1]) if len(rows) > start + PAGE_SIZE else "", is_multi_label
        )

    def _begin_audit(self, request: requests.OpenAuditRequest, coverage: AuditCoverage) -> int:
        state, items = coverage.state, coverage.state.items
        if not items.class_ids.any():
            raise PreconditionError("nothing is labelled yet; label a few images first")
        has_result = items.has_flag(ItemFlag.EMBEDDED) | items.is_labelled
        indices = np.flatnonzero(state.is_present & ~coverage.is_verified & has_result)
        stratum = freeze_stratum(self._engine, self._reader.create_view(request.pool, state), indices)
        previous = coverage.record.open_audit and compute_status(coverage, None, by_class=False)
        with self._begin_write_if_unchanged(request.pool, coverage) as tables:
            if previous:
                tables.audits.close_audit(previous.drawn, previous.low)
            tables.audits.begin_audit()
            tables.audits.add_stratum(stratum)
            tables.pool.save_reply(request.request_id, number := tables.audits.read_version()[0])
        return number

    def _extend_audit(self, name: str, coverage: AuditCoverage) -> bool:
        """Freeze the uncovered items in `coverage`, and return whether there were any."""
        if not len(indices := np.flatnonzero(coverage.is_freezable)):
            return False
        stratum = freeze_stratum(self._engine, self._reader.create_view(name, coverage.state), indices)
        with self._begin_write_if_unchanged(name, coverage) as tables:
            tables.audits.add_stratum(stratum)
        return True

    @contextmanager
    def _begin_write_if_unchanged(self, name: str, coverage: AuditCoverage) -> Iterator[Tables]:
        with self._store.write(name) as tables:
            current = tables.pool.read_record().uid, tables.audits.read_version()
            if current != (coverage.state.record.uid, coverage.record.version):
                raise ConcurrentChangeError
            tables.pool.increment_revision()
            yield tables

    def _load_open_audit(self, name: str, number: int) -> AuditCoverage:
        """Load the open audit of the pool `name`. A non-zero `number` must equal that audit's number."""
        coverage = retry_on_change(lambda: self._load_coverage(name))
        audit = coverage.record.open_audit
        if number and (not audit or audit.number != number):
            raise PreconditionError(f"audit {number} is no longer the pool's open audit; use `find_audit`")
        if not audit:
            raise PreconditionError("the pool has no audit; open one first")
        return coverage

    def _load_coverage(self, name: str) -> AuditCoverage:
        state, record = self._reader.states.load_state_and_read(name, _read_audit_record)

        def read_stratum(index: int) -> Stratum:
            with self._store.read(name) as tables:
                if tables.audits.find_open_audit() != record.open_audit:
                    raise ConcurrentChangeError
                return tables.audits.read_stratum(index)

        strata = [
            self._strata.get_or_compute(
                (state.record.uid, record.open_audit, index), partial(read_stratum, index)
            )
            for index in range(record.version[1])
        ]
        return (TagCoverage if state.record.multi_label else AuditCoverage)(state, record, strata)


def _read_audit_record(tables: Tables) -> AuditRecord:
    audits = tables.audits
    return AuditRecord(
        audits.find_open_audit(), audits.list_closed_audits(), audits.read_version(), audits.read_draws()
    )
