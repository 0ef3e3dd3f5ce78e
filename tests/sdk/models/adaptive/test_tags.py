"""Tests of the tag model's linear algebra against direct solutions."""

import torch

from sdk.models.adaptive import tags


def create_kernel(size):
    points = torch.nn.functional.normalize(torch.randn(size, 20, generator=torch.Generator().manual_seed(0)))
    return points @ points.T + 0.2 + 0.1 * torch.eye(size)


def test_each_tag_is_solved_on_its_own_known_rows():
    kernel, generator = create_kernel(80), torch.Generator().manual_seed(1)
    is_known = torch.rand(80, 3, generator=generator) < torch.tensor([1, 0.8, 0.1])
    targets = torch.randn(80, 3, generator=generator).sign() * is_known
    solution = tags._solve_known_rows(kernel, kernel.inverse(), targets, is_known.float())
    for column, rows in enumerate(is_known.T):
        expected = torch.linalg.solve(kernel[rows][:, rows], targets[rows, column])
        torch.testing.assert_close(
            kernel @ solution[:, column], kernel[:, rows] @ expected, atol=0.05, rtol=0
        )


def test_a_score_is_the_share_of_variance_that_one_more_answer_removes():
    covariance, importance, noise = create_kernel(12), torch.linspace(0.1, 1, 12), torch.tensor([0.1])

    def compute_variance(rows):
        gain = torch.linalg.solve(covariance[rows][:, rows] + noise * torch.eye(len(rows)), covariance[rows])
        return importance @ (covariance - covariance[:, rows] @ gain).diagonal()

    reductions = torch.stack([compute_variance([3, 5]) - compute_variance([3, 5, row]) for row in range(12)])
    scores = tags.score_candidates(covariance, importance, noise, torch.tensor([3, 5]))
    torch.testing.assert_close(scores, reductions / (importance @ covariance.diagonal()), atol=1e-5, rtol=0)
