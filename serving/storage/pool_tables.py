"""Queries on a pool's settings, its revision, its estimates and the requests that it has applied."""

import time
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from sdk.api.responses import AccuracyEstimate
from sdk.bundle.spaces import EmbeddingSpace
from sdk.imaging.levels import Levels
from serving.storage.queries import QueryGroup

_REPLY_RETENTION_SECONDS = 24 * 3600


@dataclass(frozen=True)
class PoolRecord:
    name: str
    uid: bytes  # distinguishes the pool from an earlier one of the same name
    space: EmbeddingSpace
    levels: Levels
    migration_target: tuple[str, Levels] | None  # the space and levels that its items are moving to
    tile_size: int
    bundle_path: str | None
    backbone: str | None
    is_complete: bool  # False while a job holds only a sample of its directory
    revision: int
    reset_revision: int
    label_revision: int
    metadata_revision: int
    group_key: str
    multi_label: bool
    frame_rate: float  # frames a second that a job samples from its videos, or 0


class PoolTables(QueryGroup):
    def read_record(self) -> PoolRecord:
        query = """
            SELECT name, uid, space, views, width, levels, next_space, next_levels,
                tiles, bundle, backbone, whole, revision, reset_revision, label_revision,
                metadata_revision, group_key, multi_label, frame_rate FROM pool
        """
        name, uid, space, views, width, levels, next_space, next_levels, *rest = self._execute(
            query
        ).fetchone()
        target = (next_space, _decode_levels(next_levels)) if next_space else None
        return PoolRecord(
            name, uid, EmbeddingSpace(space, views, width), _decode_levels(levels), target, *rest
        )

    @cached_property
    def new_revision(self) -> int:
        """The revision that this transaction creates. The first use increments the pool's."""
        return self.increment_revision()

    def increment_revision(self) -> int:
        self._execute("UPDATE pool SET revision = revision + 1")
        return int(self._fetch_value("SELECT revision FROM pool"))

    def mark_reset(self) -> None:
        self._execute("UPDATE pool SET reset_revision = ?", (self.new_revision,))

    def mark_labelled(self) -> None:
        self._execute("UPDATE pool SET label_revision = ?", (self.new_revision,))

    def mark_metadata_changed(self) -> None:
        self._execute("UPDATE pool SET metadata_revision = ?", (self.new_revision,))

    def set_group_key(self, key: str) -> None:
        self._execute("UPDATE pool SET group_key = ?", (key,))
        self.mark_reset()

    def enable_multi_label(self) -> None:
        self._execute("UPDATE pool SET multi_label = 1")
        self.mark_reset()

    def set_levels(self, levels: Levels) -> None:
        self._execute("UPDATE pool SET levels = ?", (msgspec.json.encode(levels),))

    def set_space(self, space: EmbeddingSpace, levels: Levels) -> None:
        update = "UPDATE pool SET space = ?, views = ?, width = ?, next_space = NULL"
        self._execute(update, (space.name, space.views, space.width))
        self.set_levels(levels)

    def set_migration_target(self, space: EmbeddingSpace, levels: Levels) -> None:
        update = "UPDATE pool SET next_space = ?, next_levels = ?"
        self._execute(update, (space.name, msgspec.json.encode(levels)))

    def set_model(self, bundle_path: str | None, backbone: str | None) -> None:
        self._execute("UPDATE pool SET bundle = ?, backbone = ?", (bundle_path, backbone))

    def set_frame_rate(self, frame_rate: float) -> None:
        self._execute("UPDATE pool SET frame_rate = ?", (frame_rate,))

    def set_coverage(self, tile_size: int, *, is_complete: bool) -> None:
        self._execute("UPDATE pool SET tiles = ?, whole = ?", (tile_size, is_complete))

    def list_estimates(self, max_count: int) -> list[AccuracyEstimate]:
        """Return up to `max_count` evenly spaced estimates, the first and the last included."""
        rows = self._fetch_rows("labels, accuracy", "(SELECT * FROM estimates ORDER BY labels)")
        indices = np.linspace(0, len(rows) - 1, min(max_count, len(rows)), dtype=int)
        return [AccuracyEstimate(*rows[index]) for index in indices]

    def add_estimate(self, estimate: AccuracyEstimate) -> None:
        """Store `estimate`, and delete those with a higher label count, which predate an undo."""
        self._execute("DELETE FROM estimates WHERE labels >= ?", (estimate.labels,))
        self._execute("INSERT INTO estimates VALUES (?, ?)", (estimate.labels, estimate.accuracy))

    def claim_request(self, request_id: str) -> bool:
        """Return True if `request_id` is empty or new, and so its write is to be applied."""
        insert = "INSERT OR IGNORE INTO writes VALUES (?)"
        return not request_id or self._execute(insert, (request_id,)).rowcount == 1

    def save_reply(self, request_id: str, reply: object) -> None:
        """Store `reply`, which a retry of `request_id` receives."""
        if request_id:
            self._execute("DELETE FROM replies WHERE time < ?", (time.time() - _REPLY_RETENTION_SECONDS,))
            insert = "INSERT OR REPLACE INTO replies VALUES (?, ?, ?)"
            self._execute(insert, (request_id, time.time(), msgspec.msgpack.encode(reply)))

    def find_reply[T](self, request_id: str, reply_type: type[T]) -> T | None:
        data = self._fetch_value("SELECT reply FROM replies WHERE request_id = ?", request_id)
        return None if data is None else msgspec.msgpack.decode(data, type=reply_type)


def _decode_levels(text: str | bytes) -> Levels:
    return msgspec.json.decode(text, type=Levels)
