import psutil
import pytest

from sdk.core.errors import UnavailableError
from sdk.imaging.levels import Levels
from serving.inference.decoder_pool import DecoderPool
from serving.inference.decoding import decode_files
from tests.support.helpers import create_test_image, encode_image


def test_a_worker_crash_fails_one_call_and_the_next_call_succeeds():
    pool, other_children = DecoderPool(), set(psutil.Process().children())
    arguments = [b"invalid", encode_image(create_test_image("ring", 0))], 32, Levels()
    pool.decode_files(*arguments)
    (worker,) = set(psutil.Process().children()) - other_children
    worker.kill()
    with pytest.raises(UnavailableError, match="died"):
        pool.decode_files(*arguments)
    actual, expected = pool.decode_files(*arguments), decode_files(*arguments)
    assert (actual.pixels.tolist(), actual.errors) == (expected.pixels.tolist(), expected.errors)
    assert (actual.pixels.shape, list(actual.errors)) == ((1, 32, 32, 3), [0])
