"""The JSON messages that the page's scripts send and receive. Field names are part of that protocol."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from sdk.api.responses import AuditStatus
from serving.jobs.slices import SliceSummary
from serving.web.overview import ClassSummary

BatchSize = Annotated[int, Meta(ge=1, le=400)]
Revision = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
Identifier = Annotated[str, Meta(min_length=1, max_length=64)]
Conditions = Annotated[list[str], Meta(max_length=64)]  # as `--where` takes them
Scope = Literal["group", "item"]  # of an answer about a member of a group

# Requests


class EmptyRequest(Struct):
    pass


class SetLabelsAction(Struct, tag="set_labels"):
    labels: dict[str, str]  # by item id; "" removes the label
    is_bulk: bool = False
    is_new_class: bool = False  # the annotator typed the name as a new class, so it is not a stale name
    seen_revision: Revision = 0  # at which the oldest of the images was loaded
    scope: Scope = "group"


class TagDecisions(Struct):
    present: list[str] = []
    absent: list[str] = []
    is_complete: bool = False  # every tag that is not present is absent


class SetTagsAction(Struct, tag="set_tags"):
    labels: dict[str, TagDecisions]  # by item id
    is_bulk: bool = False
    is_new_class: bool = False
    seen_revision: Revision = 0
    scope: Scope = "group"


class RejectLabelsAction(Struct, tag="reject_labels"):
    labels: dict[str, str]
    seen_revision: Revision = 0


class SkipItemsAction(Struct, tag="skip_items"):
    item_ids: list[str]


class SetClassesAction(Struct, tag="set_classes"):
    text: str  # one class to a line; blank text declares none


class RenameClassAction(Struct, tag="rename_class"):
    old_name: str
    new_name: str


class RemoveClassAction(Struct, tag="remove_class"):
    name: str
    rejected_class: str = ""  # if set, the items that lose their label get a rejection of this class


class UndoAction(Struct, tag="undo"):
    # The browser's other tabs that made steps recently. An undo restores the lease that its step ended.
    previous_holders: Annotated[list[Identifier], Meta(max_length=16)] = []


class StepRequest(Struct):
    """One write to the annotation log. It is applied once, however often its `id` arrives."""

    id: Identifier
    annotator: str
    client_id: Identifier  # one browser profile, which is the scope of an undo
    holder: Identifier  # one tab, which is the owner of a lease
    action: (
        SetLabelsAction
        | SetTagsAction
        | RejectLabelsAction
        | SkipItemsAction
        | SetClassesAction
        | RenameClassAction
        | RemoveClassAction
        | UndoAction
    )


class LeaseRequest(Struct):
    holder: Identifier
    item_ids: list[str]


class BatchRequest(Struct):
    """A request for picks or audit draws. A retry with the same `request_id` gets the same items."""

    holder: Identifier
    request_id: Identifier
    count: BatchSize
    find_class: str = ""
    where: Conditions = []


class GridRequest(Struct):
    holder: Identifier
    count: BatchSize
    class_name: str = ""  # by default, the class with the most expected errors
    most_confident_first: bool = False
    excluded_ids: list[str] = []
    where: Conditions = []


class ListRequest(Struct):
    kind: Literal["class", "all", "suspects", "disputes", "novel", "search"]
    class_name: str = ""
    phrase: str = ""  # to search for
    image: bytes | None = None  # to search for, in place of `phrase`
    where: Conditions = []


class DetailsRequest(Struct):
    item_ids: Annotated[list[str], Meta(max_length=400)]


class FilterRequest(Struct):
    where: Conditions


class KeyRequest(Struct):
    key: str = ""


class StartAuditRequest(Struct):
    restart: bool = False


class AuditStatusRequest(Struct):
    target: float


# Responses


class ItemCard(Struct, omit_defaults=True):
    """An item with its label, or else with the model's prediction."""

    id: str
    label: str = ""
    method: str = ""
    is_verified: bool = False
    prediction: str = ""
    confidence: float = 0
    note: str = ""
    tags: list[str] = []  # that it has, which `label` joins
    is_complete: bool = False  # it has a label, or a decision about every tag
    predicted_tags: list[str] = []
    group: str = ""  # equal for the members of one group
    # These are set only for a large image.
    metadata: dict[str, str] = {}
    group_size: int = 0
    related_ids: list[str] = []  # its group's members, or its neighbouring frames


class CardList(Struct):
    cards: list[ItemCard]
    class_name: str = ""
    remaining_count: float | None = None  # the approximate number of unlabelled items of that class
    is_current: bool = True  # False while the model has newer labels or more items to process


class LeaseResult(Struct):
    conflict_ids: list[str]  # leased to another holder
    closed_ids: list[str]  # have a verified label, or are not in the job
    skipped_ids: list[str]  # leased like the rest, since an audit offers skipped draws again


class ClassState(Struct):
    name: str
    count: int
    example_id: str
    description: str | None = None  # None unless the class is declared


class JobState(Struct):
    title: str
    annotator: str
    process_id: str  # changes when the command restarts
    revision: int
    item_count: int
    labelled_count: int
    skipped_count: int
    source_count: int  # the items in the image directory, embedded or not
    embedded_count: int
    embedding_error: str
    classes: list[ClassState]
    renamed_classes: dict[str, str]  # the current name, by former name
    estimate: str | None  # the formatted share of all items whose result is expected to be correct
    has_audit: bool
    has_regions: bool
    has_groups: bool
    multi_label: bool
    metadata_keys: list[str]
    where: list[str]  # the conditions with which a tab starts
    prediction_version: int  # increases whenever the cached predictions or reviews change


class UndoResult(Struct):
    description: str  # "" if there was no step to revoke
    cards: list[ItemCard]  # the step's items, as they are after the undo
    class_name: str  # the class that all of `cards` lost, or ""


class StepResult(Struct):
    state: JobState
    conflict_ids: list[str]  # items that a bulk accept left alone, or that an undo could not lease
    undo: UndoResult | None


class RecommendedAction(Struct):
    text: str
    view: str


class EstimatePoint(Struct):
    label_count: int
    accuracy: float  # of all items
    text: str


class ProgressSummary(Struct):
    state: JobState
    estimates: list[EstimatePoint]
    classes: list[ClassSummary]
    advice: RecommendedAction
    audit: AuditStatus | None
    adapt_command: str  # "" unless adaptation is likely to help


class SliceTable(Struct):
    key: str  # "" if no key divides the job into a few parts
    keys: list[str]
    rows: list[SliceSummary]
    conditions: list[str]  # the filter of each row


class AuditSummary(Struct):
    state: JobState
    status: AuditStatus


class SortResult(Struct):
    output_directory: str
