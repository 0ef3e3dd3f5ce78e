"""Items and their annotations, as the engine reads them.

A query runs on a `PoolView`. An `InlineView` holds one request's own items. A `StoredView` is of a stored
pool at one revision, and holds no lock, so a label is saved while the engine runs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from sdk.api.requests import Condition
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats, Mask
from sdk.imaging.levels import Levels
from serving.engine.snapshot import PoolSnapshot


class PoolView(Protocol):
    @property
    def space(self) -> EmbeddingSpace: ...

    @property
    def levels(self) -> Levels: ...

    def build_snapshot(self, skip: Sequence[str] = (), pending: Sequence[str] = ()) -> PoolSnapshot:
        """Return the engine's input, with the ids `skip` and `pending` marked for this query only."""

    def match_rows(self, ids: Sequence[str], where: Sequence[Condition]) -> Mask:
        """Return a mask of the snapshot's rows that meet `where`, and are among `ids` if there are any."""

    def read_embeddings(self, ids: Sequence[str]) -> Floats: ...

    def iter_unlabelled_batches(self, batch_size: int) -> Iterator[tuple[list[str], Floats]]:
        """Yield the ids and embeddings of the unlabelled items, in batches."""

    def read_opinions(self, ids: Iterable[str]) -> Mapping[str, tuple[str, dict[str, str]]]:
        """Return, for each of `ids`, its label's annotator and the label of each annotator who disagrees."""

    def resolve_class_name(self, name: str) -> str:
        """Return the current name of the class `name`, which may have been renamed."""
