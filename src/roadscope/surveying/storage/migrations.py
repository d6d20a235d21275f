"""Reconstructing the evidence of a survey of format 1, which stored only its records.

Each record yields one observation: its best frame and box. Such a survey has no other frames,
and where two cracks overlap, a segment that is rated again counts the overlap twice.
"""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import shapely

from roadscope.geometry.camera import Camera, rotate_clockwise
from roadscope.geometry.interval import Interval
from roadscope.geometry.local_projection import LocalProjection
from roadscope.labels import TRANSVERSE_CRACK
from roadscope.surveying.structures.evidence import (
    Evidence,
    IndexedObservation,
    MatchedInterval,
    Pass,
    TrackedDefect,
)
from roadscope.surveying.structures.observations import Frame, FrameKey, Observation
from roadscope.surveying.structures.records import Defect, Direction, Segment, Survey
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame
from roadscope.surveying.tracking.ground_projection import project_detection

_SEGMENT_SEARCH_RADIUS_M = 30.0
_BEARING_HALF_BASELINE_M = 2


def reconstruct_evidence(survey: Survey) -> Evidence:
    """Return evidence with a one-frame sequence for each frame that a defect refers to."""
    origin_lat_lon = next(((d.lat, d.lon) for d in survey.defects if d.lat and d.lon), None)
    projection = Evidence(origin_lat_lon=origin_lat_lon).projection
    lane_width_m = survey.rating.lane_width_m
    defects_by_frame: dict[FrameKey, list[Defect]] = defaultdict(list)
    for defect in survey.defects:
        defects_by_frame[defect.frame_key].append(defect)
    segments_by_road: dict[str | None, list[Segment]] = defaultdict(list)
    for segment in survey.segments:
        segments_by_road[segment.road_id].append(segment)

    sequences: list[FrameSequence] = []
    tracked_defects: list[TrackedDefect] = []
    matched_intervals: list[MatchedInterval] = []
    frame_keys = sorted(defects_by_frame, key=lambda key: (key[0], key[1] or 0))
    for sequence_index, (source, time_s) in enumerate(frame_keys):
        defects = defects_by_frame[source, time_s]
        anchor = defects[0]  # the camera's pose is derived from this defect's position
        camera = _find_camera(survey, source)
        posed_frame = PosedFrame(Frame(source, time_s, None), camera, np.zeros(2), 0)
        has_bearings = anchor.road_id is not None
        sequence = FrameSequence(False, anchor.lat is not None, has_bearings, [posed_frame])
        passes = [_build_pass(defect, sequence, sequence_index) for defect in defects]
        tracked_defects += [TrackedDefect(d, [p]) for d, p in zip(defects, passes, strict=True)]
        along, across = passes[0].along, passes[0].across
        if projection and anchor.lat and anchor.lon and along and across:
            road_segments = segments_by_road[anchor.road_id]
            bearing_rad = _estimate_bearing(anchor, road_segments, projection)
            camera_offset_m = np.array([across.center, along.center]) * has_bearings
            anchor_point = projection.project((anchor.lon, anchor.lat))
            point = anchor_point - rotate_clockwise(camera_offset_m, bearing_rad)
            posed_frame = replace(posed_frame, point=point, bearing_rad=bearing_rad)
            radius_m = _SEGMENT_SEARCH_RADIUS_M + max(defect.length_m or 0 for defect in defects)
            matched_intervals += [
                _match_segment(segment, anchor, passes[0], lane_width_m)
                for segment in road_segments
                if _compute_chainage_gap_m(segment, anchor) < radius_m
            ]
        sequences.append(replace(sequence, posed_frames=[posed_frame]))
    observed_area_m2 = {
        segment.id: segment.coverage * (segment.to_m - segment.from_m) * lane_width_m
        for segment in survey.segments
        if segment.cracked_pct is not None
    }
    return Evidence(sequences, origin_lat_lon, tracked_defects, matched_intervals, observed_area_m2)


def _find_camera(survey: Survey, source: str) -> Camera:
    """Return the camera of `source`. A photo set stores one camera, under its first photo."""
    directory = PurePosixPath(source).parent
    sibling_cameras = (
        camera for name, camera in survey.cameras.items() if PurePosixPath(name).parent == directory
    )
    return survey.cameras.get(source) or next(sibling_cameras, next(iter(survey.cameras.values())))


def _build_pass(defect: Defect, sequence: FrameSequence, sequence_index: int) -> Pass:
    """Return a pass that is centered on the projected box and has the stored dimensions."""
    observation = Observation(defect.label, defect.score, defect.box)
    detection = project_detection(sequence, 0, observation)
    sizes_m = [defect.length_m, defect.width_m][:: -1 if defect.label == TRANSVERSE_CRACK else 1]
    along, across = (
        interval.resize_to(size_m or interval.length)
        for interval, size_m in zip((detection.along, detection.across), sizes_m, strict=True)
    )
    observations = [IndexedObservation(0, observation)]
    return Pass(sequence_index, observations, along, across, defect.length_m is not None)


def _compute_chainage_gap_m(segment: Segment, defect: Defect) -> float:
    chainage_m = defect.chainage_m or 0
    return Interval(segment.from_m, segment.to_m).compute_gap(Interval(chainage_m, chainage_m))


def _estimate_bearing(
    defect: Defect, road_segments: list[Segment], projection: LocalProjection
) -> float:
    """Return the direction of travel at `defect` in radians, or 0 without `road_segments`."""
    if not road_segments:
        return 0
    segment = min(road_segments, key=lambda segment: _compute_chainage_gap_m(segment, defect))
    line = shapely.transform(segment.geometry, projection.project)
    offsets_m = np.array([-_BEARING_HALF_BASELINE_M, _BEARING_HALF_BASELINE_M])
    stations_m = np.clip((defect.chainage_m or 0) - segment.from_m + offsets_m, 0, None)
    start_point, end_point = shapely.get_coordinates(line.interpolate(stations_m))
    is_reverse = defect.direction == Direction.REVERSE
    return math.atan2(*(end_point - start_point)) + math.pi * is_reverse


def _match_segment(
    segment: Segment, defect: Defect, defect_pass: Pass, lane_width_m: float
) -> MatchedInterval:
    """Return the extent of `segment` along the sequence, aligned at the chainage of `defect`."""
    assert defect_pass.along and defect.chainage_m is not None
    sign = -1 if defect.direction == Direction.REVERSE else 1
    entry_m, exit_m = (segment.from_m, segment.to_m)[::sign]
    start, end = (
        defect_pass.along.center + sign * (chainage_m - defect.chainage_m)
        for chainage_m in (entry_m, exit_m)
    )
    return MatchedInterval(
        sequence_index=defect_pass.sequence_index,
        along=Interval(start, end),
        half_width_m=lane_width_m / 2,
        segment_id=segment.id,
        chainages_m=(entry_m, exit_m),
        is_forward=sign > 0,
    )
