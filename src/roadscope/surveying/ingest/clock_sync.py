"""Synchronizing a camera's clock with a GPS track.

Cameras often store local time as if it were UTC, and some store the time at the end of the clip.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from roadscope.errors import RoadscopeError
from roadscope.gps.track import DAY_S, Track, TrackClock, compute_distances_m
from roadscope.surveying.structures.options import ClockOptions, TimestampAnchor

_FRACTIONAL_ZONES_H = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_ZONE_STEP_S = 900  # every time zone is a multiple of 15 minutes from UTC
_LOGGER_OFF_GAP_S = 600  # a longer gap between fixes does not count as logged time
_MAX_SOLAR_OFFSET_H = 3.5  # no civil time zone differs more from solar time
_MAX_TRACK_EXCESS_S = 300  # a track that exceeds the recording by less cannot overlap by accident
_MIN_OVERLAP_FRACTION = 0.5  # of the largest possible overlap
_TIED_OVERLAP_FRACTION = 0.9  # of the best hypothesis's overlap
_MIN_SPEED_SAMPLES = 8
_MIN_GPS_SPEED_STD_M_S = 0.5
_MIN_FLOW_SPEED_VARIATION = 0.15  # standard deviation over mean
_MIN_SPEED_CORRELATION = 0.7
_MIN_CORRELATION_MARGIN = 0.25  # over the second best hypothesis


@dataclass(frozen=True)
class CameraTimestamp:
    """The time of one clip or photo on the camera's clock."""

    clock_s: float
    duration_s: float = 0.0
    anchor: TimestampAnchor | None = None  # None if the file does not indicate it
    has_time_zone: bool = False  # if so, `clock_s` is in UTC

    @property
    def likely_start_s(self) -> float:
        return self.clock_s - (self.duration_s if self.anchor == TimestampAnchor.END else 0)


class ClockHypothesis(NamedTuple):
    """One interpretation of the camera's timestamps."""

    utc_offset_h: float
    anchor: TimestampAnchor

    def compute_start_s(self, timestamp: CameraTimestamp, track: Track) -> float:
        """Return the time of the recording's first frame on the clock of `track`."""
        start_s = timestamp.clock_s - (0 if timestamp.has_time_zone else 3600 * self.utc_offset_h)
        if (timestamp.anchor or self.anchor) == TimestampAnchor.END:
            start_s -= timestamp.duration_s
        if track.clock == TrackClock.TIME_OF_DAY:
            start_s -= round((start_s - track.times_s.mean()) / DAY_S) * DAY_S
        return start_s


class FlowSpeeds(NamedTuple):
    """Samples of the optical flow magnitude in one clip, which is proportional to the speed."""

    times_s: np.ndarray  # (N,) real seconds since the first frame
    speeds: np.ndarray  # (N,) image widths per frame


def resolve_clock_offset(
    timestamps: Sequence[CameraTimestamp],
    track: Track,
    clock_options: ClockOptions,
    measure_flow_speeds: Callable[[], list[FlowSpeeds]] | None = None,
) -> ClockHypothesis:
    """Return the hypothesis under which the recordings overlap `track`.

    `measure_flow_speeds` returns one item per timestamp, and is called only to break a tie.
    Raises `RoadscopeError` if no hypothesis fits, or if several do.
    """
    hypotheses = _find_fitting_hypotheses(timestamps, track, clock_options)
    if (
        len(hypotheses) > 1
        and measure_flow_speeds
        and (selected := _select_by_speed(hypotheses, timestamps, track, measure_flow_speeds()))
    ):
        return selected
    # Without evidence to the contrary, a timestamp is the start, as MP4 defines it.
    hypotheses = [item for item in hypotheses if item.anchor == TimestampAnchor.START] or hypotheses
    offsets_h = sorted({hypothesis.utc_offset_h for hypothesis in hypotheses})
    if len(offsets_h) > 1:
        raise RoadscopeError(
            "The recording fits the GPS track in several time zones.\n"
            f"{_format_time_ranges(timestamps, track)}"
            "Pass the hours that the camera's clock is ahead of UTC as utc_offset (--utc-offset): "
            f"{', '.join(f'{offset_h:g}' for offset_h in offsets_h)} would fit."
        )
    if clock_options.utc_offset is None and _is_implausible_offset(offsets_h[0], timestamps, track):
        raise RoadscopeError(
            "The recording overlaps the GPS track only if the camera's clock is at "
            f"UTC{offsets_h[0]:+g}, which is not the local time zone.\n"
            f"{_format_time_ranges(timestamps, track)}"
            f"If the track is of this drive, pass utc_offset={offsets_h[0]:g} "
            f"(--utc-offset {offsets_h[0]:g})."
        )
    return hypotheses[0]


def is_time_zone_offset(lag_s: float, tolerance_s: float) -> bool:
    """Return whether two clocks that differ by `lag_s` can both be right in their time zones."""
    return (lag_s + tolerance_s) % _ZONE_STEP_S <= 2 * tolerance_s


def _find_fitting_hypotheses(
    timestamps: Sequence[CameraTimestamp], track: Track, clock_options: ClockOptions
) -> list[ClockHypothesis]:
    """Return the hypotheses that tie for the longest overlap, or raise if that is too short."""
    anchors = [clock_options.clock_marks] if clock_options.clock_marks else list(TimestampAnchor)
    if all(timestamp.anchor or not timestamp.duration_s for timestamp in timestamps):
        anchors = [TimestampAnchor.START]
    hypotheses = [
        ClockHypothesis(offset_h, anchor)
        for offset_h in _list_utc_offsets_h(timestamps, track, clock_options)
        for anchor in anchors
    ]
    overlaps_s = {item: _compute_overlap_s(item, timestamps, track) for item in hypotheses}
    best_overlap_s = max(overlaps_s.values())
    recorded_s = sum(timestamp.duration_s or 1 for timestamp in timestamps)
    possible_overlap_s = min(recorded_s, max(np.ptp(track.times_s), 1))
    is_offset_known = len(hypotheses) == 1 or clock_options.utc_offset is not None
    if best_overlap_s <= (0 if is_offset_known else _MIN_OVERLAP_FRACTION * possible_overlap_s):
        raise RoadscopeError(
            "The recording does not overlap the GPS track in any time zone.\n"
            f"{_format_time_ranges(timestamps, track)}"
            "If the camera's clock was wrong, pass the true time as video_start (--video-start). "
            "If the track's times are local, add their time zone to them."
        )
    min_overlap_s = _TIED_OVERLAP_FRACTION * best_overlap_s
    return [hypothesis for hypothesis in hypotheses if overlaps_s[hypothesis] >= min_overlap_s]


def _compute_solar_offset_h(track: Track) -> float:
    return float(track.lon_lat[0, 0] / 15)


def _is_implausible_offset(
    offset_h: float, timestamps: Sequence[CameraTimestamp], track: Track
) -> bool:
    """Return whether `offset_h` is far from local time and may fit only by accident.

    For most clips, some distant time zone overlaps any long track of the day before or after.
    """
    from_solar_time_h = abs((offset_h - _compute_solar_offset_h(track) + 12) % 24 - 12)
    first_s, last_s = _get_camera_time_range_s(timestamps)
    is_track_longer = np.ptp(track.times_s) > last_s - first_s + _MAX_TRACK_EXCESS_S
    return bool(offset_h and from_solar_time_h > _MAX_SOLAR_OFFSET_H and is_track_longer)


def _list_utc_offsets_h(
    timestamps: Sequence[CameraTimestamp], track: Track, clock_options: ClockOptions
) -> list[float]:
    if clock_options.utc_offset is not None:
        return [clock_options.utc_offset]
    if all(timestamp.has_time_zone for timestamp in timestamps):
        return [0]
    solar_h = _compute_solar_offset_h(track)
    nearby_zones_h = (zone_h for zone_h in _FRACTIONAL_ZONES_H if abs(zone_h - solar_h) < 2)
    offsets_h = [*range(-12, 15), *nearby_zones_h]
    if track.clock == TrackClock.TIME_OF_DAY:  # without a date, offsets 24 h apart are equivalent
        return [offset_h for offset_h in offsets_h if -12 <= offset_h - solar_h < 12]
    return offsets_h


def _compute_overlap_s(
    hypothesis: ClockHypothesis, timestamps: Sequence[CameraTimestamp], track: Track
) -> float:
    """Return the recorded time during which the logger was on. A photo counts as 1 s."""
    starts_s = np.array([hypothesis.compute_start_s(timestamp, track) for timestamp in timestamps])
    ends_s = starts_s + [timestamp.duration_s or 1 for timestamp in timestamps]
    intervals_s = np.diff(track.times_s)
    logged_s = np.r_[0, np.cumsum(intervals_s * (intervals_s < _LOGGER_OFF_GAP_S))]
    logged_at_start_s = np.interp(starts_s, track.times_s, logged_s)
    return float((np.interp(ends_s, track.times_s, logged_s) - logged_at_start_s).sum())


def _select_by_speed(
    hypotheses: list[ClockHypothesis],
    timestamps: Sequence[CameraTimestamp],
    track: Track,
    clip_speeds: list[FlowSpeeds],
) -> ClockHypothesis | None:
    """Return the hypothesis under which flow and GPS speed correlate best, if it clearly wins."""
    midpoints_s = (track.times_s[1:] + track.times_s[:-1]) / 2
    distances_m = compute_distances_m(track.lon_lat[:-1], track.lon_lat[1:])
    track_speeds_m_s = distances_m / np.diff(track.times_s)
    flow_speeds = np.concatenate([samples.speeds for samples in clip_speeds])

    def compute_correlation(hypothesis: ClockHypothesis) -> float:
        times_s = [
            hypothesis.compute_start_s(timestamp, track) + samples.times_s
            for timestamp, samples in zip(timestamps, clip_speeds, strict=True)
        ]
        gps_speeds_m_s = np.interp(np.concatenate(times_s), midpoints_s, track_speeds_m_s)
        if (
            len(flow_speeds) < _MIN_SPEED_SAMPLES
            or gps_speeds_m_s.std() < _MIN_GPS_SPEED_STD_M_S
            or flow_speeds.std() < _MIN_FLOW_SPEED_VARIATION * flow_speeds.mean() + 1e-9
        ):
            return 0.0
        return float(np.corrcoef(flow_speeds, gps_speeds_m_s)[0, 1])

    ranking = sorted(((compute_correlation(item), item) for item in hypotheses), reverse=True)
    (best, hypothesis), (second_best, _), *_ = ranking
    is_clear = best > _MIN_SPEED_CORRELATION and best - second_best > _MIN_CORRELATION_MARGIN
    return hypothesis if is_clear else None


def _get_camera_time_range_s(timestamps: Sequence[CameraTimestamp]) -> tuple[float, float]:
    return (
        min(timestamp.clock_s for timestamp in timestamps),
        max(timestamp.clock_s + timestamp.duration_s for timestamp in timestamps),
    )


def _format_time_ranges(timestamps: Sequence[CameraTimestamp], track: Track) -> str:
    def format_range(first_s: float, last_s: float, has_date: bool = True) -> str:
        pattern = "%Y-%m-%d %H:%M:%S" if has_date else "%H:%M:%S"
        return " to ".join(
            datetime.fromtimestamp(time_s, UTC).strftime(pattern) for time_s in (first_s, last_s)
        )

    camera_range = format_range(*_get_camera_time_range_s(timestamps))
    gps_range = format_range(track.times_s[0], track.times_s[-1], track.clock == TrackClock.UTC)
    return f"  Camera's clock: {camera_range}\n  GPS track, UTC: {gps_range}\n"
