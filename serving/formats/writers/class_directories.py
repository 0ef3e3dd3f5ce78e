"""Writing of results as class directories."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path

from sdk.core.errors import InvalidInputError
from sdk.utils.files import write_atomically
from serving.formats.class_names import hash_class_name
from serving.formats.directory_names import (
    INDEX_FILE_NAME,
    decode_directory_name,
    encode_directory_names,
    flatten_item_id,
)
from serving.formats.schema import MODEL_SOURCE, ResultRow
from serving.formats.writers.tables import write_result_table
from serving.sources.image_source import ImageSource


def check_output_directory(output_directory: Path) -> None:
    """Raise InvalidInputError if `output_directory` exists and is not an empty directory."""
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InvalidInputError(f"{output_directory} exists and is not empty; sorting never overwrites")


def write_class_directories(
    output_directory: Path, rows: Sequence[ResultRow], images: ImageSource, *, copy: bool
) -> None:
    """Link, copy or crop each labelled item into `output_directory/CLASS/`, and write the index file."""
    check_output_directory(output_directory)
    if missing := [row.id for row in rows if row.id not in images]:
        raise InvalidInputError(f"{missing[0]!r} is not in the image directory, so it cannot be sorted")
    rows = [tag_row for row in rows for tag_row in row.split_by_tag()]
    directory_names, relative_paths = encode_directory_names({row.label for row in rows}), []
    with write_atomically(output_directory) as temporary_directory:
        temporary_directory.mkdir()
        for row in rows:
            if not row.label:
                relative_paths.append("")
                continue
            path = _find_unused_path(temporary_directory / directory_names[row.label], row)
            path.parent.mkdir(exist_ok=True)
            relative_paths.append(path.relative_to(temporary_directory).as_posix())
            images.export_item(row.id, path, copy=copy)
        with (temporary_directory / INDEX_FILE_NAME).open("w", encoding="utf-8", newline="") as file:
            write_result_table(file, rows, sorted_as=relative_paths)


def _find_unused_path(class_directory: Path, row: ResultRow) -> Path:
    class_hash = hash_class_name(decode_directory_name(class_directory.name))
    name, marker = flatten_item_id(row.id), f"~guess-{class_hash}" if row.source == MODEL_SOURCE else ""
    names = (name.with_stem(name.stem + f"-{number}" * (number > 1) + marker) for number in count(1))
    return next(class_directory / name for name in names if not (class_directory / name).exists())
