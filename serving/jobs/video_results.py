"""Results of video frames that are smoothed over time, as segments and by video."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from sdk.client import Pool
from sdk.core.errors import InvalidInputError
from sdk.imaging.video import DEFAULT_FRAME_RATE, parse_frame_id
from serving.formats.writers.tables import write_table

type Probabilities = NDArray[np.float64]

# The candidates for the probability that a frame's class is drawn anew, where 1 means no smoothing.
_CHANGE_PROBABILITIES = np.geomspace(0.005, 1, 12)
_MIN_PROBABILITY = 1e-6  # so that no class is impossible


class Segment(NamedTuple):
    video: str
    start: float  # in seconds
    end: float
    label: str
    confidence: float  # the mean of its frames'


def list_segments(pool: Pool, *, head: str = "default", balanced: bool = False) -> list[Segment]:
    """Return each run of a video's frames that have one class after smoothing. Labels stay as they are."""
    classes, probabilities_by_id = _read_probabilities(pool, head, balanced)
    frames = sorted((frame, i) for i in probabilities_by_id if (frame := parse_frame_id(i)))
    if not frames:
        raise InvalidInputError("--segments and --by-video need whole frames of videos, and the job has none")
    videos, times = zip(*(frame for frame, _ in frames), strict=True)
    is_first = np.array([True, *(first != second for first, second in pairwise(videos))])
    probabilities = np.stack([probabilities_by_id[item_id] for _, item_id in frames])
    smoothed = smooth_probabilities(probabilities, is_first)
    intervals = np.diff(times)[~is_first[1:]]
    interval = float(np.median(intervals)) if len(intervals) else 1 / DEFAULT_FRAME_RATE
    class_indices, segments = smoothed.argmax(1), []
    for (video, class_index), run in groupby(range(len(frames)), lambda i: (videos[i], class_indices[i])):
        indices = list(run)
        is_last = indices[-1] + 1 == len(frames) or is_first[indices[-1] + 1]
        end = round(times[indices[-1]] + interval, 3) if is_last else times[indices[-1] + 1]
        confidence = round(float(smoothed[indices, class_index].mean()), 4)
        segments.append(Segment(video, times[indices[0]], end, classes[class_index], confidence))
    return segments


def smooth_probabilities(probabilities: Probabilities, is_first: NDArray[np.bool_]) -> Probabilities:
    """Return the posteriors of a hidden Markov model, given each frame's own `probabilities`.

    Both have shape (frames, classes). `is_first` marks each video's first frame. A frame keeps the class of
    the previous one, or draws one from the mix of classes. The rate of that is the most likely candidate.
    """
    prior = probabilities.mean(0) + _MIN_PROBABILITY
    likelihoods = probabilities / prior
    steps = _iter_forward_steps(likelihoods, is_first, prior, _CHANGE_PROBABILITIES)
    log_likelihoods = sum(np.log(evidence) for _, evidence in steps)
    change = _CHANGE_PROBABILITIES[[np.argmax(log_likelihoods)]]
    # The chain is reversible, so the backward pass is the forward pass on the reversed frames.
    before, after = (
        np.concatenate([belief for belief, _ in _iter_forward_steps(values, starts, prior, change)])
        for values, starts in ((likelihoods, is_first), (likelihoods[::-1], np.roll(is_first, -1)[::-1]))
    )
    posteriors: Probabilities = before * likelihoods * after[::-1] / prior
    posteriors /= posteriors.sum(1, keepdims=True).clip(min=np.finfo(float).tiny)
    return posteriors


def write_segments(file: TextIO, segments: Iterable[Segment]) -> None:
    write_table(file, Segment._fields, segments)


def write_video_results(file: TextIO, segments: Sequence[Segment]) -> None:
    """Write one row per video, with the class of its segments that is the rarest in the job."""
    seconds_by_video = defaultdict[str, defaultdict[str, float]](lambda: defaultdict(float))
    total_seconds = defaultdict[str, float](float)
    for segment in segments:
        seconds_by_video[segment.video][segment.label] += segment.end - segment.start
        total_seconds[segment.label] += segment.end - segment.start
    rows = (
        (
            video,
            min(seconds, key=total_seconds.__getitem__),
            " | ".join(f"{label}: {length:g}" for label, length in Counter(seconds).most_common()),
        )
        for video, seconds in seconds_by_video.items()
    )
    write_table(file, ["video", "label", "seconds"], rows)


def _read_probabilities(pool: Pool, head: str, balanced: bool) -> tuple[list[str], dict[str, Probabilities]]:
    """Return the classes, and each item's probabilities of them. A label has the probability 1."""
    classes, rows = list[str](), dict[str, Probabilities]()
    for batch in pool.classify_in_columns(head=head, balanced=balanced):
        classes = batch.classes
        rows.update(zip(batch.ids, batch.probabilities.astype(float) + _MIN_PROBABILITY, strict=True))
    for item in pool.list_items(changed_after=0):
        if item.outside:
            rows.pop(item.id, None)
        elif item.label:
            rows[item.id] = np.array([name == item.label for name in classes], float)
    return classes, rows


def _iter_forward_steps(
    likelihoods: Probabilities, is_first: NDArray[np.bool_], prior: Probabilities, changes: Probabilities
) -> Iterator[tuple[Probabilities, Probabilities]]:
    """Yield each frame's class probabilities given the earlier frames, and the likelihood of the frame.

    They have the shapes (changes, classes) and (changes,).
    """
    belief = initial = np.tile(prior, (len(changes), 1))
    for likelihood, is_start in zip(likelihoods, is_first, strict=True):
        belief = initial if is_start else belief + changes[:, None] * (prior - belief)
        evidence = (belief @ likelihood).clip(min=np.finfo(float).tiny)
        yield belief, evidence
        belief = belief * likelihood / evidence[:, None]
