import msgspec
import pytest

from sdk.bundle.manifest import Bundle
from sdk.core.errors import BundleError
from serving.inference.weights import load_backbone
from serving.local import open_bundle
from tests.support.helpers import capture_error


def test_weights_with_a_wrong_hash_are_rejected():
    bundle = open_bundle(None)
    weights = msgspec.structs.replace(bundle.manifest.hub_weights, sha256="0" * 64)
    with pytest.raises(BundleError, match="download it again"):
        load_backbone(Bundle(bundle.directory, msgspec.structs.replace(bundle.manifest, hub_weights=weights)))


def test_a_failed_download_refers_to_the_offline_instructions(tmp_path):
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path)}
    assert "docs/operations.md" in capture_error(
        "serve", "--port", 0, "--data", tmp_path / "data", env=offline
    )
