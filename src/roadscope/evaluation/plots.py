"""Plotting precision-recall curves and the confusion matrix."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from roadscope.evaluation.metrics import DatasetMetrics
from roadscope.labels import get_label_color
from roadscope.utils.files import write_atomically

_MAX_NAMED_CLASSES = 15
_COLOR_DIVISOR = 280  # above 255, which darkens the label colors for a white background
_DARK_CELL_FRACTION = 0.55


def escape_text(text: str) -> str:
    """Escape `text` so that Matplotlib does not parse it as mathtext."""
    return text.replace("$", r"\$")


def plot_metrics(dataset_name: str, metrics: DatasetMetrics, path: Path) -> None:
    figure = Figure(figsize=(13, 5.6), layout="constrained")
    figure.suptitle(escape_text(f"{dataset_name}: {metrics.pictures:,} images, IoU 0.5"))
    curve_axes, matrix_axes = figure.subplots(1, 2)
    show_names = len(metrics.classes) <= _MAX_NAMED_CLASSES
    _plot_precision_curves(curve_axes, metrics, show_names)
    _plot_confusion_matrix(matrix_axes, metrics, show_names)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)


def _plot_precision_curves(axes: Axes, metrics: DatasetMetrics, show_names: bool) -> None:
    for label, precision in metrics.precision_curves.items():
        legend = escape_text(f"{label} (AP {metrics.classes[label].ap50:.2f})")
        color = tuple(np.array(get_label_color(label)) / _COLOR_DIVISOR)
        axes.plot(np.linspace(0, 1, len(precision)), precision, color=color, label=legend)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    if show_names and metrics.precision_curves:
        axes.legend(loc="best")


def _plot_confusion_matrix(axes: Axes, metrics: DatasetMetrics, show_names: bool) -> None:
    counts = np.array(metrics.confusion)
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class", ylabel="true class")
    if show_names:
        names = [*map(escape_text, metrics.classes), "background"]
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_yticks(range(len(names)), names)
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > _DARK_CELL_FRACTION else "black"
            axes.text(column, row, str(count or ""), ha="center", va="center", color=color)
