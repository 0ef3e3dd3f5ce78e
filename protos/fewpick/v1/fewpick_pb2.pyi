from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Item(_message.Message):
    __slots__ = ("id", "image", "embedding", "label", "box", "same_image", "digest", "rejected", "is_new", "metadata", "tags", "group_size", "content_key")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MetadataValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MetadataValue, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    BOX_FIELD_NUMBER: _ClassVar[int]
    SAME_IMAGE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    IS_NEW_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    GROUP_SIZE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_KEY_FIELD_NUMBER: _ClassVar[int]
    id: str
    image: bytes
    embedding: bytes
    label: str
    box: Box
    same_image: bool
    digest: bytes
    rejected: _containers.RepeatedScalarFieldContainer[str]
    is_new: bool
    metadata: _containers.MessageMap[str, MetadataValue]
    tags: TagAnswer
    group_size: int
    content_key: int
    def __init__(self, id: _Optional[str] = ..., image: _Optional[bytes] = ..., embedding: _Optional[bytes] = ..., label: _Optional[str] = ..., box: _Optional[_Union[Box, _Mapping]] = ..., same_image: _Optional[bool] = ..., digest: _Optional[bytes] = ..., rejected: _Optional[_Iterable[str]] = ..., is_new: _Optional[bool] = ..., metadata: _Optional[_Mapping[str, MetadataValue]] = ..., tags: _Optional[_Union[TagAnswer, _Mapping]] = ..., group_size: _Optional[int] = ..., content_key: _Optional[int] = ...) -> None: ...

class TagAnswer(_message.Message):
    __slots__ = ("present", "absent", "is_complete")
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    ABSENT_FIELD_NUMBER: _ClassVar[int]
    IS_COMPLETE_FIELD_NUMBER: _ClassVar[int]
    present: _containers.RepeatedScalarFieldContainer[str]
    absent: _containers.RepeatedScalarFieldContainer[str]
    is_complete: bool
    def __init__(self, present: _Optional[_Iterable[str]] = ..., absent: _Optional[_Iterable[str]] = ..., is_complete: _Optional[bool] = ...) -> None: ...

class MetadataValue(_message.Message):
    __slots__ = ("text", "integer", "number", "flag")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    number: float
    flag: bool
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., flag: _Optional[bool] = ...) -> None: ...

class Condition(_message.Message):
    __slots__ = ("key", "any_of", "gt", "gte", "lt", "lte")
    KEY_FIELD_NUMBER: _ClassVar[int]
    ANY_OF_FIELD_NUMBER: _ClassVar[int]
    GT_FIELD_NUMBER: _ClassVar[int]
    GTE_FIELD_NUMBER: _ClassVar[int]
    LT_FIELD_NUMBER: _ClassVar[int]
    LTE_FIELD_NUMBER: _ClassVar[int]
    key: str
    any_of: _containers.RepeatedCompositeFieldContainer[MetadataValue]
    gt: MetadataValue
    gte: MetadataValue
    lt: MetadataValue
    lte: MetadataValue
    def __init__(self, key: _Optional[str] = ..., any_of: _Optional[_Iterable[_Union[MetadataValue, _Mapping]]] = ..., gt: _Optional[_Union[MetadataValue, _Mapping]] = ..., gte: _Optional[_Union[MetadataValue, _Mapping]] = ..., lt: _Optional[_Union[MetadataValue, _Mapping]] = ..., lte: _Optional[_Union[MetadataValue, _Mapping]] = ...) -> None: ...

class Box(_message.Message):
    __slots__ = ("x", "y", "width", "height")
    X_FIELD_NUMBER: _ClassVar[int]
    Y_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    x: int
    y: int
    width: int
    height: int
    def __init__(self, x: _Optional[int] = ..., y: _Optional[int] = ..., width: _Optional[int] = ..., height: _Optional[int] = ...) -> None: ...

class Levels(_message.Message):
    __slots__ = ("low", "high", "channels", "per_image")
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    PER_IMAGE_FIELD_NUMBER: _ClassVar[int]
    low: float
    high: float
    channels: _containers.RepeatedScalarFieldContainer[int]
    per_image: bool
    def __init__(self, low: _Optional[float] = ..., high: _Optional[float] = ..., channels: _Optional[_Iterable[int]] = ..., per_image: _Optional[bool] = ...) -> None: ...

class SelectNextRequest(_message.Message):
    __slots__ = ("items", "pool", "space", "count", "strategy", "seed", "skip", "pending", "all_scores", "reserve_seconds", "case_sensitive", "find", "levels", "request_id", "holder", "classes", "multi_label", "ids", "where")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    PENDING_FIELD_NUMBER: _ClassVar[int]
    ALL_SCORES_FIELD_NUMBER: _ClassVar[int]
    RESERVE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    FIND_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    pool: str
    space: str
    count: int
    strategy: str
    seed: int
    skip: _containers.RepeatedScalarFieldContainer[str]
    pending: _containers.RepeatedScalarFieldContainer[str]
    all_scores: bool
    reserve_seconds: float
    case_sensitive: bool
    find: str
    levels: Levels
    request_id: str
    holder: str
    classes: _containers.ScalarMap[str, str]
    multi_label: bool
    ids: _containers.RepeatedScalarFieldContainer[str]
    where: _containers.RepeatedCompositeFieldContainer[Condition]
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., pool: _Optional[str] = ..., space: _Optional[str] = ..., count: _Optional[int] = ..., strategy: _Optional[str] = ..., seed: _Optional[int] = ..., skip: _Optional[_Iterable[str]] = ..., pending: _Optional[_Iterable[str]] = ..., all_scores: _Optional[bool] = ..., reserve_seconds: _Optional[float] = ..., case_sensitive: _Optional[bool] = ..., find: _Optional[str] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., request_id: _Optional[str] = ..., holder: _Optional[str] = ..., classes: _Optional[_Mapping[str, str]] = ..., multi_label: _Optional[bool] = ..., ids: _Optional[_Iterable[str]] = ..., where: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ...) -> None: ...

class Score(_message.Message):
    __slots__ = ("id", "score")
    ID_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    id: str
    score: float
    def __init__(self, id: _Optional[str] = ..., score: _Optional[float] = ...) -> None: ...

class SelectNextResponse(_message.Message):
    __slots__ = ("picks", "scores", "estimated_accuracy", "unfound")
    PICKS_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_ACCURACY_FIELD_NUMBER: _ClassVar[int]
    UNFOUND_FIELD_NUMBER: _ClassVar[int]
    picks: _containers.RepeatedCompositeFieldContainer[Score]
    scores: _containers.RepeatedCompositeFieldContainer[Score]
    estimated_accuracy: float
    unfound: float
    def __init__(self, picks: _Optional[_Iterable[_Union[Score, _Mapping]]] = ..., scores: _Optional[_Iterable[_Union[Score, _Mapping]]] = ..., estimated_accuracy: _Optional[float] = ..., unfound: _Optional[float] = ...) -> None: ...

class ClassifyRequest(_message.Message):
    __slots__ = ("items", "pool", "space", "queries", "head", "prototypes", "summary_only", "case_sensitive", "ids", "balanced", "levels", "classes", "multi_label", "where")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    PROTOTYPES_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_ONLY_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    BALANCED_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    pool: str
    space: str
    queries: _containers.RepeatedCompositeFieldContainer[Item]
    head: str
    prototypes: bool
    summary_only: bool
    case_sensitive: bool
    ids: _containers.RepeatedScalarFieldContainer[str]
    balanced: bool
    levels: Levels
    classes: _containers.ScalarMap[str, str]
    multi_label: bool
    where: _containers.RepeatedCompositeFieldContainer[Condition]
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., pool: _Optional[str] = ..., space: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., head: _Optional[str] = ..., prototypes: _Optional[bool] = ..., summary_only: _Optional[bool] = ..., case_sensitive: _Optional[bool] = ..., ids: _Optional[_Iterable[str]] = ..., balanced: _Optional[bool] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., classes: _Optional[_Mapping[str, str]] = ..., multi_label: _Optional[bool] = ..., where: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ...) -> None: ...

class Prediction(_message.Message):
    __slots__ = ("id", "label", "confidence", "probabilities", "novelty", "labels")
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    NOVELTY_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    confidence: float
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    novelty: float
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., confidence: _Optional[float] = ..., probabilities: _Optional[_Iterable[float]] = ..., novelty: _Optional[float] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class ClassifyResponse(_message.Message):
    __slots__ = ("predictions", "classes", "estimated_accuracy", "prototypes", "multi_label")
    PREDICTIONS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_ACCURACY_FIELD_NUMBER: _ClassVar[int]
    PROTOTYPES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    predictions: _containers.RepeatedCompositeFieldContainer[Prediction]
    classes: _containers.RepeatedScalarFieldContainer[str]
    estimated_accuracy: float
    prototypes: _containers.RepeatedScalarFieldContainer[bytes]
    multi_label: bool
    def __init__(self, predictions: _Optional[_Iterable[_Union[Prediction, _Mapping]]] = ..., classes: _Optional[_Iterable[str]] = ..., estimated_accuracy: _Optional[float] = ..., prototypes: _Optional[_Iterable[bytes]] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class SearchRequest(_message.Message):
    __slots__ = ("items", "pool", "space", "text", "queries", "count", "case_sensitive", "levels", "classes", "multi_label", "ids", "where")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    QUERIES_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    pool: str
    space: str
    text: str
    queries: _containers.RepeatedCompositeFieldContainer[Item]
    count: int
    case_sensitive: bool
    levels: Levels
    classes: _containers.ScalarMap[str, str]
    multi_label: bool
    ids: _containers.RepeatedScalarFieldContainer[str]
    where: _containers.RepeatedCompositeFieldContainer[Condition]
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., pool: _Optional[str] = ..., space: _Optional[str] = ..., text: _Optional[str] = ..., queries: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., count: _Optional[int] = ..., case_sensitive: _Optional[bool] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., classes: _Optional[_Mapping[str, str]] = ..., multi_label: _Optional[bool] = ..., ids: _Optional[_Iterable[str]] = ..., where: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ...) -> None: ...

class SearchResponse(_message.Message):
    __slots__ = ("matches",)
    MATCHES_FIELD_NUMBER: _ClassVar[int]
    matches: _containers.RepeatedCompositeFieldContainer[Score]
    def __init__(self, matches: _Optional[_Iterable[_Union[Score, _Mapping]]] = ...) -> None: ...

class ReviewLabelsRequest(_message.Message):
    __slots__ = ("items", "pool", "space", "case_sensitive", "levels", "classes", "multi_label")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    pool: str
    space: str
    case_sensitive: bool
    levels: Levels
    classes: _containers.ScalarMap[str, str]
    multi_label: bool
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., pool: _Optional[str] = ..., space: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., classes: _Optional[_Mapping[str, str]] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class LabelReview(_message.Message):
    __slots__ = ("id", "label", "doubt", "suggestion", "annotator", "dissent", "tag")
    class DissentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    DOUBT_FIELD_NUMBER: _ClassVar[int]
    SUGGESTION_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    DISSENT_FIELD_NUMBER: _ClassVar[int]
    TAG_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    doubt: float
    suggestion: str
    annotator: str
    dissent: _containers.ScalarMap[str, str]
    tag: str
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., doubt: _Optional[float] = ..., suggestion: _Optional[str] = ..., annotator: _Optional[str] = ..., dissent: _Optional[_Mapping[str, str]] = ..., tag: _Optional[str] = ...) -> None: ...

class ReviewLabelsResponse(_message.Message):
    __slots__ = ("reviews",)
    REVIEWS_FIELD_NUMBER: _ClassVar[int]
    reviews: _containers.RepeatedCompositeFieldContainer[LabelReview]
    def __init__(self, reviews: _Optional[_Iterable[_Union[LabelReview, _Mapping]]] = ...) -> None: ...

class ExportClassifierRequest(_message.Message):
    __slots__ = ("items", "pool", "space", "head", "case_sensitive", "balanced", "levels", "classes", "multi_label")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    HEAD_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    BALANCED_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    pool: str
    space: str
    head: str
    case_sensitive: bool
    balanced: bool
    levels: Levels
    classes: _containers.ScalarMap[str, str]
    multi_label: bool
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., pool: _Optional[str] = ..., space: _Optional[str] = ..., head: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., balanced: _Optional[bool] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., classes: _Optional[_Mapping[str, str]] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class ExportClassifierResponse(_message.Message):
    __slots__ = ("onnx",)
    ONNX_FIELD_NUMBER: _ClassVar[int]
    onnx: bytes
    def __init__(self, onnx: _Optional[bytes] = ...) -> None: ...

class EmbedRequest(_message.Message):
    __slots__ = ("items", "skip_unreadable", "levels", "space")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    SKIP_UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Item]
    skip_unreadable: bool
    levels: Levels
    space: str
    def __init__(self, items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., skip_unreadable: _Optional[bool] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., space: _Optional[str] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("id", "cause")
    ID_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    id: str
    cause: str
    def __init__(self, id: _Optional[str] = ..., cause: _Optional[str] = ...) -> None: ...

class EmbedResponse(_message.Message):
    __slots__ = ("embeddings", "space", "failures", "levels", "digests")
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    embeddings: _containers.RepeatedScalarFieldContainer[bytes]
    space: str
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    levels: Levels
    digests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, embeddings: _Optional[_Iterable[bytes]] = ..., space: _Optional[str] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., digests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "space", "embedding_width", "views", "image_size", "device", "precision", "strategies", "heads", "limits", "licence")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_WIDTH_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    IMAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    STRATEGIES_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    LICENCE_FIELD_NUMBER: _ClassVar[int]
    name: str
    space: str
    embedding_width: int
    views: int
    image_size: int
    device: str
    precision: str
    strategies: _containers.RepeatedScalarFieldContainer[str]
    heads: _containers.RepeatedScalarFieldContainer[str]
    limits: _containers.ScalarMap[str, int]
    licence: str
    def __init__(self, name: _Optional[str] = ..., space: _Optional[str] = ..., embedding_width: _Optional[int] = ..., views: _Optional[int] = ..., image_size: _Optional[int] = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., strategies: _Optional[_Iterable[str]] = ..., heads: _Optional[_Iterable[str]] = ..., limits: _Optional[_Mapping[str, int]] = ..., licence: _Optional[str] = ...) -> None: ...

class AddImagesRequest(_message.Message):
    __slots__ = ("pool", "items", "space", "replace", "force", "request_id", "levels", "measured", "multi_label")
    POOL_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    MEASURED_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    pool: str
    items: _containers.RepeatedCompositeFieldContainer[Item]
    space: str
    replace: bool
    force: bool
    request_id: str
    levels: Levels
    measured: Levels
    multi_label: bool
    def __init__(self, pool: _Optional[str] = ..., items: _Optional[_Iterable[_Union[Item, _Mapping]]] = ..., space: _Optional[str] = ..., replace: _Optional[bool] = ..., force: _Optional[bool] = ..., request_id: _Optional[str] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., measured: _Optional[_Union[Levels, _Mapping]] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class AddImagesResponse(_message.Message):
    __slots__ = ("added", "unchanged", "failures")
    ADDED_FIELD_NUMBER: _ClassVar[int]
    UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    added: int
    unchanged: int
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    def __init__(self, added: _Optional[int] = ..., unchanged: _Optional[int] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ...) -> None: ...

class ItemMetadata(_message.Message):
    __slots__ = ("id", "values")
    class ValuesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MetadataValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MetadataValue, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    id: str
    values: _containers.MessageMap[str, MetadataValue]
    def __init__(self, id: _Optional[str] = ..., values: _Optional[_Mapping[str, MetadataValue]] = ...) -> None: ...

class SetMetadataRequest(_message.Message):
    __slots__ = ("pool", "items", "request_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    items: _containers.RepeatedCompositeFieldContainer[ItemMetadata]
    request_id: str
    def __init__(self, pool: _Optional[str] = ..., items: _Optional[_Iterable[_Union[ItemMetadata, _Mapping]]] = ..., request_id: _Optional[str] = ...) -> None: ...

class ConfigurePoolRequest(_message.Message):
    __slots__ = ("pool", "group_key", "multi_label", "request_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    GROUP_KEY_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    group_key: str
    multi_label: bool
    request_id: str
    def __init__(self, pool: _Optional[str] = ..., group_key: _Optional[str] = ..., multi_label: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class SetLabelsRequest(_message.Message):
    __slots__ = ("pool", "labels", "annotator", "request_id", "method", "case_sensitive", "client_id", "methods", "keep_existing", "source", "reuse_names", "source_digest", "override", "seen_revision", "tags", "scope", "multi_label")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class MethodsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TagAnswer
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TagAnswer, _Mapping]] = ...) -> None: ...
    POOL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    METHODS_FIELD_NUMBER: _ClassVar[int]
    KEEP_EXISTING_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    REUSE_NAMES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    OVERRIDE_FIELD_NUMBER: _ClassVar[int]
    SEEN_REVISION_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    pool: str
    labels: _containers.ScalarMap[str, str]
    annotator: str
    request_id: str
    method: str
    case_sensitive: bool
    client_id: str
    methods: _containers.ScalarMap[str, str]
    keep_existing: bool
    source: str
    reuse_names: bool
    source_digest: str
    override: bool
    seen_revision: int
    tags: _containers.MessageMap[str, TagAnswer]
    scope: str
    multi_label: bool
    def __init__(self, pool: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., method: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., client_id: _Optional[str] = ..., methods: _Optional[_Mapping[str, str]] = ..., keep_existing: _Optional[bool] = ..., source: _Optional[str] = ..., reuse_names: _Optional[bool] = ..., source_digest: _Optional[str] = ..., override: _Optional[bool] = ..., seen_revision: _Optional[int] = ..., tags: _Optional[_Mapping[str, TagAnswer]] = ..., scope: _Optional[str] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class RejectLabelsRequest(_message.Message):
    __slots__ = ("pool", "labels", "annotator", "request_id", "case_sensitive", "client_id", "seen_revision", "scope", "multi_label")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    POOL_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    SEEN_REVISION_FIELD_NUMBER: _ClassVar[int]
    SCOPE_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    pool: str
    labels: _containers.ScalarMap[str, str]
    annotator: str
    request_id: str
    case_sensitive: bool
    client_id: str
    seen_revision: int
    scope: str
    multi_label: bool
    def __init__(self, pool: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., client_id: _Optional[str] = ..., seen_revision: _Optional[int] = ..., scope: _Optional[str] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class SetClassesRequest(_message.Message):
    __slots__ = ("pool", "classes", "annotator", "request_id", "case_sensitive", "client_id", "multi_label")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    POOL_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    pool: str
    classes: _containers.ScalarMap[str, str]
    annotator: str
    request_id: str
    case_sensitive: bool
    client_id: str
    multi_label: bool
    def __init__(self, pool: _Optional[str] = ..., classes: _Optional[_Mapping[str, str]] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., client_id: _Optional[str] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class RemoveClassRequest(_message.Message):
    __slots__ = ("pool", "name", "reject", "annotator", "request_id", "client_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REJECT_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    name: str
    reject: str
    annotator: str
    request_id: str
    client_id: str
    def __init__(self, pool: _Optional[str] = ..., name: _Optional[str] = ..., reject: _Optional[str] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., client_id: _Optional[str] = ...) -> None: ...

class UndoRequest(_message.Message):
    __slots__ = ("pool", "annotator", "request_id", "client_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    annotator: str
    request_id: str
    client_id: str
    def __init__(self, pool: _Optional[str] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., client_id: _Optional[str] = ...) -> None: ...

class UndoResponse(_message.Message):
    __slots__ = ("description", "ids")
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    description: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, description: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RenameLabelRequest(_message.Message):
    __slots__ = ("pool", "old", "new", "annotator", "request_id", "case_sensitive", "client_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    OLD_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    CASE_SENSITIVE_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    old: str
    new: str
    annotator: str
    request_id: str
    case_sensitive: bool
    client_id: str
    def __init__(self, pool: _Optional[str] = ..., old: _Optional[str] = ..., new: _Optional[str] = ..., annotator: _Optional[str] = ..., request_id: _Optional[str] = ..., case_sensitive: _Optional[bool] = ..., client_id: _Optional[str] = ...) -> None: ...

class SkipImagesRequest(_message.Message):
    __slots__ = ("pool", "ids", "undo", "request_id", "annotator", "client_id", "source")
    POOL_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    CLIENT_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    pool: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    undo: bool
    request_id: str
    annotator: str
    client_id: str
    source: str
    def __init__(self, pool: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., undo: _Optional[bool] = ..., request_id: _Optional[str] = ..., annotator: _Optional[str] = ..., client_id: _Optional[str] = ..., source: _Optional[str] = ...) -> None: ...

class ReserveImagesRequest(_message.Message):
    __slots__ = ("pool", "ids", "seconds", "request_id", "holder")
    POOL_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    pool: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    seconds: float
    request_id: str
    holder: str
    def __init__(self, pool: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., seconds: _Optional[float] = ..., request_id: _Optional[str] = ..., holder: _Optional[str] = ...) -> None: ...

class RemoveImagesRequest(_message.Message):
    __slots__ = ("pool", "ids", "force", "request_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    force: bool
    request_id: str
    def __init__(self, pool: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., force: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class ListLabelsRequest(_message.Message):
    __slots__ = ("pool", "page_size", "page_token", "history")
    POOL_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    pool: str
    page_size: int
    page_token: str
    history: bool
    def __init__(self, pool: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ..., history: _Optional[bool] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("id", "label", "annotator", "time", "method", "verified", "labels")
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    VERIFIED_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    annotator: str
    time: float
    method: str
    verified: bool
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., annotator: _Optional[str] = ..., time: _Optional[float] = ..., method: _Optional[str] = ..., verified: _Optional[bool] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class ListItemsRequest(_message.Message):
    __slots__ = ("pool", "page_token", "ids", "changed_after", "where")
    POOL_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AFTER_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    pool: str
    page_token: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    changed_after: int
    where: _containers.RepeatedCompositeFieldContainer[Condition]
    def __init__(self, pool: _Optional[str] = ..., page_token: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ..., changed_after: _Optional[int] = ..., where: _Optional[_Iterable[_Union[Condition, _Mapping]]] = ...) -> None: ...

class PoolItem(_message.Message):
    __slots__ = ("id", "label", "method", "verified", "rejected", "skipped", "drawn", "digest", "outside", "metadata", "labels", "is_complete")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MetadataValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MetadataValue, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    VERIFIED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    OUTSIDE_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    IS_COMPLETE_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    method: str
    verified: bool
    rejected: _containers.RepeatedScalarFieldContainer[str]
    skipped: bool
    drawn: bool
    digest: bytes
    outside: bool
    metadata: _containers.MessageMap[str, MetadataValue]
    labels: _containers.RepeatedScalarFieldContainer[str]
    is_complete: bool
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., method: _Optional[str] = ..., verified: _Optional[bool] = ..., rejected: _Optional[_Iterable[str]] = ..., skipped: _Optional[bool] = ..., drawn: _Optional[bool] = ..., digest: _Optional[bytes] = ..., outside: _Optional[bool] = ..., metadata: _Optional[_Mapping[str, MetadataValue]] = ..., labels: _Optional[_Iterable[str]] = ..., is_complete: _Optional[bool] = ...) -> None: ...

class ListItemsResponse(_message.Message):
    __slots__ = ("items", "next_page_token")
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[PoolItem]
    next_page_token: str
    def __init__(self, items: _Optional[_Iterable[_Union[PoolItem, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class ListLabelsResponse(_message.Message):
    __slots__ = ("labels", "next_page_token", "multi_label")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedCompositeFieldContainer[Label]
    next_page_token: str
    multi_label: bool
    def __init__(self, labels: _Optional[_Iterable[_Union[Label, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class ListSlicesRequest(_message.Message):
    __slots__ = ("pool", "key", "estimate")
    POOL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    pool: str
    key: str
    estimate: bool
    def __init__(self, pool: _Optional[str] = ..., key: _Optional[str] = ..., estimate: _Optional[bool] = ...) -> None: ...

class Slice(_message.Message):
    __slots__ = ("value", "size", "labelled", "estimated_accuracy")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LABELLED_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_ACCURACY_FIELD_NUMBER: _ClassVar[int]
    value: MetadataValue
    size: int
    labelled: int
    estimated_accuracy: float
    def __init__(self, value: _Optional[_Union[MetadataValue, _Mapping]] = ..., size: _Optional[int] = ..., labelled: _Optional[int] = ..., estimated_accuracy: _Optional[float] = ...) -> None: ...

class ListSlicesResponse(_message.Message):
    __slots__ = ("slices",)
    SLICES_FIELD_NUMBER: _ClassVar[int]
    slices: _containers.RepeatedCompositeFieldContainer[Slice]
    def __init__(self, slices: _Optional[_Iterable[_Union[Slice, _Mapping]]] = ...) -> None: ...

class GetPoolRequest(_message.Message):
    __slots__ = ("pool",)
    POOL_FIELD_NUMBER: _ClassVar[int]
    pool: str
    def __init__(self, pool: _Optional[str] = ...) -> None: ...

class Pool(_message.Message):
    __slots__ = ("name", "space", "size", "labelled", "skipped", "classes", "disagreements", "audits", "levels", "estimates", "revision", "reset_revision", "examples", "conflicts", "declared_classes", "metadata_keys", "group_key", "multi_label")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class ExamplesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class DeclaredClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    SPACE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    LABELLED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    DISAGREEMENTS_FIELD_NUMBER: _ClassVar[int]
    AUDITS_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATES_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    RESET_REVISION_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    CONFLICTS_FIELD_NUMBER: _ClassVar[int]
    DECLARED_CLASSES_FIELD_NUMBER: _ClassVar[int]
    METADATA_KEYS_FIELD_NUMBER: _ClassVar[int]
    GROUP_KEY_FIELD_NUMBER: _ClassVar[int]
    MULTI_LABEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    space: str
    size: int
    labelled: int
    skipped: int
    classes: _containers.ScalarMap[str, int]
    disagreements: _containers.RepeatedCompositeFieldContainer[Disagreement]
    audits: int
    levels: Levels
    estimates: _containers.RepeatedCompositeFieldContainer[Estimate]
    revision: int
    reset_revision: int
    examples: _containers.ScalarMap[str, str]
    conflicts: _containers.RepeatedScalarFieldContainer[str]
    declared_classes: _containers.ScalarMap[str, str]
    metadata_keys: _containers.RepeatedScalarFieldContainer[str]
    group_key: str
    multi_label: bool
    def __init__(self, name: _Optional[str] = ..., space: _Optional[str] = ..., size: _Optional[int] = ..., labelled: _Optional[int] = ..., skipped: _Optional[int] = ..., classes: _Optional[_Mapping[str, int]] = ..., disagreements: _Optional[_Iterable[_Union[Disagreement, _Mapping]]] = ..., audits: _Optional[int] = ..., levels: _Optional[_Union[Levels, _Mapping]] = ..., estimates: _Optional[_Iterable[_Union[Estimate, _Mapping]]] = ..., revision: _Optional[int] = ..., reset_revision: _Optional[int] = ..., examples: _Optional[_Mapping[str, str]] = ..., conflicts: _Optional[_Iterable[str]] = ..., declared_classes: _Optional[_Mapping[str, str]] = ..., metadata_keys: _Optional[_Iterable[str]] = ..., group_key: _Optional[str] = ..., multi_label: _Optional[bool] = ...) -> None: ...

class Estimate(_message.Message):
    __slots__ = ("labels", "accuracy")
    LABELS_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    labels: int
    accuracy: float
    def __init__(self, labels: _Optional[int] = ..., accuracy: _Optional[float] = ...) -> None: ...

class Disagreement(_message.Message):
    __slots__ = ("id", "label", "annotator", "dissent")
    class DissentEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ANNOTATOR_FIELD_NUMBER: _ClassVar[int]
    DISSENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    label: str
    annotator: str
    dissent: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., label: _Optional[str] = ..., annotator: _Optional[str] = ..., dissent: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ListPoolsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListPoolsResponse(_message.Message):
    __slots__ = ("pools",)
    POOLS_FIELD_NUMBER: _ClassVar[int]
    pools: _containers.RepeatedCompositeFieldContainer[Pool]
    def __init__(self, pools: _Optional[_Iterable[_Union[Pool, _Mapping]]] = ...) -> None: ...

class DeletePoolRequest(_message.Message):
    __slots__ = ("pool", "force", "request_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    force: bool
    request_id: str
    def __init__(self, pool: _Optional[str] = ..., force: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class DeletePoolResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenAuditRequest(_message.Message):
    __slots__ = ("pool", "restart", "request_id")
    POOL_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    pool: str
    restart: bool
    request_id: str
    def __init__(self, pool: _Optional[str] = ..., restart: _Optional[bool] = ..., request_id: _Optional[str] = ...) -> None: ...

class OpenAuditResponse(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class DrawAuditRequest(_message.Message):
    __slots__ = ("pool", "audit", "count", "reserve_seconds", "request_id", "holder")
    POOL_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    RESERVE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    pool: str
    audit: int
    count: int
    reserve_seconds: float
    request_id: str
    holder: str
    def __init__(self, pool: _Optional[str] = ..., audit: _Optional[int] = ..., count: _Optional[int] = ..., reserve_seconds: _Optional[float] = ..., request_id: _Optional[str] = ..., holder: _Optional[str] = ...) -> None: ...

class DrawAuditResponse(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class GetAuditRequest(_message.Message):
    __slots__ = ("pool", "audit", "target", "overall_only", "by")
    POOL_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    OVERALL_ONLY_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    pool: str
    audit: int
    target: float
    overall_only: bool
    by: str
    def __init__(self, pool: _Optional[str] = ..., audit: _Optional[int] = ..., target: _Optional[float] = ..., overall_only: _Optional[bool] = ..., by: _Optional[str] = ...) -> None: ...

class Bounds(_message.Message):
    __slots__ = ("low", "estimate", "high")
    LOW_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    low: float
    estimate: float
    high: float
    def __init__(self, low: _Optional[float] = ..., estimate: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class ClassBounds(_message.Message):
    __slots__ = ("precision", "recall", "count")
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    precision: Bounds
    recall: Bounds
    count: Bounds
    def __init__(self, precision: _Optional[_Union[Bounds, _Mapping]] = ..., recall: _Optional[_Union[Bounds, _Mapping]] = ..., count: _Optional[_Union[Bounds, _Mapping]] = ...) -> None: ...

class SliceBounds(_message.Message):
    __slots__ = ("value", "size", "drawn", "wrong", "low", "estimate", "high")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    WRONG_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    value: MetadataValue
    size: int
    drawn: int
    wrong: int
    low: float
    estimate: float
    high: float
    def __init__(self, value: _Optional[_Union[MetadataValue, _Mapping]] = ..., size: _Optional[int] = ..., drawn: _Optional[int] = ..., wrong: _Optional[int] = ..., low: _Optional[float] = ..., estimate: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class PastAudit(_message.Message):
    __slots__ = ("number", "started", "drawn", "low")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    number: int
    started: float
    drawn: int
    low: float
    def __init__(self, number: _Optional[int] = ..., started: _Optional[float] = ..., drawn: _Optional[int] = ..., low: _Optional[float] = ...) -> None: ...

class AuditStatus(_message.Message):
    __slots__ = ("number", "started", "time", "low", "estimate", "high", "classes", "size", "trusted", "frozen", "drawn", "wrong", "unanswered", "uncovered", "removed", "earlier", "statement", "answers_needed", "labels_first", "missing", "queued", "obstacle", "slices")
    class ClassesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: ClassBounds
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[ClassBounds, _Mapping]] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    TRUSTED_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    DRAWN_FIELD_NUMBER: _ClassVar[int]
    WRONG_FIELD_NUMBER: _ClassVar[int]
    UNANSWERED_FIELD_NUMBER: _ClassVar[int]
    UNCOVERED_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    STATEMENT_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_NEEDED_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIRST_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    QUEUED_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    number: int
    started: float
    time: float
    low: float
    estimate: float
    high: float
    classes: _containers.MessageMap[str, ClassBounds]
    size: int
    trusted: int
    frozen: int
    drawn: int
    wrong: int
    unanswered: int
    uncovered: int
    removed: int
    earlier: _containers.RepeatedCompositeFieldContainer[PastAudit]
    statement: str
    answers_needed: int
    labels_first: int
    missing: int
    queued: int
    obstacle: str
    slices: _containers.RepeatedCompositeFieldContainer[SliceBounds]
    def __init__(self, number: _Optional[int] = ..., started: _Optional[float] = ..., time: _Optional[float] = ..., low: _Optional[float] = ..., estimate: _Optional[float] = ..., high: _Optional[float] = ..., classes: _Optional[_Mapping[str, ClassBounds]] = ..., size: _Optional[int] = ..., trusted: _Optional[int] = ..., frozen: _Optional[int] = ..., drawn: _Optional[int] = ..., wrong: _Optional[int] = ..., unanswered: _Optional[int] = ..., uncovered: _Optional[int] = ..., removed: _Optional[int] = ..., earlier: _Optional[_Iterable[_Union[PastAudit, _Mapping]]] = ..., statement: _Optional[str] = ..., answers_needed: _Optional[int] = ..., labels_first: _Optional[int] = ..., missing: _Optional[int] = ..., queued: _Optional[int] = ..., obstacle: _Optional[str] = ..., slices: _Optional[_Iterable[_Union[SliceBounds, _Mapping]]] = ...) -> None: ...

class ListAuditResultsRequest(_message.Message):
    __slots__ = ("pool", "audit", "page_token")
    POOL_FIELD_NUMBER: _ClassVar[int]
    AUDIT_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    pool: str
    audit: int
    page_token: str
    def __init__(self, pool: _Optional[str] = ..., audit: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...
