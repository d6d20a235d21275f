"""Sparse optical flow between two frames, and the vehicle displacement that it implies."""

from typing import NamedTuple

import cv2
import numpy as np

from roadscope.geometry.camera import Camera
from roadscope.media.image_source import ImageSource

STATIC_FLOW_FRACTION = 0.001  # of the image's longer edge: a point that moves less is static
_MAX_GRAY_SIZE_PX = 640
_GRID_COLUMN_COUNT = 24
_MAX_ROUND_TRIP_ERROR_PX = 0.7
_MIN_ROAD_POINTS = 10


class Flow(NamedTuple):
    """The positions of tracked points in two frames, each (N, 2) in pixels of the full image."""

    start_points: np.ndarray
    end_points: np.ndarray

    @property
    def magnitudes(self) -> np.ndarray:
        return np.linalg.norm(self.end_points - self.start_points, axis=1)

    def select_points(self, mask: np.ndarray) -> Flow:
        return Flow(self.start_points[mask], self.end_points[mask])


def to_small_gray(image: ImageSource) -> np.ndarray:
    """Return `image` as an (H, W) grayscale array of even size, at most 640 pixels on each edge."""
    scale = min(1, _MAX_GRAY_SIZE_PX / max(image.size))
    width, height = (max(2, 2 * round(length * scale / 2)) for length in image.size)
    return cv2.cvtColor(image.read_pixels((width, height)), cv2.COLOR_RGB2GRAY)


def track_grid(first_gray: np.ndarray, second_gray: np.ndarray, full_width: int) -> Flow:
    """Return the result of `track_points` for a regular grid of points."""
    height, width = first_gray.shape
    step = width / _GRID_COLUMN_COUNT
    grid = np.mgrid[step / 2 : width : step, step / 2 : height : step].reshape(2, -1).T
    return track_points(first_gray, second_gray, grid * full_width / width, full_width)


def track_points(
    first_gray: np.ndarray, second_gray: np.ndarray, points: np.ndarray, full_width: int
) -> Flow:
    """Return the Lucas-Kanade flow of those `points` that pass a forward-backward check.

    `points` is (N, 2) in pixels of the full image, whose width is `full_width`.
    """
    scale = first_gray.shape[1] / full_width
    start = np.ascontiguousarray(points * scale - 0.5, np.float32)
    if not len(start) or first_gray.shape != second_gray.shape:
        return Flow(points[:0], points[:0])
    end, forward_status, _ = _run_lucas_kanade(first_gray, second_gray, start)
    round_trip, backward_status, _ = _run_lucas_kanade(second_gray, first_gray, end)
    is_tracked = (forward_status & backward_status).ravel().astype(bool)
    inliers = is_tracked & (np.linalg.norm(round_trip - start, axis=1) < _MAX_ROUND_TRIP_ERROR_PX)
    return Flow(points[inliers], (end[inliers] + 0.5) / scale)


def estimate_displacement_m(flow: Flow, camera: Camera) -> np.ndarray | None:
    """Return the camera's (right, ahead) displacement, or None if too few road points agree."""
    road_flow = _select_road_flow(flow, camera)
    if len(road_flow.start_points) < _MIN_ROAD_POINTS:
        return None
    shifts_m = camera.to_ground(road_flow.start_points) - camera.to_ground(road_flow.end_points)
    median_m = np.median(shifts_m, axis=0)
    deviation_m = np.median(np.linalg.norm(shifts_m - median_m, axis=1))
    return median_m if deviation_m < 0.5 * np.linalg.norm(median_m) + 0.01 else None


def _run_lucas_kanade(
    source: np.ndarray, target: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, ...]:
    return cv2.calcOpticalFlowPyrLK(
        source, target, points, points.copy(), winSize=(15, 15), maxLevel=3, minEigThreshold=2e-5
    )


def _select_road_flow(flow: Flow, camera: Camera) -> Flow:
    """Return the moving points in the lane ahead. Static points are on the hood or reflections."""
    top, bottom = camera.road_rows
    mask = flow.magnitudes > STATIC_FLOW_FRACTION * max(camera.size)
    for points in (flow.start_points, flow.end_points):
        mask &= (points[:, 1] > top) & (points[:, 1] < bottom)
    mask &= np.abs(camera.to_ground(flow.start_points)[:, 0]) < 2 * camera.height_m
    return flow.select_points(mask)
