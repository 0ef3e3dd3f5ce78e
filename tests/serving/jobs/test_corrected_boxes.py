"""Tests of a job that stores a box under the id that an earlier release gave it."""

import pytest

from serving.jobs.opening import JobOptions, open_job
from serving.pools.listing import read_all_items
from tests.support.helpers import create_test_image

FORMER_ID, CURRENT_ID = "a.png#xywh=11,11,49,49", "a.png#xywh=10,10,50,50"
VOC_FILE = """<annotation><filename>a.png</filename><size><width>96</width><height>96</height></size>
<object><name>ring</name><bndbox><xmin>11</xmin><ymin>11</ymin><xmax>60</xmax><ymax>60</ymax></bndbox></object>
</annotation>"""


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_corrected_box_keeps_its_label_unless_its_image_is_replaced(is_replaced, tmp_path):
    (directory := tmp_path / "images").mkdir()
    create_test_image("ring", 0).save(directory / "a.png")
    (tmp_path / "a.xml").write_text(VOC_FILE)
    (tmp_path / "former.csv").write_text("id,x,y,width,height\na.png,11,11,49,49\n")
    with open_job(JobOptions(directory, tmp_path / "job.fewpick", boxes_path=tmp_path / "former.csv")) as job:
        job.embed_all()
        job.pool.set_labels({FORMER_ID: "circle"})
        former_key = read_all_items(job.store, job.pool.name)[FORMER_ID].key
    if is_replaced:
        create_test_image("cross", 0).save(directory / "a.png")
    with open_job(JobOptions(directory, tmp_path / "job.fewpick", boxes_path=tmp_path / "a.xml")) as job:
        job.embed_all()
        labels = {item.id: item.label for item in job.pool.list_items() if not item.outside}
        assert labels == {CURRENT_ID: "" if is_replaced else "circle"}
        assert read_all_items(job.store, job.pool.name)[CURRENT_ID].key != former_key
