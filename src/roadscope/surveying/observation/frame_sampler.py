"""Sampling a video's frames by distance, so that a stationary vehicle adds no frames."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from roadscope.calibration.odometry import VisualOdometer
from roadscope.geometry.camera import Camera, compute_sampling_step_m
from roadscope.gps.trajectory import Trajectory
from roadscope.media.video_frame import VideoFrame
from roadscope.surveying.structures.observations import GeoPose, OdometryPose, Pose

_ODOMETRY_STEP_FRACTION = 0.9  # of the sampling step
_MAX_TURN_RAD = math.radians(10)
_MAX_ODOMETRY_INTERVAL_S = 2.0


class FrameSampler:
    """Selects frames by GPS distance, and by visual odometry where there is no GPS position.

    A frame is also selected whenever `max_interval_s` has passed since the previous one.
    """

    def __init__(
        self, camera: Camera, trajectory: Trajectory | None, max_interval_s: float = math.inf
    ) -> None:
        self._camera, self._trajectory, self._max_interval_s = camera, trajectory, max_interval_s
        self._step_m = compute_sampling_step_m(camera)
        self._odometer: VisualOdometer | None = None

    @property
    def odometry_pose(self) -> OdometryPose | None:
        """The pose at the latest frame, sampled or not, or None if that frame had GPS."""
        return _get_odometry_pose(self._odometer) if self._odometer else None

    def sample_frames(self, frames: Iterable[VideoFrame]) -> Iterator[tuple[VideoFrame, Pose]]:
        """Yield the selected frames with their poses. The first frame is always selected."""
        trajectory = self._trajectory
        pose: Pose
        sampled_pose: Pose | None = None
        sampled_time_s = previous_time_s = distance_m = 0.0
        for frame in frames:
            interval_s, previous_time_s = frame.time_s - previous_time_s, frame.time_s
            since_sample_s = frame.time_s - sampled_time_s
            if position := None if trajectory is None else trajectory.get_position(frame.time_s):
                self._odometer = None
                pose = GeoPose(position.lon, position.lat, position.bearing_rad)
                advance_m = position.speed_m_s * interval_s
                distance_m += advance_m
                is_due = (
                    not isinstance(sampled_pose, GeoPose)
                    or distance_m + advance_m / 2 >= self._step_m
                )
            else:
                self._odometer = self._odometer or VisualOdometer(self._camera)
                self._odometer.update_pose(frame, frame.time_s)
                pose = _get_odometry_pose(self._odometer)
                is_due = (
                    not isinstance(sampled_pose, OdometryPose)
                    or self._has_moved(sampled_pose, pose)
                    # Odometry can miss all motion on a road without texture.
                    or since_sample_s > _MAX_ODOMETRY_INTERVAL_S
                )
            if is_due or since_sample_s >= self._max_interval_s:
                sampled_pose, sampled_time_s, distance_m = pose, frame.time_s, 0.0
                yield frame, pose

    def _has_moved(self, start: OdometryPose, end: OdometryPose) -> bool:
        distance_m = np.hypot(end.x_m - start.x_m, end.y_m - start.y_m)
        return bool(
            distance_m >= _ODOMETRY_STEP_FRACTION * self._step_m
            or abs(end.bearing_rad - start.bearing_rad) > _MAX_TURN_RAD
        )


def _get_odometry_pose(odometer: VisualOdometer) -> OdometryPose:
    x_m, y_m = odometer.position_m.tolist()
    return OdometryPose(x_m, y_m, odometer.bearing_rad)
