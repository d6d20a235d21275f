"""A simulated vehicle: its poses, its GPS fixes, and the ground-truth boxes in its camera."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gpxpy.gpx import GPX, GPXTrack, GPXTrackPoint, GPXTrackSegment

from roadscope.boxes import Detection
from roadscope.geometry.camera import Camera, rotate_clockwise
from roadscope.gps.track import Fix
from roadscope.simulation.road import LANE_WIDTH_M, Road

_TIME_STEP_S = 0.05
_ACCELERATION_M_S2 = 2.0
_U_TURN_SPEED_M_S = 1.5
_DRIFT_PERIOD_RANGE_S = (70, 300)
_GPS_NOISE_FRACTION = 0.03  # of the drift
_VISIBLE_RANGE_M = 25.0
_MIN_VISIBLE_POINTS = 21  # of a defect's outline
_DETECTION_SCORE = 0.9


class VehiclePose(NamedTuple):
    point: np.ndarray  # (2,) meters east and north in the road's projection
    bearing_rad: float
    along_m: float  # along the road's centerline


@dataclass
class Drive:
    """A drive along the right lane of `road` and, with `u_turn`, back along the other lane."""

    road: Road
    camera: Camera = field(
        default_factory=lambda: Camera((1280, 720), height_m=1.35, pitch_deg=8, hfov_deg=80)
    )
    speed_m_s: float = 12.0
    stops: Sequence[tuple[float, float]] = ()  # distance driven in meters, duration in seconds
    u_turn: bool = False
    start_time: datetime = datetime(2026, 5, 4, 9, 30, tzinfo=UTC)

    @cached_property
    def _timeline(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N,) times in seconds, and the (N,) distances in meters driven by then."""
        length_m, turn_m = self.road.length_m, np.pi * LANE_WIDTH_M / 2
        times_s, distances_m, speed_m_s, stops = [0.0], [0.0], self.speed_m_s, sorted(self.stops)
        while (distance_m := distances_m[-1]) < (
            2 * length_m + turn_m if self.u_turn else length_m
        ):
            limits_m_s = [self.speed_m_s, speed_m_s + _ACCELERATION_M_S2 * _TIME_STEP_S]
            if stops:
                limits_m_s.append(_compute_braking_speed_m_s(stops[0][0] - distance_m, 0))
            if self.u_turn and distance_m < length_m + turn_m:
                limits_m_s.append(
                    _compute_braking_speed_m_s(length_m - distance_m, _U_TURN_SPEED_M_S)
                )
            speed_m_s = min(limits_m_s)
            times_s.append(times_s[-1] + (stops.pop(0)[1] if speed_m_s == 0 else _TIME_STEP_S))
            distances_m.append(distance_m + speed_m_s * _TIME_STEP_S)
        return np.array(times_s), np.array(distances_m)

    @property
    def duration_s(self) -> float:
        return float(self._timeline[0][-1])

    def get_pose(self, time_s: float) -> VehiclePose:
        distance_m = float(np.interp(time_s, *self._timeline))
        length_m, radius_m = self.road.length_m, LANE_WIDTH_M / 2
        turn_rad = np.clip((distance_m - length_m) / radius_m, 0, np.pi * self.u_turn)
        if self.u_turn:
            return_m = max(distance_m - length_m - np.pi * radius_m, 0)
        else:
            return_m = min(length_m - distance_m, 0)
        along_m = min(distance_m, length_m) + radius_m * np.sin(turn_rad) - return_m
        point = self.road.to_plane(along_m, radius_m * np.cos(turn_rad))
        return VehiclePose(point, float(self.road.get_bearing(along_m) - turn_rad), float(along_m))

    def simulate_fixes(
        self, drift_m: float = 0, gaps_s: Sequence[tuple[float, float]] = (), seed: int = 0
    ) -> list[Fix]:
        """Return one fix per second, except inside the (start, end) intervals of `gaps_s`.

        The position error drifts slowly, and its root mean square is `drift_m`.
        """
        rng, times_s = np.random.default_rng(seed), np.arange(int(self.duration_s) + 1.0)
        periods_s = rng.uniform(*_DRIFT_PERIOD_RANGE_S, (2, 3))  # three sinusoids on each axis
        phases_rad = 2 * np.pi * (times_s[:, None, None] / periods_s + rng.random((2, 3)))
        noise = rng.normal(0, _GPS_NOISE_FRACTION, (len(times_s), 2))
        errors_m = drift_m * (np.sin(phases_rad).sum(-1) / np.sqrt(3) + noise)
        points = [self.get_pose(time_s).point for time_s in times_s]
        lon_lat = self.road.projection.unproject(points + errors_m)
        return [
            Fix(self.start_time.timestamp() + time_s, lon=lon, lat=lat)
            for time_s, (lon, lat) in zip(times_s.tolist(), lon_lat.tolist(), strict=True)
            if not any(start_s < time_s < end_s for start_s, end_s in gaps_s)
        ]

    def get_true_detections(self, time_s: float) -> list[Detection]:
        """Return the bounding box of the visible part of each defect at `time_s`."""
        pose = self.get_pose(time_s)
        detections = []
        for defect in self.road.defects:
            if abs(defect.along_m - pose.along_m) >= _VISIBLE_RANGE_M + defect.length_m / 2:
                continue
            outline = self.road.to_plane(*defect.compute_outline().T)
            ground = rotate_clockwise(outline - pose.point, -pose.bearing_rad)
            pixels = self.camera.to_pixels(ground[np.hypot(*ground.T) < _VISIBLE_RANGE_M])
            pixels = pixels[((pixels >= 0) & (pixels <= self.camera.size)).all(1)]
            if len(pixels) >= _MIN_VISIBLE_POINTS:
                x1, y1, x2, y2 = np.r_[pixels.min(0), pixels.max(0)].tolist()
                detections.append(Detection(defect.label, _DETECTION_SCORE, (x1, y1, x2, y2)))
        return detections


def _compute_braking_speed_m_s(remaining_m: float, final_speed_m_s: float) -> float:
    """Return the highest speed from which braking reaches `final_speed_m_s` in `remaining_m`."""
    return np.sqrt(final_speed_m_s**2 + 2 * _ACCELERATION_M_S2 * max(remaining_m, 0))


def write_gpx(fixes: Sequence[Fix], path: Path) -> None:
    epoch = datetime.fromtimestamp(0, UTC)
    points = [
        GPXTrackPoint(fix.lat, fix.lon, time=epoch + timedelta(seconds=fix.time_s)) for fix in fixes
    ]
    document = GPX()
    document.creator = "roadscope simulator"
    document.tracks.append(GPXTrack())
    document.tracks[0].segments.append(GPXTrackSegment(points))
    path.write_text(document.to_xml(), "utf-8")
