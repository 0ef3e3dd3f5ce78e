"""Plots of accuracy against the label count."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

AccuracyCurves = Mapping[str, ArrayLike]  # by legend entry, the accuracy in percent at each label count


def plot_curves(
    path: Path, title: str, label_counts: Sequence[int], curves: AccuracyCurves, *, log_scale: bool = False
) -> None:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    _draw_curves(axes := figure.subplots(), title, label_counts, curves, log_scale=log_scale)
    axes.set_ylabel("Accuracy (%)")
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)


def plot_whole_jobs(path: Path, jobs: Mapping[str, tuple[Sequence[int], AccuracyCurves]]) -> None:
    """Plot one panel for each of `jobs`. The y axis is logarithmic in the error, to separate 98% from 99%."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    panels = figure.subplots(1, len(jobs), sharey=True, squeeze=False)[0]
    for axes, (title, (label_counts, curves)) in zip(panels, jobs.items(), strict=True):
        _draw_curves(axes, title, label_counts, curves, log_scale=True)
    first_panel, ticks = panels[0], [0, 50, 80, 90, 95, 98, 99]
    first_panel.set_yscale(
        "function", functions=(lambda y: -np.log(100.01 - y.clip(max=100)), lambda y: 100.01 - np.exp(-y))
    )
    first_panel.set(ylabel="Of the whole pool, right (%)", ylim=(0, 99.3), yticks=ticks)
    figure.legend(
        *first_panel.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=110)


def _draw_curves(
    axes: Axes, title: str, label_counts: Sequence[int], curves: AccuracyCurves, *, log_scale: bool
) -> None:
    """Draw `curves` on `axes`. A curve may be shorter than `label_counts`."""
    for index, (name, accuracies) in enumerate(curves.items()):
        style = "o-" if index < 10 else "s--"  # the colour cycle has ten entries
        axes.plot(label_counts[: np.size(accuracies)], accuracies, style, markersize=3, label=name)
    if log_scale:
        max_count = label_counts[max(map(np.size, curves.values())) - 1]
        tick_ratio = 4 if max_count > 500 else 2
        ticks = [tick for power in range(12) if (tick := label_counts[0] * tick_ratio**power) <= max_count]
        axes.set_xscale("log")
        axes.set_xticks(ticks, list(map(str, ticks)))
        axes.minorticks_off()
    else:
        axes.locator_params("x", integer=True)
    axes.set(title=title, xlabel="Labels")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
