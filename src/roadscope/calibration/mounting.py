"""Estimating a camera's pitch, yaw, height and field of view from its images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from roadscope.boxes import Size
from roadscope.calibration.optical_flow import (
    STATIC_FLOW_FRACTION,
    Flow,
    estimate_displacement_m,
    to_small_gray,
    track_grid,
)
from roadscope.calibration.priors import CameraPriors
from roadscope.geometry.camera import Camera, ParameterOrigin, compute_hfov_deg
from roadscope.gps.trajectory import Trajectory
from roadscope.media.video import Video
from roadscope.media.video_frame import VideoFrame

_FRAME_PAIR_COUNT = 24
_MIN_FLOW_POINTS = 20
_MAX_STRAIGHT_TURN_RAD_S = math.radians(4)
_MAX_NADIR_DEVIATION = math.sin(math.radians(6))  # within this, the camera points straight down

_PLAUSIBLE_HEIGHT_RANGE_M = (0.3, 200)
_MIN_WINDSHIELD_HEIGHT_M = 1.0
_MAX_WINDSHIELD_PITCH_DEG = 20
_HFOV_RANGE_DEG = (30, 150)
_HFOV_ITERATIONS = 3
_HEIGHT_RELATIVE_TOLERANCE = 0.07

# The consensus of the estimates from single frame pairs or photos.
_MIN_CONSENSUS_COUNT = 3
_DIRECTION_TOLERANCE = 0.06  # the distance between unit vectors
_LOG_HEIGHT_TOLERANCE = 0.2
_PITCH_TOLERANCE_DEG = 3

# RANSAC. A tolerance is the largest dot product of an inlier's normal with the direction.
_RANSAC_ITERATIONS = 200
_MIN_CROSS_PRODUCT_NORM = 0.05  # two normals that are closer to parallel define no direction
_MIN_INLIER_FRACTION = 0.4
_FLOW_INLIER_TOLERANCE = 0.04
_LINE_INLIER_TOLERANCE = 0.015

_MIN_LINE_COUNT = 4
_MIN_VANISHING_DEPTH = 0.6  # the component of the road's direction along the optical axis


class _MotionSample(NamedTuple):
    """The optical flow and the GPS motion between two frames."""

    flow: Flow
    distance_m: float  # 0 without GPS
    is_straight: bool


def create_initial_camera(
    size: Size, camera_priors: CameraPriors, diagonal_fov_deg: float | None
) -> Camera:
    """Return a camera from `camera_priors`, then the file's `diagonal_fov_deg`, then defaults."""
    parameters = camera_priors.model_dump(exclude_none=True)
    origins = {
        name: ParameterOrigin.GIVEN if name in parameters else ParameterOrigin.ASSUMED
        for name in ("height_m", "pitch_deg", "hfov_deg", "yaw_deg")
    }
    if diagonal_fov_deg and "hfov_deg" not in parameters:
        parameters["hfov_deg"] = compute_hfov_deg(diagonal_fov_deg, size)
        origins["hfov_deg"] = ParameterOrigin.METADATA
    return Camera(size, **parameters, origins=origins)


def apply_estimates(camera: Camera, **estimates: float) -> Camera:
    """Return `camera` with `estimates` in place of its assumed parameters. The others stay."""
    updates = {
        name: round(float(value), 3) for name, value in estimates.items() if camera.is_assumed(name)
    }
    origins = camera.origins | dict.fromkeys(updates, ParameterOrigin.ESTIMATED)
    return replace(camera, **updates, origins=origins)  # type: ignore[arg-type]


def calibrate_on_video(camera: Camera, video: Video, trajectory: Trajectory | None) -> Camera:
    """Return `camera` with its assumed parameters estimated from the optical flow in `video`.

    The flow's direction gives pitch and yaw, and its speed against `trajectory` gives the scale.
    For a forward camera, the scale is height times focal length. It determines the height, unless
    that is known or comes out too low for a windshield: then it determines the field of view.
    """
    if ParameterOrigin.ASSUMED not in camera.origins.values():
        return camera
    samples = _sample_motion(video, trajectory)
    oriented, height_m = _fit_mounting(camera, samples)
    if height_m is None:
        return oriented
    is_too_low = (
        height_m < _MIN_WINDSHIELD_HEIGHT_M and abs(oriented.pitch_deg) < _MAX_WINDSHIELD_PITCH_DEG
    )
    if (
        camera.is_assumed("hfov_deg")
        and (is_too_low or not camera.is_assumed("height_m"))
        and (fitted := _fit_field_of_view(camera, samples, height_m))
    ):
        return fitted
    return apply_estimates(oriented, height_m=height_m)


def calibrate_on_photos(camera: Camera, gray_images: Sequence[np.ndarray]) -> Camera:
    """Return `camera` with the pitch from the road's vanishing point, if `gray_images` agree."""
    estimates = [_estimate_pitch_from_lines(gray, camera) for gray in gray_images]
    pitch_deg = _find_consensus(estimates, _PITCH_TOLERANCE_DEG)
    return camera if pitch_deg is None else apply_estimates(camera, pitch_deg=pitch_deg[0])


def estimate_speed_ratio(video: Video, trajectory: Trajectory) -> float:
    """Return the speed in `video` over the GPS speed for the default camera, or 0 if unknown."""
    samples = _sample_motion(video, trajectory)
    camera = create_initial_camera(next(video.read_frames()).size, CameraPriors(), None)
    camera = _fit_orientation(camera, samples)
    height_m = _estimate_height_m(camera, samples)
    return camera.height_m / height_m if height_m else 0


def _sample_motion(video: Video, trajectory: Trajectory | None) -> list[_MotionSample]:
    frame_pairs = video.sample_frame_pairs(_FRAME_PAIR_COUNT)
    return [_measure_motion(first, second, trajectory) for first, second in frame_pairs]


def _measure_motion(
    first: VideoFrame, second: VideoFrame, trajectory: Trajectory | None
) -> _MotionSample:
    flow = track_grid(to_small_gray(first), to_small_gray(second), first.size[0])
    start, end = (
        trajectory.get_position(frame.time_s) if trajectory else None for frame in (first, second)
    )
    if not start or not end:
        return _MotionSample(flow, distance_m=0, is_straight=True)
    interval_s = second.time_s - first.time_s
    is_straight = abs(end.bearing_rad - start.bearing_rad) <= _MAX_STRAIGHT_TURN_RAD_S * interval_s
    return _MotionSample(flow, start.speed_m_s * interval_s, is_straight)


def _fit_mounting(camera: Camera, samples: Sequence[_MotionSample]) -> tuple[Camera, float | None]:
    """Return the oriented camera, and the height at which flow matches GPS if it is plausible."""
    camera = _fit_orientation(camera, samples)
    height_m = _estimate_height_m(camera, samples)
    min_height_m, max_height_m = _PLAUSIBLE_HEIGHT_RANGE_M
    return camera, height_m if height_m and min_height_m < height_m < max_height_m else None


def _fit_field_of_view(
    camera: Camera, samples: Sequence[_MotionSample], apparent_height_m: float
) -> Camera | None:
    """Return the camera whose field of view makes the flow imply `camera.height_m`, or None.

    `apparent_height_m` is the height that the flow implies with the field of view of `camera`.
    """
    candidate = camera
    for _ in range(_HFOV_ITERATIONS):
        half_fov_tangent = math.tan(math.radians(candidate.hfov_deg / 2))
        half_fov_rad = math.atan(half_fov_tangent * camera.height_m / apparent_height_m)
        hfov_deg = np.clip(2 * math.degrees(half_fov_rad), *_HFOV_RANGE_DEG)
        candidate, height_m = _fit_mounting(apply_estimates(camera, hfov_deg=hfov_deg), samples)
        apparent_height_m = height_m or camera.height_m * 2
    has_converged = math.isclose(
        apparent_height_m, camera.height_m, rel_tol=_HEIGHT_RELATIVE_TOLERANCE
    )
    return candidate if has_converged else None


def _fit_orientation(camera: Camera, samples: Sequence[_MotionSample]) -> Camera:
    directions = [
        _estimate_travel_direction(sample.flow, camera) for sample in samples if sample.is_straight
    ]
    direction = _find_consensus(directions, _DIRECTION_TOLERANCE)
    if direction is None:
        return camera
    pitch_deg, yaw_deg = _compute_pitch_yaw_deg(direction)
    return apply_estimates(camera, pitch_deg=pitch_deg, yaw_deg=yaw_deg)


def _estimate_height_m(camera: Camera, samples: Sequence[_MotionSample]) -> float | None:
    if camera.is_assumed("pitch_deg"):
        return None
    log_heights = [
        np.log([camera.height_m * sample.distance_m / np.linalg.norm(displacement_m)])
        for sample in samples
        if sample.distance_m
        and (displacement_m := estimate_displacement_m(sample.flow, camera)) is not None
    ]
    log_height = _find_consensus(log_heights, _LOG_HEIGHT_TOLERANCE)
    return None if log_height is None else math.exp(log_height[0])


def _find_consensus(estimates: Sequence[np.ndarray | None], tolerance: float) -> np.ndarray | None:
    """Return the median of the (D,) `estimates` near their median, if half of them are near it."""
    values = np.array([estimate for estimate in estimates if estimate is not None])
    if len(values) < _MIN_CONSENSUS_COUNT:
        return None
    inliers = np.linalg.norm(values - np.median(values, axis=0), axis=1) < tolerance
    if inliers.sum() < max(_MIN_CONSENSUS_COUNT, len(values) / 2):
        return None
    return np.median(values[inliers], axis=0)


def _estimate_travel_direction(flow: Flow, camera: Camera) -> np.ndarray | None:
    """Return the (3,) direction of travel in camera coordinates, or None.

    The two rays of each tracked point span a plane that contains this direction.
    """
    flow = flow.select_points(flow.magnitudes > 2 * STATIC_FLOW_FRACTION * max(camera.size))
    if len(flow.start_points) < _MIN_FLOW_POINTS:
        return None
    start_rays = camera.compute_rays(flow.start_points)
    normals = np.cross(start_rays, camera.compute_rays(flow.end_points))
    direction = _fit_orthogonal_direction(normals, _FLOW_INLIER_TOLERANCE)
    if direction is None:
        return None
    # Choose the sign for which the points move away from the direction of travel.
    return direction * np.sign(np.median(np.cross(start_rays, normals) @ direction))


def _fit_orthogonal_direction(normals: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Return the unit vector orthogonal to most (N, 3) `normals`, by RANSAC and least squares."""
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    pairs = np.random.default_rng(0).integers(len(normals), size=(2, _RANSAC_ITERATIONS))
    candidates = np.cross(normals[pairs[0]], normals[pairs[1]])
    norms = np.linalg.norm(candidates, axis=1)
    is_valid = norms > _MIN_CROSS_PRODUCT_NORM
    if not is_valid.any():
        return None
    candidates = candidates[is_valid] / norms[is_valid, None]
    direction = candidates[(np.abs(candidates @ normals.T) < tolerance).sum(1).argmax()]
    for _ in range(2):
        inliers = normals[np.abs(normals @ direction) < tolerance]
        direction = np.linalg.eigh(inliers.T @ inliers)[1][:, 0]
    return direction if len(inliers) >= _MIN_INLIER_FRACTION * len(normals) else None


def _compute_pitch_yaw_deg(travel_direction: np.ndarray) -> tuple[float, float]:
    right, down, depth = travel_direction / np.linalg.norm(travel_direction)
    if abs(depth) < _MAX_NADIR_DEVIATION:
        return 90, math.degrees(math.atan2(-right, -down))
    ahead = math.copysign(math.hypot(down, depth), depth)
    return math.degrees(math.atan(-down / depth)), math.degrees(math.atan2(-right, ahead))


def _estimate_pitch_from_lines(gray: np.ndarray, camera: Camera) -> np.ndarray | None:
    """Return the pitch in degrees as a (1,) array, from the vanishing point in `gray`, or None."""
    edges = cv2.Canny(cv2.GaussianBlur(gray, (5, 5), 0), 30, 90)
    lines = cv2.HoughLinesP(edges, 1, np.pi / 360, 30, minLineLength=35, maxLineGap=4)
    if lines is None:
        return None
    endpoints = (lines.reshape(-1, 2, 2) + 0.5) * camera.size[0] / gray.shape[1]
    dx, dy = np.abs(endpoints[:, 1] - endpoints[:, 0]).T
    endpoints = endpoints[(dy > 0.15 * dx) & (dx > 0.2 * dy)]  # neither horizontal nor vertical
    if len(endpoints) < _MIN_LINE_COUNT:
        return None
    normals = np.cross(camera.compute_rays(endpoints[:, 0]), camera.compute_rays(endpoints[:, 1]))
    direction = _fit_orthogonal_direction(normals, _LINE_INLIER_TOLERANCE)
    if direction is None or abs(direction[2]) < _MIN_VANISHING_DEPTH:
        return None
    return np.array([math.degrees(math.atan(-direction[1] / direction[2]))])
