"""Tests of atomic file replacement."""

import pytest

from sdk.utils.files import write_atomically


def test_failed_write_keeps_the_target_and_removes_temporary_files(tmp_path):
    def interrupt_write():
        with write_atomically(target) as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    (target := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupt_write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
