"""Send valid and invalid requests from many clients to one server that is limited to 6 GiB.

The exit status is 1 if any request has an unexpected outcome.
"""

import io
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import numpy as np
import psutil
from PIL import Image

from benchmarks.common import PositiveCount, run_benchmark
from benchmarks.synthetic import create_small_jpeg, generate_clusters
from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.client import Client
from sdk.core.errors import FewpickError
from sdk.transport.methods import MESSAGE_OPTIONS
from serving.rpc.launch import launch_server

_LABELS = np.arange(60) % 3


def send_random_request(client: Client, pool_name: str, rng: np.random.Generator) -> str:
    """Send a random request, and return its outcome. An unexpected outcome has the prefix UNEXPECTED."""
    clustered_vectors = next(generate_clusters(_LABELS, 256, 0.5, int(rng.integers(2**32))))
    vectors = {str(row): vector for row, vector in enumerate(clustered_vectors)}
    labels, pool = {str(row): str(row) for row in range(3)}, client.pool(pool_name)

    def check_predictions() -> bool:
        return all(
            int(prediction.label) == int(prediction.id) % 3 for prediction in client.classify(vectors, labels)
        )

    def check_pool_matches_inline_call() -> bool:
        pool.add(vectors)
        pool.set_labels(labels)
        is_correct = pool.select_next(3) == client.select_next(vectors, labels, 3) and pool.labels() == labels
        pool.delete(force=True)
        return is_correct

    image = create_small_jpeg(int(rng.integers(2**32)))
    requests: list[tuple[str, Callable[[], object]]] = [
        ("correct", check_predictions),
        ("correct", lambda: len({int(pick.id) % 3 for pick in client.select_next(vectors, count=3)}) == 3),
        ("correct", check_pool_matches_inline_call),
        ("correct", lambda: abs(np.square(client.embed([image])).sum() - client.model().views) < 1e-3),
        ("InvalidInputError", lambda: client.embed([image[: rng.integers(len(image) // 2)]])),
        ("InvalidInputError", lambda: client.select_next(vectors | {"bad": np.full(256, np.nan)})),
        ("PreconditionError", lambda: client.classify(vectors, {})),
        ("NotFoundError", lambda: client.pool("../missing").select_next()),
    ]
    expected_outcome, send_request = requests[rng.integers(len(requests))]
    try:
        outcome = "correct" if send_request() else "incorrect"
    except FewpickError as error:
        outcome = type(error).__name__
    return outcome if outcome == expected_outcome else f"UNEXPECTED {outcome}"


def send_large_requests(address: str) -> Counter[str]:
    """Send 8 concurrent valid requests of 183 MiB, then invalid ones that are large only once parsed."""
    vectors = np.random.default_rng(0).random((25_000, 1920), np.float32)
    Image.new("L", (1, 1)).save(one_pixel_png := io.BytesIO(), "PNG")
    ids = list(map(str, range(200_000)))
    valid_request = pb.SelectNextRequest(
        items=[
            pb.Item(id=item_id, embedding=vector.tobytes())
            for item_id, vector in zip(ids, vectors, strict=False)
        ]
    )
    empty_items_request = pb.SelectNextRequest(items=[pb.Item(id=item_id) for item_id in ids])
    many_images_request = pb.EmbedRequest(
        items=[pb.Item(id=item_id, image=one_pixel_png.getvalue()) for item_id in ids]
    )
    outcomes = Counter[str]()
    with grpc.insecure_channel(address, MESSAGE_OPTIONS) as channel:
        stub: Any = FewpickStub(channel)  # type: ignore[no-untyped-call]
        for method, request, call_count, expected_code in (
            (stub.SelectNext, valid_request, 8, "OK"),
            (stub.SelectNext, empty_items_request, 6, "INVALID_ARGUMENT"),
            (stub.Embed, many_images_request, 1, "INVALID_ARGUMENT"),
        ):
            codes = [call.code().name for call in [method.future(request) for _ in range(call_count)]]
            outcomes.update(
                f"large {code}" if code in (expected_code, "RESOURCE_EXHAUSTED") else f"UNEXPECTED {code}"
                for code in codes
            )
    return outcomes


def main(*, minutes: PositiveCount = 10, clients: PositiveCount = 32) -> None:
    """Print the outcomes, and the server's memory after each minute.

    Args:
        minutes: The duration.
        clients: The number of concurrent clients.
    """

    def run_client(client_index: int) -> Counter[str]:
        outcomes, rng = Counter[str](), np.random.default_rng(client_index)
        with Client(server.address, progress=False) as client:
            while time.monotonic() < deadline:
                outcomes[send_random_request(client, f"client {client_index}", rng)] += 1
        return outcomes

    with launch_server(memory=6 * 2**30) as server, ThreadPoolExecutor(clients) as executor:
        deadline, memory_mib = time.monotonic() + 60 * minutes, []
        client_outcomes = executor.map(run_client, range(clients))
        large_request_outcomes = Counter[str]()
        for remaining_minutes in reversed(range(minutes)):
            large_request_outcomes += send_large_requests(server.address)
            time.sleep(max(0, deadline - 60 * remaining_minutes - time.monotonic()))
            memory_mib.append(psutil.Process(server.process.pid).memory_info().rss // 2**20)
        outcomes = sum(client_outcomes, large_request_outcomes)
        internal_error_count = server.log_path.read_text().count('"INTERNAL"')
    print(f"Outcomes: {dict(outcomes)}")
    print(f"INTERNAL statuses: {internal_error_count}\nMemory each minute, MiB: {memory_mib}")
    raise SystemExit(
        bool(internal_error_count) or any(outcome.startswith("UNEXPECTED") for outcome in outcomes)
    )


if __name__ == "__main__":
    run_benchmark(main)
