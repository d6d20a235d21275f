"""Road centerlines, and building them from driven paths when no roads file is given."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from roadscope.geometry.route import compute_heading_vectors

STATION_SPACING_M = 2.0  # between the points at which a route is matched to roads
_MAX_SAME_ROAD_OFFSET_M = 12.0
_MAX_ABREAST_OFFSET_M = 0.6 * STATION_SPACING_M  # excludes the path's own previous point
_MIN_PARALLEL_COSINE = 0.85
_MIN_ROAD_LENGTH_M = 5.0
_MAX_TURN_LENGTH_M = 2 * _MAX_SAME_ROAD_OFFSET_M


@dataclass(frozen=True, eq=False)
class Road:
    """One continuous line, in meters.

    The parts of a multipart road share its `id`, and `start_m` continues its chainage.
    """

    id: str
    line: shapely.LineString
    name: str | None = None
    start_m: float = 0.0

    @cached_property
    def points(self) -> np.ndarray:
        """The (N, 2) vertices of `line`."""
        return shapely.get_coordinates(self.line)

    @cached_property
    def stations_m(self) -> np.ndarray:
        """The (N,) distances of `points` along `line`."""
        return np.concatenate([[0], np.hypot(*np.diff(self.points, axis=0).T).cumsum()])

    @property
    def length_m(self) -> float:
        return float(self.stations_m[-1])

    def extract_subline(self, from_m: float, to_m: float) -> shapely.LineString:
        """Return the part of `line` between two distances along it.

        `shapely.ops.substring` iterates over the whole line, which is slow for a long drive.
        """
        stations_m = self.stations_m
        start, stop = stations_m.searchsorted(from_m, "right"), stations_m.searchsorted(to_m)
        window = slice(max(start - 1, 0), stop + 1)
        along_m = [from_m, *stations_m[start:stop], to_m]
        return shapely.linestrings(
            *(np.interp(along_m, stations_m[window], axis) for axis in self.points[window].T)
        )


def build_roads_from_paths(paths: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Road]:
    """Return a road for each part of `paths` that was not driven before, in either direction.

    A path is (N, 2) points in meters and their (N,) bearings in radians.
    """
    # The (point, heading) pairs of the roads so far, by grid cell.
    grid: dict[tuple[int, int], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    polylines: list[list[np.ndarray]] = []
    for points, bearings_rad in paths:
        polylines.append([])
        for point, heading in zip(points, compute_heading_vectors(bearings_rad), strict=True):
            column, row = (point // _MAX_SAME_ROAD_OFFSET_M).astype(int).tolist()
            neighbors = [
                item for i in (-1, 0, 1) for j in (-1, 0, 1) for item in grid[column + i, row + j]
            ]
            if neighbors and _is_on_existing_road(point, heading, np.array(neighbors)):
                polylines.append([])
            else:
                polylines[-1].append(point)
                grid[column, row].append((point, heading))
    lines = [shapely.LineString(polyline) for polyline in polylines if len(polyline) > 1]
    max_length_m = max((line.length for line in lines), default=0)
    # If there are long lines, the short ones are the turns between roads.
    min_length_m = max(_MIN_ROAD_LENGTH_M, min(max_length_m, _MAX_TURN_LENGTH_M))
    road_lines = (line for line in lines if line.length >= min_length_m)
    return [Road(f"track-{index}", line) for index, line in enumerate(road_lines, 1)]


def _is_on_existing_road(point: np.ndarray, heading: np.ndarray, neighbors: np.ndarray) -> bool:
    """Return whether one of the (N, 2, 2) `neighbors` is abreast of `point` and parallel to it."""
    offsets, headings = point - neighbors[:, 0], neighbors[:, 1]
    is_abreast = np.abs((offsets * headings).sum(1)) < _MAX_ABREAST_OFFSET_M
    is_near = np.linalg.norm(offsets, axis=1) < _MAX_SAME_ROAD_OFFSET_M
    is_parallel = np.abs(headings @ heading) > _MIN_PARALLEL_COSINE
    return bool((is_abreast & is_near & is_parallel).any())
