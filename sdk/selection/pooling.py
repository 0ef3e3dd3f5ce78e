"""Pooling of a group's embeddings into one, without labels."""

import numpy as np

from sdk.core.arrays import Floats, Indices, Mask, normalize_vectors

REFERENCE_COUNT = 2048  # holds several frames from each of a few hundred cameras

_SALIENCE_POWER = 3  # on simulated camera traps, 2 to 4 halve a plain mean's errors


def pool_members(members: Floats, counts: Indices, references: Floats, is_same_group: Mask) -> Floats:
    """Return one embedding (groups, views, width) for each run of `counts` (groups,) rows of `members`.

    A fixed camera repeats its background in other groups, and not its subject. So each member's weight grows
    with its distance from the nearest of the `references` (n, width) in another group, and a subject in one
    frame of three outweighs the two empty ones. `is_same_group` (members, n) marks the excluded pairs.
    """
    starts = counts.cumsum() - counts
    cosines = np.where(is_same_group, np.float32(-1), members[:, 0] @ references.T)
    weights = (1 - cosines.max(1)).clip(1e-3) ** _SALIENCE_POWER
    pooled = normalize_vectors(np.add.reduceat(members * weights[:, None, None], starts))
    return np.where(counts[:, None, None] == 1, members[starts], pooled)
