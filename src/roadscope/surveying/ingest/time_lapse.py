"""Detecting time-lapse video, and estimating its speed-up factor."""

from dataclasses import replace

import numpy as np

from roadscope.calibration.mounting import estimate_speed_ratio
from roadscope.calibration.optical_flow import (
    STATIC_FLOW_FRACTION,
    Flow,
    to_small_gray,
    track_grid,
)
from roadscope.errors import RoadscopeError
from roadscope.gps.track import Track, TrackClock
from roadscope.gps.trajectory import Trajectory
from roadscope.media.video import Video
from roadscope.surveying.ingest.clock_sync import is_time_zone_offset
from roadscope.surveying.ingest.sources import VideoInput
from roadscope.surveying.ingest.timestamps import read_camera_timestamp
from roadscope.surveying.structures.options import ClockOptions

DURATION_TOLERANCE_S = 2.0  # between a clip and a track that was logged with it
_MIN_SPEED_UP = 1.9
_MAX_SPEED_RATIO = 2.6  # a wide lens on a low car already doubles the apparent speed
_MIN_FRAME_RATE = 12  # below this, consecutive frames are far apart in real-time video too
_FRAME_PAIR_COUNT = 10
_MIN_TEXTURED_PAIRS = 3
_MIN_TEXTURED_ROAD_POINTS = 30
_ROAD_TOP_FRACTION = 0.55  # of the image height
# The fractions of points that can be tracked into the next frame, in the full image and on the
# road. Real-time video at 30 m/s has 0.38 and 0.2.
_MIN_TRACKED_FRACTIONS = (0.28, 0.13)


def resolve_speed_up(
    clips: list[VideoInput], track: Track, is_dedicated_track: bool, clock_options: ClockOptions
) -> float:
    """Return the speed-up factor of the first of `clips`, which all use `track`.

    `is_dedicated_track` is true for a sidecar and for a track that the user passed. A single
    time-lapse that starts or ends with such a track is assumed to span it. Any other time-lapse
    of unknown factor raises `RoadscopeError`.
    """
    clip, track_duration_s = clips[0], float(np.ptp(track.times_s))
    if track.speed_up != 1:
        return track.speed_up
    recorded_s = sum(item.real_duration_s for item in clips)
    if clip.speed_up != 1 or track_duration_s < _MIN_SPEED_UP * recorded_s:
        return clip.speed_up
    video, timestamp = clip.video, read_camera_timestamp(clip.video)
    clock_s = clock_options.start_utc_s or (timestamp and timestamp.clock_s)
    lags_s = clock_s - track.times_s[[0, -1]] if clock_s and track.clock != TrackClock.VIDEO else []
    is_aligned = any(is_time_zone_offset(lag_s, DURATION_TOLERANCE_S) for lag_s in lags_s)
    can_span_track = (is_aligned or not len(lags_s)) and is_dedicated_track and len(clips) == 1
    is_time_lapse = _has_large_frame_displacement(video) or (
        can_span_track and is_aligned and _is_faster_than_track(video, track)
    )
    if not is_time_lapse:
        return clip.speed_up
    if not can_span_track:
        raise RoadscopeError(
            f"Consecutive frames of {video.path} are far apart, as in a time-lapse. Pass its "
            "speed-up factor as time_lapse (--time-lapse), or 1 if it plays in real time."
        )
    # Cameras offer integer factors, and a track's duration is accurate only to a fix or two.
    rounded = round(track_duration_s / video.duration_s)
    is_integer = abs(rounded * video.duration_s - track_duration_s) <= DURATION_TOLERANCE_S
    return rounded if is_integer else track_duration_s / video.duration_s


def scale_track_to_real_time(track: Track, clips: list[VideoInput]) -> Track:
    """Return `track` in real seconds. Subtitle cues count video seconds, even in a time-lapse."""
    video_duration_s = sum(clip.video.duration_s for clip in clips)
    is_in_video_time = (
        track.clock == TrackClock.VIDEO
        and track.times_s[-1] <= video_duration_s + DURATION_TOLERANCE_S
    )
    if is_in_video_time and track.speed_up == 1:
        return replace(track, times_s=track.times_s * clips[0].speed_up)
    return track


def _has_large_frame_displacement(video: Video) -> bool:
    """Return whether few points can be tracked between frames that have enough texture."""

    def select_road_rows(flow: Flow, gray_image: np.ndarray) -> Flow:
        return flow.select_points(flow.start_points[:, 1] > _ROAD_TOP_FRACTION * len(gray_image))

    if video.frame_rate < _MIN_FRAME_RATE:
        return False
    tracked_fractions = []
    for frame_pair in video.sample_frame_pairs(_FRAME_PAIR_COUNT, evenly=True):
        first, second = map(to_small_gray, frame_pair)
        # Tracking an image onto itself selects the points that have texture.
        textured = track_grid(first, first, first.shape[1])
        tracked = track_grid(first, second, first.shape[1])
        road_magnitudes = select_road_rows(tracked, first).magnitudes
        moving_count = (road_magnitudes > STATIC_FLOW_FRACTION * max(first.shape)).sum()
        road_point_count = len(select_road_rows(textured, first).start_points)
        if road_point_count >= _MIN_TEXTURED_ROAD_POINTS:
            image_fraction = len(tracked.start_points) / len(textured.start_points)
            tracked_fractions.append((image_fraction, moving_count / road_point_count))
    return len(tracked_fractions) >= _MIN_TEXTURED_PAIRS and bool(
        (np.median(tracked_fractions, axis=0) < _MIN_TRACKED_FRACTIONS).all()
    )


def _is_faster_than_track(video: Video, track: Track) -> bool:
    """Return whether the optical flow implies a much higher speed than the start of `track`."""
    trajectory = Trajectory(track, float(track.times_s[0]), video.duration_s)
    return bool(trajectory) and estimate_speed_ratio(video, trajectory) > _MAX_SPEED_RATIO
