"""Select the images that are worth labelling, and classify the rest.

This package exports the public API. Each name is imported on first access, so `import fewpick` loads no
third-party library. The training names need the `train` extra. They are omitted from `__all__` and `dir()`,
so that `from fewpick import *` and `help(fewpick)` do not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import sdk  # noqa: F401 (disables telemetry before the program imports ONNX Runtime or the hub client)

if TYPE_CHECKING:
    from export import onnx as onnx
    from export import torchscript as torchscript
    from sdk.client import (
        AddResult,
        AsyncAudit,
        AsyncClient,
        AsyncPool,
        Audit,
        AuditStatus,
        Client,
        Disagreement,
        Label,
        LabelReview,
        Levels,
        Model,
        Pick,
        Picks,
        Pool,
        PoolDescription,
        PoolItem,
        Prediction,
        Predictions,
        Region,
        RevokedStep,
        Slice,
        SliceBounds,
        Tls,
    )
    from sdk.core.errors import (
        BundleError,
        ConflictError,
        DeadlineError,
        DeviceError,
        FewpickError,
        InvalidInputError,
        NewerFormatError,
        NotFoundError,
        OverloadedError,
        PreconditionError,
        StorageError,
        UnauthenticatedError,
        UnavailableError,
    )
    from sdk.training.adaptive import train_adaptive as train_adaptive
    from sdk.training.corpus import Corpus as Corpus
    from sdk.training.flgcn import train_policy as train_policy
    from sdk.training.pipeline import compare_with_random as compare_with_random
    from sdk.training.pipeline import train as train
    from sdk.training.pretrain import embed as embed
    from sdk.training.pretrain import pretrain as pretrain
    from sdk.training.settings import PRESETS as PRESETS
    from serving.local import LocalClient

    __version__: str

__all__ = [
    "AddResult",
    "AsyncAudit",
    "AsyncClient",
    "AsyncPool",
    "Audit",
    "AuditStatus",
    "BundleError",
    "Client",
    "ConflictError",
    "DeadlineError",
    "DeviceError",
    "Disagreement",
    "FewpickError",
    "InvalidInputError",
    "Label",
    "LabelReview",
    "Levels",
    "LocalClient",
    "Model",
    "NewerFormatError",
    "NotFoundError",
    "OverloadedError",
    "Pick",
    "Picks",
    "Pool",
    "PoolDescription",
    "PoolItem",
    "PreconditionError",
    "Prediction",
    "Predictions",
    "Region",
    "RevokedStep",
    "Slice",
    "SliceBounds",
    "StorageError",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
]

_MODULE_BY_NAME = {
    name: "sdk.core.errors" if name.endswith("Error") else "sdk.client" for name in __all__
} | {
    "LocalClient": "serving.local",
    "Corpus": "sdk.training.corpus",
    "PRESETS": "sdk.training.settings",
    "compare_with_random": "sdk.training.pipeline",
    "embed": "sdk.training.pretrain",
    "pretrain": "sdk.training.pretrain",
    "train": "sdk.training.pipeline",
    "train_adaptive": "sdk.training.adaptive",
    "train_policy": "sdk.training.flgcn",
}
_EXPORT_MODULES = ("onnx", "torchscript")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name in _MODULE_BY_NAME:
            return getattr(import_module(_MODULE_BY_NAME[name]), name)
        if name in _EXPORT_MODULES:
            return import_module(f"export.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("fewpick")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
