"""Associating the tracklets of one defect across passes, whose GPS errors differ."""

from collections.abc import Sequence

import numpy as np
import shapely

from roadscope.labels import TRANSVERSE_CRACK
from roadscope.surveying.tracking.tracklets import Tracklet
from roadscope.utils.association import UnionFind

MAX_GPS_OFFSET_M = 9.0  # between two passes
_MAX_PHOTO_OFFSET_M = 3.0
_MAX_SAME_PASS_GAP_M = 25.0
_MIN_PARALLEL_COSINE = 0.7
_MAX_COMPACT_SIZE_M = 2  # a smaller defect can match from any direction of travel
_SIZE_OFFSET_M = 0.3  # limits the ratio between two very small sizes
_SUPPORT_RADIUS_M = 80.0
_SHIFT_TOLERANCE_M = 1.5
_CENTERLINE_STEP_M = 2


def merge_passes(tracklets: Sequence[Tracklet]) -> list[list[Tracklet]]:
    """Group the tracklets of each physical defect.

    GPS error drifts slowly, so two passes are shifted against each other by about the same
    amount at neighboring defects. Pairs whose shift their neighbors share are merged first,
    which prevents an off-by-one match along a row of potholes.
    """
    groups = UnionFind(len(tracklets))
    indices = [index for index, tracklet in enumerate(tracklets) if _has_map_position(tracklet)]
    for a, b in _rank_candidate_pairs([tracklets[index] for index in indices]):
        first, second = indices[a], indices[b]
        if not any(
            _is_same_pass(tracklets[i], tracklets[j])
            for i in groups.get_members(first)
            for j in groups.get_members(second)
        ):
            groups.union(first, second)
    return [[tracklets[index] for index in group] for group in groups]


def _rank_candidate_pairs(tracklets: Sequence[Tracklet]) -> list[tuple[int, int]]:
    """Return the index pairs of `tracklets` that may be the same defect, most likely first."""
    lines = np.array([_build_centerline(tracklet) for tracklet in tracklets], object)
    nearby_pairs = shapely.STRtree(lines).query(lines, "dwithin", MAX_GPS_OFFSET_M).T.tolist()
    pairs = [(i, j) for i, j in nearby_pairs if i < j and _can_merge(tracklets[i], tracklets[j])]
    if not pairs:
        return []
    centers = shapely.get_coordinates(shapely.centroid(lines))
    first_indices, second_indices = np.array(pairs).T
    shifts = centers[second_indices] - centers[first_indices]
    support = _compute_shift_support(centers[first_indices], shifts)
    size_costs = [_compute_size_cost(tracklets[i], tracklets[j]) for i, j in pairs]
    distances_m = shapely.distance(lines[first_indices], lines[second_indices])
    costs = distances_m / MAX_GPS_OFFSET_M + size_costs - support
    return [pairs[index] for index in np.argsort(costs, kind="stable")]


def _build_centerline(tracklet: Tracklet) -> shapely.LineString:
    point_count = max(2, round(tracklet.along.length / _CENTERLINE_STEP_M) + 1)
    along_m = np.linspace(*tracklet.along, point_count)
    return shapely.LineString(tracklet.sequence.route.to_points(along_m, tracklet.across.center))


def _has_map_position(tracklet: Tracklet) -> bool:
    sequence = tracklet.sequence
    return (
        sequence.is_located
        and sequence.has_bearings
        and (sequence.is_video or tracklet.is_measured)
    )


def _is_same_pass(first: Tracklet, second: Tracklet) -> bool:
    return (
        first.sequence is second.sequence
        and first.along.compute_gap(second.along) <= _MAX_SAME_PASS_GAP_M
        and not first.sequence.route.has_turn_between(first.along.center, second.along.center)
    )


def _can_merge(first: Tracklet, second: Tracklet) -> bool:
    if first.label != second.label or _is_same_pass(first, second):
        return False
    # The gate for two photos is tighter, since each may have been taken of a different defect.
    if not (first.sequence.is_video or second.sequence.is_video):
        return _build_centerline(first).distance(_build_centerline(second)) < _MAX_PHOTO_OFFSET_M
    first_bearing_rad, second_bearing_rad = (
        float(item.sequence.route.get_bearing(item.along.center)) for item in (first, second)
    )
    is_parallel = abs(np.cos(first_bearing_rad - second_bearing_rad)) > _MIN_PARALLEL_COSINE
    return is_parallel or _get_size_m(first) < _MAX_COMPACT_SIZE_M


def _get_size_m(tracklet: Tracklet) -> float:
    return tracklet.across.length if tracklet.label == TRANSVERSE_CRACK else tracklet.along.length


def _compute_size_cost(first: Tracklet, second: Tracklet) -> float:
    ratio = (_get_size_m(first) + _SIZE_OFFSET_M) / (_get_size_m(second) + _SIZE_OFFSET_M)
    return abs(float(np.log(ratio)))


def _compute_shift_support(positions: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return, for each of N candidate pairs, a weighted count of nearby pairs with a similar shift.

    `positions` and `shifts` are (N, 2), in meters.
    """
    points = shapely.points(shifts * _SUPPORT_RADIUS_M / _SHIFT_TOLERANCE_M + positions)
    i, j = shapely.STRtree(points).query(points, "dwithin", 2 * _SUPPORT_RADIUS_M)
    is_near = np.linalg.norm(positions[i] - positions[j], axis=1) < _SUPPORT_RADIUS_M
    agreement = 1 - np.linalg.norm(shifts[i] - shifts[j], axis=1) / _SHIFT_TOLERANCE_M
    return np.bincount(i, is_near * agreement.clip(min=0), len(positions)) - 1
