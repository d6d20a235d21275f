"""Projecting observations from image pixels onto the road plane."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from roadscope.boxes import Box
from roadscope.geometry.camera import Camera, rotate_clockwise
from roadscope.geometry.interval import Interval
from roadscope.labels import ELLIPTICAL_LABELS, is_event
from roadscope.surveying.structures.observations import Observation
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame

_MAX_LATERAL_OFFSET_M = 6.0  # from the route; beyond it is the roadside or another road
_EDGE_MARGIN_FRACTION = 0.005  # of the longer image edge; a box within this margin is truncated
_MIN_PROJECTED_DEPRESSION_DEG = 2.5
_MIN_SIDEWAYS_YAW_SINE = 0.7  # above it, the image's rows run along the route


class _DropReason(StrEnum):
    """Why an observation is not on the road. The values are stored in the survey's diagnostics."""

    ON_HOOD = "on the bonnet"
    ABOVE_HORIZON = "above the road"
    BESIDE_ROAD = "beside the road"
    BEYOND_TURN = "beyond a turn"
    OUT_OF_RANGE = "out of range"  # not reported, since a later frame shows the object closer


@dataclass(slots=True, eq=False)
class GroundDetection:
    """An observation, with its extent in meters along and across the route of its sequence."""

    frame_index: int
    posed_frame: PosedFrame
    observation: Observation
    along: Interval
    across: Interval
    along_errors_m: tuple[float, float]  # of the two ends of `along`
    distance_m: float  # from the camera
    is_complete_along: bool  # not truncated by the image border or by the visible range
    is_complete_across: bool
    is_in_range: bool

    @property
    def mean_error_m(self) -> float:
        return sum(self.along_errors_m) / 2

    @property
    def is_complete(self) -> bool:
        return self.is_complete_along and self.is_complete_across


def project_sequence(sequence: FrameSequence) -> tuple[list[GroundDetection], Counter[str]]:
    """Return the detections on the road, and the number of confident ones dropped, by reason."""
    detections, drop_counts = [], Counter[str]()
    for frame_index, posed in enumerate([] if sequence.is_fixed else sequence.posed_frames):
        for observation in posed.frame.observations:
            if is_event(observation.label):
                continue
            result = _project_if_on_road(sequence, frame_index, observation)
            if isinstance(result, GroundDetection):
                detections.append(result)
            elif observation.is_confident and result is not _DropReason.OUT_OF_RANGE:
                drop_counts[result.value] += 1
    return detections, drop_counts


def _project_if_on_road(
    sequence: FrameSequence, frame_index: int, observation: Observation
) -> GroundDetection | _DropReason:
    """Return the projected `observation`, or the reason for dropping it.

    Only the hood test applies to a photo, since it may be the only view of its subject.
    """
    camera, (_, y1, _, y2) = sequence.posed_frames[frame_index].camera, observation.box
    top_row, bottom_row = camera.road_rows
    if (y1 + y2) / 2 > bottom_row:
        return _DropReason.ON_HOOD
    if sequence.is_video and y2 <= top_row:
        return _DropReason.ABOVE_HORIZON if y2 < camera.compute_row(0) else _DropReason.OUT_OF_RANGE
    detection = project_detection(sequence, frame_index, observation)
    if sequence.is_video and sequence.is_located and not camera.is_assumed("pitch_deg"):
        lateral_offset_m = detection.across.compute_gap(Interval(0, 0))
        if lateral_offset_m > max(_MAX_LATERAL_OFFSET_M, camera.height_m):
            return _DropReason.BESIDE_ROAD
        route = sequence.route
        if route.has_turn_between(route.stations_m[frame_index], detection.along.center):
            return _DropReason.BEYOND_TURN
    return detection


def project_detection(
    sequence: FrameSequence, frame_index: int, observation: Observation
) -> GroundDetection:
    """Project `observation`, which is in the frame at `frame_index`, onto the route."""
    posed, route = sequence.posed_frames[frame_index], sequence.route
    camera, station_m = posed.camera, float(route.stations_m[frame_index])
    top_row, bottom_row = camera.road_rows
    x1, y1, x2, y2 = observation.box
    is_in_range = y2 > top_row
    min_row = max(0, camera.compute_row(_MIN_PROJECTED_DEPRESSION_DEG))
    clipped_box = (x1, max(y1, min_row), x2, max(min(y2, bottom_row), min_row))
    midpoints = _compute_edge_midpoints(clipped_box, camera, observation.label)
    if is_in_range:  # clip the far edge to the visible range
        midpoints[1, 1] = min(midpoints[1, 1], camera.to_camera_ground((x1, top_row))[1])
        midpoints[2:, 1] = midpoints[:2, 1].mean()
    ground_points = rotate_clockwise(midpoints, math.radians(camera.yaw_deg))
    if sequence.is_video:
        points = posed.point + rotate_clockwise(ground_points, posed.bearing_rad)
        along_m, across_m = route.locate_points(points, station_m)
    else:
        along_m, across_m = station_m + ground_points[:, 1], ground_points[:, 0]
    distances_m = np.linalg.norm(ground_points, axis=1)

    margin_px = _EDGE_MARGIN_FRACTION * max(camera.size)
    has_all_rows = y1 > top_row + margin_px and y2 < bottom_row - margin_px
    has_all_columns = x1 > margin_px and x2 < camera.size[0] - margin_px
    is_sideways = abs(math.sin(math.radians(camera.yaw_deg))) > _MIN_SIDEWAYS_YAW_SINE
    return GroundDetection(
        frame_index=frame_index,
        posed_frame=posed,
        observation=observation,
        along=Interval(float(along_m.min()), float(along_m.max())),
        across=Interval(float(across_m.min()), float(across_m.max())),
        along_errors_m=(
            camera.compute_range_error_m(float(distances_m[along_m.argmin()])),
            camera.compute_range_error_m(float(distances_m[along_m.argmax()])),
        ),
        distance_m=float(distances_m.mean()),
        is_complete_along=has_all_columns if is_sideways else has_all_rows,
        is_complete_across=has_all_rows if is_sideways else has_all_columns,
        is_in_range=is_in_range,
    )


def _compute_edge_midpoints(box: Box, camera: Camera, label: str) -> np.ndarray:
    """Return the (4, 2) midpoints of a defect's near, far, left and right edges, in meters.

    The y axis is the direction that the camera faces. Perspective shears an off-center object, so
    its box is wider than the object. The shear is removed as for an ellipse if `label` is
    elliptical, and as for a rectangle otherwise.
    """
    x1, y1, x2, y2 = box
    corners = camera.to_camera_ground([[(x1, y2), (x1, y1)], [(x2, y2), (x2, y1)]])
    (near, far), (left_xs, right_xs) = corners[0, :, 1], corners[..., 0]
    left, right = left_xs.mean(), right_xs.mean()
    left_shear, right_shear = abs(left_xs[1] - left_xs[0]) / 2, abs(right_xs[1] - right_xs[0]) / 2
    if label in ELLIPTICAL_LABELS:
        half_width, mean_shear = (right - left) / 2, (left_shear + right_shear) / 2
        semi_axis = math.sqrt(max(half_width**2 - mean_shear**2, (half_width / 2) ** 2))
        left_shear = right_shear = half_width - semi_axis
    left, right = left + left_shear, right - right_shear
    center_x, center_y = (left + right) / 2, (near + far) / 2
    return np.array(
        [
            (center_x, near),
            (center_x, far),
            (min(left, center_x), center_y),
            (max(right, center_x), center_y),
        ]
    )
