"""Reading and writing of Parquet files.

An embeddings file has the columns `id`, `embedding` and `digest`, and its space and levels as metadata.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from sdk.client.vectors import EmbeddingArray, get_digest
from sdk.core.errors import InvalidInputError
from sdk.imaging.levels import Levels

_SPACE_KEY, _LEVELS_KEY = b"fewpick.space", b"fewpick.levels"
_ROWS_PER_GROUP = 4096


def write_embeddings(
    path: Path, embeddings: Iterable[tuple[str, EmbeddingArray]], space: str, levels: Levels
) -> int:
    """Write `embeddings` to `path`, one row group at a time, and return the number of rows."""
    row_count, writer = 0, None
    metadata = {_SPACE_KEY: space, _LEVELS_KEY: msgspec.json.encode(levels)}
    with ExitStack() as stack:
        for group in map(dict, batched(embeddings, _ROWS_PER_GROUP, strict=False)):
            vectors = np.asarray(np.stack(list(group.values())))
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            columns = {
                "id": list(group),
                "embedding": column,
                "digest": list(map(get_digest, group.values())),
            }
            table = pa.table(columns, metadata=metadata)
            writer = writer or stack.enter_context(
                parquet.ParquetWriter(path, table.schema, use_dictionary=False)
            )
            writer.write_table(table)
            row_count += len(group)
        if not row_count:
            raise InvalidInputError("none of the images can be read")
    return row_count


def read_embeddings(path: Path) -> Iterator[tuple[list[str], EmbeddingArray, str | None]]:
    """Yield batches of (ids, vectors, space). The space is None if fewpick did not write the file."""
    with _translate_errors(path, "of equally wide embeddings"):
        file = parquet.ParquetFile(path)
        if missing := {"id", "embedding"} - set(file.schema_arrow.names):
            raise InvalidInputError(f"{path} has no {missing.pop()!r} column")
        metadata = file.schema_arrow.metadata or {}
        space = metadata.get(_SPACE_KEY, b"").decode() or None
        levels = Levels(per_image=bool(space))  # as fewpick 0.1 scaled them
        if _LEVELS_KEY in metadata:
            levels = msgspec.json.decode(metadata[_LEVELS_KEY], type=Levels)
        has_digests = space and "digest" in file.schema_arrow.names
        for batch in file.iter_batches(
            _ROWS_PER_GROUP, columns=["id", "embedding", *["digest"] * bool(has_digests)]
        ):
            vectors = np.stack(batch["embedding"].to_numpy(zero_copy_only=False)).astype(np.float32)
            digests = batch["digest"].to_pylist() if has_digests else [b""] * len(vectors)
            yield (
                batch["id"].cast(pa.string()).to_pylist(),
                EmbeddingArray.from_vectors(vectors, digests, levels),
                space,
            )


def read_parquet_rows(path: Path) -> list[dict[str, Any]]:
    """Return every row of the table at `path`, by column name."""
    with _translate_errors(path, "that can be read"), path.open("rb") as file:
        rows: list[dict[str, Any]] = parquet.ParquetFile(file).read().to_pylist()
    return rows


@contextmanager
def _translate_errors(path: Path, description: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError:
        raise
    except (pa.ArrowException, ValueError) as error:
        raise InvalidInputError(f"{path} is not a Parquet file {description}: {error}") from None
