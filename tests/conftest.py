import os
import shutil
import signal
import uuid
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

from sdk.client import Client
from serving.rpc.launch import launch_server
from tests.support.buckets import ShapeBucket
from tests.support.helpers import REPOSITORY_ROOT, run_module, write_labels, write_patterns, write_shapes

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign every test that uses `trained_directory` to one worker, so that training runs once."""
    for item in items:
        if "trained_directory" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("trained"))
            item.add_marker(
                pytest.mark.timeout(1200)
            )  # the first of these tests waits for training and export


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Isolate tests from the user's embedding cache, but share the downloaded model, across all workers."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(
        (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    )
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ.pop("FEWPICK_TOKEN", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each command compiles the source again


@pytest.fixture(scope="session")
def server():
    with launch_server() as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    with Client(server.address) as connected:
        yield connected


@pytest.fixture
def pool(client):
    return client.pool(uuid.uuid4().hex)


@pytest.fixture(scope="session")
def bucket_server():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    from benchmarks.bucket_server import launch_bucket_server

    with launch_bucket_server() as running:
        yield running


@pytest.fixture
def bucket(bucket_server, monkeypatch):
    """Return a new bucket, whose server is the endpoint of the commands that the test runs."""
    for name, value in bucket_server.environment.items():
        monkeypatch.setenv(name, value)
    return ShapeBucket(bucket_server)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Return a read-only directory of 24 drawings, and their classes."""
    directory = tmp_path_factory.mktemp("shapes")
    return directory, write_shapes(directory)


@pytest.fixture
def labels(shapes, tmp_path):
    """Return a file with one label for each shape."""
    return write_labels(tmp_path / "labels.csv", {i: label for i, label in shapes[1].items() if "-0" in i})


@pytest.fixture
def format_2(tmp_path):
    """Return a directory with a job, its images and a data directory, as fewpick 0.2 wrote them."""
    with zipfile.ZipFile(REPOSITORY_ROOT / "tests/released/format-2.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def log(capsys, monkeypatch):
    """Return a function that reads the captured stderr, with progress logged at every step."""
    monkeypatch.setattr("sdk.utils.progress._LOG_INTERVAL_SECONDS", 0)
    return lambda: capsys.readouterr().err


@pytest.fixture(scope="session")
def data():
    if "FEWPICK_DATA" not in os.environ:
        pytest.skip("FEWPICK_DATA is not set")
    return Path(os.environ["FEWPICK_DATA"])


@pytest.fixture(scope="session")
def trained_directory(tmp_path_factory):
    """Return a directory with `images`, a small `run` trained on them, and its ONNX `bundle`."""
    directory = tmp_path_factory.mktemp("trained")
    write_patterns(directory / "images", classes=30, each=21)
    for number, path in enumerate(sorted((directory / "images").iterdir())):
        os.renames(path, path.parent / ("train", "val", "test")[number % 3] / path.name)
    overrides = "backbone.size=16 backbone.epochs=3 backbone.batch=32 policy.iterations=3"
    overrides += " adaptive.head_steps=1 adaptive.policy_steps=1 adaptive.validation_tasks=3"
    overrides += (
        " adaptive.ensemble_steps=1 adaptive.jobs=2 backbone.early_size=0 policy.validation_episodes=8"
    )
    options = f"--preset mini-imagenet --mode scratch --backbone convnet64 --set {overrides}".split()
    run_module("sdk.train", directory / "images", "--out", directory / "run", *options)
    run_module("export.onnx", directory / "run", "--out", directory / "bundle")
    return directory
