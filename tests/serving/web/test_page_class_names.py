"""A pasted class list, search, and Find from a phrase."""

import re

import pytest
from playwright.sync_api import expect

from tests.serving.web.browsing import get_true_class, read_saved_labels, run_label_command

pytestmark = pytest.mark.xdist_group("page")

_PASTE_TEXT = """(text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    document.activeElement.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
}"""


def test_a_pasted_list_gives_keys_and_predictions_and_is_one_step(image_directory, open_tab):
    with run_label_command(image_directory) as (_, url):
        page = (driver := open_tab(url)).page
        driver.wait_until_embedded()
        page.evaluate(_PASTE_TEXT, "ring: a circle\ncross: the letter X\nstripes: parallel lines")
        page.get_by_role("button", name="Save").click()
        expect(driver.find_class_row("cross")).to_contain_text("0")
        assert set(map(get_true_class, driver.open_grid("cross"))) == {"cross"}
        page.get_by_role("button", name="Paste a list").click()
        expect(page.get_by_label("Classes, one to a line")).to_have_value(
            "cross: the letter X\nring: a circle\nstripes: parallel lines"
        )
        page.keyboard.press("Escape")
        page.keyboard.press("Backspace")
        driver.expect_toast("Undone: the list of 3 classes")
        expect(driver.find_class_row("cross")).to_have_count(0)


def test_an_older_job_is_searched_by_phrase_and_by_picture(format_2, open_tab):
    with run_label_command(image_directory := format_2 / "shapes") as (_, url):
        page = (driver := open_tab(f"{url}#browse/search")).page
        driver.wait_until_embedded()
        page.get_by_label("Search by phrase").fill("parallel lines / 100%")
        page.keyboard.press("Enter")
        expect(page.locator(".card").first).to_have_attribute("title", re.compile("^stripes"))
        page.locator("input[type=file]").set_input_files(image_directory / "cross/cross-2.png")
        expect(page.locator(".card").first).to_have_attribute("title", re.compile("^cross/cross-2"))


def test_find_makes_a_class_of_its_phrase(image_directory, open_tab):
    with run_label_command(image_directory) as (_, url):
        page = (driver := open_tab(f"{url}#find")).page
        driver.wait_until_embedded()
        page.get_by_label("Describe what to find").fill("a circle")
        page.keyboard.press("Enter")
        assert get_true_class(image_id := driver.wait_for_image()) == "ring"
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("status").first).to_contain_text("1 found")
        driver.wait_until_saved()
        assert read_saved_labels(image_directory) == {image_id: "a circle"}
