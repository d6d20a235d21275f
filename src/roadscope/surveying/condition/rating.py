"""Rating each segment by the defects that lie on it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from roadscope.geometry.interval import Interval
from roadscope.labels import (
    ALLIGATOR_CRACK,
    CRACK_LABELS,
    DAMAGE_LABELS,
    LONGITUDINAL_CRACK,
    POTHOLE,
    TRANSVERSE_CRACK,
)
from roadscope.surveying.structures.evidence import Evidence, MatchedInterval, TrackedDefect
from roadscope.surveying.structures.measurements import (
    MIN_EXTENT_M,
    build_footprint,
    compute_dimensions,
)
from roadscope.surveying.structures.options import Rating
from roadscope.surveying.structures.records import Condition, Direction, Segment, Survey

_MIN_DENSITY_LENGTH_M = 50  # a shorter segment counts as this long in its potholes per 100 m
_MIN_SEARCH_LENGTH_M = 1  # of a defect, when the segments that it overlaps are looked up


def classify_condition(
    coverage: float, cracked_pct: float, pothole_count: int, length_m: float, rating: Rating
) -> Condition:
    if coverage < rating.min_coverage:
        return Condition.UNSURVEYED
    potholes_per_100_m = pothole_count * 100 / max(length_m, _MIN_DENSITY_LENGTH_M)
    if cracked_pct > rating.poor_above_pct or potholes_per_100_m >= rating.poor_potholes:
        return Condition.POOR
    if cracked_pct < rating.good_below_pct and not pothole_count:
        return Condition.GOOD
    return Condition.FAIR


def clear_unsupported_ratings(segment: Segment, model_classes: Sequence[str]) -> Segment:
    """Return `segment` without a rating unless `model_classes` include every damage label.

    A model that cannot detect one type of damage would rate a road as good in spite of it.
    """
    if all(label in model_classes for label in DAMAGE_LABELS):
        return segment
    return replace(
        segment,
        condition=Condition.UNSURVEYED.value,
        potholes=segment.potholes if POTHOLE in model_classes else None,
        cracked_pct=None,
        longitudinal_m=None,
        transverse_m=None,
        alligator_m2=None,
    )


class SegmentRater:
    """Rates the segments of `survey` by a set of defects that can change incrementally.

    `model_classes` are the classes that the model can detect. No argument is modified.
    """

    def __init__(self, evidence: Evidence, survey: Survey, model_classes: Sequence[str]) -> None:
        self._rating, self._model_classes = survey.rating, model_classes
        self._observed_area_m2 = evidence.observed_area_m2
        self._segments = {segment.id: segment for segment in survey.segments}
        self._intervals_by_sequence: dict[int, list[MatchedInterval]] = defaultdict(list)
        self._intervals_by_segment: dict[str, list[MatchedInterval]] = defaultdict(list)
        for interval in sorted(evidence.matched_intervals):
            self._intervals_by_sequence[interval.sequence_index].append(interval)
            self._intervals_by_segment[interval.segment_id].append(interval)
        self._defects_by_segment: dict[str, dict[str, TrackedDefect]] = defaultdict(dict)

    def locate_defect(self, tracked: TrackedDefect) -> TrackedDefect:
        """Return `tracked` with its segment, road, chainage and direction, if it is on a road."""
        primary_pass = tracked.passes[0]
        if not primary_pass.along:
            return tracked
        center_m = primary_pass.along.center
        intervals = self._find_intervals(primary_pass.sequence_index, Interval(center_m, center_m))
        if not intervals:
            return tracked
        interval = intervals[0]
        segment = self._segments[interval.segment_id]
        chainage_m = np.interp(center_m, interval.along, interval.chainages_m)
        record = replace(
            tracked.defect,
            segment_id=segment.id,
            road_id=segment.road_id,
            chainage_m=round(float(chainage_m.clip(segment.from_m, segment.to_m)), 1),
            direction=Direction.from_is_forward(interval.is_forward).value,
        )
        return TrackedDefect(record, tracked.passes)

    def add_defect(self, tracked: TrackedDefect) -> set[str]:
        """Count a result of `locate_defect`, and return the ids of the segments that it affects."""
        segment_ids = self._find_segment_ids(tracked)
        for segment_id in segment_ids:
            self._defects_by_segment[segment_id][tracked.defect.id] = tracked
        return segment_ids

    def remove_defect(self, tracked: TrackedDefect) -> set[str]:
        """Undo `add_defect`, and return the ids of the segments that this affects."""
        segment_ids = self._find_segment_ids(tracked)
        for segment_id in segment_ids:
            del self._defects_by_segment[segment_id][tracked.defect.id]
        return segment_ids

    def rate_segment(self, segment_id: str) -> Segment:
        """Return the segment with the quantities and the condition that its defects give."""
        return clear_unsupported_ratings(self._measure_segment(segment_id), self._model_classes)

    def _measure_segment(self, segment_id: str) -> Segment:
        segment = self._segments[segment_id]
        quantities: dict[str, float] = defaultdict(float)
        for tracked in self._defects_by_segment[segment_id].values():
            quantities[tracked.defect.label] += self._compute_quantity(tracked, segment_id)
        pothole_count = round(quantities[POTHOLE])
        if not (observed_area_m2 := self._observed_area_m2.get(segment_id)):
            return replace(segment, potholes=pothole_count or None)
        cracked_area_m2 = self._compute_cracked_area_m2(segment_id)
        cracked_pct = round(min(100, 100 * cracked_area_m2 / observed_area_m2), 1)
        length_m = segment.to_m - segment.from_m
        condition = classify_condition(
            segment.coverage, cracked_pct, pothole_count, length_m, self._rating
        )
        return replace(
            segment,
            potholes=pothole_count,
            cracked_pct=cracked_pct,
            condition=condition.value,
            longitudinal_m=round(quantities[LONGITUDINAL_CRACK], 1),
            transverse_m=round(quantities[TRANSVERSE_CRACK], 1),
            alligator_m2=round(quantities[ALLIGATOR_CRACK], 1),
        )

    def _find_intervals(self, sequence_index: int, along: Interval) -> list[MatchedInterval]:
        """Return the matched intervals of one sequence that overlap `along`."""
        intervals = self._intervals_by_sequence[sequence_index]
        start = bisect_right(intervals, along.start, key=lambda interval: interval.along.end)
        stop = bisect_right(intervals, along.end, key=lambda interval: interval.along.start)
        return intervals[start:stop]

    def _find_segment_ids(self, tracked: TrackedDefect) -> set[str]:
        return {
            interval.segment_id
            for defect_pass in tracked.passes
            if defect_pass.along
            for interval in self._find_intervals(
                defect_pass.sequence_index, defect_pass.along.expand_to(_MIN_SEARCH_LENGTH_M)
            )
        }

    def _compute_quantity(self, tracked: TrackedDefect, segment_id: str) -> float:
        """Return the count, length in m or area in m² that `tracked` contributes to a segment."""
        record, primary_pass = tracked.defect, tracked.passes[0]
        if record.label == POTHOLE:
            return record.segment_id == segment_id
        along, across = primary_pass.along, primary_pass.across
        if not (primary_pass.is_measured and along and across and record.segment_id):
            return 0
        length_m, _, area_m2 = compute_dimensions(record.label, along, across)
        if record.label == TRANSVERSE_CRACK:
            return length_m * (record.segment_id == segment_id)
        along = along.expand_to(MIN_EXTENT_M)
        overlap_m = sum(
            -along.compute_gap(interval.along)
            for interval in self._find_intervals(primary_pass.sequence_index, along)
            if interval.segment_id == segment_id
        )
        return (area_m2 or length_m) * overlap_m / along.length

    def _compute_cracked_area_m2(self, segment_id: str) -> float:
        """Return the sum, over all passes, of the union of the cracks in the observed lane."""
        footprints = defaultdict(list)
        for tracked in self._defects_by_segment[segment_id].values():
            label = tracked.defect.label
            for defect_pass in tracked.passes if label in CRACK_LABELS else []:
                if defect_pass.is_measured and defect_pass.along and defect_pass.across:
                    footprint = build_footprint(label, defect_pass.along, defect_pass.across)
                    footprints[defect_pass.sequence_index].append(footprint)
        cracked_regions = {index: shapely.union_all(items) for index, items in footprints.items()}
        return sum(
            cracked_regions[interval.sequence_index].intersection(_build_lane(interval)).area
            for interval in self._intervals_by_segment[segment_id]
            if interval.half_width_m and interval.sequence_index in cracked_regions
        )


def _build_lane(interval: MatchedInterval) -> shapely.Polygon:
    """Return the observed part of the lane in (along, across) meters."""
    along, half_width_m = interval.along, interval.half_width_m
    return shapely.box(along.start, -half_width_m, along.end, half_width_m)
