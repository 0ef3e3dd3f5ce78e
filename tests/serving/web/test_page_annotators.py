"""Tests of several annotators, browsers and tabs on one job."""

import re

import pytest
from playwright.sync_api import expect

from tests.serving.web.browsing import create_labels, read_saved_labels, run_label_command
from tests.support.helpers import write_labels

pytestmark = pytest.mark.xdist_group("page")


@pytest.fixture
def drivers(image_directory, open_tab, server, pool):
    """Yield the pages of the annotators "first" and "second", each with its own command, on `pool`."""
    options = "--server", server.address, "--pool", pool.name, "--annotator"
    with run_label_command(image_directory, *options, "first") as (_, first_url):
        (first := open_tab(f"{first_url}#export", "first")).wait_until_embedded()
        pool.set_labels(create_labels(2))
        with run_label_command(image_directory, *options, "second") as (_, second_url):
            (second := open_tab(f"{second_url}#export", "second")).wait_until_embedded()
            for driver in (first, second):
                expect(driver.page.locator("#tally")).to_contain_text("6 of 36")
            yield first, second


def test_annotators_get_different_items_and_undo_only_their_own_steps(drivers, pool):
    first, second = drivers
    first_grid, second_grid = first.open_grid("ring"), second.open_grid("ring")
    assert len(first_grid) == 6
    assert not set(first_grid) & set(second_grid)

    pool.set_labels({first_grid[0]: "stripes"}, annotator="third")
    first.page.keyboard.press("Enter")
    expect(first.page.get_by_role("alert")).to_contain_text("1 of that grid kept the answer")
    expected = create_labels(2) | dict.fromkeys(first_grid, "ring") | {first_grid[0]: "stripes"}
    second.page.keyboard.press("Enter")
    second.page.keyboard.press("Backspace")
    second.expect_toast(f"Undone: {len(second_grid)} labels of 'ring'")
    assert sorted(second.wait_for_grid()) == sorted(second_grid)
    second.page.keyboard.press("Backspace")
    second.expect_toast("Nothing to undo")
    assert pool.labels() == expected

    # The undo has leased the grid again.
    assert not {pick.id for pick in pool.select_next(36)} & set(second_grid)
    for driver in drivers:
        driver.open_view("Label")
    first_labels, second_labels = {}, {}
    for _ in range(3):
        first_labels |= first.label_images()
        second_labels |= second.label_images()
    for driver in drivers:
        driver.wait_until_saved()
    annotators = {label.id: label.annotator for label in pool.provenance() if label.id not in expected}
    assert annotators == dict.fromkeys(first_labels, "first") | dict.fromkeys(second_labels, "second")
    assert len(annotators) == 6
    first.page.keyboard.press("Backspace")
    assert first.wait_for_image() == (undone_id := list(first_labels)[-1])
    assert undone_id not in {pick.id for pick in pool.select_next(36)}

    pool.set_labels({next(iter(first_labels)): "blob"}, annotator="third")
    second.open_route("browse/disputes")
    expect(second.page.locator(".card")).to_contain_text("blob (third)")


def test_open_views_follow_changes_that_are_made_elsewhere(drivers, pool):
    first, second = drivers
    pool.skip(["ring/ring-2.png"])
    pool.reject_labels({"ring/ring-3.png": "ring"})
    second.open_route("confirm/ring")
    second.page.get_by_label("Size").select_option("Small")
    assert sorted(second.wait_for_grid()) == sorted(f"ring/ring-{index}.png" for index in range(4, 12))
    second.open_grid("ring")
    first.open_route("find/ring")
    stale_id = first.wait_for_image()

    with first.hold_requests("state"):
        pool.rename_label("ring", "circle")
        first.page.keyboard.press("ArrowRight")
        first.wait_until_saved()
    first.expect_heading("More “circle”")
    second.expect_heading("Are these all “circle”?")
    assert pool.labels()[stale_id] == "circle"
    assert "ring" not in pool.describe().classes
    retyped_id = first.wait_for_image()
    first.page.keyboard.type("ring\n")
    first.wait_until_answered(retyped_id)
    first.wait_until_saved()
    assert pool.labels()[retyped_id] == "ring"

    # A swap of two labels leaves every class count unchanged.
    second.open_route("browse/class/cross")
    expect(second.page.get_by_role("button", name="cross/cross-0.png, ✓ cross")).to_be_visible()
    pool.set_labels({"cross/cross-0.png": "stripes", "stripes/stripes-0.png": "cross"})
    second.page.reload()
    expect(second.page.get_by_role("button", name="stripes/stripes-0.png, ✓ cross")).to_be_visible()
    expect(second.page.get_by_role("button", name="cross/cross-0.png")).to_have_count(0)


def test_restart_keeps_a_tabs_picks_and_undo_is_scoped_to_a_browser(image_directory, open_tab, tmp_path):
    options = "--labels", write_labels(tmp_path / "labels.csv", create_labels(2))
    with run_label_command(image_directory, *options) as (_, url):
        (driver := open_tab(url)).wait_until_embedded()
        labels = driver.label_images()
        driver.wait_until_saved()
        displayed_id = driver.wait_for_image()
    with (
        driver.page.expect_response("**/api/leases/renew", timeout=60_000) as renewal,
        run_label_command(image_directory, *options),
    ):
        assert displayed_id in renewal.value.request.post_data_json["item_ids"]
        (other_browser := open_tab(url, "other")).wait_until_embedded()
        batch = {"holder": "test", "request_id": "test", "count": 36}
        other_browser.wait_for_image()
        free_cards = driver.page.request.post(f"{url}api/picks", data=batch).json()["cards"]
        assert displayed_id not in [other_browser.wait_for_image(), *(card["id"] for card in free_cards)]

        other_browser.page.keyboard.press("Backspace")
        other_browser.expect_toast("Nothing to undo")
        assert read_saved_labels(image_directory) == create_labels(2) | labels

        # A tab drops an item whose lease it has lost, and ignores a key that was meant for that item.
        holder = renewal.value.request.post_data_json["holder"]
        for route, lease_holder in (("release", holder), ("renew", "test")):
            lease = {"holder": lease_holder, "item_ids": [displayed_id]}
            assert driver.page.request.post(f"{url}api/leases/{route}", data=lease).ok
        driver.page.evaluate("() => { const now = Date.now; Date.now = () => now() + 30_000 }")
        driver.page.wait_for_function(
            """() => document.querySelector("#toast").textContent.includes("went to someone else")
                && document.body.dispatchEvent(new KeyboardEvent("keydown", {key: " ", bubbles: true}))"""
        )
        driver.expect_toast("Not applied")
        assert driver.wait_for_image() != displayed_id

        (new_tab := open_tab(url)).wait_until_embedded()
        expect(new_tab.page.get_by_role("region", name="Label")).to_be_visible()
        new_tab.page.keyboard.press("Backspace")
        new_tab.expect_toast(re.compile("^Undone"))
        assert [new_tab.wait_for_image()] == list(labels)
        assert read_saved_labels(image_directory) == create_labels(2)
