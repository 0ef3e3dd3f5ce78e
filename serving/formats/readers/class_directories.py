"""Reading of class directories as labels: fewpick's sorted results, and other tools' data sets."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sdk.bundle.manifest import compute_file_hash
from sdk.core.errors import InvalidInputError
from sdk.core.labels import GUESSED, IMPORTED
from sdk.imaging.discovery import find_images
from sdk.imaging.regions import parse_item_id
from serving.formats.cell_values import parse_boolean, parse_cell_value, unescape_formula
from serving.formats.class_names import hash_class_name
from serving.formats.directory_names import (
    GUESS_MARKER,
    INDEX_FILE_NAME,
    decode_directory_name,
    flatten_item_id,
)
from serving.formats.readers.label_merger import LabelMerger
from serving.formats.readers.masks import find_masks
from serving.formats.readers.provenance import LabelEntry, get_result_method
from serving.formats.readers.table_labels import get_original_label
from serving.formats.readers.tables import parse_csv_records, read_text
from serving.formats.schema import MODEL_SOURCE, PERSON_SOURCE, PRESENT_TAGS
from serving.formats.tags import NO_TAGS

log = logging.getLogger("fewpick")

_SPLIT_DIRECTORY = re.compile(
    r"(\w+_)?(train(ing)?|val(id|idation)?|test(ing)?|dev|eval)([-_ ]?(set|\d+))?|images|data|default"
    r"|jpegimages|obj_\w+_data"
)
_UNLABELLED_DIRECTORY = re.compile(r"_?(no[-_ ]label|unlabell?ed)_?", re.IGNORECASE)


class _IndexRow(NamedTuple):
    id: str
    sorted_as: str  # the relative path at which the file was written
    label: str  # the `label` cell, which a person may have edited
    original_label: str
    source: str
    has_guess: bool
    verified: bool
    is_complete: bool  # False if the row is one tag of a partial answer


class _IndexFile:
    """The rows of a sorted directory's index file. There are none if `path` does not exist."""

    def __init__(self, path: Path) -> None:
        records = (
            parse_csv_records(read_text(path), str(path), LabelMerger(requires_labels=False))
            if path.exists()
            else ()
        )
        all_rows = [_parse_index_row(record) for _, record in records if "sorted_as" in record]
        rows = [row for row in all_rows if row.sorted_as]
        self.untagged_rows = [row for row in all_rows if row.original_label == NO_TAGS and not row.sorted_as]
        self.rows_by_id = {row.id: row for row in rows}
        # The name of a long class's directory is truncated, so only its rows have the whole name.
        self.classes_by_directory = {decode_directory_name(row.sorted_as): row.original_label for row in rows}
        self._rows_by_file_name = defaultdict[str, list[_IndexRow]](list)
        for row in rows:
            self._rows_by_file_name[row.sorted_as.rpartition("/")[2]].append(row)

    def find_row(self, relative_path: str, image_ids: list[str]) -> _IndexRow | None:
        """Return the row of the file at `relative_path`. It is of one of `image_ids`, if there are any."""
        same_name = self._rows_by_file_name[relative_path.rpartition("/")[2]]
        rows = [row for row in same_name if not image_ids or row.id in image_ids]
        rows = rows or [self.rows_by_id[image_id] for image_id in image_ids if image_id in self.rows_by_id]
        return max(rows, key=lambda row: row.sorted_as == relative_path, default=None)


def has_class_directories(source: Path) -> bool:
    return bool(_strip_outer_directories(find_images(source), is_own_output=False))


def read_class_directories(source: Path, merger: LabelMerger, image_paths: Mapping[str, Path] | None) -> None:
    """Add the labels in the class directories under `source` to `merger`.

    A file labels the image in `image_paths` that it is, links to or copies. Any other file is an example.
    """
    index, paths = _IndexFile(source / INDEX_FILE_NAME), find_images(source)
    exact_names = {*index.classes_by_directory.values()} or _find_marked_classes(paths)
    if masks := set() if exact_names else find_masks(paths):
        log.warning(
            "%s: %r is a segmentation mask, so it gets no label (%d in all)", source, min(masks), len(masks)
        )
        paths = {name: path for name, path in paths.items() if name not in masks}
    if not (class_paths := _strip_outer_directories(paths, is_own_output=bool(exact_names))):
        remedy = "; if it holds boxes, give it to --boxes too" * any(source.rglob("*.[tx][xm][tl]"))
        raise InvalidInputError(f"{source} has no class directories with images{remedy}")
    identify_file = _create_file_identifier(image_paths or {})
    entries, examples, flattened_count = [], {}, 0
    for relative_path, class_path in class_paths.items():
        item_ids = identify_file(path := paths[relative_path])
        flattened_count += any("/" in i and path.name == flatten_item_id(i).name for i in item_ids)
        row = index.find_row(class_path, item_ids)
        if row and (item_ids or image_paths is None or parse_item_id(row.id)[1]):
            item_ids = [row.id]
        elif image_paths is None:
            item_ids = [relative_path]
        elif not item_ids or merger.has_regions:
            item_ids = [path.absolute().as_posix()]
            examples[item_ids[0]] = path
        label, method, original_hash = _get_label_and_provenance(class_path, row, index)
        # A guess that was moved confirms that one tag.
        is_complete = not exact_names or bool(row and row.is_complete and row.source != MODEL_SOURCE)
        entries += [
            LabelEntry(i, label, str(path), method, original_hash, is_complete=is_complete) for i in item_ids
        ]
    for row in index.untagged_rows if merger.multi_label else ():
        method = get_result_method(row.source, was_guess=row.has_guess, verified=row.verified)
        entries.append(LabelEntry(row.id, "", str(source / INDEX_FILE_NAME), method))
    has_marks = index.rows_by_id or any(entry.method == GUESSED for entry in entries)
    if 2 * flattened_count > len(image_paths or ()) and not has_marks:
        raise InvalidInputError(
            f"{source} was made by --sort-into and has lost its {INDEX_FILE_NAME}, so its guesses cannot be "
            "distinguished from its labels; restore that file"
        )
    merger.add_entries(entries, str(source), examples=examples, exact_names=exact_names)


def _parse_index_row(record: Mapping[str, str]) -> _IndexRow:
    sorted_as = unescape_formula(record["sorted_as"])
    directory_class, original = decode_directory_name(sorted_as), get_original_label(record)
    is_truncated = original and directory_class.endswith(f"~{hash_class_name(original)}")
    return _IndexRow(
        id=unescape_formula(record["id"]),
        sorted_as=sorted_as,
        label=unescape_formula(record.get("label", "")),
        original_label=original if is_truncated or not sorted_as else directory_class,
        source=record.get("source", "").strip().casefold(),
        has_guess=bool(record.get("model_guess", "").strip()),
        verified=bool(parse_boolean(record.get("verified", ""))),
        is_complete=not record.get(PRESENT_TAGS),
    )


def _get_guess_hash(path: str) -> str:
    """Return the class hash in the guess marker of the file name in `path`, or "" if it has none."""
    marker = GUESS_MARKER.search(path.rpartition("/")[2])
    return marker[1].lower() if marker else ""


def _find_marked_classes(relative_paths: Collection[str]) -> set[str]:
    """Return the top-level directories' classes if one of them is the class in a file's guess marker."""
    names = {decode_directory_name(path) for path in relative_paths if "/" in path}
    guess_hashes = set(map(_get_guess_hash, relative_paths))
    return names if any(hash_class_name(name) in guess_hashes for name in names) else set()


def _get_label_and_provenance(
    class_path: str, row: _IndexRow | None, index: _IndexFile
) -> tuple[str, str, str]:
    """Return the `label`, `method` and `original_hash` of the entry for the file at `class_path`."""
    directory_class, guess_hash = decode_directory_name(class_path), _get_guess_hash(class_path)
    label = index.classes_by_directory.get(directory_class, directory_class)
    if row is None:
        # The marker is the hash of the directory's name, which is not that of a truncated class.
        is_unmoved = guess_hash == hash_class_name(directory_class)
        return (
            label,
            GUESSED if guess_hash else IMPORTED,
            hash_class_name(label) if is_unmoved else guess_hash,
        )
    if (
        label == row.original_label
        and row.label.strip()
        and parse_cell_value(row.label) != parse_cell_value(label)
    ):
        label = row.label  # corrected in the index file
    source = MODEL_SOURCE if guess_hash and row.source != PERSON_SOURCE else row.source
    method = get_result_method(source, was_guess=row.has_guess or bool(guess_hash), verified=row.verified)
    return label, method, hash_class_name(row.original_label)


def _strip_outer_directories(relative_paths: Collection[str], *, is_own_output: bool) -> dict[str, str]:
    """Map each labelled file's path to the part that starts at its class directory.

    Other tools add split directories above the classes, and a directory for unlabelled images.
    """
    class_paths = {path: path for path in relative_paths if "/" in path}
    if is_own_output:
        return class_paths
    is_top_level = True
    while class_paths:
        first_names = {path: decode_directory_name(path).casefold() for path in class_paths.values()}
        names = set(first_names.values())
        names_with_files = {name for path, name in first_names.items() if path.count("/") == 1}
        outer_names = set(filter(_SPLIT_DIRECTORY.fullmatch, names))
        if len(names) == 1 and not names_with_files and len({path.split("/")[1] for path in first_names}) > 1:
            outer_names = names  # the root directory of an archive
        # `train` is a class if it directly contains images, and is alone or beside other classes.
        if outer_names <= names_with_files and (
            outer_names != names or (is_top_level and names == {"train"})
        ):
            break
        stripped = {
            path: class_path.partition("/")[2] if first_names[class_path] in outer_names else class_path
            for path, class_path in class_paths.items()
        }
        class_paths = {path: class_path for path, class_path in stripped.items() if "/" in class_path}
        is_top_level = False
    return {
        path: class_path
        for path, class_path in class_paths.items()
        if not _UNLABELLED_DIRECTORY.fullmatch(decode_directory_name(class_path))
    }


def _create_file_identifier(image_paths: Mapping[str, Path]) -> Callable[[Path], list[str]]:
    """Return a function that maps a file to the ids in `image_paths` that it is, links to or copies."""
    ids_by_target, images_by_size = defaultdict(list), defaultdict(list)
    for image_id, path in image_paths.items():
        if path.exists():
            ids_by_target[path.resolve()].append(image_id)
            images_by_size[path.stat().st_size].append((image_id, path))

    @cache
    def group_ids_by_hash(file_size: int) -> Mapping[str, list[str]]:
        groups = defaultdict(list)
        for image_id, image_path in images_by_size[file_size]:
            groups[compute_file_hash(image_path)].append(image_id)
        return groups

    def identify_file(path: Path) -> list[str]:
        if not image_paths:
            return []
        if not path.exists():
            raise InvalidInputError(f"{path} links to {path.resolve()}, which does not exist")
        return ids_by_target[path.resolve()] or group_ids_by_hash(path.stat().st_size).get(
            compute_file_hash(path), []
        )

    return identify_file
