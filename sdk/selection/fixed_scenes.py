"""Detection of fixed cameras' scenes, and of the shifts that remove the differences between them.

A small subject moves a frame's embedding far less than another background does, so such frames cluster by
camera. Scenes whose backgrounds have the same label are moved onto each other, which leaves the subjects.
That needs evidence that subjects matter: one of them must also have a frame of another class. A scene keeps
its position if its background has no label, or a class of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sdk.core.arrays import Floats, flatten_views, normalize_vectors

SAMPLE_SIZE = 512

_MIN_FRAME_COUNT = 8  # of a scene, in the sample
# Distances relative to the pool's mean distance. On the training sets, nine in ten images have their twelfth
# neighbour beyond 0.24. Frames of one background that differ in exposure and noise are within 0.03.
_SCENE_RADIUS = 0.08
_MAX_FRAME_DISTANCE = 0.6  # an image that is farther from every background is from another camera
_BACKGROUND_RADIUS = 3  # in multiples of a scene's median distance to its background


class SceneShifts(NamedTuple):
    """An image is moved by the row of `offsets` (s + 1, views, width) for which it scores highest.

    Its scores are its flattened embedding times `weights` (views * width, s + 1), plus `biases` (s + 1,).
    The last row is for an image of no scene.
    """

    weights: Floats
    biases: Floats
    offsets: Floats


@dataclass(frozen=True)
class FixedScenes:
    """A pool's scenes. A distance is one minus the mean cosine over the views."""

    backgrounds: Floats  # (s, views, width): each scene's median, with views of unit length
    radii: Floats  # (s,): the distance within which a frame shows only the background
    max_distance: float  # of a frame from its background

    @classmethod
    def from_sample(cls, sample: Floats) -> FixedScenes:
        """Find the scenes in `sample` (n, views, width). There are none unless most images are of one."""
        distances = _compute_distances(sample, sample)
        mean_distance = float(distances.mean())
        is_close, scenes = distances < _SCENE_RADIUS * mean_distance, list[Floats]()
        while (counts := is_close.sum(1)).max() >= _MIN_FRAME_COUNT:
            is_member = is_close[counts.argmax()].copy()
            scenes.append(sample[is_member])
            is_close[is_member] = is_close[:, is_member] = False
        if 2 * sum(map(len, scenes)) <= len(sample):
            return cls(sample[:0].copy(), np.empty(0, np.float32), 0)
        backgrounds = normalize_vectors(np.stack([np.median(frames, axis=0) for frames in scenes]))
        spreads = [np.median(_compute_distances(frames, backgrounds[[i]])) for i, frames in enumerate(scenes)]
        return cls(backgrounds, _BACKGROUND_RADIUS * np.array(spreads), _MAX_FRAME_DISTANCE * mean_distance)

    def compute_shifts(self, labelled: Floats, labels: Sequence[str]) -> SceneShifts | None:
        """Return the shifts for the `labelled` images (n, views, width), or None if no scene moves."""
        scenes_by_class, background_classes = defaultdict[str, list[int]](list), set[str]()
        all_distances = _compute_distances(self.backgrounds, labelled)
        frame_scenes = np.where(all_distances.min(0) < self.max_distance, all_distances.argmin(0), -1)
        for scene, distances in enumerate(all_distances):
            if distances.min() <= self.radii[scene]:
                scenes_by_class[label := labels[int(distances.argmin())]].append(scene)
                if any(labels[index] != label for index in np.flatnonzero(frame_scenes == scene).tolist()):
                    background_classes.add(label)
        scene_count, view_count, width = self.backgrounds.shape
        offsets = np.zeros((scene_count + 1, view_count, width), np.float32)
        for scenes in (scenes_by_class[label] for label in background_classes):
            offsets[scenes] = self.backgrounds[scenes].mean(0) - self.backgrounds[scenes]
        if not offsets.any():
            return None
        weights = np.pad(flatten_views(self.backgrounds).T / view_count, ((0, 0), (0, 1)))
        biases = np.array([0] * scene_count + [1 - self.max_distance], np.float32)
        return SceneShifts(weights, biases, offsets)


def _compute_distances(left: Floats, right: Floats) -> Floats:
    distances: Floats = 1 - flatten_views(left) @ flatten_views(right).T / np.float32(left.shape[1])
    return distances
