"""Tests of the HTML report, and the prediction overview that it shares with the page."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from sdk.api.responses import ClassifyResponse
from serving.web.overview import PredictionOverview
from tests.serving.web.browsing import MARKUP_INJECTION, create_labels
from tests.support.helpers import create_test_image, run_fewpick, write_labels

pytestmark = pytest.mark.xdist_group("page")


def test_report_escapes_names_and_enlarges_a_focused_image(image_directory, open_tab, tmp_path):
    create_test_image("ring", 20).save(image_directory / (file_name := f'">{MARKUP_INJECTION}.png'))
    labels = {
        image_id: label.replace("ring", MARKUP_INJECTION) for image_id, label in create_labels(11).items()
    }
    labels_path = write_labels(tmp_path / "labels.csv", labels | {"cross/cross-0.png": "stripes"})
    run_fewpick("report", image_directory, "--labels", labels_path, "--out", tmp_path / "report.html")
    page = open_tab((tmp_path / "report.html").as_uri()).page
    class_section = page.locator("article", has=page.get_by_role("heading", name=MARKUP_INJECTION))
    expect(class_section).to_contain_text(re.compile(r"11 labelled\d+ predicted, about \d+% right"))
    expect(page.get_by_text("stripes: looks like cross")).to_be_visible()
    (card := page.locator("#picks figure", has_text=file_name)).focus()
    assert card.locator("img").bounding_box()["width"] > 600
    assert page.title() == "fewpick: shapes"


def test_overview_assigns_no_class_to_an_item_with_every_class_rejected():
    probabilities = np.array([[0.6, 0.4], [0, 0], [0.1, 0.9], [0.8, 0.2]], np.float32)
    batch = ClassifyResponse(
        ids=["a", "b", "c", "d"],
        labels=["cat", "", "dog", "cat"],
        confidence=probabilities.max(1),
        novelty=np.zeros(4, np.float32),
        probabilities=probabilities,
        classes=["cat", "dog"],
        estimated_accuracy=0.7,
        prototypes=[],
    )
    overview = PredictionOverview.from_batches([batch])
    assert [overview.get_predicted_class(row) for row in range(4)] == batch.labels
    assert [overview.get_class_rows(name).tolist() for name in batch.classes] == [[3, 0], [2]]
    assert [summary.predicted_count for summary in overview.summarize_classes({"cat": 1, "dog": 1})] == [2, 1]
