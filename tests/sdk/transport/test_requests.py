"""Tests of the validation of raw gRPC requests, and the status codes of invalid ones."""

import json
import shutil
import subprocess

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protos.fewpick.v1 import fewpick_pb2 as pb
from protos.fewpick.v1.fewpick_pb2_grpc import FewpickStub
from sdk.core import limits
from sdk.core.errors import InvalidInputError
from tests.support.helpers import generate_blobs, select_first_labels


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.address) as grpc_channel:
        yield grpc_channel


def create_vector_item(image_id, *values, label=""):
    return pb.Item(id=image_id, embedding=np.array(values, "<f4").tobytes(), label=label)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (create_vector_item("bad", 1, np.nan), "NaN"),
        (create_vector_item("bad", 1, np.inf), "infinite"),
        (create_vector_item("bad", 0, 0), "only zeros"),
        (create_vector_item("bad", 1, 2, 3), "3 values, not 2"),
        (create_vector_item("good", 1, 2), "more than once"),
        (pb.Item(id="bad"), "no image or embedding"),
        (pb.Item(id="bad", image=b"x"), "needs the `space`"),
        (create_vector_item("bad" * 400, 1, 2), "limit is 1,024"),
        (create_vector_item("bad", 1, 2, label="bad" * 100), "limit is 256"),
    ],
)
def test_invalid_item_error_has_its_id_and_cause(channel, item, cause):
    with pytest.raises(grpc.RpcError) as raised:
        FewpickStub(channel).SelectNext(pb.SelectNextRequest(items=[create_vector_item("good", 2, 1), item]))
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in raised.value.details()
    expected_id = "good" if item.image else item.id[:10]  # beside an image, the embedding is the invalid item
    assert f"'{expected_id}" in raised.value.details()


def test_item_limit_is_checked_before_decoding(channel, client):
    request = pb.EmbedRequest(items=[pb.Item(id="i", image=b"x")] * (limits.REQUEST_ITEMS + 1))
    with pytest.raises(grpc.RpcError, match="limit is 200,000"):
        FewpickStub(channel).Embed(request, timeout=30)
    with pytest.raises(InvalidInputError, match="Use a pool"):
        client.select_next(dict.fromkeys(map(str, range(limits.REQUEST_ITEMS + 1)), "missing.png"))


names = st.sampled_from(["a", "b", "c", "", "\0", "é" * 2000])
items = st.builds(
    pb.Item, id=names, label=names, embedding=st.binary(min_size=8, max_size=8) | st.binary(max_size=9)
) | st.builds(pb.Item, id=names, image=st.binary(max_size=9))
select_requests = st.builds(
    pb.SelectNextRequest,
    items=st.lists(items, max_size=3),
    skip=st.lists(names, max_size=1),
    count=st.integers(0, 2**32 - 1),
    reserve_seconds=st.sampled_from([0, 0, -1, np.nan]),
)
classify_requests = st.builds(
    pb.ClassifyRequest,
    items=st.lists(items, max_size=3),
    queries=st.lists(items, max_size=2),
    pool=st.sampled_from(["", "", "../x"]),
)


@settings(max_examples=300)
@given(
    st.sampled_from(["SelectNext", "Classify", "ReviewLabels", "Embed", "ListLabels"]),
    st.binary(max_size=30) | (select_requests | classify_requests).map(lambda r: r.SerializeToString()),
)
def test_fuzzed_requests_cause_no_internal_error(channel, method, data):
    status = channel.unary_unary(f"/fewpick.v1.Fewpick/{method}").future(data).code()
    assert status.name in ("OK", "INVALID_ARGUMENT", "FAILED_PRECONDITION", "NOT_FOUND")


def test_unary_classify_equals_the_concatenated_stream(channel, client):
    vectors, truth = generate_blobs(each=300)
    labels = select_first_labels(truth)
    request = pb.ClassifyRequest(
        items=[create_vector_item(i, *row, label=labels.get(i, "")) for i, row in vectors.items()]
    )
    predictions = FewpickStub(channel).Classify(request).predictions
    assert [(p.id, p.confidence) for p in predictions] == [
        (p.id, p.confidence) for p in client.classify(vectors, labels)
    ]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_calls_the_service_by_reflection(server):
    request = {
        "items": [
            {"id": "a", "embedding": "AACAPwAAAAA=", "label": "x"},
            {"id": "b", "embedding": "AAAAAAAAgD8="},
        ]
    }
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        json.dumps(request),
        server.address,
        "fewpick.v1.Fewpick/SelectNext",
    ]
    assert json.loads(subprocess.check_output(command))["picks"][0]["id"] == "b"
