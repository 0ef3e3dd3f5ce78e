"""Tests of the labelling page's views, used by one annotator in a real browser."""

import os
import re
import shutil
from urllib.parse import urljoin

import onnxruntime
import pytest
from playwright.sync_api import expect

from tests.serving.web.browsing import (
    MARKUP_INJECTION,
    create_labels,
    get_true_class,
    read_history,
    read_saved_labels,
    run_label_command,
)
from tests.support.helpers import capture_error, create_test_image, parse_csv, write_shapes

pytestmark = pytest.mark.xdist_group("page")


def test_keyboard_labels_skips_and_undoes_across_a_reload(image_directory, open_tab):
    with run_label_command(image_directory, "--annotator", "first") as (_, url):
        page = (driver := open_tab(url)).page
        labels = driver.label_images(5)
        skipped_id = driver.wait_for_image()
        page.keyboard.press("Space")
        undone_labels = driver.label_images(2)
        driver.wait_until_saved()
        page.reload()
        driver.wait_for_image()
        for image_id, label in reversed(undone_labels.items()):
            page.keyboard.press("Backspace")
            assert driver.wait_for_image() == image_id
            driver.expect_toast(re.compile(f"^Undone: .*'{label}'"))
        page.keyboard.press("Control+z")
        assert driver.wait_for_image() == skipped_id
        page.keyboard.press("+")
        expect(page.locator(".pane img")).to_have_css("transform", re.compile(r"matrix\(2, "))
        page.keyboard.type(f"/{MARKUP_INJECTION}\n")
        expect(driver.find_class_row(MARKUP_INJECTION)).to_be_visible()
        driver.wait_until_saved()
        assert read_saved_labels(image_directory) == labels | {skipped_id: MARKUP_INJECTION}
        assert {row["annotator"] for row in read_history(image_directory)} == {"first"}
        assert page.title() == "shapes – fewpick"  # noqa: RUF001


def test_labels_survive_a_kill_a_closed_tab_and_a_moved_directory(image_directory, open_tab, tmp_path):
    with run_label_command(image_directory) as (process, url):
        first, second = open_tab(url), open_tab(url)
        labels = first.label_images(3) | second.label_images(3)
        assert len(labels) == 6
        first.wait_until_saved()
        second.wait_until_saved()
        assert "open already" in capture_error("label", image_directory)
        process.kill()
        process.wait()
        assert read_saved_labels(image_directory) == labels
        labels |= first.label_images() | second.label_images()
        expect(first.page.get_by_role("alert")).to_contain_text("1 not saved yet")
        second.page.close()
    with run_label_command(image_directory) as (_, restarted_url):
        first.wait_until_saved()
        open_tab(restarted_url).wait_until_embedded()
        assert read_saved_labels(image_directory) == labels
    (destination := tmp_path / "elsewhere").mkdir()
    for path in tmp_path.glob("shapes*"):
        shutil.move(path, destination)
    (destination / "shapes" / (deleted_id := next(iter(labels)))).unlink()
    create_test_image("ring", 50).save(destination / "shapes/ring/new.png")
    with run_label_command(destination / "shapes") as (_, url):
        (driver := open_tab(url)).wait_until_embedded()
        labels |= driver.label_images(36 + 1 - len(labels))
        expect(driver.page.get_by_text("Every image is labelled")).to_be_visible()
        expect(driver.page.locator("#tally")).to_contain_text("36 of 36 labelled")
        driver.wait_until_saved()
    assert read_saved_labels(destination / "shapes") | {deleted_id: labels[deleted_id]} == labels


def test_grid_accepts_only_unmarked_tiles_and_undo_restores_it(image_directory, open_job):
    page = (driver := open_job(create_labels(2))).page
    corrected_id, excluded_id, *accepted_ids = driver.open_grid("ring")
    assert len(accepted_ids) == 4
    for tile in driver.tiles.all():
        expect(tile).to_be_in_viewport(ratio=1)
    driver.tiles.first.hover()
    driver.enter_class("cross")
    driver.tiles.nth(1).click()
    page.keyboard.type("\n\n")  # the second Enter precedes the next grid
    driver.expect_toast("4 confirmed as ring")
    assert not {corrected_id, excluded_id, *accepted_ids}.intersection(driver.wait_for_grid())
    changes = {row["id"]: (row["changed_to"], row["method"]) for row in read_history(image_directory)[6:]}
    assert changes == {corrected_id: ("cross", "picked")} | dict.fromkeys(accepted_ids, ("ring", "bulk"))

    page.reload()
    assert excluded_id not in driver.wait_for_grid()
    page.keyboard.press("Backspace")
    driver.expect_toast("Undone: 4 labels of 'ring'")
    driver.expect_heading("Are these all “ring”?")
    assert sorted(driver.wait_for_grid()) == sorted(accepted_ids)
    assert read_saved_labels(image_directory) == create_labels(2) | {corrected_id: "cross"}
    driver.open_view("Label")
    assert driver.wait_for_image() == excluded_id


def test_browse_corrects_renames_merges_and_removes_with_undo(image_directory, open_job):
    labels = create_labels(8)
    page = (driver := open_job(labels | {"cross/cross-0.png": "ring"})).page
    driver.open_view("Browse")
    page.get_by_role("link", name="Look wrong").click()
    page.get_by_role("button", name="cross/cross-0.png, looks like cross").click()
    assert driver.wait_for_image() == "cross/cross-0.png"
    driver.enter_class("cross")
    page.keyboard.press("Escape")
    ring_key = driver.find_class_key("ring")
    driver.enter_class("ring")
    expect(page.locator(".card.labelled")).to_have_count(8)
    expect(page.locator(".card")).to_have_count(12)

    page.get_by_role("button", name="Rename or merge").click()
    page.keyboard.type("circle\n")
    driver.expect_heading("circle")
    assert driver.find_class_key("circle") == ring_key
    page.get_by_role("button", name="Rename or merge").click()
    page.keyboard.type("cross\n")
    page.get_by_role("button", name="Merge", exact=True).click()
    expect(page.locator(".card.labelled")).to_have_count(16)
    page.keyboard.press("Control+z")
    driver.expect_toast(re.compile("^Undone: .*'circle'"))
    labels = {image_id: label.replace("ring", "circle") for image_id, label in labels.items()}
    assert read_saved_labels(image_directory) == labels

    driver.open_route("browse/class/stripes")
    driver.expect_heading("stripes")
    page.get_by_role("button", name="Remove class").click()
    page.get_by_label("What is known of these images").select_option("cross")
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(driver.find_class_row("stripes")).to_have_count(0)
    driver.wait_until_saved()
    assert set(read_saved_labels(image_directory).values()) == {"circle", "cross"}
    rejections = {row["id"] for row in read_history(image_directory) if row["method"] == "rejected"}
    assert rejections == {image_id for image_id, label in labels.items() if label == "stripes"}
    page.get_by_role("button", name="Undo").click()
    driver.expect_heading("stripes")
    assert read_saved_labels(image_directory) == labels


def test_find_accepts_and_rejects_without_creating_a_class(image_directory, open_tab):
    with run_label_command(image_directory) as (_, url):
        page = (driver := open_tab(url)).page
        shape = get_true_class(driver.wait_for_image())
        page.keyboard.press("*")
        page.keyboard.type(f"{shape}\n")
        expect(page.get_by_text(re.compile(r"1 found, about \d+ left"))).to_be_visible()
        for found_count in range(2, 5):
            assert get_true_class(driver.wait_for_image()) == shape
            page.keyboard.press("ArrowRight")
            expect(page.get_by_text(f"{found_count} found")).to_be_visible()
        rejected_id = driver.wait_for_image()
        page.keyboard.press("ArrowLeft")
        driver.wait_until_answered(rejected_id)
        page.keyboard.press("Backspace")
        assert driver.wait_for_image() == rejected_id
        page.get_by_role("button", name="No", exact=True).click()
        driver.wait_until_saved()
        assert list(read_saved_labels(image_directory).values()) == [shape] * 4
        last_change = read_history(image_directory)[-1]
        assert (last_change["id"], last_change["method"]) == (rejected_id, "rejected")

        driver.wait_until_embedded()
        driver.open_route(f"confirm/{shape}")
        page.get_by_label("Size").select_option("Small")
        assert len(grid_ids := driver.wait_for_grid()) == 36 - 4 - 1
        assert rejected_id not in grid_ids


def read_estimates(driver):
    """Return the estimate of the header, of the Progress view and of the downloaded report."""
    with driver.page.expect_response("**/api/progress"):
        driver.open_view("Progress")
    expect(driver.page.locator(".advice")).to_be_visible()
    expect(driver.page.locator("#tally")).to_contain_text("right")
    header = re.search(r"about (\S+) right", driver.page.locator("#tally").inner_text())[1]
    progress = driver.page.locator(".figures div", has_text="Estimated right").locator("dd").inner_text()
    driver.open_view("Export")
    report = driver.download_file("report.html").read_text()
    return header, progress, re.search(r"Estimated accuracy</dt><dd>(.*?)<", report)[1]


def test_audit_offers_a_skipped_draw_again_and_every_view_shows_one_estimate(image_directory, open_job):
    page = (driver := open_job(create_labels(1))).page
    assert len(set(read_estimates(driver))) == 1
    driver.open_view("Label")
    driver.label_images(22)
    driver.open_view("Progress")
    expect(page.get_by_role("img", name=re.compile(r"at \d+ labels to [\d.]+% at 25"))).to_be_visible()
    expect(page.get_by_role("row", name=re.compile(r"ring \d+%"))).to_be_visible()
    page.get_by_role("link", name="Go", exact=True).click()
    page.get_by_role("button", name="Begin the audit").click()
    skipped_id = driver.wait_for_image()
    expect(page.get_by_text("Likely")).to_be_hidden()
    expect(page.get_by_text("after 0 answers")).to_be_visible()
    page.keyboard.press("Space")
    answers = driver.label_images(14)  # the 3 imported labels are unverified, so they are drawn too
    assert list(answers)[-1] == skipped_id
    status = page.get_by_text("At least 100.0% right after 14 answers")
    expect(status).to_contain_text("The target is met")
    assert len(set(read_estimates(driver))) == 1

    paths = image_directory.rglob("*.png")
    expected = {path.relative_to(image_directory).as_posix(): path.parent.name for path in paths}
    for file_name in ("labels.csv", "results.csv", "audited.csv"):
        assert {
            row["id"]: row["label"] for row in parse_csv(driver.download_file(file_name).read_text())
        } == expected
    assert "at least 100.0%" in driver.download_file("statement.txt").read_text()
    classifier_path = driver.download_file("classifier.onnx")
    assert onnxruntime.InferenceSession(classifier_path, providers=["CPUExecutionProvider"]).get_outputs()
    page.get_by_role("button", name="Sort into folders").click()
    expect(page.get_by_text("Sorted into")).to_be_visible()
    assert len(os.listdir(f"{image_directory}-sorted/ring")) == 12
    assert {row["id"] for row in read_history(image_directory) if row["method"] == "audited"} == set(answers)


def test_replaced_file_loses_its_label_and_is_displayed_afresh(image_directory, open_job):
    page = (driver := open_job(create_labels(2))).page
    read_pixels = """async (image) => {
        await image.decode();
        const context = new OffscreenCanvas(8, 8).getContext("2d");
        context.drawImage(image, 0, 0, 8, 8);
        return context.getImageData(0, 0, 8, 8).data.join();
    }"""

    def read_thumbnail(class_name, image_id):
        driver.open_route(f"browse/class/{class_name}")
        driver.expect_heading(class_name)
        return page.get_by_role("button", name=f"{image_id},").locator("img").evaluate(read_pixels)

    replaced_id, source_id = "ring/ring-0.png", "cross/cross-5.png"
    assert read_thumbnail("ring", replaced_id) != read_thumbnail("cross", source_id)
    shutil.copyfile(image_directory / source_id, image_directory / replaced_id)
    driver.open_view("Export")
    exported_ids = {row["id"] for row in parse_csv(driver.download_file("labels.csv").read_text())}
    assert exported_ids == create_labels(2).keys() - {replaced_id}
    expect(page.locator("#tally")).to_contain_text("5 of 36 labelled")
    assert read_thumbnail("cross", replaced_id) == read_thumbnail("cross", source_id)


def test_answer_for_a_displayed_image_does_not_label_its_replacement(image_directory, open_job):
    driver = open_job(create_labels(2))
    create_test_image("cross", 40).save(image_directory / (displayed_id := driver.wait_for_image()))
    assert driver.page.request.get(
        urljoin(driver.page.url, "download/labels.csv")
    ).ok  # rescans the directory
    driver.page.keyboard.press("1")
    expect(driver.page.get_by_role("alert")).to_contain_text(f"{displayed_id}' was replaced by another image")
    expect(driver.page.locator("#tally")).to_contain_text("6 of 36 labelled")


def test_region_is_displayed_with_its_full_image_at_phone_width(tmp_path, open_tab):
    write_shapes(tmp_path / "shapes", each=2)
    with run_label_command(tmp_path / "shapes/ring", "--tiles", 64) as (_, url):
        page = (driver := open_tab(url)).page
        page.set_viewport_size({"width": 360, "height": 640})
        assert "#xywh=" in driver.wait_for_image()
        context_image = page.get_by_alt_text("Its place in the whole picture")
        expect(context_image).to_have_js_property("naturalWidth", 1600)
        for view_name in ("Confirm", "Browse", "Find", "Progress", "Audit", "Export", "Label"):
            driver.open_view(view_name)
            assert page.evaluate("document.body.scrollWidth") == 360
