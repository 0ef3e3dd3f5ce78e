import uuid

import pytest

from serving.local import LocalClient


@pytest.fixture(scope="session")
def local_client():
    with LocalClient() as opened:
        yield opened


@pytest.fixture
def local_pool(local_client):
    return local_client.pool(uuid.uuid4().hex)
