"""Dynamic batching: images from concurrent calls are merged into fixed-size batches for a GPU."""

from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

import numpy as np

from sdk.core.arrays import Floats, Pixels
from serving.inference.backends.backend import EmbedFunction

_THREAD_COUNT = 2  # one batch is copied to the device while another runs


class DynamicBatcher:
    """Runs the queued images as soon as the device is free, so an idle server adds no latency.

    Every batch is padded to the shape of `padding_batch`. The device then plans its kernels once, and an
    image's embedding does not depend on the batch size. One call passes at most `max_request_size` images.
    """

    def __init__(self, embed: EmbedFunction, padding_batch: Pixels, max_request_size: int) -> None:
        self._embed, self._max_request_size = embed, max_request_size
        self._queue = SimpleQueue[tuple[Pixels, Future[Floats]]]()
        for _ in range(_THREAD_COUNT):
            Thread(target=self._run_batches, args=[padding_batch.copy()], name="batcher", daemon=True).start()

    def __call__(self, images: Pixels) -> Floats:
        future = Future[Floats]()
        self._queue.put((images, future))
        return future.result()

    def _run_batches(self, batch: Pixels) -> None:
        while True:
            requests = [self._queue.get()]
            with suppress(Empty):
                while sum(len(images) for images, _ in requests) + self._max_request_size <= len(batch):
                    requests.append(self._queue.get_nowait())
            inputs, futures = zip(*requests, strict=True)
            end_offsets = np.cumsum([len(images) for images in inputs])
            try:
                np.concatenate(inputs, out=batch[: end_offsets[-1]])
                embeddings = self._embed(batch)
            except Exception as error:  # propagated to the callers, so that this thread keeps running
                for future in futures:
                    future.set_exception(error)
            else:
                for future, output in zip(futures, np.split(embeddings, end_offsets)[:-1], strict=True):
                    future.set_result(output)
