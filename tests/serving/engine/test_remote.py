"""Tests that a job whose engine is on a server gets the results of a local engine."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from sdk.client import Client
from sdk.client.connection import connect_to_server
from sdk.core.errors import InvalidInputError
from serving.engine.remote_engine import RemoteEngine
from serving.local import LocalClient
from serving.service import Service
from serving.storage.store import PoolStore
from tests.support.helpers import generate_blobs, generate_tagged_vectors, select_first_labels


@contextmanager
def connect_remote_engine(server, client, max_inline_items):
    """Yield a client with local pools and a remote engine that sends at most `max_inline_items` inline."""
    with closing(connect_to_server(server.address, None, None, False, None)) as api:
        engine = RemoteEngine(api, max_inline_bytes=max_inline_items * 4 * client.model().embedding_width)
        with Client(Service(engine, PoolStore(None))) as connected:
            yield connected


@pytest.fixture(params=[100, 1000], ids=["temporary pool", "inline"])
def remote_client(request, server, client):
    with connect_remote_engine(server, client, request.param) as connected:
        yield connected


def create_job(client):
    """Return a pool of 300 images with labels, rejections, skips, reservations and new rows."""
    vectors, truth = generate_blobs(classes=5, each=60, width=client.model().embedding_width, spread=6)
    pool, items = client.pool("job"), list(vectors.items())
    pool.add(dict(items[:260]), space=client.space)
    pool.set_labels(select_first_labels(truth, 4))
    pool.add(dict(items[260:]), space=client.space)
    pool.reject_labels({"0-10": "class0", "0-11": "class0", "4-50": "class4"})
    pool.reject_labels({"0-10": "class1"})
    pool.skip(["1-10"])
    pool.reserve(["4-51"], 600)
    return pool


def collect_results(pool):
    """Return every query's result. An estimate is a float32 on the wire."""
    picks, found = pool.select_next(15, all_scores=True), pool.select_next(15, find="class0")
    predictions = pool.classify(), pool.classify(ids=["4-50", "0-10"], balanced=True)
    return {
        "picks": (list(picks), picks.scores, np.float32(picks.estimated_accuracy)),
        "find": (list(found), found.unfound),
        "predictions": [(list(batch), np.float32(batch.estimated_accuracy)) for batch in predictions],
        "reviews": pool.review_labels(),
    }


def list_temporary_pools(client):
    return [pool.name for pool in client.pools() if pool.name.startswith("temporary-")]


def test_remote_results_equal_local_results(remote_client, client):
    assert collect_results(create_job(remote_client)) == collect_results(create_job(LocalClient()))
    assert not list_temporary_pools(client)


def collect_filtered_tag_results(client):
    vectors, truth = generate_tagged_vectors(count=360)
    pool, where = client.pool("tags", multi_label=True), {"site": [0, 1]}
    pool.add(vectors, metadata={i: {"site": n % 3, "burst": n // 2} for n, i in enumerate(truth)})
    pool.set_group_key("burst")
    pool.set_labels(dict(list(truth.items())[:40:2]))
    pool.reject_labels({"item50": "tag0", "item53": "tag1"})
    results = pool.select_next(5, where=where), pool.select_next(5, find="tag1", where=where)
    results += pool.search(vectors["item2"], where=where), pool.review_labels()[:3]
    predictions = pool.classify(where=where)
    return [[entry.id for entry in result] for result in results], {p.id: p.confidence for p in predictions}


def test_remote_filters_groups_and_tags_match_local_ones(remote_client):
    """The rounding of a pooled embedding depends on the batch in which it is read."""
    (ids, confidences), (local_ids, local_confidences) = map(
        collect_filtered_tag_results, (remote_client, LocalClient())
    )
    assert (ids, confidences) == (local_ids, pytest.approx(local_confidences, abs=1e-4))


@pytest.mark.parametrize("max_inline_items", [1000, 10_000], ids=["temporary pool", "inline"])
def test_remote_picks_of_groups_beyond_the_landmarks_equal_local_ones(server, client, max_inline_items):
    def select_groups(client):
        vectors, truth = generate_blobs(classes=6, each=450, spread=6)
        metadata = {i: {"burst": n // 2 if n % 3 else None, "site": n % 11} for n, i in enumerate(truth)}
        (pool := client.pool("groups")).add(vectors, metadata=metadata)
        pool.set_group_key("burst")
        pool.set_labels(select_first_labels(truth))
        return [pick.id for where in (None, {"site": {"gt": 0}}) for pick in pool.select_next(8, where=where)]

    with connect_remote_engine(server, client, max_inline_items) as remote:
        assert select_groups(remote) == select_groups(LocalClient())


@pytest.mark.parametrize("max_inline_items", [2000, 10_000], ids=["temporary pool", "inline"])
def test_remote_picks_in_a_large_filter_equal_local_ones(server, client, max_inline_items):
    def select_in_filter(client):
        vectors, truth = generate_blobs(classes=6, each=1500, spread=2)
        vectors |= {
            f"rare{n}": v
            for n, v in enumerate(np.random.default_rng(0).normal(size=(60, len(vectors["0-0"]))))
        }
        (pool := client.pool("filter")).add(vectors)
        pool.set_labels(select_first_labels(truth))
        return list(pool.select_next(8, ids=list(vectors)[100:]))

    with connect_remote_engine(server, client, max_inline_items) as remote:
        assert select_in_filter(remote) == select_in_filter(LocalClient())


def test_temporary_pool_is_deleted_after_an_error_and_after_an_abandoned_stream(remote_client, client):
    pool = create_job(remote_client)
    with pytest.raises(InvalidInputError, match="`find` cannot be combined"):
        pool.select_next(find="crack", strategy="random")
    with closing(pool.classify_in_parts()) as batches:
        next(batches)
    assert not list_temporary_pools(client)
