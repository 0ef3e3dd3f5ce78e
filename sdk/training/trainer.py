"""The optimisation loop of every stage. It is seeded and resumable, and keeps the best validated weights."""

import math
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.tensorboard import SummaryWriter

from sdk.models.weight_keys import get_stored_weights, load_stored_weights
from sdk.training.distributed import DistributedContext
from sdk.utils.files import write_atomically
from sdk.utils.progress import print_line, track_progress

_VALIDATION_COUNT = 10  # per stage
_CHECKPOINT_INTERVAL_SECONDS = 60
_WARMUP_FRACTION = 0.2  # of a stage's steps
_WARMUP_START_FACTOR = 0.04  # of the peak learning rate


@dataclass(frozen=True)
class TrainingStage:
    """A model, its optimiser and its objective.

    `name` is the checkpoint's file name, and part of each step's seed. `compute_loss` takes the step index
    and that step's random generator.
    """

    name: str
    model: nn.Module
    optimiser: torch.optim.Optimizer
    step_count: int
    compute_loss: Callable[[int, np.random.Generator], Tensor]
    compute_validation_score: Callable[[], float] | None  # higher is better; None keeps the last weights
    one_cycle: bool = True  # linear warm-up and cosine decay, instead of a constant learning rate
    max_gradient_norm: float = math.inf


@dataclass(frozen=True)
class Trainer:
    """Runs training stages, and writes their checkpoints and TensorBoard logs under `directory`."""

    directory: Path
    seed: int
    context: DistributedContext

    def fit(self, stage: TrainingStage) -> float:
        """Train `stage` from its last checkpoint, load its best weights, and return their validation score.

        Each step has its own seed, so a resumed run gives exactly the weights of an uninterrupted one.
        """
        checkpoint_path = self.directory / "checkpoints" / f"{stage.name}.safetensors"
        start_step, best_score, best_weights = _load_checkpoint(stage, checkpoint_path)
        scheduler = _create_scheduler(stage, start_step)
        is_main, saved_at = self.context.is_main_process, time.monotonic()
        self.context.synchronize_processes()
        if is_main and not checkpoint_path.exists():  # the initial weights are a candidate for the best
            best_score, best_weights = _validate_stage(stage), _copy_weights(stage.model)
            _save_checkpoint(stage, checkpoint_path, start_step, best_score, best_weights)
        writer = SummaryWriter(self.directory / "tensorboard", purge_step=start_step) if is_main else None
        total = stage.step_count
        for step in track_progress(
            range(start_step, total), stage.name, total, initial=start_step, disable=not is_main
        ):
            loss, completed = self._run_step(stage, step), step + 1
            scheduler.step()
            if writer is None:
                continue
            writer.add_scalar(f"{stage.name}/loss", loss, step)
            should_validate = completed * _VALIDATION_COUNT // total > step * _VALIDATION_COUNT // total
            if should_validate:
                score = _validate_stage(stage)
                writer.add_scalar(f"{stage.name}/validation", score, step)
                suffix = f", validation {score:.4f}" if stage.compute_validation_score else ""
                print_line(f"{stage.name} {completed}/{total}: loss {loss:.3f}{suffix}")
                if score >= best_score:
                    best_score, best_weights = score, _copy_weights(stage.model)
            if should_validate or time.monotonic() - saved_at > _CHECKPOINT_INTERVAL_SECONDS:
                _save_checkpoint(stage, checkpoint_path, completed, best_score, best_weights)
                saved_at = time.monotonic()
        if writer:
            writer.close()
        self.context.synchronize_processes()
        _, best_score, best_weights = _load_checkpoint(stage, checkpoint_path)
        load_stored_weights(stage.model, best_weights)
        stage.model.eval()
        return best_score

    def _run_step(self, stage: TrainingStage, step: int) -> float:
        rng = np.random.default_rng([self.seed, zlib.crc32(stage.name.encode()), step, self.context.rank])
        torch.manual_seed(int(rng.integers(2**63)))
        stage.model.train()
        # Clear the whole model, or gradients from an earlier stage would count towards the clipped norm.
        stage.model.zero_grad()
        loss = stage.compute_loss(step, rng)
        loss.backward()
        self.context.average_gradients(stage.model)
        if math.isfinite(stage.max_gradient_norm):
            nn.utils.clip_grad_norm_(stage.model.parameters(), stage.max_gradient_norm)
        stage.optimiser.step()
        return loss.item()


def _create_scheduler(stage: TrainingStage, start_step: int) -> LambdaLR:
    """Return the learning-rate scheduler of `stage`, positioned at `start_step`.

    `OneCycleLR` has one curve for both phases, and `SequentialLR` ends the warm-up only at a whole step.
    """

    def compute_factor(offset: int) -> float:
        if not stage.one_cycle:
            return 1
        fraction = (start_step + offset) / max(1, stage.step_count)
        if fraction < _WARMUP_FRACTION:
            return _WARMUP_START_FACTOR + (1 - _WARMUP_START_FACTOR) * fraction / _WARMUP_FRACTION
        return (1 + math.cos(math.pi * (fraction - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION))) / 2

    return LambdaLR(stage.optimiser, compute_factor)


@torch.no_grad()
def _validate_stage(stage: TrainingStage) -> float:
    stage.model.eval()
    return stage.compute_validation_score() if stage.compute_validation_score else 0


def _copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {key: tensor.clone() for key, tensor in get_stored_weights(model).items()}


def _save_checkpoint(
    stage: TrainingStage, path: Path, step: int, best_score: float, best_weights: dict[str, Tensor]
) -> None:
    groups = {
        "progress": {"step": torch.tensor(step), "score": torch.tensor(best_score, dtype=torch.float64)},
        "last": get_stored_weights(stage.model),
        "best": best_weights,
        **stage.optimiser.state_dict()["state"],
    }
    tensors = {
        f"{group_name}/{key}": tensor.contiguous()
        for group_name, group in groups.items()
        for key, tensor in group.items()
    }
    with write_atomically(path) as temporary_path:
        save_file(tensors, temporary_path)


def _load_checkpoint(stage: TrainingStage, path: Path) -> tuple[int, float, dict[str, Tensor]]:
    """Load the checkpoint at `path`, if any, into `stage`. Return its step, best score and best weights."""
    if not path.exists():
        return 0, -math.inf, _copy_weights(stage.model)
    groups: dict[str, dict[str, Tensor]] = {}
    for full_key, tensor in load_file(path).items():
        group_name, key = full_key.split("/")
        groups.setdefault(group_name, {})[key] = tensor
    load_stored_weights(stage.model, groups["last"])
    optimiser_state = {int(name): group for name, group in groups.items() if name.isdigit()}
    parameters = [parameter for group in stage.optimiser.param_groups for parameter in group["params"]]
    for index, moments in optimiser_state.items():
        # A fused optimiser iterates over a parameter and its moments together, so their strides must match.
        for key, moment in moments.items():
            if moment.dim():
                moments[key] = torch.empty_like(parameters[index]).copy_(moment)
    stage.optimiser.load_state_dict({**stage.optimiser.state_dict(), "state": optimiser_state})
    return int(groups["progress"]["step"]), float(groups["progress"]["score"]), groups["best"]
