"""The request handlers of the metadata filter, and of the accuracy by a metadata key."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from sdk.client import Client
from sdk.client.metadata import Where
from sdk.core.errors import InvalidInputError
from serving.formats.filters import parse_where
from serving.jobs.slices import format_metadata_value, list_slice_keys, summarize_slices
from serving.jobs.workspace import Workspace
from serving.web.page import messages


class FilterHandlers:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._pool = Client(workspace.api, progress=False).pool(workspace.pool_name)

    def prepare_where(self, expressions: Sequence[str]) -> Where | None:
        """Return the filter that `expressions` spell, once every item has the metadata that it tests."""
        if where := parse_where(expressions):
            self._workspace.prepare_filter(where.keys())
        return where

    def find_matching_ids(self, expressions: Sequence[str]) -> set[str] | None:
        """Return None if there is no filter."""
        where = self.prepare_where(expressions)
        return {item.id for item in self._pool.list_items(where=where)} if where else None

    def check_filter(self, request: messages.FilterRequest) -> None:
        """Raise if the filter has a syntax error or an unknown key."""
        any_ids = islice(self._workspace.listing.item_paths, 1)
        self._pool.list_items(ids=any_ids, where=self.prepare_where(request.where))

    def list_operands(self, request: messages.KeyRequest) -> list[str]:
        """Return the values of a key as a filter spells them, unless there are too many."""
        with suppress(InvalidInputError):
            values = (format_metadata_value(entry.value) for entry in self._pool.list_slices(request.key))
            return [_quote_operand(value) for value in values if value]
        return []

    def get_slices(self, request: messages.KeyRequest) -> messages.SliceTable:
        """Return the accuracy by the requested key if it is among those offered, or else by the first."""
        keys = list_slice_keys(self._pool, self._pool.describe())
        key = request.key if request.key in keys else next(iter(keys), "")
        rows = summarize_slices(self._pool, key) if key else []
        return messages.SliceTable(key, keys, rows, [f"{key}={_quote_operand(row.value)}" for row in rows])


def _quote_operand(value: str) -> str:
    return '"' + value.replace('"', '""') + '"' if re.search(r"""[,"']|\.\.|^[<>=]""", value) else value
