"""Compare the accuracy of smoothed segments with that of single frames, on simulated videos.

A video is a sequence of scenes. A scene shows several images of one class, and an image lasts one or more
frames, whose errors are therefore the same.
"""

import numpy as np

from benchmarks.common import DataDirectory, NameList, PositiveCount, print_table, run_benchmark
from sdk.client import Client
from sdk.core.arrays import Floats
from sdk.imaging.discovery import find_images_by_class
from sdk.imaging.video import format_frame_id
from serving.jobs.video_results import list_segments
from serving.local import LocalClient

_VIDEO_ID = "video.mp4"
_LABELS_PER_CLASS = 2
_SEED_COUNT = 5
_SCENE_SHAPES = (1, 1), (3, 1), (10, 1), (3, 3), (10, 3)  # the mean images a scene, and frames an image


def measure_accuracies(
    client: Client, vectors: dict[str, Floats], image_count: int, frame_count: int, seed: int
) -> tuple[float, float]:
    """Return the accuracy on the unlabelled frames, singly and from the segments."""
    rng, scenes = np.random.default_rng(seed), list[list[tuple[str, Floats]]]()
    for name, rows in vectors.items():
        starts = np.flatnonzero(rng.random(len(rows) - 1) < 1 / image_count) + 1
        for scene in np.split(rng.permutation(rows), starts):
            scenes.append([(name, row) for row in scene for _ in range(rng.geometric(1 / frame_count))])
    frames = [frame for index in rng.permutation(len(scenes)) for frame in scenes[index]]
    truth = {format_frame_id(_VIDEO_ID, seconds): name for seconds, (name, _) in enumerate(frames)}
    pool = client.pool("video")
    pool.add_embeddings(list(truth), np.stack([row for _, row in frames]), space=client.space)
    for _ in range(_LABELS_PER_CLASS):
        pool.set_labels({pick.id: truth[pick.id] for pick in pool.select_next(len(vectors))})
    single = {prediction.id: prediction.label for prediction in pool.classify()}
    smoothed = {
        format_frame_id(_VIDEO_ID, seconds): segment.label
        for segment in list_segments(pool)
        for seconds in range(int(segment.start), int(segment.end))
    }
    pool.delete(force=True)
    single_accuracy, smoothed_accuracy = (
        float(np.mean([labels[i] == truth[i] for i in single])) for labels in (single, smoothed)
    )
    return single_accuracy, smoothed_accuracy


def main(
    *, data_directory: DataDirectory, sets: NameList = ("blood", "solar"), per_class: PositiveCount = 40
) -> None:
    rows = []
    with LocalClient() as client:
        for name in sets:
            paths = find_images_by_class(data_directory / "field" / name)
            vectors = {label: np.asarray(client.embed(files[:per_class])) for label, files in paths.items()}
            for shape in _SCENE_SHAPES:
                runs = [measure_accuracies(client, vectors, *shape, seed) for seed in range(_SEED_COUNT)]
                rows.append([name, *shape, *(f"{100 * mean:.1f}" for mean in np.mean(runs, 0))])
    header = ["Set", "Images a scene", "Frames an image", "Single frames", "Segments"]
    print_table(f"Accuracy in percent, with {_LABELS_PER_CLASS} picks a class", header, rows)


if __name__ == "__main__":
    run_benchmark(main)
