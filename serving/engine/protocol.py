"""The interface through which the service calls an engine, in this process or on a server."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from sdk.api import requests, responses
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats
from sdk.core.errors import InvalidInputError, PreconditionError
from sdk.imaging.levels import Levels
from serving.engine.snapshot import PoolSnapshot

QueryBatch = tuple[list[str], Floats]  # ids and their embeddings
QueryReader = Callable[[int], Iterable[QueryBatch]]  # takes a batch size, and yields the images to classify


class EngineProtocol(Protocol):
    """An engine. It may read a snapshot from any thread, also while a returned iterator is consumed."""

    space: EmbeddingSpace

    def describe(self) -> responses.Model:
        """Return the model's space, strategies, heads and limits."""

    def embed(
        self, items: Sequence[requests.Item], levels: Levels, space: EmbeddingSpace
    ) -> list[Floats | InvalidInputError]:
        """Return each resolved item's embedding in `space`, or the error that prevented it."""

    def select(
        self, snapshot: PoolSnapshot, request: requests.SelectNextRequest
    ) -> responses.SelectNextResponse:
        """Return the next `request.count` images to label."""

    def classify(
        self, snapshot: PoolSnapshot, request: requests.ClassifyRequest, read_queries: QueryReader
    ) -> Iterator[responses.ClassifyResponse]:
        """Return predictions in batches. With no queries, one batch without ids carries the summary."""

    def search(self, snapshot: PoolSnapshot, request: requests.SearchRequest) -> list[responses.Pick]:
        """Return the images that are most similar to `request.text`, or to the embedded `request.query`."""

    def review(self, snapshot: PoolSnapshot) -> list[responses.LabelReview]:
        """Return each label's probability of being wrong, in descending order."""

    def export(self, snapshot: PoolSnapshot, request: requests.ExportClassifierRequest) -> bytes:
        """Return the fitted classifier as a serialised standalone ONNX model."""


def check_text_view(space: EmbeddingSpace, served: EmbeddingSpace) -> None:
    """Raise unless an engine of the space `served` can compare phrases with embeddings of `space`."""
    if space.has_text_view:
        return
    if space.is_custom:
        remedy = "your own vectors have none"
    elif space == served.drop_text_view() != served:
        remedy = (
            f"these images are in {space.name}, which has none. Add them all again; their labels are kept"
        )
    else:
        remedy = f"the space {space.name} has none. Use --backbone default or best"
    raise PreconditionError(f"class names and phrases need an image-text view, and {remedy}")
