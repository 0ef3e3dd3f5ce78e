"""The in-process client, and the construction of its store, bundle and engine."""

import os
from dataclasses import replace
from pathlib import Path

from sdk.bundle.manifest import Bundle
from sdk.bundle.spaces import BACKBONES, JOINED_BACKBONES
from sdk.client import Client
from sdk.core.errors import InvalidInputError
from serving.cache.disk_cache import DiskCache
from serving.engine.local_engine import Engine
from serving.inference.bundle_sessions import BundleSessions
from serving.inference.embedder import Embedder
from serving.service import Service
from serving.storage.data_directory import DataDirectory
from serving.storage.store import PoolStore

DEFAULT_BUNDLE = Path(__file__).with_name("default_bundle")

_BACKBONES_DIRECTORY = Path(__file__).with_name("backbones")
_ENCODERS_DIRECTORY = Path(__file__).with_name("encoders")
_DEVICES = ("auto", "cpu", "cuda")


class LocalClient(Client):
    """A `Client` that runs the service in this process, and so needs no server."""

    def __init__(
        self,
        *,
        data: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] | None = None,
        backbone: str | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        """Open the pools in the data directory `data`, as `fewpick serve` does, or else in memory.

        `model` is a bundle directory. `backbone` is default, best, dinov2, fast or large. `device` is auto,
        cpu or cuda.
        """
        engine = create_local_engine(None if model is None else Path(model), backbone, device)
        super().__init__(Service(engine, open_store(None if data is None else Path(data))), progress=progress)


def open_store(data_directory: Path | None) -> PoolStore:
    """Open the pools in `data_directory`, or an empty store in memory."""
    return PoolStore(DataDirectory(data_directory) if data_directory else None)


def open_bundle(model: Path | None, backbone: str | None = None) -> Bundle:
    """Open the bundle `model`, or the default one, with the shipped `backbone` if that is given."""
    if backbone not in (None, *JOINED_BACKBONES, *BACKBONES):
        raise InvalidInputError(f"no backbone {backbone!r}; use {', '.join([*JOINED_BACKBONES, *BACKBONES])}")
    bundle = Bundle.open(model or DEFAULT_BUNDLE)
    encoder_name = bundle.manifest.image_text
    if not bundle.manifest.heads:
        bundle = bundle.replace_heads(Bundle.open(DEFAULT_BUNDLE))
    if backbone:
        backbone, encoder_name = JOINED_BACKBONES.get(backbone, (backbone, ""))
        if "names.predict" not in bundle.manifest.signatures:  # its heads were trained without that view
            encoder_name = ""
        directory = DEFAULT_BUNDLE if backbone == "dinov2" else _BACKBONES_DIRECTORY / backbone
        bundle = Bundle.open(directory).replace_heads(bundle)
    return replace(bundle, encoder=open_encoder(encoder_name)) if encoder_name else bundle


def open_encoder(name: str) -> Bundle:
    """Open the shipped image-text encoder `name`."""
    return Bundle.open(_ENCODERS_DIRECTORY / name)


def create_local_engine(model: Path | None, backbone: str | None, device: str) -> Engine:
    if device not in _DEVICES:
        raise InvalidInputError(f"no device {device!r}; use {', '.join(_DEVICES)}")
    bundle = open_bundle(model, backbone)
    return Engine(bundle, BundleSessions(bundle), Embedder(bundle, device), DiskCache.open_user_cache())
