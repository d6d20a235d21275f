"""Dividing the roads into segments, and computing how much of each was observed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched, groupby, pairwise
from typing import NamedTuple

import numpy as np
import shapely

from roadscope.geometry.interval import Interval
from roadscope.geometry.local_projection import LocalProjection
from roadscope.roads.centerline import STATION_SPACING_M, Road, build_roads_from_paths
from roadscope.roads.map_matching import RoadMatcher, RoadPosition
from roadscope.surveying.structures.evidence import MatchedInterval
from roadscope.surveying.structures.options import Rating
from roadscope.surveying.structures.records import Direction, Segment
from roadscope.surveying.structures.sequences import FrameSequence

# Intervals are short because chainage and the driven distance diverge along a bend.
_MAX_STATIONS_PER_INTERVAL = 10
_MIN_REMAINDER_FRACTION = 0.25  # of a segment; a shorter remainder extends the last segment
_SIMPLIFY_TOLERANCE_M = 0.1
_CONTIGUITY_TOLERANCE_M = 1e-6


@dataclass(frozen=True)
class Segmentation:
    segments: list[Segment] = field(default_factory=list)  # unrated
    matched_intervals: list[MatchedInterval] = field(default_factory=list)
    observed_area_m2: dict[str, float] = field(default_factory=dict)  # by segment id
    off_road_m: float = 0.0  # the driven distance that matches no road


class _Station(NamedTuple):
    """A sample point of a route."""

    along_m: float
    position: RoadPosition | None
    half_width_m: float


class _SegmentGrid:
    """The division of `roads` into segments of `segment_m` meters."""

    def __init__(self, roads: Sequence[Road], segment_m: float) -> None:
        self.roads, self._segment_m = roads, segment_m

    def count_segments(self, road_index: int) -> int:
        segment_count = self.roads[road_index].length_m / self._segment_m
        return max(1, int(segment_count + (1 - _MIN_REMAINDER_FRACTION)))

    def get_segment_index(self, position: RoadPosition) -> int:
        last_index = self.count_segments(position.road_index) - 1
        return min(int(position.along_m // self._segment_m), last_index)

    def get_extent(self, road_index: int, segment_index: int) -> Interval:
        """Return the segment's interval in meters from the start of the road's line."""
        start_m = segment_index * self._segment_m
        if segment_index == self.count_segments(road_index) - 1:
            return Interval(start_m, self.roads[road_index].length_m)
        return Interval(start_m, (segment_index + 1) * self._segment_m)

    def format_segment_id(self, road_index: int, segment_index: int) -> str:
        road = self.roads[road_index]
        return f"{road.id}@{road.start_m + segment_index * self._segment_m:.0f}"


def build_segments(
    sequences: Sequence[FrameSequence],
    roads: Sequence[Road] | None,
    rating: Rating,
    projection: LocalProjection | None,
) -> Segmentation:
    """Match each located sequence to `roads`, or to roads built from the routes if that is None.

    The result has every segment of each road that was driven on, with the roads in driving order.
    """
    if projection is None:
        return Segmentation()
    stations_m = {
        index: _sample_stations(sequence)
        for index, sequence in enumerate(sequences)
        if sequence.is_located and sequence.has_bearings
    }
    paths = [
        (sequences[index].route.to_points(along_m), sequences[index].route.get_bearing(along_m))
        for index, along_m in stations_m.items()
    ]
    grid = _SegmentGrid(build_roads_from_paths(paths) if roads is None else roads, rating.segment_m)
    matcher = RoadMatcher(grid.roads)
    intervals: list[MatchedInterval] = []
    driven_road_indices: dict[int, None] = {}  # an ordered set
    off_road_m = 0.0
    for (index, along_m), path in zip(stations_m.items(), paths, strict=True):
        positions = matcher.match_path(*path)
        half_widths_m = _compute_half_widths_m(sequences[index], along_m, rating.lane_width_m)
        stations = list(
            map(_Station, along_m.tolist(), positions, half_widths_m.tolist(), strict=True)
        )
        intervals += _build_intervals(index, stations, grid)
        driven_road_indices |= {position.road_index: None for position in positions if position}
        off_road_m += STATION_SPACING_M * positions.count(None)

    intervals_by_segment = defaultdict(list)
    observed_area_m2: dict[str, float] = defaultdict(float)
    for interval in intervals:
        intervals_by_segment[interval.segment_id].append(interval)
        observed_area_m2[interval.segment_id] += 2 * interval.half_width_m * interval.along.length
    segments = [
        _build_segment(grid, road_index, segment_index, intervals_by_segment, projection)
        for road_index in driven_road_indices
        for segment_index in range(grid.count_segments(road_index))
    ]
    return Segmentation(segments, intervals, dict(observed_area_m2), off_road_m)


def _sample_stations(sequence: FrameSequence) -> np.ndarray:
    """Return distances along the route, from the first frame to the last frame's visible range."""
    start_m = min(sequence.posed_frames[0].camera.visible_range_m.near_m, 0)
    last_range_m = max(sequence.posed_frames[-1].camera.visible_range_m.far_m, 0)
    end_m = sequence.route.stations_m[-1] + last_range_m
    return np.arange(start_m, end_m + STATION_SPACING_M / 2, STATION_SPACING_M)


def _compute_half_widths_m(
    sequence: FrameSequence, stations_m: np.ndarray, lane_width_m: float
) -> np.ndarray:
    """Return the lane width that a usable frame shows on each side of each station; 0 for none."""
    half_widths_m = np.zeros(len(stations_m))
    for posed, camera_m in zip(sequence.posed_frames, sequence.route.stations_m, strict=True):
        if not posed.frame.rejection_reason and sequence.is_measurable(posed):
            near_m, far_m, half_width_m = posed.camera.visible_range_m
            start, stop = stations_m.searchsorted([camera_m + near_m, camera_m + far_m])
            half_widths_m[start:stop] = min(half_width_m, lane_width_m / 2)
    return half_widths_m


def _build_intervals(
    sequence_index: int, stations: Sequence[_Station], grid: _SegmentGrid
) -> Iterator[MatchedInterval]:
    """Yield intervals of consecutive `stations` that share a segment, a direction and a width."""

    def get_group_key(station: _Station) -> tuple[int, int, bool, float] | None:
        if (position := station.position) is None:
            return None
        segment_index = grid.get_segment_index(position)
        return position.road_index, segment_index, position.is_forward, station.half_width_m

    margin_m = STATION_SPACING_M / 2
    for key, group in groupby(stations, get_group_key):
        if key is None:
            continue
        road_index, segment_index, is_forward, half_width_m = key
        road_start_m = grid.roads[road_index].start_m
        chainage_margin_m = margin_m if is_forward else -margin_m
        for batch in batched(group, _MAX_STATIONS_PER_INTERVAL, strict=False):
            first, last = batch[0], batch[-1]
            assert first.position and last.position
            yield MatchedInterval(
                sequence_index=sequence_index,
                along=Interval(first.along_m - margin_m, last.along_m + margin_m),
                half_width_m=half_width_m,
                segment_id=grid.format_segment_id(road_index, segment_index),
                chainages_m=(
                    road_start_m + first.position.along_m - chainage_margin_m,
                    road_start_m + last.position.along_m + chainage_margin_m,
                ),
                is_forward=is_forward,
            )


def _build_segment(
    grid: _SegmentGrid,
    road_index: int,
    segment_index: int,
    intervals_by_segment: dict[str, list[MatchedInterval]],
    projection: LocalProjection,
) -> Segment:
    road, extent = grid.roads[road_index], grid.get_extent(road_index, segment_index)
    segment_id = grid.format_segment_id(road_index, segment_index)
    intervals = intervals_by_segment.get(segment_id, [])
    chainages = Interval(road.start_m + extent.start, road.start_m + extent.end)
    directions = sorted({Direction.from_is_forward(item.is_forward).value for item in intervals})
    line = road.extract_subline(*extent).simplify(_SIMPLIFY_TOLERANCE_M)
    return Segment(
        id=segment_id,
        road_id=road.id,
        road_name=road.name,
        from_m=round(chainages.start, 1),
        to_m=round(chainages.end, 1),
        coverage=round(_compute_covered_m(intervals, chainages) / extent.length, 2),
        direction=" and ".join(directions) or None,
        geometry=shapely.transform(line, projection.unproject),
    )


def _compute_covered_m(intervals: Sequence[MatchedInterval], chainages: Interval) -> float:
    """Return the length of the part of `chainages` that at least one of `intervals` observed."""
    contiguous_groups: list[list[float]] = []
    for previous, interval in pairwise([None, *intervals]):
        if interval and interval.half_width_m:
            if not (previous and _is_contiguous(previous, interval)):
                contiguous_groups.append([])
            contiguous_groups[-1] += interval.chainages_m
    covered_m, covered_until_m = 0.0, chainages.start
    for start_m, end_m in sorted((min(group), max(group)) for group in contiguous_groups):
        covered_m += max(0, min(end_m, chainages.end) - max(start_m, covered_until_m))
        covered_until_m = max(covered_until_m, end_m)
    return covered_m


def _is_contiguous(previous: MatchedInterval, interval: MatchedInterval) -> bool:
    """Return whether `previous` was observed, and ends where `interval` starts."""
    return (
        bool(previous.half_width_m)
        and previous.sequence_index == interval.sequence_index
        and abs(previous.along.end - interval.along.start) < _CONTIGUITY_TOLERANCE_M
    )
