"""Map matching: the most likely road at each point of a path, by the Viterbi algorithm."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import shapely

from roadscope.geometry.route import compute_heading_vectors
from roadscope.roads.centerline import Road

_SEARCH_RADIUS_M = 30.0
_EDGES_PER_CHUNK = 32
_TANGENT_STEP_M = 2

# Emission costs.
_OFFSET_SIGMA_M = 8.0
_PERPENDICULAR_COST = 6
_OVERSHOOT_TOLERANCE_M = 1  # past the end of a line; each further meter costs 1
_MAX_OVERSHOOT_COST = 5
_OFF_ROAD_COST = 4.0  # lower than that of a road that is 23 m away or perpendicular to the path

# Transition costs.
_STEP_MISMATCH_COST_PER_M = 0.2
_JUNCTION_COST = 2.0
_DISCONNECTED_COST = 60.0
_ENTER_OR_EXIT_COST = 25.0
_MAX_JUNCTION_DISTANCE_M = 20.0
_JUNCTION_TOLERANCE_M = 2  # for lines that were digitized slightly short of their junction


class RoadPosition(NamedTuple):
    road_index: int
    along_m: float
    is_forward: bool  # the path runs in the direction of the road's line


type _State = RoadPosition | None  # None is on no road


class _Chunk(NamedTuple):
    road_index: int
    start_m: float  # along the road's line
    line: shapely.LineString


def _split_road(road_index: int, road: Road) -> list[_Chunk]:
    if shapely.get_num_points(road.line) <= _EDGES_PER_CHUNK:
        return [_Chunk(road_index, 0.0, road.line)]
    return [
        _Chunk(
            road_index,
            road.stations_m[start],
            shapely.LineString(road.points[start : start + _EDGES_PER_CHUNK + 1]),
        )
        for start in range(0, len(road.points) - 1, _EDGES_PER_CHUNK)
    ]


class RoadMatcher:
    def __init__(self, roads: Sequence[Road]) -> None:
        self._lines = np.array([road.line for road in roads], object)
        # Locating a point on a line takes time linear in its vertices, so index short chunks.
        chunks = [chunk for index, road in enumerate(roads) for chunk in _split_road(index, road)]
        self._chunk_road_indices = np.array([chunk.road_index for chunk in chunks], int)
        self._chunk_starts_m = np.array([chunk.start_m for chunk in chunks])
        self._tree = shapely.STRtree([chunk.line for chunk in chunks])
        self._get_junctions = cache(self._find_junctions)

    def match_path(self, points: np.ndarray, bearings_rad: np.ndarray) -> list[RoadPosition | None]:
        """Return the position of each of the (N, 2) `points` on a road, or None if off-road."""
        emission_costs = self._compute_emission_costs(points, bearings_rad)
        steps_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
        total_costs = dict(emission_costs[0])
        backpointers: list[dict[_State, _State]] = []
        for point, step_m, state_costs in zip(points[1:], steps_m, emission_costs[1:], strict=True):
            previous_costs, total_costs = total_costs, {}
            backpointers.append({})
            for state, emission_cost in state_costs.items():
                costs = {
                    previous: cost + self._compute_transition_cost(previous, state, point, step_m)
                    for previous, cost in previous_costs.items()
                }
                best_previous = backpointers[-1][state] = min(costs, key=costs.__getitem__)
                total_costs[state] = costs[best_previous] + emission_cost
        states = [min(total_costs, key=total_costs.__getitem__)]
        for previous_states in reversed(backpointers):
            states.append(previous_states[states[-1]])
        return states[::-1]

    def _find_nearest_chunks(self, geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return point indices and chunk indices: for each point, each nearby road's nearest."""
        point_indices, chunk_indices = self._tree.query(geometries, "dwithin", _SEARCH_RADIUS_M)
        chunk_lines = self._tree.geometries[chunk_indices]
        order = np.argsort(shapely.distance(geometries[point_indices], chunk_lines), kind="stable")
        pair_ids = point_indices * len(self._lines) + self._chunk_road_indices[chunk_indices]
        nearest = order[np.unique(pair_ids[order], return_index=True)[1]]
        return point_indices[nearest], chunk_indices[nearest]

    def _compute_emission_costs(
        self, points: np.ndarray, bearings_rad: np.ndarray
    ) -> list[dict[_State, float]]:
        """Return the cost of each candidate state, for each of `points`."""
        geometries = shapely.points(points)
        point_indices, chunk_indices = self._find_nearest_chunks(geometries)
        lines = self._tree.geometries[chunk_indices]
        along_m = shapely.line_locate_point(lines, geometries[point_indices])
        behind, nearest, ahead = (
            shapely.get_coordinates(
                shapely.line_interpolate_point(lines, (along_m + step_m).clip(min=0))
            )
            for step_m in (-_TANGENT_STEP_M, 0, _TANGENT_STEP_M)
        )
        chords = ahead - behind
        tangents = chords / np.linalg.norm(chords, axis=1, keepdims=True).clip(min=1e-9)
        cosines = (tangents * compute_heading_vectors(bearings_rad[point_indices])).sum(1)
        offsets = points[point_indices] - nearest
        overshoots_m = np.abs((offsets * tangents).sum(1))
        costs = 0.5 * (offsets**2).sum(1) / _OFFSET_SIGMA_M**2
        costs += _PERPENDICULAR_COST * (1 - cosines**2)
        costs += (overshoots_m - _OVERSHOOT_TOLERANCE_M).clip(0, _MAX_OVERSHOOT_COST)

        positions = map(
            RoadPosition,
            self._chunk_road_indices[chunk_indices].tolist(),
            (along_m + self._chunk_starts_m[chunk_indices]).tolist(),
            (cosines > 0).tolist(),
            strict=True,
        )
        emission_costs: list[dict[_State, float]] = [{None: _OFF_ROAD_COST} for _ in points]
        for index, position, cost in zip(
            point_indices.tolist(), positions, costs.tolist(), strict=True
        ):
            emission_costs[index][position] = cost
        return emission_costs

    def _compute_transition_cost(
        self, previous: _State, current: _State, point: np.ndarray, step_m: float
    ) -> float:
        if previous is None or current is None:
            return 0 if previous is current else _ENTER_OR_EXIT_COST
        if previous.road_index == current.road_index:
            mismatch_m = abs(abs(current.along_m - previous.along_m) - step_m)
            return min(_STEP_MISMATCH_COST_PER_M * mismatch_m, _JUNCTION_COST)
        junctions = self._get_junctions(*sorted((previous.road_index, current.road_index)))
        if any(math.dist(point, junction) < _MAX_JUNCTION_DISTANCE_M for junction in junctions):
            return _JUNCTION_COST
        return _DISCONNECTED_COST

    def _find_junctions(self, first_index: int, second_index: int) -> list[list[float]]:
        """Return the points at which two roads meet."""
        buffered = self._lines[second_index].buffer(_JUNCTION_TOLERANCE_M, quad_segs=2)
        return shapely.get_coordinates(self._lines[first_index].intersection(buffered)).tolist()
