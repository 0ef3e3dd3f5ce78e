"""Tests of the page in a multi-label job."""

import re

import pytest
from playwright.sync_api import expect

from serving.jobs.label_import import read_job_items
from tests.serving.web.browsing import run_label_command
from tests.support.helpers import REPOSITORY_ROOT, parse_csv, run_fewpick, write_labels, write_scenes


@pytest.fixture
def truth(tmp_path):
    return write_scenes(tmp_path / "scenes")


@pytest.fixture
def driver(truth, tmp_path, open_tab):
    """Open a job in which half of the scenes have whole answers."""
    answers = {i: ";".join(tags) or "[]" for i, tags in truth.items() if i[-5] in "01"}
    labels = write_labels(tmp_path / "labels.csv", answers)
    with run_label_command(tmp_path / "scenes", "--multi-label", "--labels", labels) as (_, url):
        (opened := open_tab(url)).wait_until_embedded()
        yield opened


@pytest.fixture
def read_items(tmp_path):
    return lambda: {item.id: item for item in read_job_items(tmp_path / "scenes.fewpick")}


def test_keys_toggle_tags_and_enter_saves_the_whole_answer(driver, truth, read_items):
    image_ids = [driver.tag_image(truth.__getitem__) for _ in range(3)]
    last_id = driver.tag_image(lambda _: ["cross", "ring", "square"])
    driver.wait_until_saved()
    items = read_items()
    assert [(items[i].labels, items[i].verified) for i in image_ids] == [(truth[i], True) for i in image_ids]
    assert items[last_id].labels == ["cross", "ring", "square"]

    driver.page.keyboard.press("Backspace")
    driver.expect_toast("Undone")
    assert (driver.wait_for_image(), driver.list_ticked_tags()) == (last_id, {"cross", "ring", "square"})
    driver.tag_image(lambda _: [])
    driver.wait_until_saved()
    assert (read_items()[last_id].labels, read_items()[last_id].is_complete) == ([], True)
    expect(driver.page.locator("#tally")).to_contain_text("12 of 16")
    driver.open_view("Export")
    assert len(parse_csv(driver.download_file("labels.csv").read_text())) == 12


def test_the_recipe_tags_a_directory(truth, tmp_path, open_tab, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipes = (REPOSITORY_ROOT / "docs/recipes.md").read_text()
    label_command, classify_command = map(str.split, re.findall(r"(?m)^\$ fewpick (\w+ scenes.*)", recipes))
    with run_label_command(*label_command[1:]) as (_, url):
        (driver := open_tab(url)).wait_until_embedded()
        for _ in range(10):
            driver.tag_image(truth.__getitem__)
        driver.open_view("Confirm")
        ids = driver.wait_for_grid()
        tag = re.search("“(.*)”", driver.page.get_by_role("heading", level=2).text_content())[1]
        for tile, item_id in zip(driver.tiles.all(), ids, strict=True):
            if ("yes" in tile.text_content()) != (tag in truth[item_id]):
                tile.click()
        driver.page.keyboard.press("Enter")
        driver.expect_toast(f"have {tag}")
        driver.wait_until_saved()
    run_fewpick(*classify_command)
    rows = parse_csv((tmp_path / "tags.csv").read_text())
    assert {row["id"]: [tag for tag in ("cross", "ring") if row[tag] == "1"] for row in rows} == truth


def test_a_grid_saves_a_yes_or_no_for_one_tag(driver, truth, read_items):
    driver.open_route("confirm/ring")
    driver.expect_heading("Which of these have “ring”?")
    ids = driver.wait_for_grid()
    assert set(ids) == {i for i in truth if i[-5] in "23"}
    driver.page.get_by_role("button", name="All no").click()
    for index in (index for index, i in enumerate(ids) if "ring" in truth[i]):
        driver.tiles.nth(index).click()
    expect(driver.page.get_by_role("button", name="Accept")).to_contain_text("4 yes, 4 no")
    driver.page.keyboard.press("Enter")
    expect(driver.page.get_by_text("No prediction is left")).to_be_visible()
    items = read_items()
    assert {i: (items[i].labels, items[i].rejected, items[i].is_complete) for i in ids} == {
        i: (["ring"], [], False) if "ring" in truth[i] else ([], ["ring"], False) for i in ids
    }
    driver.page.keyboard.press("Backspace")
    expect(driver.page.get_by_role("button", name="Accept")).to_contain_text("4 yes, 4 no")
    assert not any(read_items()[i].labels or read_items()[i].rejected for i in ids)


def test_find_and_browse_change_one_tag_at_a_time(driver, read_items):
    driver.open_route("find/cross")
    driver.expect_heading("More “cross”")
    found_id = driver.wait_for_image()
    driver.page.keyboard.press("ArrowRight")
    driver.wait_until_answered(found_id)
    driver.open_route("browse/class/ring")
    driver.page.get_by_role("button", name="cross-ring-0.png").click()
    expect(driver.page.get_by_role("option", checked=True)).to_have_count(2)
    driver.wait_for_details()
    driver.enter_class("cross")
    driver.expect_toast("Removed cross")
    driver.wait_until_saved()
    items = read_items()
    assert (items[found_id].labels, items[found_id].is_complete) == (["cross"], False)
    assert (items["cross-ring-0.png"].labels, items["cross-ring-0.png"].is_complete) == (["ring"], True)


def test_an_audit_ticks_nothing_and_takes_whole_answers(driver, truth):
    driver.open_view("Progress")
    driver.expect_heading("The weakest classes")
    driver.open_view("Audit")
    driver.page.get_by_role("button", name="Begin the audit").click()
    for _ in range(4):
        driver.wait_for_image()
        assert not driver.list_ticked_tags()
        driver.tag_image(truth.__getitem__)
    expect(driver.page.get_by_text("after 4 answers")).to_be_visible()
