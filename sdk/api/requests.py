"""The service's requests. The field names are those of the `.proto`, which documents them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sdk.core.metadata import Metadata, MetadataValue
from sdk.imaging.levels import Levels
from sdk.imaging.regions import Box


@dataclass(frozen=True, slots=True)
class TagAnswer:
    """Decisions about one item's tags. If `is_complete`, every tag that is not `present` is absent."""

    present: Sequence[str] = ()
    absent: Sequence[str] = ()
    is_complete: bool = False


@dataclass(frozen=True)
class Condition:
    """A test of one metadata key: a range if it has a bound, and otherwise membership of `any_of`."""

    key: str
    any_of: Sequence[MetadataValue] = ()
    gt: MetadataValue = None
    gte: MetadataValue = None
    lt: MetadataValue = None
    lte: MetadataValue = None


@dataclass(frozen=True, slots=True)
class ItemMetadata:
    id: str
    values: Metadata


@dataclass(slots=True)
class Item:
    """An encoded image or its embedding. `embedding` may be a memoryview, which avoids a copy."""

    id: str
    image: bytes | None = None
    embedding: bytes | memoryview | None = None
    label: str = ""
    box: Box | None = None
    same_image: bool = False
    digest: bytes = b""
    rejected: Sequence[str] = ()
    is_new: bool = False
    metadata: Metadata = field(default_factory=dict)
    tags: TagAnswer | None = None
    group_size: int = 0
    content_key: int = 0


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """The base of the requests that read a job, which is either inline `items` or a `pool`."""

    items: Sequence[Item] = ()
    pool: str = ""
    space: str = ""
    case_sensitive: bool = False
    levels: Levels = field(default_factory=Levels)
    classes: Mapping[str, str] = field(default_factory=dict)
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class FilteredRequest(JobRequest):
    """The base of the requests whose results can be confined to some of a job's items."""

    ids: Sequence[str] = ()
    where: Sequence[Condition] = ()


@dataclass(frozen=True, kw_only=True)
class SelectNextRequest(FilteredRequest):
    count: int = 1
    strategy: str = ""
    find: str = ""
    seed: int = 0
    skip: Sequence[str] = ()
    pending: Sequence[str] = ()
    all_scores: bool = False
    reserve_seconds: float = 0
    request_id: str = ""
    holder: str = ""


@dataclass(frozen=True, kw_only=True)
class ClassifyRequest(FilteredRequest):
    queries: Sequence[Item] = ()
    head: str = ""
    balanced: bool = False
    prototypes: bool = False
    summary_only: bool = False


@dataclass(frozen=True, kw_only=True)
class SearchRequest(FilteredRequest):
    text: str = ""
    queries: Sequence[Item] = ()
    count: int = 20


@dataclass(frozen=True, kw_only=True)
class ReviewLabelsRequest(JobRequest):
    pass


@dataclass(frozen=True, kw_only=True)
class ExportClassifierRequest(JobRequest):
    head: str = ""
    balanced: bool = False


@dataclass(frozen=True)
class EmbedRequest:
    items: Sequence[Item] = ()
    skip_unreadable: bool = False
    levels: Levels = field(default_factory=Levels)
    space: str = ""


@dataclass(frozen=True)
class GetModelRequest:
    pass


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    """The base of the requests that modify a pool. Each `request_id` is applied at most once."""

    pool: str
    request_id: str = ""


@dataclass(frozen=True, kw_only=True)
class AddImagesRequest(WriteRequest):
    items: Sequence[Item] = ()
    space: str = ""
    replace: bool = False
    force: bool = False
    levels: Levels = field(default_factory=Levels)
    measured: Levels = field(default_factory=Levels)
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class SetMetadataRequest(WriteRequest):
    items: Sequence[ItemMetadata] = ()


@dataclass(frozen=True, kw_only=True)
class ConfigurePoolRequest(WriteRequest):
    group_key: str | None = None
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class AnnotationRequest(WriteRequest):
    """The base of the write requests that are steps of the annotation log."""

    annotator: str = ""
    client_id: str = ""


@dataclass(frozen=True, kw_only=True)
class SetLabelsRequest(AnnotationRequest):
    labels: Mapping[str, str] = field(default_factory=dict)
    method: str = ""
    methods: Mapping[str, str] = field(default_factory=dict)
    case_sensitive: bool = False
    keep_existing: bool = False
    source: str = ""
    reuse_names: bool = False
    source_digest: str = ""
    override: bool = False
    seen_revision: int = 0
    tags: Mapping[str, TagAnswer] = field(default_factory=dict)
    scope: str = ""
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class RejectLabelsRequest(AnnotationRequest):
    labels: Mapping[str, str] = field(default_factory=dict)
    case_sensitive: bool = False
    seen_revision: int = 0
    scope: str = ""
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class SetClassesRequest(AnnotationRequest):
    classes: Mapping[str, str] = field(default_factory=dict)
    case_sensitive: bool = False
    multi_label: bool = False


@dataclass(frozen=True, kw_only=True)
class RenameLabelRequest(AnnotationRequest):
    old: str
    new: str
    case_sensitive: bool = False


@dataclass(frozen=True, kw_only=True)
class RemoveClassRequest(AnnotationRequest):
    name: str
    reject: str = ""


@dataclass(frozen=True, kw_only=True)
class SkipImagesRequest(AnnotationRequest):
    ids: Sequence[str] = ()
    undo: bool = False
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class UndoRequest(AnnotationRequest):
    pass


@dataclass(frozen=True, kw_only=True)
class ReserveImagesRequest(WriteRequest):
    ids: Sequence[str] = ()
    seconds: float = 0
    holder: str = ""


@dataclass(frozen=True, kw_only=True)
class RemoveImagesRequest(WriteRequest):
    ids: Sequence[str] = ()
    force: bool = False


@dataclass(frozen=True, kw_only=True)
class DeletePoolRequest(WriteRequest):
    force: bool = False


@dataclass(frozen=True)
class ListLabelsRequest:
    pool: str
    page_size: int = 0
    page_token: str = ""
    history: bool = False


@dataclass(frozen=True)
class ListItemsRequest:
    pool: str
    page_token: str = ""
    ids: Sequence[str] = ()
    changed_after: int | None = None
    where: Sequence[Condition] = ()


@dataclass(frozen=True)
class ListSlicesRequest:
    pool: str
    key: str
    estimate: bool = False


@dataclass(frozen=True)
class GetPoolRequest:
    pool: str


@dataclass(frozen=True)
class ListPoolsRequest:
    pass


@dataclass(frozen=True, kw_only=True)
class OpenAuditRequest(WriteRequest):
    restart: bool = False


@dataclass(frozen=True, kw_only=True)
class DrawAuditRequest(WriteRequest):
    audit: int = 0
    count: int = 1
    reserve_seconds: float = 3600
    holder: str = ""


@dataclass(frozen=True)
class GetAuditRequest:
    pool: str
    audit: int = 0
    target: float | None = None
    overall_only: bool = False
    by: str = ""


@dataclass(frozen=True)
class ListAuditResultsRequest:
    pool: str
    audit: int = 0
    page_token: str = ""
