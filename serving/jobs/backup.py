"""Backup of a server's data directory."""

from pathlib import Path

from sdk.core.errors import InvalidInputError, NotFoundError
from sdk.utils.files import write_atomically
from serving.storage.data_directory import copy_pool, list_pool_files
from serving.storage.database import translate_storage_errors


def back_up_pools(directory: Path, target: Path) -> int:
    """Copy a consistent snapshot of each pool in `directory` to `target`, and return the pool count."""
    if target.exists():
        raise InvalidInputError(f"{target} already exists")
    if not (paths := list_pool_files(directory)):
        raise NotFoundError(f"no pools in {directory}")
    with translate_storage_errors("the backup"), write_atomically(target) as temporary_directory:
        temporary_directory.mkdir(mode=0o700)
        return sum(copy_pool(path, temporary_directory / path.name) for path in paths)
