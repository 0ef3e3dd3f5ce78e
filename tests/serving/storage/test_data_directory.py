"""Tests of a data directory on a full disk, and with corrupt or foreign files."""

import contextlib
import shutil
import sqlite3
import subprocess

import numpy as np
import pytest

from sdk.client import Client
from sdk.core.errors import FewpickError, PreconditionError
from serving.jobs import backup
from serving.rpc.launch import launch_server
from tests.support.helpers import capture_error, generate_blobs, run_fewpick, select_first_labels

VECTORS, TRUTH = generate_blobs()
LABELS = select_first_labels(TRUTH)


@contextlib.contextmanager
def connect_to_new_server(data):
    with launch_server("--data", data) as server, Client(server.address) as client:
        yield client


def create_pools(client, *names):
    for name in names:
        client.pool(name).add(VECTORS)
        client.pool(name).set_labels(LABELS)


def find_pool_file(data, name):
    def read_pool_name(path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT name FROM pool").fetchone()[0]

    return next(path for path in data.glob("*.sqlite") if read_pool_name(path) == name)


@pytest.fixture
def small_disk(tmp_path):
    (directory := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", directory], check=False).returncode:
        pytest.skip("mounting a small disk needs root")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def test_on_a_full_disk_a_pool_can_be_read_backed_up_elsewhere_and_deleted(small_disk, tmp_path):
    with connect_to_new_server(data := small_disk / "data") as client:
        create_pools(client, "first", "second")
    (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free))
    run_fewpick("pool", "backup", tmp_path / "copy", "--data", data)
    with connect_to_new_server(data) as client:
        assert [pool.name for pool in client.pools()] == ["first", "second"]
        assert client.pool("first").labels() == LABELS
        assert len(client.pool("first").select_next(3)) == 3
        with pytest.raises(PreconditionError, match="disk full"):
            client.pool("first").set_labels({"0-1": "class0"})
        client.pool("second").delete(force=True)
        client.pool("first").set_labels({"0-1": "class0"})
    with connect_to_new_server(tmp_path / "copy") as client:
        assert client.pool("second").labels() == LABELS


def test_add_that_exceeds_free_space_releases_its_disk_space(small_disk):
    with connect_to_new_server(small_disk) as client:
        create_pools(client, "pool")
        before = shutil.disk_usage(small_disk).free
        # One request each, with ids of 2 or 4 kB. The first fits the log alone.
        for name, padding in (("pool", "é"), ("pool", "🐱"), ("new", "🐱")):
            ids = [str(index).rjust(1024, padding) for index in range(1000)]
            with pytest.raises(PreconditionError, match="disk full"):
                client.pool(name).add_embeddings(ids, np.ones((len(ids), 32)))
            assert shutil.disk_usage(small_disk).free >= before
        client.pool("pool").set_labels({"0-1": "class0"})
        assert [(pool.name, pool.size) for pool in client.pools()] == [("pool", 100)]


def test_corrupt_file_affects_no_other_pool(tmp_path):
    with connect_to_new_server(data := tmp_path / "data") as client:
        create_pools(client, "good", "emptied", "damaged", "newer")
    emptied, damaged, newer = (find_pool_file(data, name) for name in ("emptied", "damaged", "newer"))
    with contextlib.closing(sqlite3.connect(newer)) as database:
        database.execute("PRAGMA user_version = 99")
    emptied.write_bytes(b"")
    damaged.write_bytes(b"not a database" * 99)
    assert "is damaged" in run_fewpick("pool", "backup", tmp_path / "copy", "--data", data).stderr
    assert (tmp_path / "copy" / damaged.name).read_bytes() == damaged.read_bytes()
    with connect_to_new_server(data) as client:
        assert [pool.name for pool in client.pools()] == ["good"]
        for name, cause in (("damaged", "is damaged"), ("newer", "upgrade fewpick")):
            with pytest.raises(FewpickError, match=cause):
                client.pool(name).select_next()
            client.pool(name).delete(force=True)
        create_pools(client, "emptied")
        assert [pool.name for pool in client.pools()] == ["emptied", "good"]


def test_pool_deleted_during_a_backup_leaves_no_files(tmp_path, monkeypatch):
    with connect_to_new_server(data := tmp_path / "data") as client:
        create_pools(client, "first", "second")
        atomic = backup.write_atomically

        def delete_pool_after_listing(target):
            client.pool("second").delete(force=True)
            return atomic(target)

        monkeypatch.setattr(backup, "write_atomically", delete_pool_after_listing)
        assert backup.back_up_pools(data, tmp_path / "copy") == 1
        assert len(list(data.glob("*.sqlite"))) == len(client.pools()) == 1


def test_a_directory_has_one_server_can_be_backed_up_and_refuses_a_newer_format(tmp_path):
    data, name = tmp_path / "deep/data", "../../escape"
    with connect_to_new_server(data) as client:
        create_pools(client, name)
        assert "another server" in capture_error("serve", "--port", 0, "--data", data)
        assert [path.name for path in tmp_path.iterdir()] == ["deep"]
        run_fewpick("pool", "backup", tmp_path / "copy", "--data", data)
    with connect_to_new_server(tmp_path / "copy") as client:
        assert client.pool(name).labels() == LABELS
    with contextlib.closing(sqlite3.connect(find_pool_file(data, name))) as database:
        database.execute("PRAGMA user_version = 99")
    assert "upgrade fewpick" in capture_error("serve", "--port", 0, "--data", data)
