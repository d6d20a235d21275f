"""A winding two-lane road and its defects.

Road coordinates are meters along the centerline and meters to its right. Traffic keeps right.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from roadscope.geometry.local_projection import LocalProjection
from roadscope.labels import (
    ALLIGATOR_CRACK,
    ELLIPTICAL_LABELS,
    LONGITUDINAL_CRACK,
    POTHOLE,
    TRANSVERSE_CRACK,
)

LANE_WIDTH_M = 3.5
_CENTERLINE_MARGIN_M = 150  # the centerline extends this far beyond both ends of the road
_CENTERLINE_STEP_M = 0.25
_OUTLINE_POINT_COUNT = 400
_LANE_EDGE_MARGIN_M = 0.2
_MIN_DEFECT_GAP_M = 2
_SIZE_RANGES_M = {  # along and across the road
    POTHOLE: ((0.5, 0.9), (0.5, 0.9)),
    TRANSVERSE_CRACK: ((0.15, 0.25), (1.8, 3.0)),
    LONGITUDINAL_CRACK: ((3.0, 14.0), (0.12, 0.2)),
    ALLIGATOR_CRACK: ((3.0, 8.0), (1.2, 2.2)),
}


@dataclass(frozen=True)
class TrueDefect:
    """A ground-truth defect, centered at `along_m` and `across_m`."""

    label: str
    along_m: float
    across_m: float
    length_m: float  # along the road
    width_m: float

    def compute_outline(self) -> np.ndarray:
        """Return the (N, 2) road coordinates of an ellipse or a rectangle, depending on `label`."""
        angles = np.linspace(0, 2 * np.pi, _OUTLINE_POINT_COUNT, endpoint=False)
        unit_shape = np.stack([np.cos(angles), np.sin(angles)], 1)
        if self.label not in ELLIPTICAL_LABELS:
            unit_shape /= np.abs(unit_shape).max(1, keepdims=True)
        return unit_shape * (self.length_m / 2, self.width_m / 2) + (self.along_m, self.across_m)


class _Centerline(NamedTuple):
    """Samples of the centerline, as (N,) arrays."""

    stations_m: np.ndarray
    bearings_rad: np.ndarray
    east_m: np.ndarray
    north_m: np.ndarray


@dataclass
class Road:
    length_m: float
    bend_radius_m: float = 150.0  # the minimum radius of curvature
    defects: list[TrueDefect] = field(default_factory=list)
    lat: float = 47.0
    lon: float = 8.0

    @cached_property
    def projection(self) -> LocalProjection:
        return LocalProjection((self.lon, self.lat))

    @cached_property
    def _centerline(self) -> _Centerline:
        end_m = self.length_m + _CENTERLINE_MARGIN_M
        stations_m = np.arange(-_CENTERLINE_MARGIN_M, end_m, _CENTERLINE_STEP_M)
        wave = np.sin(stations_m / 60)
        bearings_rad = 1.1 + 60 / self.bend_radius_m * wave * np.abs(wave)
        headings = [np.sin(bearings_rad), np.cos(bearings_rad)]
        east_m, north_m = np.cumsum(headings, axis=1) * _CENTERLINE_STEP_M
        return _Centerline(stations_m, bearings_rad, east_m, north_m)

    def get_bearing(self, along_m: ArrayLike) -> np.ndarray:
        """Return the centerline's bearing at `along_m`, in radians clockwise from north."""
        return self._interpolate_centerline(along_m, self._centerline.bearings_rad)

    def to_plane(self, along_m: ArrayLike, across_m: ArrayLike) -> np.ndarray:
        """Convert road coordinates to (..., 2) meters east and north in `projection`."""
        east_m = self._interpolate_centerline(along_m, self._centerline.east_m)
        north_m = self._interpolate_centerline(along_m, self._centerline.north_m)
        bearing, offset_m = self.get_bearing(along_m), np.asarray(across_m)
        return np.stack(
            [east_m + offset_m * np.cos(bearing), north_m - offset_m * np.sin(bearing)], -1
        )

    def from_plane(
        self, points: np.ndarray, initial_along_m: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Invert `to_plane` for the (..., 2) `points`, by iteration from `initial_along_m`."""
        along_m, across_m = np.full(points.shape[:-1], initial_along_m), np.zeros(points.shape[:-1])
        for _ in range(4):
            east_m, north_m = np.moveaxis(points - self.to_plane(along_m, 0), -1, 0)
            bearing = self.get_bearing(along_m)
            along_m = along_m + east_m * np.sin(bearing) + north_m * np.cos(bearing)
            across_m = east_m * np.cos(bearing) - north_m * np.sin(bearing)
        return along_m, across_m

    def _interpolate_centerline(self, along_m: ArrayLike, values: np.ndarray) -> np.ndarray:
        return np.interp(np.asarray(along_m, float), self._centerline.stations_m, values)


def scatter_defects(
    from_m: float, to_m: float, gap_m: float, rng: np.random.Generator, lane: int = 1
) -> list[TrueDefect]:
    """Return random defects in the right (1) or left (-1) `lane`, on average `gap_m` apart."""
    defects: list[TrueDefect] = []
    while True:
        label = list(_SIZE_RANGES_M)[rng.integers(len(_SIZE_RANGES_M))]
        length_m, width_m = (rng.uniform(*size_range) for size_range in _SIZE_RANGES_M[label])
        if from_m + length_m > to_m:
            return defects
        across_m = lane * rng.uniform(
            _LANE_EDGE_MARGIN_M + width_m / 2, LANE_WIDTH_M - _LANE_EDGE_MARGIN_M - width_m / 2
        )
        defects.append(TrueDefect(label, from_m + length_m / 2, across_m, length_m, width_m))
        from_m += length_m + _MIN_DEFECT_GAP_M + rng.exponential(max(gap_m - _MIN_DEFECT_GAP_M, 0))
