"""Tests of the discovery of image files, and their ids."""

import os

from sdk.imaging.discovery import find_images


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_ids_are_relative_paths_and_other_files_are_ignored(tmp_path):
    create_files(
        tmp_path,
        "b/C.JPG",
        "a.png",
        "cafe\u0301.webp",
        "notes.txt",
        "Thumbs.db",
        ".hidden.png",
        "__MACOSX/a.png",
        ".git/x.png",
    )
    assert list(find_images(tmp_path)) == ["a.png", "b/C.JPG", "caf\u00e9.webp"]


def test_symlinks_are_followed_once_and_cycles_terminate(tmp_path):
    create_files(tmp_path, "photos/real/a.png", "elsewhere/b.png")
    for name, target in [
        ("alias", "real"),
        ("real/loop", ".."),
        ("linked", "../elsewhere"),
        ("self.d", "self.d"),
    ]:
        (tmp_path / "photos" / name).symlink_to(target)
    assert list(find_images(tmp_path / "photos")) == ["linked/b.png", "real/a.png"]


def test_non_utf8_filename_gets_an_escaped_id(tmp_path):
    create_files(tmp_path, os.fsdecode(b"caf\xe9.png"))
    assert list(find_images(tmp_path)) == ["caf\\xe9.png"]
