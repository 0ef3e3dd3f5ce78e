"""Runs the docs' `python` and `sh` blocks, in order, on a small directory of photos."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.helpers import (
    REPOSITORY_ROOT,
    create_test_image,
    parse_csv,
    write_camera_trap,
    write_labels,
    write_shapes,
)

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{page}.md" for page in ("tutorial", "recipes", "api", "command-line", "audit", "files")),
    ],
)
def test_the_examples_run(name, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    write_shapes(tmp_path / "photos", each=5)
    write_labels(tmp_path / "labels.csv", {"ring/ring-0.png": "ring"})
    species = write_camera_trap(tmp_path / "traps")
    create_test_image("ring", 9).save("new.png")
    blocks = re.findall(r"```(python|sh)\n(.*?)```", (REPOSITORY_ROOT / name).read_text(), re.DOTALL)
    assert blocks
    for language, block in blocks:
        code = block.replace("localhost:50051", server.address)
        if language == "python":
            exec(code, {"ask": lambda path: Path(path).parent.name})
            continue
        for line in code.splitlines():
            if line.startswith("fewpick") or (line.startswith("grpcurl") and shutil.which("grpcurl")):
                subprocess.run(line, shell=True, check=True)
            # Simulate the annotator, who labels the picks.
            for picks in [*tmp_path.glob("round*.csv"), *tmp_path.glob("picks.csv")]:
                ids = re.findall(r"(?m)^\w+/[^,]+", picks.read_text())
                write_labels(picks, {i: i.partition("/")[0] for i in ids})
            if line.endswith("--out bursts.csv"):
                picks = tmp_path / "bursts.csv"
                picks.write_text(re.sub(r"(?m)^(\w+/(\w+)-.*),,$", r"\1,\2,", picks.read_text()))
    if name == "docs/recipes.md":
        days = {
            (i.partition("/")[0], f"2026-05-0{1 + (i[-6] == '3')}", shape, "1")
            for i, shape in species.items()
        }
        assert [tuple(row.values()) for row in parse_csv(Path("species.csv").read_text())] == sorted(days)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
