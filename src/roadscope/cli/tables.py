"""Result tables on standard output."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from roadscope.labels import is_asset

if TYPE_CHECKING:
    from roadscope.evaluation.api import Evaluation
    from roadscope.evaluation.classification_metrics import ClassificationMetrics
    from roadscope.evaluation.metrics import DatasetMetrics


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(
        title=Text(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0)
    )
    table.min_width = len(title)
    for index, column in enumerate(columns):
        table.add_column(Text(column), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_format_cell(value)) for value in row))
    Console().print(table)


def _format_cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"
    return "-" if value is None else str(value)


def print_evaluation(evaluation: Evaluation) -> None:
    for dataset_name, metrics in evaluation.datasets.items():
        title = f"{dataset_name}: {metrics.pictures:,} images"
        if metrics.classes:
            _print_detection_metrics(title, metrics)
        if metrics.ap50_interval:
            lower, upper = metrics.ap50_interval
            print(f"95% interval of mAP@0.5: {lower:.3f} to {upper:.3f} (bootstrap over images).\n")
        if metrics.categories:
            _print_classification_metrics(title, metrics.categories)
        if metrics.masks:
            rows = [(label, mask["iou"], mask["f1"]) for label, mask in metrics.masks.items()]
            print_table(f"{dataset_name}: masks", ("", "IoU", "F1 within 2 px"), rows)
    if evaluation.thresholds:
        threshold_source = (
            "thresholds tuned on this data"
            if evaluation.thresholds_tuned_here
            else "the model's thresholds"
        )
        print(f"Precision, recall and F1 are at IoU 0.5, with {threshold_source}.")


def _print_detection_metrics(title: str, metrics: DatasetMetrics) -> None:
    has_damage_and_assets = len({is_asset(label) for label in metrics.classes}) > 1
    metrics_by_row = [
        ("all but assets" if has_damage_and_assets else "all classes", metrics.overall),
        *metrics.groups.items(),
        *metrics.classes.items(),
    ]
    columns = ("", "boxes", "mAP@0.5", "@0.5:0.95", "precision", "recall", "F1")
    print_table(title, columns, [(label, *astuple(values)) for label, values in metrics_by_row])


def _print_classification_metrics(title: str, metrics: ClassificationMetrics) -> None:
    rows = [(label, *class_metrics.values()) for label, class_metrics in metrics.classes.items()]
    print_table(title, ("", "images", "precision", "recall", "F1"), rows)
    print(f"Accuracy {metrics.accuracy:.3f}, macro F1 {metrics.macro_f1:.3f}.\n")
