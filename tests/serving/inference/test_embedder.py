import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from sdk.api.requests import Item
from sdk.api.shared_images import resolve_shared_images
from sdk.imaging.levels import Levels
from sdk.imaging.regions import Box
from serving.inference import embedder as embedder_module
from serving.inference.backends.backend import Backend
from serving.inference.embedder import Embedder
from serving.local import LocalClient, open_bundle
from tests.support.helpers import SHAPES, create_test_image, encode_image

SPACE = open_bundle(None).space


def create_embedder(embed, max_batch_size=1):
    """Return an embedder whose backend is the function `embed`."""
    embedder = Embedder(open_bundle(None), "cpu")
    embedder.load_backend = lambda _space: Backend(embed, "cpu", "fp32", 3, None, max_batch_size)
    return embedder


def test_results_for_files_regions_and_invalid_images_are_independent_of_the_batch_size():
    files = [encode_image(create_test_image(shape, n)) for shape in SHAPES for n in range(3)]
    items = [Item(str(n), data) for n, data in enumerate([*files[:4], b"invalid", *files[4:], b""])]
    boxes = [Box(x, 0, 20, 20) for x in (0, 5, 9999, 10, 15, 20)]
    items[2:2] = [Item(f"{n}{box}", files[n], box=box) for n in (0, 1) for box in boxes]

    def embed_items(max_batch_size):
        embed = Mock(side_effect=lambda pixels: pixels.sum(1))
        results = create_embedder(embed, max_batch_size).embed(resolve_shared_images(items), Levels(), SPACE)
        assert max(len(call.args[0]) for call in embed.call_args_list) == max_batch_size
        return [str(result) if isinstance(result, Exception) else result.tobytes() for result in results]

    assert (results := embed_items(1)) == embed_items(4)
    assert [index for index, result in enumerate(results) if isinstance(result, str)] == [4, 10, 16, 22]


def test_each_distinct_image_is_embedded_once():
    embedder = create_embedder(embed := Mock(return_value=np.ones((1, SPACE.views, 1))))
    first, second = resolve_shared_images(
        [Item(str(n), encode_image(create_test_image("ring", n))) for n in range(2)]
    )
    assert len(embedder.embed([first, first, second], Levels(), SPACE)) == 3
    assert len(embedder.embed([second], Levels(), SPACE)) == 1
    assert embed.call_count == 2


def test_concurrent_calls_create_the_backend_once(monkeypatch):
    create_backend = Mock(side_effect=lambda *_, **__: time.sleep(0.2))
    monkeypatch.setattr(embedder_module, "create_backend", create_backend)
    embedder = Embedder(open_bundle(None), "cpu")
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: embedder.load_backend(SPACE.drop_text_view()), range(4)))
    assert create_backend.call_count == 1


@pytest.mark.parametrize(
    ("name", "space", "image_size", "width"),
    [
        ("default", "dinov2-224px-a5b1685d7f3a+clip-224px-7ce7413c0758", 224, 2304),
        ("dinov2", "dinov2-224px-a5b1685d7f3a", 224, 1920),
        ("fast", "dinov2-168px-a5b1685d7f3a", 168, 1920),
        ("large", "dinov2-base-224px-71c5eed534d7", 224, 3840),
    ],
)
def test_each_shipped_backbone_classifies_in_its_published_space(name, space, image_size, width):
    images = {f"{shape}-{n}": create_test_image(shape, n) for shape in SHAPES for n in range(2)}
    with LocalClient(backbone=name) as client:
        assert (client.model().image_size, client.model().embedding_width) == (image_size, width)
        assert client.space == space
        predictions = client.classify(images, {f"{shape}-0": shape for shape in SHAPES})
    assert [prediction.label for prediction in predictions] == list(SHAPES)
