"""Rewriting the tables and the HTML report on a background thread during a review."""

import threading
from collections.abc import Callable
from pathlib import Path

from roadscope.errors import RoadscopeError
from roadscope.surveying.reports.writer import write_reports
from roadscope.surveying.storage.store import SurveyFile

_RETRY_INTERVAL_S = 2.0


class BackgroundReportWriter:
    """Writes the reports of `create_snapshot()` after each request, and retries after a failure.

    It also writes once at the start, because a crash may have left the reports out of date.
    `error_message` describes the current failure, such as a table that a spreadsheet has locked.
    """

    def __init__(self, survey_directory: Path, create_snapshot: Callable[[], SurveyFile]) -> None:
        self._survey_directory, self._create_snapshot = survey_directory, create_snapshot
        self._write_requested, self._is_closing = threading.Event(), False
        self.error_message: str | None = None
        self.request_write()
        self._thread = threading.Thread(target=self._run_write_loop, daemon=True)
        self._thread.start()

    def request_write(self) -> None:
        self._write_requested.set()

    def close(self) -> None:
        """Write the reports a final time, and wait for the thread to exit."""
        self._is_closing = True
        self.request_write()
        self._thread.join()

    def _run_write_loop(self) -> None:
        is_final_write = False
        while not is_final_write:
            self._write_requested.wait(_RETRY_INTERVAL_S if self.error_message else None)
            self._write_requested.clear()
            is_final_write = self._is_closing
            try:
                write_reports(self._survey_directory, self._create_snapshot())
                self.error_message = None
            except (RoadscopeError, OSError) as error:
                self.error_message = (
                    f"The decisions are saved, but the tables are not up to date: {error}"
                )
