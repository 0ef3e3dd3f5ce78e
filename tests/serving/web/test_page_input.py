"""Tests that each key press and click applies to the image and the class that the annotator meant."""

import pytest
from playwright.sync_api import expect

from tests.serving.web.browsing import create_labels, read_saved_labels

pytestmark = pytest.mark.xdist_group("page")


def test_typed_name_is_saved_as_typed_unless_it_is_a_unique_prefix(image_directory, open_job):
    names = ["t-shirt", "woman", "WBC", "glacier", "mouse", "type 10", "cart", "carpet"]
    expected = dict(zip(create_labels(3), names, strict=False))
    page = (driver := open_job(expected)).page

    def type_name(text, expected_label, *keys):
        image_id = driver.wait_for_image()
        page.keyboard.type(text)
        for key in keys:
            page.keyboard.press(key)
        driver.expect_toast(f"Last picture: {expected_label}")
        driver.wait_until_answered(image_id)
        expected[image_id] = expected_label

    for name in ("shirt", "man", "RBC", "house", "type 1", "car"):
        type_name(name, name, "Enter")
    driver.wait_for_image()
    page.keyboard.type("gl")
    expect(page.get_by_role("option", selected=True)).to_contain_text("glacier")
    type_name("a", "glacier", "Enter")
    type_name("oma", "woman", "ArrowDown", "Enter")
    type_name("moose", "moose", "Enter", "Enter")  # the dialog's default is the typed name
    type_name("glaicer", "glacier", "Enter", "Enter")
    type_name("wbc", "WBC", "Enter", "Enter")
    for name in ("glac", "Woman", "galcier"):
        type_name(name, name, "Shift+Enter")
    driver.wait_until_saved()
    assert read_saved_labels(image_directory) == expected


def test_digits_backspace_and_double_clicks_answer_the_intended_image(image_directory, open_job):
    expected = create_labels(2) | {"ring/ring-2.png": "fourth"}
    page = (driver := open_job(expected)).page
    driver.install_input_clock()
    class_by_key = {driver.find_class_key(name): name for name in set(expected.values())}

    def type_keys(text, expected_label):
        driver.advance_input_clock(500)  # the time to judge an image
        image_id = driver.wait_for_image()
        page.keyboard.type(text)
        expected[image_id] = expected_label
        expect(page.locator("#tally")).to_contain_text(f"{len(expected)} of 36")
        driver.wait_until_answered(image_id)

    for name in ("4x4", "4x4", "23mm", "2 cars"):
        type_keys(f"{name}\n", name)
    type_keys("/12\n", "12")
    type_keys("12\n", "12")
    driver.wait_for_image()
    page.keyboard.type("gl")
    for _ in range(4):  # two more than the text has
        page.keyboard.press("Backspace")
    type_keys("2", class_by_key["2"])
    type_keys("blob\n", "blob")  # which does not continue the digit
    expected |= driver.label_images(6)  # by digit, without a pause

    expected[driver.wait_for_image()] = "cross"
    driver.find_class_row("cross").dblclick(delay=100)
    skipped_id = driver.wait_for_image()
    page.get_by_role("button", name="Skip").dblclick(delay=100)
    driver.wait_until_answered(skipped_id)
    page.keyboard.press("Backspace")
    assert driver.wait_for_image() == skipped_id

    # Of the keys that precede an undo's response, only those for the restored images apply.
    first_id, second_id = driver.label_images(2)
    driver.wait_until_saved()
    with driver.hold_requests("steps"):
        for key in ("Backspace", "Backspace", "4", "1", "3"):
            page.keyboard.press(key)
    driver.expect_toast("Not applied")
    driver.wait_until_saved()
    expected |= {first_id: class_by_key["4"], second_id: class_by_key["1"]}
    assert read_saved_labels(image_directory) == expected


def test_grid_correction_applies_to_the_tile_where_typing_started(image_directory, open_job):
    page = (driver := open_job(create_labels(2))).page
    driver.install_input_clock()
    grid_ids = driver.open_grid("ring")
    driver.tiles.nth(0).dblclick()
    driver.tiles.nth(1).hover()
    page.keyboard.type("stri")
    driver.tiles.nth(2).hover()
    page.keyboard.type("eps\n")
    page.get_by_role("button", name="Use “stripes”").click()
    driver.tiles.nth(3).hover()
    page.keyboard.type("cr")
    driver.find_class_row("cross").click()
    driver.tiles.nth(4).hover()
    page.keyboard.type("2x2\n")
    driver.expect_toast("Fixed: 2x2")
    expect(driver.tiles.locator(".badge")).to_have_text(["left out", "stripes", "", "cross", "2x2", ""])
    driver.wait_until_saved()
    corrections = {grid_ids[1]: "stripes", grid_ids[3]: "cross", grid_ids[4]: "2x2"}
    assert read_saved_labels(image_directory) == create_labels(2) | corrections

    for _ in corrections:  # which restores the predictions that the grid was chosen from
        page.keyboard.press("Control+z")
    expect(driver.tiles.locator(".badge")).to_have_text(["left out", "", "", "", "", ""])
    page.reload()
    driver.wait_for_grid()
    expect(page.get_by_role("button", name=f"{grid_ids[0]}, left out")).to_be_visible()
    page.keyboard.press("Enter")
    driver.expect_toast("5 confirmed as ring")
    driver.wait_until_saved()
    assert grid_ids[0] not in read_saved_labels(image_directory)
