"""Progress reporting. The Python API prints nothing unless the caller passes a reporter."""

from collections.abc import Iterator
from contextlib import contextmanager


class ProgressBar:
    def update_progress(self, completed: float, note: str = "") -> None:
        """Set the progress to `completed`, in the units of the bar's total."""


class Reporter:
    """A reporter that discards everything. Subclass it to show messages and progress."""

    def log_message(self, message: str) -> None:
        """Show `message`, which is plain text without markup."""

    @contextmanager
    def track_progress(self, title: str, total: float) -> Iterator[ProgressBar]:
        yield ProgressBar()


SILENT_REPORTER = Reporter()
