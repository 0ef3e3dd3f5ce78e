"""Fixtures that open the labelling page in Chromium."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.serving.web.browsing import PageDriver, run_label_command
from tests.support.helpers import write_labels, write_shapes

# The address bar's popups cost a second for each window.
_DISABLE_OMNIBOX = "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup"


@pytest.fixture(scope="module")
def browser():
    """Provide a browser per module, since Playwright's event loop breaks other modules' asyncio tests."""
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=[_DISABLE_OMNIBOX])


@pytest.fixture
def image_directory(tmp_path):
    write_shapes(tmp_path / "shapes", each=12)
    return tmp_path / "shapes"


@pytest.fixture
def open_tab(browser):
    """Return a function that opens a URL in a new tab of a profile. Any script error fails the test."""
    script_errors, contexts = [], {}

    def open_url(url, profile="default"):
        if profile not in contexts:
            contexts[profile] = browser.new_context(viewport={"width": 1100, "height": 700})
        page = contexts[profile].new_page()
        page.on("pageerror", script_errors.append)
        page.goto(url)
        return PageDriver(page)

    yield open_url
    for context in contexts.values():
        context.close()
    assert not script_errors


@pytest.fixture
def open_job(image_directory, open_tab, tmp_path):
    """Return a function that opens the page of a job with the given labels, once it is fully embedded."""
    with ExitStack() as stack:

        def open_labelled_job(labels):
            labels_path = write_labels(tmp_path / "labels.csv", labels)
            _, url = stack.enter_context(run_label_command(image_directory, "--labels", labels_path))
            (driver := open_tab(url)).wait_until_embedded()
            return driver

        yield open_labelled_job
