"""Writers for a run's losses and validation metrics."""

import csv
from pathlib import Path

from matplotlib.figure import Figure

from roadscope.evaluation.plots import escape_text
from roadscope.utils.files import write_atomically

HISTORY_FILE = "history.csv"
CURVES_FILE = "curves.png"
_TIME_COLUMNS = ("step", "epoch", "minutes")


def write_history(history: list[dict[str, float]], run_directory: Path) -> None:
    """Write `history` to `run_directory` as a table and as a plot."""
    columns = list(dict.fromkeys(name for row in history for name in row))
    _write_table(history, columns, run_directory / HISTORY_FILE)
    _plot_curves(history, columns, run_directory / CURVES_FILE)


def _write_table(history: list[dict[str, float]], columns: list[str], path: Path) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({name: round(value, 5) for name, value in row.items()} for row in history)


def _plot_curves(history: list[dict[str, float]], columns: list[str], path: Path) -> None:
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2)
    for name in (name for name in columns if name not in _TIME_COLUMNS):
        points = [(row["epoch"], row[name]) for row in history if name in row]
        axes = loss_axes if name.startswith("loss/") else metric_axes
        axes.plot(*zip(*points, strict=True), ".-", label=escape_text(name.removeprefix("loss/")))
    for axes, title in ((loss_axes, "Training loss"), (metric_axes, "Validation")):
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=100)
