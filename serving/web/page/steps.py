"""Translation of each page step into one write to the annotation log."""

from typing import TypedDict

from sdk.api import Api, requests
from sdk.client import Client
from sdk.core.labels import BULK, GROUP_SCOPE, PICKED
from serving.formats.readers.class_lists import parse_class_list
from serving.web.page import messages
from serving.web.page.cards import create_item_card
from serving.web.page.leases import LeaseManager


class _StepFields(TypedDict):
    pool: str
    request_id: str
    annotator: str
    client_id: str


class StepWriter:
    """Writes the page's steps to the annotation log. It is thread-safe.

    Writes are case-sensitive, since the page has already confirmed a case-only difference.
    """

    def __init__(self, api: Api, pool_name: str, leases: LeaseManager) -> None:
        self._api, self._pool, self._leases = api, Client(api, progress=False).pool(pool_name), leases

    def write_step(self, step: messages.StepRequest) -> tuple[list[str], messages.UndoResult | None]:
        """Store `step`. Return the ids that conflicted with it, and the result if it is an undo."""
        fields = _StepFields(
            pool=self._pool.name, request_id=step.id, annotator=step.annotator, client_id=step.client_id
        )
        match step.action:
            case messages.SetLabelsAction() | messages.SetTagsAction() as action:
                request = requests.SetLabelsRequest(
                    **fields,
                    labels={i: name for i, name in action.labels.items() if isinstance(name, str)},
                    tags={
                        i: requests.TagAnswer(tags.present, tags.absent, tags.is_complete)
                        for i, tags in action.labels.items()
                        if isinstance(tags, messages.TagDecisions)
                    },
                    method=BULK if action.is_bulk else PICKED,
                    keep_existing=action.is_bulk,
                    reuse_names=action.is_new_class,
                    seen_revision=action.seen_revision,
                    scope=action.scope,
                    case_sensitive=True,
                )
                conflict_ids = self._api.set_labels(request).conflicts
                # An item with a partial answer stays open.
                partial_ids = [i for i, answer in request.tags.items() if not answer.is_complete]
                self._leases.release_leases(messages.LeaseRequest(step.holder, partial_ids))
                return conflict_ids, None
            case messages.RejectLabelsAction(labels, seen_revision):
                self._api.reject_labels(
                    requests.RejectLabelsRequest(
                        **fields,
                        labels=labels,
                        seen_revision=seen_revision,
                        scope=GROUP_SCOPE,
                        case_sensitive=True,
                    )
                )
                self._leases.release_leases(messages.LeaseRequest(step.holder, list(labels)))
            case messages.SkipItemsAction(item_ids):
                self._api.skip_images(requests.SkipImagesRequest(**fields, ids=item_ids))
                # An audit offers a skipped draw again only if nobody holds it.
                self._leases.release_leases(messages.LeaseRequest(step.holder, item_ids))
            case messages.SetClassesAction(text):
                classes = parse_class_list(text, "the list") if text.strip() else {}
                self._api.set_classes(requests.SetClassesRequest(**fields, classes=classes))
            case messages.RenameClassAction(old_name, new_name):
                self._api.rename_label(
                    requests.RenameLabelRequest(**fields, old=old_name, new=new_name, case_sensitive=True)
                )
            case messages.RemoveClassAction(name, rejected_class):
                self._api.remove_class(
                    requests.RemoveClassRequest(**fields, name=name, reject=rejected_class)
                )
            case messages.UndoAction(previous_holders):
                return self._undo_step(requests.UndoRequest(**fields), step.holder, previous_holders)
        return [], None

    def _undo_step(
        self, request: requests.UndoRequest, holder: str, previous_holders: list[str]
    ) -> tuple[list[str], messages.UndoResult]:
        """Revoke a step, and lease its reopened items to `holder` before another tab can pick them."""
        counts_before = self._pool.describe().classes
        revoked = self._api.undo(request)
        items = {item.id: item for item in self._pool.list_items(ids=revoked.ids) if not item.outside}
        open_ids = [item.id for item in items.values() if not item.verified]
        conflict_ids = self._leases.transfer_leases(previous_holders, holder, open_ids)
        counts_after = (description := self._pool.describe()).classes
        unlabelled_count = sum(not item.label for item in items.values())
        reduced_classes = [
            name
            for name, count in counts_before.items()
            if 0 < unlabelled_count == count - counts_after.get(name, 0)
        ]
        cards = [
            create_item_card(items[item_id], group_key=description.group_key)
            for item_id in revoked.ids
            if item_id in items
        ]
        class_name = reduced_classes[0] if len(reduced_classes) == 1 else ""
        return conflict_ids, messages.UndoResult(revoked.description, cards, class_name)
