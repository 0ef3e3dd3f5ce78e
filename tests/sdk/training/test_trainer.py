"""Tests of the optimisation loop: checkpoints, validation and the learning-rate schedule."""

import math

import pytest
import torch

from sdk.training.distributed import DistributedContext
from sdk.training.trainer import Trainer, TrainingStage


def fit_linear_model(directory, *, step_count=20, interrupt_step=None, score_bias=float, learning_rates=None):
    """Fit a linear model to a target of about 5, appending each step's rate to `learning_rates`."""
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 1)
    optimiser = torch.optim.Adam(model.parameters(), 0.1)

    def compute_loss(step, rng):
        if step == interrupt_step:
            raise KeyboardInterrupt
        if learning_rates is not None:
            learning_rates.append(optimiser.param_groups[0]["lr"])
        return (model(torch.randn(4, 3)) - rng.normal(5)).square().mean()

    stage = TrainingStage(
        "linear", model, optimiser, step_count, compute_loss, lambda: score_bias(model.bias.item())
    )
    Trainer(directory, 0, DistributedContext(torch.device("cpu"))).fit(stage)
    return model


def test_interrupted_stage_resumes_to_identical_weights(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_linear_model(tmp_path / "resumed", interrupt_step=13)
    resumed = fit_linear_model(tmp_path / "resumed", interrupt_step=5)  # a resumed run skips step 5
    expected = fit_linear_model(tmp_path / "uninterrupted")
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_best_validated_weights_are_kept(tmp_path):
    assert fit_linear_model(tmp_path / "last").bias.item() > 0.5
    best = fit_linear_model(tmp_path / "best", score_bias=lambda bias: -abs(bias - 0.2))
    assert best.bias.item() == pytest.approx(0.2, abs=0.1)


def test_learning_rate_warms_up_linearly_and_decays_by_cosine_across_a_resume(tmp_path):
    learning_rates = []
    with pytest.raises(KeyboardInterrupt):
        fit_linear_model(tmp_path, step_count=10, interrupt_step=4, learning_rates=learning_rates)
    fit_linear_model(tmp_path, step_count=10, learning_rates=learning_rates)
    decay = [0.05 * (1 + math.cos(math.pi * step / 8)) for step in range(8)]
    assert learning_rates == pytest.approx([0.004, 0.052, *decay])
