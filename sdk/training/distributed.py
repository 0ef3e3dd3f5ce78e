"""The device of a training process, and its coordination with the other processes under `torchrun`."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed, nn


@dataclass(frozen=True)
class DistributedContext:
    """This process's device, and its `rank` among the `world_size` processes of the run."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_environment(cls) -> DistributedContext:
        """Select CUDA if it is available, and join the process group if `torchrun` started this process."""
        device = torch.device("cpu")
        if torch.cuda.is_available():
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(device)
        if "WORLD_SIZE" not in os.environ:
            return cls(device)
        if not distributed.is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            # The timeout is long because the other ranks wait while rank 0 decodes and embeds the data set.
            distributed.init_process_group(backend, timeout=timedelta(days=1))
        return cls(device, distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only process that writes files and shows progress."""
        return self.rank == 0

    def use_mixed_precision(self) -> AbstractContextManager[None]:
        """Autocast to bfloat16 if the hardware supports it natively. bfloat16 needs no loss scaling."""
        if self.device.type == "cuda":
            is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_supported = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_supported)

    def average_gradients(self, model: nn.Module) -> None:
        """Replace the gradients of `model` by their mean over all processes."""
        if self.world_size == 1:
            return
        gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
        flattened = torch.cat([gradient.reshape(-1) for gradient in gradients]) / self.world_size
        distributed.all_reduce(flattened)
        means = flattened.split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))

    @contextmanager
    def run_main_process_first(self) -> Iterator[None]:
        """Run the block on rank 0 before the other ranks, so that they find its caches filled."""
        if not self.is_main_process:
            self.synchronize_processes()
        yield
        if self.is_main_process:
            self.synchronize_processes()

    def synchronize_processes(self) -> None:
        """Block until every process has reached this call."""
        if self.world_size > 1:
            distributed.barrier()
