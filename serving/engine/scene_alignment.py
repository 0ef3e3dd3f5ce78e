"""Removal of fixed cameras' backgrounds from a snapshot, as `sdk.selection.fixed_scenes` describes."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats
from sdk.selection.fixed_scenes import SAMPLE_SIZE, FixedScenes, SceneShifts
from serving.cache.memory_cache import MemoryCache
from serving.engine.protocol import QueryReader
from serving.engine.snapshot import PoolSnapshot
from serving.inference.sessions import Session

_MAX_LABEL_COUNT = 4096  # the labels among which the backgrounds' classes are looked up


class AlignedSnapshot(NamedTuple):
    """A snapshot with shifted embeddings, and the function that shifts any others alike."""

    snapshot: PoolSnapshot
    shifts: SceneShifts | None = None
    shift_embeddings: Callable[[Floats], Floats] = lambda embeddings: embeddings

    def wrap_reader(self, read_queries: QueryReader) -> QueryReader:
        return lambda size: ((ids, self.shift_embeddings(queries)) for ids, queries in read_queries(size))


class SceneAligner:
    """Caches each pool's scenes. It is thread-safe."""

    def __init__(self) -> None:
        self._scenes = MemoryCache[FixedScenes](lambda scenes: scenes.backgrounds.nbytes + 512)

    def align_scenes(self, snapshot: PoolSnapshot) -> AlignedSnapshot:
        """Return `snapshot` itself unless two scenes have backgrounds of one class."""
        vectors = snapshot.vectors
        if vectors.space.is_custom or snapshot.tags is not None or len(snapshot.labels) < 2:
            return AlignedSnapshot(snapshot)
        scenes = self._scenes.get_or_compute(
            vectors.fingerprint,
            lambda: FixedScenes.from_sample(vectors.get_embeddings(vectors.distinct_rows[:SAMPLE_SIZE])),
        )
        if len(scenes.backgrounds) < 2:
            return AlignedSnapshot(snapshot)
        rows = vectors.sort_by_key(np.array(list(snapshot.labels)))[:_MAX_LABEL_COUNT]
        labels = [snapshot.labels[row] for row in rows.tolist()]
        if (shifts := scenes.compute_shifts(vectors.get_embeddings(rows), labels)) is None:
            return AlignedSnapshot(snapshot)
        from serving.inference.scene_graph import build_shift_model  # onnx is slow to import

        session = Session(build_shift_model(shifts).SerializeToString())

        def shift_embeddings(embeddings: Floats) -> Floats:
            return session.run({"frames": embeddings})["queries"] if len(embeddings) else embeddings

        salt = hashlib.sha256(vectors.fingerprint + shifts.offsets.tobytes()).digest()
        shifted = replace(
            vectors,
            fingerprint=salt,
            salt=salt,
            get_embeddings=lambda rows: shift_embeddings(vectors.get_embeddings(rows)),
        )
        return AlignedSnapshot(replace(snapshot, vectors=shifted), shifts, shift_embeddings)
