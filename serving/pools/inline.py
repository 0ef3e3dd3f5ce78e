"""Pool views of a request's inline items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sdk.api.requests import Condition, Item, JobRequest, TagAnswer
from sdk.api.shared_images import resolve_shared_images
from sdk.api.tag_answers import parse_tag_answer
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core import limits
from sdk.core.arrays import Floats, Indices, Mask, iter_chunks
from sdk.core.errors import InvalidInputError
from sdk.core.labels import MULTI_LABEL_REMEDY, check_classes, parse_class_name, parse_class_names
from sdk.imaging.levels import Levels
from serving.cache.memory_cache import MemoryCache
from serving.engine.protocol import EngineProtocol
from serving.engine.snapshot import WHOLE_ANSWER, EmbeddingIndex, PoolSnapshot
from serving.pools.request_items import check_ids, embed_items, resolve_levels, resolve_space


@dataclass(frozen=True)
class InlineView:
    ids: list[str]
    vectors: EmbeddingIndex
    levels: Levels
    labels: dict[int, str]
    rejections: dict[int, frozenset[str]]
    new_rows: Indices
    tags: dict[int, TagAnswer] | None
    group_sizes: Floats | None

    @property
    def space(self) -> EmbeddingSpace:
        return self.vectors.space

    def build_snapshot(self, skip: Sequence[str] = (), pending: Sequence[str] = ()) -> PoolSnapshot:
        marked = self._get_rows(skip), self._get_rows(pending)
        return PoolSnapshot(
            self.vectors,
            self._get_ids,
            self.labels,
            *marked,
            self.rejections,
            self.new_rows,
            tags=self.tags,
            group_sizes=self.group_sizes,
            get_rows=self._get_rows,
        )

    def match_rows(self, ids: Sequence[str], where: Sequence[Condition]) -> Mask:
        if where:
            raise InvalidInputError("`where` needs a pool; with inline items, pass `ids`")
        is_match = np.full(len(self.ids), not ids)
        is_match[self._get_rows(ids)] = True
        return is_match

    def read_embeddings(self, ids: Sequence[str]) -> Floats:
        return self.vectors.get_embeddings(self._get_rows(ids))

    def iter_unlabelled_batches(self, batch_size: int) -> Iterator[tuple[list[str], Floats]]:
        for rows in iter_chunks(np.flatnonzero(self.build_snapshot().is_unlabelled), batch_size):
            yield self._get_ids(rows), self.vectors.get_embeddings(rows)

    def read_opinions(self, _ids: Iterable[str]) -> Mapping[str, tuple[str, dict[str, str]]]:
        return {}

    def resolve_class_name(self, name: str) -> str:
        return name

    def _get_ids(self, rows: Indices) -> list[str]:
        return [self.ids[row] for row in rows.tolist()]

    def _get_rows(self, ids: Sequence[str]) -> Indices:
        if unknown := [item_id for item_id in ids if item_id not in self._rows_by_id]:
            raise InvalidInputError(f"{unknown[0][: limits.ID_LENGTH]!r} is not among the items")
        return np.array([self._rows_by_id[item_id] for item_id in ids], np.int64)

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {item_id: row for row, item_id in enumerate(self.ids)}


@dataclass(frozen=True)
class _CachedEmbeddings:
    """A call's embeddings, both as the concatenated request bytes and in the engine's input form."""

    request_bytes: bytes
    vectors: EmbeddingIndex

    def matches_items(self, items: Sequence[Item]) -> bool:
        """Return whether `items` equal the cached bytes. Arrays are mutable, and hashing is slower."""
        size = len(self.request_bytes) // len(items)
        return len(self.vectors) == len(items) and all(
            len(data := item.embedding or b"") == size and self.request_bytes.startswith(data, row * size)
            for row, item in enumerate(items)
        )


class InlineViewFactory:
    """Creates inline views, and caches recent embeddings, which a labelling loop sends every round."""

    def __init__(self, engine: EngineProtocol) -> None:
        self._engine = engine
        self._cache = MemoryCache[_CachedEmbeddings](
            lambda cached: 2 * len(cached.request_bytes) + 128 * len(cached.vectors)
        )

    def create_view(self, request: JobRequest, queries: Sequence[Item] = ()) -> InlineView:
        ids, items = check_ids(request.items), resolve_shared_images(request.items)
        tags, rejections = None, dict[int, frozenset[str]]()
        if request.multi_label:
            tags = _read_tag_answers(items)
            labels = {row: WHOLE_ANSWER for row, answer in tags.items() if answer.is_complete}
            classes = {name for answer in tags.values() for name in answer.present}
        else:
            labels, rejections = _read_labels(items)
            classes = set(labels.values())
        check_classes(
            sorted(classes), case_sensitive=request.case_sensitive, is_multi_label=request.multi_label
        )
        new_rows = np.array([r for r, item in enumerate(items) if item.is_new and r not in labels], np.int64)
        sizes = np.array([item.group_size or 1 for item in items], np.float32)
        space = resolve_space([*items, *queries], request.space, self._engine.space)
        vectors, levels = self._load_vectors(items, space, request.levels)
        if all(keys := [item.content_key for item in items]):
            vectors = vectors.replace_keys(np.array(keys, np.int64))
        return InlineView(
            ids, vectors, levels, labels, rejections, new_rows, tags, sizes if sizes.max() > 1 else None
        )

    def _load_vectors(
        self, items: Sequence[Item], space: EmbeddingSpace, levels: Levels
    ) -> tuple[EmbeddingIndex, Levels]:
        key = space, hash(tuple(item.id for item in items))
        if (cached := self._cache.find(key)) and cached.matches_items(items):
            return cached.vectors, levels
        levels = resolve_levels(items, levels)
        vectors = EmbeddingIndex.from_embeddings(
            space, embed_items(items, space, levels, self._engine).raise_on_failure().embeddings
        )
        buffers = [item.embedding for item in items if item.embedding]
        if len(buffers) == len(items) and self._cache.can_hold(2 * len(buffers) * len(buffers[0])):
            self._cache.put(key, _CachedEmbeddings(b"".join(buffers), vectors))
        return vectors, levels


def _read_labels(items: Sequence[Item]) -> tuple[dict[int, str], dict[int, frozenset[str]]]:
    """Return the labels of `items`, and the rejections of the unlabelled ones, by row."""
    if tagged := next((item for item in items if item.tags), None):
        raise InvalidInputError(f"{tagged.id!r} has a list of labels; {MULTI_LABEL_REMEDY}")
    names = parse_class_names({item.id: item.label for item in items if item.label})
    rejections = {
        row: frozenset(map(parse_class_name, item.rejected))
        for row, item in enumerate(items)
        if item.rejected and not item.label
    }
    return {row: names[item.id] for row, item in enumerate(items) if item.label}, rejections


def _read_tag_answers(items: Sequence[Item]) -> dict[int, TagAnswer]:
    """Return each answer by row. As in a pool, a label is a whole answer of one tag."""
    answers = {
        row: item.tags or TagAnswer([item.label] if item.label else [], item.rejected, bool(item.label))
        for row, item in enumerate(items)
        if item.tags or item.label or item.rejected
    }
    return {row: parse_tag_answer(items[row].id, answer) for row, answer in answers.items()}
