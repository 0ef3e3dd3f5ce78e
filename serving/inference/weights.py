"""Loading of a bundle's graphs, with the weights that they take from the model hub."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from filelock import FileLock
from huggingface_hub import cached_assets_path, constants, hf_hub_download, hf_hub_url
from huggingface_hub.utils import build_hf_headers, http_stream_backoff  # type: ignore[attr-defined]
from safetensors.numpy import load_file
from tqdm import tqdm

from sdk.bundle.manifest import Bundle, HubWeights, verify_file_hash
from sdk.core.arrays import Floats
from sdk.core.errors import BundleError
from sdk.utils.files import write_atomically


def load_backbone(bundle: Bundle) -> onnx.ModelProto:
    """Return the fp32 backbone graph. If the manifest has `hub_weights`, load them from the model hub."""
    return load_graph(bundle.get_path("backbone.onnx"), bundle.manifest.hub_weights)


def load_graph(path: Path, hub: HubWeights | None) -> onnx.ModelProto:
    """Return the graph at `path`, with the initializers that it omits filled in from `hub`."""
    model = onnx.load_from_string(path.read_bytes())
    if hub:
        read_tensor = _open_weights(hub)
        for tensor in model.graph.initializer:
            if location := hub.tensors.get(tensor.name):
                weights = read_tensor(location.removesuffix(".T"), math.prod(tensor.dims))
                is_transposed = location.endswith(".T")
                tensor.raw_data = (
                    weights.reshape(tensor.dims[::-1]).T if is_transposed else weights
                ).tobytes()
    return model


def download_file(repository: str, revision: str, file_name: str, sha256: str) -> Path:
    """Return the verified path of a file in the hub's cache, which is downloaded if it is absent."""
    with _translate_download_errors(repository):
        path = Path(hf_hub_download(repository, file_name, revision=revision))
    verify_file_hash(path, sha256, f"delete it and {path.resolve()} to download it again")
    return path


def download_byte_range(hub: HubWeights) -> Path:
    """Return the path of a file that holds `hub.byte_range`, downloading and verifying it if absent.

    An encoder's checkpoint holds both of its towers, and most jobs need only one.
    """
    assert hub.byte_range
    (start, end), path = hub.byte_range, cached_assets_path("fewpick") / hub.sha256
    if path.is_file() and path.stat().st_size == end - start:
        return path
    with FileLock(path.with_suffix(".lock")):
        if not path.is_file() or path.stat().st_size != end - start:
            with write_atomically(path) as temporary_path:
                with _translate_download_errors(hub.repository), temporary_path.open("wb") as file:
                    file.writelines(_iter_chunks(hub, start, end))
                verify_file_hash(temporary_path, hub.sha256, "the download was incomplete, so try again")
    return path


def _open_weights(hub: HubWeights) -> Callable[[str, int], Floats]:
    """Return a function from a tensor's location and element count to its values."""
    if not hub.byte_range:
        tensors = load_file(download_file(hub.repository, hub.revision, hub.file, hub.sha256))
        return lambda name, _count: tensors[name]
    path = download_byte_range(hub)
    verify_file_hash(path, hub.sha256, "delete it to download it again")
    return lambda offset, count: np.fromfile(path, "<f4", count, offset=int(offset))


def _iter_chunks(hub: HubWeights, start: int, end: int) -> Iterator[bytes]:
    url = hf_hub_url(hub.repository, hub.file, revision=hub.revision)
    headers = build_hf_headers() | {"Range": f"bytes={start}-{end - 1}"}
    with (
        http_stream_backoff(
            "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        ) as response,
        tqdm(
            desc=f"download {hub.repository}", total=end - start, unit="B", unit_scale=True, disable=None
        ) as bar,
    ):
        response.raise_for_status()
        for chunk in response.iter_bytes():
            bar.update(len(chunk))
            yield chunk


@contextmanager
def _translate_download_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises its own errors and its HTTP library's
        raise BundleError(
            f"cannot download {repository} from the Hugging Face hub ({type(error).__name__}). "
            "Check the network, or see docs/operations.md to run without one"
        ) from error
