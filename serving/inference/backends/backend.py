"""The interface that every backend provides."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sdk.bundle.manifest import Bundle
from sdk.core.arrays import Floats, Pixels

if TYPE_CHECKING:
    import onnx

EmbedFunction = Callable[[Pixels], Floats]  # (images, size, size, 3) -> (images, views, width)


@dataclass(frozen=True)
class Backend:
    """A backbone that is loaded on a device and warmed up.

    Attributes:
        embed: Embeds a batch of images. It is thread-safe.
        device: "cpu" or "cuda".
        precision: "fp32", "fp16" or "int8".
        concurrency: The number of concurrent `embed` calls that saturates the device.
        portable: Builds the graph of standard ONNX operators whose arithmetic is closest to `embed`'s.
        max_batch_size: The maximum number of images in one `embed` call.
    """

    embed: EmbedFunction
    device: str
    precision: str
    concurrency: int
    build_portable_model: Callable[[], onnx.ModelProto]
    max_batch_size: int = 1


def create_probe_image(bundle: Bundle) -> Pixels:
    """Return a deterministic pattern of shape (1, size, size, 3), for warm-up and parity checks."""
    size = bundle.manifest.backbone.image_size
    rows, columns = np.mgrid[:size, :size] * 256 // size
    return np.stack([rows, columns, rows ^ columns], axis=2).astype(np.uint8)[None]
