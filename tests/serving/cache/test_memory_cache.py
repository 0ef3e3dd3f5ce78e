import gc
import random
import resource
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import Mock

from sdk.core import limits
from serving.cache.memory_budget import PROCESS_BUDGET, CacheNamespace, MemoryBudget
from serving.cache.memory_cache import MemoryCache
from serving.cache.memory_limits import measure_available_memory
from serving.local import LocalClient
from tests.support.helpers import generate_blobs, run_python, select_first_labels

MIB, GIB = 2**20, 2**30


@dataclass
class SizedValue:
    """A value that reports `size` bytes without allocating them."""

    size: int
    owner: object = None


def create_cache(budget):
    return MemoryCache(lambda value: value.size, budget=budget)


def list_cached_keys(cache, keys):
    return [key for key in keys if cache.find(key) is not None]


def test_caches_have_separate_keys_and_one_lru_order():
    budget = MemoryBudget(10 * MIB, available_bytes=GIB)
    first, second = create_cache(budget), create_cache(budget)
    value = first.put("a", SizedValue(3 * MIB))
    second.put("a", SizedValue(3 * MIB))
    second.put("b", SizedValue(3 * MIB))
    assert first.find("a") is value
    first.put("c", SizedValue(3 * MIB))
    assert (list_cached_keys(first, "abc"), list_cached_keys(second, "abc")) == (["a", "c"], ["b"])


def test_caches_use_the_process_budget_by_default():
    cache = MemoryCache(len)
    cache.put("a", b"value")
    assert cache.find("a") == b"value"
    with PROCESS_BUDGET.reserve_bytes(PROCESS_BUDGET.available_bytes):
        assert cache.find("a") is None


def test_a_value_larger_than_the_budget_is_not_stored_and_leaves_no_stale_value():
    cache = create_cache(MemoryBudget(10 * MIB, available_bytes=GIB))
    for key in "ab":
        cache.put(key, SizedValue(MIB))
    assert not cache.can_hold(11 * MIB)
    assert cache.put("a", SizedValue(11 * MIB)).size == 11 * MIB
    assert list_cached_keys(cache, "ab") == ["b"]


def test_a_value_is_computed_only_on_a_miss():
    cache, compute_value = create_cache(MemoryBudget()), Mock(return_value=SizedValue(1))
    assert (
        cache.get_or_compute("a", compute_value)
        is cache.get_or_compute("a", compute_value)
        is compute_value.return_value
    )
    compute_value.assert_called_once()


def test_the_sketches_and_index_of_the_largest_pool_fit_only_if_memory_is_available():
    sizes = {"sketches": 256 * limits.POOL_SIZE, "index": 24 * limits.POOL_SIZE, "head": 64 * MIB}
    for available_bytes, expected in (6 * GIB, list(sizes)), (4 * GIB, ["index", "head"]):
        cache = create_cache(MemoryBudget(available_bytes=available_bytes))
        for key, size in sizes.items():
            cache.put(key, SizedValue(size))
        assert list_cached_keys(cache, sizes) == expected


def test_small_values_take_at_most_one_gibibyte_and_leave_large_values_cached():
    cache = create_cache(MemoryBudget(available_bytes=64 * GIB))
    cache.put("large", SizedValue(GIB))
    for key in range(100):
        cache.put(key, SizedValue(100 * MIB))
    assert list_cached_keys(cache, ["large", *range(100)]) == ["large", *range(90, 100)]


def test_a_reservation_evicts_values_only_while_memory_is_short():
    cache = create_cache(budget := MemoryBudget(available_bytes=100 * MIB))
    for key in "abcd":
        cache.put(key, SizedValue(10 * MIB))
    with budget.reserve_bytes(40 * MIB):
        assert list_cached_keys(cache, "abcd") == list("abcd")
        with budget.reserve_bytes(20 * MIB):
            assert list_cached_keys(cache, "abcd") == ["c", "d"]
            assert not cache.can_hold(30 * MIB)
    assert cache.can_hold(45 * MIB)


def test_clearing_or_dropping_a_cache_frees_its_values_and_their_share_of_the_budget():
    budget = MemoryBudget(10 * MIB, available_bytes=GIB)
    remaining, cleared, dropped = (create_cache(budget) for _ in range(3))
    remaining.put("a", SizedValue(MIB))
    references = [weakref.ref(cache.put("a", SizedValue(4 * MIB, cache))) for cache in (cleared, dropped)]
    cleared.clear()
    del dropped
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    remaining.put("b", SizedValue(8 * MIB))
    assert list_cached_keys(remaining, "ab") == ["a", "b"]


def test_a_closed_client_leaves_no_cached_values():
    def list_namespaces():
        gc.collect()
        return [weakref.ref(value) for value in gc.get_objects() if type(value) is CacheNamespace]

    vectors, true_labels = generate_blobs()
    other_namespaces = list_namespaces()
    with LocalClient() as client:
        (pool := client.pool("p")).add(vectors)
        pool.set_labels(select_first_labels(true_labels))
        pool.classify()
        namespaces = [new for new in list_namespaces() if all(new is not old for old in other_namespaces)]
        assert any(reference() for reference in namespaces)
    del client, pool
    gc.collect()
    assert not any(reference() for reference in namespaces)


def test_concurrent_and_short_lived_caches_leave_the_whole_budget_usable():
    budget = MemoryBudget(10 * MIB, available_bytes=GIB)

    def use_caches(seed):
        rng = random.Random(seed)
        for _ in range(200):
            cache = create_cache(budget)
            for key in rng.choices(range(1, 5), k=10):
                assert cache.get_or_compute(key, lambda key=key: SizedValue(key * MIB)).size == key * MIB

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(use_caches, range(4)))
    cache = create_cache(budget)
    for key in range(12):
        cache.put(key, SizedValue(MIB))
    assert list_cached_keys(cache, range(12)) == list(range(3, 12))


def test_available_memory_respects_the_address_space_limit():
    script = f"""if True:
        import resource, psutil
        from serving.cache.memory_limits import measure_available_memory
        resource.setrlimit({resource.RLIMIT_AS}, (psutil.Process().memory_info().vms + 2**28,) * 2)
        print(measure_available_memory() >> 20)"""
    assert 240 < int(run_python("-c", script).stdout) <= 256 < measure_available_memory() >> 20
