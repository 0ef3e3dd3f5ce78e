"""The names in a directory of sorted results, which its writer and its reader share.

A guess is marked twice: in its file name, and in an index file beside the class directories. Either mark
is enough, so it stays a guess whatever is renamed, moved or deleted.
"""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from sdk.imaging.regions import parse_item_id
from serving.formats.class_names import HASH_LENGTH, hash_class_name

INDEX_FILE_NAME = "fewpick.csv"
GUESS_MARKER = re.compile(rf"~guess-([0-9a-f]{{{HASH_LENGTH}}})", re.IGNORECASE)

# Characters that some file system refuses, that would hide a directory or leave its parent, or that start
# the name of a Windows device.
_UNSAFE_CHARACTER = re.compile(
    r'[\x00-\x1f/\\:*?"<>|]|%(?=[0-9a-f]{2})|^\.|[. ]$|^.(?=_MACOSX$|ewpick\.csv$)'
    r"|^(?=(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\.|$)).|^(?=@eaDir$|\$RECYCLE\.BIN$).",
    re.IGNORECASE,
)
_FRAME_SUFFIX = re.compile(r"#t=[\d.]+$")
_MAX_NAME_BYTES = 255  # the limit of common file systems
_MAX_STEM_BYTES = 200  # leaves room for the guess marker and a copy number


def encode_directory_names(labels: Collection[str]) -> dict[str, str]:
    """Return a safe directory name for each of `labels`, percent-encoded where necessary.

    `a` and `A` get names that differ on a case-insensitive file system too. A name that is too long is
    truncated, and ends with a hash of the label.
    """
    counts = Counter(label.casefold() for label in labels)
    return {label: _encode_name(label, encode_uppercase=counts[label.casefold()] > 1) for label in labels}


def decode_directory_name(relative_path: str) -> str:
    """Return the class that the first component of `relative_path` names."""
    return unquote(relative_path.partition("/")[0])


def flatten_item_id(item_id: str) -> Path:
    """Return a file name for the item, without directories and without any guess marker."""
    image_id, box = parse_item_id(item_id)
    name = (
        f"{image_id}_{box}.png" if box else f"{image_id}.png" if _FRAME_SUFFIX.search(image_id) else image_id
    )
    name = GUESS_MARKER.sub("", re.sub(r"[/\\]", "_", name))
    return Path(name.encode()[-_MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".") or "image")


def _encode_name(label: str, *, encode_uppercase: bool) -> str:
    unsafe_indices = {match.start() for match in _UNSAFE_CHARACTER.finditer(label)}
    parts = [
        "%" + character.encode().hex("%").upper()
        if index in unsafe_indices or (encode_uppercase and character.isupper())
        else character
        for index, character in enumerate(label)
    ]
    suffix = f"~{hash_class_name(label)}" if len("".join(parts).encode()) > _MAX_NAME_BYTES else ""
    while len((name := "".join(parts) + suffix).encode()) > _MAX_NAME_BYTES:
        parts.pop()
    return name
