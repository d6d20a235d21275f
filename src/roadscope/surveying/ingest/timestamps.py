"""Reading a clip's timestamp from its container and its file name."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from roadscope.gps.track import to_epoch_s
from roadscope.media.video import Video
from roadscope.surveying.ingest.clock_sync import CameraTimestamp, is_time_zone_offset
from roadscope.surveying.structures.options import TimestampAnchor

_FILENAME_TIME = re.compile(r"(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_ T]?(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)")
_FILENAME_TOLERANCE_S = 3


def read_camera_timestamp(video: Video, speed_up: float = 1) -> CameraTimestamp | None:
    """Return the container's creation time, or else the time in the file name, or else None.

    A time in the file name is the clip's start, so it also reveals the creation time's anchor.
    """
    filename_time_s, duration_s = _parse_filename_time_s(video.path), video.duration_s * speed_up
    if video.creation_time is None:
        if filename_time_s is None:
            return None
        return CameraTimestamp(filename_time_s, duration_s, TimestampAnchor.START)
    anchor = TimestampAnchor.END if video.is_timestamp_at_end else None
    timestamp = CameraTimestamp(to_epoch_s(video.creation_time), duration_s, anchor)
    if video.creation_time.utcoffset() != timedelta(0):
        return replace(timestamp, anchor=TimestampAnchor.START, has_time_zone=True)
    if filename_time_s is None:
        return timestamp
    lags_s = {
        TimestampAnchor.START: timestamp.clock_s - filename_time_s,
        TimestampAnchor.END: timestamp.clock_s - duration_s - filename_time_s,
    }
    matching_anchors = [
        candidate
        for candidate, lag_s in lags_s.items()
        if is_time_zone_offset(lag_s, _FILENAME_TOLERANCE_S)
    ]
    if len(matching_anchors) == 1:
        return replace(timestamp, anchor=matching_anchors[0])
    return timestamp


def _parse_filename_time_s(path: Path) -> float | None:
    if match := _FILENAME_TIME.search(path.stem):
        with suppress(ValueError):
            return to_epoch_s(datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S"))
    return None
