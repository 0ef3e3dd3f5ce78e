"""Tests of space names, and the versions that they depend on."""

import hashlib

import msgspec
import numpy as np
import pytest
from PIL import Image

from sdk.bundle.spaces import DECODER_VERSION
from sdk.imaging.decoding import decode_image
from serving.local import open_bundle
from tests.support.helpers import encode_image

SPEC = open_bundle(None).manifest.backbone
TEST_IMAGE = Image.fromarray((np.mgrid[:60, :90, :3].prod(0) * 7 % 256).astype(np.uint8))


def test_default_space_name_is_stable():
    assert open_bundle(None).space.name == "dinov2-224px-a5b1685d7f3a+clip-224px-7ce7413c0758"


@pytest.mark.parametrize(
    "change",
    [{"weights": "other@revision"}, {"image_size": 168}, {"views": 4}, {"decoder": 2}, {"recipe": 2}],
    ids=str,
)
def test_embedding_parameters_change_the_space_name(change):
    assert msgspec.structs.replace(SPEC, **change).compute_space_name() != SPEC.compute_space_name()


def test_tuning_does_not_change_the_space_name():
    assert msgspec.structs.replace(SPEC, tuning=None).compute_space_name() == SPEC.compute_space_name()


def test_decoder_output_matches_its_version():
    digest = hashlib.sha256(decode_image(encode_image(TEST_IMAGE), 32)).hexdigest()[:12]
    assert (DECODER_VERSION, digest) == (1, "d43207b058d4")


def test_embedding_views_match_the_recipe_version(client):
    sums = client.embed([TEST_IMAGE]).reshape(6, -1)[:5, ::4].sum(1)
    assert (SPEC.recipe, sums.tolist()) == (1, pytest.approx([0.18, -0.39, -0.31, 4.97, -0.37], abs=0.12))
