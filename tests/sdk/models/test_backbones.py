"""Tests of the backbones."""

import pytest
import torch

from sdk.training.backbone_factory import create_backbone
from sdk.training.settings import BackboneSettings


@pytest.mark.parametrize(
    ("name", "shape"),
    [("convnet64", (1, 256)), ("resnet10", (2, 512)), ("resnet18", (2, 512)), ("timm/test_vit", (1, 64))],
)
def test_backbone_returns_unit_length_views(name, shape):
    backbone = create_backbone(BackboneSettings(name, size=32, pretrained=False)).eval()
    embeddings = backbone(torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8))
    assert embeddings.shape == (3, *shape)
    torch.testing.assert_close(embeddings.norm(dim=2), torch.ones(3, shape[0]))


def test_first_dinov2_view_equals_timm_class_token():
    backbone = create_backbone(BackboneSettings(size=56)).eval()
    images = torch.randn(2, 3, 56, 56)
    torch.testing.assert_close(backbone.encode_views(images)[0], backbone.net(images), atol=1e-4, rtol=1e-4)
