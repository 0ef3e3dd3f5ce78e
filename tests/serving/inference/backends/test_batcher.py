from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import numpy as np
import pytest

from serving.inference.backends.batcher import DynamicBatcher
from tests.support.helpers import wait_until


def test_queued_requests_are_merged_into_padded_batches_and_each_gets_its_own_output():
    batch_sizes, started, device_free = [], Semaphore(0), Event()

    def double_values(batch):
        started.release()
        device_free.wait(60)
        batch_sizes.append(len(batch))
        return batch * 2

    batcher = DynamicBatcher(double_values, np.zeros(8, int), max_request_size=2)
    requests = np.array_split(np.arange(20), 12)
    with ThreadPoolExecutor(12) as executor:
        futures = []
        for request in requests[:2]:  # occupy both batcher threads, so that the other requests queue
            futures.append(executor.submit(batcher, request))
            assert started.acquire(timeout=60)
        futures += [executor.submit(batcher, request) for request in requests[2:]]
        wait_until(lambda: batcher._queue.qsize() == 10)
        device_free.set()
        assert np.concatenate([future.result() for future in futures]).tolist() == list(range(0, 40, 2))
    assert set(batch_sizes) == {8}
    assert len(batch_sizes) <= 6


def test_an_error_reaches_the_caller_and_the_batcher_keeps_running():
    def double_values(batch):
        if batch[0] < 0:
            raise MemoryError
        return batch * 2

    batcher = DynamicBatcher(double_values, np.zeros(8, int), max_request_size=2)
    for _ in range(3):  # more than the batcher has threads
        with pytest.raises(MemoryError):
            batcher(np.array([-1]))
    assert batcher(np.array([1])) == [2]
