"""Measure images embedded per second, decoding included, against other runtimes of DINOv2-small at 224 px.

With --device cuda it first checks the GPU's embeddings against the CPU's, and the peer is timm in
fp16 behind a torchvision data loader.
"""

import io
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks import peers
from benchmarks.common import (
    DataDirectory,
    ServerArgument,
    measure_interleaved_durations,
    print_table,
    run_benchmark,
)
from sdk.client import Client
from sdk.imaging.discovery import find_images
from sdk.utils.cpus import count_available_cpus
from serving.inference.backends.cuda import MIN_PARITY_COSINE
from serving.inference.backends.openvino_cpu import import_openvino
from serving.rpc.launch import launch_server

EmbedFunction = Callable[[Sequence[bytes]], object]

_FEWPICK_NAME = "fewpick, through gRPC"


def create_large_jpeg(path: Path) -> bytes:
    """Upscale the image at `path` to 12 megapixels, with noise that gives it a phone photo's file size."""
    pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000)))
    noisy_pixels = pixels + np.random.default_rng(0).integers(-6, 7, pixels.shape, np.int16)
    Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def decode_image(file: str | io.BytesIO, use_draft: bool) -> Image.Image:
    """Return an RGB image. With `use_draft`, a JPEG is decoded at a reduced size of at least 336 px."""
    image = Image.open(file)
    if use_draft:
        image.draft("RGB", (336, 336))
    return image.convert("RGB")


def create_cpu_peers(working_directory: Path) -> dict[str, EmbedFunction]:
    """Return peers that run one image at a time on each core and decode concurrently, which is fastest."""
    openvino = import_openvino()

    torch.set_num_threads(1)
    model, transform = peers.create_timm_model()
    bf16_model = peers.create_timm_model()[0].bfloat16()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        model_path := working_directory / "peer.onnx",
        input_names=["x"],
        external_data=False,
        verbose=False,
    )
    core = openvino.Core()
    # OpenVINO uses bf16 where the CPU has it.
    compiled_model = core.compile_model(model_path, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    inference_queue = openvino.AsyncInferQueue(compiled_model)

    def preprocess_image(data: bytes, use_draft: bool = False) -> Any:
        return transform(decode_image(io.BytesIO(data), use_draft))[None]

    def embed_with_timm(files: Sequence[bytes]) -> None:
        with ThreadPoolExecutor(count_available_cpus()) as executor:
            list(executor.map(lambda data: bf16_model(preprocess_image(data).bfloat16()), files))

    def embed_with_openvino(files: Sequence[bytes], use_draft: bool) -> None:
        with ThreadPoolExecutor(count_available_cpus()) as executor:
            for pixels in executor.map(partial(preprocess_image, use_draft=use_draft), files):
                inference_queue.start_async(pixels.numpy())
        inference_queue.wait_all()

    functions: dict[str, EmbedFunction] = {
        "OpenVINO": partial(embed_with_openvino, use_draft=False),
        "OpenVINO, reduced JPEG decoding": partial(embed_with_openvino, use_draft=True),
    }
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):  # emulated bf16 would take minutes
        functions["timm, bf16"] = embed_with_timm
    return functions


def create_gpu_peers(working_directory: Path, files: Sequence[bytes]) -> dict[str, EmbedFunction]:
    """Return peers that ignore their argument, and load copies of `files` from `working_directory`."""
    model, transform = peers.create_timm_model()
    model = model.half().cuda()
    (class_directory := Path(tempfile.mkdtemp(dir=working_directory), "all")).mkdir()
    for index, data in enumerate(files):
        (class_directory / f"{index}.jpg").write_bytes(data)

    def create_peer(use_draft: bool) -> EmbedFunction:
        dataset = ImageFolder(
            class_directory.parent, transform, loader=partial(decode_image, use_draft=use_draft)
        )
        loader = DataLoader(
            dataset, 64, num_workers=count_available_cpus(), pin_memory=True, persistent_workers=True
        )
        return lambda _files: torch.cat(
            [model(pixels.cuda(non_blocking=True).half()) for pixels, _ in loader]
        ).cpu()

    return {"timm, fp16": create_peer(False), "timm, fp16, reduced JPEG decoding": create_peer(True)}


def check_gpu_parity(client: Client, paths: list[Path]) -> None:
    with launch_server("--device", "cpu", "--fp32") as server, Client(server.address) as reference_client:
        products = client.embed(paths) * reference_client.embed(paths)
    min_cosine = products.reshape(len(paths), client.model().views, -1).sum(2).min()
    print(f"Minimum cosine between the GPU's embeddings and the CPU's: {min_cosine:.4f}")
    if min_cosine < MIN_PARITY_COSINE:
        raise SystemExit(f"the minimum cosine, {min_cosine:.4f}, is below the required {MIN_PARITY_COSINE}")


def main(
    *server_options: ServerArgument, data_directory: DataDirectory, device: Literal["cpu", "cuda"] = "cpu"
) -> None:
    """Print the rates for small JPEGs and for 12-megapixel photos.

    Args:
        device: The device of both fewpick and the peers.
    """
    paths = list(find_images(data_directory / "field/flowers").values())
    # On a GPU, the repetitions give each of the data loader's workers a full batch.
    small_repeat_count, large_repeat_count = (
        (100, 16 * count_available_cpus()) if device == "cuda" else (1, 12)
    )
    workloads = (
        [path.read_bytes() for path in paths[::6]] * small_repeat_count,
        [create_large_jpeg(path) for path in paths[::250]] * large_repeat_count,
    )
    with (
        launch_server("--device", device, *server_options) as server,
        Client(server.address) as client,
        tempfile.TemporaryDirectory() as working_directory,
    ):
        if device == "cuda":
            check_gpu_parity(client, paths[::10])
        cpu_peers = create_cpu_peers(Path(working_directory)) if device == "cpu" else {}
        rates_by_workload = []
        for files in workloads:
            # Random bytes after a JPEG's end make it miss the server's cache.
            functions: dict[str, EmbedFunction] = {
                _FEWPICK_NAME: lambda images: client.embed([data + os.urandom(8) for data in images])
            }
            functions |= cpu_peers or create_gpu_peers(Path(working_directory), files)
            durations = measure_interleaved_durations(
                {name: partial(embed, files) for name, embed in functions.items()}, round_count=3
            )
            rates_by_workload.append({name: len(files) / seconds for name, seconds in durations.items()})

    def format_rate(name: str, rates: dict[str, float]) -> str:
        return f"{rates[name]:.1f}" + f" ({rates[_FEWPICK_NAME] / rates[name]:.2f})" * (name != _FEWPICK_NAME)

    rows = ([name, *(format_rate(name, rates) for rates in rates_by_workload)] for name in functions)
    print_table("Images a second (and fewpick's ratio)", ["", "Small JPEGs", "12-megapixel photos"], rows)


if __name__ == "__main__":
    run_benchmark(main)
