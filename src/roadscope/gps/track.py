"""A GPS track: fixes in time order, without outliers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from pyproj import Geod

from roadscope.errors import UnreadableInputError

DAY_S = 86_400
MAX_SPEED_M_S = 70.0
_JITTER_M = 15.0
_MAX_TIME_S = 1e10
_MIN_TIME_LAPSE_FACTOR = 1.5
_MIN_DISTINCT_POSITIONS = 10  # for a chain of fixes to be kept although it is unreachable
_GAP_THRESHOLD_BOUNDS_S = (5.0, 30.0)
_WGS84 = Geod(ellps="WGS84")


class TrackClock(StrEnum):
    """The reference point of a track's times."""

    UTC = "utc"  # the Unix epoch
    VIDEO = "video"  # the first frame of the track's video
    TIME_OF_DAY = "time of day"  # midnight of an unknown date


class Fix(NamedTuple):
    time_s: float
    lon: float
    lat: float


def to_epoch_s(timestamp: datetime) -> float:
    """Return `timestamp` as Unix time. A naive value is interpreted as UTC."""
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)).timestamp()


def unwrap_midnight(fixes: list[Fix]) -> list[Fix]:
    """Add days to the times of day in `fixes`, so that each is within 12 hours of the previous."""
    unwrapped = fixes[:1]
    for fix in fixes[1:]:
        day_count = round((unwrapped[-1].time_s - fix.time_s) / DAY_S)
        unwrapped.append(fix._replace(time_s=fix.time_s + day_count * DAY_S))
    return unwrapped


def compute_distances_m(lon_lat1: np.ndarray, lon_lat2: np.ndarray) -> np.ndarray:
    """Return the (N,) geodesic distances between the rows of two (N, 2) arrays."""
    return np.asarray(_WGS84.inv(*lon_lat1.T.tolist(), *lon_lat2.T.tolist())[2])


def is_valid_position(lon: float, lat: float) -> bool:
    """Return whether the position is in range and is not (0, 0), which indicates no GPS lock."""
    return abs(lat) <= 90 and abs(lon) <= 180 and abs(lat) + abs(lon) > 1e-3


@dataclass(frozen=True)
class Track:
    times_s: np.ndarray  # (N,), strictly increasing
    lon_lat: np.ndarray  # (N, 2), in degrees
    clock: TrackClock = TrackClock.UTC
    dropped_count: int = 0  # of invalid and implausible fixes
    video_start_utc_s: float | None = None  # for the video clock, if the fixes also have UTC times
    speed_up: float = 1.0  # the video's time-lapse factor, according to those UTC times

    @classmethod
    def from_fixes(
        cls,
        fixes: Iterable[Fix],
        clock: TrackClock = TrackClock.UTC,
        video_start_utc_s: float | None = None,
    ) -> Track:
        """Sort `fixes` by time, and remove duplicates, invalid values and implausible jumps."""
        all_fixes = list(fixes)
        valid_fixes = [
            fix
            for fix in all_fixes
            if is_valid_position(fix.lon, fix.lat) and abs(fix.time_s) < _MAX_TIME_S
        ]
        rows = np.array(valid_fixes, float).reshape(-1, 3)
        rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
        times_s, lon_lat = rows[:, 0], rows[:, 1:]
        inliers = _select_plausible_fixes(times_s, lon_lat) if len(rows) else []
        if len(inliers) < 2:
            raise UnreadableInputError("it has fewer than two GPS fixes with a time and a position")
        dropped_count = len(all_fixes) - len(valid_fixes) + len(rows) - len(inliers)
        return cls(times_s[inliers], lon_lat[inliers], clock, dropped_count, video_start_utc_s)

    @classmethod
    def from_video(cls, fixes: Iterable[Fix], sync_points: Sequence[tuple[float, float]]) -> Track:
        """Build a track, in real seconds from the first frame, from `fixes` in video time.

        `sync_points` holds (video time, UTC time) pairs, which give the start and the speed-up.
        """
        video_s, utc_s = np.reshape(sync_points, (-1, 2)).T
        half = len(video_s) // 2
        utc_deltas, video_deltas = (t[half : 2 * half] - t[:half] for t in (utc_s, video_s))
        rate = float(np.median(utc_deltas / video_deltas.clip(min=1e-3))) if half > 1 else 1
        speed_up = rate if rate > _MIN_TIME_LAPSE_FACTOR else 1.0
        start_s = float(np.median(utc_s - speed_up * video_s)) if sync_points else None
        scaled_fixes = (fix._replace(time_s=fix.time_s * speed_up) for fix in fixes)
        return replace(cls.from_fixes(scaled_fixes, TrackClock.VIDEO, start_s), speed_up=speed_up)

    @classmethod
    def from_tracks(cls, tracks: Sequence[Track]) -> Track:
        """Merge `tracks`, whose times must all be UTC."""
        rows = np.vstack([np.column_stack([track.times_s, track.lon_lat]) for track in tracks])
        merged = cls.from_fixes(Fix(*row) for row in rows.tolist())
        dropped_count = sum(track.dropped_count for track in (merged, *tracks))
        return replace(merged, dropped_count=dropped_count)

    def split_at_gaps(self) -> list[slice]:
        """Return the slices between long gaps. A pause in logging at a standstill is not a gap."""
        intervals_s = np.diff(self.times_s)
        # Some loggers write a fix only when the course changes, so use an upper quantile.
        typical_interval_s = np.quantile(intervals_s, 0.9, method="lower")
        is_long = intervals_s > np.clip(2.5 * typical_interval_s, *_GAP_THRESHOLD_BOUNDS_S)
        has_moved = compute_distances_m(self.lon_lat[:-1], self.lon_lat[1:]) > _JITTER_M
        is_gap = (is_long & has_moved) | _find_jumps(self.times_s, self.lon_lat)
        boundaries = [0, *(np.flatnonzero(is_gap) + 1).tolist(), len(self.times_s)]
        return [slice(start, end) for start, end in pairwise(boundaries) if end - start > 1]


def _is_reachable(
    times_s: np.ndarray, lon_lat: np.ndarray, from_indices: np.ndarray, to_indices: np.ndarray
) -> np.ndarray:
    limit_m = MAX_SPEED_M_S * np.abs(times_s[to_indices] - times_s[from_indices]) + _JITTER_M
    return compute_distances_m(lon_lat[from_indices], lon_lat[to_indices]) <= limit_m


def _find_jumps(times_s: np.ndarray, lon_lat: np.ndarray) -> np.ndarray:
    """Return an (N - 1,) mask of the steps between consecutive fixes that are implausibly fast."""
    indices = np.arange(len(times_s))
    return ~_is_reachable(times_s, lon_lat, indices[:-1], indices[1:])


def _select_plausible_fixes(times_s: np.ndarray, lon_lat: np.ndarray) -> list[int]:
    """Return the sorted indices of the fixes to keep.

    The track is split into chains at each jump. The chain with the most distinct positions is
    kept, as is any chain that has enough distinct positions or is reachable from a kept chain.
    """
    chains = np.split(np.arange(len(times_s)), np.flatnonzero(_find_jumps(times_s, lon_lat)) + 1)
    if len(chains) > 1 and len(chains[0]) > 1 and not np.ptp(lon_lat[chains[0]], axis=0).any():
        del chains[0]  # the stale position from when the receiver was last switched off
    for index, chain in enumerate(chains[:-1]):
        # A receiver that has lost its lock repeats its last position, and then jumps.
        differing = np.flatnonzero((lon_lat[chain] != lon_lat[chain[-1]]).any(1))
        chains[index] = chain[: differing[-1] + 2 if len(differing) else 1]
    position_counts = [len(np.unique(lon_lat[chain], axis=0)) for chain in chains]
    main_index = int(np.argmax(position_counts))
    selected = chains[main_index].tolist()
    for direction in (1, -1):
        previous = chains[main_index][::direction][-1:]
        for index in range(main_index + direction, len(chains) if direction > 0 else -1, direction):
            chain = chains[index][::direction]
            if (
                position_counts[index] >= _MIN_DISTINCT_POSITIONS
                or _is_reachable(times_s, lon_lat, previous, chain[:1])[0]
            ):
                selected += chain.tolist()
                previous = chain[-1:]
    return sorted(selected)
