"""A study's results: one record for each run, and their summary with significance tests."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev

from matplotlib.figure import Figure

from roadscope.evaluation.plots import escape_text
from roadscope.utils.files import write_atomically

_COST_FORMATS = {
    "parameters": "{:,.0f}",
    "gflops": "{:.2f}",
    "latency_ms": "{:.1f}",
    "train_minutes": "{:.1f}",
}
_T_QUANTILE = 0.975  # a two-sided test at 95%


@dataclass(frozen=True)
class RowResult:
    row: str
    seed: int
    scores: dict[str, float | None]  # by column
    costs: dict[str, float] = field(default_factory=dict)  # by column


def write_results_csv(path: Path, results: list[RowResult]) -> None:
    rows = [{"row": r.row, "seed": r.seed} | r.scores | r.costs for r in results]
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        for row in rows:
            writer.writerow({k: round(v, 4) if isinstance(v, float) else v for k, v in row.items()})


class StudySummary:
    """Statistics over the seeds of each row, for those of `columns` that have a value.

    The first row is the baseline.
    """

    def __init__(self, results: list[RowResult], columns: list[str]) -> None:
        # By row and then column, with one value for each seed.
        self._values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in results:
            for column, value in (result.scores | result.costs).items():
                self._values[result.row][column] += [] if value is None else [value]
        self.rows = list(self._values)
        self.columns = self._select_populated_columns(columns)

    def _select_populated_columns(self, columns: Iterable[str]) -> list[str]:
        return [name for name in columns if any(self._values[row][name] for row in self.rows)]

    def compute_mean(self, row: str, column: str) -> float:
        return fmean(self._values[row][column] or [math.nan])

    def compute_margin(self, column: str, first_row: str, second_row: str) -> float | None:
        """Return the least significant difference between the means of two rows, at 95%.

        The variance is pooled over all rows with several seeds. Without any, None is returned.
        """
        from scipy.stats import t  # slow to import

        repeats = [values for row in self.rows if len(values := self._values[row][column]) > 1]
        degrees_of_freedom = sum(len(values) - 1 for values in repeats)
        if not degrees_of_freedom:
            return None
        squared_error = sum(stdev(values) ** 2 * (len(values) - 1) for values in repeats)
        inverse_counts = sum(1 / len(self._values[row][column]) for row in (first_row, second_row))
        standard_error = math.sqrt(squared_error / degrees_of_freedom * inverse_counts)
        return float(t.ppf(_T_QUANTILE, degrees_of_freedom)) * standard_error

    def format_table(self) -> list[list[str]]:
        """Return a header and the rows. A score is its mean ± standard deviation over the seeds."""
        cost_columns = self._select_populated_columns(_COST_FORMATS)
        table = [["", *self.columns, *cost_columns]]
        for row in self.rows:
            values = self._values[row]
            scores = [_format_mean_and_std(values[column]) for column in self.columns]
            costs = [
                _COST_FORMATS[column].format(fmean(values[column])) if values[column] else ""
                for column in cost_columns
            ]
            table.append([row, *scores, *costs])
        return table

    def describe_differences(self, column: str) -> str:
        """Return a sentence that lists the rows that differ significantly from the baseline."""
        baseline, *other_rows = [row for row in self.rows if self._values[row][column]]
        if self.compute_margin(column, baseline, baseline) is None:
            return (
                "No row was repeated, so no difference can be tested for significance. Pass seeds "
                "(--seeds) above 1."
            )
        margins = {row: self.compute_margin(column, baseline, row) or 0 for row in other_rows}
        baseline_mean = self.compute_mean(baseline, column)
        significant_rows = [
            f"{row} ({difference:+.3f})"
            for row, margin in margins.items()
            if abs(difference := self.compute_mean(row, column) - baseline_mean) > margin
        ]
        return (
            f"In {column}, these rows differ significantly from {baseline} (at 95%, with a margin "
            f"of up to {max(margins.values(), default=0):.3f}): "
            f"{'; '.join(significant_rows) or 'none'}."
        )

    def save_plot(self, path: Path, title: str) -> None:
        columns = self.columns or ["latency_ms"]
        figure = Figure(
            figsize=(3 + 3.2 * len(columns), 1.4 + 0.36 * len(self.rows)), layout="constrained"
        )
        all_axes = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for axes, column in zip(all_axes, columns, strict=True):
            means = [self.compute_mean(row, column) for row in self.rows]
            bars = axes.barh(range(len(means)), means, color="#9dc3e6")
            axes.bar_label(bars, fmt="%.3f", label_type="center", fontsize="small")
            for index, row in enumerate(self.rows):
                values = self._values[row][column]
                axes.plot(values, [index] * len(values), "|", color="#1c2430", markersize=9)
            axes.set(xlabel=escape_text(column), ylim=(len(means) - 0.5, -0.5))
            axes.set_yticks(range(len(means)), [escape_text(row) for row in self.rows])
            axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(f"{title}: a bar for each row's mean, and a tick for each run")
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=100)


def _format_mean_and_std(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else ""
    return f"{fmean(values):.3f} ± {stdev(values):.3f}"
