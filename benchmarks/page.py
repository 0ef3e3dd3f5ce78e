"""Count the inputs with which an error-free simulated annotator takes `large/blood` to 99% in a browser.

The annotator labels picks until Progress recommends confirming in bulk, and then works through grids.
Hovering over a tile is counted separately from key presses. With --views, time each view of a job instead.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.common import DataDirectory, measure_seconds, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.protocol import (
    SHARED_PICK_COUNT,
    TARGET_ACCURACIES,
    interpolate_labels_to_targets,
    list_whole_job_label_counts,
    sample_rows,
)
from benchmarks.whole_job import measure_peer_curve
from sdk.imaging.discovery import find_images
from serving.formats.schema import ResultRow

_LABELS_PER_PROGRESS_CHECK = 20
_FIND_DISPLAYED_ID = """() =>
    [...document.querySelectorAll(".pane:first-child img")].find((image) => image.naturalWidth)?.alt"""
# Records the milliseconds from each digit key to the frame that displays the next image.
_LATENCY_SCRIPT = """window.latencies = [];
addEventListener("keydown", (event) => {
  const findImage = () => document.querySelector(".pane img"), previousImage = findImage();
  const checkFrame = () => findImage() !== previousImage && findImage()?.naturalWidth
    ? latencies.push(performance.now() - event.timeStamp) : requestAnimationFrame(checkFrame);
  if (previousImage && /^\\d$/.test(event.key)) requestAnimationFrame(checkFrame);
}, true);"""


@contextmanager
def open_page(image_directory: Path, job: Path) -> Iterator[Page]:
    command = [
        Path(sys.executable).with_name("fewpick"),
        "label",
        image_directory,
        "--job",
        job,
        "--no-browser",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(600_000)
        page.add_init_script(_LATENCY_SCRIPT)
        start_time = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout
            try:
                page.goto(process.stdout.readline().split()[-1])
                page.wait_for_function(_FIND_DISPLAYED_ID, polling=10)
                print(f"The first pick showed after {time.perf_counter() - start_time:.1f} s")
                yield page
            finally:
                process.terminate()


class SimulatedAnnotator:
    def __init__(self, page: Page, pause_seconds: float) -> None:
        self.page, self._pause_seconds = page, pause_seconds
        self.counts, self.picked_ids = Counter[str](), list[str]()

    def press_key(self, key: str) -> None:
        self.counts["Key presses and clicks"] += 1
        self.page.keyboard.press(key)

    def open_view(self, view: str) -> None:
        self.counts["Key presses and clicks"] += 1
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()

    def enter_true_class(self, image_id: str) -> None:
        label = image_id.partition("/")[0]
        row = self.page.get_by_role("option", name=re.compile(f"^{label}, .*, key"))
        for key in [row.locator("kbd").inner_text()] if row.count() else [*label, "Shift+Enter"]:
            self.press_key(key)

    def label_next_pick(self) -> None:
        image_id = self.page.wait_for_function(_FIND_DISPLAYED_ID, polling=10).json_value()
        self.page.wait_for_timeout(1000 * self._pause_seconds)
        self.enter_true_class(image_id)
        expect(self.page.get_by_alt_text(image_id, exact=True)).to_have_count(0)
        self.picked_ids.append(image_id)
        self.counts["Images looked at"] += 1

    def is_advised_to_label(self) -> bool:
        self.open_view("Progress")
        return "Keep labelling" in self.page.locator(".advice").inner_text()

    def confirm_next_grid(self) -> None:
        expect(self.page.get_by_role("button", name="Accept")).to_be_enabled(timeout=60_000)
        label = self.page.locator("main h2").inner_text().split("“")[1].removesuffix("”?")
        ids = self.page.locator(".grid .card").evaluate_all("tiles => tiles.map((tile) => tile.title)")
        for index, image_id in enumerate(ids):
            if not image_id.startswith(f"{label}/"):
                self.page.locator(".grid .card").nth(index).hover()
                self.counts["Pointings"] += 1
                self.enter_true_class(image_id)
        self.press_key("Enter")
        self.counts["Images looked at"] += len(ids)

    def measure_accuracy(self) -> float:
        expect(self.page.locator("#saving")).to_have_text("Saved")
        lines = self.page.request.get(self.page.url.partition("#")[0] + "download/results.csv").text()
        rows = [line.split(",") for line in lines.splitlines()[1:]]
        return statistics.fmean(
            row[0].startswith(row[ResultRow._fields.index("label")] + "/") for row in rows
        )


def measure_whole_job(image_directory: Path, temporary_directory: Path, pause_seconds: float) -> None:
    with open_page(image_directory, temporary_directory / "job.fewpick") as page:
        annotator = SimulatedAnnotator(page, pause_seconds)
        while len(annotator.picked_ids) < SHARED_PICK_COUNT or annotator.is_advised_to_label():
            annotator.open_view("Label")
            for _ in range(_LABELS_PER_PROGRESS_CHECK):
                annotator.label_next_pick()
        latencies = page.evaluate("latencies")
        page.locator("#filling").wait_for(state="hidden")
        annotator.open_view("Confirm")
        while annotator.measure_accuracy() < TARGET_ACCURACIES[-1]:
            annotator.confirm_next_grid()
    field_set = FieldSet.from_directory(image_directory)
    image_paths = [field_set.images.paths[row] for row in sample_rows(len(field_set.images.labels), 0)]
    files = find_images(image_directory)
    first_rows = np.array(
        [image_paths.index(files[image_id]) for image_id in annotator.picked_ids[:SHARED_PICK_COUNT]]
    )
    peer_curve = measure_peer_curve(field_set, 0, first_rows)
    label_counts = list_whole_job_label_counts(len(image_paths))
    peer_label_count = interpolate_labels_to_targets(label_counts, peer_curve)[-1]
    metrics = {
        **annotator.counts,
        "Labels that the peer needs": round(peer_label_count),
        "Next picture, ms: median and longest": f"{statistics.median(latencies):.0f}, {max(latencies):.0f}",
    }
    print_table("To 99%", ["", ""], metrics.items())


def time_views(image_directory: Path, job: Path) -> None:
    """Time the first use of each view. `job` must be fully embedded, and have some labels and no audit."""
    with open_page(image_directory, job) as page:
        page.locator("#filling").wait_for(state="hidden")

        def open_view(view: str, ready_selector: str, click_selector: str = "") -> None:
            page.get_by_role("navigation").get_by_role("link", name=view).click()
            if click_selector:
                page.locator("main").locator(click_selector).first.click()
            page.wait_for_function(
                "selector => document.querySelector(selector)", arg=ready_selector, polling=10
            )

        def download_results() -> None:
            with page.expect_download():
                open_view("Export", ".downloads", "text=Download results.csv")

        steps: dict[str, Callable[[], None]] = {
            "Confirm": partial(open_view, "Confirm", ".grid .card"),
            "Browse": partial(open_view, "Browse", ".scroller .card"),
            "Label": partial(open_view, "Label", ".pane img"),
            "Progress": partial(open_view, "Progress", ".advice"),
            "Find the first class": partial(open_view, "Find", ".pane img", ".choices a"),
            "Download the results": download_results,
            "Begin an audit": partial(open_view, "Audit", ".pane img", "text=Begin the audit"),
        }
        times = [[name, f"{measure_seconds(step):.2f}"] for name, step in steps.items()]
    print_table("Seconds, the first time", ["View", ""], times)


def main(
    *, data_directory: DataDirectory, pause: float = 0.5, views: tuple[Path, Path] | None = None
) -> None:
    """
    Args:
        pause: The seconds that the annotator spends on a pick.
        views: An image directory and its job file.
    """
    if views:
        return time_views(*views)
    with tempfile.TemporaryDirectory() as temporary_directory:
        return measure_whole_job(data_directory / "large/blood", Path(temporary_directory), pause)


if __name__ == "__main__":
    run_benchmark(main)
