import ctypes
from contextlib import suppress
from types import SimpleNamespace

import pytest

from sdk.core.errors import DeviceError
from serving.inference.backends import cuda_driver
from serving.inference.backends.cuda import MIN_PARITY_COSINE, create_cuda_backend
from serving.inference.backends.cuda_driver import require_cuda
from serving.inference.backends.factory import create_backend
from serving.local import LocalClient, open_bundle


@pytest.mark.parametrize("cuda", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_batched_fp16_graph_matches_fp32(compute_min_cosine, cuda):
    if cuda:
        try:
            require_cuda()
        except DeviceError as error:
            pytest.skip(str(error))
    backend = create_cuda_backend(open_bundle(None), exact=False, cuda=cuda)
    assert backend.precision == "fp16"
    assert compute_min_cosine(backend.embed) > MIN_PARITY_COSINE


@pytest.mark.gpu
def test_both_encoders_run_in_fp16_on_a_gpu(shapes):
    try:
        require_cuda()
    except DeviceError as error:
        pytest.skip(str(error))
    with LocalClient(device="cuda") as gpu_client, LocalClient(device="cpu") as cpu_client:
        assert (gpu_client.model().device, gpu_client.model().precision) == ("cuda", "fp16")
        products = gpu_client.embed(shapes[0]) * cpu_client.embed(shapes[0])
    assert products.reshape(24, 6, -1).sum(2).min() > 0.97  # the CPU's are int8


def test_a_convolutional_backbone_runs_in_fp16(trained_directory):
    assert (
        create_cuda_backend(open_bundle(trained_directory / "bundle"), exact=False, cuda=False).precision
        == "fp16"
    )


@pytest.mark.parametrize(
    ("driver_version", "capability", "expected_message"),
    [
        (12040, (8, 0), "install release 580"),
        (13000, (7, 0), "no kernels for this GPU"),
        (13000, (9, 0), "[cuda]"),
    ],
)
def test_a_fallback_to_the_cpu_logs_its_cause(
    monkeypatch, caplog, driver_version, capability, expected_message
):
    def write_value(pointer, value):
        pointer._obj.value = value

    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDriverGetVersion=lambda pointer: write_value(pointer, driver_version),
        cuDeviceGetAttribute=lambda pointer, attribute, _: write_value(pointer, capability[attribute - 75]),
    )
    with suppress(DeviceError):
        require_cuda()
        pytest.skip("CUDA is available")
    monkeypatch.setattr(cuda_driver, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: driver}))
    assert create_backend(open_bundle(None, "fast"), "auto", exact=False).device == "cpu"
    assert expected_message in caplog.text
