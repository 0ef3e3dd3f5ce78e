"""The request handlers of the labelling, progress and audit views. Each takes one message and returns one."""

import secrets
from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from sdk.api import requests
from sdk.api.responses import AccuracyEstimate, PoolDescription
from sdk.client import Client
from sdk.client.metadata import parse_where
from sdk.core.errors import PreconditionError
from sdk.imaging.regions import parse_item_id
from serving.jobs.estimate import convert_to_job_accuracy, describe_estimate, estimate_job_accuracy
from serving.jobs.metadata import CAPTURE_KEYS, sort_metadata_keys
from serving.jobs.workspace import Workspace
from serving.web.overview import list_suspect_labels
from serving.web.page import messages
from serving.web.page.advice import recommend_next_action, should_recommend_adaptation
from serving.web.page.annotation_cache import AnnotationCache
from serving.web.page.cards import CardDetailer, create_prediction_cards
from serving.web.page.filters import FilterHandlers
from serving.web.page.grids import GridSelector
from serving.web.page.leases import LEASE_SECONDS, LeaseManager
from serving.web.page.messages import CardList, ItemCard
from serving.web.page.prediction_cache import PredictionCache
from serving.web.page.rename_tracker import RenameTracker
from serving.web.page.steps import StepWriter
from serving.web.page.tag_grids import lease_tag_grid

_MIN_SHOWN_CONFIDENCE = 0.8  # a less confident prediction would only bias the annotator
_MIN_PROBABLY_WRONG_DOUBT = 0.5


class PageHandlers:
    """Handles the JSON requests of every view except Browse and Export. It is thread-safe."""

    def __init__(
        self,
        workspace: Workspace,
        predictions: PredictionCache,
        annotations: AnnotationCache,
        leases: LeaseManager,
        where: list[str],
    ) -> None:
        self._workspace, self._predictions, self._leases = workspace, predictions, leases
        self._pool = Client(workspace.api, progress=False).pool(workspace.pool_name)
        self._annotations, self._renames = annotations, RenameTracker(self._pool)
        self._filters, self._where = FilterHandlers(workspace), where
        self._detailer = CardDetailer(self._pool, workspace.listing)
        self._steps = StepWriter(workspace.api, workspace.pool_name, leases)
        self._process_id = secrets.token_hex(8)

    def get_state(self, _request: messages.EmptyRequest) -> messages.JobState:
        return self._create_state(self._pool.describe())

    def apply_step(self, step: messages.StepRequest) -> messages.StepResult:
        if isinstance(step.action, messages.SetClassesAction):
            self._workspace.add_text_view()
        conflict_ids, undo_result = self._steps.write_step(step)
        return messages.StepResult(self._create_state(self._pool.describe()), conflict_ids, undo_result)

    def select_picks(self, request: messages.BatchRequest) -> CardList:
        """Lease the next picks to the holder. A card has a prediction only if that is confident."""
        if request.find_class and not self._pool.describe().classes.get(request.find_class):
            self._workspace.add_text_view()
        (worker := self._workspace.worker).can_pick.wait()
        selection = self._workspace.api.select_next(
            requests.SelectNextRequest(
                pool=self._pool.name,
                count=request.count,
                find=request.find_class,
                where=parse_where(self._filters.prepare_where(request.where)),
                reserve_seconds=LEASE_SECONDS,
                request_id=request.request_id,
                holder=request.holder,
            )
        )
        cards = {card.id: card for card in self._describe_items([pick.id for pick in selection.picks])}
        if selection.estimated_accuracy is not None:
            if not request.where:
                self._predictions.unlabelled_accuracy = selection.estimated_accuracy
            self._add_predictions(cards)
        return CardList(
            list(cards.values()), remaining_count=selection.unfound, is_current=worker.is_complete
        )

    def select_grid(self, request: messages.GridRequest) -> CardList:
        """Lease open items that are predicted as one class to the holder."""
        description = self._pool.describe()
        is_current = self._predictions.wait_for_overview(description.revision)
        overview, items = self._predictions.overview, self._annotations.get_items(description)
        class_names = [name for name in description.classes if request.class_name in ("", name)]
        if description.multi_label:
            tags = sorted(class_names, key=lambda name: -overview.expected_errors.get(name, 0))
            where = self._filters.prepare_where(request.where)
            return lease_tag_grid(self._workspace.api, self._pool.name, request, tags, where)
        selector = GridSelector(request, overview, items, self._filters.find_matching_ids(request.where))
        class_name, rows = selector.lease_grid(class_names, self._pool, self._leases)
        remaining_count = sum(
            selector.can_offer(overview.ids[row], class_name)
            for row in overview.get_class_rows(class_name).tolist()
        )
        cards = create_prediction_cards(overview, rows)
        if description.group_key:
            sizes = {card.id: card.group_size for card in self._describe_items([card.id for card in cards])}
            cards = [replace(card, group_size=sizes.get(card.id, 0)) for card in cards]
        return CardList(cards, class_name, remaining_count, is_current)

    def get_details(self, request: messages.DetailsRequest) -> CardList:
        return CardList(self._describe_items(request.item_ids))

    def get_progress(self, _request: messages.EmptyRequest) -> messages.ProgressSummary:
        description, predictions = self._pool.describe(), self._predictions
        predictions.wait_for_reviews(description.revision)
        audit_status, accuracy = predictions.fetch_audit_status(), predictions.unlabelled_accuracy
        state = self._create_state(description)
        item_count = state.item_count if self._workspace.worker.is_complete else state.source_count
        estimates = [entry for entry in description.estimates if entry.labels < description.labelled]
        if accuracy is not None and description.labelled:
            estimates.append(AccuracyEstimate(description.labelled, accuracy))
        shares = [
            convert_to_job_accuracy(entry.accuracy, entry.labels, description.size) for entry in estimates
        ]
        suspect_count = sum(
            review.doubt > _MIN_PROBABLY_WRONG_DOUBT for review in list_suspect_labels(predictions.reviews)
        )
        should_adapt = should_recommend_adaptation(state.classes, item_count, accuracy)
        return messages.ProgressSummary(
            state=state,
            estimates=[
                messages.EstimatePoint(entry.labels, share, describe_estimate(share))
                for entry, share in zip(estimates, shares, strict=True)
            ],
            classes=predictions.overview.summarize_classes(description.classes),
            advice=recommend_next_action(
                len(state.classes), description.labelled, item_count, accuracy, suspect_count, audit_status
            ),
            audit=audit_status,
            adapt_command=self._workspace.adapt_command if should_adapt else "",
        )

    def start_audit(self, request: messages.StartAuditRequest) -> messages.AuditSummary:
        self._workspace.refresh()
        self._workspace.require_all_embedded()
        self._pool.audit(restart=request.restart)
        return self._summarize_audit(None, by_class=False)

    def get_audit_status(self, request: messages.AuditStatusRequest) -> messages.AuditSummary:
        """Return the overall bounds, which the Audit view reads after each answer."""
        return self._summarize_audit(request.target, by_class=False)

    def get_audit_bounds(self, request: messages.AuditStatusRequest) -> messages.AuditSummary:
        """Rescan the image directory, and return the bounds with those of each class."""
        self._workspace.refresh()
        return self._summarize_audit(request.target, by_class=True)

    def draw_audit_items(self, request: messages.BatchRequest) -> CardList:
        """Lease the next draws to the holder. The cards have no prediction, which would bias the answer."""
        drawn = self._workspace.api.draw_audit(
            requests.DrawAuditRequest(
                pool=self._pool.name,
                count=request.count,
                reserve_seconds=LEASE_SECONDS,
                request_id=request.request_id,
                holder=request.holder,
            )
        )
        # The page needs a draw's unverified label to update its class counts, and does not display it.
        cards = self._describe_items(drawn.ids)
        for card in cards:  # any other key may hold a hint or an old label
            card.metadata = {key: text for key, text in card.metadata.items() if key in CAPTURE_KEYS}
        return CardList(cards)

    def _describe_items(self, ids: list[str]) -> list[ItemCard]:
        if self._detailer.listing is not self._workspace.listing:
            self._detailer = CardDetailer(self._pool, self._workspace.listing)
        return self._detailer.describe_items(ids)

    def _add_predictions(self, cards: Mapping[str, ItemCard]) -> None:
        description = self._pool.describe()
        if not cards or not (description.multi_label or len(description.classes) > 1):
            return  # a single class is predicted for everything
        for result in self._pool.classify(ids=cards):
            card = cards[result.id]
            if description.multi_label:
                card.predicted_tags = [
                    t for t, p in result.probabilities.items() if p >= _MIN_SHOWN_CONFIDENCE
                ]
            elif result.confidence >= _MIN_SHOWN_CONFIDENCE:
                card.prediction, card.confidence = result.label, result.confidence

    def _summarize_audit(self, target: float | None, *, by_class: bool) -> messages.AuditSummary:
        if not (status := self._predictions.fetch_audit_status(target, by_class=by_class)):
            raise PreconditionError("the job has no audit; begin one first")
        return messages.AuditSummary(self._create_state(self._pool.describe()), status)

    def _create_state(self, description: PoolDescription) -> messages.JobState:
        workspace, worker = self._workspace, self._workspace.worker
        return messages.JobState(
            title=workspace.pool_name,
            annotator=workspace.annotator,
            process_id=self._process_id,
            revision=description.revision,
            item_count=description.size,
            labelled_count=description.labelled,
            skipped_count=description.skipped,
            source_count=worker.item_count,
            embedded_count=worker.embedded_count,
            embedding_error=worker.error,
            classes=[
                messages.ClassState(
                    name, count, description.examples.get(name, ""), description.declared_classes.get(name)
                )
                for name, count in description.classes.items()
            ],
            renamed_classes=self._renames.find_renames(description),
            estimate=self._format_estimate(description),
            has_audit=bool(description.audits),
            has_regions=any(parse_item_id(item_id)[1] for item_id in islice(workspace.listing.item_paths, 1)),
            has_groups=bool(description.group_key),
            multi_label=description.multi_label,
            metadata_keys=sort_metadata_keys(description.metadata_keys),
            where=self._where,
            prediction_version=self._predictions.version,
        )

    def _format_estimate(self, description: PoolDescription) -> str | None:
        audit_status = self._predictions.audit_status
        if description.audits != (audit_status.number if audit_status else 0):
            return None  # the open audit's status, which takes precedence, has not been read yet
        share = estimate_job_accuracy(description, self._predictions.unlabelled_accuracy, audit_status)
        return None if share is None else describe_estimate(share)
