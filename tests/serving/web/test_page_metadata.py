"""Tests of the page's filter, groups and video frames."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.serving.web.browsing import read_saved_labels, run_label_command
from tests.support.helpers import write_camera_trap, write_labels
from tests.support.videos import write_shape_video

LABELS = {"north/ring-00.jpg": "ring", "north/cross-11.jpg": "cross", "north/stripes-22.jpg": "stripes"}


@pytest.fixture
def open_traps(tmp_path, open_tab):
    write_camera_trap(tmp_path / "traps")
    labels = write_labels(tmp_path / "labels.csv", LABELS)
    with ExitStack() as stack:

        def open_page(*options):
            _, url = stack.enter_context(run_label_command(tmp_path / "traps", "--labels", labels, *options))
            (driver := open_tab(url)).wait_until_embedded()
            return driver

        yield open_page


def list_burst(image_id):
    return [f"{image_id[:-5]}{frame}.jpg" for frame in range(3)]


def list_titles(locator):
    return locator.evaluate_all("tiles => tiles.map((tile) => tile.title.split('\\n')[0])")


def test_a_group_is_shown_and_answered_once(open_traps, tmp_path):
    driver = open_traps("--group-by", "burst")
    burst = list_burst(image_id := driver.wait_for_image())
    assert list_titles(driver.page.get_by_role("group", name="A group of 3").locator(".card")) == burst
    driver.page.keyboard.press(".")
    driver.wait_until_answered(image_id)
    assert driver.wait_for_image() == burst[(burst.index(image_id) + 1) % 3]
    driver.enter_class("cross")
    expect(driver.page.locator("#tally")).to_contain_text("12 of 24")
    assert [read_saved_labels(tmp_path / "traps")[i] for i in burst] == ["cross"] * 3
    driver.page.keyboard.press("Backspace")
    expect(driver.page.locator("#tally")).to_contain_text("9 of 24")
    assert driver.wait_for_image() == image_id

    ids = driver.open_grid("ring")
    assert sorted(i[:-5] for i in ids) == ["north/ring-3", "south/ring-0", "south/ring-3"]
    driver.page.keyboard.press("Enter")
    expect(driver.page.locator("#tally")).to_contain_text("18 of 24")


def test_one_member_or_the_whole_group_is_corrected_in_browse(open_traps, tmp_path):
    driver = open_traps("--group-by", "burst")
    for name, image_id, scope in (
        ("ring", "north/ring-00.jpg", "item"),
        ("cross", "north/cross-10.jpg", "group"),
    ):
        driver.open_route(f"browse/class/{name}")
        driver.page.get_by_role("button", name=image_id).click()
        driver.page.get_by_label("Scope").select_option(scope)
        driver.wait_for_image()
        driver.enter_class("stripes")
        driver.wait_until_answered(image_id)
    driver.wait_until_saved()
    saved = read_saved_labels(tmp_path / "traps")
    assert {i for i, label in saved.items() if label != "stripes"} == set(list_burst("north/ring-00.jpg")[1:])


def test_a_filter_confines_picks_grids_and_lists(open_traps):
    page = (driver := open_traps("--where", "directory=south")).page
    tiles = page.locator(".scroller .card")
    assert driver.wait_for_image().startswith("south/")
    assert {image_id[:10] for image_id in driver.open_grid("ring")} == {"south/ring"}
    driver.open_route("browse/all")
    expect(tiles).to_have_count(12)
    page.get_by_label("Metadata key").select_option("time")
    for operand in ("..", "2026-05-02"):
        page.get_by_label("Metadata value").fill(operand)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_be_visible(visible=operand == "..")
    expect(tiles).to_have_count(3)
    assert list_titles(tiles) == list_burst("south/ring-30.jpg")
    page.get_by_role("button", name="Remove the filter directory=south").click()
    expect(tiles).to_have_count(6)


def test_progress_and_the_audit_give_accuracy_by_a_key(open_traps):
    driver = open_traps()
    panel = driver.page.get_by_role("region", name="By metadata")
    driver.open_view("Audit")
    driver.page.get_by_role("button", name="Begin the audit").click()
    image_id = driver.wait_for_image()
    driver.enter_class("other")
    driver.wait_until_answered(image_id)
    driver.page.get_by_role("link", name="Bounds and statement").click()
    panel.get_by_label("Metadata key").select_option("directory")
    expect(panel.get_by_role("row", name=image_id[:5])).to_contain_text("1 of ")
    driver.open_view("Progress")
    panel.get_by_role("link", name="north").click()
    expect(driver.page.locator(".scroller .card")).to_have_count(12)


def test_a_frame_is_shown_among_its_neighbours(tmp_path, open_tab):
    write_shape_video(tmp_path / "videos/a.mp4", ["ring"] * 3 + ["cross"] * 3)
    with run_label_command(tmp_path / "videos") as (_, url):
        driver = open_tab(url)
        seconds = int(driver.wait_for_image().removeprefix("a.mp4#t="))
        strip = driver.page.get_by_role("group", name="Neighbouring frames")
        assert list_titles(strip.locator(".card")) == [
            f"a.mp4#t={t}" for t in range(6) if abs(t - seconds) <= 2
        ]
        driver.page.wait_for_function(
            "() => [...document.querySelectorAll('.strip img')].every(i => i.naturalWidth)"
        )
        driver.enter_class("ring")
        driver.wait_until_saved()
    assert read_saved_labels(tmp_path / "videos") == {f"a.mp4#t={seconds}": "ring"}


def test_a_bucket_is_labelled_and_a_replaced_object_is_not_shown(bucket, open_tab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with run_label_command(f"{bucket.url}/photos") as (_, url):
        (driver := open_tab(url)).wait_until_embedded()
        labels = driver.label_images(2)
        driver.wait_until_saved()
        image_url = f"{url}picture/small?id=ring/ring-1.png"
        assert driver.page.request.get(image_url).ok
        bucket.write_object(
            "photos/ring/ring-1.png", bucket.file_system.cat_file(f"{bucket.url}/photos/cross/cross-1.png")
        )
        assert driver.page.request.get(image_url).status == 409
    assert read_saved_labels(tmp_path / "photos") == labels
