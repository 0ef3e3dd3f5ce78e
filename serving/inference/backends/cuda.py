"""The CUDA backend: ONNX Runtime in fp16, on batches that are merged across calls."""

from functools import partial

import onnx

from sdk.bundle.manifest import Bundle
from sdk.core.errors import DeviceError
from sdk.utils.cpus import count_available_cpus
from serving.inference.backends.backend import Backend, create_probe_image
from serving.inference.backends.batcher import DynamicBatcher
from serving.inference.optimization.fp16 import convert_to_fp16
from serving.inference.optimization.fusion import fuse_dinov2_blocks
from serving.inference.sessions import Session
from serving.inference.weights import load_backbone

MIN_PARITY_COSINE = 0.99  # the minimum cosine between a GPU's embedding and the CPU's fp32 one, in every view

_DEVICE_BATCH_SIZE = 64  # images in one run on the GPU
_TASK_SIZE = 8  # images that one core decodes and submits at a time
_CPU_BATCH_SIZE = 2  # replaces both sizes on a CPU, where padding is expensive


def create_cuda_backend(bundle: Bundle, *, exact: bool, cuda: bool = True) -> Backend:
    """Load the backbone in fp16, or in fp32 if `exact` is set or fp16 fails the parity check.

    With `cuda=False` the same graph and batching run on the CPU, so that they can be tested without a GPU.

    Raises:
        DeviceError: The graph fails to run, or fails the parity check, in every precision.
    """
    model, test_image, cpu_count = load_backbone(bundle), create_probe_image(bundle), count_available_cpus()
    task_size, batch_size = (_TASK_SIZE, _DEVICE_BATCH_SIZE) if cuda else (_CPU_BATCH_SIZE, _CPU_BATCH_SIZE)
    test_batch = test_image.repeat(batch_size, 0)
    expected = Session(model.SerializeToString()).run({"pixels": test_image})["embeddings"]
    for precision in ["fp32"] if exact else ["fp16", "fp32"]:
        try:
            graph = _build_fp16_model(bundle) if precision == "fp16" else model
            session = Session(graph.SerializeToString(), thread_count=cpu_count, cuda=cuda)
            actual = session.run({"pixels": test_batch})["embeddings"]
        except Exception as error:  # ONNX Runtime's errors share no base class
            error_message = str(error)
            continue
        if (cosine := (actual * expected).sum(2).min()) >= MIN_PARITY_COSINE:
            break
        error_message = (
            f"the GPU's embeddings differ from the CPU's (cosine {cosine:.3f}, below {MIN_PARITY_COSINE})"
        )
    else:
        raise DeviceError(error_message)
    return Backend(
        DynamicBatcher(lambda pixels: session.run({"pixels": pixels})["embeddings"], test_batch, task_size),
        device="cuda" if cuda else "cpu",
        precision=precision,
        concurrency=batch_size + cpu_count,
        build_portable_model=partial(load_backbone, bundle),
        max_batch_size=task_size,
    )


def _build_fp16_model(bundle: Bundle) -> onnx.ModelProto:
    model = load_backbone(bundle)
    is_dinov2 = bundle.manifest.backbone.architecture.startswith("dinov2")
    return convert_to_fp16(fuse_dinov2_blocks(model) if is_dinov2 else model)
