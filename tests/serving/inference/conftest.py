from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from serving.inference.backends.factory import create_backend
from serving.local import open_bundle
from tests.support.helpers import SHAPES, create_test_image


@pytest.fixture(scope="session")
def compute_min_cosine():
    """Return a function that gives the minimum cosine between `embed`'s output and the fp32 backbone's."""
    images = [np.asarray(create_test_image(shape, 0, size=224))[None] for shape in SHAPES]
    expected = np.concatenate(list(map(create_backend(open_bundle(None), "cpu", exact=True).embed, images)))

    def compare_with_fp32(embed):
        with ThreadPoolExecutor() as executor:
            return (np.concatenate(list(executor.map(embed, images))) * expected).sum(2).min()

    return compare_with_fp32
