"""Atomic replacement of files and directories, so that a crash leaves no partial write."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and rename it to `target` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as temporary_directory:
        temporary_path = Path(temporary_directory, "new" + target.suffix)
        yield temporary_path
        if temporary_path.is_dir() and target.is_dir():
            shutil.move(target, Path(temporary_directory, "old"))
        temporary_path.replace(target)
