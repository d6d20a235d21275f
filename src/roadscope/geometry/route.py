"""The camera's path, as a coordinate system of meters along it and meters across it."""

import numpy as np
from numpy.typing import ArrayLike

_EXTENSION_M = 400.0
_MAX_BEND_RAD = np.radians(50)
_MIN_FORWARD_STEP_M = 0.02
_SEARCH_STATION_COUNT = 41  # odd, so that the central station is the camera's


def compute_heading_vectors(bearings_rad: ArrayLike) -> np.ndarray:
    """Return the (..., 2) unit vectors, as (east, north), of (...) `bearings_rad`."""
    return np.stack([np.sin(bearings_rad), np.cos(bearings_rad)], -1)


class Route:
    """A polyline through (N, 2) `points` with (N,) `bearings_rad`, extended straight at both ends.

    `stations_m` holds each point's distance along the route, in which a step that does not move
    forward counts as zero. A distance across the route is positive to the right.
    """

    def __init__(self, points: np.ndarray, bearings_rad: np.ndarray) -> None:
        headings = compute_heading_vectors(bearings_rad)
        steps = np.diff(points, axis=0)
        is_forward = (steps * headings[1:]).sum(1) > _MIN_FORWARD_STEP_M
        step_lengths_m = np.linalg.norm(steps, axis=1) * is_forward
        self.stations_m = np.concatenate([[0], np.cumsum(step_lengths_m)])
        keep_mask = np.concatenate([[True], is_forward])
        vertices = points[keep_mask]
        start, end = vertices[[0, -1]] + headings[[0, -1]] * [[-_EXTENSION_M], [_EXTENSION_M]]
        self._vertex_coordinates = np.ascontiguousarray(np.vstack([start, vertices, end]).T)
        self._vertex_stations_m = np.r_[
            -_EXTENSION_M, self.stations_m[keep_mask], self.stations_m[-1] + _EXTENSION_M
        ]
        self._vertex_bearings_rad = np.unwrap(
            np.r_[bearings_rad[0], bearings_rad[keep_mask], bearings_rad[-1]]
        )

    def get_bearing(self, along_m: ArrayLike) -> np.ndarray:
        """Return the unwrapped bearing, in radians, at each station in `along_m`."""
        along_m = np.asarray(along_m, float)
        return np.interp(along_m, self._vertex_stations_m, self._vertex_bearings_rad)

    def to_points(self, along_m: ArrayLike, across_m: ArrayLike = 0.0) -> np.ndarray:
        """Return the (..., 2) projected points at the route coordinates `along_m`, `across_m`."""
        along_m = np.asarray(along_m, float)
        centers = np.stack(
            [np.interp(along_m, self._vertex_stations_m, xs) for xs in self._vertex_coordinates], -1
        )
        normals = compute_heading_vectors(self.get_bearing(along_m) + np.pi / 2)
        return centers + normals * np.asarray(across_m)[..., None]

    def locate_points(
        self, points: np.ndarray, camera_station_m: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) distances along and across the route of (N, 2) projected `points`.

        The search stops at the nearest sharp bend on each side of `camera_station_m`, because the
        camera cannot see the route beyond it.
        """
        distances_m = np.linalg.norm(points - self.to_points(camera_station_m), axis=1)
        radius_m = distances_m.max() * 1.3 + 1
        stations_m = camera_station_m + np.linspace(-radius_m, radius_m, _SEARCH_STATION_COUNT)
        bends_rad = np.abs(self.get_bearing(stations_m) - self.get_bearing(camera_station_m))
        is_past_bend = bends_rad > _MAX_BEND_RAD
        section_indices = np.cumsum(is_past_bend)
        in_camera_section = section_indices == section_indices[_SEARCH_STATION_COUNT // 2]
        stations_m = stations_m[in_camera_section & ~is_past_bend]
        all_offsets = points[:, None] - self.to_points(stations_m)
        nearest = (all_offsets**2).sum(-1).argmin(1)
        offsets = all_offsets[np.arange(len(points)), nearest]
        headings = compute_heading_vectors(self.get_bearing(stations_m[nearest]))
        across_m = offsets[:, 0] * headings[:, 1] - offsets[:, 1] * headings[:, 0]
        return stations_m[nearest] + (offsets * headings).sum(1), across_m

    def has_turn_between(self, first_m: float, second_m: float) -> bool:
        return bool(abs(self.get_bearing(first_m) - self.get_bearing(second_m)) > _MAX_BEND_RAD)
