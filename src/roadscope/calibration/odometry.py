"""Visual odometry for video without GPS positions."""

import math

import numpy as np

from roadscope.calibration.optical_flow import (
    STATIC_FLOW_FRACTION,
    Flow,
    estimate_displacement_m,
    to_small_gray,
    track_points,
)
from roadscope.geometry.camera import Camera, rotate_clockwise
from roadscope.media.image_source import ImageSource

_STOPPED_POINT_FRACTION = 0.7  # the vehicle has stopped if more of the points are static
_MIN_DISTANT_POINTS = 4


class VisualOdometer:
    """Integrates optical flow into a position and a bearing, relative to the first frame."""

    def __init__(self, camera: Camera) -> None:
        self.position_m, self.bearing_rad = np.zeros(2), 0.0
        self._camera = camera
        self._previous_gray: np.ndarray | None = None
        self._previous_time_s = 0.0
        self._velocity_m_s = np.zeros(2)
        top, bottom = camera.road_rows
        columns = np.linspace(0.15, 0.85, 11) * camera.size[0]
        rows_above_horizon = [camera.compute_row(-6), camera.compute_row(-2)]
        rows = [*np.linspace(top, bottom, 11)[1:-1], *rows_above_horizon]
        points = [(x, y) for y in rows if 0 < y < bottom for x in columns]
        self._points = np.array(points).reshape(-1, 2)

    def update_pose(self, image: ImageSource, time_s: float) -> None:
        """Advance `position_m` and `bearing_rad` by the motion since the previous image."""
        camera, gray = self._camera, to_small_gray(image)
        previous_gray, interval_s = self._previous_gray, time_s - self._previous_time_s
        self._previous_gray, self._previous_time_s = gray, time_s
        if previous_gray is None or interval_s <= 0:
            return
        flow = track_points(previous_gray, gray, self._points, camera.size[0])
        turn_rad = self._estimate_turn_rad(flow)
        derotated_points = flow.end_points + np.array([turn_rad * camera.focal_px, 0])
        displacement_m = estimate_displacement_m(Flow(flow.start_points, derotated_points), camera)
        is_static = flow.magnitudes <= STATIC_FLOW_FRACTION * max(camera.size)
        if displacement_m is not None:
            self._velocity_m_s = displacement_m / interval_s
        elif is_static.sum() > _STOPPED_POINT_FRACTION * len(is_static):
            self._velocity_m_s = np.zeros(2)
        # Otherwise the road has no texture to track, and the previous velocity is reused.
        step_m = rotate_clockwise(self._velocity_m_s * interval_s, self.bearing_rad)
        self.position_m = self.position_m + step_m
        self.bearing_rad += turn_rad

    def _estimate_turn_rad(self, flow: Flow) -> float:
        """Return the yaw change from points above the horizon, which only rotation moves."""
        distant = flow.select_points(flow.start_points[:, 1] < self._camera.compute_row(0))
        if len(distant.start_points) < _MIN_DISTANT_POINTS:
            return 0.0
        shift_px = np.median(distant.start_points[:, 0] - distant.end_points[:, 0])
        return math.atan(shift_px / self._camera.focal_px)
