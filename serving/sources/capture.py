"""The capture time and camera of image files, cached on disk."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from sdk.core.errors import InvalidInputError
from sdk.imaging.decoding import read_image_file
from sdk.imaging.exif import EXIF_HEADER_BYTES, read_capture_metadata
from sdk.imaging.video import FramePath
from serving.cache.disk_cache import DiskCache
from serving.sources.files import compute_file_stamp, map_files

_ALGORITHM = "capture metadata"


def read_capture_values(paths: Mapping[str, Path]) -> dict[str, dict[str, str]]:
    """Return the EXIF values of each readable file in `paths`. A frame has none."""
    files = {image_id: path for image_id, path in paths.items() if not isinstance(path, FramePath)}
    return map_files(_read_file_values, files, _ALGORITHM, dict[str, str], {})


def cache_capture_values(files: Mapping[Path, bytes], cache: DiskCache) -> None:
    """Cache the values of downloaded `files`, so that `read_capture_values` makes no request."""
    cache.put(
        {
            compute_file_stamp(path, _ALGORITHM): msgspec.json.encode(read_capture_metadata(data))
            for path, data in files.items()
        }
    )


def _read_file_values(path: Path) -> dict[str, str]:
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return read_capture_metadata(read_image_file(path))
    try:
        with path.open("rb") as file:
            return read_capture_metadata(file.read(EXIF_HEADER_BYTES))
    except OSError as error:
        raise InvalidInputError(f"cannot read the file: {error.strerror}") from error
