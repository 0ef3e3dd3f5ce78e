"""The blocking client."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from sdk.api import Api, requests
from sdk.api.responses import LabelReview, Model, Pick, PoolDescription
from sdk.client.connection import Tls, connect_to_server
from sdk.client.image_arguments import ImagesArgument, iter_image_chunks, resolve_images
from sdk.client.items import ContentById, ItemContent, resolve_levels
from sdk.client.pool import Pool
from sdk.client.results import Picks, Predictions
from sdk.client.session import ClientSession, create_select_request
from sdk.client.validation import ClassList, LabelById, validate_classes, validate_count, validate_text
from sdk.client.vectors import EmbeddingArray
from sdk.imaging.decoding import DEFAULT_LEVELS
from sdk.imaging.levels import Levels


class Client:
    """A thread-safe client of a fewpick server. Failures raise subclasses of `FewpickError`.

    `images` and `queries` take any of these forms:

    - a mapping of ids to paths, bytes, binary files, PIL images, uint8 arrays, `Region`s of those, or
      embeddings, or an iterable of such (id, image) pairs;
    - a directory, whose images have their relative paths as ids, as on the command line;
    - a file or an iterable of paths, which are then the ids.

    `labels` maps some of the ids to class names. Names that differ only in case require `case_sensitive`.
    With `multi_label`, each label is the list of all the image's tags.
    `classes` holds class names, or a description by name, which give predictions without any label.
    Embeddings from `embed` require `space=client.space`. Without `space`, embeddings are custom vectors of
    any width. Images of over 8 bits share one intensity range, which is estimated unless `levels` sets it.
    """

    def __init__(
        self,
        address: str | Api = "localhost:50051",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        plaintext_token: bool = False,
        timeout: float | None = None,
        progress: bool = True,
    ) -> None:
        """Connect to `address`. `token` defaults to FEWPICK_TOKEN. `timeout` is in seconds for each RPC."""
        api = (
            connect_to_server(address, token, tls, plaintext_token, timeout)
            if isinstance(address, str)
            else address
        )
        self._session = ClientSession(api, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.api.close()

    def select_next(
        self,
        images: ImagesArgument,
        labels: LabelById | None = None,
        count: int = 1,
        *,
        classes: ClassList | None = None,
        strategy: str = "default",
        find: str | None = None,
        seed: int = 0,
        skip: Iterable[str] = (),
        pending: Iterable[str] = (),
        all_scores: bool = False,
        space: str | None = None,
        case_sensitive: bool = False,
        multi_label: bool = False,
        levels: Levels = DEFAULT_LEVELS,
    ) -> Picks:
        """Return the `count` images to label next, excluding `skip` and complementing `pending`.

        With `find`, return the images that most probably belong to that class.
        """
        request = create_select_request(count, strategy, find, seed, skip, pending, all_scores)
        request = self._session.attach_items(
            replace(
                request,
                case_sensitive=case_sensitive,
                multi_label=multi_label,
                levels=levels,
                classes=validate_classes(classes),
            ),
            images,
            labels,
            space,
        )
        return Picks(self._session.api.select_next(request))

    def classify(
        self,
        images: ImagesArgument,
        labels: LabelById | None = None,
        queries: ImagesArgument | None = None,
        *,
        classes: ClassList | None = None,
        head: str = "default",
        balanced: bool = False,
        prototypes: bool = False,
        space: str | None = None,
        case_sensitive: bool = False,
        multi_label: bool = False,
        levels: Levels = DEFAULT_LEVELS,
    ) -> Predictions:
        """Predict the class of each of `queries` or, without them, of each unlabelled image.

        The class prior is estimated from `images`, or with `balanced` is uniform.
        """
        request = requests.ClassifyRequest(
            head=head,
            balanced=balanced,
            prototypes=prototypes,
            case_sensitive=case_sensitive,
            multi_label=multi_label,
            levels=levels,
            classes=validate_classes(classes),
        )
        return self._session.classify_queries(
            self._session.attach_items(request, images, labels, space), queries, space
        )

    def search(
        self,
        images: ImagesArgument,
        query: str | ItemContent,
        count: int = 20,
        *,
        space: str | None = None,
        levels: Levels = DEFAULT_LEVELS,
    ) -> list[Pick]:
        """Return the `count` of `images` that are most like `query`, as `Pool.search` does."""
        request = requests.SearchRequest(count=validate_count(count), levels=levels)
        return self._session.search_images(
            self._session.attach_items(request, images, None, space), query, space
        )

    def review_labels(
        self,
        images: ImagesArgument,
        labels: LabelById,
        *,
        space: str | None = None,
        case_sensitive: bool = False,
        multi_label: bool = False,
        levels: Levels = DEFAULT_LEVELS,
    ) -> list[LabelReview]:
        """Return every label with its probability of being wrong, in descending order of that."""
        request = requests.ReviewLabelsRequest(
            case_sensitive=case_sensitive, multi_label=multi_label, levels=levels
        )
        return self._session.api.review_labels(
            self._session.attach_items(request, images, labels, space)
        ).reviews

    def export_classifier(
        self,
        images: ImagesArgument,
        labels: LabelById,
        *,
        classes: ClassList | None = None,
        head: str = "default",
        balanced: bool = False,
        space: str | None = None,
        case_sensitive: bool = False,
        multi_label: bool = False,
        levels: Levels = DEFAULT_LEVELS,
    ) -> bytes:
        """Return the classifier as a serialised ONNX model that runs without fewpick."""
        request = requests.ExportClassifierRequest(
            head=head,
            balanced=balanced,
            case_sensitive=case_sensitive,
            multi_label=multi_label,
            levels=levels,
            classes=validate_classes(classes),
        )
        return self._session.api.export_classifier(
            self._session.attach_items(request, images, labels, space)
        ).onnx

    def embed(
        self, images: ImagesArgument | Iterable[ItemContent], *, levels: Levels = DEFAULT_LEVELS
    ) -> EmbeddingArray:
        """Return a float32 array of shape (images, width), in the order of `images`.

        A list may contain images of any type, since the result has no ids. A directory is in id order.
        """
        if isinstance(images, Iterable) and not isinstance(images, Mapping | str | bytes):
            image_by_id: ContentById = {
                str(index): image for index, image in enumerate(cast(Iterable[ItemContent], images))
            }
        else:
            image_by_id = resolve_images(cast(ImagesArgument, images))
        rows = self._session.embed_images(image_by_id, levels := resolve_levels(image_by_id, levels))
        vectors = np.frombuffer(bytearray().join(rows[image_id].data for image_id in image_by_id), "<f4")
        shape = len(image_by_id), -1 if image_by_id else self.model().embedding_width
        return EmbeddingArray.from_vectors(
            vectors.reshape(shape), [rows[image_id].digest for image_id in image_by_id], levels
        )

    def embed_each(
        self,
        images: ImagesArgument,
        failures: dict[str, str],
        *,
        levels: Levels = DEFAULT_LEVELS,
        space: str = "",
    ) -> Iterator[tuple[str, EmbeddingArray]]:
        """Yield (id, embedding) pairs as they arrive. Record each unreadable id's cause in `failures`."""
        for chunk in iter_image_chunks(images):
            levels = resolve_levels(chunk, levels)
            for row in self._session.iter_embeddings(chunk, levels, failures, space):
                yield row.id, EmbeddingArray.from_vectors(np.frombuffer(row.data, "<f4"), row.digest, levels)

    def model(self) -> Model:
        """Return the service's bundle, device, strategies, heads and limits."""
        return self._session.api.get_model(requests.GetModelRequest())

    @cached_property
    def space(self) -> str:
        """The name of the embedding space of the vectors that `embed` returns."""
        return self._session.api.embed(requests.EmbedRequest()).space

    def pool(self, name: str, *, multi_label: bool = False) -> Pool:
        """Return a handle for the pool `name`, which the service creates on the first write.

        With `multi_label`, that write makes it a pool in which an image may have several labels.
        """
        return Pool(self._session, validate_text("a pool's name", name), multi_label)

    def pools(self) -> list[PoolDescription]:
        """Return a description of each pool that the service stores."""
        return self._session.api.list_pools(requests.ListPoolsRequest()).pools
