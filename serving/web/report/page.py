"""Rendering of the report. It embeds a bounded number of images, whatever the job's size."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from sdk.client import Pool
from sdk.core.arrays import Indices
from sdk.core.errors import InvalidInputError
from sdk.core.metadata import Metadata
from sdk.utils.cpus import count_available_cpus
from serving.audit.statement import format_lower_bound
from serving.jobs.estimate import describe_estimate, estimate_job_accuracy
from serving.jobs.slices import format_metadata_value, list_slice_keys, summarize_slices
from serving.sources.image_source import ImageSource
from serving.web.overview import (
    PredictionOverview,
    describe_disagreement,
    describe_suspect,
    list_suspect_labels,
)

# These limits keep the file to a few megabytes, so that it can be sent by email.
_MAX_IMAGE_SIDE, _JPEG_QUALITY = 384, 60
_IMAGES_PER_ROW = 3
_IMAGES_PER_SECTION = 16
_MAX_PICKS = 100
_MAX_ILLUSTRATED_CLASSES = 40
_MAX_SLICE_KEYS = 4


class ReportCard(NamedTuple):
    id: str
    caption: str = ""


def render_report(
    pool: Pool, image_source: ImageSource, title: str, pick_count: int = 10, slice_key: str | None = None
) -> str:
    """Return the report's HTML, without changing `pool`. An item not in `image_source` shows only its id.

    It has the accuracy by `slice_key`, or else by each metadata key that has few values.
    """
    description, reviews = pool.describe(), pool.review_labels()
    picks = pool.select_next(min(pick_count, _MAX_PICKS))
    overview = PredictionOverview.from_batches(pool.classify_in_columns() if description.classes else ())
    audit_status = audit.status() if (audit := pool.find_audit()) else None
    estimate = estimate_job_accuracy(description, overview.estimated_accuracy, audit_status)

    def create_cards(rows: Indices) -> list[ReportCard]:
        return [ReportCard(overview.ids[row], f"{overview.confidence[row]:.0%}") for row in rows]

    disputed_reviews = [review for review in reviews if review.dissent][:_MAX_PICKS]
    sections = {
        "picks": [ReportCard(pick.id) for pick in picks],
        "novel": [
            ReportCard(overview.ids[row], f"{overview.novelty[row]:.0%} novel")
            for row in overview.find_novel_rows()[:_IMAGES_PER_SECTION]
        ],
        "suspects": [
            ReportCard(review.id, f"{review.label}: {describe_suspect(review)}")
            for review in list_suspect_labels(reviews)[:_IMAGES_PER_SECTION]
        ],
        "disputed": [ReportCard(review.id, describe_disagreement(review)) for review in disputed_reviews],
    }
    classes = sorted(
        overview.summarize_classes(description.classes),
        key=lambda summary: (-summary.predicted_count, summary.name),
    )
    class_examples = {}  # by class, the cards of its most and its least confident predictions
    for summary in classes[:_MAX_ILLUSTRATED_CLASSES]:
        rows = overview.get_class_rows(summary.name)
        first_rows, last_rows = rows[:_IMAGES_PER_ROW], rows[_IMAGES_PER_ROW:][::-1][:_IMAGES_PER_ROW]
        class_examples[summary.name] = create_cards(first_rows), create_cards(last_rows)
    card_lists = [*sections.values(), *(first + last for first, last in class_examples.values())]
    item_ids = sorted({card.id for cards in card_lists for card in cards})
    keys = [slice_key] if slice_key else list_slice_keys(pool, description)[:_MAX_SLICE_KEYS]
    slices = {key: summarize_slices(pool, key) for key in keys}
    with ThreadPoolExecutor(count_available_cpus()) as executor:
        data_urls = list(executor.map(partial(_encode_data_url, image_source), item_ids))
    environment = Environment(
        loader=PackageLoader("serving.web", "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report/page.html").render(
        title=title,
        item_count=description.size,
        labelled_count=description.labelled,
        estimate=None if estimate is None else describe_estimate(estimate),
        audit=audit_status,
        format_lower_bound=format_lower_bound,
        classes=classes,
        slices=slices,
        metadata={item.id: _format_metadata(item.metadata, keys) for item in pool.list_items(ids=item_ids)},
        class_examples=class_examples,
        image_urls=dict(zip(item_ids, data_urls, strict=True)),
        **sections,
    )


def _format_metadata(metadata: Metadata, keys: list[str]) -> str:
    """Return the time and the values of `keys`, without the directory, which the id shows."""
    shown_keys = (key for key in dict.fromkeys([*keys, "time"]) if key in metadata and key != "directory")
    return ", ".join(f"{key}: {format_metadata_value(metadata[key])}" for key in shown_keys)


def _encode_data_url(image_source: ImageSource, item_id: str) -> str:
    try:
        return (
            image_source.encode_data_url(item_id, _MAX_IMAGE_SIDE, _JPEG_QUALITY)
            if item_id in image_source
            else ""
        )
    except InvalidInputError:  # the file has become unreadable since it was embedded
        return ""
