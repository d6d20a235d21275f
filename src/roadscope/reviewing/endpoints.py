"""The operations behind the review page's requests. A frame is addressed by its global index."""

import threading
from pathlib import Path
from typing import Any

from roadscope.boxes import Box
from roadscope.config import Settings
from roadscope.errors import RoadscopeError
from roadscope.labels import get_label_color
from roadscope.media.export import encode_jpeg
from roadscope.reviewing.background_writer import BackgroundReportWriter
from roadscope.reviewing.session import ReviewChange, ReviewSession
from roadscope.surveying.reports.html_report import build_map_data, render_page
from roadscope.surveying.schema.columns import create_row_getter, get_column_names
from roadscope.surveying.storage.store import SurveyFile
from roadscope.surveying.structures.decisions import Verdict
from roadscope.surveying.structures.evidence import TrackedDefect
from roadscope.surveying.structures.observations import FrameKey
from roadscope.surveying.structures.records import Defect, Segment

_MAX_FRAME_SIZE_PX = 2560
_FRAME_JPEG_QUALITY = 90
_DEFECT_COLUMNS = (
    *("id", "label", "score", "review", "lat", "lon"),
    *("length_m", "width_m", "road_id", "chainage_m", "sightings"),
)
_get_defect_row = create_row_getter(Defect, _DEFECT_COLUMNS)


class DecisionRequest(Settings):
    """The JSON body of `POST /decide`. `frame` is a frame index, and `defect` a defect id."""

    frame: int
    verdict: Verdict
    defect: str | None = None
    label: str | None = None
    box: Box | None = None


class ReviewApi:
    """A thread-safe wrapper of `ReviewSession`. Frames are decoded without holding the lock."""

    def __init__(self, survey_directory: Path, search_directory: Path | None) -> None:
        self._session = ReviewSession(survey_directory, search_directory)
        self._state, self._lock = self._session.state, threading.Lock()
        self._report_writer = BackgroundReportWriter(survey_directory, self._create_snapshot)

    def close(self) -> None:
        self._report_writer.close()
        with self._lock:
            self._session.close()

    def check_reports_written(self) -> None:
        """Raise `RoadscopeError` if the last attempt to write the tables and the report failed."""
        if self._report_writer.error_message:
            raise RoadscopeError(self._report_writer.error_message)

    def render_review_page(self) -> str:
        with self._lock:
            survey = self._session.create_snapshot().survey
            tracked_defects = list(self._state.tracked_defects.values())
            rows = list(map(self._serialize_defect, tracked_defects))
        labels = dict.fromkeys([*self._session.labels, *(t.defect.label for t in tracked_defects)])
        data = build_map_data(survey) | {
            "defects": {"columns": [*_DEFECT_COLUMNS, "frame", "in_asset_queue"], "rows": rows},
            "labels": [(label, f"rgb{get_label_color(label)}") for label in labels],
            "frameCount": len(self._state.frame_keys),
        }
        survey_name = self._session.paths.directory.resolve().name
        return render_page("review.html", __package__, data=data, survey_name=survey_name)

    def get_frame_info(self, frame_index: int) -> dict[str, Any]:
        """Return the source, time, size and boxes of a frame, and whether it has been checked."""
        source, time_s = frame_key = self._get_frame_key(frame_index)
        with self._lock:
            is_checked = any(
                decision.verdict == Verdict.CHECKED and decision.frame_key == frame_key
                for decision in self._state.decisions
            )
            boxes = [
                {"id": tracked.defect.id, "box": observation.box}
                for tracked, observation in self._state.list_observations(frame_key)
            ]
        return {
            "index": frame_index,
            "source": source,
            "time_s": time_s,
            "size": self._state.evidence.get_posed_frame(frame_key).camera.size,
            "boxes": boxes,
            "checked": is_checked,
        }

    def read_frame_jpeg(self, frame_index: int) -> bytes:
        frame_key = self._get_frame_key(frame_index)
        pixels = self._session.source_resolver.read_frame(frame_key, _MAX_FRAME_SIZE_PX)
        return encode_jpeg(pixels, quality=_FRAME_JPEG_QUALITY)

    def read_crop_jpeg(self, defect_id: str) -> bytes:
        """Return the crop of `defect_id`. A stored path outside `photos/` is treated as missing."""
        tracked = self._state.tracked_defects.get(defect_id)
        paths = self._session.paths
        path = (paths.directory / ((tracked and tracked.defect.photo) or "")).resolve()
        crops_directory = paths.directory.resolve() / paths.crops_directory.name
        if path.parent != crops_directory or not path.is_file():
            raise RoadscopeError(f"Defect {defect_id!r} has no photo.")
        return path.read_bytes()

    def record_decision(self, request: DecisionRequest) -> dict[str, Any]:
        frame_key = self._get_frame_key(request.frame)
        with self._lock:
            change = self._session.record_decision(
                frame_key, request.verdict, request.defect, request.label, request.box
            )
            self._report_writer.request_write()
            return self._serialize_change(change)

    def undo_last_step(self) -> dict[str, Any]:
        with self._lock:
            change = self._session.undo_last_step()
            self._report_writer.request_write()
            return self._serialize_change(change)

    def _create_snapshot(self) -> SurveyFile:
        with self._lock:
            return self._session.create_snapshot()

    def _get_frame_key(self, frame_index: int) -> FrameKey:
        frame_count = len(self._state.frame_keys)
        if not 0 <= frame_index < frame_count:
            raise RoadscopeError(f"frame must be in [0, {frame_count}), got {frame_index}.")
        return self._state.frame_keys[frame_index]

    def _serialize_defect(self, tracked: TrackedDefect) -> list[Any]:
        defect = tracked.defect
        frame_index = self._state.global_frame_indices.get(defect.frame_key, 0)
        return [*_get_defect_row(defect), frame_index, self._state.is_in_asset_queue(tracked)]

    def _serialize_change(self, change: ReviewChange) -> dict[str, Any]:
        return {
            "frame": self._state.global_frame_indices.get(change.frame_key, 0),
            "defects": [
                (defect_id, tracked and self._serialize_defect(tracked))
                for defect_id, tracked in change.tracked_defects.items()
            ],
            "segments": [
                dict(zip(get_column_names(Segment), row, strict=True))
                for row in map(create_row_getter(Segment), change.segments)
            ],
            "error_message": self._report_writer.error_message,
        }
