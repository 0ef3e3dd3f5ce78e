"""Run the whole job with one adaptation, which trains on the labels so far and on the unlabelled images.

The adaptation happens at the label count where the page first suggests it. The overall saving uses the
adapted model only if the adaptation's own validation recommends it.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import DataDirectory, NameList, print_table, run_benchmark
from benchmarks.field import FieldSet
from benchmarks.protocol import (
    SHARED_PICK_COUNT,
    WHOLE_JOB_SETS,
    interpolate_labels_to_targets,
    list_whole_job_label_counts,
    sample_rows,
)
from benchmarks.whole_job import (
    create_pool,
    format_label_counts,
    label_picks,
    measure_accuracy_curves,
    measure_peer_curve,
)
from export import onnx
from sdk.adapt import JobImages, adapt_backbone
from sdk.client import Pool
from sdk.core.arrays import Floats
from sdk.training.adaptation.gain_estimation import is_significant_gain
from sdk.training.settings import AdaptationSettings, TrainingSettings
from sdk.utils.allocator import disable_heap_trimming
from serving.local import LocalClient
from serving.sources.image_source import ImageSource
from serving.web.page.advice import get_min_adaptation_labels


def measure_adaptation(
    client: LocalClient, field_set: FieldSet, output_directory: Path
) -> tuple[list[str], float]:
    """Return a table row, and the label saving of the recommended model."""
    rows = sample_rows(len(field_set.images.labels), 0)
    vectors, true_classes = field_set.load_vectors(client)[rows], field_set.images.labels[rows]
    label_counts, picked_rows = list_whole_job_label_counts(len(rows)), list[int]()
    adaptation_step = int(
        np.searchsorted(label_counts, get_min_adaptation_labels(len(field_set.images.classes)))
    )
    counts_before, counts_after = label_counts[: adaptation_step + 1], label_counts[adaptation_step:]

    def measure_curves(pool: Pool, counts: list[int]) -> Floats:
        return measure_accuracy_curves(
            pool,
            true_classes,
            counts,
            lambda count: picked_rows.extend(label_picks(pool, true_classes, count)),
        )

    frozen_pool = create_pool(client, field_set.name, vectors)
    accuracies_before = measure_curves(frozen_pool, counts_before)[0]
    first_picks, labels = np.array(picked_rows[:SHARED_PICK_COUNT]), frozen_pool.labels()
    files = {str(index): field_set.images.paths[row] for index, row in enumerate(rows)}
    frozen_curves = measure_curves(frozen_pool, counts_after)

    start_time, read_pixels = (
        time.perf_counter(),
        partial(ImageSource(files).load_pixels, size=client.model().image_size),
    )
    job = JobImages(client, dict(zip(files, vectors, strict=True)), read_pixels, labels)
    run, gain = adapt_backbone(
        job, output_directory / "run", TrainingSettings(adaptation=AdaptationSettings())
    )
    training_end_time = time.perf_counter()
    onnx.export_run(run, output_directory / "bundle")
    with LocalClient(model=output_directory / "bundle") as adapted_client:
        adapted_pool = create_pool(adapted_client, "adapted", adapted_client.embed(files))
        adapted_pool.set_labels(labels)
        minutes = np.diff([start_time, training_end_time, time.perf_counter()]) / 60
        adapted_curves = measure_curves(adapted_pool, counts_after)

    # The adaptation's label count appears twice, so that interpolation credits no gain to an earlier count.
    model_labels = [
        interpolate_labels_to_targets(
            counts_before + counts_after, np.concatenate([accuracies_before, curves[0]])
        )
        for curves in (frozen_curves, adapted_curves)
    ]
    peer_labels = interpolate_labels_to_targets(label_counts, measure_peer_curve(field_set, 0, first_picks))
    savings = [float(np.exp(np.log(peer_labels / counts).mean())) for counts in model_labels]
    true_gain = adapted_curves[2, 0] - frozen_curves[2, 0]
    row = [
        f"{field_set.name}, at {len(labels):,}",
        *map(format_label_counts, (*model_labels, peer_labels)),
        "{:.2f} to {:.2f}".format(*savings),
        f"{100 * gain.mean:+.1f} ± {100 * gain.margin:.1f} ({100 * true_gain:+.1f})",
        " to ".join(
            f"{100 * np.abs(curves[1] - curves[2]).mean():.1f}" for curves in (frozen_curves, adapted_curves)
        ),
        "{:.1f} + {:.1f}".format(*minutes),
    ]
    return row, savings[is_significant_gain(gain)]


def main(*, data_directory: DataDirectory, sets: NameList = WHOLE_JOB_SETS) -> None:
    """Run one job on each set, and print the table after each.

    Args:
        sets: The image sets, relative to --data.
    """
    header = ["Set", "Frozen", "Adapted", "Peer", "Saving", "Verdict (truth)", "Estimate's error", "Minutes"]
    rows, savings = [], []
    disable_heap_trimming()
    with LocalClient() as client:
        for name in sets:
            field_set = FieldSet.from_directory(data_directory / name)
            with tempfile.TemporaryDirectory() as output_directory:
                row, saving = measure_adaptation(client, field_set, Path(output_directory))
            rows.append(row)
            savings.append(saving)
            print_table("Labels to 95 / 98 / 99%", header, rows)
    print(f"\nSaving over all, as recommended: {np.exp(np.log(savings).mean()):.2f}")


if __name__ == "__main__":
    run_benchmark(main)
