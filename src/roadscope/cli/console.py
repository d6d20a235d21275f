"""Messages and progress bars in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from roadscope.errors import SkippedInput
from roadscope.utils.progress import ProgressBar, Reporter


class _RichProgressBar(ProgressBar):
    def __init__(self, progress: Progress, task_id: TaskID) -> None:
        self._progress = progress
        self._task_id = task_id

    def update_progress(self, completed: float, note: str = "") -> None:
        self._progress.update(self._task_id, completed=completed, note=note)


class ConsoleReporter(Reporter):
    """Writes messages to standard error, with progress bars if it is a terminal."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)

    def log_message(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    @contextmanager
    def track_progress(self, title: str, total: float) -> Iterator[ProgressBar]:
        with Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            disable=not self.console.is_terminal,
        ) as progress:
            yield _RichProgressBar(progress, progress.add_task(title, total=total, note=""))


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {label}" for label, count in counts.items()) or "none detected"


def exit_if_skipped(skipped_inputs: Sequence[SkippedInput], reporter: Reporter) -> None:
    """Log each of `skipped_inputs` with its reason, and exit with status 1 if there are any."""
    for skipped_input in skipped_inputs:
        reporter.log_message(f"Skipped {skipped_input.source}: {skipped_input.reason}")
    if skipped_inputs:
        raise typer.Exit(1)
