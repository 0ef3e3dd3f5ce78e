"""Batches of episodes as tensors, and the paper's expert, which scores candidates by their hidden labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from sdk.data.episodes import EpisodeIndices, EpisodeSetting
from sdk.models.heads import PlainHead


@dataclass(frozen=True)
class EpisodeBatch:
    """B episodes with n pool images and q queries each. A state is the mask `is_labelled` (B, n)."""

    setting: EpisodeSetting
    head: PlainHead
    pool: Tensor  # (B, n, D)
    true_labels: Tensor  # (B, n, ways), one-hot
    queries: Tensor  # (B, q, D)
    query_classes: Tensor  # (B, q)

    @classmethod
    def from_indices(
        cls, embeddings: Tensor, episodes: EpisodeIndices, setting: EpisodeSetting, head: PlainHead
    ) -> EpisodeBatch:
        """Build a batch from the rows of `embeddings` (rows, D) that `episodes` indexes."""
        pool, classes, queries, query_classes = (
            torch.from_numpy(indices).to(embeddings.device)
            for indices in (episodes.pool, episodes.pool_classes, episodes.queries, episodes.query_classes)
        )
        true_labels = functional.one_hot(classes, setting.ways).float()
        return cls(setting, head, embeddings[pool], true_labels, embeddings[queries], query_classes)

    def mask_labels(self, is_labelled: Tensor) -> Tensor:
        """Return the one-hot labels (B, n, ways) that a policy may read. Unlabelled rows are zero."""
        return self.true_labels * is_labelled[..., None]

    def roll_out(self, compute_scores: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """Label the highest-scoring image at each step of the budget, yielding every state from the first.

        `compute_scores` maps a state (B, n) to scores (B, n).
        """
        index = torch.arange(self.pool.shape[1], device=self.pool.device)
        is_labelled = (index < self.setting.initial_label_count).expand(len(self.pool), -1)
        yield is_labelled
        for _ in range(self.setting.budget):
            with torch.no_grad():
                best = (
                    compute_scores(is_labelled).masked_fill(is_labelled, -torch.inf).argmax(1, keepdim=True)
                )
            is_labelled = is_labelled | (index == best)
            yield is_labelled

    def compute_accuracy(self, is_labelled: Tensor) -> Tensor:
        """Return the accuracy (B,) on the queries. A class with no label is never predicted."""
        max_logits, predicted = self._compute_logits(is_labelled).max(2)
        return ((predicted == self.query_classes) & max_logits.isfinite()).float().mean(1)

    def compute_expert_scores(self, is_labelled: Tensor) -> Tensor:
        """Return the query accuracy (B, n) if each pool image were labelled next (Algorithm 1, lines 5-7).

        A new label changes only the logit of its own class. One call of the head, with a column per
        candidate instead of per class, therefore evaluates all candidates.
        """
        classes = self.true_labels.argmax(2)[:, None]
        identity = torch.eye(is_labelled.shape[1], device=is_labelled.device)
        columns = (self.mask_labels(is_labelled) @ self.true_labels.mT).maximum(identity)
        updated_logits = self.head(self.queries, self.pool, columns)  # (B, q, n)

        top_logits, top_classes = self._compute_logits(is_labelled).topk(2)
        is_top_class = top_classes[..., :1] == classes
        best_other_logits = torch.where(is_top_class, top_logits[..., 1:], top_logits[..., :1])
        best_other_classes = torch.where(is_top_class, top_classes[..., 1:], top_classes[..., :1])
        predicted = torch.where(updated_logits > best_other_logits, classes, best_other_classes)
        return (predicted == self.query_classes[..., None]).float().mean(1)

    def _compute_logits(self, is_labelled: Tensor) -> Tensor:
        """Return the queries' logits (B, q, ways), with -inf for each class that has no label."""
        labels = self.mask_labels(is_labelled)
        has_no_label = labels.sum(1, keepdim=True) == 0
        return self.head(self.queries, self.pool, labels).masked_fill(has_no_label, -torch.inf)
