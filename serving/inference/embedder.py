"""Parallel decoding and embedding of images, with a cache by content digest."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from threading import BoundedSemaphore, RLock

from sdk.api.requests import Item
from sdk.bundle.manifest import Bundle
from sdk.bundle.spaces import EmbeddingSpace
from sdk.core.arrays import Floats
from sdk.core.errors import InvalidInputError
from sdk.imaging.levels import Levels
from sdk.utils.cancellation import raise_if_cancelled
from sdk.utils.cpus import count_available_cpus
from serving.cache.memory_cache import MemoryCache
from serving.inference.backends.backend import Backend
from serving.inference.backends.factory import create_backend
from serving.inference.backends.joined import join_backends
from serving.inference.decoder_pool import DecoderPool
from serving.inference.decoding import DecodedBatch, RegionReader, decode_files

_MAX_TASK_BYTES = 2**19  # a task ends once its files reach this size, so that large files decode in parallel

_ResultsByDigest = dict[bytes, Floats | InvalidInputError]


class Embedder:
    """Embeds images for all calls, on one thread pool.

    Each call queues a bounded number of tasks at a time, so a small call does not wait for a large one.
    """

    def __init__(self, bundle: Bundle, device: str, *, exact: bool = False) -> None:
        """`device` is "auto", "cpu" or "cuda". With `exact`, the backbone runs in fp32."""
        self._bundle, self._device, self._exact = bundle, device, exact
        self._load_lock, self._backends = RLock(), dict[EmbeddingSpace, Backend]()
        self._decode_semaphore = BoundedSemaphore(count_available_cpus())  # a decoded photo can take 600 MB
        self._decoder_pool = DecoderPool()
        self._cache = MemoryCache[Floats](lambda embedding: embedding.nbytes)

    def load_backend(self, space: EmbeddingSpace) -> Backend:
        """Return the backend of `space`, loading it on first use. A command with no new image skips that."""
        with self._load_lock:
            if space not in self._backends:
                self._backends[space] = self._create_backend(space)
            return self._backends[space]

    def embed(
        self, items: Sequence[Item], levels: Levels, space: EmbeddingSpace
    ) -> list[Floats | InvalidInputError]:
        """Return each item's embedding of shape (views, width), or its decoding error.

        Every item must have its `image` and `digest` set. `levels` is the intensity range for decoding.
        `space` is the bundle's, with or without its image-text view.
        """
        results, uncached_items = _ResultsByDigest(), {}
        for item in items:
            embedding = self._cache.find((item.digest, levels))
            if embedding is None or len(embedding) < space.views:
                uncached_items[item.digest] = item
            else:
                results[item.digest] = embedding[: space.views]
        if uncached_items:
            results |= self._embed_uncached_items(uncached_items.values(), levels, self.load_backend(space))
        return [results[item.digest] for item in items]

    def _create_backend(self, space: EmbeddingSpace) -> Backend:
        if not (space.has_text_view and self._bundle.encoder):
            return create_backend(self._bundle, self._device, exact=self._exact)
        backbone = self.load_backend(space.drop_text_view())
        return join_backends(
            backbone, create_backend(self._bundle.encoder, backbone.device, exact=self._exact)
        )

    @cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.load_backend(self._bundle.space.drop_text_view()).concurrency, "embed")

    def _embed_uncached_items(
        self, items: Iterable[Item], levels: Levels, backend: Backend
    ) -> _ResultsByDigest:
        with self._load_lock:
            executor = self._executor
        results, futures = _ResultsByDigest(), deque[Future[_ResultsByDigest]]()
        reader = RegionReader(b"", levels, self._decode_semaphore)
        for task in _split_into_tasks(items, backend.max_batch_size):
            raise_if_cancelled()
            if len(futures) >= 2 * backend.concurrency:
                results |= futures.popleft().result()
            if task[0].image is not reader.data:
                reader = RegionReader(task[0].image or b"", levels, self._decode_semaphore)
            futures.append(executor.submit(self._embed_task, task, levels, reader, backend))
        for future in futures:
            results |= future.result()
        return results

    def _embed_task(
        self, task: list[Item], levels: Levels, reader: RegionReader, backend: Backend
    ) -> _ResultsByDigest:
        size = self._bundle.manifest.backbone.image_size
        if task[0].box:
            pixels, errors = DecodedBatch.from_readers(
                partial(reader.read_region, item.box, size) for item in task if item.box
            )
        else:
            decode = decode_files if backend.max_batch_size == 1 else self._decoder_pool.decode_files
            with self._decode_semaphore:
                pixels, errors = decode([item.image or b"" for item in task], size, levels)
        embeddings = iter(backend.embed(pixels) if len(pixels) else ())
        return {
            item.digest: InvalidInputError(errors[index])
            if index in errors
            # Copied, since a cached array view would keep its whole batch in memory.
            else self._cache.put((item.digest, levels), next(embeddings).copy())
            for index, item in enumerate(task)
        }


def _split_into_tasks(items: Iterable[Item], max_count: int) -> Iterator[list[Item]]:
    """Yield lists of at most `max_count` items. Each holds either whole files or regions of one file."""
    task, byte_count = list[Item](), 0
    for item in items:
        is_full = len(task) == max_count or byte_count >= _MAX_TASK_BYTES
        if task and (is_full or _get_parent_image(item) is not _get_parent_image(task[0])):
            yield task
            task, byte_count = [], 0
        task.append(item)
        byte_count += 0 if item.box else len(item.image or b"")
    yield task


def _get_parent_image(item: Item) -> bytes | None:
    """Return the file that `item` is a region of, or None if `item` is a whole image."""
    return item.image if item.box else None
