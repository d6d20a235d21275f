"""The `review` command, which serves the review page on the loopback interface."""

import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from werkzeug.serving import WSGIRequestHandler, make_server

from roadscope.errors import RoadscopeError
from roadscope.reviewing.app import create_app
from roadscope.reviewing.endpoints import ReviewApi
from roadscope.surveying.storage.store import require_geopackage
from roadscope.utils.files import PathLike, lock_directory
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_HOST = "127.0.0.1"
_SHUTDOWN_POLL_INTERVAL_S = 0.1


def review(
    survey: PathLike,
    *,
    port: int = 0,
    browser: bool = True,
    sources: PathLike | None = None,
    reporter: Reporter = SILENT_REPORTER,
) -> None:
    """Serve the survey directory `survey` for review until a keyboard interrupt.

    With `port` 0, a free port is chosen. `browser` opens the page in the default browser.
    `sources` is a directory to search for recordings that have moved.
    """
    with serve_review(survey, port, sources) as url, suppress(KeyboardInterrupt):
        reporter.log_message(
            f"Reviewing at {url} (Ctrl+C stops the server; each decision is saved immediately)."
        )
        if browser:
            webbrowser.open(url)
        while not threading.Event().wait(1):  # without a timeout, Windows ignores Ctrl+C
            pass


@contextmanager
def serve_review(
    survey_directory: PathLike, port: int = 0, sources: PathLike | None = None
) -> Iterator[str]:
    """Serve on a background thread, and yield the page's URL. See `review` for the parameters."""
    directory = Path(survey_directory)
    require_geopackage(directory)
    with (
        lock_directory(directory),
        _bind_socket(port) as listener,
        closing(ReviewApi(directory, Path(sources) if sources else None)) as api,
    ):
        _, bound_port = listener.getsockname()
        server = make_server(
            _HOST,
            bound_port,
            create_app(api, bound_port),
            threaded=True,
            request_handler=_QuietRequestHandler,
            fd=listener.fileno(),
        )
        thread = threading.Thread(
            target=server.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL_S,), daemon=True
        )
        thread.start()
        try:
            yield f"http://{_HOST}:{bound_port}/"
        finally:
            server.shutdown()
            thread.join()
    api.check_reports_written()


def _bind_socket(port: int) -> socket.socket:
    """Return a listening socket. Werkzeug's own binding exits the process if `port` is in use."""
    if not 0 <= port <= 65535:
        raise RoadscopeError(f"port must be in [0, 65535], got {port}.")
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise RoadscopeError(f"Port {port} cannot be used: {error}.") from None


class _QuietRequestHandler(WSGIRequestHandler):
    timeout = 30
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: Any) -> None:
        """Discard the access log, which would flood the console."""
