"""The support set: the labelled images as input tensors for the graphs."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sdk.core.arrays import Floats, Indices, flatten_views
from serving.engine.snapshot import PoolSnapshot

MAX_MERGED_NODES = 768  # for the models that hold a square matrix of their labelled images
_CLASS_GROUP_SIZE = 8  # labels of one class that stay in one fold, enough to outvote a wrong label


@dataclass(frozen=True)
class SupportSet:
    """The labelled images and their classes, both ordered by content key and never by id or name."""

    rows: Indices
    embeddings: Floats
    classes: list[str]
    targets: Indices  # each image's index in `classes`
    fingerprint: bytes

    @classmethod
    def from_snapshot(cls, snapshot: PoolSnapshot) -> SupportSet:
        """Read the embeddings of the labelled rows of `snapshot`."""
        rows, class_indices = snapshot.labelled_rows, dict[str, int]()
        names = (snapshot.labels[row] for row in rows.tolist())
        targets = np.array([class_indices.setdefault(name, len(class_indices)) for name in names], np.int64)
        fingerprint = hashlib.sha256(snapshot.vectors.keys[rows].tobytes() + targets.tobytes()).digest()
        return cls(rows, snapshot.vectors.get_embeddings(rows), list(class_indices), targets, fingerprint)

    def get_tensors(self, indices: Indices) -> dict[str, Floats]:
        """Return `support` (n, views, width) and one-hot `labels` (n, classes) of the images at `indices`."""
        labels = self.targets[indices, None] == np.arange(len(self.classes))
        return {"support": self.embeddings[indices], "labels": labels.astype(np.float32)}

    @cached_property
    def merged_tensors(self) -> dict[str, Floats]:
        """The tensors of all labels, with neighbours of one class merged to fit `MAX_MERGED_NODES`.

        A merged node's embedding is the mean of its members, and its label holds their count.
        """
        if len(self.rows) <= MAX_MERGED_NODES:
            return self.get_tensors(np.arange(len(self.rows)))
        sizes = np.bincount(self.targets)
        quotas = [q for q in range(1, MAX_MERGED_NODES + 1) if np.minimum(sizes, q).sum() <= MAX_MERGED_NODES]
        means, targets, counts = [], [], []
        for target in range(len(self.classes)):
            members = self.embeddings[self.targets == target]
            groups = (flatten_views(members) @ flatten_views(members[: max(quotas, default=1)]).T).argmax(1)
            membership = (np.unique(groups)[:, None] == groups).astype(np.float32)
            counts.append(membership.sum(1, keepdims=True))
            means.append(membership / counts[-1] @ flatten_views(members))
            targets += [target] * len(membership)
        labels = (np.array(targets)[:, None] == np.arange(len(self.classes))) * np.concatenate(counts)
        return {"support": np.concatenate(means).reshape(-1, *self.embeddings.shape[1:]), "labels": labels}

    def split_folds(self, fold_size: int) -> list[Indices]:
        """Partition the labels into folds of about `fold_size`, keeping groups of one class together."""
        by_class = np.argsort(self.targets, kind="stable")
        fold_count = -(-len(by_class) // fold_size)
        fold_indices = np.arange(len(by_class)) // _CLASS_GROUP_SIZE % fold_count
        return [by_class[fold_indices == index] for index in range(fold_count)]
