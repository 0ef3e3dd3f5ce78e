"""Read-only queries for a stored pool's description, labels, history and items."""

from collections.abc import Iterable
from itertools import compress

import numpy as np

from sdk.api import requests, responses
from sdk.core.arrays import Indices, iter_chunks
from sdk.core.errors import InvalidInputError
from serving.annotations.log import read_classes
from serving.pools.state import locate_rows
from serving.pools.stored import ITEMS_PER_READ, PoolReader
from serving.storage.item_tables import COMPLETE_ANSWER, ItemFlag, ItemRecord
from serving.storage.store import PoolStore
from serving.storage.tables import Tables

PAGE_SIZE = 10_000  # under gRPC's default of 4 MiB, with ids and labels of a usual length

_MAX_ESTIMATES = 200
_MAX_TOKEN_DIGITS = 18  # which fit SQLite's integers


def describe_pool(tables: Tables, *, in_detail: bool = False) -> responses.PoolDescription:
    """Return the pool's description, with estimates and class examples only if `in_detail` is set."""
    record, classes = tables.pool.read_record(), read_classes(tables)
    counts = dict.fromkeys(classes.declared_classes, 0)
    counts |= {classes.get_name(class_id): n for class_id, n in tables.annotations.count_labels().items()}
    examples = tables.annotations.find_examples() if in_detail else {}
    return responses.PoolDescription(
        record.name,
        record.space.name,
        tables.items.count_items(),
        tables.items.count_labelled(),
        tables.items.count_skipped(),
        dict(sorted(counts.items())),
        tables.audits.read_version()[0],
        record.levels,
        estimates=tables.pool.list_estimates(_MAX_ESTIMATES) if in_detail else [],
        revision=record.revision,
        reset_revision=record.reset_revision,
        examples={classes.get_name(class_id): item_id for class_id, item_id in examples.items()},
        declared_classes=classes.declared_classes if in_detail else {},
        metadata_keys=tables.metadata.list_keys() if in_detail else [],
        group_key=record.group_key,
        multi_label=bool(record.multi_label),
    )


def list_disagreements(tables: Tables, ids: Iterable[str]) -> list[responses.Disagreement]:
    """Return those of `ids` that annotators have labelled differently."""
    if not (records := tables.annotations.read_disputed_annotations(sorted(ids))):
        return []
    get_name = read_classes(tables).get_name
    return [
        responses.Disagreement(
            r.id, get_name(r.class_id), r.annotator, {a: get_name(c) for a, c in r.dissent.items()}
        )
        for r in records
    ]


def list_labels(store: PoolStore, request: requests.ListLabelsRequest) -> responses.LabelPage:
    cursor, page_size = parse_page_token(request.page_token), min(request.page_size or PAGE_SIZE, PAGE_SIZE)
    entries = list[tuple[int, responses.Label]]()
    while len(entries) <= page_size:
        count = min(ITEMS_PER_READ, page_size + 1 - len(entries))
        with store.read(request.pool) as tables:
            chunk = (_read_history if request.history else _read_labels)(tables, cursor, count)
            is_multi_label = bool(tables.pool.read_record().multi_label)
        entries += chunk
        if len(chunk) < count:
            break
        cursor = chunk[-1][0]
    next_token = str(entries[page_size - 1][0]) if len(entries) > page_size else ""
    return responses.LabelPage([label for _, label in entries[:page_size]], next_token, is_multi_label)


def list_items(reader: PoolReader, request: requests.ListItemsRequest) -> responses.ItemPage:
    cursor, items = parse_page_token(request.page_token), list[responses.PoolItem]()
    if request.ids:
        matching_rows = _list_matching_rows(reader, request) if request.where else None
        for ids in iter_chunks(list(request.ids[cursor : cursor + PAGE_SIZE]), ITEMS_PER_READ):
            with reader.store.read(request.pool) as tables:
                found = list(tables.items.find_by_ids(ids).values())
                if matching_rows is not None:
                    found = list(
                        compress(found, locate_rows(matching_rows, np.array([i.row for i in found]))[1])
                    )
                items += _describe_items(tables, found)
        return responses.ItemPage(
            items, str(cursor + PAGE_SIZE) if len(request.ids) > cursor + PAGE_SIZE else ""
        )
    rows = _list_matching_rows(reader, request)
    rows = rows[np.searchsorted(rows, cursor, "right") :]
    for part in iter_chunks(rows[:PAGE_SIZE], ITEMS_PER_READ):
        with reader.store.read(request.pool) as tables:
            items += _describe_items(tables, tables.items.find_by_rows(part))
    return responses.ItemPage(items, str(rows[PAGE_SIZE - 1]) if len(rows) > PAGE_SIZE else "")


def read_all_items(store: PoolStore, name: str) -> dict[str, ItemRecord]:
    """Return every item of the pool `name` by id, using many short transactions."""
    items, cursor = dict[str, ItemRecord](), 0
    while True:
        with store.read(name) as tables:
            chunk = tables.items.read_page(cursor, ITEMS_PER_READ)
        if not chunk:
            return items
        items |= {item.id: item for item in chunk}
        cursor = chunk[-1].row


def parse_page_token(token: str) -> int:
    if token and (not token.isdecimal() or len(token) > _MAX_TOKEN_DIGITS):
        raise InvalidInputError("page_token is not one that this call returned")
    return int(token or 0)


def _list_matching_rows(reader: PoolReader, request: requests.ListItemsRequest) -> Indices:
    state = reader.states.load_state(request.pool)
    columns, is_listed = state.items, reader.metadata.match_items(request.pool, state, request.where)
    if request.changed_after is not None:
        is_listed &= columns.has_flag(ItemFlag.ANNOTATED) & (
            columns.revisions > np.uint64(request.changed_after)
        )
    return columns.rows[is_listed]


def _read_labels(tables: Tables, cursor: int, count: int) -> list[tuple[int, responses.Label]]:
    classes = read_classes(tables)
    return [
        (
            r.row,
            responses.Label(
                r.id,
                classes.format_label(r.class_id, r.tags),
                r.annotator,
                r.time,
                r.method,
                bool(r.verified),
                classes.list_labels(0, r.tags),
            ),
        )
        for r in tables.annotations.read_label_page(cursor, count)
    ]


def _read_history(tables: Tables, cursor: int, count: int) -> list[tuple[int, responses.Label]]:
    entries = tables.annotations.read_history_page(cursor, count)
    return [(entry[0], responses.Label(*entry[1:])) for entry in entries]


def _describe_items(tables: Tables, items: list[ItemRecord]) -> list[responses.PoolItem]:
    rows, classes = [item.row for item in items], read_classes(tables)
    drawn_rows, metadata = tables.audits.filter_drawn_rows(rows), tables.metadata.read_values(rows)
    return [
        responses.PoolItem(
            item.id,
            classes.format_label(item.class_id, item.tags),
            record.method,
            bool(item.verified),
            sorted(map(classes.get_name, record.rejected)),
            bool(item.skipped),
            item.row in drawn_rows,
            item.digest,
            bool(item.outside),
            metadata[item.row],
            classes.list_labels(item.class_id, item.tags),
            item.class_id > 0 or item.class_id == COMPLETE_ANSWER,
        )
        for item, record in zip(items, tables.annotations.read_annotations(rows), strict=True)
    ]
