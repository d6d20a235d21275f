"""Building the record of a defect from its tracklets, or of an event from its observations."""

import math
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from roadscope.geometry.local_projection import LocalProjection
from roadscope.surveying.structures.evidence import IndexedObservation
from roadscope.surveying.structures.measurements import compute_dimensions
from roadscope.surveying.structures.observations import Frame, Observation
from roadscope.surveying.structures.records import Defect, round_box
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.defect_ids import compute_defect_id
from roadscope.surveying.tracking.tracklets import Tracklet

_GPS_ERROR_M = 3.0  # typical of a consumer receiver under open sky
_ASSUMED_HEIGHT_RELATIVE_ERROR = 0.25
_MIN_UNCALIBRATED_ERROR_M = 10
_EVENT_POSITION_ERROR_M = 30.0  # an event is given the position of the camera
# A pass contributes to the position if it measured about this much of the primary pass's length.
_MIN_LENGTH_FRACTION = 0.7
_LENGTH_TOLERANCE_M = 1


def select_primary_tracklet(tracklets: Sequence[Tracklet]) -> Tracklet:
    """Return the tracklet with the highest total score, preferring those that are measured."""
    return max(
        tracklets,
        key=lambda tracklet: (
            tracklet.is_measured,
            sum(detection.observation.score for detection in tracklet.detections),
        ),
    )


def build_defect(tracklets: Sequence[Tracklet], projection: LocalProjection | None) -> Defect:
    """Return the record of one defect, given one tracklet for each pass."""
    primary = select_primary_tracklet(tracklets)
    best = primary.best_detection
    first = min(tracklets[0].detections, key=lambda detection: detection.frame_index)
    length_m = width_m = area_m2 = lon_lat = position_error_m = None
    if primary.is_measured:
        dimensions = compute_dimensions(primary.label, primary.along, primary.across)
        length_m, width_m, area_m2 = (value and round(value, 2) for value in dimensions)
    if primary.sequence.is_located and projection:
        # A pass that observed only part of a long crack has a different center, so it is excluded.
        min_length_m = _MIN_LENGTH_FRACTION * primary.along.length - _LENGTH_TOLERANCE_M
        centers = [_compute_center(item) for item in tracklets if item.along.length > min_length_m]
        lon_lat = projection.unproject(np.mean(centers, axis=0))
        position_error_m = round(_estimate_position_error_m(primary), 1)
    return _create_record(
        best.posed_frame.frame,
        best.observation,
        lon_lat,
        id=_compute_initial_id(first.posed_frame.frame, first.observation, best.observation.label),
        score=round(max(d.observation.score for item in tracklets for d in item.detections), 3),
        sightings=sum(tracklet.frame_count for tracklet in tracklets),
        passes=len(tracklets),
        length_m=length_m,
        width_m=width_m,
        area_m2=area_m2,
        position_error_m=position_error_m,
    )


def build_event(
    sequence: FrameSequence,
    observations: Sequence[IndexedObservation],
    projection: LocalProjection | None,
) -> Defect:
    """Return the record of one event.

    Its `start_s` and `end_s` are on the clock of the clip that holds its best observation.
    """
    best_index, best = max(
        observations, key=lambda item: (item.observation.is_confident, item.observation.score)
    )
    first_index, first = observations[0]
    posed = sequence.posed_frames[best_index]
    start_s = end_s = lon_lat = position_error_m = None
    if posed.frame.time_s is not None:
        clip_start_s = sequence.elapsed_s[best_index] - posed.frame.time_s
        frame_indices = [item.frame_index for item in observations]
        start_s = round(sequence.elapsed_s[min(frame_indices)] - clip_start_s, 3)
        end_s = round(sequence.elapsed_s[max(frame_indices)] - clip_start_s, 3)
    if sequence.is_located and projection:
        lon_lat, position_error_m = projection.unproject(posed.point), _EVENT_POSITION_ERROR_M
    return _create_record(
        posed.frame,
        best,
        lon_lat,
        id=_compute_initial_id(sequence.posed_frames[first_index].frame, first, best.label),
        score=round(best.score, 3),
        sightings=len(observations),
        start_s=start_s,
        end_s=end_s,
        position_error_m=position_error_m,
    )


def _create_record(
    frame: Frame, observation: Observation, lon_lat: np.ndarray | None, **columns: Any
) -> Defect:
    """Return a record that is represented by `observation` in `frame`, with the other `columns`."""
    x1, y1, x2, y2 = round_box(observation.box)
    lon, lat = (None, None) if lon_lat is None else lon_lat.round(7).tolist()
    return Defect(
        label=observation.label,
        lat=lat,
        lon=lon,
        source=frame.source,
        time_s=frame.time_s,
        box_x1=x1,
        box_y1=y1,
        box_x2=x2,
        box_y2=y2,
        **columns,
    )


def _compute_initial_id(first_frame: Frame, first_observation: Observation, label: str) -> str:
    """Return an id from a defect's first observation. `assign_defect_ids` makes it unique."""
    file_name = PurePosixPath(first_frame.source).name
    box = [round(coordinate) for coordinate in first_observation.box]
    return compute_defect_id(repr((file_name, first_frame.time_s, label, box)))


def _compute_center(tracklet: Tracklet) -> np.ndarray:
    """Return the (2,) position of `tracklet` in the projection.

    For a photo with an unknown bearing or pitch, which may be a close-up, it is the camera's.
    """
    sequence, posed = tracklet.sequence, tracklet.best_detection.posed_frame
    is_uncalibrated_photo = not sequence.is_video and posed.camera.is_assumed("pitch_deg")
    if not sequence.has_bearings or is_uncalibrated_photo:
        return posed.point
    return sequence.route.to_points(tracklet.along.center, tracklet.across.center)


def _estimate_position_error_m(tracklet: Tracklet) -> float:
    nearest = min(tracklet.detections, key=lambda detection: detection.distance_m)
    camera = nearest.posed_frame.camera
    if not tracklet.sequence.has_bearings or camera.is_assumed("pitch_deg"):
        return math.hypot(_GPS_ERROR_M, max(nearest.distance_m, _MIN_UNCALIBRATED_ERROR_M))
    scale_error = _ASSUMED_HEIGHT_RELATIVE_ERROR if camera.is_assumed("height_m") else 0
    return math.hypot(_GPS_ERROR_M, nearest.mean_error_m, scale_error * nearest.distance_m)
