"""Associating ground detections into tracklets: the detections of one defect on one pass."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from roadscope.geometry.interval import Interval
from roadscope.labels import (
    CRACK_LABELS,
    ELLIPTICAL_LABELS,
    LONGITUDINAL_CRACK,
    TRANSVERSE_CRACK,
    WORN_MARKING,
)
from roadscope.surveying.manholes import get_tracking_label
from roadscope.surveying.structures.measurements import CRACK_BAND_M, build_footprint
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.ground_projection import GroundDetection
from roadscope.utils.association import UnionFind, match_greedily

# Estimating a tracklet's extent and choosing its best detection.
_LATERAL_ERROR_PER_M = 0.03  # per meter of distance from the camera
_MIN_ERROR_M = 0.05
_TRUNCATED_WEIGHT = 0.01
_END_ERROR_FACTOR = 2
_COMPLETE_SCORE_BONUS = 0.5
_DISTANCE_OFFSET_M = 2

# The gate for linking two detections is the sum of these terms, along and across the route.
_BASE_GATE_ALONG_M, _BASE_GATE_ACROSS_M = 0.15, 0.1
_RANGE_ERROR_FACTOR = 1.5
_PHOTO_GATE_ALONG_M, _PHOTO_GATE_ACROSS_M = 1.5, 0.7  # photo positions are not smoothed
_ODOMETRY_DRIFT_ALONG, _ODOMETRY_DRIFT_ACROSS = 0.3, 0.1  # per meter between the two frames
_MAX_LINK_DISTANCE_M = 20
_LABEL_CHANGE_COST = 1.0  # keeps a pothole and an adjacent manhole in separate tracklets

# Merging and confirming tracklets.
_MIN_CRACK_IOU = 0.4  # between the footprints of cracks with different labels
_MIN_OVERLAP_FRACTION = 0.25  # of the smaller footprint
_MIN_FRAMES_TO_REQUIRE_CONFIRMATION = 3


class _UncertainInterval(NamedTuple):
    interval: Interval
    start_error_m: float
    end_error_m: float


@dataclass(frozen=True, eq=False)
class Tracklet:
    sequence: FrameSequence
    detections: list[GroundDetection]

    @cached_property
    def label(self) -> str:
        """The label with the highest total score."""
        total_scores: dict[str, float] = defaultdict(float)
        for detection in self.detections:
            total_scores[detection.observation.label] += detection.observation.score
        return max(total_scores, key=total_scores.__getitem__)

    @cached_property
    def along(self) -> Interval:
        detections = self._same_label_detections
        if self.label in (*ELLIPTICAL_LABELS, TRANSVERSE_CRACK):
            return self._average_intervals([(d.along, d.is_complete) for d in detections])
        return _compute_union([_UncertainInterval(d.along, *d.along_errors_m) for d in detections])

    @cached_property
    def across(self) -> Interval:
        detections = self._same_label_detections
        if self.label != TRANSVERSE_CRACK:
            return self._average_intervals([(d.across, d.is_complete_across) for d in detections])
        intervals = []
        for detection in detections:
            error_m = _LATERAL_ERROR_PER_M * detection.distance_m
            intervals.append(_UncertainInterval(detection.across, error_m, error_m))
        return _compute_union(intervals)

    @cached_property
    def best_detection(self) -> GroundDetection:
        """The detection for the record's photo: preferably confident, near and not truncated."""
        return max(self._same_label_detections, key=_rank_detection)

    @property
    def is_measured(self) -> bool:
        return self.sequence.is_measurable(self.best_detection.posed_frame) and any(
            detection.is_in_range for detection in self._same_label_detections
        )

    @property
    def frame_count(self) -> int:
        return len({detection.frame_index for detection in self.detections})

    @cached_property
    def _same_label_detections(self) -> list[GroundDetection]:
        return [item for item in self.detections if item.observation.label == self.label]

    def _average_intervals(self, intervals: list[tuple[Interval, bool]]) -> Interval:
        """Return the inverse-variance mean of an (interval, is_complete) pair for each detection.

        Near detections therefore dominate, and truncated ones have almost no weight.
        """
        errors_m = np.array([d.mean_error_m + _MIN_ERROR_M for d in self._same_label_detections])
        weights = np.array([1 if complete else _TRUNCATED_WEIGHT for _, complete in intervals])
        bounds = [interval for interval, _ in intervals]
        return Interval(*np.average(bounds, axis=0, weights=weights / errors_m**2).tolist())


def _rank_detection(detection: GroundDetection) -> tuple[bool, float]:
    score = detection.observation.score * (1 + _COMPLETE_SCORE_BONUS * detection.is_complete)
    return detection.observation.is_confident, score / (detection.distance_m + _DISTANCE_OFFSET_M)


def _compute_union(items: Sequence[_UncertainInterval]) -> Interval:
    """Return a union whose ends come from the intervals that extend farthest, less their error."""
    first = min(
        items, key=lambda item: item.interval.start + _END_ERROR_FACTOR * item.start_error_m
    )
    last = max(items, key=lambda item: item.interval.end - _END_ERROR_FACTOR * item.end_error_m)
    start, end = first.interval.start, last.interval.end
    return Interval(min(start, end), max(start, end))


def build_tracklets(
    sequence: FrameSequence, detections: Sequence[GroundDetection]
) -> tuple[list[Tracklet], int]:
    """Link `detections` from frame to frame, and merge the fragments of each defect.

    Return the confirmed tracklets, and the number of confident ones dropped as false positives.
    """
    tracklets = _merge_fragments(sequence, _link_detections(sequence, detections))
    confident = [item for item in tracklets if item.best_detection.observation.is_confident]
    confirmed = list(filter(_is_confirmed, confident))
    return confirmed, len(confident) - len(confirmed)


def _link_detections(
    sequence: FrameSequence, detections: Sequence[GroundDetection]
) -> list[list[GroundDetection]]:
    """Link in reverse time order, so that each chain starts at its nearest, most accurate box."""
    detections_by_frame = defaultdict(list)
    for detection in detections:
        detections_by_frame[detection.frame_index].append(detection)
    chains: list[list[GroundDetection]] = []
    active_chains: list[list[GroundDetection]] = []
    for frame_index in sorted(detections_by_frame, reverse=True):
        frame_detections = detections_by_frame[frame_index]
        max_along_m = max(item.along.end for item in frame_detections) + _MAX_LINK_DISTANCE_M
        active_chains = [chain for chain in active_chains if chain[-1].along.start < max_along_m]
        costs = sorted(
            (cost, i, j)
            for i, detection in enumerate(frame_detections)
            for j, chain in enumerate(active_chains)
            if (cost := _compute_link_cost(chain[-1], detection, sequence)) is not None
        )
        matches = match_greedily((i, j) for _, i, j in costs)
        for i, j in matches.items():
            active_chains[j].append(frame_detections[i])
        new_chains = [[item] for i, item in enumerate(frame_detections) if i not in matches]
        chains += new_chains
        active_chains += new_chains
    return chains


def _compute_link_cost(
    first: GroundDetection, second: GroundDetection, sequence: FrameSequence
) -> float | None:
    """Return the normalized offset between two detections, or None if they cannot be linked."""
    first_label, second_label = first.observation.label, second.observation.label
    if get_tracking_label(first_label) != get_tracking_label(second_label):
        return None
    range_error_m = max(min(first.along_errors_m), min(second.along_errors_m))
    distance_m = max(first.distance_m, second.distance_m)
    gate_along_m = _BASE_GATE_ALONG_M + _RANGE_ERROR_FACTOR * range_error_m
    gate_across_m = _BASE_GATE_ACROSS_M + _LATERAL_ERROR_PER_M * distance_m
    if not sequence.is_video:
        gate_along_m += _PHOTO_GATE_ALONG_M
        gate_across_m += _PHOTO_GATE_ACROSS_M
    if not sequence.is_located:  # the distance between the two frames is itself uncertain
        stations_m = sequence.route.stations_m
        baseline_m = abs(stations_m[first.frame_index] - stations_m[second.frame_index])
        gate_along_m += _ODOMETRY_DRIFT_ALONG * baseline_m
        gate_across_m += _ODOMETRY_DRIFT_ACROSS * baseline_m
    if (
        first.along.compute_gap(second.along) > gate_along_m
        or first.across.compute_gap(second.across) > gate_across_m
    ):
        return None
    cost = abs(first.along.center - second.along.center) / (gate_along_m + first.along.length)
    cost += abs(first.across.center - second.across.center) / (gate_across_m + first.across.length)
    return cost + _LABEL_CHANGE_COST * (first_label != second_label)


def _merge_fragments(
    sequence: FrameSequence, chains: list[list[GroundDetection]]
) -> list[Tracklet]:
    """Merge the chains of one defect: a model splits long cracks, and confuses crack types."""
    if not chains:
        return []
    tracklets = [Tracklet(sequence, chain) for chain in chains]
    footprints = [build_footprint(item.label, item.along, item.across) for item in tracklets]
    groups = UnionFind(len(tracklets))
    pairs = shapely.STRtree(footprints).query(np.array(footprints, object), "dwithin", CRACK_BAND_M)
    for i, j in zip(*pairs, strict=True):
        if i < j and _is_same_defect(tracklets[i], tracklets[j], footprints[i], footprints[j]):
            groups.union(i, j)
    return [
        tracklets[group[0]]  # which keeps its cached properties
        if len(group) == 1
        else Tracklet(sequence, [detection for i in group for detection in chains[i]])
        for group in groups
    ]


def _is_same_defect(
    first: Tracklet,
    second: Tracklet,
    first_footprint: shapely.Polygon,
    second_footprint: shapely.Polygon,
) -> bool:
    overlap_m2 = first_footprint.intersection(second_footprint).area
    if first.label != second.label:
        are_cracks = first.label in CRACK_LABELS and second.label in CRACK_LABELS
        union_m2 = first_footprint.area + second_footprint.area - overlap_m2
        return are_cracks and overlap_m2 > _MIN_CRACK_IOU * union_m2
    is_collinear = abs(first.across.center - second.across.center) < CRACK_BAND_M
    if first.label == LONGITUDINAL_CRACK:
        return is_collinear
    if first.label == WORN_MARKING and is_collinear:  # a lane line is detected in fragments too
        return True
    if first.label == TRANSVERSE_CRACK:
        return abs(first.along.center - second.along.center) < CRACK_BAND_M
    return overlap_m2 > _MIN_OVERLAP_FRACTION * min(first_footprint.area, second_footprint.area)


def _is_confirmed(tracklet: Tracklet) -> bool:
    """Return whether `tracklet` has two frames, or few usable frames had its position in view."""
    sequence = tracklet.sequence
    if not sequence.is_video or tracklet.frame_count > 1:
        return True
    near_m, far_m, _ = tracklet.best_detection.posed_frame.camera.visible_range_m
    start, stop = sequence.route.stations_m.searchsorted(
        [tracklet.along.center - far_m, tracklet.along.center - near_m]
    )
    usable_count = sum(
        not item.frame.rejection_reason for item in sequence.posed_frames[start:stop]
    )
    return usable_count < _MIN_FRAMES_TO_REQUIRE_CONFIRMATION
