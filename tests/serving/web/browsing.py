"""Helpers that run `fewpick label` and drive its page in a browser."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Page, expect

from tests.support.helpers import SHAPES, parse_csv, run_fewpick

expect.set_options(timeout=20_000)

MARKUP_INJECTION = "<img src=x onerror=document.title=1>"

_FIND_DISPLAYED_ID = """() => document.querySelector("main").ariaBusy !== "true"
    && [...document.querySelectorAll(".pane:first-child img")].find((image) => image.naturalWidth)?.alt"""


@contextmanager
def run_label_command(image_directory, *options):
    """Yield the process of `fewpick label` and the URL that it prints."""
    executable = Path(sys.executable).with_name("fewpick")
    command = [executable, "label", image_directory, "--no-browser", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ) as process:
        try:
            yield process, re.fullmatch(r"Label at (\S+)\n", process.stdout.readline())[1]
        finally:
            process.terminate()


def get_true_class(image_id):
    return image_id.partition("/")[0]


def create_labels(count_per_class):
    """Return the true labels of the first `count_per_class` images of each shape."""
    return {f"{shape}/{shape}-{index}.png": shape for shape in SHAPES for index in range(count_per_class)}


def read_history(image_directory):
    return parse_csv(run_fewpick("labels", f"{image_directory}.fewpick", "--history").stdout)


def read_saved_labels(image_directory):
    return {
        row["id"]: row["label"]
        for row in parse_csv(run_fewpick("labels", f"{image_directory}.fewpick").stdout)
    }


@dataclass
class PageDriver:
    page: Page

    @property
    def tiles(self):
        return self.page.locator(".grid .card")

    def wait_for_image(self):
        """Return the id of the large image, once it is displayed and no undo is pending."""
        return self.page.wait_for_function(_FIND_DISPLAYED_ID, polling=10).json_value()

    def wait_until_answered(self, image_id):
        expect(self.page.get_by_alt_text(image_id, exact=True)).to_have_count(0)

    def wait_for_grid(self):
        """Return the ids of the Confirm grid's tiles, once the grid can be accepted."""
        expect(self.page.get_by_role("button", name="Accept")).to_be_enabled()
        return self.tiles.evaluate_all("tiles => tiles.map((tile) => tile.title)")

    def wait_until_saved(self):
        expect(self.page.locator("#saving")).to_have_text("Saved")

    def wait_until_embedded(self):
        expect(self.page.locator("#tally")).to_contain_text("labelled")
        expect(self.page.locator("#filling")).to_be_hidden(timeout=120_000)  # may load the model

    def expect_toast(self, text):
        expect(self.page.locator("#toast")).to_contain_text(text)

    def expect_heading(self, text):
        expect(self.page.get_by_role("heading", name=text, exact=True)).to_be_visible()

    def find_class_row(self, class_name):
        return self.page.get_by_role("option", name=re.compile(rf"^{re.escape(class_name)}, [\d,]+ labelled"))

    def find_class_key(self, class_name):
        """Return the digit key of `class_name`, or "" if it has none."""
        row = self.find_class_row(class_name)
        return row.locator("kbd").text_content() if row.count() else ""

    def enter_class(self, class_name):
        """Press the key of `class_name`, or else type the name."""
        self.page.keyboard.type(self.find_class_key(class_name) or f"/{class_name}\n")

    def label_images(self, count=1):
        """Give the next `count` images their true classes, and return those labels."""
        labels = {}
        for _ in range(count):
            image_id = self.wait_for_image()
            labels[image_id] = get_true_class(image_id)
            self.enter_class(labels[image_id])
            self.wait_until_answered(image_id)
        return labels

    def list_ticked_tags(self):
        chips = self.page.get_by_role("group", name="Ticked tags").get_by_role("button")
        return {text.removesuffix("?") for text in chips.all_text_contents()}

    def tag_image(self, get_tags):
        """Tick exactly `get_tags` of the next image's id, save them, and return that id."""
        image_id = self.wait_for_image()
        changed_tags = self.list_ticked_tags() ^ set(get_tags(image_id))
        for tag in sorted(changed_tags):
            self.enter_class(tag)
        self.page.wait_for_timeout(0 if changed_tags else 350)  # an immediate Enter is ignored
        self.page.keyboard.press("Enter")
        self.wait_until_answered(image_id)
        return image_id

    def wait_for_details(self):
        """Wait until the enlarged image of a list can be answered."""
        self.wait_for_image()
        expect(self.page.locator(".viewer")).not_to_have_attribute("aria-busy", "true")

    def open_view(self, name):
        self.page.get_by_role("navigation").get_by_role("link", name=name).click()
        expect(self.page.get_by_role("region", name=name, exact=True)).to_be_visible()

    def open_route(self, fragment):
        self.page.evaluate("fragment => { location.hash = fragment }", fragment)

    def open_grid(self, class_name):
        """Open a Confirm grid of at most 6 tiles for `class_name`, and return their ids."""
        self.open_route(f"confirm/{class_name}")
        self.expect_heading(f"Are these all “{class_name}”?")
        self.page.get_by_label("Size").select_option("Large")
        return self.wait_for_grid()

    def download_file(self, file_name):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=f"Download {file_name}").click()
        return download.value.path()

    def install_input_clock(self):
        """Make each event's `timeStamp` 1 ms later than the last, however slow the machine is."""
        self.page.evaluate(
            """() => {
                const timeStamps = new WeakMap();
                window.inputClock = performance.now();
                Object.defineProperty(Event.prototype, "timeStamp", {
                    get() {
                        if (!timeStamps.has(this)) timeStamps.set(this, ++inputClock);
                        return timeStamps.get(this);
                    },
                });
            }"""
        )

    def advance_input_clock(self, milliseconds):
        self.page.evaluate("milliseconds => { inputClock += milliseconds }", milliseconds)

    @contextmanager
    def hold_requests(self, route):
        """Delay the page's requests to the API's `route` until the block ends."""
        self.page.evaluate(
            """route => {
                const [originalFetch, { promise, resolve }] = [fetch, Promise.withResolvers()];
                window.releaseRequests = resolve;
                window.fetch = async (url, options) => {
                    if (url === `api/${route}`) await promise;
                    return originalFetch(url, options);
                };
            }""",
            route,
        )
        yield
        self.page.evaluate("releaseRequests()")
