"""Grouping frames into sequences of consecutive frames, which continue across clip boundaries."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np

from roadscope.calibration.mounting import apply_estimates
from roadscope.geometry.camera import Camera, ParameterOrigin, rotate_clockwise
from roadscope.geometry.local_projection import LocalProjection
from roadscope.geometry.route import compute_heading_vectors
from roadscope.surveying.structures.observations import (
    MAX_FRAME_SPACING_M,
    GeoPose,
    Pose,
    Recording,
)
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame

_MAX_CLIP_GAP_S = 3.0
_PHOTO_POSITION_NOISE_M = 3.0
_MAX_YAW_SPREAD_DEG = 30  # a larger spread means several cameras, such as a front and a rear one
_MIN_VIDEO_ADVANCE_M = -1  # between frames, along the bearing; less is reversing
_MIN_PHOTO_ADVANCE_M = 0.02


class _PlanarPose(NamedTuple):
    point: np.ndarray  # (2,), in meters
    bearing_rad: float


def choose_origin(recordings: Sequence[Recording]) -> tuple[float, float] | None:
    """Return (lat, lon) of the median located frame in recording order, or None without GPS."""
    poses = [
        frame.pose
        for recording in recordings
        for frame in recording.frames
        if isinstance(frame.pose, GeoPose)
    ]
    if not poses:
        return None
    origin = poses[len(poses) // 2]
    return origin.lat, origin.lon


def share_camera_estimates(recordings: Sequence[Recording]) -> list[Recording]:
    """Return `recordings` with the median camera estimates of all clips of the same frame size.

    A clip in which the vehicle is stationary gives no estimate, but the camera's other clips do.
    """
    cameras_by_size = defaultdict(list)
    for recording in recordings:
        if recording.is_video:
            cameras_by_size[recording.camera.size].append(recording.camera)
    estimates = {size: _pool_estimates(cameras) for size, cameras in cameras_by_size.items()}
    return [
        replace(recording, camera=apply_estimates(recording.camera, **pooled))
        if recording.is_video and (pooled := estimates[recording.camera.size])
        else recording
        for recording in recordings
    ]


def _pool_estimates(cameras: Sequence[Camera]) -> dict[str, float]:
    """Return the median of each estimated parameter, or nothing if the yaws disagree."""
    estimates = defaultdict(list)
    for camera in cameras:
        for name, origin in camera.origins.items():
            if origin == ParameterOrigin.ESTIMATED:
                estimates[name].append(getattr(camera, name))
    if np.ptp(estimates.get("yaw_deg", 0)) >= _MAX_YAW_SPREAD_DEG:
        return {}
    return {name: median(values) for name, values in estimates.items()}


def build_sequences(
    recordings: Sequence[Recording], projection: LocalProjection | None
) -> list[FrameSequence]:
    """Return the sequences of `recordings`, without located frames that repeat a previous clip."""
    sequences: list[FrameSequence] = []
    previous: Recording | None = None
    zero_pose = previous_end_pose = _PlanarPose(np.zeros(2), 0.0)
    for recording in recordings:
        may_continue, overlap_s = _check_continuity(previous, recording)
        continues_odometry = may_continue and previous and previous.end_pose
        odometry_origin = previous_end_pose if continues_odometry else zero_pose
        for frame in recording.frames:
            is_located = isinstance(frame.pose, GeoPose)
            if is_located and (frame.time_s or 0) < overlap_s:
                continue
            has_bearing = frame.pose is not None and frame.pose.bearing_rad is not None
            planar_pose = _to_planar_pose(frame.pose, projection, odometry_origin)
            posed = PosedFrame(frame, recording.camera, *planar_pose)
            flags = (recording.is_video, is_located, has_bearing)
            if not (
                may_continue
                and sequences
                and flags == _get_flags(sequences[-1])
                and _is_consecutive(sequences[-1], posed)
            ):
                sequences.append(FrameSequence(*flags))
            sequences[-1].posed_frames.append(posed)
            may_continue = True
        previous = recording
        previous_end_pose = _to_planar_pose(recording.end_pose, projection, odometry_origin)
    return sequences


def _get_flags(sequence: FrameSequence) -> tuple[bool, bool, bool]:
    return sequence.is_video, sequence.is_located, sequence.has_bearings


def _check_continuity(previous: Recording | None, recording: Recording) -> tuple[bool, float]:
    """Return whether `recording` may continue `previous`, and their overlap in video seconds."""
    if previous is None or not (previous.is_video and recording.is_video):
        return False, 0
    if previous.start_s is None or recording.start_s is None:
        return previous.end_pose is None, 0  # GPS positions decide, if there are any
    gap_s = recording.start_s - previous.start_s - previous.duration_s
    if abs(gap_s) > _MAX_CLIP_GAP_S:
        return False, 0
    return True, -gap_s / recording.speed_up


def _is_consecutive(sequence: FrameSequence, posed: PosedFrame) -> bool:
    """Return whether `posed` is near the last frame of `sequence`, and not behind it."""
    if not sequence.is_located:
        return True
    step = posed.point - sequence.posed_frames[-1].point
    step_m, advance_m = math.hypot(*step), step @ compute_heading_vectors(posed.bearing_rad)
    if sequence.is_video:
        is_reversing = advance_m < _MIN_VIDEO_ADVANCE_M
    else:
        is_reversing = advance_m < _MIN_PHOTO_ADVANCE_M and step_m > _PHOTO_POSITION_NOISE_M
    return sequence.has_bearings and step_m <= MAX_FRAME_SPACING_M and not is_reversing


def _to_planar_pose(
    pose: Pose | None, projection: LocalProjection | None, odometry_origin: _PlanarPose
) -> _PlanarPose:
    if pose is None:
        return _PlanarPose(np.zeros(2), 0.0)
    if isinstance(pose, GeoPose):
        assert projection, "a survey with GPS positions has a projection"
        return _PlanarPose(projection.project((pose.lon, pose.lat)), pose.bearing_rad or 0.0)
    offset = rotate_clockwise(np.array([pose.x_m, pose.y_m]), odometry_origin.bearing_rad)
    return _PlanarPose(
        odometry_origin.point + offset, odometry_origin.bearing_rad + pose.bearing_rad
    )
