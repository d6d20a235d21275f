"""The vehicle's smoothed position, bearing and speed at any time in a clip."""

import hashlib
from typing import NamedTuple

import numpy as np

from roadscope.geometry.local_projection import LocalProjection
from roadscope.gps.track import Track

_SAMPLE_RATE_HZ = 10
_CLIP_MARGIN_S = 15
_MIN_SECTION_DURATION_S = 0.5
_MAX_EXTRAPOLATION_S = 1.0  # beyond the first and last fix of a section
_MAX_CUBIC_INTERVAL_S = 3.0  # fixes that are further apart are interpolated linearly
_MIN_SPEED_M_S = 0.8
_SPEED_ROW = 3  # in `_Section.states`


class Position(NamedTuple):
    lon: float
    lat: float
    bearing_rad: float  # clockwise from north
    speed_m_s: float  # 0 if the motion does not exceed the receiver's noise


class _Section(NamedTuple):
    """A part of a trajectory without gaps, resampled at a constant rate."""

    times_s: np.ndarray  # (N,)
    states: np.ndarray  # (4, N): east, north, bearing and speed


class Trajectory:
    """A `track` that is smoothed over one clip, which starts at `start_s` on the track's clock.

    Times and speeds are in video time from the first frame. One second of video time is
    `speed_up` real seconds.
    """

    def __init__(
        self, track: Track, start_s: float, duration_s: float, speed_up: float = 1
    ) -> None:
        self._sections: list[_Section] = []
        self._duration_s, self._extrapolation_s = duration_s, _MAX_EXTRAPOLATION_S / speed_up
        track_times_s = track.times_s - start_s
        self._projection = LocalProjection(track.lon_lat[np.abs(track_times_s).argmin()])
        for fix_slice in track.split_at_gaps():
            times_s = track_times_s[fix_slice]
            from_s = max(times_s[0], -_CLIP_MARGIN_S)
            to_s = min(times_s[-1], duration_s * speed_up + _CLIP_MARGIN_S)
            if to_s - from_s >= _MIN_SECTION_DURATION_S:
                window = slice(
                    max(times_s.searchsorted(from_s) - 1, 0), times_s.searchsorted(to_s) + 1
                )
                points = self._projection.project(track.lon_lat[fix_slice][window])
                grid_s, states = _smooth_fixes(times_s[window], points, from_s, to_s)
                self._sections.append(
                    _Section(grid_s / speed_up, states * [[1], [1], [1], [speed_up]])
                )

    def __bool__(self) -> bool:
        """Return whether any time in the clip has a position."""
        return any(grid_s[0] < self._duration_s and grid_s[-1] > 0 for grid_s, _ in self._sections)

    def get_position(self, time_s: float) -> Position | None:
        """Return the position at `time_s`, or None in a gap or outside the track."""
        for grid_s, states in self._sections:
            if grid_s[0] - self._extrapolation_s <= time_s <= grid_s[-1] + self._extrapolation_s:
                east, north, bearing, speed = (np.interp(time_s, grid_s, row) for row in states)
                offset_m = speed * (time_s - min(max(time_s, grid_s[0]), grid_s[-1]))
                point = (east + offset_m * np.sin(bearing), north + offset_m * np.cos(bearing))
                lon, lat = self._projection.unproject(point).tolist()
                return Position(lon, lat, float(bearing), float(speed))
        return None

    def is_step_within(self, interval_s: float, distance_m: float) -> bool:
        """Return whether the vehicle never moves more than `distance_m` in `interval_s`.

        The result is False if any part of the clip has no position.
        """
        return any(
            grid_s[0] <= self._extrapolation_s
            and grid_s[-1] >= self._duration_s - self._extrapolation_s
            and states[_SPEED_ROW].max() * interval_s <= distance_m
            for grid_s, states in self._sections
        )

    def find_stops_s(self) -> list[tuple[float, float]]:
        """Return the start and end time of each standstill."""
        stops_s = []
        for grid_s, states in self._sections:
            changes = np.flatnonzero(np.diff(states[_SPEED_ROW] == 0, prepend=False, append=False))
            stops_s += [(grid_s[start], grid_s[end - 1]) for start, end in changes.reshape(-1, 2)]
        return stops_s

    def compute_fingerprint(self) -> bytes:
        """Return a hash of the rounded trajectory, for use in cache keys."""
        arrays = [self._projection.unproject((0, 0)).round(7)]
        arrays += [np.round([grid_s, *states], 2) for grid_s, states in self._sections]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _smooth_fixes(times_s: np.ndarray, points: np.ndarray, from_s: float, to_s: float) -> _Section:
    """Resample (N, 2) `points` from `from_s` to `to_s`, and apply a Savitzky-Golay filter.

    The filter fits a quadratic over a window whose length grows with the receiver's noise.
    """
    grid_s = np.linspace(from_s, to_s, round((to_s - from_s) * _SAMPLE_RATE_HZ) + 1)
    path = _interpolate_cubic(times_s, points, grid_s).T
    # A vehicle's jerk is near zero, so the third difference measures the noise.
    jerks = np.diff(path[:, ::_SAMPLE_RATE_HZ], 3)
    noise_m = float(np.median(np.abs(jerks))) / 3 if jerks.size else 0.0
    half_window_s = np.clip(1.2 + 3.5 * noise_m, 1.2, 6)
    half_window = min(round(half_window_s * _SAMPLE_RATE_HZ), (len(grid_s) - 1) // 2)
    offsets_s = np.arange(-half_window, half_window + 1) * (grid_s[1] - grid_s[0])
    windows = np.lib.stride_tricks.sliding_window_view(path, len(offsets_s), axis=1)
    coefficients = windows @ np.linalg.pinv(np.vander(offsets_s, 3, increasing=True)).T
    # Samples near the ends use the polynomial of the first or the last window.
    centers = np.arange(len(grid_s)).clip(half_window, len(grid_s) - 1 - half_window)
    constant, linear, quadratic = np.moveaxis(coefficients[:, centers - half_window], -1, 0)
    delta_s = grid_s - grid_s[centers]
    position = constant + linear * delta_s + quadratic * delta_s**2
    velocity = linear + 2 * quadratic * delta_s
    speed = np.hypot(*velocity)
    is_moving = speed > _MIN_SPEED_M_S + 0.5 * noise_m
    bearing = np.zeros(len(grid_s))
    if is_moving.any():
        moving_bearings = np.unwrap(np.arctan2(*velocity[:, is_moving]))
        bearing = np.interp(grid_s, grid_s[is_moving], moving_bearings)
    return _Section(grid_s, np.array([*position, bearing, speed * is_moving]))


def _interpolate_cubic(times_s: np.ndarray, points: np.ndarray, grid_s: np.ndarray) -> np.ndarray:
    """Return the (M, 2) cubic Hermite interpolation of (N, 2) `points` at the (M,) times `grid_s`.

    Linear interpolation would cut corners and lag during braking.
    """
    velocities = np.gradient(points, times_s, axis=0)
    indices = (times_s.searchsorted(grid_s) - 1).clip(0, len(times_s) - 2)
    intervals_s = np.diff(times_s)[indices, None]
    fraction = (grid_s - times_s[indices])[:, None] / intervals_s
    chords = np.diff(points, axis=0)[indices]
    start_term = velocities[indices] * intervals_s - chords
    end_term = velocities[indices + 1] * intervals_s - chords
    correction = fraction * (1 - fraction) * ((1 - fraction) * start_term - fraction * end_term)
    return points[indices] + fraction * chords + correction * (intervals_s <= _MAX_CUBIC_INTERVAL_S)
