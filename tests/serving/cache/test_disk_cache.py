import os

import pytest

from serving.cache.disk_cache import DiskCache, compute_cache_key


def test_the_file_stays_within_max_bytes_and_keeps_the_newest_entries(tmp_path):
    cache = DiskCache(tmp_path / "cache", 2**21)
    for start in range(0, 1000, 50):
        cache.put({b"%d" % n: os.urandom(8000) for n in range(start, start + 50)})
        assert cache.path.stat().st_size <= 2**21
    assert cache.get([b"0", b"999"]).keys() == {b"999"}


@pytest.mark.parametrize(
    "corrupt_bytes",
    [lambda data: data[:100], lambda data: b"x" * len(data), lambda data: data.replace(b"first", b"firsu")],
    ids=["truncated", "overwritten", "one-byte"],
)
def test_a_corrupt_file_is_a_miss_and_accepts_new_entries(tmp_path, corrupt_bytes):
    (cache := DiskCache(tmp_path / "cache", 2**21)).put({b"key": b"first"})
    cache.path.write_bytes(corrupt_bytes(cache.path.read_bytes()))
    assert cache.get([b"key"]) == {}
    cache.put({b"key": b"new"})
    assert cache.get([b"key"]) == {b"key": b"new"}


def test_the_key_format_is_stable():
    """Check the key format, under which users' embeddings and output digests are stored."""
    assert compute_cache_key("output", b"content").hex() == "59a4297157652267c558ec4c7407ed2569b2934a"
