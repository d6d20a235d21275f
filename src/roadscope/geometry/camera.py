"""A pinhole camera above a flat road.

Ground coordinates are in meters from the point below the camera, with x to the right and y in
the direction of travel.
"""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from roadscope.boxes import Size

# Below this angle a pixel covers too much road, and a small pitch error is a large range error.
MIN_DEPRESSION_DEG = 5.5
_PITCH_ERROR_RAD = math.radians(0.5)  # caused by the vehicle's motion
_FRAMES_PER_GROUND_POINT = 5
_MIN_SAMPLING_STEP_M = 0.1


class ParameterOrigin(StrEnum):
    """The source of a camera parameter's value. The values are stored in surveys."""

    GIVEN = "given"
    METADATA = "metadata"
    ESTIMATED = "estimated"
    ASSUMED = "assumed"


class VisibleRange(NamedTuple):
    """The measurable part of the road, in ground coordinates."""

    near_m: float
    far_m: float
    half_width_m: float


def compute_hfov_deg(diagonal_fov_deg: float, size: Size) -> float:
    """Return the horizontal field of view of an image of `size` with `diagonal_fov_deg`."""
    half_width = math.tan(math.radians(diagonal_fov_deg / 2)) * size[0] / math.hypot(*size)
    return 2 * math.degrees(math.atan(half_width))


def rotate_clockwise(points: np.ndarray, angle_rad: float) -> np.ndarray:
    """Rotate (..., 2) `points` about the origin, from north toward east, as a bearing does."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return points @ np.array([[cos, -sin], [sin, cos]])


@dataclass(frozen=True)
class Camera:
    size: Size
    height_m: float = 1.3
    pitch_deg: float = 0.0  # positive is down
    hfov_deg: float = 90.0
    yaw_deg: float = 0.0  # positive is to the right of the direction of travel
    bonnet: float = 0.0  # the fraction of the image height that the vehicle's hood covers
    origins: dict[str, ParameterOrigin] = field(default_factory=dict, compare=False)

    def is_assumed(self, parameter_name: str) -> bool:
        return self.origins.get(parameter_name) == ParameterOrigin.ASSUMED

    @cached_property
    def focal_px(self) -> float:
        return self.size[0] / 2 / math.tan(math.radians(self.hfov_deg / 2))

    @cached_property
    def _rotation(self) -> np.ndarray:
        """The matrix whose rows are the right, down and depth axes, as (right, forward, up)."""
        cos, sin = math.cos(math.radians(self.pitch_deg)), math.sin(math.radians(self.pitch_deg))
        return np.array([[1, 0, 0], [0, -sin, -cos], [0, cos, -sin]])

    def compute_rays(self, pixels: ArrayLike) -> np.ndarray:
        """Return the (..., 3) rays of (..., 2) `pixels`, as (right, down, depth) with depth 1."""
        offsets = (np.asarray(pixels, float) - np.array(self.size) / 2) / self.focal_px
        return np.concatenate([offsets, np.ones_like(offsets[..., :1])], -1)

    def compute_row(self, depression_deg: float) -> float:
        """Return the row at `depression_deg` below the horizon. It may be outside the image."""
        angle_deg = np.clip(depression_deg - self.pitch_deg, -85, 85)
        return self.size[1] / 2 + self.focal_px * math.tan(math.radians(angle_deg))

    @cached_property
    def road_rows(self) -> tuple[float, float]:
        """The first and last image rows in which the road can be measured."""
        return max(0, self.compute_row(MIN_DEPRESSION_DEG)), self.size[1] * (1 - self.bonnet)

    def to_camera_ground(self, pixels: ArrayLike) -> np.ndarray:
        """Return the points of `to_ground` without the yaw, so that y is the camera's heading."""
        rays = self.compute_rays(pixels) @ self._rotation
        descent = np.where(rays[..., 2:] < -1e-6, -rays[..., 2:], np.nan)
        return rays[..., :2] * self.height_m / descent

    def to_ground(self, pixels: ArrayLike) -> np.ndarray:
        """Return the (..., 2) ground points of (..., 2) `pixels`, with NaN above the horizon."""
        return rotate_clockwise(self.to_camera_ground(pixels), math.radians(self.yaw_deg))

    def to_pixels(self, ground_points: np.ndarray) -> np.ndarray:
        """Return the (..., 2) pixels of (..., 2) `ground_points`, with NaN behind the camera."""
        points = rotate_clockwise(ground_points, -math.radians(self.yaw_deg))
        heights = np.full_like(points[..., :1], -self.height_m)
        rays = np.concatenate([points, heights], -1) @ self._rotation.T
        depth = np.where(rays[..., 2:] > 1e-6, rays[..., 2:], np.nan)
        return rays[..., :2] / depth * self.focal_px + np.array(self.size) / 2

    @cached_property
    def visible_range_m(self) -> VisibleRange:
        """The extent of `road_rows` on the ground. It is all zeros if no road is visible."""
        top, bottom = self.road_rows
        if top >= bottom:
            return VisibleRange(0, 0, 0)
        corners = self.to_ground([(x, y) for x in (0, self.size[0]) for y in (top, bottom)])
        edge_midpoints = (corners + corners[[1, 3, 0, 2]]) / 2
        return VisibleRange(
            near_m=float(edge_midpoints[:, 1].min()),
            far_m=float(edge_midpoints[:, 1].max()),
            half_width_m=float(np.abs(corners[:, 0]).max()),
        )

    def compute_range_error_m(self, distance_m: float) -> float:
        """Return the error along the road that normal vehicle pitching causes at `distance_m`."""
        return (distance_m**2 / self.height_m + self.height_m) * _PITCH_ERROR_RAD


def compute_sampling_step_m(camera: Camera) -> float:
    """Return the frame spacing at which each ground point appears in five frames."""
    near_m, far_m, _ = camera.visible_range_m
    return max((far_m - near_m) / _FRAMES_PER_GROUND_POINT, _MIN_SAMPLING_STEP_M)
