"""The client's handle for a pool: a set of images and annotations that the service stores."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sdk.api import requests
from sdk.api.responses import (
    ClassifyResponse,
    Disagreement,
    Label,
    LabelPage,
    LabelReview,
    Pick,
    PoolDescription,
    PoolItem,
    RevokedStep,
    SelectNextResponse,
    Slice,
)
from sdk.client.audit import Audit
from sdk.client.image_arguments import ImagesArgument, iter_image_chunks
from sdk.client.items import ContentById, ItemContent, is_vector, resolve_levels
from sdk.client.metadata import MetadataById, Where, parse_metadata, parse_where
from sdk.client.results import AddResult, Picks, Predictions, collect_labels
from sdk.client.session import IMAGES_PER_CALL, ClientSession, create_request_id, create_select_request
from sdk.client.upload import Upload, upload_items
from sdk.client.validation import (
    ClassList,
    LabelById,
    validate_classes,
    validate_count,
    validate_ids,
    validate_labels,
    validate_text,
)
from sdk.client.vectors import EmbeddingArray, get_common_levels
from sdk.core import limits
from sdk.core.arrays import iter_chunks
from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.core.labels import PICKED
from sdk.imaging.decoding import DEFAULT_LEVELS
from sdk.imaging.levels import Levels

log = logging.getLogger("fewpick")

_VECTORS_PER_CALL = 1024  # each call is one transaction, for which a label has to wait
_IDS_PER_LISTING = 10_000
_MAX_LOGGED_DISAGREEMENTS = 20


@dataclass(frozen=True)
class Pool:
    """A named pool of the service. Each write is durable when it returns, and is safe to retry."""

    _session: ClientSession
    name: str
    _multi_label: bool = False

    def add(
        self,
        images: ImagesArgument,
        *,
        replace: bool = False,
        force: bool = False,
        space: str | None = None,
        levels: Levels = DEFAULT_LEVELS,
        metadata: MetadataById | None = None,
    ) -> AddResult:
        """Add `images`, in any form that `Client` accepts. The result's `failures` has the unreadable ones.

        An existing id with different content requires `replace`, and also `force` if it is labelled. The
        first images of over 8 bits determine the pool's intensity range, unless `levels` sets it.
        `metadata` is as in `set_metadata`. An iterator of (id, image) pairs is read in bounded memory.
        """

        def plan_upload(chunk: ContentById) -> Upload:
            common_levels = get_common_levels(chunk.values()) or levels
            template = requests.AddImagesRequest(
                pool=self.name,
                space=space or "",
                replace=replace,
                force=force,
                levels=common_levels,
                multi_label=self._multi_label,
                measured=resolve_levels(chunk, common_levels),
            )
            return Upload(
                chunk,
                _VECTORS_PER_CALL if all(map(is_vector, chunk.values())) else 2 * IMAGES_PER_CALL,
                template,
            )

        return upload_items(self._session, map(plan_upload, iter_image_chunks(images)), metadata)

    def add_embeddings(
        self,
        ids: Sequence[str],
        vectors: ArrayLike,
        *,
        replace: bool = False,
        force: bool = False,
        space: str | None = None,
        metadata: MetadataById | None = None,
    ) -> AddResult:
        """Add one row of `vectors` for each id. Without `space`, they are custom embeddings of any width."""
        ids, rows = validate_ids(ids), vectors if isinstance(vectors, EmbeddingArray) else np.asarray(vectors)
        if rows.ndim != 2 or len(rows) != len(ids):
            raise InvalidInputError(
                f"{len(ids)} ids need vectors of shape ({len(ids)}, width), not {rows.shape}"
            )
        if len(set(ids)) < len(ids):
            raise InvalidInputError(f"the id {Counter(ids).most_common(1)[0][0]!r} is given more than once")
        template = requests.AddImagesRequest(
            pool=self.name,
            space=space or "",
            replace=replace,
            force=force,
            levels=get_common_levels([rows]),
            multi_label=self._multi_label,
        )
        return upload_items(
            self._session, [Upload(dict(zip(ids, rows, strict=True)), _VECTORS_PER_CALL, template)], metadata
        )

    def set_metadata(self, metadata: MetadataById) -> None:
        """Set, by id, each image's values by key. None removes a key, and other keys keep their values."""
        items = [requests.ItemMetadata(*entry) for entry in parse_metadata(metadata).items()]
        for chunk in iter_chunks(items, _IDS_PER_LISTING):
            self._session.api.set_metadata(
                requests.SetMetadataRequest(pool=self.name, items=chunk, request_id=create_request_id())
            )

    def set_group_key(self, key: str | None) -> None:
        """Make the images that share a value of the metadata `key` share one label. None ends that."""
        request = requests.ConfigurePoolRequest(
            pool=self.name,
            group_key=validate_text("the group key", key or ""),
            multi_label=self._multi_label,
            request_id=create_request_id(),
        )
        self._session.api.configure_pool(request)

    def set_labels(
        self,
        labels: LabelById,
        *,
        annotator: str = "",
        method: str = PICKED,
        case_sensitive: bool = False,
        scope: str = "",
    ) -> list[Disagreement]:
        """Set `labels` by id, where None or "" removes a label. `method` is picked, bulk or imported.

        In a multi-label pool, a label is the list of all the image's tags. With a group key, `scope` may be
        "group" or "item". Return and log the images that another annotator has labelled differently.
        """
        return self._write_labels(*validate_labels(labels), annotator, method, case_sensitive, scope)

    def add_labels(
        self,
        labels: LabelById,
        *,
        annotator: str = "",
        method: str = PICKED,
        case_sensitive: bool = False,
        scope: str = "",
    ) -> None:
        """Record, by id, a tag or a list of tags that the image has. Its other tags stay as they are."""
        tags = {i: requests.TagAnswer(present) for i, present in _list_tags(*validate_labels(labels)).items()}
        self._write_labels({}, tags, annotator, method, case_sensitive, scope)

    def remove_labels(self, ids: Iterable[str], *, annotator: str = "", scope: str = "") -> None:
        """Remove the labels of `ids`. The images stay in the pool."""
        self.set_labels(dict.fromkeys(validate_ids(ids)), annotator=annotator, scope=scope)

    def reject_labels(
        self, labels: LabelById, *, annotator: str = "", case_sensitive: bool = False, scope: str = ""
    ) -> None:
        """Record, by id, a class that the image is not. The image stays open for its real class.

        In a multi-label pool, this is a tag or a list of tags that the image lacks.
        """
        names, answers = validate_labels(labels)
        if answers:
            tags = {i: requests.TagAnswer(absent=absent) for i, absent in _list_tags(names, answers).items()}
            self._write_labels({}, tags, annotator, PICKED, case_sensitive, scope)
            return
        for chunk in iter_chunks(list(names.items()), limits.REQUEST_ITEMS):
            request = requests.RejectLabelsRequest(
                pool=self.name,
                labels=dict(chunk),
                annotator=validate_text("the annotator", annotator),
                case_sensitive=case_sensitive,
                scope=validate_text("the scope", scope),
                multi_label=self._multi_label,
                request_id=create_request_id(),
            )
            self._session.api.reject_labels(request)

    def set_classes(self, classes: ClassList, *, annotator: str = "", case_sensitive: bool = False) -> None:
        """Declare `classes` by name, or with a description by name, in place of those declared before."""
        request = requests.SetClassesRequest(
            pool=self.name,
            classes=validate_classes(classes),
            multi_label=self._multi_label,
            annotator=validate_text("the annotator", annotator),
            case_sensitive=case_sensitive,
            request_id=create_request_id(),
        )
        self._session.api.set_classes(request)

    def remove_class(self, name: str, *, reject: str = "", annotator: str = "") -> None:
        """Remove every label of the class `name`. Its images get a rejection of `reject`, if given."""
        request = requests.RemoveClassRequest(
            pool=self.name,
            name=validate_text("a label", name),
            reject=validate_text("a label", reject),
            annotator=validate_text("the annotator", annotator),
            request_id=create_request_id(),
        )
        self._session.api.remove_class(request)

    def undo(self, annotator: str = "") -> RevokedStep | None:
        """Revoke the latest step of `annotator`, and return what it did. Return None if there is none."""
        request = requests.UndoRequest(
            pool=self.name,
            annotator=validate_text("the annotator", annotator),
            request_id=create_request_id(),
        )
        revoked = self._session.api.undo(request)
        return revoked if revoked.description else None

    def rename_label(self, old: str, new: str, *, annotator: str = "", case_sensitive: bool = False) -> None:
        """Rename the class `old`, or merge it into `new` if that exists."""
        request = requests.RenameLabelRequest(
            pool=self.name,
            old=validate_text("a label", old),
            new=validate_text("a label", new),
            annotator=validate_text("the annotator", annotator),
            case_sensitive=case_sensitive,
            request_id=create_request_id(),
        )
        self._session.api.rename_label(request)

    def skip(self, ids: Iterable[str], *, undo: bool = False, annotator: str = "") -> None:
        """Exclude `ids` from selection or, with `undo`, include them again."""
        for chunk in iter_chunks(validate_ids(ids), limits.REQUEST_ITEMS):
            request = requests.SkipImagesRequest(
                pool=self.name,
                ids=chunk,
                undo=undo,
                annotator=validate_text("the annotator", annotator),
                request_id=create_request_id(),
            )
            self._session.api.skip_images(request)

    def reserve(self, ids: Iterable[str], seconds: float) -> None:
        """Reserve the picked or drawn `ids` for `seconds` from now. With 0, release them."""
        for chunk in iter_chunks(validate_ids(ids), limits.REQUEST_ITEMS):
            request = requests.ReserveImagesRequest(
                pool=self.name, ids=chunk, seconds=seconds, request_id=create_request_id()
            )
            self._session.api.reserve_images(request)

    def remove(self, ids: Iterable[str], *, force: bool = False) -> None:
        """Remove the images `ids` from the pool. Removing a labelled image requires `force`."""
        for chunk in iter_chunks(validate_ids(ids), limits.REQUEST_ITEMS):
            request = requests.RemoveImagesRequest(
                pool=self.name, ids=chunk, force=force, request_id=create_request_id()
            )
            self._session.api.remove_images(request)

    def delete(self, *, force: bool = False) -> None:
        """Delete the pool. Deleting a pool that has labels requires `force`."""
        self._session.api.delete_pool(
            requests.DeletePoolRequest(pool=self.name, force=force, request_id=create_request_id())
        )

    def select_next(
        self,
        count: int = 1,
        *,
        strategy: str = "default",
        find: str | None = None,
        seed: int = 0,
        skip: Iterable[str] = (),
        pending: Iterable[str] = (),
        all_scores: bool = False,
        reserve: float = 0,
        where: Where | None = None,
        ids: Iterable[str] | None = None,
    ) -> Picks:
        """Select as `Client.select_next` does. The picks count as pending for `reserve` seconds.

        `where` and `ids` confine the picks. Every label still teaches the model.
        """
        request = create_select_request(count, strategy, find, seed, skip, pending, all_scores)
        request = replace_fields(
            request, pool=self.name, reserve_seconds=reserve, request_id=create_request_id()
        )
        filtered = _add_filter(request, where, ids)
        return Picks(self._session.api.select_next(filtered) if filtered else SelectNextResponse([], []))

    def classify(
        self,
        queries: ImagesArgument | None = None,
        *,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        head: str = "default",
        balanced: bool = False,
        prototypes: bool = False,
        space: str | None = None,
    ) -> Predictions:
        """Predict the classes of `queries`, or of the pool's `ids`, or else of the unlabelled images.

        `where` leaves out those of the pool's images that do not match it.
        """
        request = requests.ClassifyRequest(
            pool=self.name, head=head, balanced=balanced, prototypes=prototypes
        )
        request = _add_filter(request, where, ids) or replace_fields(request, summary_only=True)
        return self._session.classify_queries(request, queries, space)

    def classify_in_parts(
        self, *, head: str = "default", balanced: bool = False, where: Where | None = None
    ) -> Iterator[Predictions]:
        """Yield the unlabelled images' predictions in chunks, for pools that are too large for memory."""
        return (
            Predictions([chunk])
            for chunk in self.classify_in_columns(head=head, balanced=balanced, where=where)
        )

    def classify_in_columns(
        self, *, head: str = "default", balanced: bool = False, where: Where | None = None
    ) -> Iterator[ClassifyResponse]:
        """Yield the chunks of `classify_in_parts` as arrays, without creating an object for each image."""
        return self._session.api.stream_classify(
            requests.ClassifyRequest(pool=self.name, head=head, balanced=balanced, where=parse_where(where))
        )

    def search(
        self,
        query: str | ItemContent,
        count: int = 20,
        *,
        space: str | None = None,
        where: Where | None = None,
        ids: Iterable[str] | None = None,
    ) -> list[Pick]:
        """Return the `count` images that are most like `query`, the best first.

        A string is always a phrase. Give an image file as a `Path`, or in any other form that `add` takes.
        """
        request = _add_filter(requests.SearchRequest(pool=self.name, count=validate_count(count)), where, ids)
        return self._session.search_images(request, query, space) if request else []

    def review_labels(self) -> list[LabelReview]:
        """Return every label with its probability of being wrong, in descending order of that."""
        return self._session.api.review_labels(requests.ReviewLabelsRequest(pool=self.name)).reviews

    def export_classifier(self, *, head: str = "default", balanced: bool = False) -> bytes:
        """Return the classifier as a serialised ONNX model that runs without fewpick."""
        request = requests.ExportClassifierRequest(pool=self.name, head=head, balanced=balanced)
        return self._session.api.export_classifier(request).onnx

    def audit(self, *, restart: bool = False) -> Audit:
        """Return the open audit, extended to any new images, or start one on the current predictions."""
        request = requests.OpenAuditRequest(pool=self.name, restart=restart, request_id=create_request_id())
        return Audit(self._session.api, self.name, self._session.api.open_audit(request).number)

    def find_audit(self) -> Audit | None:
        """Return the open audit, or None. Unlike `audit`, this changes nothing."""
        audit_number = self.describe().audits
        return Audit(self._session.api, self.name, audit_number) if audit_number else None

    def list_items(
        self,
        *,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        changed_after: int | None = None,
    ) -> list[PoolItem]:
        """Return every item with its annotations, or those of `ids` that the pool has, if they match `where`.

        With `changed_after`, a revision from `describe`, return only annotated items that changed since.
        """
        id_chunks = [[]] if ids is None else iter_chunks(validate_ids(ids), _IDS_PER_LISTING)
        items = list[PoolItem]()
        with suppress(NotFoundError):  # the pool is created by its first write
            for id_chunk in id_chunks:
                request = requests.ListItemsRequest(
                    self.name, "", id_chunk, changed_after, parse_where(where)
                )
                items += (page := self._session.api.list_items(request)).items
                while page.next_page_token:
                    page = self._session.api.list_items(
                        replace_fields(request, page_token=page.next_page_token)
                    )
                    items += page.items
        return items

    def list_slices(self, key: str, *, estimate: bool = False) -> list[Slice]:
        """Return each value of the metadata `key` with its counts, and with `estimate` its accuracy."""
        request = requests.ListSlicesRequest(self.name, validate_text("a metadata key", key), estimate)
        return self._session.api.list_slices(request).slices

    def labels(self) -> dict[str, Any]:
        """Return the current label of each labelled image, by id. In a multi-label pool it is a list."""
        return collect_labels(self._iter_label_pages(history=False))

    def provenance(self) -> list[Label]:
        """Return each current label with its annotator, time and method."""
        return [label for page in self._iter_label_pages(history=False) for label in page.labels]

    def history(self) -> list[Label]:
        """Return every change of a label, in chronological order."""
        return [label for page in self._iter_label_pages(history=True) for label in page.labels]

    def describe(self) -> PoolDescription:
        """Return the pool's space, counts, classes and revision."""
        return self._session.api.get_pool(requests.GetPoolRequest(self.name))

    def __len__(self) -> int:
        try:
            return self.describe().size
        except NotFoundError:  # the pool is created by its first write
            return 0

    def _write_labels(
        self,
        names: Mapping[str, str],
        answers: Mapping[str, requests.TagAnswer],
        annotator: str,
        method: str,
        case_sensitive: bool,
        scope: str,
    ) -> list[Disagreement]:
        disagreements = []
        for ids in iter_chunks([*names, *answers], limits.REQUEST_ITEMS):
            request = requests.SetLabelsRequest(
                pool=self.name,
                labels={item_id: names[item_id] for item_id in ids if item_id in names},
                tags={item_id: answers[item_id] for item_id in ids if item_id in answers},
                annotator=validate_text("the annotator", annotator),
                method=validate_text("the method", method),
                case_sensitive=case_sensitive,
                scope=validate_text("the scope", scope),
                multi_label=self._multi_label,
                request_id=create_request_id(),
            )
            disagreements += self._session.api.set_labels(request).disagreements
        for disagreement in disagreements[:_MAX_LOGGED_DISAGREEMENTS]:
            log.warning("annotators disagree: %s", disagreement)
        if remaining := disagreements[_MAX_LOGGED_DISAGREEMENTS:]:
            log.warning("annotators disagree on %d more images, which the review lists", len(remaining))
        return disagreements

    def _iter_label_pages(self, *, history: bool) -> Iterator[LabelPage]:
        page_token = ""
        with suppress(NotFoundError):  # the pool is created by its first write
            while True:
                page = self._session.api.list_labels(
                    requests.ListLabelsRequest(self.name, 0, page_token, history)
                )
                yield page
                if not (page_token := page.next_page_token):
                    return


def _list_tags(
    names: Mapping[str, str], answers: Mapping[str, requests.TagAnswer]
) -> dict[str, Sequence[str]]:
    """Return each id's tags, whether the caller gave one name or a list."""
    return {
        **{i: [name] for i, name in names.items()},
        **{i: answer.present for i, answer in answers.items()},
    }


def _add_filter[RequestT: requests.FilteredRequest](
    request: RequestT, where: Where | None, ids: Iterable[str] | None
) -> RequestT | None:
    """Return `request` with the filter, or None for empty `ids`, which the service reads as no filter."""
    request = replace_fields(request, where=parse_where(where), ids=() if ids is None else validate_ids(ids))
    return request if ids is None or request.ids else None
